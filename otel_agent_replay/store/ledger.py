"""Each writer's hash-chained list of what it stored. A file is part of the store once a ledger lists it.

A ledger is a folder of JSON Lines segments, read in the order of their names. On a disk a segment
grows; a place that cannot append can hold the same ledger as one segment an entry.
"""

import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from otel_agent_replay.store import durable, layout, snapshot
from otel_agent_replay.store.listing import File, saved_in

_SEGMENT_BYTES = 16 * 2**20


class Ledger:
    """The writing end of one ledger, for one thread at a time. After an error, release it and open it again."""

    def __init__(self, folder: Path, *, guest: bool = False) -> None:
        """Raises `BlockingIOError` while another writer holds it. A guest, such as a compaction, holds nothing."""
        self.folder = folder
        self._in_turn = False
        durable.make_folder(folder)
        with ExitStack() as held:
            if not guest:
                held.enter_context(durable.locked(folder, wait=False))
            self._turns = durable.lock_file(folder / "turn.lock")
            with durable.locked(self._turns):
                self._reopen()
            self._held = held.pop_all()

    @classmethod
    def claim(cls, home: Path) -> Self:
        """Carry on the ledger of a writer that has ended, or else begin one."""
        while True:
            for folder in layout.writers(home):
                try:
                    return cls(folder)
                except BlockingIOError:
                    continue
            durable.make_folder(home / layout.LEDGERS / secrets.token_hex(6))

    @property
    def length(self) -> int:
        return self._listing.length

    @property
    def next_batch(self) -> str:
        """The name of the entry that `append` writes next. Where guests come, it holds only during a turn."""
        return layout.batch(self.folder.name, self._listing.length + 1)

    @property
    def files(self) -> list[File]:
        """The live files as of the last turn, oldest first."""
        return list(self._listing.files.values())

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Nobody else appends meanwhile. Write an entry's files, and append it, within one turn."""
        with durable.locked(self._turns):
            size = (self.folder / self._segment).stat().st_size
            if size != self._end or size >= _SEGMENT_BYTES:
                self._reopen()
            self._in_turn = True
            try:
                yield
            finally:
                self._in_turn = False

    def append(self, facts: dict[str, Any]) -> None:
        if not self._in_turn:
            with self.turn():
                return self.append(facts)
        entry = {"batch": self.next_batch, "previous": self._listing.head_digest, "time_ns": time.time_ns(), **facts}
        line = json.dumps(entry, separators=(",", ":")).encode()
        self._listing.take(self._segment, line)  # First, since it refuses an entry that readers would refuse.
        durable.append(self.folder / self._segment, line + b"\n")
        self._save_if_due()
        return None

    def release(self) -> None:
        self._held.close()

    @property
    def _end(self) -> int:
        """Of the whole lines in the segment that is being written."""
        return self._listing.end if self._listing.segment == self._segment else 0

    def _reopen(self) -> None:
        """Learn what others have appended, and clear what one who died in its turn has left."""
        with ExitStack() as pins:
            self._listing = snapshot.pinned(self.folder, pins)
        self._segment = self._listing.segment
        if self._listing.end >= _SEGMENT_BYTES:
            self._segment = layout.segment(int(Path(self._segment).stem) + 1)
        self._segment = max([self._segment, *(path.name for path in self.folder.glob("*.jsonl"))])
        path = self.folder / self._segment
        if not path.exists():
            durable.write(path, b"")
        if path.stat().st_size > self._end:
            os.truncate(path, self._end)
        self._clear_unlisted()
        if not saved_in(self.folder):  # Snapshots need one to pin.
            self._listing.save()
        self._save_if_due()

    def _clear_unlisted(self) -> None:
        home = self.folder.parent.parent
        durable.remove_drafts(self.folder)
        for folder in layout.DATA_FOLDERS:
            durable.remove_drafts(home / folder, f"{self.folder.name}-")
            (home / layout.data_file(folder, self.next_batch)).unlink(missing_ok=True)

    def _save_if_due(self) -> None:
        if self._listing.should_be_saved:
            with suppress(OSError):  # The entries are stored all the same, and the next turn tries again.
                self._listing.save()


def live_files(home: Path) -> list[str]:
    return snapshot.Snapshot(home).files
