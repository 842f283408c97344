"""Each writer's hash-chained list of what it stored. A file is part of the store once a ledger lists it.

A ledger is a folder of JSON Lines segments, read in the order of their names. On a disk one segment
grows; a place that cannot append can hold the same ledger as one segment an entry.
"""

import fcntl
import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.store import durable, layout

_FIRST_SEGMENT = "0000000001.jsonl"
_DATA_FILE = re.compile(rf"({'|'.join(layout.SIGNALS)})/[\w-]+\.parquet")


class Ledger:
    """The writing end of one ledger, held by one writer at a time."""

    def __init__(self, folder: Path) -> None:
        """Raises `BlockingIOError` while another writer holds it."""
        self._name = folder.name
        self._lock = os.open(folder, os.O_RDONLY)
        try:
            # The kernel lets go of this lock however its holder ends.
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._segment = _open_last_segment(folder)
            lines = list(_lines(folder))
        except BaseException:
            self.release()
            raise
        self._length = len(lines)
        self._head = hashlib.sha256(lines[-1]).hexdigest() if lines else None

    @classmethod
    def claim(cls, home: Path) -> Self:
        """Carry on the ledger of a writer that has ended, or else begin one."""
        while True:
            for folder in _folders(home):
                try:
                    return cls(folder)
                except BlockingIOError:
                    continue
            durable.make_folder(home / layout.LEDGERS / secrets.token_hex(6))

    @property
    def next_batch(self) -> str:
        """The name of the entry that `append` writes next, unique in the store."""
        return f"{self._name}-{self._length + 1:010d}"

    def append(self, facts: dict[str, Any]) -> None:
        entry = {"batch": self.next_batch, "previous": self._head, **facts}
        line = json.dumps(entry, separators=(",", ":")).encode()
        durable.append(self._segment, line + b"\n")
        self._length += 1
        self._head = hashlib.sha256(line).hexdigest()

    def release(self) -> None:
        os.close(self._lock)


def live_files(home: Path) -> list[str]:
    """The files that make up the store at this moment, relative to it. This takes no lock."""
    return [path for folder in _folders(home) for path in _listed(folder)]


def _listed(folder: Path) -> list[str]:
    live: dict[str, None] = {}
    for number, line in enumerate(_lines(folder), start=1):
        try:
            entry = json.loads(line)
            for path in entry["remove"]:
                del live[path]
            for file in entry["add"]:
                if not _DATA_FILE.fullmatch(file["path"]):
                    raise ValueError("not a file of the store")
                live[file["path"]] = None
        except (ValueError, KeyError, TypeError):
            raise OtrError(f"Entry {number} of the ledger {folder} is damaged. Restore it from a backup.") from None
    return list(live)


def _folders(home: Path) -> list[Path]:
    return sorted(path for path in home.glob(f"{layout.LEDGERS}/*") if path.is_dir())


def _segments(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.jsonl"))


def _lines(folder: Path) -> Iterator[bytes]:
    for segment in _segments(folder):
        # What follows the last newline is still being written, or was cut short. It was never acknowledged.
        yield from segment.read_bytes().split(b"\n")[:-1]


def _open_last_segment(folder: Path) -> Path:
    """Leave the segment ready for the next entry: present, and without a torn last line."""
    segment = max(_segments(folder), default=folder / _FIRST_SEGMENT)
    content = segment.read_bytes() if segment.exists() else b""
    if not content.endswith(b"\n"):
        durable.write(segment, content[: content.rfind(b"\n") + 1])
    return segment
