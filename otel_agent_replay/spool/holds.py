"""Keeps an open run's records from the background readers for a while, since a later step may identify a secret."""

import os
import posix  # The functions of `os` without our hooks.
import time
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

# What is held would be lost with its machine, and must be sent in the few seconds for which an exiting agent waits.
MAX_SECONDS, MAX_BYTES = 60, 8 * 2**20
# The holder for the command's own run. Any other is a process, by its pid.
COMMAND = "command"


def add(directory: Path, holder: str | int) -> None:
    with suppress(OSError):
        posix.close(posix.open(f"{directory}/{holder}.hold", os.O_WRONLY | os.O_CREAT, 0o600))


def remove(directory: Path, holder: str | int) -> None:
    with suppress(OSError):
        posix.unlink(f"{directory}/{holder}.hold")


def remove_all(directory: Path) -> None:
    for path in directory.glob("*.hold"):
        remove(directory, path.stem)


def should_wait(directory: Path, alive: Container[int]) -> bool:
    """Return whether a reader should leave `current` for now. The first call that says so starts the time."""
    holders = (path.stem for path in directory.glob("*.hold"))
    if not any(int(holder) in alive if holder.isdigit() else alive for holder in holders):
        return False
    try:
        if (directory / "current").stat().st_size > MAX_BYTES:
            return False
        if not (since := directory / "waiting").exists():
            since.touch(mode=0o600)
        return abs(time.time() - since.stat().st_mtime) < MAX_SECONDS
    except OSError:
        return False


def stop_waiting(directory: Path) -> None:
    (directory / "waiting").unlink(missing_ok=True)
