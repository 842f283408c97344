"""The side of the proxy that faces the agent. It turns connections into requests, which a subclass answers."""

import asyncio
import re
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import h11
import psutil

from otel_agent_replay._agent.hooks.http import messages
from otel_agent_replay.bridge.proxy import client_hello, connection, known_secrets
from otel_agent_replay.bridge.proxy.addresses import LOOPBACK, Address
from otel_agent_replay.bridge.proxy.certificates import Authority
from otel_agent_replay.bridge.proxy.connection import FAILURES, Connection, Headers
from otel_agent_replay.bridge.proxy.peers import Peers
from otel_agent_replay.model.call import BODY_LIMIT, Call
from otel_agent_replay.providers import wire

_PEEK_BYTES = 2**15
_POLL_SECONDS = 0.0002
_IDLE_LOOKS = 3
# How long a client may take to send the rest of its first message, or to speak at all in a tunnel that is not for TLS.
_PATIENCE_SECONDS = 2.0
_REQUEST_LINE = re.compile(rb"[A-Z-]+ \S+ HTTP/1\.[01]\r?\n")
_PART_OF_REQUEST_LINE = re.compile(rb"[A-Z-]+( \S*( [HTP/1.0]*\r?)?)?")
_REFUSAL = (
    b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\n\r\nThis proxy of otr serves only the agent that it records.\n"
)
_TELEMETRY_PATHS = ("/v1/traces", "/v1/metrics", "/v1/logs")
_OTLP_JSON = re.compile(rb'\s*\{\s*"resource_?(?i:spans|metrics|logs)"')
_SETTLE_SECONDS = 0.5
UNAWAITED = "a request whose sender hung up before it could be identified"


@dataclass(slots=True)
class Client:
    """A connection from the agent."""

    socket: socket.socket
    process: psutil.Process
    variables: dict[str, str]
    # The server that it is meant for. None if each request names its own.
    server: Address | None
    # It came to a stand-in's port or to Java's, and so would not have used the user's proxy.
    is_direct: bool
    scheme: str = "http"
    # While recording: the connection to the real server.
    upstream: Connection | None = None

    def wait_until_idle(self, max_seconds: float) -> None:
        """Wait while the process works on an answer. This blocks the loop, so that no other answer overtakes it."""
        deadline, threads = time.monotonic() + max_seconds, Path(f"/proc/{self.process.pid}/task")
        idle_looks = 0  # One look may fall between two kinds of work.
        with suppress(OSError):
            while idle_looks < _IDLE_LOOKS and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                idle_looks = 0 if any(map(_is_at_work, threads.iterdir())) else idle_looks + 1

    async def open(self, **options: Any) -> Connection:
        connect = asyncio.get_running_loop().connect_accepted_socket
        return await Connection.open(h11.SERVER, connect, sock=self.socket, **options)


@dataclass(slots=True)
class Request:
    """A request, addressed to the real server."""

    method: str
    scheme: str
    server: Address
    target: str
    headers: Headers
    # Past the limit of a recorded body, the rest is still to be received.
    body: bytes

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.server.authority(self.scheme)}{self.target}"

    @property
    def is_telemetry(self) -> bool:
        """Whether it is an OTLP export. Another API may have the same path, but not the same content."""
        if self.method != "POST" or self.target not in _TELEMETRY_PATHS:
            return False
        is_binary = "protobuf" in wire.header(self.headers, "content-type") or self.body.startswith(b"\x1f\x8b")
        return is_binary or _OTLP_JSON.match(self.body) is not None

    def as_call(self) -> Call:
        return messages.request(self.method, self.url, self.headers, self.body, find_generated=False)


class Server(ABC):
    def __init__(self, authority: Authority, peers: Peers, on_fault: Callable[[Exception], None]) -> None:
        self._authority, self._peers, self._on_fault = authority, peers, on_fault
        # The real server, by the address that stands in for it.
        self.stand_ins: dict[Address, Address] = {}
        # Further hosts that a TLS client may mean when it names none.
        self.unnamed_hosts: tuple[str, ...] = ()
        self._acceptors: list[Callable[[], None]] = []
        self._connections: set[asyncio.Task[None]] = set()
        self._exchanges: set[asyncio.Task[None]] = set()

    @abstractmethod
    async def exchange(self, client: Client, agent: Connection, request: Request) -> None:
        """Answer a request. If the answer is left unfinished, the connection is closed."""

    @abstractmethod
    async def unspoken(self, client: Client, protocol: str) -> None:
        """Deal with a connection that does not carry HTTP/1.1. Nothing has been read from it."""

    @abstractmethod
    def distrusted(self, client: Client) -> None:
        """Called when a client has broken off the TLS handshake."""

    @abstractmethod
    def missed(self) -> None:
        """Called when something was sent that is not served, and that may have come from the agent."""

    def disconnected(self, client: Client) -> None:  # noqa: B027
        """Called when a client's connection has ended."""

    async def before_handshake(self, client: Client) -> bool:
        """Return whether to decrypt a connection. If not, it has been dealt with."""
        return True

    def listen(self, listener: socket.socket, server: Address | None = None, *, is_direct: bool = False) -> None:
        """Serve a socket as the proxy, or as a stand-in for `server`."""

        def accept() -> None:
            with suppress(BlockingIOError, ConnectionError):
                while True:
                    _start(self._serve(listener.accept()[0], server, is_direct), self._connections)

        self._acceptors.append(accept)
        listener.setblocking(False)
        asyncio.get_running_loop().add_reader(listener, accept)

    @property
    def is_concurrent(self) -> bool:
        return len(self._exchanges) > 1

    async def settle(self) -> None:
        """Wait for the connections, also those not yet accepted. Those of an agent that has ended end at once."""
        for accept in self._acceptors:
            accept()
        if self._connections:
            await asyncio.wait(self._connections, timeout=_SETTLE_SECONDS)

    def response(self, head: dict[str, Any], client: Client) -> h11.Response:
        """Return a response's head for the agent. A redirect must not lead it past a stand-in."""
        headers = []
        for name, value in head["headers"]:
            for stand_in, server in self.stand_ins.items() if name.lower() == "location" else ():
                origin = f"{client.scheme}://{server.authority(client.scheme)}/"
                value = value.replace(origin, f"{client.scheme}://{stand_in}/") if value.startswith(origin) else value
            headers.append((name, value))
        reason = head["reason"].encode("latin-1", "replace")
        return h11.Response(status_code=head["status"], reason=reason, headers=connection.encode(headers))

    async def _serve(self, accepted: socket.socket, server: Address | None, is_direct: bool) -> None:
        client = None
        try:
            accepted.setblocking(False)
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not (start := await _peek(accepted)):
                accepted.close()
            elif process := self._peers.process_of(accepted):
                client = Client(accepted, process, _variables_of(process), server, is_direct)
                known_secrets.learn_from_variables(client.variables)
                await self._serve_client(client, start)
            else:
                self._refuse(accepted)
        except FAILURES:
            pass
        except Exception as error:
            self._on_fault(error)
        finally:
            if client:
                self.disconnected(client)

    def _refuse(self, stranger: socket.socket) -> None:
        """Nothing shows who owned a socket that is closed, so that one may have been the agent's."""
        with stranger:
            try:
                while stranger.recv(_PEEK_BYTES):
                    pass
            except BlockingIOError:
                stranger.send(_REFUSAL)
            else:
                self.missed()

    async def _serve_client(self, client: Client, start: bytes) -> None:
        named = LOOPBACK
        if start.startswith(b"CONNECT ") and b"\r\n\r\n" in start:
            head = client.socket.recv(start.index(b"\r\n\r\n") + 4)
            server = Address.parse(head.split()[1].decode("latin-1"), "https")
            client.server, named = self.stand_ins.get(server, server), server.host
            client.socket.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
            try:
                start = await _peek(client.socket, None if server.port == 443 else _PATIENCE_SECONDS)
            except TimeoutError:
                return await self.unspoken(client, "a protocol other than HTTP")
        if start.startswith(client_hello.HANDSHAKE):
            return await self._serve_tls(client, client_hello.parse(start), named)
        if _REQUEST_LINE.match(start) or _PART_OF_REQUEST_LINE.fullmatch(start) or not start:
            return await self._serve_http(client, await client.open())
        return await self.unspoken(client, "HTTP/2" if start.startswith(b"PRI * ") else "a protocol other than HTTP")

    async def _serve_tls(self, client: Client, hello: client_hello.ClientHello, named: str) -> None:
        if hello.protocols and "http/1.1" not in hello.protocols:
            return await self.unspoken(client, "HTTP/2" if "h2" in hello.protocols else "a protocol other than HTTP")
        client.scheme = "https"
        if not await self.before_handshake(client):
            return None
        hosts = (hello.server_name,) if hello.server_name else (named, *self.unnamed_hosts)
        try:
            agent = await client.open(ssl=self._authority.server_context(hosts))
        except OSError:
            return self.distrusted(client)
        return await self._serve_http(client, agent)

    async def _serve_http(self, client: Client, agent: Connection) -> None:
        try:
            while request := await self._receive(client, agent):
                await _start(self.exchange(client, agent, request), self._exchanges)
                if not agent.start_next_cycle():
                    break
        finally:
            agent.close()

    async def _receive(self, client: Client, agent: Connection) -> Request | None:
        if not isinstance(head := await agent.receive(), h11.Request):
            return None
        if agent.http.they_are_waiting_for_100_continue:
            agent.send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while len(body) <= BODY_LIMIT and (chunk := await agent.receive_chunk()):
            body += chunk
        headers = connection.decode(head.headers.raw_items())
        headers = connection.without(headers, "proxy-connection", "proxy-authorization", "expect")
        if wire.header(headers, "upgrade") == "h2c":  # A server is free to ignore this offer.
            headers = connection.without(headers, "upgrade", "http2-settings", "connection")
        scheme, target, host = client.scheme, head.target.decode("latin-1"), wire.header(headers, "host")
        if target.startswith(("http://", "https://")):
            parts = urlsplit(target)
            scheme, target = (
                parts.scheme,
                "/" + target.removeprefix(f"{parts.scheme}://{parts.netloc}").removeprefix("/"),
            )
            server = Address.parse(parts.netloc, scheme)
        else:
            server = client.server or Address.parse(host, scheme)
        server = self.stand_ins.get(server, server)
        if not host or host in map(str, self.stand_ins):
            headers = [("Host", server.authority(scheme)), *connection.without(headers, "host")]
        return Request(head.method.decode(), scheme, server, target, headers, bytes(body))


def _variables_of(process: psutil.Process) -> dict[str, str]:
    with suppress(psutil.Error, OSError):
        return process.environ()
    return {}


def _is_at_work(thread: Path) -> bool:
    """A thread may be waiting for the disk, or for the sandbox's supervisor."""
    with suppress(OSError):
        is_running = thread.joinpath("stat").read_bytes().rpartition(b") ")[2][:1] in (b"R", b"D")
        return is_running or thread.joinpath("wchan").read_bytes().startswith(b"seccomp")
    return False


def _start(work: Coroutine[Any, Any, None], tasks: set[asyncio.Task[None]]) -> asyncio.Task[None]:
    tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(tasks.discard)
    return task


async def _peek(client: socket.socket, timeout: float | None = None) -> bytes:
    """Return enough of a client's first message to tell its protocol, and leave it unread."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(client, readable.set)
    try:
        async with asyncio.timeout(timeout):
            await readable.wait()
    finally:
        loop.remove_reader(client)
    deadline = loop.time() + _PATIENCE_SECONDS
    while _is_partial(start := client.recv(_PEEK_BYTES, socket.MSG_PEEK)) and loop.time() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    return start


def _is_partial(start: bytes) -> bool:
    if start.startswith(client_hello.HANDSHAKE):
        return not client_hello.is_complete(start)
    if start.startswith(b"CONNECT "):
        return b"\r\n\r\n" not in start
    return len(start) < _PEEK_BYTES and _PART_OF_REQUEST_LINE.fullmatch(start) is not None
