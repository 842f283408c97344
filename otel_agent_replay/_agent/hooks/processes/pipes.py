"""The agent's ends of a command's pipes, read and written as files or by their descriptors."""

import builtins
import errno
import io
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from otel_agent_replay._agent.hooks.calls import report_unsupported
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.processes.command import Command, as_bytes, as_text
from otel_agent_replay.model import scope as scopes

by_descriptor: "weakref.WeakValueDictionary[int, Pipe]" = weakref.WeakValueDictionary()
# The master end of each pty that the agent has opened, by the device number of its other end.
_masters: dict[int, int] = {}
# Keeps each `Terminal` alive until its descriptor is closed.
_terminals: dict[int, "Terminal"] = {}


class Pipe(io.FileIO):
    def __init__(self, descriptor: int, stream: str, command: Command, *, closefd: bool = True) -> None:
        mode = {"stdin": "wb", "pty": "r+b"}.get(stream, "rb")
        super().__init__(descriptor, mode, closefd=closefd)
        self.command, self._stream = command, stream
        # An edited recording may hold more than was asked for.
        self._surplus = b""
        self._has_ended = False
        by_descriptor[descriptor] = self

    def _take(self, size: int, perform: Callable[[], bytes | None]) -> bytes | None:
        if scopes.current() is None:
            return perform()
        if size and not self._surplus and not self._has_ended:
            text = self.command.use(f"read {self._stream}", lambda: {"data": as_text(perform())})["data"]
            if text is None:
                return None
            self._surplus, self._has_ended = as_bytes(text), not text
        size = len(self._surplus) if size < 0 else size
        data, self._surplus = self._surplus[:size], self._surplus[size:]
        return data

    def read(self, size: int | None = -1, /) -> Any:
        size = -1 if size is None else size
        return self._take(size, lambda: io.FileIO.read(self, size))

    def readall(self) -> Any:
        return self.read()

    def readinto(self, buffer: Any, /) -> Any:
        view = memoryview(buffer).cast("B")
        if (data := self.read(len(view))) is None:
            return None
        view[: len(data)] = data
        return len(data)

    def readline(self, size: int | None = -1, /) -> Any:
        """Read a line as one use, though an unbuffered file reads it byte by byte."""
        if scopes.current() is None or self._surplus or size not in (None, -1):
            return super().readline(size)
        return self._take(-1, lambda: io.FileIO.readline(self))

    def write(self, data: Any, /) -> Any:
        if scopes.current() is None:
            return super().write(data)
        view = memoryview(data).cast("B")

        def perform() -> dict[str, Any]:
            count = io.FileIO.write(self, view)
            return {} if count == len(view) else {"written": count}

        return self.command.use("write", perform, stdin=as_text(view)).get("written", len(view))

    def close(self) -> None:
        if not self.closed:
            by_descriptor.pop(self.fileno(), None)
        super().close()


class Terminal(Pipe):
    """The master end of a pty that a command was given."""

    def read(self, size: int | None = -1, /) -> Any:
        def perform() -> bytes | None:
            try:
                return io.FileIO.read(self, size)
            except OSError as error:
                if error.errno != errno.EIO:
                    raise
                return b""

        data = self._take(size or 0, perform)
        if data == b"" and size and sys.platform == "linux":  # That is how Linux reports the end of the output.
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return data


def master_of(descriptor: int) -> int | None:
    """Return the master end of the agent's own pty, if `descriptor` is its other end."""
    return _masters.get(os.fstat(descriptor).st_rdev) if _masters and descriptor > 2 and os.isatty(descriptor) else None


def attach_terminal(master: int, command: Command) -> None:
    _terminals.pop(master, None)
    _terminals[master] = Terminal(master, "pty", command, closefd=False)


def replace_file(file: Any, stream: str, command: Command) -> Any:
    """Return an equivalent of `file` on top of a `Pipe`, since a built-in file cannot change its class."""
    binary = getattr(file, "buffer", file)
    replacement: Any = Pipe(os.dup(file.fileno()), stream, command)
    if not isinstance(binary, io.RawIOBase):
        replacement = type(binary)(replacement)
    if binary is not file:
        replacement = io.TextIOWrapper(
            replacement,
            file.encoding,
            file.errors,
            line_buffering=file.line_buffering,
            write_through=file.write_through,
        )
    file.close()
    return replacement


def find(file: Any) -> Pipe | None:
    if not by_descriptor or scopes.current() is None:
        return None
    descriptor = file.fileno() if isinstance(file, io.IOBase) else file
    return by_descriptor.get(descriptor) if isinstance(descriptor, int) else None


def install() -> None:
    @patch(os, "read", "write")
    def transfer(original: Any, descriptor: int, size_or_data: Any, /) -> Any:
        if (pipe := find(descriptor)) is None:
            return original(descriptor, size_or_data)
        if (result := getattr(pipe, original.__name__)(size_or_data)) is None:
            raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        return result

    @patch(os, "openpty")
    def open_terminal(original: Any) -> Any:
        master, slave = original()
        _masters[os.fstat(slave).st_rdev] = master
        return master, slave

    @patch(os, "close")
    def close(original: Any, fd: int) -> None:
        if _masters:
            _terminals.pop(fd, None)
            for device in [device for device, master in _masters.items() if master == fd]:
                del _masters[device]
        original(fd)

    @patch(builtins, "open")
    def open_(original: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, int) and file in _terminals:
            report_unsupported("a file object on a command's pty")
        return original(file, *args, **kwargs)

    io.open = builtins.open
