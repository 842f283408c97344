"""OpenInference: messages flattened into numbered attributes, and often the whole bodies beside them."""

import re
from collections.abc import Sequence
from typing import Any

from otel_agent_replay.model.messages import Exchange, Message, Prompt, Reply, parts_of
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.providers import parts, settings
from otel_agent_replay.traces.dialects import bodies, fields, missing_content, normalize, provider_names, usage
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan, Side

REMEDY = (
    "set OPENINFERENCE_HIDE_INPUTS=false and OPENINFERENCE_HIDE_OUTPUTS=false, and unset any other OPENINFERENCE_HIDE_*"
)
_IMAGE_REMEDY = "raise OPENINFERENCE_BASE64_IMAGE_MAX_LENGTH above the image's size, and unset OPENINFERENCE_HIDE_*"
_USAGE = {
    "input_tokens": "prompt",
    "output_tokens": "completion",
    "cache_read.input_tokens": "prompt_details.cache_read",
    "cache_write.input_tokens": "prompt_details.cache_write",
    "reasoning.output_tokens": "completion_details.reasoning",
}
# In these, `llm.model_name` is the model that was asked for, not the one that answered.
_SCOPES_WITH_REQUEST_MODEL = ("llama_index", "smolagents", "dspy", "bedrock")
# Only those name a span after a method, which shows them in an export without scopes.
_METHOD_NAME = re.compile(r"[A-Z]\w*\.\w+")
_DEFAULT_ATTRIBUTE_LIMIT = 128


def claims(span: Span) -> bool:
    return "openinference.span.kind" in span.attributes and not _is_converted(span.attributes)


def _is_converted(attributes: dict[str, Any]) -> bool:
    """Return whether Phoenix added these attributes to a span of the GenAI conventions, whose own are more exact."""
    is_genai = "gen_ai.operation.name" in attributes or "gen_ai.request.model" in attributes
    has_own_messages = "llm.input_messages.0.message.role" in attributes and "gen_ai.input.messages" not in attributes
    has_own_input = "input.value" in attributes and "gen_ai.retrieval.query.text" not in attributes
    return is_genai and not has_own_input and not has_own_messages


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    attributes = span.attributes
    match (fields.text(attributes, "openinference.span.kind") or "").upper():
        # LlamaIndex gives the kind LLM to a method that only builds a request.
        case "LLM" if "._prepare_" not in span.name:
            return _model_call(span)
        case "EMBEDDING":
            return _embedding(attributes)
        # A handoff's span has the two agents' names, not the call that the model made.
        case "TOOL" if "tool.name" in attributes or not span.name.startswith("handoff"):
            return _tool(span)
        case "RETRIEVER":
            return _retrieval(span)
        case "AGENT":
            parsed = ParsedSpan("agent", fields.text(attributes, "agent.name") or span.name)
            parsed.set_content("output", attributes.get("output.value"))
            return parsed
    return None


def _model_call(span: Span) -> ParsedSpan:
    attributes, parsed = span.attributes, ParsedSpan("model")
    request = fields.decode_structure(attributes.get("input.value"))
    response = fields.decode_structure(attributes.get("output.value"))
    prompt, reply = _flat_prompt(parsed, span), _flat_reply(span)
    body_prompt, body_reply = bodies.read_prompt(request, response), bodies.read_reply(response)
    if not prompt.messages and not (body_prompt and body_prompt.messages):  # Langfuse keeps only the bodies.
        messages = request.get("messages") if isinstance(request, dict) else request
        has_messages = any("role" in message for message in fields.objects(messages))
        body_prompt = bodies.prompt_from_inputs(request) if has_messages else None
        if request and not body_prompt and not missing_content.withheld_cause(request):
            parsed.missing["input"] = "truncated" if fields.is_truncated(str(request)) else "flattened"
    if not reply.messages:
        body_reply = body_reply or _reply_from_message(response)
    if body_prompt and _is_as_complete(body_prompt.messages, prompt.messages):
        body_prompt.model = body_prompt.model or prompt.model
        body_prompt.tools = body_prompt.tools or prompt.tools
        body_prompt.parameters = prompt.parameters | body_prompt.parameters
        prompt = body_prompt
    else:
        _detect_losses(parsed, span, "input")
    if body_reply and _is_as_complete(body_reply.messages, reply.messages):
        body_reply.model, body_reply.usage = body_reply.model or reply.model, reply.usage | body_reply.usage
        reply = body_reply
    else:
        _detect_losses(parsed, span, "output")
    if model_name := fields.text(attributes, "llm.model_name"):
        if span.scope.endswith(_SCOPES_WITH_REQUEST_MODEL) if span.scope else _METHOD_NAME.fullmatch(span.name):
            prompt.model = prompt.model or model_name
        else:
            reply.model = reply.model or model_name
    if any(part["type"] in ("blob", "uri") for message in prompt.messages for part in message["parts"]):
        parsed.remedy = _IMAGE_REMEDY
    parsed.exchange = Exchange("chat", _provider(attributes), prompt, reply)
    return parsed


def _reply_from_message(output: Any) -> Reply | None:
    match output:
        case {"content": {"parts": _} as message}:  # Google ADK
            return Reply(messages=normalize.answers(message, output.get("finish_reason")))
        case {"role": _} | [{"role": _}, *_]:
            return bodies.reply_from_outputs(output)
    return None


def _provider(attributes: dict[str, Any]) -> str:
    """Return who served the model. `llm.system` is the model's vendor, but also tells Google's two APIs apart."""
    provider, system = (provider_names.standard(fields.text(attributes, key)) for key in ("llm.provider", "llm.system"))
    return system if not provider or (provider, system) == ("gcp.gemini", "gcp.vertex_ai") else provider


def _flat_prompt(parsed: ParsedSpan, span: Span) -> Prompt:
    attributes = span.attributes
    numbered = fields.indexed(attributes, "llm.input_messages")
    if numbered:
        turns = [number for number in numbered if numbered[number].get("message.role") == "assistant"] or [0]
        while len(turns) > 1 and turns[-2] == turns[-1] - 1:
            turns.pop()
        parsed.message_counts = (max(numbered) + 1, turns[-1])
        if span.dropped_attributes and _lost_start(numbered):
            del numbered[min(numbered)]  # It may have lost some of its keys.
    invocation = fields.mapping(attributes.get("llm.invocation_parameters"))
    if "id" in invocation:  # These are the response's parameters, with every default filled in.
        invocation = {}
    parameters = settings.read(invocation) | {"request.stream": invocation.get("stream")}
    completions = attributes.get("llm.prompts") or [
        completion.get("prompt.text") for completion in fields.indexed(attributes, "llm.prompts").values()
    ]
    model = fields.text(attributes, "llm.request.model_name")
    tools = [tool.get("tool.json_schema") for tool in fields.indexed(attributes, "llm.tools").values()]
    return Prompt(
        model=model or fields.text(invocation, "model", "model_name", "model_id"),
        messages=normalize.messages([_message(flat) for flat in numbered.values()] or completions),
        tools=normalize.tools(tools),
        parameters=parts.present(parameters | {"request.previous_response.id": invocation.get("previous_response_id")}),
    )


def _flat_reply(span: Span) -> Reply:
    attributes = span.attributes
    answers: list[Any] = [_message(flat) for flat in fields.indexed(attributes, "llm.output_messages").values()]
    completions = [choice.get("completion.text") for choice in fields.indexed(attributes, "llm.choices").values()]
    counts = {name: fields.count(attributes, f"llm.token_count.{key}") for name, key in _USAGE.items()}
    # Some frameworks keep the provider's response as a repr.
    raw_repr = fields.text(fields.mapping(attributes.get("output.value")), "raw") or ""
    response_id, models = re.match(r"\w+\(id='([^']+)'", raw_repr), re.findall(r", model='([^']+)'", raw_repr)
    return Reply(
        id=response_id[1] if response_id else fields.text(attributes, "gen_ai.response.id"),
        model=models[-1] if models else fields.text(attributes, "llm.response.model_name"),
        messages=normalize.answers(answers or completions, attributes.get("llm.finish_reason")),
        usage=usage.inclusive(parts.present(counts), fields.count(attributes, "llm.token_count.total")),
    )


def _message(flat: dict[str, Any]) -> dict[str, Any]:
    keys = ("role", "name", "tool_call_id", "content")
    message = {key: flat[f"message.{key}"] for key in keys if f"message.{key}" in flat}
    contents = [_block(block) for block in fields.indexed(flat, "message.contents").values()]
    if any(block.get("text") != "" for block in contents):
        has_text = any(block["type"] == "text" for block in contents)
        message["content"] = contents if has_text else [message.get("content"), *contents]
    calls = [_call(call) for call in fields.indexed(flat, "message.tool_calls").values()]
    if name := flat.get("message.function_call_name"):
        calls.append({"name": name, "arguments": flat.get("message.function_call_arguments_json")})
    return message | {"tool_calls": calls}


def _block(flat: dict[str, Any]) -> dict[str, Any]:
    if "tool_call.function.name" in flat:
        return _call(flat)
    block = {key.rpartition(".")[2]: value for key, value in flat.items()}
    return {"type": "image" if "url" in block else "text", **block}


def _call(flat: dict[str, Any]) -> dict[str, Any]:
    return {"type": "tool_call", "arguments": {}, **{key.rpartition(".")[2]: value for key, value in flat.items()}}


def _is_as_complete(from_body: list[Message], flattened: list[Message]) -> bool:
    # A body may hold the SDK's objects as mere reprs. Then it has fewer calls than the flattened form.
    return bool(from_body) and len(parts_of(from_body, "tool_call")) >= len(parts_of(flattened, "tool_call"))


def _lost_start(numbered: dict[int, dict[str, Any]]) -> bool:
    """Return whether the first of the numbered messages was dropped."""
    return bool(numbered) and "message.role" not in numbered.get(0, {})


def _detect_losses(parsed: ParsedSpan, span: Span, side: Side) -> None:
    """Note whether a limit truncated or dropped part of a side that is known only in its flattened form."""
    attributes, prefix = span.attributes, f"llm.{side}_messages"
    values = (attributes.get("input.value"), attributes.get("output.value"))
    truncated_lengths = {len(value) for value in values if isinstance(value, str) and fields.is_truncated(value)}
    if truncated_lengths and any(
        key.startswith(prefix) and isinstance(value, str) and len(value) in truncated_lengths
        for key, value in attributes.items()
    ):
        parsed.missing[side] = "truncated"
    elif span.dropped_attributes:
        # An SDK drops either the oldest keys or the newest. `input.value` is among the first to be set.
        lost_end = "input.value" in attributes and not _lost_start(fields.indexed(attributes, "llm.input_messages"))
        if lost_end or _lost_start(fields.indexed(attributes, prefix)):
            parsed.missing[side] = "dropped"
        if lost_end:
            parsed.message_counts = None
    elif side == "input" and "input.value" not in attributes and _is_exported_at_limit(span):
        # Phoenix and Langfuse keep no count of what was dropped, and number the remaining messages from 0.
        parsed.missing[side], parsed.message_counts = "dropped", None


def _is_exported_at_limit(span: Span) -> bool:
    """Return whether a span from Langfuse, or from Phoenix, which keeps no scope, has all the attributes it may."""
    if missing_content.MOVED_CONTENT_KEY in span.resource:
        return len(span.attributes) >= _DEFAULT_ATTRIBUTE_LIMIT  # The import adds the trace's session and user.
    # Phoenix may have split `metadata` into several.
    keys = {"metadata" if key.startswith("metadata.") else key for key in span.attributes}
    return not span.scope and len(keys) == _DEFAULT_ATTRIBUTE_LIMIT


def _embedding(attributes: dict[str, Any]) -> ParsedSpan:
    items = fields.indexed(attributes, "embedding.embeddings").values()
    invocation = fields.mapping(attributes.get("embedding.invocation_parameters"))
    model = fields.text(attributes, "embedding.model_name")
    texts = [item["embedding.text"] for item in items if "embedding.text" in item]
    prompt = Prompt(fields.text(invocation, "model") or model, normalize.messages(texts))
    counts = parts.present({"input_tokens": fields.count(attributes, "llm.token_count.prompt")})
    reply = Reply(model=model, usage=counts)
    parsed = ParsedSpan("model", exchange=Exchange("embeddings", _provider(attributes), prompt, reply))
    if items and all(isinstance(item.get("embedding.vector"), list) for item in items):
        parsed.set_content("output", [item["embedding.vector"] for item in items])
    return parsed


def _tool(span: Span) -> ParsedSpan:
    attributes = span.attributes
    parsed = ParsedSpan("tool", fields.text(attributes, "tool.name") or span.name)
    parsed.set_content("input", attributes.get("input.value"))
    parsed.set_content("output", attributes.get("output.value"))
    match parsed.content.get("input"):
        case {"kwargs": dict(named), **rest} if rest.keys() <= {"args", "sanitize_inputs_outputs"}:
            # Positional arguments have no names here. The model's call has them.
            parsed.content["input"] = rest.get("args") or named
    match parsed.content.get("output"):
        case {"tool_name": _, "raw_output": returned, **rest}:  # LlamaIndex
            parsed.content["output"], parsed.failed = returned, rest.get("is_error") is True
        case {"name": parsed.name, "response": returned, **rest} if rest.keys() <= {"id"}:  # Google ADK
            parsed.content["output"], parsed.call_id = returned, fields.text(parsed.content["output"], "id")
        case dict():
            bodies.unwrap_tool(parsed)
    parsed.call_id = fields.text(attributes, "tool.id", "tool_call.id", "gen_ai.tool.call.id") or parsed.call_id
    return parsed


def _retrieval(span: Span) -> ParsedSpan:
    attributes, parsed = span.attributes, ParsedSpan("retrieval", span.name)
    if query := fields.text(attributes, "input.value"):
        parsed.content["input"] = query if query == "__REDACTED__" else {"query": query}
    documents = fields.indexed(attributes, "retrieval.documents").values()
    if documents or "output.value" in attributes:
        output = [{key.removeprefix("document."): item for key, item in flat.items()} for flat in documents]
        parsed.set_content("output", output)
    if span.dropped_attributes:
        parsed.missing["output"] = "dropped"
    elif attributes.get("output.value") == "__REDACTED__" and not documents:
        parsed.missing["output"] = "withheld"
    return parsed
