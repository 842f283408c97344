"""Everything in a spooled frame in which a secret could be found: its bytes, and what they decode to."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from otel_agent_replay._agent.recorder import large_records, long_streams
from otel_agent_replay.model.buffer import BLOCK_BYTES
from otel_agent_replay.redact import compressed, encoded
from otel_agent_replay.redact.redactor import DELTA_FIELDS
from otel_agent_replay.spool.frames import StoredFrame

# Enough for the longest secret that is remembered.
_OVERLAP_BYTES = 8 * 2**10
_MAX_DEPTH = 3
# A piece of a streamed or a printed text.
_PIECE = re.compile(rb'"(?:(?:%b|data|stdout)": ?|stdout","",)"((?>[^"\\]++|\\.)*+)"' % "|".join(DELTA_FIELDS).encode())


def of(frame: StoredFrame) -> Iterator[bytes]:
    """Yield the contents in blocks of a bounded size, which overlap."""
    yield from _contents(frame.text)
    if not frame.body_size:
        return
    yield from _contents(frame.body)
    text = b"".join(frame.text())
    if b"content-encoding" in text.lower() or compressed.starts_at(next(frame.body())):
        with suppress(ValueError):
            record = json.loads(text)
            yield from _contents(lambda: large_records.content_of(record, frame.body()))


def _contents(read: large_records.ReadChunks) -> Iterator[bytes]:
    size = 0
    for block in _blocks(read()):
        size += len(block)
        yield from _decoded(block, 0)
    for stream in long_streams.find(read) if size > BLOCK_BYTES else ():
        yield from _blocks(stream.content())


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    block = b""
    for chunk in chunks:
        yield (block := block[-_OVERLAP_BYTES:] + chunk)


def _decoded(block: bytes, depth: int) -> Iterator[bytes]:
    yield block
    if len(pieces := _PIECE.findall(block)) > 1:
        yield b"".join(pieces)
    if b'"items":["' in block:
        yield block.replace(b'","', b"")
    if b"\0" in block or b"\\u0000" in block:  # UTF-16
        yield block.replace(b"\0", b"").replace(b"\\u0000", b"")
    text = long_streams.unescape(block).decode("latin-1")
    for found in (*encoded.find(text), *encoded.find_base85(text)) if depth < _MAX_DEPTH else ():
        start = compressed.find(found.data)
        for inner in [found.data] if start < 0 else _blocks(compressed.Stream([found.data[start:]]).content()):
            yield from _decoded(inner, depth + 1)
