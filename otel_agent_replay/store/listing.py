"""What a ledger's entries come to: its live files.

A ledger grows for ever, so its folder also keeps a saved listing, and readers go on from there. Listings are
derived, and are no part of the chain.
"""

import hashlib
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Self

from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.store import durable, layout

File = dict[str, Any]  # As an entry's `add` describes it.

_ENTRIES_BETWEEN_SAVES = 500
_DATA_FILE = re.compile(rf"({'|'.join(layout.DATA_FOLDERS)})/[\w-]+\.parquet")


@dataclass
class Listing:
    folder: Path
    length: int = 0
    files: dict[str, File] = field(default_factory=dict)
    head: bytes = b""  # The last entry's line, without its newline.
    segment: str = layout.segment(1)  # Where that line is,
    end: int = 0  # and the offset that follows it.
    unsaved_entries: int = 0
    unsaved_removal: bool = False

    @classmethod
    def load(cls, path: Path, opened: BinaryIO) -> Self:
        """A saved listing, once it is seen to belong to this ledger."""
        try:
            saved = json.load(opened)
            files = {_checked(file["path"]): file for file in saved["files"]}
            listing = cls(path.parent, int(path.stem), files, b"", layout.segment(saved["segment"]), saved["end"])
            listing.head = _read(path.parent / listing.segment, saved["start"], saved["end"])[:-1]
            if listing.head_digest == saved["head"] and (listing.head or not listing.length):
                return listing
        except (ValueError, KeyError, TypeError, FileNotFoundError):
            pass
        raise OtrError(
            f"The ledger {path.parent} does not agree with its listing {path.name}. Restore the ledger from a "
            "backup. If it is whole, delete its *.listing files, which are made again."
        )

    @property
    def head_digest(self) -> str | None:
        return hashlib.sha256(self.head).hexdigest() if self.head else None

    @property
    def should_be_saved(self) -> bool:
        return self.unsaved_removal or self.unsaved_entries >= _ENTRIES_BETWEEN_SAVES

    def read_on(self) -> Self:
        """Take in the entries that have been appended since."""
        for segment in sorted(name for name in os.listdir(self.folder) if name.endswith(".jsonl")):
            if segment >= self.segment:
                content = _read(self.folder / segment, self.end if segment == self.segment else 0)
                # What follows the last newline is still being written, or was cut short. It was never acknowledged.
                for line in content.split(b"\n")[:-1]:
                    self.take(segment, line)
        return self

    def take(self, segment: str, line: bytes) -> None:
        try:
            entry = json.loads(line)
            for path in entry["remove"]:
                del self.files[path]
            self.files.update((_checked(file["path"]), file) for file in entry["add"])
        except (ValueError, KeyError, TypeError):
            raise OtrError(
                f"Entry {self.length + 1} of the ledger {self.folder} is damaged. Restore it from a backup."
            ) from None
        self.end = (self.end if segment == self.segment else 0) + len(line) + 1
        self.segment, self.head = segment, line
        self.length += 1
        self.unsaved_entries += 1
        self.unsaved_removal |= bool(entry["remove"])

    def save(self) -> None:
        """Files are deleted on a saved listing's word, so its entries must be durable first."""
        durable.sync(self.folder / self.segment)
        content = {
            "segment": int(Path(self.segment).stem),
            "start": max(self.end - len(self.head) - 1, 0),
            "end": self.end,
            "head": self.head_digest,
            "files": list(self.files.values()),
        }
        durable.write(self.folder / f"{self.length:010d}.listing", json.dumps(content, separators=(",", ":")).encode())
        self.unsaved_entries, self.unsaved_removal = 0, False


def describe(*, size: int, sha256: str, rows: int, groups: list[int], last_entry: int, summary_version: int) -> File:
    """What an entry says of a file of records, besides its path. `groups` are the weights of its row groups."""
    return {
        "size": size,
        "sha256": sha256,
        "rows": rows,
        "weight": sum(groups),
        "widest_group": max(groups),
        "last_entry": last_entry,
        "summary_version": summary_version,
    }


def saved_in(folder: Path) -> list[Path]:
    """The newest is last."""
    return [folder / name for name in sorted(os.listdir(folder)) if name.endswith(".listing")]


def _checked(path: str) -> str:
    if not _DATA_FILE.fullmatch(path):
        raise ValueError("not a file of the store")
    return path


def _read(path: Path, start: int, end: int | None = None) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        # Not "to the end": between two reads, a torn line could be replaced by another.
        return file.read(max((os.fstat(file.fileno()).st_size if end is None else end) - start, 0))
