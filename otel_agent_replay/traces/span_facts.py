"""Facts that read alike in the spans of every instrumentation: an error, a commit, a call's server and its speed."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from urllib.parse import urlsplit

from otel_agent_replay.model import attributes as names
from otel_agent_replay.model.errors import UNREADABLE
from otel_agent_replay.model.span import Span
from otel_agent_replay.model.text import truncate
from otel_agent_replay.traces.dialects import fields, parsed_span

_MAX_ERROR_LENGTH = 1000
# The milliseconds in each attribute's unit.
_FIRST_CHUNK_KEYS = {
    names.FIRST_CHUNK: 1000,
    "gen_ai.server.time_to_first_token": 1000,
    "ai.response.msToFirstChunk": 1,
}
_FIRST_CHUNK_EVENTS = (
    "First Token Stream Event",
    "ai.stream.firstChunk",
    "llm.content.completion.chunk",
    "new_token",
    "mlflow.chunk.item.0",
)


def error_text(span: Span) -> str:
    """Return a failed span's error: its type, unless that is only a status code, and its message."""
    name, message = parsed_span.error_type(span), parsed_span.error_message(span)
    has_type = not (message and (name == "Exception" or name.lstrip("-").isdecimal()))
    return truncate(": ".join(filter(None, [name if has_type else "", message])), _MAX_ERROR_LENGTH)


def commit(span: Span) -> str | None:
    """Return the commit of the code that made a run's root span."""
    provenance = fields.text(span.attributes, names.PROVENANCE)
    return (provenance and _recorded_commit(provenance)) or fields.text(span.resource, "vcs.ref.head.revision")


@lru_cache(16)  # A service's runs all have the same, and it lists every package.
def _recorded_commit(provenance: str) -> str | None:
    return fields.text(fields.mapping(provenance), "commit")


def host(span: Span) -> str:
    """Return the name of the server that answered a model call, or "" if the span does not give it."""
    if names.REQUEST_SENT in span.attributes:
        with suppress(*UNREADABLE):
            return urlsplit(json.loads(span.attributes[names.REQUEST_SENT])["url"]).hostname or ""
    return fields.text(span.attributes, "server.address") or ""


def is_live(span: Span) -> bool:
    """Return whether a model call was really made, if it is a fork's."""
    return names.REQUEST_SENT in span.attributes or names.STEP_LIVE in span.attributes


def first_chunk_ms(span: Span) -> float | None:
    """Return how long a streamed model call waited for its first chunk."""
    attributes = span.attributes
    limit_ms = (span.end_ns - span.start_ns) / 1e6 * 10  # An SDK's stopwatch may start before its span.
    for key, unit in _FIRST_CHUNK_KEYS.items():
        # Some instrumentations write 0 for a call that was not streamed.
        if key in attributes and type(attributes[key]) in (int, float) and 0 < attributes[key] <= limit_ms:
            # Strands writes milliseconds where seconds belong.
            return round(float(attributes[key] * (unit if attributes[key] * unit <= limit_ms else 1)), 3)
    arrived_ns = next((event.time_ns for event in span.events if event.name in _FIRST_CHUNK_EVENTS), 0)
    if text := fields.text(attributes, "langfuse.observation.completion_start_time"):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text.strip('"'))
            arrived_ns = round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e9)
    return round((arrived_ns - span.start_ns) / 1e6, 3) if span.start_ns < arrived_ns <= span.end_ns else None
