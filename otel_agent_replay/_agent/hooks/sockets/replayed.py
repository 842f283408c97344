"""A connection in a replay. It has no server, and receives the responses of recorded steps."""

import errno
import os
import posix  # The functions of `os` without our hooks.
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from otel_agent_replay._agent.boundary import END
from otel_agent_replay._agent.hooks.http import messages
from otel_agent_replay._agent.hooks.http.parser import CHUNKED, UNTIL_CLOSE, ResponseHead, keeps_alive
from otel_agent_replay._agent.hooks.sockets.connection import Connection, Exchange, Server
from otel_agent_replay.model import scope as scopes


class ReplayedConnection(Connection):
    """The agent's descriptor becomes one end of a socket pair, which is readable whenever `receive` has something.

    So `select` and event loops work unchanged.
    """

    is_live = False

    def __init__(self, server: Server, client: str, descriptor: int) -> None:
        super().__init__(server, client)
        self._own_end, self._other_end = socket.socketpair()
        os.set_blocking(self._own_end.fileno(), os.get_blocking(descriptor))
        os.dup2(self._own_end.fileno(), descriptor, inheritable=False)
        self._is_readable = False
        # What each `recv` is to give. The end of the stream, which is empty, and an error stay for good.
        self._arrived: deque[memoryview | OSError] = deque()
        self._framing = 0
        self._stays_open = True
        self._pump: Any = None

    def add_tls_layer(self) -> None:
        """The client waits for the server's part of the handshake, so give it a byte."""
        super().add_tls_layer()
        self._arrived.append(memoryview(b"."))
        self._update_readiness()

    def _send_unrecorded(self, perform: Callable[[], int | None]) -> NoReturn:
        raise PermissionError(errno.EACCES, f"otr: the recording holds no answer to this traffic of {self.client}")

    def _transmit(self, size: int, perform: Callable[[], int | None], begun: list[Exchange]) -> int:
        for exchange in begun:
            exchange.read_arrivals()
            try:
                exchange.active_call.send(lambda: None)
            except BaseException:
                self._exchanges.remove(exchange)
                raise
        if begun and self._loop and (self._pump is None or self._pump.done()):
            with scopes.muted():
                self._pump = self._loop.create_task(self._fetch_async())
        self._update_readiness()
        return size

    def receive(self, size: int, flags: int, perform: Callable[[], bytes], *, blocks: bool) -> bytes:
        try:
            data = self._receive(size, flags, blocks) if size else b""
            while flags == socket.MSG_WAITALL and len(data) < size:
                if not (more := self._receive(size - len(data), 0, blocks)):
                    break
                data += more
            return data
        finally:
            self._update_readiness()

    def _receive(self, size: int, flags: int, blocks: bool) -> bytes:
        while not self._arrived and self._exchanges and not self._loop and (blocks or self._is_due()):
            self._fetch()
        if not self._arrived:
            if not blocks:
                raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
            if self._head is None or not self._parser.is_idle:
                self.report_unrecorded()
            return self.observe("received", bytes, b"")
        first = self._arrived[0]
        if isinstance(first, OSError):
            raise first
        if first and not flags & socket.MSG_PEEK:
            self._arrived.popleft()
            if len(first) > size:
                self._arrived.appendleft(first[size:])
        return bytes(first[:size])

    def _is_due(self) -> bool:
        """Return whether more of a response is to come."""
        return bool(self._exchanges and (self._exchanges[0].arrivals or not self._exchanges[0].is_abandoned))

    def _fetch(self) -> None:
        """Take from the step what one `recv` gave."""
        exchange, parts = self._exchanges[0], list[bytes]()
        active_call, count = exchange.active_call, _next_arrival(exchange)
        try:
            while self._wants_more(exchange, len(parts), count):
                take = active_call.next if exchange.has_head else active_call.answer
                parts.append(self._serialize(exchange, take(_never_performed)))
        except (OSError, EOFError) as error:
            self._deliver(exchange, parts, error)
        else:
            self._deliver(exchange, parts)

    async def _fetch_async(self) -> None:
        """Like `_fetch`, for all that is to come. An event loop must not block while a step waits for its turn."""
        while self._is_due():
            exchange, parts = self._exchanges[0], list[bytes]()
            active_call, count = exchange.active_call, _next_arrival(exchange)
            try:
                while self._wants_more(exchange, len(parts), count):
                    take = active_call.next_async if exchange.has_head else active_call.answer_async
                    parts.append(self._serialize(exchange, await take(_never_performed)))
            except (OSError, EOFError) as error:
                self._deliver(exchange, parts, error)
            else:
                self._deliver(exchange, parts)
            self._update_readiness()

    def _wants_more(self, exchange: Exchange, taken: int, count: int) -> bool:
        return exchange in self._exchanges and (taken < count or self._framing == 0)

    def _serialize(self, exchange: Exchange, part: Any) -> bytes:
        if not exchange.has_head:
            head = ResponseHead(part["status"], part["reason"], exchange.minor_version, part["headers"])
            self._take_status(exchange, head.status)
            self._framing = head.framing(exchange.request.method)
            is_kept_alive = keeps_alive(head) and keeps_alive(exchange.request) and self._framing != UNTIL_CLOSE
            self._stays_open = is_kept_alive or (exchange.request.method == "CONNECT" and head.status < 300)
            return messages.head_bytes(head.status, head.reason, head.headers, head.minor_version)
        if part is END:
            self._exchanges.popleft().active_call.close(complete=True)
            return messages.framed(b"") if self._framing == CHUNKED else b""
        if self._framing > 0:
            self._framing = max(self._framing - len(part), 0)
        return messages.framed(part) if part and self._framing == CHUNKED else bytes(part)

    def _deliver(self, exchange: Exchange, parts: list[bytes], error: Exception | None = None) -> None:
        if data := b"".join(parts):
            self._arrived.append(memoryview(data))
        if error:
            self._exchanges.popleft()
        if error or not (self._stays_open or exchange in self._exchanges):
            self._arrived.append(error if isinstance(error, OSError) else memoryview(b""))

    def _update_readiness(self) -> None:
        is_readable = bool(self._arrived) or (not self._loop and self._is_due())
        if is_readable != self._is_readable:
            self._is_readable = is_readable
            with suppress(OSError):  # The agent has shut its end down.
                if is_readable:
                    self._other_end.send(b".")
                else:
                    posix.read(self._own_end.fileno(), 1)

    def close(self) -> None:
        if self._pump:
            with suppress(RuntimeError):  # Its event loop has closed.
                self._pump.cancel()
        while self._exchanges:
            self._exchanges.popleft().active_call.close()
        if not (self._parser.is_idle or self.is_unrecorded):
            with suppress(PermissionError):
                self.report_unrecorded()
        self._own_end.close()
        self._other_end.close()

    __del__ = close


def _next_arrival(exchange: Exchange) -> int:
    return max(exchange.arrivals.popleft(), 1) if exchange.arrivals else 1


def _never_performed() -> Any:
    raise AssertionError("a replay performs no request")
