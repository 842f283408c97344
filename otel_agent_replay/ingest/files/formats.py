"""Detection of a file's compression, framing and format, and the reader of protobuf."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import IO, Any

from google.protobuf.message import DecodeError

from otel_agent_replay.ingest.decoding import compression, wire
from otel_agent_replay.ingest.decoding.from_protobuf import members
from otel_agent_replay.ingest.decoding.signals import LOGS, MAX_MESSAGE_BYTES, TOO_LONG, TRACES, Signal
from otel_agent_replay.ingest.decoding.wire import FIXED64, MEMBERS, RESOURCES, tag
from otel_agent_replay.ingest.files import parquet, unrecognized
from otel_agent_replay.ingest.files.json_documents import JsonDocuments
from otel_agent_replay.ingest.files.results import Ignored, ReadError, ReadResult, Request, Unrecognized
from otel_agent_replay.store.export import LOGS_FIELD

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
# The Collector's file exporter: four bytes of length, and then protobuf, JSON or zstd.
_FRAMED = re.compile(rb"[\0-\x08]...[\n{\x28]", re.DOTALL)
_CONTROL = re.compile(rb"[\1-\x08\x12]")
_MAX_LAYERS = 4
# A frame's length without its leading NULs, and then zstd, or a resource and the tag of its first field.
_FRAME_START = re.compile(
    rb"(?!\n[\x80-\xff]+[^\n]\n).{1,4}?(?=\x28\xb5\x2f\xfd|\n[\x80-\xff]{0,4}[^\n][\n\x12])", re.DOTALL
)
# `otr export` puts a run's logs, as a whole request, in a field of their own after the spans.
_EXPORTED_LOGS = tag(LOGS_FIELD)


class _PeekableStream(io.RawIOBase):
    """A stream with a readable `head`. After an error it ends, so that the data before that is still read."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._read = getattr(stream, "read1", stream.read) if isinstance(stream, io.IOBase) else stream.read
        self.error: Exception | None = None
        self.offset = 0
        self.head = b""
        self._fill_head()

    def skip_padding(self) -> None:
        """Skip the NULs that log rotation leaves at the start, but for those that begin a frame's length."""
        if not self.head.startswith(bytes(4)):
            return
        while self.head.startswith(b"\0"):
            self.head = self.head.lstrip(b"\0")
            self._fill_head()
        if (frame := _FRAME_START.match(self.head)) and _CONTROL.search(self.head):
            self.head = bytes(4 - frame.end()) + self.head

    def _fill_head(self) -> None:
        while len(self.head) < 4096 and (more := self._next(2**14)):
            self.head += more

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self.head[: len(buffer)] or self._next(len(buffer))
        self.head = self.head[len(buffer) :]
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def _next(self, size: int) -> bytes:
        try:
            chunk: bytes = b"" if self.error else self._read(min(size, 2**14))
        except compression.ERRORS as error:
            self.error, chunk = error, b""
        self.offset += len(chunk)
        return chunk


def read(stream: IO[bytes], layers: int = 0) -> Iterator[ReadResult]:
    """Yield the results of reading a file in any supported format, or only `Unrecognized`."""
    source = _PeekableStream(stream)
    source.skip_padding()
    head, buffered, start = source.head, io.BufferedReader(source), source.offset - len(source.head)
    results: Iterable[ReadResult]
    compression_name = next((name for magic, name in _COMPRESSIONS.items() if head.startswith(magic)), None)
    if layers > _MAX_LAYERS:
        results = [ReadError("offset 0", f"it is packed more than {_MAX_LAYERS} times over")]
    elif compression_name:
        results = read(compression.OPENERS[compression_name](buffered), layers + 1)
    elif head.startswith(parquet.MAGIC):
        is_plain_file = not layers and stream.seekable()  # Parquet is read from its end.
        results = parquet.read(stream) if is_plain_file else [Unrecognized("Parquet, which must be a plain file")]
    elif _FRAMED.match(head):
        results = _read_frames(buffered, layers, start)
    elif head.startswith(b"\n") and b"\x12" in head:  # The tags of a resource and of a scope. No text has the second.
        results = _read_protobuf(buffered, start)
    else:
        results = JsonDocuments(buffered).results()
    result = None
    for result in results:
        yield result
    if source.error:
        location = f"offset {source.offset}{' after decompression' if layers else ''}"
        yield ReadError(location, f"nothing can be read from here on: {source.error}")
    elif result is None:
        yield unrecognized.describe(head[:4096])


def _read_frames(source: IO[bytes], layers: int, start: int) -> Iterator[ReadResult]:
    offset = start
    while prefix := source.read(4):
        location, size = f"offset {offset}", int.from_bytes(prefix)
        if size > MAX_MESSAGE_BYTES:
            yield ReadError(location, TOO_LONG)
            return
        message = _read_up_to(source, size)
        recognized = not size
        for result in read(io.BytesIO(message), layers + 1):
            if not isinstance(result, Unrecognized):
                recognized = True
                yield result if isinstance(result, Ignored) else replace(result, location=location)
        if not recognized and offset == start:
            return  # Some other binary file, which only began like this.
        if len(prefix) < 4 or len(message) < size:
            yield ReadError(location, "the message is cut short")
        elif not recognized:
            yield ReadError(location, "the message is not OTLP")
        offset += 4 + size


def _read_protobuf(source: IO[bytes], offset: int) -> Iterator[ReadResult]:
    """Read one or more concatenated OTLP protobuf requests, a resource at a time."""
    while prefix := _varint_bytes(source):
        location = f"offset {offset}"
        prefix += _varint_bytes(source)
        try:
            key, after = wire.varint(prefix, 0)
            size = wire.varint(prefix, after)[0]
        except DecodeError:
            key = size = 0
        offset += len(prefix)
        if key == _EXPORTED_LOGS:
            continue
        if key != RESOURCES or size > MAX_MESSAGE_BYTES:
            yield ReadError(location, TOO_LONG if key == RESOURCES else "from here on it is not OTLP protobuf")
            return
        body = _read_up_to(source, size, prefix)
        is_truncated = len(body) < len(prefix) + size
        if is_truncated:
            body = bytearray(wire.field(RESOURCES, _complete_records(memoryview(body)[len(prefix) :])))
        try:
            signal = _detect_signal(next(members(memoryview(body), RESOURCES)))
            yield Request(signal, body, location) if signal else Ignored()
        except DecodeError as error:
            yield ReadError(location, f"it is not valid OTLP protobuf: {error}")
        if is_truncated:
            yield ReadError(location, "the message is cut short")
        offset += size


def _read_up_to(source: IO[bytes], size: int, prefix: bytes = b"") -> bytearray:
    """Return `prefix` and at most `size` more bytes. A damaged length may be huge, so nothing is preallocated."""
    data = bytearray(prefix)
    while size and (chunk := source.read(min(size, 2**20))):
        data += chunk
        size -= len(chunk)
    return data


def _varint_bytes(source: IO[bytes]) -> bytes:
    raw = source.read(1)
    while raw and raw[-1] >= 0x80 and len(raw) < 10 and (more := source.read(1)):
        raw += more
    return raw


def _detect_signal(resource_group: memoryview) -> Signal | None:
    """Tell traces from logs by the fields of their records, since the groups are alike. None means neither."""
    signal = None
    for record in islice((record for scope_group in members(resource_group) for record in members(scope_group)), 100):
        with suppress(DecodeError):
            sizes = {key: len(content) for key, content, _ in islice(wire.fields(record), 100)}
            if tag(7, FIXED64) in sizes or tag(8, FIXED64) in sizes:
                return TRACES  # It has a start or an end time.
            if tag(1) not in sizes and tag(2) not in sizes:
                signal = signal or LOGS  # Neither a span's ids nor a metric's name.
            elif sizes.get(tag(1)) == 16 and sizes.get(tag(2)) == 8:
                signal = TRACES
    return signal


def _complete_records(group: memoryview, is_resource_group: bool = True) -> bytes:
    """Return a truncated group up to its last complete record."""
    end = 0
    with suppress(DecodeError):
        for _, _, whole in wire.fields(group):
            end += len(whole)
    with suppress(DecodeError):
        if is_resource_group and group[end : end + 1] == bytes([MEMBERS]):
            last_scope = _complete_records(group[wire.varint(group, end + 1)[1] :], is_resource_group=False)
            return bytes(group[:end]) + wire.field(MEMBERS, last_scope)
    return bytes(group[:end])
