"""Redacts a secret from the records that were spooled before anything identified it, such as by its use in a login."""

import fcntl
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, quote_plus

from otel_agent_replay._agent.recorder import frame_contents, large_records, long_frames
from otel_agent_replay.model.buffer import BLOCK_BYTES, Buffer
from otel_agent_replay.model.records import Identified, Note
from otel_agent_replay.redact import late, steps
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.spool import frames
from otel_agent_replay.spool.frames import Frame, StoredFrame

# The end of the spool, which is always searched, and is indexed for that.
_MAX_WINDOW_BYTES = 8 * 2**20
# Searching for this many needles costs as much as decoding.
_NEEDLES_PER_PASS = 64
_MIN_CUT_LENGTH = 16
# How much a process reads before that window. A service may identify a secret in every request.
_MAX_EARLY_BYTES = 2**29
# Parsing more JSON at once would take too much memory.
_MAX_TEXT_BYTES = 2**20
# A shorter word is not indexed, so a secret that has no longer one is searched for in every record.
_LONG_WORD = re.compile(rb"[\w+/=.-]{6,}")

_early_bytes = 0


def redact(directory: Path, redactor: Redactor, secrets: list[str], replacements: dict[str, str]) -> None:
    """Redact those records again that no reader has claimed, and that hold one of the secrets.

    `replacements` are for whole strings in notes.
    """
    path = directory / "current"
    needles = {form.encode(errors="replace") for secret in secrets for form in _spellings(secret)}
    with suppress(FileNotFoundError), path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                holders = _holders(file.fileno(), needles, _index_of(path))
                _rewrite(file, holders, partial(_redacted_frame, redactor, replacements, secrets))
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


def describe(redactor: Redactor, secrets: list[str]) -> Identified:
    """Return the record by which a reader redacts the secrets from the records that it has claimed."""
    return {"type": "identified", "secrets": late.describe(redactor, secrets)}


def _spellings(secret: str) -> list[str]:
    in_json = json.dumps(secret)[1:-1]
    data = secret.encode(errors="replace")
    escaped = [in_json, json.dumps(in_json)[1:-1], secret.replace("/", "\\/"), quote(data), quote_plus(data)]
    return [secret[: max(_MIN_CUT_LENGTH, len(secret) // 2)], secret[::-1], *escaped]


def _holders(descriptor: int, needles: set[bytes], index: "_WordIndex") -> Iterator[StoredFrame]:
    global _early_bytes
    passes = 1 + len(needles) // _NEEDLES_PER_PASS
    window = max(os.fstat(descriptor).st_size - _MAX_WINDOW_BYTES // passes, 0)
    early: Iterable[StoredFrame] = ()
    if window and _early_bytes < _MAX_EARLY_BYTES:
        _early_bytes += window * passes
        early = takewhile(lambda frame: frame.start < window, frames.locate(descriptor, 0))
    latest = frames.locate(descriptor, window) if index.may_hold(descriptor, needles) else ()
    has_found = False
    for frame in chain(early, latest):
        # What follows a secret may hold something that was made from it, such as its digest.
        may_follow = has_found and frame.start >= window and frame.end - frame.start <= _MAX_TEXT_BYTES
        if may_follow or any(any(map(block.__contains__, needles)) for block in frame_contents.of(frame)):
            has_found = True
            yield frame


class _WordIndex:
    """The distinct long words at the end of a spool, so that each record is read only once.

    A service may meet a new token in every request, and hardly any of them is in an earlier record.
    """

    def __init__(self) -> None:
        self._is_first_search = True
        self._clear()

    def _clear(self) -> None:
        self._words: set[bytes] = set()
        self._joined = bytearray()
        self._indexed_bytes = 0
        # The last indexed frame. If it is no longer in its place, the file was replaced or rewritten.
        self._last: StoredFrame | None = None

    def may_hold(self, descriptor: int, needles: set[bytes]) -> bool:
        """Return False only if no record in the window holds one of the needles."""
        if self._is_first_search:  # Most processes search only once, and need no index.
            self._is_first_search = False
            return True
        if not self._update(descriptor):
            return True
        return any(all(word in self._joined for word in _LONG_WORD.findall(needle)) for needle in needles)

    def _update(self, descriptor: int) -> bool:
        """Index the new frames. Return False if they decode to too many words."""
        last = self._last and self._last._replace(descriptor=descriptor)
        if self._indexed_bytes > 2 * _MAX_WINDOW_BYTES or (last and not last.is_intact()):
            self._clear()
        start = max(self._last.end if self._last else 0, os.fstat(descriptor).st_size - _MAX_WINDOW_BYTES)
        for frame in frames.locate(descriptor, start):
            for block in frame_contents.of(frame):
                new_words = set(_LONG_WORD.findall(block)) - self._words
                self._words |= new_words
                self._joined += b"\n".join([*new_words, b""])
                if len(self._joined) > 3 * _MAX_WINDOW_BYTES:
                    self._clear()
                    return False
            self._indexed_bytes += frame.end - frame.start
            self._last = frame
        return True


@cache
def _index_of(path: Path) -> _WordIndex:
    return _WordIndex()


def _rewrite(file: BinaryIO, holders: Iterator[StoredFrame], redact_frame: Callable[[StoredFrame], Frame]) -> None:
    if (first := next(holders, None)) is None:
        return
    descriptor, tail, offset = file.fileno(), Buffer(), first.start
    for frame in chain([first], holders):
        tail.extend(frames.read_range(descriptor, offset, frame.start))  # With any damage, which a reader must report.
        tail.extend(frames.chunks(redact_frame(frame)))
        offset = frame.end
    size = file.seek(0, os.SEEK_END)
    tail.extend(frames.read_range(descriptor, offset, size))
    blocks = tail.chunks()
    # A full disk fails here, before any record is touched.
    start = next(blocks)
    file.writelines(bytes(min(left, BLOCK_BYTES)) for left in range(first.start + len(tail) - size, 0, -BLOCK_BYTES))
    file.flush()
    file.seek(first.start)
    file.writelines(chain([start], blocks))
    file.truncate()
    file.flush()


def _redacted_frame(redactor: Redactor, replacements: dict[str, str], secrets: list[str], frame: StoredFrame) -> Frame:
    if frame.text_size > _MAX_TEXT_BYTES:
        return long_frames.redact(redactor, frame, secrets)
    text, body = b"".join(frame.text()), Buffer().extend(frame.body()).compact()
    record = json.loads(text)
    if record["type"] == "notes":
        for old, new in replacements.items():
            text = text.replace(json.dumps(old).encode(), json.dumps(new).encode())
        return [frames.pack(_redacted_notes(redactor, json.loads(text)))]
    if record["type"] in ("begin", "end") and large_records.is_large(record, body):
        try:
            return frames.frame(*large_records.serialize(redactor, record, body))
        except ValueError as error:  # Content that cannot be redacted is never stored.
            record, body = large_records.without_content(record, str(error)), b""
    record, content = steps.redact_record(redactor, record, bytes(body))
    return [frames.pack({**record, "body": content})]


def _redacted_notes(redactor: Redactor, record: dict[str, Any]) -> dict[str, Any]:
    notes = list(map(Note._make, record["notes"]))
    clean = steps.redact_notes(redactor, notes)
    runs = {old.run for old, new in zip(notes, clean, strict=True) if old is not new}
    return record | {"notes": clean, "redacted": [*runs.union(record.get("redacted", ()))]}
