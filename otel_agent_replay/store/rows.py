"""Conversion of OTLP requests to stored rows, and of rows to spans and log records."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import fields
from operator import attrgetter
from typing import Any

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from otel_agent_replay.model.span import Event, Link, LogRecord, Span
from otel_agent_replay.store import values
from otel_agent_replay.traces.columns import DerivedColumns, derive_columns

Row = dict[str, Any]

_KINDS: dict[int, Any] = dict(enumerate(("unspecified", "internal", "server", "client", "producer", "consumer")))
_STATUSES: dict[int, Any] = dict(enumerate(("unset", "ok", "error")))
_SCALARS = frozenset(("string_value", "bool_value", "int_value", "double_value", "bytes_value"))
_HAS_IS_REMOTE, _IS_REMOTE = 0x100, 0x200
_DERIVED_COLUMNS = [field.name for field in fields(DerivedColumns)]
_derived_values = attrgetter(*_DERIVED_COLUMNS)


def from_spans(request: ExportTraceServiceRequest) -> Iterator[Row | None]:
    """Yield a row for each span, or None for a span with invalid ids, which no lookup could find."""
    for resource_group in request.resource_spans:
        resource = _attributes(resource_group.resource.attributes)
        for scope_group in resource_group.scope_spans:
            source = _source_columns(resource_group, scope_group)
            for span in scope_group.spans:
                if _is_valid_id(span.trace_id, 16) and _is_valid_id(span.span_id, 8):
                    yield _span_row(span, resource, source["scope"]) | source
                else:
                    yield None


def from_logs(request: ExportLogsServiceRequest) -> Iterator[Row]:
    for resource_group in request.resource_logs:
        for scope_group in resource_group.scope_logs:
            source = _source_columns(resource_group, scope_group)
            for record in scope_group.log_records:
                yield {
                    "trace_id": _optional_id(record.trace_id),
                    "span_id": _optional_id(record.span_id),
                    "time_ns": _signed(record.time_unix_nano),
                    "observed_ns": _signed(record.observed_time_unix_nano),
                    "severity_number": record.severity_number,
                    "severity_text": record.severity_text,
                    "event_name": record.event_name,
                    "body": values.dumps(_value(record.body)),
                    "flags": record.flags,
                    "dropped_attributes_count": record.dropped_attributes_count,
                    **values.split(_attributes(record.attributes)),
                    **source,
                }


def to_span(row: Row) -> Span:
    return Span(
        trace_id=row["trace_id"],
        span_id=row["span_id"],
        parent_span_id=row["parent_span_id"],
        name=row["name"],
        start_ns=row["start_ns"] % 2**64,
        end_ns=row["end_ns"] % 2**64,
        kind=_KINDS.get(row["kind"], "unspecified"),
        status=_STATUSES.get(row["status_code"], "unset"),
        status_message=row["status_message"],
        attributes=values.join(row["attributes"], row["texts"], row["blobs"]),
        events=_to_events(values.loads(row["events"])),
        links=_to_links(values.loads(row["links"])),
        resource=values.loads(row["resource"]),
        scope=row["scope"],
        origin=row["origin"],
        parent_is_remote=parent_is_remote(row["flags"]),
        dropped_attributes=row["dropped_attributes_count"],
        dropped_events=row["dropped_events_count"],
    )


def to_log(row: Row) -> LogRecord:
    attributes = values.join(row["attributes"], row["texts"], row["blobs"])
    legacy_name = attributes.get("event.name")  # Used before log records had a field for the name.
    return LogRecord(
        trace_id=row["trace_id"],
        span_id=row["span_id"],
        event_name=row["event_name"] or (legacy_name if isinstance(legacy_name, str) else ""),
        time_ns=(row["time_ns"] or row["observed_ns"]) % 2**64,
        body=values.loads(row["body"]),
        attributes=attributes,
        scope=row["scope"],
        dropped_attributes=row["dropped_attributes_count"],
    )


def parent_is_remote(flags: int) -> bool | None:
    return bool(flags & _IS_REMOTE) if flags & (_HAS_IS_REMOTE | _IS_REMOTE) else None


def derived_row(span: Span) -> Row:
    return dict(zip(_DERIVED_COLUMNS, _derived_values(derive_columns(span)), strict=True))


def _span_row(message: trace_pb2.Span, resource: dict[str, Any], scope: str) -> Row:
    status = message.status
    events, links = [_event_fields(event) for event in message.events], [_link_fields(link) for link in message.links]
    span = Span(
        trace_id=message.trace_id.hex(),
        span_id=message.span_id.hex(),
        parent_span_id=_optional_id(message.parent_span_id),
        name=message.name,
        start_ns=message.start_time_unix_nano,
        end_ns=message.end_time_unix_nano,
        kind=_KINDS.get(message.kind, "unspecified"),
        status=_STATUSES.get(status.code, "unset"),
        status_message=status.message,
        attributes=_attributes(message.attributes),
        events=_to_events(events),
        links=_to_links(links),
        resource=resource,
        scope=scope,
        parent_is_remote=parent_is_remote(message.flags),
        dropped_attributes=message.dropped_attributes_count,
        dropped_events=message.dropped_events_count,
    )
    return {
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "parent_span_id": span.parent_span_id,
        "trace_state": message.trace_state,
        "name": span.name,
        "kind": message.kind,
        "start_ns": _signed(span.start_ns),
        "end_ns": _signed(span.end_ns),
        "status_code": status.code,
        "status_message": status.message,
        "events": values.dumps(events) if events else "[]",
        "dropped_events_count": message.dropped_events_count,
        "links": values.dumps(links) if links else "[]",
        "dropped_links_count": message.dropped_links_count,
        "flags": message.flags,
        "dropped_attributes_count": message.dropped_attributes_count,
        **values.split(span.attributes),
        **derived_row(span),
    }


def _event_fields(event: trace_pb2.Span.Event) -> dict[str, Any]:
    return {
        "name": event.name,
        "time_ns": event.time_unix_nano,
        "attributes": _attributes(event.attributes),
        "dropped_attributes_count": event.dropped_attributes_count,
    }


def _link_fields(link: trace_pb2.Span.Link) -> dict[str, Any]:
    return {
        "trace_id": link.trace_id.hex(),
        "span_id": link.span_id.hex(),
        "trace_state": link.trace_state,
        "flags": link.flags,
        "attributes": _attributes(link.attributes),
        "dropped_attributes_count": link.dropped_attributes_count,
    }


def _to_events(events: list[dict[str, Any]]) -> list[Event]:
    return [Event(event["name"], event["time_ns"], event["attributes"]) for event in events]


def _to_links(links: list[dict[str, Any]]) -> list[Link]:
    return [Link(link["trace_id"], link["span_id"], link["attributes"]) for link in links]


def _source_columns(resource_group: Any, scope_group: Any) -> Row:
    """Return the resource and scope columns. Fields with no column of their own go in `envelope`, as JSON."""
    resource = type(resource_group.resource)()
    resource.CopyFrom(resource_group.resource)
    resource.ClearField("attributes")
    envelope = {
        "resource": MessageToDict(resource),
        "resourceSchemaUrl": resource_group.schema_url,
        "scope": MessageToDict(scope_group.scope),
        "scopeSchemaUrl": scope_group.schema_url,
    }
    return {
        "resource": values.dumps(_attributes(resource_group.resource.attributes)),
        "scope": scope_group.scope.name,
        "envelope": json.dumps(envelope, ensure_ascii=False, sort_keys=True, separators=(",", ":")),
    }


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    # Most values are strings, and this is the hottest line of ingest.
    return {pair.key: (value := pair.value).string_value or _value(value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    field = value.WhichOneof("value")
    if field in _SCALARS:
        return getattr(value, field)
    if field == "array_value":
        return [_value(item) for item in value.array_value.values]
    if field == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    return None


def _is_valid_id(raw: bytes, size: int) -> bool:
    return len(raw) == size and any(raw)


def _optional_id(raw: bytes) -> str | None:
    return raw.hex() if any(raw) else None


def _signed(time_ns: int) -> int:
    """Reinterpret an unsigned 64-bit time as signed. Only a time after the year 2262 becomes negative."""
    return time_ns - 2**64 if time_ns >= 2**63 else time_ns
