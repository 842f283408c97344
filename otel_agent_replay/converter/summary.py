"""What the store's derived columns say of one span.

Anyone can send a span, so an attribute of the wrong type counts as absent and never raises.
"""

import json
from dataclasses import dataclass
from typing import Any

from otel_agent_replay.core import attributes as names
from otel_agent_replay.core.span import Span

# Raise this when the same span would be summarised differently. The ledger then shows which files are stale.
VERSION = 1

_ROLES = ("entry", "step", "prologue", "process")
_OUTCOMES = ("ok", "error", "cancelled", "uncertain")
_FIDELITIES = ("exact", "rebuilt", "redacted", "missing")
_PARENT_IS_REMOTE = 0x200

_STEP_KINDS = {
    "chat": "model",
    "embeddings": "model",
    "generate_content": "model",
    "text_completion": "model",
    "execute_tool": "tool",
    "retrieval": "retrieval",
    "invoke_agent": "agent",
    "invoke_workflow": "agent",
}
_NAMED_BY = {
    "model": "gen_ai.request.model",
    "tool": "gen_ai.tool.name",
    "retrieval": "gen_ai.data_source.id",
    "agent": "gen_ai.agent.name",
}
_CONTENT = {
    "model": ("gen_ai.input.messages", "gen_ai.output.messages"),
    "tool": ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
    "retrieval": ("gen_ai.retrieval.query.text", "gen_ai.retrieval.documents"),
}


@dataclass(slots=True)
class Summary:
    outcome: str
    role: str | None = None  # Set on our own spans alone, as is `run_span_id`.
    run_span_id: str | None = None
    is_entry: bool = False
    step_count: int | None = None
    step_index: int | None = None
    step_kind: str | None = None  # Set on steps alone.
    step_name: str | None = None
    fidelity: str | None = None
    service: str | None = None
    conversation_id: str | None = None
    provider: str | None = None
    request_model: str | None = None
    response_model: str | None = None
    response_id: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    output_text: str | None = None
    prompt_hash: str | None = None
    call_id: str | None = None


def summarise(span: Span, flags: int = 0) -> Summary:
    """`flags` are the span's OTLP flags."""
    found = span.attributes
    role, run_span_id = found.get(names.ROLE), _text(found, names.RUN_ID)
    if role in _ROLES and run_span_id:
        summary = _ours(span, role, run_span_id)
    else:
        summary = _foreign(span, is_root=span.parent_span_id is None or bool(flags & _PARENT_IS_REMOTE))
    summary.service = _text(span.resource, "service.name")
    summary.conversation_id = _text(found, "gen_ai.conversation.id")
    if summary.step_kind == "model":
        _add_model_call(summary, found)
    elif summary.step_kind == "tool":
        summary.call_id = _text(found, "gen_ai.tool.call.id")
    return summary


def _ours(span: Span, role: str, run_span_id: str) -> Summary:
    found = span.attributes
    outcome, fidelity = found.get(names.OUTCOME), found.get(names.FIDELITY)
    return Summary(
        role=role,
        run_span_id=run_span_id,
        is_entry=role == "entry",
        step_count=_count(found, names.STEP_COUNT),
        step_index=_count(found, names.STEP_INDEX),
        step_kind=_text(found, names.STEP_KIND) if role == "step" else None,
        step_name=_text(found, names.STEP_NAME) or span.name,
        outcome=outcome if outcome in _OUTCOMES else "uncertain",
        fidelity=fidelity if fidelity in _FIDELITIES else "missing",
    )


def _foreign(span: Span, is_root: bool) -> Summary:
    found = span.attributes
    summary = Summary(outcome="error" if span.status == "error" else "ok", is_entry=is_root, step_name=span.name)
    kind = _STEP_KINDS.get(_text(found, "gen_ai.operation.name") or "")
    if kind is None or (kind == "agent" and is_root):  # An agent at the root is the run, not a step of it.
        return summary
    content = _CONTENT.get(kind, ())
    needed = content[:1] if span.status == "error" else content  # A call that failed has no output to capture.
    summary.step_kind = kind
    summary.step_name = _text(found, _NAMED_BY[kind]) or span.name
    summary.fidelity = "rebuilt" if all(key in found for key in needed) else "missing"
    return summary


def _add_model_call(summary: Summary, found: dict[str, Any]) -> None:
    summary.provider = _text(found, "gen_ai.provider.name") or _text(found, "gen_ai.system")
    summary.request_model = _text(found, "gen_ai.request.model")
    summary.response_model = _text(found, "gen_ai.response.model")
    summary.response_id = _text(found, "gen_ai.response.id")
    summary.input_tokens = _count(found, "gen_ai.usage.input_tokens")
    summary.output_tokens = _count(found, "gen_ai.usage.output_tokens")
    summary.output_text = _output_text(found.get("gen_ai.output.messages"))
    summary.prompt_hash = _text(found, names.PROMPT_HASH)


def _output_text(messages: object) -> str | None:
    """The text parts of an answer, which may come as a JSON string or as a structure."""
    if isinstance(messages, str):
        try:
            messages = json.loads(messages)
        except (ValueError, RecursionError):
            return None
    parts = [part for message in _objects(messages) for part in _objects(message.get("parts"))]
    texts = [text for part in parts if part.get("type") == "text" and (text := _text(part, "content"))]
    # A JSON escape can spell half a surrogate pair, which UTF-8 cannot hold.
    return "\n".join(texts).encode(errors="backslashreplace").decode() if texts else None


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _text(found: dict[str, Any], key: str) -> str | None:
    value = found.get(key)
    return value if isinstance(value, str) else None


def _count(found: dict[str, Any], key: str) -> int | None:
    value = found.get(key)
    return value if type(value) is int else None
