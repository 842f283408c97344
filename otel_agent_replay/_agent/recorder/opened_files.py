"""Finds the tracked files that are opened while a command runs. inotify tells of any process, whatever its language."""

import ctypes
import os
import struct
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

# Names the descriptor of a watch that `otr run` has begun for the bridge, which starts later than the agent.
VARIABLE = "OTR_WATCH"
_IN_OPEN = 0x20
_IN_Q_OVERFLOW = 0x4000
_EVENT = struct.Struct("iIII")
# A user's programs share a limit on watches, which may be as low as 8,192.
_MAX_DIRECTORIES = 4000
_MAX_BATCHES = 1024
_BATCH_SECONDS = 1.0
# Node opens these as it loads the agent's modules.
_READ_BY_LOADERS = ("package.json", "tsconfig.json")


class OpenedFiles:
    """One watch for all of a process's commands. It cannot tell who opened a file, so it may list too many."""

    def __init__(self, root: Path, files: frozenset[str]) -> None:
        self.pid = os.getpid()
        self._files = files
        self._lock = threading.RLock()
        # By the id of each running command's step, what has been opened, or None if that is unknown.
        self._by_step: dict[str, set[str] | None] = {}
        self._excluded: dict[str, set[str]] = {}
        # The batches of events, each with the time at which it was read. The first marks the start of the watch.
        self._history: deque[tuple[int, set[str] | None]] = deque(maxlen=_MAX_BATCHES)
        self._excluded_lately: set[str] = set()
        self._directories: dict[int, str] = {}
        self._descriptor: int | None = None
        self._identity: tuple[int, int] | None = None
        inherited = os.environ.pop(VARIABLE, "")
        with suppress(OSError, AttributeError):  # Only Linux has the functions.
            self._watch(root, {os.path.dirname(file) for file in files}, inherited)
        self._history.append((0 if inherited else time.time_ns(), set()))

    @property
    def descriptor(self) -> int | None:
        return self._descriptor

    def _watch(self, root: Path, directories: set[str], inherited: str) -> None:
        """Adding a watch again gives its number, so an inherited descriptor needs nothing else."""
        libc = ctypes.CDLL(None)
        if len(directories) > _MAX_DIRECTORIES:
            return
        if (descriptor := int(inherited) if inherited else libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
            return
        for directory in filter(lambda name: os.path.isdir(root / name), directories):
            if (watch := libc.inotify_add_watch(descriptor, os.fsencode(root / directory), _IN_OPEN)) < 0:
                os.close(descriptor)
                return
            self._directories[watch] = directory
        self._descriptor, self._identity = descriptor, _identity_of(descriptor)

    def keep_history(self) -> None:
        """Read the events regularly, so that a command that is reported late is not given much earlier ones."""

        def collect_regularly() -> None:
            while self._descriptor is not None:
                with self._lock:
                    self._collect()
                time.sleep(_BATCH_SECONDS)

        threading.Thread(target=collect_regularly, name="otr-opened-files", daemon=True).start()

    def start(self, step: str, started_ns: int = 0) -> None:
        """With `started_ns`, the command has been running since then."""
        with self._lock:
            self._collect()
            self._by_step[step] = None if self._descriptor is None else self._opened_since(started_ns or sys.maxsize)
            self._excluded[step] = set()

    def _opened_since(self, started_ns: int) -> set[str] | None:
        batches = [files for time_ns, files in self._history if time_ns >= started_ns]
        if len(batches) == len(self._history) or None in batches:
            return None
        return {file for files in batches for file in files or () if os.path.basename(file) not in _READ_BY_LOADERS}

    def exclude(self, file: str) -> None:
        """Leave out a file that the agent itself has opened."""
        for excluded in (self._excluded_lately, *list(self._excluded.values())):
            excluded.add(file)
        if latest := self._history[-1][1]:  # An agent's report may come after its event was read.
            latest.discard(file)

    def take(self, step: str, *, has_ended: bool) -> set[str] | None:
        """Return what has been opened since the command started, or None if that could not be seen."""
        with self._lock:
            self._collect()
            opened, excluded = self._by_step.get(step, set()), self._excluded.get(step, set())
            if has_ended and step in self._by_step:
                del self._by_step[step], self._excluded[step]
            return None if opened is None else opened - excluded

    def _collect(self) -> None:
        opened = self._read_events()
        self._history.append((time.time_ns(), opened and opened - self._excluded_lately))
        self._excluded_lately = set()
        for step, known in list(self._by_step.items()):
            self._by_step[step] = None if known is None or opened is None else known | opened

    def _read_events(self) -> set[str] | None:
        # The agent may have closed every descriptor, and reused the number.
        if self._descriptor is None or _identity_of(self._descriptor) != self._identity:
            self._descriptor = None
            return None
        events = bytearray()
        with suppress(OSError):
            while chunk := os.read(self._descriptor, 2**16):
                events += chunk
        opened, offset = set(), 0
        while offset < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, offset)
            offset += _EVENT.size + length
            if mask & _IN_Q_OVERFLOW:
                return None
            name = os.fsdecode(bytes(events[offset - length : offset].rstrip(b"\0")))
            opened.add(os.path.join(self._directories.get(watch, ""), name))
        return opened & self._files


def _identity_of(descriptor: int) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.fstat(descriptor)
        return status.st_dev, status.st_ino
    return None
