"""Watches a file that is open for writing.

Each write counts for the step and task that made it: a tool may write to a file that its caller opened, and a
replay may skip that tool.
"""

import hashlib
import io
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.hooks.writes import UNSEEN_WRITE_EVENT
from otel_agent_replay.model import callers
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.run import FileChange
from otel_agent_replay.model.scope import RunHandle, Scope
from otel_agent_replay.redact import secret_files

unclosed: set["OpenFile"] = set()

_MAX_TEXT_BYTES = 2**20
_MAX_PREVIEW_BYTES = 1000
_BATCH_BYTES = 2**16
# Reading a file back holds up the agent. Past this, only its size counts.
_MAX_READ_BACK_BYTES = 256 * 2**20
_ZIP_SIGNATURE = b"PK\x03\x04"


class Content:
    """What was written to a file, in bounded memory: the text, or a digest if it is large or binary."""

    def __init__(self) -> None:
        self.size = 0
        self._start = b""
        # Small writes are gathered, since `json.dump` makes one for each token.
        self._pending = bytearray()
        self._hash = hashlib.sha256()

    def add(self, data: Any, size: int) -> None:
        self.size += size
        if size < _BATCH_BYTES:
            self._pending.extend(data if type(data) is bytes else bytes(memoryview(data)))
            if len(self._pending) >= _BATCH_BYTES:
                self._consume_pending()
        else:
            self._consume_pending()
            self._consume(memoryview(data).cast("B"))

    def _consume_pending(self) -> None:
        pending, self._pending = self._pending, bytearray()
        self._consume(pending)

    def _consume(self, data: bytearray | memoryview) -> None:
        self._hash.update(data)
        if remaining := _MAX_TEXT_BYTES - len(self._start):
            self._start += data[:remaining]

    def summary(self) -> str | dict[str, Any]:
        """Return a digest, or the text if it fits, so that a replay can match redacted values and show a diff."""
        self._consume_pending()
        summary: dict[str, Any] = {"bytes": self.size, "sha256": self._hash.hexdigest()}
        try:
            if self.size <= _MAX_TEXT_BYTES:
                return self._start.decode()
            # Whole lines, since half a secret would not be recognised.
            return summary | {"starts": self._start[:_MAX_PREVIEW_BYTES].rpartition(b"\n")[0].decode()}
        except UnicodeDecodeError:
            return summary


def read_back(path: str) -> str | dict[str, Any]:
    """Summarise a file that was written through its descriptor, or not from start to end."""
    content = Content()
    with open(path, "rb") as file:
        if file.peek(4).startswith(_ZIP_SIGNATURE) and (members := _zip_members(path)):
            return {"members": members}
        while content.size < _MAX_READ_BACK_BYTES and (chunk := file.read(2**20)):
            content.add(chunk, len(chunk))
        content.size = os.fstat(file.fileno()).st_size
    return content.summary()


def content_of(path: str) -> str | dict[str, Any] | None:
    """Summarise a file, or each file of a directory. Return None for credentials, and for what cannot be read."""
    with scopes.muted(), suppress(OSError):
        if os.path.isfile(path) and not secret_files.holds_credentials(os.path.abspath(path)):
            return read_back(path)
        if not os.path.islink(path):
            names = sorted(os.listdir(path))
            return {name: content_of(os.path.join(path, name)) for name in names}
    return None


def _zip_members(path: str) -> dict[str, str]:
    """Return the checksums of an archive's members. The archive itself, such as a spreadsheet, holds timestamps."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return {member.filename: f"{member.file_size} bytes, crc {member.CRC:08x}" for member in archive.infolist()}
    except zipfile.BadZipFile:
        return {}


@dataclass(slots=True, eq=False, repr=False)
class _Writer:
    scope: Scope
    latest_step: str
    content: Content = field(default_factory=Content)


class OpenFile:
    def __init__(
        self, action: str, name: str, path: str, scope: Scope, *, prefix: str, keeps_content: bool, stand_in: Any = None
    ) -> None:
        self.name = name
        self._action = action
        self._prefix = prefix
        self.path = path
        self._keeps_content, self._stand_in = keeps_content, stand_in
        self._opener = _Writer(scope, scope.latest_step)
        self._opened_after = scope.latest_step
        # Truncating is a change by itself, and opening to append is not.
        self._writers = {_writer_key(scope): self._opener} if action == "write" else {}
        self._size = 0
        # Set once the file's descriptor is handed out, with the file's size then, less the observed writes.
        self.descriptor: int | None = None
        self._size_offset = 0
        self._pending_seek: list[int] | None = None
        # The scope that wrote last, and its writer. A logger has none.
        self._latest: tuple[Scope | None, _Writer | None] = None, None
        unclosed.add(self)

    def on_write(self, data: Any, size: int) -> None:
        self._size += size
        if self._pending_seek is not None:
            seek, self._pending_seek = self._pending_seek, None
            self.on_operation("seek", seek)
        scope, writer = self._latest
        if (current := scopes.current()) is not scope:
            scope, writer = current, self._writer_for(current)
            self._latest = scope, writer
        if writer and scope:
            writer.latest_step = scope.latest_step
            writer.content.add(data, size)

    def on_seek(self, offset: int, whence: int) -> None:
        """Note where the next write goes. A new file is read back instead, and an append ignores the position."""
        if self._action == "update":
            self._pending_seek = [int(offset), int(whence)]

    def on_operation(self, action: str, detail: Any) -> None:
        if (scope := scopes.current()) is not None and not callers.is_logging():
            change = FileChange(self._prefix + action, self.name, detail)
            boundary.active().file_changed(change, scope.latest_step, scope)

    def on_descriptor(self, descriptor: int, position: int) -> None:
        if self.descriptor is None:
            self.descriptor, self._size_offset = descriptor, position - self._size

    def _writer_for(self, scope: Scope | None) -> _Writer | None:
        if scope is None or callers.is_logging():
            return None
        return self._writers.setdefault(_writer_key(scope), _Writer(scope, ""))

    def forget(self) -> None:
        self._writers, self._latest = {}, (None, None)

    def on_close(self) -> None:
        unclosed.discard(self)
        on_disk = self._content_on_disk() if self._writers else None
        self.report(None, on_disk=on_disk)
        if on_disk is None and self.descriptor is not None and self._action != "update":
            with scopes.muted(), suppress(OSError):
                if os.path.getsize(self.path) > self._size_offset + self._size:
                    sys.audit(UNSEEN_WRITE_EVENT, self.path)

    def on_remote_close(self) -> Content:
        """Like `on_close`, for a file that another process may have changed since. Returns what its opener wrote."""
        unclosed.discard(self)
        self.report(None)
        return self._opener.content

    def report(self, run: RunHandle | None, *, on_disk: Any = None) -> None:
        """Report what `run`, or every run, has written so far."""
        self._latest = None, None
        for key, writer in list(self._writers.items()):
            if (run is None or writer.scope.run is run) and self._writers.pop(key, None) is not None:
                content = on_disk if on_disk is not None and writer is self._opener else writer.content.summary()
                detail = content if self._keeps_content else self._stand_in
                change = FileChange(self._prefix + self._action, self.name, detail)
                boundary.active().file_changed(change, writer.latest_step, writer.scope)

    def _content_on_disk(self) -> Any:
        """Return the file's content if the observed writes do not add up to it, as after `sendfile` or a seek."""
        # After a step, the bytes may be those of a tool or a command, which a replay does not run.
        if self._action == "write" and self._keeps_content and self._opener.scope.latest_step == self._opened_after:
            with scopes.muted(), suppress(OSError):
                if os.path.isfile(self.path) and os.path.getsize(self.path) != self._size:
                    return read_back(self.path)
        return None


def _writer_key(scope: Scope) -> tuple[int, str, str]:
    return id(scope.run), scope.step, scope.task


def _after_fork() -> None:
    """Forget what was written before the fork, which the parent reports."""
    for file in unclosed:
        file.forget()


os.register_at_fork(after_in_child=_after_fork)


class _Watched:
    """Reports a file's writes. A patched method would form a cycle, and delay the closing of a dropped file."""

    _otr_file: OpenFile | None = None
    # A file may be closed after the interpreter has torn down our modules.
    _is_finalizing = staticmethod(sys.is_finalizing)

    def write(self, data: Any, /) -> Any:
        count = super().write(data)  # type: ignore[misc]
        if count and self._otr_file is not None and not self._is_finalizing():
            self._otr_file.on_write(data, count)
        return count

    def seek(self, offset: int, whence: int = 0, /) -> Any:
        position = super().seek(offset, whence)  # type: ignore[misc]
        if self._otr_file is not None:
            self._otr_file.on_seek(offset, whence)
        return position

    def truncate(self, size: int | None = None, /) -> Any:
        new_size = super().truncate(size)  # type: ignore[misc]
        if self._otr_file is not None:
            self._otr_file.on_operation("truncate", None if size is None else new_size)
        return new_size

    def fileno(self) -> Any:
        descriptor = super().fileno()  # type: ignore[misc]
        if self._otr_file is not None and self._otr_file.descriptor is None:
            with suppress(OSError):  # A pipe has no position.
                self._otr_file.on_descriptor(descriptor, super().tell())  # type: ignore[misc]
        return descriptor

    def close(self) -> None:
        file, self._otr_file = self._otr_file, None
        try:
            super().close()  # type: ignore[misc]
        finally:
            if file is not None and not self._is_finalizing():
                file.on_close()


_WATCHED_TYPES: dict[type, Any] = {
    base: type(base.__name__, (_Watched, base), {"__module__": base.__module__})
    for base in (io.BufferedWriter, io.BufferedRandom, io.FileIO)
}


def watch(opened: Any, file: OpenFile, buffering: int, newline: str | None) -> Any:
    """Return the file that `open` returned, or an equivalent one, whose writes are reported to `file`."""
    is_text = type(opened) is io.TextIOWrapper
    binary = opened.buffer if is_text else opened
    if (watched_type := _WATCHED_TYPES.get(type(binary))) is None:
        return opened
    if isinstance(binary, io.FileIO):
        if isinstance(binary.name, int):  # Its caller holds on to this very descriptor.
            return opened
        with binary:
            watched = watched_type(os.dup(binary.fileno()), binary.mode)
            watched.name = binary.name
    else:
        if is_text:
            opened.detach()
        watched = watched_type(binary.detach(), buffering if buffering > 1 else io.DEFAULT_BUFFER_SIZE)
    watched._otr_file = file
    if not is_text:
        return watched
    # Each write then reaches the buffer at once, in the scope that made it. The buffer still buffers.
    opened.__init__(watched, opened.encoding, opened.errors, newline, opened.line_buffering, write_through=True)
    return opened
