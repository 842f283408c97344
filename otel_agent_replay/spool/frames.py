"""The framing of a record on disk: a magic number, two lengths and a checksum, then JSON, then raw bytes."""

import json
import mmap
import os
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from otel_agent_replay.model.buffer import BLOCK_BYTES, Buffer
from otel_agent_replay.model.records import Lost
from otel_agent_replay.project import secure_files

# Stands for lost records, which may belong to any open run.
GAP: Lost = {"type": "lost", "run": None, "pid": 0, "cause": "the spool was damaged or could not be written"}

# A header, the record's JSON, and its raw bytes.
Frame = list[bytes | Buffer]

_MAGIC = b"\xffOTR"
_HEADER = struct.Struct("<4sIII")
to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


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


def read(path: Path, *, with_gaps: bool = False) -> Iterator[Any]:
    """Yield each intact record, with its raw bytes under `body`. Skip damaged ones, or yield `GAP` in their place."""
    if not path.exists() or not path.stat().st_size:
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        last_end = 0
        for start, end, text, body in scan(data):
            record = {**json.loads(text), "body": body}
            # Half a record before the exit is only where a killed process stopped.
            if with_gaps and start != last_end and record["type"] != "exit":
                yield GAP
            yield record
            last_end = end


def overwrite(file: BinaryIO, end: int, edit: Callable[[bytes], bytes], overlap: int) -> None:
    """Edit the frames that start before `end` in place, block by block, and correct their checksums.

    `edit` keeps a block's length. Blocks overlap, so that it sees any text of up to `overlap` bytes whole.
    """
    descriptor, offset = file.fileno(), 0
    while offset < end and len(header := os.pread(descriptor, _HEADER.size, offset)) == _HEADER.size:
        magic, text_size, body_size, checksum = _HEADER.unpack(header)
        start, stop = offset + _HEADER.size, offset + _HEADER.size + text_size + body_size
        if magic != _MAGIC:
            return
        is_intact = None
        for position in range(start, stop, BLOCK_BYTES):
            block = os.pread(descriptor, min(BLOCK_BYTES + overlap, stop - position), position)
            if (edited := edit(block)) != block:
                is_intact = _checksum(descriptor, start, stop) == checksum if is_intact is None else is_intact
                os.pwrite(descriptor, edited, position)
        if is_intact:
            os.pwrite(descriptor, _HEADER.pack(magic, text_size, body_size, _checksum(descriptor, start, stop)), offset)
        offset = stop


def _checksum(descriptor: int, start: int, stop: int) -> int:
    checksum = 0
    for position in range(start, stop, BLOCK_BYTES):
        checksum = zlib.crc32(os.pread(descriptor, min(BLOCK_BYTES, stop - position), position), checksum)
    return checksum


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
