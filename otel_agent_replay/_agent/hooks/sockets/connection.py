"""A connection that no client's hook covers. Each HTTP request on it is a step, and any other traffic is reported."""

import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.boundary import END, SERVER, ActiveCall, Read
from otel_agent_replay._agent.hooks import unhooked
from otel_agent_replay._agent.hooks.calls import begin
from otel_agent_replay._agent.hooks.http import messages
from otel_agent_replay._agent.hooks.http.parser import RequestHead, RequestParser
from otel_agent_replay._agent.hooks.http.read_ahead import ReadAhead
from otel_agent_replay._agent.hooks.reads import read_at
from otel_agent_replay._agent.threads import running_loop
from otel_agent_replay.model import blob
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.providers import wire

T = TypeVar("T")
# By socket, and by the `SSLObject` on top of one.
connections: "weakref.WeakKeyDictionary[Any, Connection]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class Server:
    # The address that was connected to, and then the names that resolved to it. For a Unix socket, its path.
    hosts: tuple[str, ...]
    port: int | None

    @property
    def addresses(self) -> list[str]:
        return [host if self.port is None else f"{host}:{self.port}" for host in self.hosts]

    def note(self) -> None:
        """Record that the recording holds this server's answers."""
        for address in self.addresses:
            read_at(address, SERVER, lambda: None, incidental=True)

    def authority(self, host_header: str, default_port: int) -> str:
        """Return the host and port for a URL. The `Host` header only chooses among the server's own names."""
        if self.port is None:
            return quote(self.hosts[0], safe="")
        named = [host for host in self.hosts if host_header in (host, f"{host}:{self.port}")]
        host = named[0] if named else self.hosts[-1]
        host = f"[{host}]" if ":" in host else host
        return host if self.port == default_port else f"{host}:{self.port}"


@dataclass(slots=True, eq=False, repr=False)
class Exchange:
    """A request whose response has not ended."""

    request: RequestHead
    name: str
    active_call: ActiveCall
    has_head: bool = False
    # How the response arrived, which its step does not say. A client may well expect all of it from one `recv`.
    minor_version: int = 1
    # The number of parts (the head, each piece, the end) that each `recv` gave.
    arrivals: deque[int] = field(default_factory=deque)
    # The client stopped waiting for the rest.
    is_abandoned: bool = False

    def read_arrivals(self) -> None:
        """Record how the response arrived. A replay calls this beforehand, to find that out."""
        value: Any = [self.minor_version, list(self.arrivals), self.is_abandoned]
        read = Read("arrivals", self.name, incidental=True)
        self.minor_version, arrivals, self.is_abandoned = boundary.active().read(
            read, self.active_call.scope, lambda: value
        )
        self.arrivals = deque(arrivals)


class Connection(ABC):
    """Turns what the agent sends into calls. A subclass supplies what it receives."""

    # Whether there is a real server at the other end.
    is_live: bool

    def __init__(self, server: Server, client: str) -> None:
        self.server, self.client = server, client
        self.is_tls = False
        # An event loop encrypts in memory, so the socket itself carries ciphertext.
        self.has_tls_layer = False
        self.is_unrecorded = False
        self._exchanges: deque[Exchange] = deque()
        self._loop: Any = None
        self._tunnel = ""
        self._parser = RequestParser()
        self._head: RequestHead | None = None
        self._body = ReadAhead()
        # How much has been parsed and not yet sent. The agent passes it again after a partial send.
        self._parsed_ahead = 0
        self._last_reported_in: tuple[str, str] | None = None

    def observe(self, source: str, perform: Callable[[], T], default: Any = None) -> T:
        """Record or replay a fact about the connection. With no server and no recording it is `default`."""
        return read_at(self.server.addresses[0], source, perform if self.is_live else lambda: default, incidental=True)

    def add_tls_layer(self) -> None:
        """Called when the first message of a handshake in memory is about to be sent."""
        self.has_tls_layer = True

    def note_failure(self) -> None:
        """Note that connecting has failed. A replay can repeat that, whatever the protocol."""
        self.server.note()

    def report_unrecorded(self) -> None:
        """Report traffic that is not HTTP, once for each tool or run that uses the connection."""
        self.is_unrecorded = True
        if (scope := scopes.current()) and self._last_reported_in != (user := (scope.run.id, scope.step)):
            self._last_reported_in = user
            unhooked.report(lambda: self.client)

    def send(self, buffers: Sequence[Any], perform: Callable[[], int | None], *, blocks: bool) -> int | None:
        """Send `buffers`. `perform` returns how many bytes it sent, or None for all of them."""
        begun = len(self._exchanges)
        try:
            size = 0 if self.is_unrecorded else self._parse(buffers, blocks)
        except ValueError:
            self.is_unrecorded = True
        if self.is_unrecorded:
            self.report_unrecorded()
            return self._send_unrecorded(perform)
        sent = self._transmit(size, perform, list(self._exchanges)[begun:])
        self._parsed_ahead -= size if sent is None else sent
        return sent

    def _parse(self, buffers: Sequence[Any], blocks: bool) -> int:
        """Begin a call for each request that the buffers complete, and return their size."""
        size = 0
        for buffer in buffers:
            with memoryview(buffer) as view, view.cast("B") as octets:
                for block in blob.chunks_of(octets[self._parsed_ahead - size :]):
                    self._parsed_ahead += len(block)
                    for part in self._parser.feed(block):
                        self._take_request_part(part, blocks)
                size += len(octets)
        return size

    def _take_request_part(self, part: Any, blocks: bool) -> None:
        if isinstance(part, RequestHead):
            self._head = part
        elif part is END:
            self._loop = None if blocks else running_loop()
            self._begin_exchange()
        elif not self._body.is_full:
            self._body.add(part)

    def _begin_exchange(self) -> None:
        assert self._head is not None
        head, body, self._body = self._head, self._body, ReadAhead()
        calls = []

        def describe() -> Any:
            calls.append(messages.request(head.method, self._url(head), head.headers, body.content))
            return calls[0]

        self.server.note()
        if (active_call := begin(describe)) is None:
            raise ValueError("the request is not recorded")
        self._exchanges.append(Exchange(head, calls[0].name, active_call))

    def _url(self, head: RequestHead) -> str:
        if "://" in head.target.partition("?")[0]:  # Through a proxy.
            return head.target
        scheme, port = ("https", 443) if self.is_tls else ("http", 80)
        authority = self._tunnel.removesuffix(f":{port}") or self.server.authority(
            wire.header(head.headers, "host"), port
        )
        return f"{scheme}://{authority}/{head.target.removeprefix('/')}"

    def _take_status(self, exchange: Exchange, status: int) -> None:
        exchange.has_head = True
        if exchange.request.method == "CONNECT" and status < 300:
            self._tunnel = exchange.request.target

    @abstractmethod
    def _transmit(self, size: int, perform: Callable[[], int | None], begun: list[Exchange]) -> int | None:
        """Send `size` bytes, which complete the requests of `begun`."""

    @abstractmethod
    def _send_unrecorded(self, perform: Callable[[], int | None]) -> int | None: ...

    @abstractmethod
    def receive(self, size: int, flags: int, perform: Callable[[], bytes], *, blocks: bool) -> bytes: ...

    @abstractmethod
    def close(self) -> None:
        """End the open steps. Idempotent."""
