"""The standard streams of an agent that has no hooks."""

import fcntl
import os
import select
import stat
import struct
import sys
import termios
from contextlib import suppress

MAX_BYTES = 32 * 2**20
# How long output is waited for once the command has ended, as from a `tee` that it started.
GRACE_SECONDS = 0.2
_READ_BYTES = 2**16
_SPLICE_F_NONBLOCK = 2


def open_output(terminal_size: list[int] | None) -> tuple[int, int]:
    """Return our end and the agent's end of its stdout: a terminal with these lines and columns, or else a pipe."""
    if terminal_size is None:
        return os.pipe()
    ours, theirs = os.openpty()
    modes = termios.tcgetattr(theirs)
    modes[1] &= ~termios.OPOST  # The real terminal translates the line ends.
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    termios.tcsetwinsize(theirs, (terminal_size[0], terminal_size[1]))
    return ours, theirs


def read(descriptor: int) -> bytes:
    """Return the next output, or nothing at its end, which a terminal reports as an error."""
    with suppress(OSError):
        return os.read(descriptor, _READ_BYTES)
    return b""


def is_readable(descriptor: int, seconds: float = 0) -> bool:
    return bool(select.select([descriptor], [], [], seconds)[0])


def write(descriptor: int, data: bytes) -> None:
    """Write all of it. Another process may have made the descriptor non-blocking."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


class Input:
    """Our stdin, which the agent inherits. It is copied without being read, so only a file or a waiting pipe shows."""

    def __init__(self) -> None:
        self._start: int | None = None
        self._waiting = b""
        with suppress(OSError):
            mode = os.fstat(0).st_mode
            if stat.S_ISREG(mode):
                self._start = os.lseek(0, 0, os.SEEK_CUR)
            elif stat.S_ISFIFO(mode) and _unread_bytes() and sys.platform == "linux":
                self._waiting = _copy_of_pipe()

    def consumed(self) -> bytes:
        """Return what the agent has read."""
        if self._start is not None:
            return os.pread(0, min(max(os.lseek(0, 0, os.SEEK_CUR) - self._start, 0), MAX_BYTES), self._start)
        return self._waiting and self._waiting[: max(len(self._waiting) - _unread_bytes(), 0)]


def _unread_bytes() -> int:
    return int(struct.unpack("i", fcntl.ioctl(0, termios.FIONREAD, bytes(4)))[0])


def _copy_of_pipe() -> bytes:
    import ctypes

    reading, writing = os.pipe()
    ctypes.CDLL(None).tee(0, writing, ctypes.c_size_t(MAX_BYTES), _SPLICE_F_NONBLOCK)
    os.close(writing)
    with open(reading, "rb") as copy:
        return copy.read()
