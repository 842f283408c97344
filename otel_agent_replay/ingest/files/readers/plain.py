"""Plain spans and log records: OpenTelemetry's fields in any usual spelling, with attributes as an object.

The Python SDK's console exporters and CloudWatch write these. Most other readers convert their records to one.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from otel_agent_replay.ingest.decoding.signals import LOGS, TRACES, BadRecord
from otel_agent_replay.ingest.files.readers.spellings import flattened, mapping, nanoseconds, parsed, snake_case
from otel_agent_replay.ingest.files.results import ReadResult, Translation, any_value, attributes, translate_record
from otel_agent_replay.model import ids
from otel_agent_replay.providers.parts import present
from otel_agent_replay.traces.dialects.fields import first, objects

_NAME = ("name", "span_name", "operation_name")
_CONTEXT = ("context", "span_context", "_span_context")
_PARENT = ("parent_span_id", "parent_id", "parent", "parent_span_context")
_START = ("start_time_unix_nano", "start_time_ns", "start_time", "timestamp")
_END = ("end_time_unix_nano", "end_time_ns", "end_time")
_DURATIONS = {"duration_nano": 1, "duration_ns": 1, "duration_ms": 10**6}
_TIME = ("time_unix_nano", "timestamp", "time", "event_timestamp")
_ATTRIBUTES = ("attributes", "span_attributes")
_SCOPE = ("scope", "instrumentation_scope", "instrumentation_library")
_OTHER_OBJECTS = {*_CONTEXT, *_PARENT, *_SCOPE, "status", "resource", "resource_attributes"}
_NAMESPACES = ("gen_ai", "llm", "openinference", "ai", "traceloop")
_STATE_ENTRY = re.compile(r"\{key=([^,]+), value=([^,]*)\}")
_SEVERITY = re.compile(r"<SeverityNumber\.\w+: (\d+)>")  # As the SDK printed it until 2025.


def claims(fields: dict[str, Any]) -> bool:
    context = first(fields, *_CONTEXT)
    has_own_id = "span_id" in fields or fields.keys() >= {"id", "trace_id", "attributes"}
    has_id = has_own_id or (isinstance(context, dict) and "span_id" in snake_case(context))
    is_span = bool(fields.keys() & _NAME and fields.keys() & _START)
    return is_from_console(fields) or (has_id and (is_span or "body" in fields))


def is_from_console(fields: dict[str, Any]) -> bool:
    """Return whether a console exporter printed these fields. The first two show it, even in a truncated object."""
    context = fields.get("context")
    return ("name" in fields and isinstance(context, dict) and "trace_state" in context) or (
        "body" in fields and "severity_number" in fields
    )


def read(fields: dict[str, Any], location: str) -> Iterator[ReadResult]:
    if "body" in fields and not fields.keys() & _NAME:
        yield translate_record(LOGS, log, fields, location)
    else:
        yield translate_record(TRACES, span, fields, location)


def span(fields: dict[str, Any]) -> Translation:
    if not (start := nanoseconds(first(fields, *_START))):
        raise BadRecord("it has no start time")
    record = _context(fields) | {
        "parentSpanId": _parent_id(first(fields, *_PARENT)),
        "name": first(fields, *_NAME),
        "kind": _kind(fields),
        "flags": fields.get("flags"),
        "startTimeUnixNano": start,
        "endTimeUnixNano": _end(fields, start),
        "status": _status(fields),
        "attributes": _span_attributes(fields),
        "events": [_event(snake_case(event)) for event in parsed(first(fields, "events", "span_events")) or []],
        "links": [_context(link) | _attributes(link) for link in map(snake_case, parsed(fields.get("links")) or [])],
        "droppedAttributesCount": first(fields, "dropped_attributes_count", "dropped_attributes"),
        "droppedEventsCount": first(fields, "dropped_events_count", "dropped_events"),
    }
    return _resource(fields), _scope(fields), record


def log(fields: dict[str, Any]) -> Translation:
    severity = fields.get("severity_number")
    record = _attributes(fields) | {
        "traceId": _id(ids.to_trace_id, fields.get("trace_id")),
        "spanId": _id(ids.to_span_id, fields.get("span_id")),
        "flags": first(fields, "trace_flags", "flags"),
        "timeUnixNano": nanoseconds(first(fields, *_TIME)),
        "observedTimeUnixNano": nanoseconds(first(fields, "observed_time_unix_nano", "observed_timestamp")),
        "severityNumber": _SEVERITY.sub(r"\1", severity).replace("None", "0") if type(severity) is str else severity,
        "severityText": fields.get("severity_text"),
        "eventName": fields.get("event_name"),
        "body": any_value(fields["body"]),
        "droppedAttributesCount": first(fields, "dropped_attributes_count", "dropped_attributes"),
    }
    return _resource(fields), _scope(fields), record


def _end(fields: dict[str, Any], start: int) -> int:
    if end := first(fields, *_END):
        return nanoseconds(end)
    for key, unit in _DURATIONS.items():
        if fields.get(key) is not None:
            return start + round(float(fields[key]) * unit)
    if _is_from_javascript(fields) and "timestamp" in fields:
        return start + round(float(fields["duration"]) * 1000)
    # As in OTLP, a span is stored only once it has ended. A later export then completes the trace.
    raise BadRecord("it has no end time")


def _context(fields: dict[str, Any]) -> dict[str, Any]:
    context = fields if "span_id" in fields else snake_case(first(fields, *_CONTEXT)) or fields
    state = str(context.get("trace_state") or "")
    if state.startswith("["):  # The Python SDK's repr.
        state = ",".join(f"{key}={value}" for key, value in _STATE_ENTRY.findall(state))
    return {
        "traceId": _id(ids.to_trace_id, context["trace_id"]),
        "spanId": _id(ids.to_span_id, first(context, "span_id", "id")),
        "traceState": state,
    }


def _parent_id(parent: Any) -> str:
    span_id = _id(ids.to_span_id, snake_case(parent)["span_id"] if isinstance(parent, dict) else parent)
    return span_id if span_id.strip("0") else ""


def _id(convert: Callable[[str], str], value: Any) -> str:
    if value is None or value == "" or value != value:  # pandas has NaN for null.
        return ""
    if type(value) is int:  # As an SDK holds it.
        return convert(f"{value:x}")
    return convert(value.hex() if isinstance(value, bytes) else value)


def _is_from_javascript(fields: dict[str, Any]) -> bool:
    """Return whether the span is the JavaScript SDK's own object, or the one that its console exporter prints."""
    is_printed = fields.keys() >= {"id", "duration"} and isinstance(fields.get("timestamp"), int | float)
    return is_printed or isinstance(fields.get("start_time"), list)


def _kind(fields: dict[str, Any]) -> Any:
    kind = first(fields, "kind", "span_kind")
    return kind + 1 if type(kind) is int and _is_from_javascript(fields) else _enum(kind)  # OTLP's start at 1.


def _enum(value: Any) -> Any:
    return (value.rpartition(".")[2] or None) if isinstance(value, str) else value


def _status(fields: dict[str, Any]) -> dict[str, Any]:
    status = snake_case(fields["status"]) if isinstance(fields.get("status"), dict) else fields
    return {
        "code": _enum(first(status, "code", "status_code", "status")),
        "message": first(status, "status_message", "description", "message"),
    }


def _span_attributes(fields: dict[str, Any]) -> Any:
    """Return a span's attributes, with those that a table has as columns of their own."""
    columns = flattened({key.removeprefix("attributes."): value for key, value in fields.items() if "." in key})
    if not columns and not fields.keys() & _ATTRIBUTES:
        for key in sorted(fields.keys() - _OTHER_OBJECTS):
            if fields[key] and (isinstance(fields[key], dict) or (key == "tags" and objects(fields[key]))):
                raise BadRecord(f"it has no 'attributes', and its {key!a:.60} is of an unknown form")
    return [*_attributes(fields)["attributes"], *attributes(columns)]


def _attributes(fields: dict[str, Any]) -> dict[str, Any]:
    values = parsed(first(fields, *_ATTRIBUTES))
    if isinstance(values, list) and all(isinstance(pair, dict) for pair in values):  # OTLP's own pairs.
        return {"attributes": values}
    values = present(mapping(values))  # Parquet gives every row the keys of all the others.
    is_nested = any(isinstance(values.get(namespace), dict) for namespace in _NAMESPACES)
    return {"attributes": attributes(flattened(values) if is_nested else values)}


def _event(event: dict[str, Any]) -> dict[str, Any]:
    # A log record that was filed under its span has its content in a body.
    body = attributes(event["body"]) if isinstance(event.get("body"), dict) else []
    return {
        "name": first(event, "name", "event_name"),
        "timeUnixNano": nanoseconds(first(event, *_TIME)),
        "attributes": _attributes(event)["attributes"] + body,
    }


def _resource(fields: dict[str, Any]) -> dict[str, Any]:
    resource = parsed(first(fields, "resource", "resource_attributes"))
    if not isinstance(resource, dict):  # Old console exporters print none for a log record, or its repr.
        resource = {"service.name": fields["service_name"]} if fields.get("service_name") else {}
    if "attributes" not in resource:
        resource = {"attributes": resource}
    return {"resource": _attributes(resource), "schemaUrl": resource.get("schema_url")}


def _scope(fields: dict[str, Any]) -> dict[str, Any]:
    scope = first(fields, *_SCOPE)
    if not isinstance(scope, dict):
        scope = {"name": scope or fields.get("scope_name")}
    identity = {"name": scope.get("name"), "version": scope.get("version")}
    return {"scope": identity | _attributes(scope), "schemaUrl": scope.get("schema_url")}
