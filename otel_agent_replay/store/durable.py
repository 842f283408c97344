"""File operations that survive a crash or a power cut once they return, and locks that end with their holder."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write(path: Path, content: bytes | memoryview) -> None:
    """Make the file appear whole or not at all, private to its owner."""
    with draft(path) as temporary:
        with temporary.open("r+b") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        rename(temporary, path)


@contextmanager
def draft(path: Path) -> Iterator[Path]:
    """An empty, hidden file beside `path`. It is removed unless it has been renamed."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp")
    os.close(descriptor)
    try:
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


def remove_drafts(folder: Path, prefix: str = "") -> None:
    """Remove the drafts that a crash left, of files whose names begin so."""
    for leftover in folder.glob(f".{prefix}*.tmp"):
        leftover.unlink(missing_ok=True)


def rename(synced: Path, path: Path) -> None:
    os.replace(synced, path)
    sync(path.parent)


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
        sync(path.parent)


def sync(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def lock_file(path: Path) -> Path:
    path.touch(mode=0o600)
    return path


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a file or a folder alone. Without `wait`, raises `BlockingIOError` if another does."""
    with _opened(path) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
