"""Reads a spool's records in batches, and deletes them only once they are safely stored elsewhere."""

import fcntl
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from otel_agent_replay.model.attributes import FORMAT_VERSION
from otel_agent_replay.model.records import Begin, Command, End, Identified, Record, SpoolMetadata
from otel_agent_replay.spool import frames, takeover

_log = logging.getLogger(__name__)


class PendingBegin(Begin, total=False):
    """The beginning of a step or a run that is not yet a span, with what the assembler has learned since."""

    index: int
    # The trace id and span id of a run's prologue.
    prologue: list[str]
    # The type and message of the error of the last MCP request that a tool made.
    relayed_failure: Sequence[str] | None
    # Its run has ended outside the sample.
    unsampled: bool
    # The id of the run whose sampling decision it awaits.
    held_for: str
    # It awaits the end of that run instead, and a provisional copy of its step has been delivered.
    has_copy: bool


class PendingCommand(Command, total=False):
    correlation: dict[str, str]


class PendingEnd(End, total=False):
    # Each is a `NumberedNote`.
    notes: Sequence[Sequence[Any]]
    held_for: str
    has_copy: bool


class PendingNotes(TypedDict):
    """Notes that need a span of their own. The other fields are those of their run's beginning."""

    type: Literal["notes"]
    id: str
    trace: str
    time: int
    # The number of the last note.
    number: int
    notes: Sequence[Sequence[Any]]
    held_for: NotRequired[str]
    has_copy: NotRequired[bool]


class AssemblerState(TypedDict):
    type: Literal["state"]
    command: dict[str, Any]
    # By id. Each has its `PendingBegin` or `PendingCommand` under `begin`.
    runs: dict[str, dict[str, Any]]


Pending = PendingBegin | PendingEnd | PendingNotes
# A record of the file `carried`, in which one batch leaves its unfinished work for the next.
Carried = AssemblerState | Pending


def waiting(store_path: Path) -> Iterator["SpoolReader"]:
    """Yield the store's spools, oldest first. Skip an unreadable one with a warning."""
    for about in sorted((store_path / "spool").glob("[0-9]*/about.json")):
        try:
            spool = SpoolReader(about.parent)
        except FileNotFoundError:  # Another reader has just finished it.
            continue
        except ValueError as error:
            _log.warning("otr: warning: the recording in %s is skipped: %s", about.parent, error)
        else:
            yield spool


def waiting_for(store_path: Path, endpoint: str | None) -> list["SpoolReader"]:
    """Return the spools that are bound for an endpoint, or for the store itself if it is None."""
    return [spool for spool in waiting(store_path) if spool.endpoint == endpoint]


def is_locked(path: Path) -> bool:
    try:
        with suppress(FileNotFoundError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


class Batch:
    """The records of one sealed file, and the state that the previous batch carried over."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._carried = directory / "carried"
        # Find the ended processes before sealing, so that all their records are in this batch.
        self._alive_files = {int(alive_file.stem): alive_file for alive_file in directory.glob("*.alive")}
        self.alive = {pid for pid, alive_file in self._alive_files.items() if is_locked(alive_file)}
        progress = next((record for record in frames.read(self._carried) if "finished" in record), {"finished": 0})
        (directory / f"{progress['finished']}.sealed").unlink(missing_ok=True)
        self._number = progress["finished"] + 1
        self._sealed = directory / f"{self._number}.sealed"
        # A reader failed on this file before, so newer records may be waiting behind it.
        self.is_retry = self._sealed.exists()
        if not self.is_retry:
            with suppress(FileNotFoundError), (directory / "current").open("rb") as current:
                fcntl.flock(current, fcntl.LOCK_EX)
                os.rename(current.name, self._sealed)
            self.alive |= {int(alive_file.stem) for alive_file in directory.glob("*.alive")} - self._alive_files.keys()

    @property
    def has_work(self) -> bool:
        """Whether there are new records, or a process has ended."""
        return self._sealed.exists() or not self.alive or bool(self._alive_files.keys() - self.alive)

    def carried(self) -> Iterator[Carried]:
        return (record for record in frames.read(self._carried) if "finished" not in record)

    def records(self) -> Iterator[Record]:
        return takeover.records_that_count(self._directory, frames.read(self._sealed, with_gaps=True))

    def identified(self) -> Iterator[Identified]:
        """Yield these of the records, without parsing the others."""
        return frames.read(self._sealed, prefix=b'{"type":"identified"')

    def finish(self, carry: Iterable[Carried]) -> None:
        """Commit the batch: save the state for the next one, or delete the spool if its recording is over."""
        if not self.alive and not self.is_retry:
            # Without `about.json` the directory is not a spool, so a crash here cannot bring half of it back.
            (self._directory / "about.json").unlink()
            shutil.rmtree(self._directory, ignore_errors=True)
            return
        frames.replace_file(self._carried, [{"finished": self._number}, *carry], self._directory / "carried.new")
        self._sealed.unlink(missing_ok=True)
        if not self.is_retry:
            for pid in self._alive_files.keys() - self.alive:
                self._alive_files[pid].unlink(missing_ok=True)


class SpoolReader:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        try:
            self.about: SpoolMetadata = json.loads((directory / "about.json").read_text(encoding="utf-8"))
            is_newer = self.about["format"] > FORMAT_VERSION
            self.endpoint: str | None = None if is_newer else self.about["endpoint"]
        except (ValueError, KeyError, TypeError):
            raise ValueError("it is damaged. Delete that directory.") from None
        if is_newer:
            raise ValueError("a newer version of otel-agent-replay wrote it. Upgrade to read it.")

    def is_live(self) -> bool:
        return any(map(is_locked, self.directory.glob("*.alive")))

    def unread_bytes(self) -> int:
        total = 0
        for path in (self.directory / "current", *self.directory.glob("*.sealed")):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    @contextmanager
    def batch(self) -> Iterator[Batch | None]:
        """Lock out other readers and yield the next batch, or None if another reader has finished this spool."""
        about = self.directory / "about.json"
        try:
            file = about.open("rb")
        except FileNotFoundError:
            yield None
            return
        with file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield Batch(self.directory) if about.exists() else None
