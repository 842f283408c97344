"""Holds the reads of files that are not recorded unless the run changes them: code, and libraries' own files.

Whether it does is known only later, and by then the earlier content is gone.
"""

import os
import stat
import sys
import time
from collections import deque
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from otel_agent_replay._agent.boundary import Read
from otel_agent_replay._agent.recorder.record_writer import RecordWriter
from otel_agent_replay.model import blob, callers, lazy_regex, values
from otel_agent_replay.model.call import BODY_LIMIT, Call
from otel_agent_replay.model.records import NoteSource, format_source
from otel_agent_replay.model.run import LIBRARY_FILE
from otel_agent_replay.model.scope import Scope
from otel_agent_replay.redact import secret_files

_MAX_HELD_BYTES = 64 * 2**20
_BYTES_PER_READ = 2000
# Of the caches and settings that a run leaves unchanged. Every run would store them again, after redacting them.
_MAX_CACHE_BYTES = 256 * 2**10
_MAX_COMMANDS = 10_000
# File times come from a clock that lags by up to a tick.
_TICK_NS = 10_000_000
_LISTINGS = ("listing", "entries")
_LOOKUPS = (NoteSource.FILE, "status", "access", "readlink", "realpath", "entry types", "plug-in", *_LISTINGS)
# These come and go between runs, and another machine lacks them.
_CACHE = lazy_regex.pattern(r"(?i)(?<!py)cache|(^|/)\.git/(HEAD|index|packed-refs|refs/.*)$")


class _Version(NamedTuple):
    size: int = 0
    changed_ns: int = 0
    is_file: bool = False


class _Request(NamedTuple):
    step: str
    name: str


@dataclass(slots=True, eq=False, repr=False)
class _File:
    path: str
    is_code: bool
    # As the run first found it, or None if it did not exist.
    version: _Version | None
    scope: Scope
    # None once the reads are recorded as they happen.
    reads: list[tuple[Scope, Read, Any]] | None = field(default_factory=list)
    has_content: bool = False
    was_written: bool = False
    # The run replaced it before reading it, so that its earlier content does not matter.
    was_replaced: bool = False
    # If a library did not find it: the requests of that call of the library, and how many came before.
    search: tuple[list[_Request], int] | None = None
    # The names of those that directly preceded its being written.
    downloads: list[str] = field(default_factory=list)


@dataclass(slots=True, eq=False, repr=False)
class _RunFiles:
    # By name, and whether it is a directory's listing.
    files: dict[tuple[str, bool], _File] = field(default_factory=dict)
    # By the agent's call of a library that did not find a file, its GET and HEAD requests since.
    requests: dict[object, list[_Request]] = field(default_factory=dict)
    size: int = 0


class HeldReads:
    """The caller mutes the hooks."""

    def __init__(self, writer: RecordWriter, started_ns: int) -> None:
        self._writer = writer
        self._started_ns = started_ns
        self._by_run: dict[str, _RunFiles] = {}
        self._command_starts: dict[str, int] = {}
        self._command_times: deque[tuple[int, int]] = deque(maxlen=_MAX_COMMANDS)

    def add(self, read: Read, scope: Scope, value: Any, *, is_code: bool) -> None:
        run = self._by_run.setdefault(scope.run.id, _RunFiles())
        is_code = (is_code or read.is_code) and read.source != "plug-in"
        key = read.site, read.source in _LISTINGS
        is_change = not (read.source.startswith(_LOOKUPS) or isinstance(value, Exception))
        if (file := run.files.get(key)) is None:
            if run.size > _MAX_HELD_BYTES and not (is_change and is_code):
                return
            file = run.files[key] = _File(read.path, is_code, _version(read.path, is_listing=key[1]), scope)
            file.was_replaced = is_change and (read.source == "rename" or not (file.version and file.version.size))
            if file.version is None and not is_code:
                requests = run.requests.setdefault(_library_call(scope), [])
                file.search = requests, len(requests)
        if is_change and file.search:
            requests, start = file.search
            if requests and requests[-1].step == scope.latest_step:
                file.downloads = [request.name for request in requests[start:]]
        is_content = isinstance(value, str | bytes | blob.Blob)
        file.has_content |= is_content
        file.was_written |= is_change
        encoded = value if type(value) is blob.Blob else values.encode(value)
        if file.reads is None:
            self._note(scope, read, encoded)
        elif run.size <= _MAX_HELD_BYTES or (is_change and is_code):
            run.size += _BYTES_PER_READ + (len(value) if is_content else 0)
            file.reads.append((scope, read, encoded))
            if is_change and is_code:  # At once, in case the process is killed.
                self._record(file)

    def was_replaced(self, scope: Scope, name: str) -> bool:
        file = self._file(scope, name)
        return file is not None and file.was_replaced

    def call_started(self, step: str, call: Call, scope: Scope) -> None:
        if call.kind == "process":
            self._command_starts[step] = (call.started_ns or time.time_ns()) - _TICK_NS
        elif call.name.startswith(("GET ", "HEAD ")) and (run := self._by_run.get(scope.run.id)) and run.requests:
            run.requests.get(_library_call(scope), []).append(_Request(step, call.name))

    def command_ended(self, step: str) -> None:
        if (start := self._command_starts.pop(step, None)) is not None:
            self._command_times.append((start, time.time_ns()))

    def is_changed_by_run(self, scope: Scope, name: str, path: str) -> bool:
        """Return whether the run changed a file. What changes while no command runs is somebody else's edit."""
        file, version = self._file(scope, name), _version(path)
        if file and file.was_written:
            return True
        if version is None:
            return bool(file and file.version and (self._command_starts or self._command_times))
        running = ((start, sys.maxsize) for start in list(self._command_starts.values()))
        is_new = version.changed_ns >= self._started_ns
        return is_new and any(start <= version.changed_ns <= end for start, end in (*running, *self._command_times))

    def run_ended(self, scope: Scope) -> None:
        """Record the reads of what has changed and of small caches and settings, and name libraries' others."""
        budget = _MAX_CACHE_BYTES
        for (name, is_listing), file in list(self._by_run.get(scope.run.id, _RunFiles()).files.items()):
            if file.is_code:
                if self.is_changed_by_run(scope, name, file.path):
                    self._record(file)
                continue
            before, after = file.version, _version(file.path, is_listing=is_listing)
            size, is_file = (after.size, after.is_file) if after else (0, False)
            if file.was_written or before != after or (before and before.changed_ns >= self._started_ns):
                # A download of that size has no answer in a replay, which has to find the file in the cache.
                is_recorded = before is not None or size <= BODY_LIMIT
            elif is_recorded := _is_worth_keeping(name, size) and size <= budget and (file.has_content or not is_file):
                budget -= size
            if is_recorded:
                self._record(file)
            if (file.downloads and after) or (is_file and not is_recorded and not _comes_with_package(name)):
                note = {"bytes": size, "downloads": file.downloads}
                self._writer.note(file.scope, format_source(LIBRARY_FILE, incidental=True), name, note)
        self._by_run.pop(scope.run.id, None)

    def _file(self, scope: Scope, name: str) -> _File | None:
        run = self._by_run.get(scope.run.id)
        return run.files.get((name, False)) if run else None

    def _record(self, file: _File) -> None:
        reads, file.reads = file.reads, None
        for scope, read, value in reads or ():
            self._note(scope, read, value)

    def _note(self, scope: Scope, read: Read, value: Any) -> None:
        self._writer.note(scope, format_source(read.source, incidental=read.incidental), read.site, value)


def _version(path: str, *, is_listing: bool = False) -> _Version | None:
    """Return what tells a path's versions apart. A directory's entries matter only to its listing."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if stat.S_ISREG(status.st_mode):
        return _Version(status.st_size, status.st_ctime_ns, is_file=True)
    return _Version(changed_ns=status.st_ctime_ns if is_listing else 0)


def _is_worth_keeping(name: str, size: int) -> bool:
    """Return whether a file that was only read is a cache or the user's settings, which another machine lacks."""
    return bool(_CACHE.search(name)) or (name.startswith("~/") and secret_files.is_plain_settings(name, size))


def _comes_with_package(name: str) -> bool:
    """Return False for what may have been downloaded into a package, which is often named by a hash."""
    has_suffix = bool(os.path.splitext(name)[1]) or ".dist-info/" in name
    return name.startswith("site-packages/") and has_suffix and not _CACHE.search(name)


def _library_call(scope: Scope) -> object:
    """Return what identifies the call that the agent's own code is making to a library."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and callers.code_of(frame) is not callers.Code.OWN:
        frame = frame.f_back
    return scope.step, scope.task, frame and (frame.f_code, frame.f_lasti)
