"""Zipkin's JSON, version 2. Its tags are all text, and stand for several of OTLP's fields too."""

import re
from collections.abc import Iterator
from typing import Any

from otel_agent_replay.ingest.decoding.signals import TRACES
from otel_agent_replay.ingest.files.readers import plain
from otel_agent_replay.ingest.files.readers.spellings import mapping, parsed, retyped
from otel_agent_replay.ingest.files.results import ReadResult, Translation, translate_record
from otel_agent_replay.traces.dialects.missing_content import TRUNCATION_REPORT_KEY

# An event with attributes, as the exporters write it: for Java and Go `NAME: {...}`, the Collector's `NAME|{...}|0`.
_EVENT = re.compile(r'"?([^"|{]+?)"?(?:: ?|\|)(\{.*\})(?:\|\d+)?', re.DOTALL)
# Python's exporter cuts tags at this length by default, and leaves no mark.
_DEFAULT_TAG_LENGTH = 128


def claims(fields: dict[str, Any]) -> bool:
    is_span = "local_endpoint" in fields or (type(fields.get("timestamp")) is int and "duration" in fields)
    return is_span and fields.keys() >= {"trace_id", "id"} and not fields.keys() & {"binary_annotations", "attributes"}


def read(fields: dict[str, Any], location: str) -> Iterator[ReadResult]:
    yield translate_record(TRACES, _span, fields, location)


def _span(source: dict[str, Any]) -> Translation:
    tags = retyped(_with_truncation_report(mapping(source.get("tags"))))
    scope = {
        part: tags.pop(f"otel.scope.{part}", tags.pop(f"otel.library.{part}", None)) for part in ("name", "version")
    }
    error, start = tags.pop("error", "false"), int(source["timestamp"]) * 1000
    span = {
        "trace_id": source["trace_id"],
        # A server may share its client's id. It becomes that span's child.
        "span_id": f"shared {source['id']}" if source.get("shared") else source["id"],
        "parent_id": source["id"] if source.get("shared") else source.get("parent_id"),
        "name": source.get("name"),
        "kind": source.get("kind"),
        "start_time_ns": start,
        "duration_ns": int(source.get("duration") or 0) * 1000,
        "status_code": tags.pop("otel.status_code", None if error == "false" else "ERROR"),
        "status_message": tags.pop("otel.status_description", None if error in ("false", "true") else error),
        "dropped_attributes": tags.pop("otel.dropped_attributes_count", None),
        "dropped_events": tags.pop("otel.dropped_events_count", None),
        "events": [_event(annotation) for annotation in source.get("annotations") or []],
        "service_name": mapping(source.get("local_endpoint")).get("serviceName"),
    }
    return plain.span(span | {"attributes": tags, "scope": scope})


def _with_truncation_report(tags: dict[str, Any]) -> dict[str, Any]:
    lengths = {key: len(value) for key, value in tags.items() if isinstance(value, str)}
    if max(lengths.values(), default=0) != _DEFAULT_TAG_LENGTH:
        return tags
    return tags | {TRUNCATION_REPORT_KEY: ",".join(key for key in lengths if lengths[key] == _DEFAULT_TAG_LENGTH)}


def _event(annotation: Any) -> dict[str, Any]:
    name, attributes = annotation["value"], None
    if isinstance(named := parsed(name), dict) and len(named) == 1:  # Python's `{NAME: {...}}`.
        [(name, attributes)] = named.items()
    elif match := _EVENT.fullmatch(name):
        name, attributes = match[1], parsed(match[2])
    if not isinstance(attributes, dict):
        name, attributes = annotation["value"], {}
    return {"name": name, "time": annotation["timestamp"], "attributes": attributes}
