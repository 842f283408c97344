"""Creates a spool and appends frames to it, from inside an agent."""

import fcntl
import json
import os
import posix  # The functions of `os` without our hooks, which would slow every record.
import time
from contextlib import suppress
from pathlib import Path

from otel_agent_replay.model.attributes import FORMAT_VERSION
from otel_agent_replay.model.buffer import MEMORY_BYTES, Buffer
from otel_agent_replay.model.records import SpoolMetadata
from otel_agent_replay.project import secure_files, store_location
from otel_agent_replay.spool import frames

_RECOUNT_BYTES = 2**20


def create(store_path: Path, about: SpoolMetadata) -> "SpoolWriter":
    """Create a recording's spool. It gets its name only once it is locked, so that no reader thinks it has ended."""
    store_location.create(store_path)
    name = f"{time.time_ns()}-{os.getpid()}"
    temporary = store_path / "spool" / f".{name}"
    temporary.parent.mkdir(mode=0o700, exist_ok=True)
    temporary.mkdir(mode=0o700)
    try:
        secure_files.write(temporary / "about.json", json.dumps({"format": FORMAT_VERSION, **about}).encode())
        writer = SpoolWriter(temporary)
        writer.directory = temporary.rename(temporary.with_name(name))
    except OSError:
        import shutil

        shutil.rmtree(temporary, ignore_errors=True)
        raise
    return writer


class SpoolWriter:
    """Appends to a spool. It keeps only its `.alive` file open, so a reader may rename `current` at any time."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.about: SpoolMetadata = json.loads((directory / "about.json").read_text(encoding="utf-8"))
        self._limit = int(self.about["settings"]["spool_limit_mb"] * 2**20)
        self.used = 0  # The size of all of this store's spools, as last counted.
        self._uncounted = _RECOUNT_BYTES
        self._counted_at = 0.0
        self._alive_descriptor = self._lock_alive_file()

    def _lock_alive_file(self) -> int:
        name = self.directory / f"{os.getpid()}.alive"
        temporary = name.with_suffix(".new")
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.rename(temporary, name)
        return descriptor

    def after_fork(self) -> None:
        inherited, self._alive_descriptor = self._alive_descriptor, self._lock_alive_file()
        os.close(inherited)

    def close(self) -> None:
        os.close(self._alive_descriptor)

    def mark_gap(self) -> None:
        """Create the empty file `gap`, which fits on a full disk, in case no later record can report the loss."""
        with suppress(OSError):
            (self.directory / "gap").touch(mode=0o600)

    def has_gap(self) -> bool:
        return os.path.exists(self.directory / "gap")

    def has_been_read(self) -> bool:
        """Whether a reader has claimed any records. It deletes the first of these files once the second exists."""
        return os.path.exists(self.directory / "1.sealed") or os.path.exists(self.directory / "carried")

    def set_latest(self, trace_id: str) -> None:
        """Write a trace id over the one in the file `latest`. Truncating it first would wait for the disk."""
        descriptor = posix.open(f"{self.directory}/latest", os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            posix.write(descriptor, trace_id.encode())
        finally:
            posix.close(descriptor)

    def has_room(self, size: int) -> bool:
        """Whether all the waiting spools of this store, and `size` more, are within the limit."""
        if self._uncounted >= _RECOUNT_BYTES or (self.used + size > self._limit and self._is_count_stale()):
            self.used = total_size(self.directory.parent)
            self._uncounted, self._counted_at = 0, time.monotonic()
        return self.used + size <= self._limit

    def _is_count_stale(self) -> bool:
        return self._uncounted > 0 or time.monotonic() - self._counted_at > 0.2

    def append(self, parts: list[bytes | Buffer]) -> None:
        """Write whole frames, with no other process's frames in between."""
        size = sum(map(len, parts))
        chunks = frames.chunks(parts) if size > MEMORY_BYTES else [b"".join(map(bytes, parts))]
        path = f"{self.directory}/current"
        while True:
            descriptor = posix.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                if _is_same_file(descriptor, path):
                    for chunk in chunks:
                        rest = memoryview(chunk)
                        while rest:
                            rest = rest[posix.write(descriptor, rest) :]
                    break
            finally:
                # Closing is not enough: a child forked just now would keep the lock.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                posix.close(descriptor)
        self.used += size
        self._uncounted += size


def _is_same_file(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(posix.fstat(descriptor), posix.stat(path))
    except FileNotFoundError:
        return False


def total_size(spools: Path) -> int:
    total = 0
    for directory, _, names in os.walk(spools):
        for name in names:
            with suppress(OSError):
                total += os.stat(os.path.join(directory, name)).st_size
    return total
