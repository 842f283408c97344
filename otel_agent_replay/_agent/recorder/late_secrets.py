"""Redacts a secret from the records that were spooled before anything identified it, such as by its use in a login."""

import fcntl
import json
import mmap
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

from otel_agent_replay._agent.recorder import large_records
from otel_agent_replay.model.records import Note
from otel_agent_replay.providers import wire
from otel_agent_replay.redact import steps, words
from otel_agent_replay.redact.credentials import PLACEHOLDER
from otel_agent_replay.redact.encoded import as_bytes, as_text
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.spool import frames

# Only the end of the spool is redacted again, so that time and memory are bounded. Before it, a secret is masked.
_MAX_WINDOW_BYTES = 8 * 2**20
_MAX_SEARCHED_BYTES = 64 * 2**20
# How much a process reads to mask secrets. A service may identify one in every request.
_MAX_MASKED_BYTES = 2**30
# Redacting a larger record at once would take too much memory.
_MAX_RECORD_BYTES = 2**20
# A shorter word is not indexed, so a secret that has no longer one is searched for in every record.
_LONG_WORD = re.compile(rb"[\w+/=.-]{12,}")

_RedactFrame = Callable[[bytes, bytes], bytes]
_masked_bytes = 0


def redact(directory: Path, redactor: Redactor, secrets: list[str], replacements: dict[str, str]) -> None:
    """If the records that no reader has claimed hold one of the secrets, redact them again from there on.

    `replacements` are for whole strings in notes.
    """
    path = directory / "current"
    needles = {form.encode(errors="replace") for secret in secrets for form in (secret, json.dumps(secret)[1:-1])}
    with suppress(FileNotFoundError), path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            if (status := os.fstat(file.fileno())).st_size and os.path.samestat(status, path.stat()):
                window = min(_MAX_WINDOW_BYTES, _MAX_SEARCHED_BYTES // len(needles))
                earliest = max(status.st_size - window, 0)
                if earliest and not replacements:
                    _mask(file, earliest, secrets)
                redact_frame = partial(_redacted_frame, redactor, replacements, secrets)
                _rewrite(file, earliest, redact_frame, needles, _index_of(path))
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


def _pattern_of(secrets: list[str]) -> re.Pattern[bytes]:
    """Return a pattern for the secrets in a frame's bytes. It matches no name or number of the frame's own JSON."""
    forms = {form for secret in secrets if not secret.isdigit() for form in (secret, json.dumps(secret)[1:-1])}
    choices = (re.escape(form.encode(errors="replace")) for form in sorted(forms, key=len, reverse=True))
    return re.compile(rb'(?:%b)(?!\w|":)' % (b"|".join(choices) or b"(?!)"))


def _mask(file: BinaryIO, end: int, secrets: list[str]) -> None:
    """Overwrite the secrets in the frames that start before `end`. Those are too much to move, so lengths are kept."""
    global _masked_bytes
    if _masked_bytes + end > _MAX_MASKED_BYTES:
        return
    _masked_bytes += end
    pattern = _pattern_of([secret for secret in secrets if not words.is_word(secret)])

    def mask(match: re.Match[bytes]) -> bytes:
        return PLACEHOLDER.encode().ljust(len(match[0]), b"-")[: len(match[0])]

    frames.overwrite(file, end, partial(pattern.sub, mask), overlap=2 * max(map(len, secrets)))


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
        self._start = self._end = 0
        self._digest = hash(b"")

    def may_hold(self, data: mmap.mmap, needles: set[bytes]) -> bool:
        """Return False only if no record in the window holds one of the needles."""
        if self._is_first_search:  # Most processes search only once, and need no index.
            self._is_first_search = False
            return True
        self._update(data)
        return any(all(word in self._joined for word in _LONG_WORD.findall(needle)) for needle in needles)

    def _update(self, data: mmap.mmap) -> None:
        if self._indexed_bytes > 2 * _MAX_WINDOW_BYTES or hash(data[self._start : self._end]) != self._digest:
            self._clear()
        for start, end, text, body in frames.scan(data, max(self._end, len(data) - _MAX_WINDOW_BYTES)):
            content = text + b"\n" + _decompressed(text, body)
            new_words = set(_LONG_WORD.findall(content)) - self._words
            self._words |= new_words
            self._joined += b"\n".join([*new_words, b""])
            self._indexed_bytes += end - start
            self._start, self._end = start, end
        self._digest = hash(data[self._start : self._end])


@cache
def _index_of(path: Path) -> _WordIndex:
    return _WordIndex()


def _rewrite(file: BinaryIO, earliest: int, redact_frame: _RedactFrame, needles: set[bytes], index: _WordIndex) -> None:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if not index.may_hold(data, needles):
            return
        holders = (start for start, _, text, body in frames.scan(data, earliest) if _holds(text, body, needles))
        if (first := next(holders, None)) is None:
            return
        tail = b"".join(_redacted_tail(redact_frame, data, first))
        size = len(data)
    file.seek(size)
    file.write(bytes(max(first + len(tail) - size, 0)))  # A full disk fails here, before any record is touched.
    file.flush()
    file.seek(first)
    file.write(tail)
    file.truncate()
    file.flush()


def _holds(text: bytes, body: bytes, needles: set[bytes]) -> bool:
    body = _decompressed(text, body)
    return any(needle in text or needle in body for needle in needles)


def _decompressed(text: bytes, body: bytes) -> bytes:
    if body and b"content-encoding" in text.lower():
        record = json.loads(text)
        if record.get("output") and not _is_large(record, body):
            with suppress(ValueError):
                body = wire.decompress(body, wire.header(record["output"]["headers"], "content-encoding"))
    return body


def _is_large(record: Any, body: bytes) -> bool:
    return record["type"] in ("begin", "end") and large_records.is_large(record, body)


def _redacted_tail(redact_frame: _RedactFrame, data: mmap.mmap, offset: int) -> Iterator[bytes]:
    for start, end, text, body in frames.scan(data, offset):
        yield data[offset:start]  # Damage stays, so that a reader still reports it.
        yield redact_frame(text, body)
        offset = end
    yield data[offset:]


def _redacted_frame(
    redactor: Redactor, replacements: dict[str, str], secrets: list[str], text: bytes, body: bytes
) -> bytes:
    if len(text) > _MAX_RECORD_BYTES:
        return _redacted_long_text(redactor, [] if replacements else secrets, text, body)
    record = json.loads(text)
    if record["type"] == "notes":
        for old, new in replacements.items():
            text = text.replace(json.dumps(old).encode(), json.dumps(new).encode())
        record = json.loads(text)
        notes = list(map(Note._make, record["notes"]))
        clean = steps.redact_notes(redactor, notes)
        runs = {old.run for old, new in zip(notes, clean, strict=True) if old is not new}
        record |= {"notes": clean, "redacted": [*runs.union(record.get("redacted", ()))]}
    elif _is_large(record, body):
        return b"".join(frames.chunks(frames.frame(*large_records.serialize(redactor, record, body))))
    else:
        record, body = steps.redact_record(redactor, record, body)
    return frames.pack({**record, "body": body})


def _redacted_long_text(redactor: Redactor, secrets: list[str], text: bytes, body: bytes) -> bytes:
    """Replace only the new secrets in a record that is too long for the rules."""

    def placeholder(match: re.Match[bytes]) -> bytes:
        is_part = text[match.start() - 1 : match.start()].isalnum() and text[match.start() - 2] != ord("\\")
        return match[0] if is_part else as_bytes(redactor.text(as_text(match[0])))

    if (clean := _pattern_of(secrets).sub(placeholder, text)) == text:
        return b"".join(frames.chunks(frames.frame(text, body)))
    record = json.loads(clean)
    redacted = list({note[0] for note in record["notes"]}) if record["type"] == "notes" else True
    return frames.pack({**record, "redacted": redacted, "body": body})
