"""Langfuse: observations, each with an input and an output that are JSON or bare text."""

import re
from collections.abc import Sequence
from typing import Any

from otel_agent_replay.model.messages import Exchange, Prompt, Reply
from otel_agent_replay.model.run import Kind
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.providers import parts, settings
from otel_agent_replay.traces.dialects import bodies, fields, normalize, provider_names
from otel_agent_replay.traces.dialects.parsed_span import SIDES, ParsedSpan

REMEDY = "pass no `mask` to Langfuse(), and set LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED=true"
_MEDIA_REMEDY = "set LANGFUSE_MEDIA_UPLOAD_ENABLED=false"
_PREFIX = "langfuse.observation."
_KINDS: dict[str | None, Kind] = {
    "generation": "model",
    "embedding": "model",
    "tool": "tool",
    "retriever": "retrieval",
    "agent": "agent",
}
_MEDIA = re.compile(r"@@@langfuseMedia:type=")
# `langfuse.openai` writes these whether or not they were sent.
_DEFAULTS = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0, "max_tokens": "Infinity"}


def claims(span: Span) -> bool:
    """Return whether Langfuse wrote the span. A type is not enough: it may be set on another instrumentation's."""
    return span.scope == "langfuse-sdk" or f"{_PREFIX}input" in span.attributes


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    attributes = {key.removeprefix(_PREFIX): value for key, value in span.attributes.items() if key.startswith(_PREFIX)}
    observation = fields.text(attributes, "type") or ("generation" if "model.name" in attributes else None)
    if (kind := _KINDS.get(observation)) is None:
        return None
    metadata = fields.mapping(attributes.get("metadata")) | {
        key.removeprefix("metadata."): fields.parse_json(value)
        for key, value in attributes.items()
        if key.startswith("metadata.")
    }
    parsed = ParsedSpan(kind, span.name, call_id=fields.text(metadata, "tool_call_id"))
    parsed.failed = attributes.get("level") == "ERROR" or span.status == "error"
    _read_content(parsed, attributes)
    if kind == "tool":
        if isinstance(parsed.content.get("output"), str):  # It may be a number or a boolean.
            parsed.content["output"] = fields.parse_json(parsed.content["output"])
        bodies.unwrap_tool(parsed)
    elif kind == "retrieval":
        bodies.unwrap_retrieval(parsed)
    elif kind == "model":
        _read_model_call(parsed, attributes, metadata, "embeddings" if observation == "embedding" else "chat")
    return parsed


def _read_content(parsed: ParsedSpan, attributes: dict[str, Any]) -> None:
    for side in SIDES:
        parsed.set_content(side, attributes.get(side))
        if _MEDIA.search(fields.text(attributes, side) or ""):
            parsed.missing[side], parsed.remedy = "media", _MEDIA_REMEDY
    match parsed.content.get("input"):
        # A mask may return anything. One that hides all leaves the same text on both sides.
        case str(text) if text == parsed.content.get("output"):
            parsed.content.clear()
            parsed.missing = dict.fromkeys(SIDES, "withheld")
        case {"args": list(positional), "kwargs": dict(named), **rest} if not rest:  # From `@observe`.
            unnamed = positional[0] if len(positional) == 1 and not named else [*positional, *named.values()]
            parsed.content["input"] = unnamed if positional else named


def _read_model_call(parsed: ParsedSpan, attributes: dict[str, Any], metadata: dict[str, Any], operation: str) -> None:
    inputs, outputs = parsed.content.pop("input", None), parsed.content.pop("output", None)
    if isinstance(inputs, list):
        inputs = _split_off_tools(inputs)
    prompt, reply = bodies.prompt_from_inputs(inputs), bodies.reply_from_outputs(_with_tool_calls(outputs))
    if operation == "chat":
        bodies.mark_unreadable(parsed, input=(inputs, prompt), output=(outputs, reply))
    prompt, reply = prompt or Prompt(), reply or Reply()
    arguments = fields.mapping(attributes.get("model.parameters"))
    sent = {key: value for key, value in arguments.items() if _DEFAULTS.get(key) != value}
    prompt.parameters |= settings.read(sent)
    # The model that was asked for is overwritten by the one that answers.
    model_name = fields.text(attributes, "model.name")
    prompt.model = prompt.model or fields.text(metadata, "ls_model_name") or (model_name if parsed.failed else None)
    reply.model = reply.model or (None if parsed.failed else model_name)
    reply.usage = _usage(fields.mapping(attributes.get("usage_details"))) | reply.usage
    if metadata.get("object") == "response":  # The rest of a streamed response of the Responses API.
        reply.id = fields.text(metadata, "id")
        prompt.parameters |= parts.present({"request.previous_response.id": metadata.get("previous_response_id")})
    provider = fields.text(metadata, "ls_provider") or ("openai" if parsed.name.startswith("OpenAI-") else None)
    parsed.exchange = Exchange(operation, provider_names.standard(provider), prompt, reply)


def _split_off_tools(messages: list[Any]) -> dict[str, Any]:
    """Separate messages from the tool definitions that the LangChain handler appends to them."""
    request: dict[str, list[Any]] = {"messages": [], "tools": []}
    for message in messages:
        match message:
            case {"role": "tool", "content": dict(definition), **rest} if not rest and normalize.tools(definition):
                request["tools"].append(definition)
            case _:
                request["messages"].append(_with_tool_calls(message))
    return request


def _with_tool_calls(message: Any) -> Any:
    """Lift tool calls out of `additional_kwargs`, the only place where older LangChain handlers put them."""
    match message:
        case {"additional_kwargs": {"tool_calls": list(calls)}}:
            return {"tool_calls": calls, **message}
    return message


def _usage(usage: dict[str, Any]) -> dict[str, int]:
    cached = fields.mapping(fields.first(usage, "prompt_tokens_details", "input_tokens_details"))
    counts = {
        "input_tokens": _total(usage, "input", "prompt_tokens"),
        "output_tokens": _total(usage, "output", "completion_tokens"),
        "cache_read.input_tokens": fields.count(usage | cached, "input_cache_read", "cached_tokens"),
        "cache_write.input_tokens": fields.count(usage, "input_cache_creation"),
    }
    return parts.present(counts)


def _total(usage: dict[str, Any], side: str, openai_name: str) -> int | None:
    """Return one side's total tokens. In Langfuse's own form, `input` excludes `input_cache_read` and the like."""
    if side not in usage:
        return fields.count(usage, f"{side}_tokens", openai_name)
    shares = [key for key in usage if key.partition("_")[0] == side and not key.startswith(f"{side}_priority")]
    return parts.total(*(fields.count(usage, key) for key in shares))
