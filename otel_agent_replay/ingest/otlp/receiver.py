"""Request handling for both transports. A request is acknowledged only once it is durable."""

import logging
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_agent_replay.governance.tokens import AccessDenied, Role, TokenRegistry, bearer_secret
from otel_agent_replay.ingest import provisional_spans
from otel_agent_replay.ingest.decoding import from_protobuf, signals
from otel_agent_replay.ingest.decoding.signals import LOGS, METRICS, TRACES, Rejected, Signal
from otel_agent_replay.ingest.otlp.memory_limiter import Lease, MemoryLimiter
from otel_agent_replay.ingest.otlp.metrics import Counters
from otel_agent_replay.ingest.otlp.protocol import Encoding, Forbidden, Malformed, Refusal, Unauthenticated, Unavailable
from otel_agent_replay.ingest.redaction import IngestRedactor
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.store.writer import StoreWriter

THREADS = 96  # For each transport. More than `_MAX_WAITING`, so that a thread is always free to refuse a request.
_MAX_WAITING = 64
_MAX_WAIT_SECONDS = 5  # An SDK gives a request ten seconds, its retries included.
_BODY_BYTES = 24 * 2**20
_MAX_REASONS = 5

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    name: str
    grpc_name: str
    signal: Signal
    response: Any
    rejected_field: str

    @property
    def http_path(self) -> str:
        return f"/v1/{self.name}"


_PACKAGE = "opentelemetry.proto.collector"
SERVICES = (
    Service("traces", f"{_PACKAGE}.trace.v1.TraceService", TRACES, ExportTraceServiceResponse, "rejected_spans"),
    Service("logs", f"{_PACKAGE}.logs.v1.LogsService", LOGS, ExportLogsServiceResponse, "rejected_log_records"),
    Service(
        "metrics",
        f"{_PACKAGE}.metrics.v1.MetricsService",
        METRICS,
        ExportMetricsServiceResponse,
        "rejected_data_points",
    ),
)


@dataclass
class _Rejections:
    count: int = 0
    reasons: list[str] = field(default_factory=list)

    def add(self, rejected: Rejected) -> None:
        self.count += rejected.count
        reason = f"A {rejected.signal.noun} was left out, because {rejected.reason}."
        if len(self.reasons) < _MAX_REASONS and reason not in self.reasons:
            self.reasons.append(reason)


class Receiver:
    def __init__(
        self, writer: StoreWriter, policy: Policy, tokens: TokenRegistry, counters: Counters, limit: int
    ) -> None:
        self.tokens, self.counters, self.limit = tokens, counters, limit
        self._writer, self._redactor = writer, IngestRedactor(policy)
        self._body_limiter = MemoryLimiter(_BODY_BYTES, _MAX_WAIT_SECONDS, _MAX_WAITING)
        self._parse_limiter = MemoryLimiter(2 * from_protobuf.PIECE_WEIGHT)
        self._last_error: str | None = None
        self._closed = False

    def close(self) -> None:
        """Refuse new requests with a retryable status. Those in progress finish."""
        self._closed = True

    def authorize(self, authorization: str, role: Role | None) -> str | None:
        """With no role, any token will do. Returns its name."""
        try:
            return self.tokens.authorize(bearer_secret(authorization), role)
        except OtrError as error:
            raise self.store_failed(str(error)) from None
        except AccessDenied as denial:
            if name := denial.token_name:
                remedy = "`otr token create` makes one that has it."
                raise Forbidden(f"The token {name} lacks the role {role}. {remedy}") from None
            raise Unauthenticated("Send a token of this store in the header `Authorization: Bearer TOKEN`.") from None

    @contextmanager
    def track_request(self, protocol: str, service: Service) -> Iterator[None]:
        """Count a request and its status. An internal error becomes a retryable refusal, so that nothing is lost."""
        started, status = time.monotonic(), "unavailable"
        try:
            if self._closed:
                raise Unavailable("The receiver is stopping. Send the request again later.")
            yield
            status = "ok"
        except Refusal as refusal:
            status = refusal.grpc_status.name.lower()
            raise
        except Exception:
            _log.exception("A request could not be handled.")
            raise Unavailable("The receiver failed on this request. Its log has the cause.") from None
        finally:
            self.counters.add("requests", 1, protocol, service.name, status)
            self.counters.add("request_seconds", time.monotonic() - started, protocol, service.name)

    def reserve(self, size: int) -> AbstractContextManager[Lease]:
        return self._body_limiter.lease(size)

    def reserve_unknown_size(self) -> AbstractContextManager[Lease]:
        """Reserve over half of the memory, so that only one body at a time can turn out to be huge."""
        return self._body_limiter.lease(_BODY_BYTES // 2 + 1)

    def export(self, service: Service, body: bytes, encoding: Encoding) -> bytes:
        """Store one request and return the encoded response, or raise a `Refusal`."""
        self.counters.add("request_bytes", len(body), service.name)
        rejections = _Rejections()
        try:
            for piece in from_protobuf.split_request(
                service.signal, encoding.to_protobuf(service.signal, body, rejections.add)
            ):
                with self._parse_limiter.lease(piece.weight):
                    self._store_piece(service, piece, rejections)
        except DecodeError as error:
            raise Malformed(f"The body is not valid OTLP protobuf: {error}") from None
        if not rejections.count:
            return encoding.write(service.response())
        self.counters.add("rejected_records", rejections.count, service.name)
        partial = {service.rejected_field: rejections.count, "error_message": " ".join(rejections.reasons)}
        return encoding.write(service.response(partial_success=partial))

    def store_failed(self, cause: str) -> Unavailable:
        """Log a failure of the store, and return the refusal to raise."""
        if cause != self._last_error:  # Log each outage once, however many requests hit it.
            _log.error("%s", cause)
        self._last_error = cause
        return Unavailable("The store cannot be used just now. Send the request again later.")

    def _store_piece(self, service: Service, piece: from_protobuf.Piece, rejections: _Rejections) -> None:
        request, rejected_records = piece.parse()
        for rejected in rejected_records:
            rejections.add(rejected)
        count = signals.count_records(service.signal, request)
        if service.signal is METRICS:
            self.counters.add("discarded_records", count, service.name)
            return
        provisional_spans.unwrap(request)
        try:
            self._redactor.redact(request)
            self._writer.append(request, "received")
        except OtrError as error:
            raise self.store_failed(str(error)) from None
        self._last_error = None
        self.counters.add("stored_records", count, service.name)
