"""Both protocols, listening and feeding one store."""

import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.receiver import otlp_grpc, otlp_http
from otel_agent_replay.receiver.decoding.signals import MAX_REQUEST_BYTES
from otel_agent_replay.receiver.intake import Intake
from otel_agent_replay.store import upkeep
from otel_agent_replay.store.writer import Writer

_DRAIN_SECONDS = 10

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True)
class Addresses:
    http: str
    grpc: str


@contextmanager
def serving(
    home: Path,
    host: str = "127.0.0.1",
    grpc_port: int = 4317,
    http_port: int = 4318,
    token: str | None = None,
    max_request_bytes: int = MAX_REQUEST_BYTES,
) -> Iterator[Addresses]:
    """Receive OTLP on background threads. Port 0 takes a free one. Requests under way finish before this ends."""
    address = _resolve(host)
    if not token and not address.is_loopback:
        raise OtrError(f"Other machines can reach {host}, so a token is required. Set OTR_TOKEN to a long secret.")
    shown = f"[{address}]" if address.version == 6 else str(address)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(address, http_port, "--http-port"))
        # gRPC does not say why it could not listen, and writes its own lines to stderr. So try the port first.
        _listen(address, grpc_port, "--grpc-port").close()
        writer = stack.enter_context(Writer(home))
        stack.enter_context(upkeep.in_background(home, writer))
        intake = Intake(writer, token, max_request_bytes)
        grpc_port = stack.enter_context(otlp_grpc.serving(intake, f"{shown}:{grpc_port}", _DRAIN_SECONDS))
        http_port = listener.getsockname()[1]
        stack.enter_context(otlp_http.serving(intake, listener, home, _DRAIN_SECONDS))
        stack.callback(intake.close)
        yield Addresses(http=f"http://{shown}:{http_port}", grpc=f"grpc://{shown}:{grpc_port}")


def _resolve(host: str) -> _Address:
    """One address for both protocols and for the loopback check: IPv4, if the name has both kinds."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise OtrError(f"{host!r} is not an address of this machine. Give --host one such as 127.0.0.1.") from None
    return min((ipaddress.ip_address(entry[4][0]) for entry in found), key=lambda address: address.version)


def _listen(address: _Address, port: int, option: str) -> socket.socket:
    try:
        listener = socket.create_server(
            (str(address), port), family=socket.AF_INET6 if address.version == 6 else socket.AF_INET
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise OtrError(f"Cannot listen on {address} port {port}: {cause}. Choose another with {option}.") from None
    # Connections inherit this. Without it, an answer's body waits 40 ms for the client to acknowledge its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
