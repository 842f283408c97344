"""A large text or bytes field of a step, which the recorder reads in chunks and never copies whole."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass

from otel_agent_replay.model.buffer import BLOCK_BYTES, MEMORY_BYTES, Buffer

# The most bytes that are recorded of a command's input or output, or of the items of one stream.
OUTPUT_LIMIT = 64 * 2**20

Source = str | bytes | bytearray | memoryview | Buffer


def chunks_of(source: Source, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    if isinstance(source, Buffer):
        yield from source.chunks(start, end)
        return
    end = len(source) if end is None else end
    for offset in range(start, end, BLOCK_BYTES):
        chunk = source[offset : min(offset + BLOCK_BYTES, end)]
        yield chunk.encode(errors="surrogateescape") if isinstance(chunk, str) else bytes(chunk)


@dataclass(slots=True)
class Blob:
    """A range of a large text or bytes value. It is serialized as the plain `str` or `bytes` would be."""

    source: Source
    is_text: bool
    start: int = 0
    end: int | None = None

    def __len__(self) -> int:
        return (len(self.source) if self.end is None else self.end) - self.start

    def chunks(self) -> Iterator[bytes]:
        return chunks_of(self.source, self.start, self.end)

    def whole(self) -> str | bytes:
        data = b"".join(self.chunks())
        return data.decode(errors="surrogateescape") if self.is_text else data


def text_or_bytes(source: bytes | Buffer) -> str | bytes | Blob:
    """Return a step's field: text if the source is valid UTF-8, and otherwise bytes."""
    try:
        if len(source) <= MEMORY_BYTES:
            return bytes(source).decode()
        for _ in codecs.iterdecode(chunks_of(source), "utf-8"):
            pass
    except (UnicodeDecodeError, OSError):  # The recorder meets a disk error again, and reports it.
        return field(source, is_text=False)
    return field(source, is_text=True)


def field(source: Source, *, is_text: bool) -> str | bytes | Blob:
    """Return the value to put in a step: a blob if it is large, and otherwise a plain `str` or `bytes`."""
    if len(source) > MEMORY_BYTES:
        return Blob(source, is_text)
    if isinstance(source, str):
        return source
    return bytes(source).decode(errors="surrogateescape") if is_text else bytes(source)
