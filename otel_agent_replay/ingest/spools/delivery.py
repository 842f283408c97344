"""Empties a spool as OpenTelemetry SDK spans, and deletes only what its destination has acknowledged."""

from collections.abc import Iterable
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags

from otel_agent_replay.ingest.spools import oversize, provisional
from otel_agent_replay.ingest.spools.assembler import Assembler
from otel_agent_replay.model.batching import batch_by_size
from otel_agent_replay.model.span import Span
from otel_agent_replay.spool.reader import SpoolReader

# Under the 4 MiB that gRPC servers accept by default.
_REQUEST_BYTES = 3 * 2**20
_SCOPE = InstrumentationScope("otel_agent_replay", version("otel-agent-replay"))
_SDK = {
    "telemetry.sdk.language": "python",
    "telemetry.sdk.name": "opentelemetry",
    "telemetry.sdk.version": version("opentelemetry-sdk"),
}


def deliver(spool: SpoolReader, send: oversize.Send, request_bytes: int = _REQUEST_BYTES) -> None:
    """Send all of a spool's spans. `send` returns once they are safe; if it raises, the next call resends them."""
    while True:
        with spool.batch() as batch:
            if batch is None or not batch.has_work:
                return
            assembler = Assembler(spool.about, provisional.redact_carried(batch))
            spans = assembler.assemble(batch.records(), None if batch.is_retry else batch.alive)
            sized_spans = ((span, oversize.estimate_size(span)) for span in spans)
            for request in batch_by_size(sized_spans, request_bytes):
                send(request)
            batch.finish(assembler.carry())
            if not batch.is_retry:
                return


def encode(spans: Iterable[Span]) -> ExportTraceServiceRequest:
    return encode_spans([_sdk_span(span) for span in spans])


def _context(trace_id: str, span_id: str) -> SpanContext:
    return SpanContext(int(trace_id, 16), int(span_id, 16), is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))


def _encodable(value: Any) -> Any:
    """Escape lone surrogates, over which the SDK's encoder drops an attribute or a whole batch."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


@lru_cache(maxsize=16)
def _resource(attributes: tuple[tuple[str, Any], ...]) -> Resource:
    return Resource(_SDK | {name: _encodable(value) for name, value in attributes})


def _sdk_span(span: Span) -> ReadableSpan:
    """Build the SDK's span directly. A tracer would apply the environment's limits and sampler, and its own ids."""
    failed = span.status == "error"
    return ReadableSpan(
        name=_encodable(span.name),
        context=_context(span.trace_id, span.span_id),
        parent=_context(span.trace_id, span.parent_span_id) if span.parent_span_id else None,
        resource=_resource(tuple(span.resource.items())),
        attributes={name: _encodable(value) for name, value in span.attributes.items()},
        links=[Link(_context(link.trace_id, link.span_id), link.attributes) for link in span.links],
        kind=SpanKind[span.kind.upper()],
        status=Status(StatusCode.ERROR, _encodable(span.status_message)) if failed else Status(),
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=_SCOPE,
    )
