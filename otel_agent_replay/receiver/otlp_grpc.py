"""OTLP over gRPC."""

import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import grpc
from google.rpc.error_details_pb2 import RetryInfo

from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.receiver import encodings
from otel_agent_replay.receiver.intake import SERVICES, THREADS, Intake, Service
from otel_agent_replay.receiver.refusals import RETRY_SECONDS, Malformed, Refusal, Unavailable

_OPTIONS = (
    ("grpc.so_reuseport", 0),  # By default a second receiver would share the port, and take half of the spans.
    ("grpc.http2.bdp_probe", 0),  # Or else senders may push megabytes of each request before there is room for it.
    ("grpc.per_message_decompression", 0),  # gRPC would inflate all of a message before it looked at the size.
    ("grpc.keepalive_time_ms", 60_000),  # A sender that vanishes in mid-request gives its thread back.
)
# gRPC keeps a message's compression from its handler. No OTLP request begins with one of these.
_COMPRESSIONS = {b"\x1f": "gzip", b"\x78": "deflate", b"\x28": "zstd"}


@contextmanager
def serving(intake: Intake, address: str, drain_seconds: int) -> Iterator[int]:
    """Gives the port that it listens on."""
    # On the wire a unary call is a stream of one. As a stream, it is read only once it has a token and room.
    handlers = [
        grpc.method_handlers_generic_handler(
            service.grpc_name, {"Export": grpc.stream_unary_rpc_method_handler(partial(_export, intake, service))}
        )
        for service in SERVICES
    ]
    with ThreadPoolExecutor(THREADS, thread_name_prefix="otr-grpc") as workers:
        server = grpc.server(workers, handlers, options=(*_OPTIONS, ("grpc.max_receive_message_length", intake.limit)))
        try:
            port = server.add_insecure_port(address)
        except RuntimeError:
            raise OtrError(f"Cannot listen on {address}. Choose another port with --grpc-port.") from None
        server.start()
        try:
            yield port
        finally:
            server.stop(drain_seconds).wait()


def _export(intake: Intake, service: Service, messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
    try:
        with intake.counting("grpc", service):
            intake.authenticate(dict(context.invocation_metadata()).get("authorization", ""))
            with intake.room_for_unknown_size(lapses=True) as lease:
                body = _received(messages)
                lease.keep()
                if compression := _COMPRESSIONS.get(body[:1]):
                    body = encodings.decompress(io.BytesIO(body), compression, intake.limit)
                lease.resize(len(body))
                return intake.export(service, body, encodings.PROTOBUF)
    except Refusal as refusal:
        context.set_code(refusal.grpc_status)
        context.set_details(str(refusal))
        if isinstance(refusal, Unavailable):
            status, retry = refusal.status(), RetryInfo(retry_delay={"seconds": RETRY_SECONDS})
            status.details.add().Pack(retry)
            # The first is the specification's, and the second is where the Python SDK looks.
            details = {"grpc-status-details-bin": status, "google.rpc.retryinfo-bin": retry}
            context.set_trailing_metadata([(key, value.SerializeToString()) for key, value in details.items()])
        return b""


def _received(messages: Iterator[bytes]) -> bytes:
    try:
        return next(messages)
    except (StopIteration, grpc.RpcError):  # gRPC has answered already, if the message was over the limit.
        raise Malformed("The request was cut short.") from None
