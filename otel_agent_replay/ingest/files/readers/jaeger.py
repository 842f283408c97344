"""Traces as Jaeger's UI and query API return them. Jaeger uses tags for several of OTLP's fields."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from otel_agent_replay.ingest.decoding.signals import TRACES
from otel_agent_replay.ingest.files.results import ReadResult, Translation, any_value, translate_record

_TYPES = {"int64": "intValue", "float64": "doubleValue", "binary": "bytesValue"}
_KINDS = ("internal", "server", "client", "producer", "consumer")

_Tags = dict[str, dict[str, Any]]


def claims(fields: dict[str, Any]) -> bool:
    return isinstance(fields.get("spans"), list) and any(map(is_span, fields["spans"]))


def is_span(value: Any) -> bool:
    return isinstance(value, dict) and "spanID" in value and ("processID" in value or "process" in value)


def read(fields: dict[str, Any], location: str) -> Iterator[ReadResult]:
    for span in fields["spans"]:
        yield translate_record(TRACES, partial(_span, fields.get("processes")), span, location)


def _span(processes: Any, span: Any) -> Translation:
    process = span.get("process") or processes[span["processID"]]
    resource = {"service.name": any_value(process["serviceName"])} | _tags(process.get("tags"))
    tags = _tags(span.get("tags"))
    scope = {
        part: _pop_string(tags, f"otel.scope.{part}") or _pop_string(tags, f"otel.library.{part}")
        for part in ("name", "version")
    }
    ids = _ids(span)
    references = list(span.get("references") or [])
    parent = _parent(ids["traceId"], references)
    start = _nanoseconds(span["startTime"])
    record = ids | {
        "parentSpanId": _ids(parent)["spanId"] if parent else (span.get("parentSpanID") or "0").zfill(16),
        "traceState": _pop_string(tags, "w3c.tracestate"),
        "flags": span.get("flags"),
        "name": span["operationName"],
        "kind": _pop_string(tags, "span.kind") if tags.get("span.kind", {}).get("stringValue") in _KINDS else None,
        "startTimeUnixNano": start,
        "endTimeUnixNano": start + _nanoseconds(span["duration"]),
        "status": _status(tags),
        "attributes": _pairs(tags),
        "events": [_event(log) for log in span.get("logs") or []],
        "links": [_ids(reference) for reference in references if reference is not parent],
    }
    return {"resource": {"attributes": _pairs(resource)}}, {"scope": scope}, record


def _ids(fields: Any) -> dict[str, Any]:
    """Return the padded ids. Jaeger may omit leading zeros, and also has 64-bit trace ids."""
    return {"traceId": fields["traceID"].zfill(32), "spanId": fields["spanID"].zfill(16)}


def _parent(trace_id: str, references: list[Any]) -> Any:
    """Return the parent's reference. Jaeger stores a parent as CHILD_OF, and each link as FOLLOWS_FROM."""
    parents = (
        reference
        for reference in references
        if reference["refType"] == "CHILD_OF" and _ids(reference)["traceId"] == trace_id
    )
    return next(parents, None)


def _status(tags: _Tags) -> dict[str, Any]:
    failed = tags.get("error") in ({"boolValue": True}, {"stringValue": "true"})
    if failed:
        del tags["error"]
    code = _pop_string(tags, "otel.status_code") or ("ERROR" if failed else None)
    return {"code": code, "message": _pop_string(tags, "otel.status_description")}


def _event(log: Any) -> dict[str, Any]:
    tags = _tags(log.get("fields"))
    return {
        "name": _pop_string(tags, "event"),
        "timeUnixNano": _nanoseconds(log["timestamp"]),
        "attributes": _pairs(tags),
    }


def _nanoseconds(microseconds: Any) -> int:
    return int(microseconds) * 1000


def _tags(tags: Any) -> _Tags:
    return {
        tag["key"]: {key: tag["value"]} if (key := _TYPES.get(tag.get("type"))) else any_value(tag.get("value"))
        for tag in tags or []
    }


def _pop_string(tags: _Tags, key: str) -> Any:
    return tags.pop(key)["stringValue"] if "stringValue" in tags.get(key, {}) else None


def _pairs(tags: _Tags) -> list[dict[str, Any]]:
    return [{"key": key, "value": value} for key, value in tags.items()]
