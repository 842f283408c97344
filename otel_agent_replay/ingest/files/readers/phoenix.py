"""Phoenix's spans, from its API, its downloads and `get_spans_dataframe`. It nests attributes at their dots."""

from collections.abc import Iterator
from typing import Any

from otel_agent_replay.ingest.decoding.signals import TRACES
from otel_agent_replay.ingest.files.readers import plain
from otel_agent_replay.ingest.files.readers.spellings import flattened, mapping, retyped
from otel_agent_replay.ingest.files.results import ReadResult, Translation, translate_record

_KIND = "openinference.span.kind"
_OTEL_KINDS = ("UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")


def claims(fields: dict[str, Any]) -> bool:
    kind = fields.get("span_kind")
    has_own_kind = isinstance(kind, str) and not kind.upper().endswith(_OTEL_KINDS)
    return "context.trace_id" in fields or (has_own_kind and plain.claims(fields))


def read(fields: dict[str, Any], location: str) -> Iterator[ReadResult]:
    yield translate_record(TRACES, _span, fields, location)


def _span(row: dict[str, Any]) -> Translation:
    columns = {key.removeprefix("attributes."): value for key, value in row.items() if key.startswith("attributes.")}
    attributes = retyped(flattened({_KIND: row.get("span_kind")} | mapping(row.get("attributes")) | columns))
    if attributes.get(_KIND) == "UNKNOWN":  # Another instrumentation's span, or the application's.
        del attributes[_KIND]
    fields = {key.removeprefix("context."): value for key, value in row.items() if not key.startswith("attributes.")}
    return plain.span(fields | {"span_kind": None, "attributes": attributes})
