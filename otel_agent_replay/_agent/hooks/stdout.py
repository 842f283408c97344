"""Standard output, and the terminal whose presence and size decide how a program lays it out.

What the agent prints is part of its result. What a tool printed is printed again when a replay skips its body.
"""

import builtins
import errno
import io
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.boundary import Read
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import callers
from otel_agent_replay.model import scope as scopes

# What these modules print is not compared.
_ignored_modules: tuple[str, ...] = callers.LOGGERS

# The columns and lines of stdin, stdout and stderr, or None for a stream that is not a terminal.
TerminalSizes = list[list[int] | None]


def install() -> None:
    global _ignored_modules
    stream = sys.__stdout__
    if not isinstance(stream, io.TextIOWrapper):
        return
    # Each write then reaches the buffer at once, in the scope that made it. The buffer still buffers.
    stream.reconfigure(write_through=True)
    if stream.isatty():  # At a terminal, a live display draws as many frames as time allows.
        _ignored_modules += ("rich.live",)
    stdout_buffer: Any = stream.buffer
    stdout_buffer.write = partial(_print, stdout_buffer.write, None)

    @patch(os, "write")
    def write(original: Any, descriptor: int, data: Any, /) -> Any:
        return _print(partial(original, 1), stdout_buffer, data) if descriptor == 1 else original(descriptor, data)

    @patch(builtins, "open")
    def reopen(original: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
        """Hook stdout when a program opens it again, as to change its buffering or encoding."""
        opened = original(file, *args, **kwargs)
        if isinstance(file, int | str) and file in (1, "/dev/stdout") and opened.writable():
            if isinstance(opened, io.TextIOWrapper):
                opened.reconfigure(write_through=True)
            binary = getattr(opened, "buffer", opened)
            binary.write = partial(_print, binary.write, stdout_buffer)
        return opened

    io.open = builtins.open


def _print(write: Callable[[bytes], int | None], bypassed: Any, data: Any) -> int:
    """Pass a write to the boundary.

    A replay prints through stdout's own buffer. If the write `bypassed` that buffer, it has to be flushed here.
    """
    if (scope := scopes.current()) is None or callers.is_called_from(_ignored_modules):
        return write(data) or 0
    written: list[int | None] = []
    data = bytes(data)
    boundary.active().print(data, scope, lambda data: written.append(write(data)))
    if bypassed and not written:
        bypassed.flush()
    return (written[0] or 0) if written else len(data)


def record_output(text: str) -> None:
    """Count text as printed, although it goes elsewhere."""
    _print(len, None, text.encode(errors="backslashreplace"))


def install_terminal() -> None:
    read = Read("terminal", "", incidental=True, restore=_restore_terminal)
    boundary.active().read(read, scopes.process_scope(), _terminal_sizes)


def _terminal_sizes() -> TerminalSizes:
    return [list(os.get_terminal_size(stream)) if os.isatty(stream) else None for stream in range(3)]


def _restore_terminal(sizes: TerminalSizes) -> bool:
    if sizes == _terminal_sizes():
        return False

    @patch(os, "get_terminal_size")
    def get_terminal_size(original: Any, stream: int = 1, /) -> Any:
        if stream not in range(3):
            return original(stream)
        if (size := sizes[stream]) is None:
            raise OSError(errno.ENOTTY, os.strerror(errno.ENOTTY))
        return os.terminal_size(size)

    if sys.__stdout__ is not None:
        sys.__stdout__.isatty = lambda: sizes[1] is not None  # type: ignore[method-assign]
    return False
