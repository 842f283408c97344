"""Parsers for the spans of each instrumentation.

A new dialect is a module that implements `Dialect`, and one entry in `_DIALECTS`.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Protocol, cast

from otel_agent_replay.model.errors import UNREADABLE
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.traces.dialects import missing_content, mlflow, written_calls
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan


class Dialect(Protocol):
    # How to switch content on, as the end of a sentence that starts "To capture it next time, ".
    REMEDY: str

    def claims(self, span: Span) -> bool:
        """Return whether the span is in this dialect. Called for every span at ingest, so it must be cheap."""

    def read(self, span: Span, logs: Sequence[LogRecord]) -> ParsedSpan | None:
        """Parse a span, or return None if it is not a step.

        `logs` are the span's own log records, in time order. Absent content is left unset.
        """


# The first to claim a span reads it. Most write the conventions' keys too, so `genai` comes last.
_DIALECTS = (
    "mlflow",
    "langfuse",
    "langsmith",
    "vercel",
    "openinference",
    "google_adk",
    "strands",
    "monocle",
    "litellm",
    "logfire",
    "openlit",
    "botocore",
    "autogen",
    "any_agent",
    "pydantic_ai",
    "anthropic_sdk",
    "openllmetry",
    "genai",
)
_LOADED = [cast(Dialect, import_module(f"{__name__}.{name}")) for name in _DIALECTS]
_CONVERSATION_KEYS = (
    "gen_ai.conversation.id",
    "session.id",
    "gcp.vertex.agent.session_id",
    "scope.agentic.session",
    "traceloop.association.properties.conversation_id",
    "traceloop.association.properties.session_id",
    "traceloop.association.properties.thread_id",
    "ai.telemetry.metadata.sessionId",
    "ai.telemetry.metadata.threadId",
    "langfuse.session.id",
    # Not `langsmith.trace.session_id`, which is the id of a project.
    "langsmith.metadata.thread_id",
    "langsmith.metadata.session_id",
    "langsmith.metadata.conversation_id",
)


def dialect_of(span: Span) -> Dialect | None:
    for dialect in _LOADED:
        if dialect.claims(span):
            return dialect
    return None


def read(span: Span, logs: Sequence[LogRecord] = ()) -> ParsedSpan | None:
    """Parse a span of another instrumentation, and note what it lacks. Never raises."""
    if (dialect := dialect_of(span)) is None:
        return None
    try:
        if parsed := dialect.read(span, logs):
            parsed.remedy = parsed.remedy or dialect.REMEDY
            written_calls.restore(parsed.exchange)
            missing_content.find_missing(parsed, span)
    except UNREADABLE:
        return ParsedSpan("agent", span.name, missing={"input": "malformed"})
    return parsed


def conversation_of(span: Span, correlation: Sequence[str] = ()) -> str | None:
    """Return a span's conversation id. `correlation` names more attributes to try, before the standard ones."""
    attributes = mlflow.labels(span) if "mlflow.spanType" in span.attributes else span.attributes
    for key in correlation:
        if isinstance(value := attributes.get(key, span.resource.get(key)), str | int) and value != "":
            return str(value)
    for key in _CONVERSATION_KEYS:
        if key in attributes and isinstance(value := attributes[key], str | int) and value != "":
            return str(value)
    return None
