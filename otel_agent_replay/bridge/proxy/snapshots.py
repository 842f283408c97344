"""The state of the files that an agent without hooks may change: the project's, and those that a variable names."""

import os
import stat
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from otel_agent_replay.project import paths

MAX_TEXT_BYTES = 2**18
# The agent's start waits for the first snapshot, so that one is small.
_MAX_FILES_AT_START, _MAX_FILES = 2000, 200_000
_MAX_TEXTS, _MAX_TOTAL_BYTES = 200, 2**21
# Packages, build output and version control.
_SKIPPED = frozenset(".git .gradle .idea .otr .tox .venv __pycache__ build dist node_modules target venv".split())
# A file's time comes from a coarser clock than ours.
_CLOCK_TICK_NS = 10**7


@dataclass(slots=True)
class Snapshot:
    """A file is named by its path in the project, or else by `$VARIABLE`."""

    root: str
    # The paths of the files outside the project, by name.
    outside: dict[str, str]
    # The store's directory, if it is in the project.
    store: str = ""
    time_ns: int = field(default_factory=time.time_ns)
    # The time and size of each file.
    versions: dict[str, list[int]] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    is_complete: bool = True

    @classmethod
    def of(cls, root: Path, variables: Mapping[str, str], store: str = "") -> "Snapshot":
        named = {f"${name}": value for name, value in variables.items() if value.startswith("/") and ":" not in value}
        return cls(
            str(root), {name: path for name, path in named.items() if os.path.isabs(paths.relative(path, root))}, store
        )

    def take(self, *, is_quick: bool) -> "Snapshot":
        """A quick one also keeps the text of the latest files, since those are the likeliest to change again."""
        limit = _MAX_FILES_AT_START if is_quick else _MAX_FILES
        self.versions = dict(islice(self.files(), limit))
        self.is_complete = len(self.versions) < limit
        budget = _MAX_TOTAL_BYTES if is_quick else 0
        for name, (_, size) in sorted(self.versions.items(), key=lambda item: item[1], reverse=True)[:_MAX_TEXTS]:
            if is_quick and size <= min(budget, MAX_TEXT_BYTES) and (text := text_of(self.path(name))) is not None:
                self.texts[name], budget = text, budget - size
        return self

    def path(self, name: str) -> str:
        return self.outside.get(name) or os.path.join(self.root, name)

    def changed(self) -> list[str]:
        """Return the files that have been written or removed since."""
        today = dict(islice(self.files(), _MAX_FILES))
        written = (name for name, version in today.items() if self._differs(name, version))
        removed = (name for name in self.versions.keys() - today.keys() if not os.path.lexists(self.path(name)))
        return sorted([*written, *removed])

    def _differs(self, name: str, version: list[int]) -> bool:
        if name in self.versions or self.is_complete:
            return version != self.versions.get(name)
        return version[0] >= self.time_ns - _CLOCK_TICK_NS

    def files(self) -> Iterator[tuple[str, list[int]]]:
        """Yield those that are nearest to the root first."""
        for name, path in self.outside.items():
            with suppress(OSError, ValueError):
                if stat.S_ISREG((status := os.stat(path)).st_mode) and not paths.is_housekeeping(
                    os.path.basename(path)
                ):
                    yield name, [status.st_mtime_ns, status.st_size]
        directories = deque([""])
        while directories:
            prefix = directories.popleft()
            with suppress(OSError), os.scandir(f"{self.root}/{prefix}") as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        if not is_ignored(f"{entry.name}/") and prefix + entry.name != self.store:
                            directories.append(f"{prefix}{entry.name}/")
                    elif entry.is_file(follow_symlinks=False):
                        with suppress(OSError):
                            yield prefix + entry.name, [entry.stat().st_mtime_ns, entry.stat().st_size]


def is_ignored(name: str) -> bool:
    """Return whether a path in the project is a log, a cache, a package or build output."""
    *directories, last = name.split("/")
    is_log_or_cache = paths.is_housekeeping("/".join(directories)) or paths.is_housekeeping(os.path.splitext(last)[1])
    return is_log_or_cache or not _SKIPPED.isdisjoint(directories)


def is_temporary(path: str) -> bool:
    """`tempfile` would find the directory by writing to it, which a sandbox may refuse."""
    return Path(path).is_relative_to(os.environ.get("TMPDIR") or "/tmp")


def text_of(path: str) -> str | None:
    """Return the content of a small text file, and None for any other."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        if len(content := file.read(MAX_TEXT_BYTES + 1)) <= MAX_TEXT_BYTES and b"\0" not in content:
            return content.decode()
    return None
