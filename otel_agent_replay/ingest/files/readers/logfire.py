"""The rows of Logfire's `records` table, as its queries return them."""

from collections.abc import Iterator
from typing import Any

from otel_agent_replay.ingest.decoding.signals import LOGS, TRACES
from otel_agent_replay.ingest.files.readers import plain
from otel_agent_replay.ingest.files.readers.spellings import as_text, mapping, parsed
from otel_agent_replay.ingest.files.results import Ignored, ReadResult, Translation, translate_record
from otel_agent_replay.providers.parts import present

_ERROR_LEVEL = 17
# The start of a span that has another row for its end, and a copy of an item of `otel_events`.
_REPEATS = ("pending_span", "span_event")


def claims(fields: dict[str, Any]) -> bool:
    return fields.keys() >= {"start_timestamp", "span_id"}


def read(fields: dict[str, Any], location: str) -> Iterator[ReadResult]:
    if fields.get("kind") in _REPEATS:
        yield Ignored()
    elif fields.get("log_body") is not None:
        yield translate_record(LOGS, _log, fields, location)
    else:  # Logfire's own logs are spans too, of no duration.
        yield translate_record(TRACES, _span, fields, location)


def _span(row: dict[str, Any]) -> Translation:
    level = row.get("level")
    has_failed = level in ("error", "fatal") or (isinstance(level, int) and level >= _ERROR_LEVEL)
    exception = present({f"exception.{key}": row.get(f"exception_{key}") for key in ("type", "message", "stacktrace")})
    events = [{"name": "exception", "time": row["end_timestamp"], "attributes": exception}] if exception else []
    span = {
        "span_id": row["span_id"],
        "parent_id": row["parent_span_id"],
        "name": row["span_name"],
        "start_time": row["start_timestamp"],
        "end_time": row["end_timestamp"],
        "status_code": row.get("otel_status_code") or ("ERROR" if has_failed else None),
        "status_message": row.get("otel_status_message"),
        "events": parsed(row.get("otel_events")) or events,
        "links": row.get("otel_links"),
    }
    moved = {"logfire.span_type": row.get("kind"), "logfire.msg": row.get("message"), "logfire.tags": row.get("tags")}
    return plain.span(span | _shared_fields(row, present(moved)))


def _log(row: dict[str, Any]) -> Translation:
    log = {"span_id": row["parent_span_id"], "time": row["start_timestamp"], "body": parsed(row["log_body"])}
    return plain.log(log | _shared_fields(row, {}))


def _shared_fields(row: dict[str, Any], moved: dict[str, Any]) -> dict[str, Any]:
    """`moved` has the attributes that Logfire turns into columns. It also parses those that were sent as JSON."""
    attributes = {
        key: as_text(value) if _is_structure(value) else value for key, value in mapping(row["attributes"]).items()
    }
    return {
        "trace_id": row["trace_id"],
        "attributes": moved | attributes,
        "resource": row.get("otel_resource_attributes"),
        "service_name": row.get("service_name"),
        "scope": {"name": row.get("otel_scope_name"), "version": row.get("otel_scope_version")},
    }


def _is_structure(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict | list) for item in value))
