"""One end of an HTTP/1.1 connection: h11 on asyncio's streams."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

import h11

Headers = list[tuple[str, str]]
# What a connection raises when the other side has gone, or breaks the protocol.
FAILURES = (OSError, EOFError, h11.ProtocolError)
_READ_BYTES = 2**16
_MAX_HEAD_BYTES = 2**20


class _Reader(asyncio.StreamReader):
    """Tells of the stream's end without being read, since a client may hang up while it waits."""

    def __init__(self) -> None:
        super().__init__()
        self.ended = asyncio.get_running_loop().create_future()

    def feed_eof(self) -> None:
        super().feed_eof()
        self._end()

    def set_exception(self, exc: Any) -> None:
        super().set_exception(exc)
        self._end()

    def _end(self) -> None:
        if not self.ended.done():
            self.ended.set_result(None)


class Connection:
    def __init__(self, reader: _Reader, writer: asyncio.StreamWriter, role: Any) -> None:
        self.reader, self.writer = reader, writer
        self.http = h11.Connection(role, _MAX_HEAD_BYTES)
        self.idle_since = time.monotonic()

    @classmethod
    async def open(cls, role: Any, connect: Callable[..., Awaitable[Any]], **options: Any) -> "Connection":
        """`connect` is the event loop's method that makes a transport, and `role` is ours."""
        reader = _Reader()
        transport, protocol = await connect(lambda: asyncio.StreamReaderProtocol(reader), **options)
        return cls(reader, asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop()), role)

    async def receive(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(_READ_BYTES))
        return event

    async def receive_chunk(self) -> bytes:
        """Return the next part of a body, or nothing at its end."""
        event = await self.receive()
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    def send(self, *events: Any) -> None:
        data = b"".join(self.http.send(event) or b"" for event in events)
        if data and not self.writer.is_closing():
            self.writer.write(data)

    def start_next_cycle(self) -> bool:
        """Get ready for another request. Returns False if the connection cannot carry one."""
        is_reusable = self.http.our_state is h11.DONE and self.http.their_state is h11.DONE
        if is_reusable:
            self.http.start_next_cycle()
            self.idle_since = time.monotonic()
        return is_reusable

    @property
    def is_idle(self) -> bool:
        return self.http.our_state is h11.IDLE and not self.reader.ended.done()

    def close(self) -> None:
        self.writer.close()


def decode(raw: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in raw]


def encode(headers: Iterable[Iterable[str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers]


def without(headers: Headers, *names: str) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


async def splice(first: Connection, second: Connection) -> None:
    """Copy bytes both ways, until both sides have ended."""

    async def copy(source: Connection, target: Connection) -> None:
        with suppress(OSError):
            target.writer.write(source.http.trailing_data[0])
            while data := await source.reader.read(_READ_BYTES):
                target.writer.write(data)
                await target.writer.drain()
            if target.writer.can_write_eof():
                target.writer.write_eof()
                return
        target.close()

    try:
        await asyncio.gather(copy(first, second), copy(second, first))
    finally:
        first.close()
        second.close()
