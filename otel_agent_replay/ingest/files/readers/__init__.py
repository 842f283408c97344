"""Readers of other tools' JSON objects and table rows. Each translates one format to OTLP.

A new format is a module that implements `Reader`, and one entry in `_READERS`.
"""

from collections.abc import Iterator
from importlib import import_module
from typing import Any, Protocol, cast

from otel_agent_replay.ingest.decoding.signals import TRACES, BadRecord
from otel_agent_replay.ingest.files.readers import columns, spellings
from otel_agent_replay.ingest.files.results import MALFORMED, ReadError, ReadResult, location_of, rejection

NOT_TELEMETRY = "it is not telemetry"


class Reader(Protocol):
    """The object's own keys come in snake case, however the file spells them."""

    def claims(self, fields: dict[str, Any]) -> bool:
        """Return whether the object is in this format. Never raises."""

    def read(self, fields: dict[str, Any], location: str) -> Iterator[ReadResult]:
        """Translate the object. It may assume the format's shape: an object of another is rejected."""


# The first to claim an object reads it. Several formats extend a plain span, so `plain` comes last.
_READERS = ("jaeger", "mlflow", "langfuse", "langsmith", "logfire", "phoenix", "zipkin", "cloudwatch", "plain")
_LOADED = [cast(Reader, import_module(f"{__name__}.{name}")) for name in _READERS]
_CHILDREN = ("child_runs", "child_spans", "children")
_MAX_WRAPPING = 4


def claims(value: Any) -> bool:
    return isinstance(value, dict) and _reader_of(spellings.snake_case(value)) is not None


def read(value: Any, location: str) -> Iterator[ReadResult]:
    """Yield the results of reading a value, or the records that it wraps. Yield nothing if it is not telemetry."""
    try:
        yield from _read(value, location, _MAX_WRAPPING)
    except RecursionError as error:
        yield rejection(TRACES, error, location)


def _read(value: Any, location: str, depth: int) -> Iterator[ReadResult]:
    location = location_of(value, location)
    if isinstance(value, dict):
        value = columns.to_rows(value) or value
    if isinstance(value, list):
        is_telemetry = any(map(claims, value))
        for item in value:
            if is_telemetry and not claims(item):
                yield ReadError(location_of(item, location), NOT_TELEMETRY)
            elif is_telemetry or depth:
                yield from _read(item, location, max(depth - 1, 0))
    elif isinstance(value, dict):
        fields = spellings.snake_case(value)
        if reader := _reader_of(fields):
            yield from _read_record(reader, fields, location)
            for key in _CHILDREN:
                yield from _read(fields.get(key), location, 0)
        elif depth:
            for member in value.values():
                yield from _read(member, location, depth - 1)


def _read_record(reader: Reader, fields: dict[str, Any], location: str) -> Iterator[ReadResult]:
    try:
        for value in fields.values():
            if isinstance(value, BadRecord):  # It is over a limit.
                raise value
        yield from reader.read(fields, location)
    except MALFORMED as error:
        yield rejection(TRACES, error, location)


def _reader_of(fields: dict[str, Any]) -> Reader | None:
    return next((reader for reader in _LOADED if reader.claims(fields)), None)
