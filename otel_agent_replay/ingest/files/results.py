"""The results of reading a file, and helpers that translate other JSON formats to OTLP JSON."""

import base64
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from otel_agent_replay.ingest.decoding.from_json import Group
from otel_agent_replay.ingest.decoding.signals import METRICS, TOO_DEEP, BadRecord, Rejected, Signal
from otel_agent_replay.model.text import truncate

_VALUE_KEYS = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}
_NAMES_SHOWN = 6
# What a reader raises for a record that is not of its format's shape.
MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError)

# A record's resource group, its scope group, and the record itself.
Translation = tuple[dict[str, Any], dict[str, Any], dict[str, Any]]


@dataclass(frozen=True)
class Request:
    """An OTLP request in protobuf, whichever format it was read from."""

    signal: Signal
    body: bytes | bytearray
    location: str


@dataclass(frozen=True)
class ReadError:
    """A part of a file that cannot be read. `location` is a line or an offset."""

    location: str
    reason: str


@dataclass(frozen=True)
class Ignored:
    """Telemetry that has no record to store, such as metrics."""


@dataclass(frozen=True)
class Unrecognized:
    """A file in none of the supported formats. `description` completes "It seems to be"."""

    description: str

    @classmethod
    def with_names(cls, description: str, names: Iterable[str]) -> "Unrecognized":
        return cls(f"{description} {', '.join(islice(names, _NAMES_SHOWN))}")


ReadResult = Request | ReadError | Ignored | Unrecognized


class Located(dict[str, Any]):
    """An item of a trace's list, with its own location in the file."""

    def __init__(self, fields: dict[str, Any], location: str) -> None:
        super().__init__(fields)
        self.location = location


def location_of(value: Any, default: str) -> str:
    return value.location if isinstance(value, Located) else default


def merged_by_id(records: list[Any]) -> list[Any]:
    """Return one record for each `id`. A later one adds its fields that are not empty."""
    merged: dict[Any, Any] = {}
    for record in records:
        key = record["id"] if isinstance(record, dict) and isinstance(record.get("id"), str) else id(record)
        if (earlier := merged.setdefault(key, record)) is not record:
            earlier |= {name: value for name, value in record.items() if value not in (None, {}, [])}
    return list(merged.values())


def to_result(signal: Signal, decoded: bytes | Rejected, location: str) -> ReadResult:
    if signal is METRICS:
        return Ignored()
    return Request(signal, decoded, location) if isinstance(decoded, bytes) else rejection_error(decoded, location)


def rejection_error(rejected: Rejected, location: str) -> ReadError:
    noun = rejected.signal.noun
    subject = f"a {noun} is" if rejected.count == 1 else f"{rejected.count:,} {noun}s are"
    return ReadError(
        f"line {rejected.line}" if rejected.line else location, f"{subject} left out, because {rejected.reason}"
    )


def any_value(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {"kvlistValue": {"values": attributes(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    if type(value) in _VALUE_KEYS:
        return {_VALUE_KEYS[type(value)]: value}
    if isinstance(value, bytes):
        return {"bytesValue": base64.b64encode(value).decode()}
    return {} if value is None else {"stringValue": str(value)}  # Parquet has times and decimals too.


def attributes(values: dict[str, Any] | None) -> list[dict[str, Any]]:
    return [{"key": key, "value": any_value(value)} for key, value in (values or {}).items()]


def translate_record(signal: Signal, translate: Callable[[Any], Translation], source: Any, location: str) -> ReadResult:
    """Translate one record to OTLP. `translate` may assume the format's shape: a record of another is rejected."""
    location = location_of(source, location)
    try:
        if isinstance(source, BadRecord):
            raise source
        resource_group, scope_group, record = translate(source)
        group = Group(signal, resource_group, scope_group)
        group.add(record)
        return to_result(signal, group.request(), location)
    except MALFORMED as error:
        return rejection(signal, error, location)


def rejection(signal: Signal, error: Exception, location: str) -> ReadError:
    """Return the error for a record whose translation raised one of `MALFORMED`."""
    match error:
        case BadRecord():
            reason = str(error)
        case RecursionError():
            reason = TOO_DEEP
        case KeyError():
            reason = f"it lacks {error.args[0]!a:.80}"
        case _:
            reason = f"a field has the wrong form: {truncate(str(error), 200)}"
    return rejection_error(Rejected(signal, reason), location)
