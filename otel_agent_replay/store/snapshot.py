"""A consistent view of a store at one moment.

On a disk, a snapshot pins the newest saved listing of each ledger. That retains the listing's files, and those added
before the next listing. A bucket has no pins, and retains replaced files for a grace period instead.
"""

import json
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from otel_agent_replay.store import backends, code_version, layout
from otel_agent_replay.store.ledger.reader import Entry, FileInfo, Listing


def is_stale(file: FileInfo) -> bool:
    """Return whether a file has columns that another version derived."""
    return layout.signal_of(file["path"]) == "spans" and file["summary_version"] != code_version.COLUMNS


class Snapshot:
    """The live files of every ledger. While it is open, only an erasure deletes them. It needs no write access."""

    def __init__(self, store_path: Path) -> None:
        self.backend = backends.for_store(store_path)
        pins = ExitStack()
        self._release = weakref.finalize(self, pins.close)
        # The index comes first, so that it never covers more than the other ledgers show.
        listings = [Listing.open_pinned(self.backend, layout.INDEX, pins)]
        self.writer_listings = [
            Listing.open_pinned(self.backend, name, pins) for name in layout.list_writer_ledgers(self.backend)
        ]
        listings += self.writer_listings
        self.files: list[str] = [path for listing in listings for path in listing.files]
        self.file_info: dict[str, FileInfo] = {
            path: file for listing in listings for path, file in listing.files.items()
        }
        self.stale_files = [path for path, file in self.file_info.items() if is_stale(file)]
        self.stale_spans: int = sum(self.file_info[path]["rows"] for path in self.stale_files)
        # Both omit ledgers that have no entry yet.
        self.lengths: dict[str, int] = {listing.name: listing.length for listing in listings if listing.length}
        self.heads: dict[str, Entry] = {
            listing.name: json.loads(listing.head) for listing in listings if listing.length
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def files_after(self, lengths: Mapping[str, int]) -> list[str]:
        """Return the record files with entries beyond the given ledger lengths. Merged files hold older ones too."""
        return [
            path
            for listing in self.writer_listings
            for path, file in listing.files.items()
            if layout.signal_of(path) and file["last_entry"] > lengths.get(listing.name, 0)
        ]

    def files_stored_between(self, first_ns: int, last_ns: int) -> list[str]:
        files = ((path, self.file_info[path]) for path in self.files_after({}))
        return [
            path
            for path, file in files
            if file.get("first_ns", 0) <= last_ns and first_ns <= file.get("last_ns", last_ns)
        ]

    def close(self) -> None:
        self._release()
