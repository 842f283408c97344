"""Redacts a spooled record again whose JSON is too long to parse, one string at a time."""

import binascii
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from otel_agent_replay._agent.recorder import large_records
from otel_agent_replay.model.blob import Blob
from otel_agent_replay.model.buffer import BLOCK_BYTES, Buffer
from otel_agent_replay.model.values import TAG
from otel_agent_replay.redact import edits
from otel_agent_replay.redact.encoded import as_bytes
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.spool import frames
from otel_agent_replay.spool.frames import Frame, StoredFrame

# It ends between characters, so never inside an escape or a surrogate pair.
_CHARACTERS = re.compile(rb'(?>[^"\\]++|\\[^u]|\\u(?!d[89ab])....|\\u....(?>\\ud[c-f]..|(?=.{6})))*+')
_BEFORE_BYTES = f'{{"{TAG}":"bytes","value":'.encode()
_NOTES = b'{"type":"notes"'
_RUN_ID = re.compile(rb'\["([0-9a-f]{16})"')
# A shorter string cannot hold an encoded secret.
_MIN_ENCODED_LENGTH = 16


def redact(redactor: Redactor, frame: StoredFrame, secrets: list[str]) -> Frame:
    """Return the frame's parts, and those of a `lost` record for each run whose notes could not be kept."""
    text, recent, failure = Buffer(), b"", ""
    run_ids: set[str] = set()
    for token in _tokens(frame.text()):
        if isinstance(token, bytes):
            parts: Iterable[bytes] = [token]
            recent = recent[-len(_BEFORE_BYTES) :] + token
        elif isinstance(token, str):
            parts = [new := frames.to_json(_redact_string(redactor, token, secrets)).encode()]
            run_ids.update(match[1].decode() for match in [_RUN_ID.match(recent[-1:] + new)] if match)
            recent = recent[-len(_BEFORE_BYTES) :] + new
        else:
            try:
                parts = _redact_long_string(redactor, token, is_bytes=recent.endswith(_BEFORE_BYTES))
            except ValueError as error:  # Content that cannot be redacted is never stored.
                parts, failure = [b'""'], str(error)
            recent = b""
        text.extend(parts)
    is_notes = next(frame.text()).startswith(_NOTES)
    marks = (
        {"redacted": sorted(run_ids)} if is_notes else {"redacted": True, **({"missing": failure} if failure else {})}
    )
    # Of two fields with one name, the later counts.
    marked = Buffer().extend(chain(text.chunks(0, len(text) - 1), [b",", frames.to_json(marks)[1:].encode()]))
    lost = ({"type": "lost", "run": run, "pid": 0, "cause": failure} for run in run_ids if is_notes and failure)
    return [*frames.frame(marked, Buffer().extend(frame.body())), *map(frames.pack, lost)]


def _tokens(chunks: Iterator[bytes]) -> Iterator[bytes | str | Buffer]:
    """Split JSON into its short string values, its long ones as UTF-8, and the bytes between them."""
    data, offset = b"", 0
    while True:
        if (quote := data.find(b'"', offset)) < 0:
            yield data[offset:]
            if not (data := next(chunks, b"")):
                return
            offset = 0
            continue
        yield data[offset:quote]
        offset, long = quote + 1, Buffer()
        while data[(end := _end_of_characters(data, offset)) : end + 1] != b'"' or end + 1 == len(data):
            if end - offset > BLOCK_BYTES:
                long.append(as_bytes(json.loads(b'"%b"' % data[offset:end])))
                offset = end
            data, offset = data[offset:] + next(chunks), 0
        raw, offset = b'"%b"' % data[offset:end], end + 1
        if len(long):
            yield long.extend([as_bytes(json.loads(raw))])
        else:
            yield raw if data.startswith(b":", offset) else json.loads(raw)


def _end_of_characters(data: bytes, offset: int) -> int:
    return match.end() if (match := _CHARACTERS.match(data, offset)) else offset


def _redact_string(redactor: Redactor, text: str, secrets: list[str]) -> str:
    if any(secret in text for secret in secrets):
        return redactor.text(text)
    return edits.apply(text, redactor.finder.find(text, broadly=False)) if len(text) >= _MIN_ENCODED_LENGTH else text


def _redact_long_string(redactor: Redactor, content: Buffer, *, is_bytes: bool) -> Iterator[bytes]:
    if is_bytes:  # Each of a buffer's blocks has whole groups of base64.
        content = Buffer().extend(map(binascii.a2b_base64, content.chunks()))
    clean = Buffer().extend(large_records.redact_blob(redactor, Blob(content, not is_bytes)))
    return clean.chunks(len(_BEFORE_BYTES), len(clean) - 1) if is_bytes else clean.chunks()
