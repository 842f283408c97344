"""Monocle: `span.type` gives the kind, and the events `data.input` and `data.output` hold `{ROLE: CONTENT}` texts."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from otel_agent_replay.model.messages import Exchange, Prompt, Reply, parts_of
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.providers import parts
from otel_agent_replay.traces.dialects import fields, normalize, provider_names, reprs, usage
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan

REMEDY = "record the agent with `otr run`, since Monocle has no setting for it"
_USAGE = {
    "input_tokens": ("prompt_tokens", "input_tokens"),
    "output_tokens": ("completion_tokens", "output_tokens"),
    "cache_read.input_tokens": ("cache_read_input_tokens",),
    "cache_write.input_tokens": ("cache_creation_input_tokens",),
    "reasoning.output_tokens": ("thoughts_tokens",),
}
_CALL_KEYS = {"tool_id": "id", "tool_name": "name", "tool_function": "name", "tool_arguments": "arguments"}
# For these, a prompt keeps the calls of a turn that has no text.
_LIBRARIES_WITH_CALLS = ("openai.", "anthropic.", "langchain")


def claims(span: Span) -> bool:
    attributes = span.attributes
    return "span.type" in attributes and (span.scope == "monocle_apptrace" or "entity.1.type" in attributes)


def is_wrapper(span: Span) -> bool:
    """Return whether this is the root that Monocle puts around whatever it traces first."""
    return span.attributes.get("span.type") == "workflow" and span.parent_span_id is None


def read(span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
    attributes = span.attributes
    events = {event.name: event.attributes for event in span.events}
    sent, received = events.get("data.input", {}).get("input"), events.get("data.output", {}).get("response")
    name = fields.text(attributes, "entity.1.name") or span.name
    match attributes["span.type"]:
        case "inference" | "inference.framework":
            return _model_call(span, sent, received, events.get("metadata", {}))
        case "agentic.tool.invocation" | "agentic.mcp.invocation":
            parsed = ParsedSpan("tool", name)
            parsed.set_content("input", reprs.parse(sent))
            parsed.set_content("output", reprs.parse(received))
        case "retrieval":
            parsed = ParsedSpan("retrieval", name)
            parsed.set_content("input", sent and {"query": sent})
            parsed.set_content("output", received)
        case "agentic.invocation":
            parsed = ParsedSpan("agent", name)
        case _:
            return None
    return parsed


def _model_call(span: Span, sent: Any, received: Any, metadata: dict[str, Any]) -> ParsedSpan:
    attributes, parsed = span.attributes, ParsedSpan("model", omits={"ids", "text"})
    vendor = (fields.text(attributes, "entity.1.type") or "").removeprefix("inference.")
    provider = provider_names.standard(vendor, fields.text(attributes, "entity.1.inference_endpoint"))
    sdk = vendor if attributes["span.type"] == "inference" else "framework"
    counts = parts.present({name: fields.count(metadata, *keys) for name, keys in _USAGE.items()})
    counts = usage.inclusive(
        counts, fields.count(metadata, "total_tokens"), is_cache_apart=span.name.startswith("anthropic.")
    )
    parsed.exchange = Exchange("chat", provider, Prompt(fields.text(attributes, "entity.2.name")), Reply(usage=counts))
    _add_prompt(parsed, sent, keeps_calls=span.name.startswith(_LIBRARIES_WITH_CALLS))
    if sdk == "aws_bedrock":  # It keeps only the first message.
        parsed.missing["input"] = "flattened"
    if span.status != "error":  # The response is then the error's message.
        _add_answer(parsed, received, metadata, may_drop_calls=sdk in ("framework", "anthropic"))
    return parsed


def _add_prompt(parsed: ParsedSpan, sent: Any, keeps_calls: bool) -> None:
    # An export may have written the list as JSON.
    entries = fields.decode_structure(sent) if isinstance(sent, str) and sent.startswith('["') else sent
    messages = normalize.messages([_message(entry, "user") for entry in parts.as_list(entries)])
    parsed.exchange.prompt.messages = messages
    has_text_for_calls = any(
        turn["role"] == "assistant" and not parts_of([turn], "tool_call") and following["role"] == "tool"
        for turn, following in pairwise(messages)
    )
    if has_text_for_calls or not keeps_calls:
        parsed.omits.add("calls")
    if len(parts_of(messages, "tool_call")) > len(parts_of(messages, "tool_call_response")):
        parsed.missing["input"] = "tool_use"  # It drops an empty result.


def _add_answer(parsed: ParsedSpan, received: Any, metadata: dict[str, Any], may_drop_calls: bool) -> None:
    """`may_drop_calls` is whether the answer may hold only the first of its tool calls."""
    reply, asks_for_tools = parsed.exchange.reply, metadata.get("finish_type") == "tool_call"
    if received:
        reason = "tool_call" if asks_for_tools else metadata.get("finish_reason")
        reply.messages = normalize.answers(_message(received, "assistant"), reason)
    calls = parts_of(reply.messages, "tool_call")
    is_whole = len(calls) > (1 if may_drop_calls else 0) and all("arguments" in call for call in calls)
    if (calls or asks_for_tools) and not is_whole:
        parsed.missing["output"] = "tool_use"


def _message(entry: Any, role: str) -> Any:
    """Convert an entry to a message or an item of OpenAI's. `role` is that of bare text."""
    match reprs.parse(entry):
        case {"tool_function": _} as item:
            return {"role": "assistant", "tool_calls": [_call(item)]}
        case {"call_id": call_id, "output": output}:
            return {"role": "tool", "tool_call_id": call_id, "content": output}
        case dict(item) if len(item) == 1:
            [(key, content)] = item.items()
            role = "assistant" if key == "tools" else key
            items = parts.as_list(fields.decode_structure(content)) if role in ("assistant", "ai") else []
            if items and all(_is_call(call) for call in map(fields.mapping, items)):
                return {"role": role, "tool_calls": [_call(call) for call in map(fields.mapping, items)]}
            return {"role": role, "content": content}
    return {"role": role, "content": entry}


def _is_call(item: dict[str, Any]) -> bool:
    return "tool_arguments" in item or (item.get("type") == "tool_call" and "args" in item)


def _call(item: dict[str, Any]) -> dict[str, Any]:
    """Respell a call. A stream's has empty text for arguments that were lost."""
    return {_CALL_KEYS.get(key, key): value for key, value in item.items() if value != ""}
