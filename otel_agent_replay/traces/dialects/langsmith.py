"""LangSmith: runs, each with its function's inputs and outputs as a JSON object."""

from collections.abc import Sequence
from typing import Any

from otel_agent_replay.model.messages import Exchange, Prompt, Reply
from otel_agent_replay.model.run import Kind
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.providers import parts, settings
from otel_agent_replay.traces.dialects import bodies, fields, normalize, provider_names
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan, Side

REMEDY = "unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS, and export the runs with their inputs and outputs"
_SIDES: dict[Side, str] = {"input": "gen_ai.prompt", "output": "gen_ai.completion"}
_KINDS: dict[str, Kind] = {"llm": "model", "embedding": "model", "tool": "tool", "retriever": "retrieval"}


def claims(span: Span) -> bool:
    """Return whether LangSmith wrote the span. A kind is not enough: it may be set on another instrumentation's."""
    return "langsmith.span.kind" in span.attributes and span.scope.startswith("langsmith")


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    run_type = str(span.attributes["langsmith.span.kind"]).lower()
    if (kind := _KINDS.get(run_type)) is None:
        return None
    parsed = ParsedSpan(kind, span.name, call_id=fields.text(span.attributes, "gen_ai.tool.call.id"))
    for side, key in _SIDES.items():
        # Hidden content is an empty object, and a result that is not an object is wrapped in one.
        match parsed.decode(side, span.attributes.get(key)):
            case {"output": value, **rest} | {"documents": value, **rest} if side == "output" and not rest:
                parsed.content[side] = fields.decode_structure(value) if kind == "tool" else value
            case value if value:
                parsed.content[side] = value
    if kind == "tool":
        bodies.unwrap_tool(parsed)
    elif kind == "retrieval":
        if documents := fields.objects(parsed.content.get("output")):
            parsed.content["output"] = list(map(normalize.unwrap_langchain, documents))
        bodies.unwrap_retrieval(parsed)
    else:
        _read_model_call(parsed, span.attributes, "embeddings" if run_type == "embedding" else "chat")
    return parsed


def _read_model_call(parsed: ParsedSpan, attributes: dict[str, Any], operation: str) -> None:
    inputs, outputs = parsed.content.pop("input", None), parsed.content.pop("output", None)
    match inputs:
        case {"prompts": list(texts)}:  # LangChain's text completion.
            inputs = texts
    match outputs:
        case {"generations": [dict(), *_] as generations}:  # The API may leave out the batch around them.
            outputs = {**outputs, "generations": [generations]}
    response = bodies.read_reply(outputs)
    prompt = (response and bodies.read_prompt(inputs, outputs)) or bodies.prompt_from_inputs(inputs)
    reply = response or _reply_from_message(outputs)
    if operation == "chat":
        bodies.mark_unreadable(parsed, input=(inputs, prompt), output=(outputs, reply))
    prompt, reply = prompt or Prompt(), reply or Reply()
    invocation = fields.mapping(attributes.get("langsmith.invocation_params"))
    prompt.model = prompt.model or fields.text(attributes, "langsmith.metadata.ls_model_name", "gen_ai.request.model")
    prompt.tools = prompt.tools or normalize.tools(invocation.get("tools"))
    prompt.parameters = settings.read(invocation) | prompt.parameters
    reply.usage = _usage(attributes, fields.mapping(outputs)) | reply.usage
    provider = provider_names.standard(fields.text(attributes, "langsmith.metadata.ls_provider"))
    parsed.exchange = Exchange(operation, provider, prompt, reply)


def _reply_from_message(outputs: Any) -> Reply | None:
    """Parse an answer that is not a whole response. The wrappers for Anthropic and Gemini write one message."""
    message = fields.mapping(outputs)
    if reply := bodies.reply_from_outputs(fields.first(message, "message", "messages") or outputs):
        reply.id, reply.model = fields.text(message, "id"), fields.text(message, "model")
        if reason := fields.text(message, "stop_reason"):
            reply.messages = normalize.answers(reply.messages, reason)
    return reply


def _usage(attributes: dict[str, Any], outputs: dict[str, Any]) -> dict[str, int]:
    usage = fields.mapping(outputs.get("usage_metadata") or attributes.get("langsmith.metadata.usage_metadata"))
    cached = fields.mapping(usage.get("input_token_details"))
    counts = {
        "input_tokens": fields.count(attributes | usage, "input_tokens", "gen_ai.usage.input_tokens"),
        "output_tokens": fields.count(attributes | usage, "output_tokens", "gen_ai.usage.output_tokens"),
        "cache_read.input_tokens": fields.count(cached, "cache_read"),
        "cache_write.input_tokens": fields.count(cached, "cache_creation"),
    }
    return parts.present(counts)
