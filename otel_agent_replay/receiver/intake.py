"""What becomes of a request, whichever protocol brought it. It is acknowledged only once it is durable."""

import hmac
import logging
from dataclasses import dataclass

from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.receiver.encodings import Encoding
from otel_agent_replay.receiver.refusals import Unauthenticated, Unavailable
from otel_agent_replay.store.writer import ExportRequest, Writer

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    http_path: str
    grpc_name: str
    request: type[ExportRequest]
    response: type[traces.ExportTraceServiceResponse | logs.ExportLogsServiceResponse]


SERVICES = (
    Service(
        "/v1/traces",
        "opentelemetry.proto.collector.trace.v1.TraceService",
        traces.ExportTraceServiceRequest,
        traces.ExportTraceServiceResponse,
    ),
    Service(
        "/v1/logs",
        "opentelemetry.proto.collector.logs.v1.LogsService",
        logs.ExportLogsServiceRequest,
        logs.ExportLogsServiceResponse,
    ),
)


@dataclass(frozen=True)
class Intake:
    writer: Writer
    token: str | None

    def authenticate(self, authorization: str) -> None:
        scheme, _, offered = authorization.partition(" ")
        if self.token and not (
            scheme.lower() == "bearer" and hmac.compare_digest(offered.encode(), self.token.encode())
        ):
            raise Unauthenticated("Send this receiver's OTR_TOKEN in the header `Authorization: Bearer TOKEN`.")

    def export(self, service: Service, body: bytes, encoding: Encoding) -> bytes:
        """Store one request and return the encoded response, or raise a `Refusal`."""
        request = service.request()
        encoding.read(body, request)
        try:
            rejected = self.writer.append(request, "received")
        except OtrError as error:
            _log.error("%s", error)
            raise Unavailable("The store cannot be written just now. Send the request again later.") from None
        if not rejected:
            return encoding.write(service.response())
        partial = traces.ExportTracePartialSuccess(
            rejected_spans=rejected,
            error_message="A span needs a trace id of 16 bytes and a span id of 8, and neither may be all zeros.",
        )
        return encoding.write(traces.ExportTraceServiceResponse(partial_success=partial))
