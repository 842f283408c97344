"""Spans and log records as plain Python, free of protobuf and Parquet."""

from dataclasses import dataclass, field
from typing import Any, Literal

# `local` spans came from this store's own spool. Anything else is untrusted input.
Origin = Literal["local", "received"]


@dataclass(slots=True)
class Link:
    trace_id: str
    span_id: str
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Event:
    name: str
    time_ns: int
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Span:
    """An OpenTelemetry span. Ids are lower-case hex. Attribute values keep their OTLP types, including bytes."""

    trace_id: str
    span_id: str
    parent_span_id: str | None
    name: str
    start_ns: int
    end_ns: int
    kind: Literal["unspecified", "internal", "server", "client", "producer", "consumer"] = "internal"
    status: Literal["unset", "ok", "error"] = "unset"
    status_message: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    resource: dict[str, Any] = field(default_factory=dict)
    scope: str = ""
    origin: Origin = "received"
    parent_is_remote: bool | None = None  # None if the sender does not say.
    # How many the sender dropped because of its limits.
    dropped_attributes: int = 0
    dropped_events: int = 0

    @property
    def is_local_root(self) -> bool:
        """Whether it has no parent in its own process. Many SDKs flag no remote parent, but a server's always is."""
        return self.parent_span_id is None or self.parent_is_remote or self.kind in ("server", "consumer")


@dataclass(slots=True)
class LogRecord:
    """A log record. GenAI events travel as these, and belong to the span that they name."""

    trace_id: str | None
    span_id: str | None
    event_name: str
    # Its own time, or else when it was observed.
    time_ns: int
    body: Any = None
    attributes: dict[str, Any] = field(default_factory=dict)
    scope: str = ""
    dropped_attributes: int = 0
