"""The store at one moment, and the deletion of files that no such moment needs.

A snapshot holds a shared `flock` on the newest saved listing of each ledger. That pins the listing's files, and
those added before the next listing. A sweep only ever tries the locks of older listings, so neither waits.
"""

import fcntl
import json
import os
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from otel_agent_replay.store import durable, layout
from otel_agent_replay.store.listing import File, Listing, saved_in


class Snapshot:
    """While it is open, none of its files is deleted. It creates nothing, and needs no right to write."""

    def __init__(self, home: Path) -> None:
        pins = ExitStack()
        self._release = weakref.finalize(self, pins.close)
        # The index comes first, so that it never covers more than the other ledgers show.
        folders = [*home.glob(f"{layout.LEDGERS}/{layout.INDEX}")]
        listings = [pinned(folder, pins) for folder in folders]
        listings += [pinned(folder, pins) for folder in layout.writers(home)]
        self.of_writers = [listing for listing in listings if listing.folder.name != layout.INDEX]
        self.files: list[str] = [path for listing in listings for path in listing.files]
        self.described: dict[str, File] = {path: file for each in listings for path, file in each.files.items()}
        # Both leave out a ledger that has no entry yet.
        self.lengths: dict[str, int] = {each.folder.name: each.length for each in listings if each.length}
        self.heads: dict[str, dict[str, Any]] = {
            each.folder.name: json.loads(each.head) for each in listings if each.length
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def files_after(self, lengths: Mapping[str, int]) -> list[str]:
        """The files that hold any record which came after its ledger had the given length. Merged ones hold more."""
        return [
            path
            for listing in self.of_writers
            for path, file in listing.files.items()
            if file["last_entry"] > lengths.get(listing.folder.name, 0)
        ]

    def close(self) -> None:
        self._release()


def pinned(folder: Path, pins: ExitStack) -> Listing:
    """A ledger as it is now. Its files stay until `pins` is closed."""
    while True:
        newest = saved_in(folder)[-1:]
        with ExitStack() as attempt:
            try:
                listing = Listing(folder)
                for path in newest:
                    opened = attempt.enter_context(path.open("rb"))
                    fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    listing = Listing.load(path, opened)
            except (BlockingIOError, FileNotFoundError):
                if saved_in(folder)[-1:] == newest:
                    raise
                continue  # It has just been superseded and swept.
            listing.read_on()
            if saved_in(folder)[-1:] == newest:
                pins.push(attempt.pop_all())
                return listing


def sweep(home: Path) -> int:
    """Delete the files that ledgers have removed. Returns how many had to stay for an open snapshot."""
    kept = 0
    with durable.locked(home / layout.LEDGERS):  # Else one sweep would take another's lock for a snapshot's.
        present = [f"{folder}/{name}" for folder in layout.DATA_FOLDERS for name in os.listdir(home / folder)]
        for folder in (*home.glob(f"{layout.LEDGERS}/{layout.INDEX}"), *layout.writers(home)):
            if saved := saved_in(folder):
                numbers = {path: number for path in present if (number := layout.entry_of(path, folder.name))}
                kept += _sweep_ledger(home, saved, numbers)
    return kept


def _sweep_ledger(home: Path, saved: list[Path], numbers: dict[str, int]) -> int:
    """`numbers` gives the entry that added each of the ledger's files on disk."""
    with saved[-1].open("rb") as opened:
        newest = Listing.load(saved[-1], opened)
    removed = {path for path, number in numbers.items() if number <= newest.length and path not in newest.files}
    needed: set[str] = set()
    bound = None  # The listing after a pinned one tells how far its snapshots can have read.
    for path, following in pairwise(saved):
        with path.open("rb") as opened:
            with suppress(BlockingIOError):
                fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if path != bound:
                    path.unlink()
                continue
            listing, bound = Listing.load(path, opened), following
        needed.update(file for file in removed if file in listing.files)
        needed.update(file for file in removed if listing.length < numbers[file] <= int(following.stem))
    for file in removed - needed:
        (home / file).unlink(missing_ok=True)
    return len(needed)
