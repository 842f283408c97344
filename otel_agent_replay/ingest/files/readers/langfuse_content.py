"""Puts back the content that Langfuse moves out of another instrumentation's span, into `input` and `output`."""

from typing import Any

from otel_agent_replay.ingest.files.readers.spellings import as_text, flattened, parsed
from otel_agent_replay.providers.parts import as_list, present
from otel_agent_replay.traces.dialects.fields import objects

# By an attribute that shows the instrumentation, the two that Langfuse takes.
_SOURCES = {
    "mlflow.spanType": ("mlflow.spanInputs", "mlflow.spanOutputs"),
    "openinference.span.kind": ("input.value", "output.value"),
    "langsmith.span.kind": ("gen_ai.prompt", "gen_ai.completion"),
}
# These show it only on a span that is no model call.
_FUNCTION_SOURCES = {
    "ai.toolCall.name": ("ai.toolCall.args", "ai.toolCall.result"),
    "traceloop.entity.name": ("traceloop.entity.input", "traceloop.entity.output"),
    "gen_ai.tool.name": ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
    "agent_name": ("input.value", "final_result"),
    "logfire.msg_template": ("input", "output"),
}
_ADK_KEYS = ("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response")
_MESSAGE_KEYS = ("gen_ai.input.messages", "gen_ai.output.messages")


def restored(observation: dict[str, Any], attributes: dict[str, Any]) -> dict[str, Any] | None:
    """Return the span's `attributes` and `events`, or None if a model call's content is in no form that is known."""
    texts = sent, received = observation.get("input"), observation.get("output")
    inputs, outputs = parsed(sent), parsed(received)
    is_call = observation["type"].upper() in ("GENERATION", "EMBEDDING")
    sources = _SOURCES if is_call else _SOURCES | _FUNCTION_SOURCES
    keys = next((keys for sign, keys in sources.items() if sign in attributes), None)
    moved, events = {}, []
    if "openinference.span.kind" in attributes and _all_have("message", inputs):
        moved = flattened({"llm.input_messages": inputs, "llm.output_messages": outputs})
    elif _are_events(inputs, outputs, attributes):
        named = [(f"gen_ai.{message.get('role')}.message", message) for message in objects(inputs)]
        named += [("gen_ai.choice", choice) for choice in objects(as_list(outputs))]
        events = [{"name": name, "time": observation["start_time"], "attributes": body} for name, body in named]
    elif "gen_ai.tool.name" in attributes and _all_have("parts", inputs) and _all_have("role", inputs):  # Strands
        moved = dict(zip(_MESSAGE_KEYS, texts, strict=True))
    elif keys:
        moved = dict(zip(keys, texts, strict=True))
    elif not is_call:
        moved = {"input.value": sent, "output.value": received}
    elif isinstance(inputs, dict) and "contents" in inputs and "gcp.vertex.agent.event_id" in attributes:
        moved = dict(zip(_ADK_KEYS, texts, strict=True))
    else:
        if isinstance(inputs, dict) and inputs.keys() == {"messages", "tools"}:  # Newer versions move the tools too.
            inputs, moved = parsed(inputs["messages"]), {"gen_ai.tool.definitions": inputs["tools"]}
        if "ai.operationId" in attributes:
            moved |= {"ai.prompt.messages": inputs} | _vercel_answer(received)
        elif all(value is None or _all_have("role", value) for value in (inputs, outputs)):
            moved |= dict(zip(_MESSAGE_KEYS, (inputs, outputs), strict=True))
        else:
            return None
    return {"attributes": {key: as_text(value) for key, value in present(moved).items()} | attributes, "events": events}


def _all_have(key: str, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) and key in item for item in value)


def _are_events(inputs: Any, outputs: Any, attributes: dict[str, Any]) -> bool:
    """Return whether the content was one event for each message and choice. A failed call has no choice."""
    has_choices = _all_have("message", as_list(outputs))
    may_be_events = has_choices or (outputs is None and "gen_ai.event.start_time" in attributes)
    return may_be_events and _all_have("role", inputs) and not _all_have("parts", inputs)


def _vercel_answer(output: Any) -> dict[str, Any]:
    match parsed(output):
        case {"role": "assistant", "tool_calls": calls, **rest}:
            return {"ai.response.text": rest.get("content"), "ai.response.toolCalls": calls}
        case calls if _all_have("toolCallId", calls):
            return {"ai.response.toolCalls": calls}
    return {"ai.response.text": output}
