"""The framing of a record on disk: a magic number, two lengths and a checksum, then JSON, then raw bytes."""

import json
import mmap
import os
import struct
import zlib
from _json import encode_basestring_ascii, make_encoder
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from otel_agent_replay.model.buffer import BLOCK_BYTES, Buffer
from otel_agent_replay.model.records import Lost
from otel_agent_replay.project import secure_files

# Stands for lost records, which may belong to any open run.
GAP: Lost = {"type": "lost", "run": None, "pid": 0, "cause": "the spool was damaged or could not be written"}

# A header, the record's JSON, and its raw bytes.
Frame = list[bytes | Buffer]

_MAGIC = b"\xffOTR"
_HEADER = struct.Struct("<4sIII")
# `JSONEncoder.encode` would build this anew for each record, which takes longer than encoding a small one.
_encode = make_encoder(None, json.JSONEncoder().default, encode_basestring_ascii, None, ":", ",", False, False, True)


def to_json(value: Any) -> str:
    return "".join(_encode(value, 0))


def frame(text: bytes | Buffer, body: bytes | Buffer = b"") -> Frame:
    """Return the parts of a frame, in the order in which to write them."""
    checksum = 0
    for chunk in (text, body) if type(text) is bytes and type(body) is bytes else chunks([text, body]):
        checksum = zlib.crc32(chunk, checksum)
    return [_HEADER.pack(_MAGIC, len(text), len(body), checksum), text, body]


def parse(parts: Frame) -> tuple[Any, bytes]:
    """Return the record and the raw bytes of a frame that is not yet written."""
    return json.loads(bytes(parts[1])), bytes(parts[2])


def chunks(parts: Iterable[bytes | Buffer]) -> Iterator[bytes]:
    for part in parts:
        if isinstance(part, Buffer):
            yield from part.chunks()
        else:
            yield part


def pack(record: Mapping[str, Any]) -> bytes:
    fields = {key: value for key, value in record.items() if key != "body"}
    return b"".join(chunks(frame(to_json(fields).encode(), record.get("body", b""))))


def replace_file(path: Path, records: Iterable[Mapping[str, Any]], temporary: Path) -> None:
    """Replace a file's records atomically and durably."""
    with secure_files.create(temporary) as file:
        file.writelines(map(pack, records))
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)


def read(path: Path, *, with_gaps: bool = False, prefix: bytes = b"") -> Iterator[Any]:
    """Yield each intact record, with its raw bytes under `body`. Skip damaged ones, or yield `GAP` in their place.

    With `prefix`, only the records whose JSON starts with it are read.
    """
    if not path.exists() or not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        last_end = 0
        for start, end, text, body in scan(data):
            if not text.startswith(prefix):
                continue
            record = {**json.loads(text), "body": body}
            # Half a record before the exit is only where a killed process stopped.
            if with_gaps and start != last_end and record["type"] != "exit":
                yield GAP
            yield record
            last_end = end


class StoredFrame(NamedTuple):
    """A frame in a file, which is read in blocks."""

    descriptor: int
    start: int
    text_size: int
    body_size: int
    checksum: int

    @property
    def end(self) -> int:
        return self.start + _HEADER.size + self.text_size + self.body_size

    def text(self) -> Iterator[bytes]:
        return read_range(self.descriptor, self.start + _HEADER.size, self.end - self.body_size)

    def body(self) -> Iterator[bytes]:
        return read_range(self.descriptor, self.end - self.body_size, self.end)

    def is_intact(self) -> bool:
        checksum = 0
        for block in read_range(self.descriptor, self.start + _HEADER.size, self.end):
            checksum = zlib.crc32(block, checksum)
        return checksum == self.checksum


def read_range(descriptor: int, start: int, end: int) -> Iterator[bytes]:
    return (os.pread(descriptor, min(BLOCK_BYTES, end - offset), offset) for offset in range(start, end, BLOCK_BYTES))


def locate(descriptor: int, offset: int) -> Iterator[StoredFrame]:
    """Like `scan`, in little memory however large a frame is."""
    size = os.fstat(descriptor).st_size
    while len(header := os.pread(descriptor, _HEADER.size, offset)) == _HEADER.size:
        magic, *fields = _HEADER.unpack(header)
        stored = StoredFrame(descriptor, offset, *fields)
        if magic == _MAGIC and stored.text_size and stored.end <= size and stored.is_intact():
            yield stored
            offset = stored.end
        else:
            skipped = os.pread(descriptor, BLOCK_BYTES, offset + 1).find(_MAGIC)
            offset += 1 + (skipped if skipped >= 0 else BLOCK_BYTES - len(_MAGIC))


def scan(data: mmap.mmap, offset: int = 0) -> Iterator[tuple[int, int, bytes, bytes]]:
    """Yield the start, end, JSON and raw bytes of each intact frame from an offset on."""
    while 0 <= (offset := data.find(_MAGIC, offset)) <= len(data) - _HEADER.size:
        _, text_size, body_size, checksum = _HEADER.unpack_from(data, offset)
        body_start = offset + _HEADER.size + text_size
        text, body = data[offset + _HEADER.size : body_start], data[body_start : body_start + body_size]
        if text and zlib.crc32(body, zlib.crc32(text)) == checksum:
            yield offset, body_start + body_size, text, body
            offset = body_start + body_size
        else:
            offset += 1
