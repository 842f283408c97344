"""MLflow's traces and spans, of versions 2 and 3: `Trace.to_json`, and the rows of `search_traces`."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from otel_agent_replay.ingest.decoding.signals import TRACES
from otel_agent_replay.ingest.files.readers import plain
from otel_agent_replay.ingest.files.readers.spellings import as_text, mapping, parsed, snake_case
from otel_agent_replay.ingest.files.results import ReadResult, Translation, translate_record
from otel_agent_replay.traces.dialects.fields import first

_TRACE_ID = "mlflow.traceRequestId"
_FOREIGN_KEYS = ("gen_ai.", "openinference.", "traceloop.", "ai.operationId", "langfuse.")


def claims(fields: dict[str, Any]) -> bool:
    return any(map(is_span, _spans(fields)))


def is_span(value: Any) -> bool:
    """Return whether MLflow wrote this span. One that has been through Phoenix or Logfire since is in their format."""
    is_own = isinstance(value, dict) and not value.keys() & {"span_kind", "start_timestamp"}
    attributes = value.get("attributes") if is_own else None
    return isinstance(attributes, dict) and _TRACE_ID in attributes


def read(fields: dict[str, Any], location: str) -> Iterator[ReadResult]:
    info = mapping(fields.get("info")) or fields
    session = mapping(first(info, "trace_metadata", "request_metadata")).get("mlflow.trace.session")
    for span in _spans(fields):
        yield translate_record(TRACES, partial(_span, session), span, location)


def _spans(fields: dict[str, Any]) -> list[Any]:
    spans = (fields["data"] if isinstance(fields.get("data"), dict) else fields).get("spans")
    return spans if isinstance(spans, list) else [fields]


def _was_received(attributes: dict[str, Any]) -> bool:
    """Return whether another instrumentation sent the span. MLflow has then quoted its values, and copied some."""
    has_arguments = attributes.get("mlflow.spanInputs", "").startswith("{")
    is_untyped = parsed(attributes.get("mlflow.spanType")) is None
    return is_untyped or (not has_arguments and any(key.startswith(_FOREIGN_KEYS) for key in attributes))


def _span(session: Any, source: Any) -> Translation:
    span = snake_case(source)
    attributes = {key: as_text(value) for key, value in mapping(span["attributes"]).items() if value is not None}
    if session:
        attributes.setdefault("session.id", json.dumps(session))
    context = mapping(span.get("context")) or span
    # Version 2 shows a request id, which is not the spans' trace id.
    ids = {"trace_id": parsed(attributes.get(_TRACE_ID)) or context["trace_id"], "span_id": context["span_id"]}
    if _was_received(attributes):
        attributes = {key: parsed(value) for key, value in attributes.items() if not key.startswith("mlflow.")}
    return plain.span(span | ids | {"attributes": attributes})
