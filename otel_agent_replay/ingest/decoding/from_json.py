"""Conversion of OTLP JSON to protobuf. Protobuf's own `json_format` is slow, and misreads hex ids as base64."""

import base64
import re
import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from otel_agent_replay.ingest.decoding import wire
from otel_agent_replay.ingest.decoding.json_stream import JsonStream, NotJson
from otel_agent_replay.ingest.decoding.signals import (
    BAD_IDS,
    LOGS,
    MAX_DEPTH,
    MAX_MESSAGE_BYTES,
    METRICS,
    RECORD_DEPTH,
    TOO_DEEP,
    TOO_LONG,
    TRACES,
    BadRecord,
    Rejected,
    Signal,
    has_valid_ids,
)
from otel_agent_replay.ingest.decoding.wire import MEMBERS, RESOURCES
from otel_agent_replay.model.text import truncate

# OTLP's keys, their protobuf spelling, and the names from before 2022, which Tempo's downloads still use.
RESOURCE_KEYS = {
    "resourceSpans": TRACES,
    "resource_spans": TRACES,
    "batches": TRACES,
    "resourceLogs": LOGS,
    "resource_logs": LOGS,
    "resourceMetrics": METRICS,
    "resource_metrics": METRICS,
}
_SCOPE_KEYS = {
    TRACES: ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans"),
    LOGS: ("scopeLogs", "scope_logs", "instrumentationLibraryLogs", "instrumentation_library_logs"),
    METRICS: ("scopeMetrics", "scope_metrics"),
}
_RECORD_KEYS = {TRACES: ("spans",), LOGS: ("logRecords", "log_records"), METRICS: ("metrics",)}


_Setter = Callable[[Any, Any, int], None]

_HEX = re.compile("(?:[0-9a-fA-F]{2})*")
_BASE64_ID = re.compile("[A-Za-z0-9+/_-]{11}=|[A-Za-z0-9+/_-]{22}==")
_DIGITS = re.compile("-?[0-9]+")
_LEGACY_NAMES = {"scope": ("instrumentationLibrary", "instrumentation_library")}


@dataclass
class Group:
    """The records of one resource and scope, buffered as protobuf because JSON may name those two afterwards."""

    signal: Signal
    resource_group: dict[str, Any]
    scope_group: dict[str, Any] = field(default_factory=dict)
    records: bytearray = field(default_factory=bytearray)
    count: int = 0

    def add(self, fields: Any) -> None:
        """Convert and add one record, or raise `BadRecord`."""
        record = _build_message(self.signal.record, fields, RECORD_DEPTH)
        if self.signal is TRACES and not has_valid_ids(record):
            raise BadRecord(BAD_IDS)
        encoded = record.SerializeToString()
        self.records += wire.prefix(MEMBERS, len(encoded))
        self.records += encoded
        self.count += 1

    def request(self, line: int | None = None) -> bytes | Rejected:
        """Return the group as a serialized request, or its rejection if the resource or scope is invalid."""
        try:
            resource = _build_message(self.signal.resource_group, self.resource_group, 1).SerializeToString()
            scope = _build_message(self.signal.scope_group, self.scope_group, 2).SerializeToString()
        except BadRecord as error:
            return Rejected(self.signal, f"its resource or scope is at fault: {error}", self.count, line)
        return wire.field(
            RESOURCES, resource, wire.prefix(MEMBERS, len(scope) + len(self.records)), scope, self.records
        )


def read_request(signal: Signal, stream: JsonStream) -> Iterator[bytes | Rejected]:
    """Read a stream that holds exactly one request. Raises `NotJson`."""
    for key in stream.members():
        if RESOURCE_KEYS.get(key) is signal:
            yield from read_resources(signal, stream)
        else:
            stream.value()
    if stream.peek():
        raise NotJson("there is more after the request", stream.position)


def read_resources(signal: Signal, stream: JsonStream) -> Iterator[bytes | Rejected]:
    """Read an array of resource groups. The records before a syntax error are yielded before `NotJson`."""
    for _ in _array_items(stream):
        line = stream.line(stream.position)
        groups: list[Group] = []
        syntax_error = None
        try:
            yield from _read_resource(signal, stream, groups)
        except NotJson as error:
            syntax_error = error
        yield from (group.request(line) for group in groups if group.count)
        if syntax_error:
            raise syntax_error


def _read_resource(signal: Signal, stream: JsonStream, groups: list[Group]) -> Iterator[Rejected]:
    resource_group: dict[str, Any] = {}
    earlier_bytes = 0
    for _ in _group_members(stream, _SCOPE_KEYS[signal], resource_group):
        if groups and not groups[-1].count:
            groups.pop()
        group = Group(signal, resource_group)
        groups.append(group)
        for _ in _group_members(stream, _RECORD_KEYS[signal], group.scope_group):
            stream.peek()
            line = stream.line(stream.position)
            try:
                group.add(stream.value())
            except BadRecord as error:
                yield Rejected(signal, str(error), line=line)
            if earlier_bytes + len(group.records) > MAX_MESSAGE_BYTES:
                raise NotJson(TOO_LONG, stream.position)
        earlier_bytes += len(group.records)


def _group_members(stream: JsonStream, keys: tuple[str, ...], header: dict[str, Any]) -> Iterator[None]:
    """Yield before each member of a group, and collect the group's other fields in `header`."""
    for key in stream.members():
        if key in keys:
            yield from _array_items(stream)
        elif key.startswith(("resource", "scope", "schema", "instrumentation")) and len(header) < 8:
            header[key] = stream.value()
        else:
            stream.value()


def _array_items(stream: JsonStream) -> Iterator[None]:
    if stream.peek() == "n":
        stream.value()  # A null stands for an empty list.
    else:
        yield from stream.items()


def _build_message(message_type: Any, fields: Any, depth: int) -> Any:
    message = message_type()
    fill(message, fields, depth)
    return message


def fill(message: Any, fields: Any, depth: int) -> None:
    """Set a message's fields from parsed JSON, or raise `BadRecord`. OTLP says to ignore unknown keys and nulls."""
    if depth > MAX_DEPTH:
        raise BadRecord(TOO_DEEP)
    if not isinstance(fields, dict):
        raise (
            fields if isinstance(fields, BadRecord) else BadRecord(f"{_preview(fields)} stands where an object should")
        )
    setters = _setters(message.DESCRIPTOR)
    for key, value in fields.items():
        if value is not None and (setter := setters.get(key)):
            try:
                setter(message, value, depth + 1)
            except BadRecord:
                raise
            except (TypeError, ValueError, OverflowError, LookupError):
                error = value if isinstance(value, BadRecord) else BadRecord(f"its {key} cannot be {_preview(value)}")
                raise error from None


def _preview(value: Any) -> str:
    return truncate(reprlib.repr(value).encode(errors="backslashreplace").decode(), 80)


@cache
def _setters(descriptor: Any) -> dict[str, _Setter]:
    return {
        key: _setter(field)
        for field in descriptor.fields
        for key in (field.name, field.json_name, *_LEGACY_NAMES.get(field.name, ()))
    }


def _setter(field: Any) -> _Setter:
    name = field.name
    repeated = field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED

    def set_message(message: Any, value: Any, depth: int) -> None:
        child = getattr(message, name)
        child.SetInParent()
        fill(child, value, depth)

    def set_messages(message: Any, values: Any, depth: int) -> None:
        add = getattr(message, name).add
        for value in _require_type(values, list):
            fill(add(), value, depth)

    def set_pairs(message: Any, pairs: Any, depth: int) -> None:
        add = getattr(message, name).add
        for pair in _require_type(pairs, list):
            try:  # A fast path, since most of a request is string attributes.
                key, text = pair["key"], pair["value"]["stringValue"]
                is_ascii = key.isascii() and text.isascii() and depth < MAX_DEPTH
            except (KeyError, TypeError, AttributeError):
                is_ascii = False
            if is_ascii:
                add(key=key).value.string_value = text
            else:
                fill(add(), pair, depth)

    if field.message_type:
        if field.message_type.name == "KeyValue":
            return set_pairs
        return set_messages if repeated else set_message
    if name == "int_value":
        return _set_any_integer
    convert = _converter(field)
    if repeated:
        return lambda message, values, _: getattr(message, name).extend(map(convert, _require_type(values, list)))
    return lambda message, value, _: setattr(message, name, convert(value))


def _converter(field: Any) -> Callable[[Any], Any]:
    if field.enum_type:
        numbers = {value.name: value.number for value in field.enum_type.values}
        numbers |= {name.rpartition("_")[2]: number for name, number in numbers.items()}
        return lambda value: numbers[value.upper()] if type(value) is str and not value.isdigit() else _integer(value)
    if field.name in ("trace_id", "span_id", "parent_span_id"):
        return _optional_id if field.containing_type.name == "LogRecord" else _id
    converters: dict[int, Callable[[Any], Any]] = {
        field.TYPE_STRING: _text,
        field.TYPE_BYTES: _base64,
        field.TYPE_BOOL: lambda value: _require_type(value, bool),
        field.TYPE_DOUBLE: lambda value: float(_require_type(value, float, int, str)),
    }
    return converters.get(field.type, _integer)


def _require_type(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError
    return value


def _text(value: Any) -> str:
    text: str = _require_type(value, str)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()  # A lone surrogate is not UTF-8.


def _integer(value: Any) -> int:
    if type(value) is int or (type(value) is str and _DIGITS.fullmatch(value)):
        return int(value)
    number = float(_require_type(value, float, str))
    if not number.is_integer():
        raise ValueError
    return int(number)


def _set_any_integer(message: Any, value: Any, _: int) -> None:
    """Set an integer value. One that exceeds 64 bits is stored as a string of its digits."""
    number = value if type(value) is str and len(value) > 400 and _DIGITS.fullmatch(value) else _integer(value)
    if type(number) is int and -(2**63) <= number < 2**63:
        message.int_value = number
    else:
        message.string_value = str(number)


def _base64(value: Any) -> bytes:
    text = _require_type(value, str).rstrip("=")
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)


def _id(value: Any) -> bytes:
    """Parse an id. OTLP specifies hex, but senders that follow protobuf's JSON rules write base64."""
    if len(_require_type(value, str)) <= 64 and _HEX.fullmatch(value):
        return bytes.fromhex(value)
    if _BASE64_ID.fullmatch(value):
        return _base64(value)
    raise ValueError


def _optional_id(value: Any) -> bytes:
    """Parse a log record's id. With an invalid one, the record belongs to no trace."""
    try:
        return _id(value)
    except (TypeError, ValueError):
        return b""
