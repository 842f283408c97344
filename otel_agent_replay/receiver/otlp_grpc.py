"""OTLP over gRPC."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import grpc

from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.receiver import encodings
from otel_agent_replay.receiver.intake import SERVICES, Intake, Service
from otel_agent_replay.receiver.refusals import Refusal

_OPTIONS = (
    ("grpc.max_receive_message_length", encodings.MAX_REQUEST_BYTES),
    ("grpc.so_reuseport", 0),  # By default a second receiver would share the port, and take half of the spans.
)


@contextmanager
def serving(intake: Intake, address: str, drain_seconds: int) -> Iterator[int]:
    """Gives the port that it listens on."""
    # Handlers take raw bytes, so that a request is authenticated before it is parsed.
    handlers = [
        grpc.method_handlers_generic_handler(
            service.grpc_name, {"Export": grpc.unary_unary_rpc_method_handler(partial(_export, intake, service))}
        )
        for service in SERVICES
    ]
    with ThreadPoolExecutor(max_workers=4, thread_name_prefix="otr-grpc") as workers:
        server = grpc.server(workers, handlers, options=_OPTIONS)
        try:
            port = server.add_insecure_port(address)
        except RuntimeError:
            raise OtrError(f"Cannot listen on {address}. Choose another port with --grpc-port.") from None
        server.start()
        try:
            yield port
        finally:
            server.stop(drain_seconds).wait()


def _export(intake: Intake, service: Service, body: bytes, context: grpc.ServicerContext) -> bytes:
    try:
        intake.authenticate(dict(context.invocation_metadata()).get("authorization", ""))
        return intake.export(service, body, encodings.PROTOBUF)
    except Refusal as refusal:
        context.set_code(refusal.grpc_status)
        context.set_details(str(refusal))
        return b""
