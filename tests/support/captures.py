"""What other instrumentations really sent, each with the provider's own account of the run beside it."""

import json
from pathlib import Path

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_agent_replay.ingest.decoding.signals import LOGS, TRACES
from otel_agent_replay.ingest.otlp import protocol
from otel_agent_replay.model.span import Event, Link, LogRecord, Span
from otel_agent_replay.store import rows
from otel_agent_replay.traces.rebuild import rebuild

FOLDER = Path(__file__).parents[1] / "captures"
NAMES = sorted(path.parent.name for path in FOLDER.glob("*/truth.json"))
# Their spans lack what a replay needs.
INCOMPLETE = [name for name in NAMES if any(word in name for word in ("nocontent", "native_default", "_afc"))]
COMPLETE = [name for name in NAMES if name not in INCOMPLETE]


def truth(name):
    return json.loads((FOLDER / name / "truth.json").read_text(encoding="utf-8"))


def requests(name, signal):
    """The export requests of `traces` or `logs`, as protobuf messages."""
    found = []
    for path in sorted((FOLDER / name).glob(f"{signal}-*")):
        found.append({"traces": ExportTraceServiceRequest, "logs": ExportLogsServiceRequest}[signal]())
        encoding = protocol.JSON if path.suffix == ".json" else protocol.PROTOBUF
        schema = TRACES if signal == "traces" else LOGS
        found[-1].ParseFromString(encoding.to_protobuf(schema, path.read_bytes(), print))
    return found


def load(name):
    """A capture's spans and log records."""
    spans = [span for request in requests(name, "traces") for span in spans_of(request)]
    return spans, [log for request in requests(name, "logs") for log in logs_of(request)]


def runs(name):
    """A capture's runs, without a store. `name` may lead into a folder, as in `troubles/otel_genai__handoff`."""
    return rebuild(*load(name))


def spans_of(request):
    return [
        Span(
            span.trace_id.hex(),
            span.span_id.hex(),
            span.parent_span_id.hex() or None,
            span.name,
            span.start_time_unix_nano,
            span.end_time_unix_nano,
            kind=("unspecified", "internal", "server", "client", "producer", "consumer")[span.kind],
            status=("unset", "ok", "error")[span.status.code],
            status_message=span.status.message,
            attributes=_attributes(span.attributes),
            events=[Event(event.name, event.time_unix_nano, _attributes(event.attributes)) for event in span.events],
            links=[Link(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
            resource=_attributes(by_resource.resource.attributes),
            scope=by_scope.scope.name,
            parent_is_remote=rows.parent_is_remote(span.flags),
            dropped_attributes=span.dropped_attributes_count,
            dropped_events=span.dropped_events_count,
        )
        for by_resource in request.resource_spans
        for by_scope in by_resource.scope_spans
        for span in by_scope.spans
    ]


def logs_of(request):
    return [
        LogRecord(
            record.trace_id.hex() or None,
            record.span_id.hex() or None,
            record.event_name,
            record.time_unix_nano or record.observed_time_unix_nano,
            _value(record.body),
            _attributes(record.attributes),
            by_scope.scope.name,
            record.dropped_attributes_count,
        )
        for by_resource in request.resource_logs
        for by_scope in by_resource.scope_logs
        for record in by_scope.log_records
    ]


def _attributes(pairs):
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value):
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case field:
            return getattr(value, field)
