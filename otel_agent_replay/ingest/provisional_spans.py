"""The form in which a provisional copy travels by OTLP.

Another backend would keep it in place of its original, or count its tokens twice. So it has an id and a name of its
own, and no standard attribute. Ingest restores these.
"""

from collections.abc import Iterator
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from otel_agent_replay.model.attributes import PROVISIONAL

_OWN = PROVISIONAL.removesuffix("provisional")
_WRAPPED = f"{PROVISIONAL}."


def wrap(request: Any) -> None:
    for span in _spans(request):
        if any(attribute.key == PROVISIONAL for attribute in span.attributes):
            for attribute in span.attributes:
                if not attribute.key.startswith(_OWN):
                    attribute.key = _WRAPPED + attribute.key
            span.span_id, span.name = _inverted(span.span_id), f"{PROVISIONAL} {span.name}"


def unwrap(request: Any) -> None:
    for span in _spans(request):
        if span.name.startswith(f"{PROVISIONAL} "):
            for attribute in span.attributes:
                attribute.key = attribute.key.removeprefix(_WRAPPED)
            span.span_id, span.name = _inverted(span.span_id), span.name.partition(" ")[2]


def _spans(request: Any) -> Iterator[Span]:
    """Yield nothing for a request of logs."""
    for resource in getattr(request, "resource_spans", ()):
        for scope in resource.scope_spans:
            yield from scope.spans


def _inverted(span_id: bytes) -> bytes:
    return bytes(byte ^ 0xFF for byte in span_id)
