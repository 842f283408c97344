"""File operations that survive a crash or a power cut once they return."""

import os
import tempfile
from pathlib import Path


def write(path: Path, content: bytes) -> None:
    """Make the file appear whole or not at all, private to its owner."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    _sync_folder(path.parent)


def remove(path: Path) -> None:
    """Remove the file, with whatever an interrupted `write` of it left."""
    for leftover in (path, *path.parent.glob(f".{path.name}.*.tmp")):
        leftover.unlink(missing_ok=True)


def append(path: Path, content: bytes) -> None:
    """Add to a file that must exist, so that a store deleted under a writer fails its next write."""
    with open(path, "r+b") as file:
        file.seek(0, os.SEEK_END)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def make_folder(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(mode=0o700, exist_ok=True)
        _sync_folder(path.parent)


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
