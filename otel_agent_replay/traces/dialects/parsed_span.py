"""The result of parsing one span, and the parsing of its failure, which all dialects share."""

from dataclasses import dataclass, field
from typing import Any, Literal

from otel_agent_replay.model import values
from otel_agent_replay.model.messages import Exchange, Prompt, Reply
from otel_agent_replay.model.run import Kind, Outcome
from otel_agent_replay.model.span import Span
from otel_agent_replay.traces.dialects import fields

Side = Literal["input", "output"]
SIDES: tuple[Side, ...] = ("input", "output")
Cause = Literal[
    "not_captured",
    "withheld",
    "media",
    "truncated",
    "tag_length",
    "shortened",
    "dropped",
    "uploaded",
    "malformed",
    "vectors",
    "whole_loop",
    "tool_use",
    "flattened",
    "overwritten",
]
# What an instrumentation may leave out: the `ids` of tool calls, the `text` of an answer that calls tools, or the
# model's `calls` in later prompts.
Omission = Literal["ids", "text", "calls"]
# A span is one `call`, the `request` or the `stream` of a call that has two spans, or `shared` by any number of calls.
Extent = Literal["call", "request", "stream", "shared"]
_CANCELLATIONS = ("CancelledError", "GeneratorExit", "KeyboardInterrupt", "AbortError")


@dataclass(slots=True)
class ParsedSpan:
    kind: Kind
    # Unused for a model call, which is named by its exchange.
    name: str = ""
    exchange: Exchange = field(default_factory=lambda: Exchange("chat", "", Prompt(), Reply()))
    # By side, where the span holds it: a tool's arguments and result, a retrieval's query and documents,
    # an agent's answer, or the vectors of embeddings.
    content: dict[Side, Any] = field(default_factory=dict)
    call_id: str | None = None
    # The span reports a failure in some other way than by its status.
    failed: bool = False
    missing: dict[Side, Cause] = field(default_factory=dict)
    # Overrides the dialect's `REMEDY`.
    remedy: str = ""
    # Where a limit can drop the start of a prompt: how many messages the instrumentation counted in all,
    # and before the model's last turn.
    message_counts: tuple[int, int] | None = None
    omits: set[Omission] = field(default_factory=set)
    extent: Extent = "call"

    @property
    def is_embedding(self) -> bool:
        return self.exchange.operation == "embeddings"

    def decode(self, side: Side, value: Any) -> Any:
        """Like `fields.decode_structure`, but for truncated JSON note the side as missing and return None."""
        decoded = fields.decode_structure(value)
        if isinstance(decoded, str) and decoded is value and fields.is_truncated(decoded):
            self.missing[side] = "truncated"
            return None
        return decoded

    def set_content(self, side: Side, value: Any) -> None:
        """Store an attribute's value as one side's content, unless it is absent or truncated."""
        if (decoded := self.decode(side, value)) is not None:
            self.content[side] = decoded


def span_outcome(span: Span, failed: bool) -> Outcome:
    """Return a span's outcome. `failed` is whether its dialect found a failure, whatever the status says."""
    if not failed and span.status != "error":
        return "ok"
    return "cancelled" if error_type(span).endswith(_CANCELLATIONS) else "error"


def error_type(span: Span) -> str:
    from_event = fields.text(_last_exception(span), "exception.type")
    return from_event or fields.text(span.attributes, "error.type") or "Exception"


def error_message(span: Span) -> str:
    from_event = fields.text(_last_exception(span), "exception.message")
    return from_event or span.status_message.removeprefix(f"{error_type(span).rpartition('.')[2]}: ")


def span_error(span: Span) -> dict[str, Any]:
    """Return a failed span's exception as typed JSON."""
    module, _, class_name = error_type(span).rpartition(".")
    return {values.TAG: "error", "class": f"{module or 'builtins'}:{class_name}", "value": [error_message(span)]}


def _last_exception(span: Span) -> dict[str, Any]:
    return next((event.attributes for event in reversed(span.events) if event.name == "exception"), {})
