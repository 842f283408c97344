"""Content that the GenAI conventions put in events, which travel in the span or as log records."""

from collections.abc import Iterator, Sequence
from typing import Any

from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.providers import parts
from otel_agent_replay.traces.dialects import adot, fields, normalize
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan, Side

_DETAIL_EVENTS = ("gen_ai.client.inference.operation.details", "gen_ai.content.prompt", "gen_ai.content.completion")
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")}
_BLOCK_KEYS = {"type", "text", "toolUse", "toolResult", "image", "document", "reasoningContent"}


def attributes(span: Span, logs: Sequence[LogRecord]) -> dict[str, Any]:
    """Return the span's attributes, with absent or truncated ones filled in from its detail events."""
    merged: dict[str, Any] = {}
    for name, details in events(span, logs):
        if name in _DETAIL_EVENTS:
            merged |= details
    for key, value in span.attributes.items():
        if key not in merged or not (isinstance(value, str) and fields.is_truncated(value)):
            merged[key] = value
    return parts.present(merged)


def add_messages(parsed: ParsedSpan, span: Span, logs: Sequence[LogRecord]) -> None:
    """Add messages in the older form: one event for each message and choice. Span events win over log records."""
    prompt, reply = parsed.exchange.prompt, parsed.exchange.reply
    for named_events in (list(events(span, ())), list(_log_events(logs))):
        sent = [(_ROLES[name], body) for name, body in named_events if name in _ROLES]
        if sent and not prompt.messages:
            prompt.messages = normalize.messages([_message(parsed, "input", role, body) for role, body in sent])
            if span.dropped_events:
                parsed.missing["input"] = "dropped"
        if not reply.messages:
            choices = [body for name, body in named_events if name == "gen_ai.choice"]
            for choice in sorted(choices, key=lambda choice: fields.count(choice, "index") or 0):
                inner = parsed.decode("output", choice.get("message"))
                if inner is not None and not isinstance(inner, dict):
                    inner = {"content": inner}
                body = choice | (inner or {})
                reply.messages += normalize.answers(_message(parsed, "output", "assistant", body))


def events(span: Span, logs: Sequence[LogRecord]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the fields of each span event and log record."""
    for event in span.events:
        yield event.name, event.attributes | fields.mapping(event.attributes.get("gen_ai.event.content"))
        yield from adot.events(event.attributes)
    yield from _log_events(logs)


def _log_events(logs: Sequence[LogRecord]) -> Iterator[tuple[str, dict[str, Any]]]:
    for log in logs:
        name = log.event_name or fields.text(log.attributes, "event.name") or ""
        yield name, log.attributes | fields.mapping(log.body)
        yield from adot.events(fields.mapping(log.body))


def _message(parsed: ParsedSpan, side: Side, role: str, body: dict[str, Any]) -> dict[str, Any]:
    """Return an event's message. Its blocks may come as JSON text, and Google's SDKs nest a whole message."""
    message: dict[str, Any] = fields.decode_structure(body) | {"role": fields.text(body, "role") or role}
    content = message.get("content")
    if isinstance(content, str) and content.startswith(('[{"text"', '[{"tool', '[{"type"', '[{"reason', '[{"image')):
        inner = fields.objects(parsed.decode(side, content))
        is_bare_result = role == "tool" and "id" in body
        if inner and not is_bare_result and all(block.keys() & _BLOCK_KEYS for block in inner):
            message["content"] = inner
    elif isinstance(content, dict) and "parts" in content:
        message |= {"parts": content["parts"], "role": fields.text(content, "role") or role}
    return message
