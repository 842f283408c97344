"""Where redacted values are written in the project's files.

A position says nothing about the value. Yet a replay that has the recorded version of the file can read the value
there, and so verify it without the redaction key.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from otel_agent_replay.fingerprints import sources, syntax
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.model.run import Entry, Run
from otel_agent_replay.project import versions
from otel_agent_replay.redact import placeholders

# A value's mark, its offset in the file, and the byte that ends it.
Position = tuple[str, int, int]

_MAX_BYTES = 2 * 2**20


class Literals:
    """Searches the project's files. Each is read once, and each value is searched for once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._contents: dict[str, bytes] = {}
        self._found: dict[str, tuple[str, Position] | None] = {}

    def locate(self, values: Iterable[str], keys: Iterable[str]) -> dict[str, list[Position]]:
        """Return the positions of those values that are written in one of the files, by file."""
        if new_keys := [key for key in keys if key not in self._contents]:
            self._found = {value: found for value, found in self._found.items() if found}
            self._read(new_keys)
        self._found = {value: self._found[value] if value in self._found else self._find(value) for value in values}
        positions: dict[str, list[Position]] = {}
        for key, position in filter(None, self._found.values()):
            positions.setdefault(key, []).append(position)
        return positions

    def _read(self, keys: list[str]) -> None:
        contents = dict(self._contents)  # A new dict, since other threads may be reading.
        room = _MAX_BYTES - sum(map(len, contents.values()))
        for key in keys:
            contents[key] = content_of(sources.path_of(key, self._root), room)
            room -= len(contents[key])
        self._contents = contents

    def _find(self, value: str) -> tuple[str, Position] | None:
        data = value.encode(errors="replace")
        for key, content in self._contents.items():
            end = 0
            while data and (start := content.find(data, end)) >= 0:
                end = start + len(data)
                following = content[end : end + 1] or b"\n"
                if not following.isalnum() and following not in data:
                    return key, (placeholders.mark_of(value), start, following[0])
        return None


def recorded_marks(run: Run, root: Path) -> dict[str, str]:
    """Map the mark of each value that was written in the project to its mark under our key, or "" if it is lost."""
    return {mark: value and placeholders.mark_of(value) for mark, value in recorded_values(run, root).items()}


def with_written_keys(run: Run, entry: Entry, root: Path) -> Entry:
    """Put back into a request each key that is written in the project, which compares them."""
    if entry.kind != "request" or not isinstance(entry.input, dict) or not (values := recorded_values(run, root)):
        return entry

    def restore(text: str) -> str:
        return placeholders.PATTERN.sub(
            lambda match: (not placeholders.is_named(match["kind"]) and values.get(match["mark"])) or match[0], text
        )

    headers = [[name, restore(value)] for name, value in entry.input["headers"]]
    texts = {name: restore(text) for name in ("query", "body") if isinstance(text := entry.input.get(name), str)}
    return replace(entry, input=entry.input | texts | {"headers": headers})


def recorded_values(run: Run, root: Path) -> dict[str, str]:
    """Map the mark of each value that was written in the project to that value, or "" if it is lost."""
    positions: dict[str, list[Any]] = {}
    for reads in run.reads:
        if reads.source == NoteSource.LITERAL:
            positions.setdefault(reads.site, []).extend(position for noted in reads.values for position in noted)
    values = {}
    for key, in_file in positions.items():
        content = recorded_version(run, root, key) or b""
        for mark, start, ending in in_file:
            end = content.find(ending, start)
            values[mark] = content[start : end if end >= 0 else None].decode(errors="replace")
    return values


def recorded_version(run: Run, root: Path, key: str) -> bytes | None:
    """Return a source file as it was recorded, from the disk or from git, or None if that version is lost."""
    digests, path = run.sources.get(key, ()), sources.path_of(key, root)
    if not sources.needs_other_key(digests):
        for content in _versions(run, root, key) if digests else ():
            if all(sources.is_part(syntax.digest(content), [digest]) for digest in digests):
                return content
    elif len(digests) == 1:
        if sources.is_untouched(path, digests):
            return content_of(path)
        if (commit := run.provenance.get("commit")) and not run.provenance.get("dirty"):
            return versions.file_at(str(commit), root, key) or None
    return None


def _versions(run: Run, root: Path, key: str) -> Iterator[bytes]:
    yield content_of(sources.path_of(key, root))
    for commit in filter(None, (run.provenance.get("commit"), "HEAD")):
        yield versions.file_at(str(commit), root, key)


def content_of(path: Path, max_size: int = _MAX_BYTES) -> bytes:
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= max_size:
            return path.read_bytes()
    return b""
