"""Detection of a file's compression, framing and format, and readers for protobuf and JSON."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import IO, Any

from google.protobuf.message import DecodeError

from otel_agent_replay.ingest.decoding import compression, from_json, wire
from otel_agent_replay.ingest.decoding.from_protobuf import members
from otel_agent_replay.ingest.decoding.json_stream import JsonStream, NotJson
from otel_agent_replay.ingest.decoding.signals import LOGS, MAX_MESSAGE_BYTES, TOO_LONG, TRACES, Signal
from otel_agent_replay.ingest.decoding.wire import FIXED64, MEMBERS, RESOURCES, tag
from otel_agent_replay.ingest.files import console, jaeger
from otel_agent_replay.ingest.files.results import Ignored, ReadError, ReadResult, Request, to_result
from otel_agent_replay.store.export import LOGS_FIELD

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
# The Collector's file exporter: four bytes of length, and then protobuf, JSON or zstd.
_FRAMED = re.compile(rb"(?>\0\0\0\0)*+[\0-\x08]...[\n{\x28]", re.DOTALL)
_MAX_LAYERS = 4


# `otr export` puts a run's logs, as a whole request, in a field of their own after the spans.
_EXPORTED_LOGS = tag(LOGS_FIELD)


# A line that opens a document, or the console exporter's object after output that did not end its line.
_DOCUMENT = re.compile(r'(?<=\n)[{\[]|\{\r?\n +"(?:name|body)":|\{ ?"resource_?(?:[sS]pans|[lL]ogs)"')
_WRAPPERS = ("data", "trace", "result")  # Used by Jaeger, Tempo and Jaeger's API v3.
_MAX_WRAPPING = 8
_MAX_FOREIGN_TEXTS = 100


class _PeekableStream(io.RawIOBase):
    """A stream with a readable `head`. After an error it ends, so that the data before that is still read."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._read = getattr(stream, "read1", stream.read) if isinstance(stream, io.IOBase) else stream.read
        self.error: Exception | None = None
        self.offset = 0
        self.head = b""
        while len(self.head) < 4096 and (more := self._next(4096)):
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
    """Yield the results of reading a file in any supported format, or nothing if it is not telemetry."""
    source = _PeekableStream(stream)
    head, buffered = source.head, io.BufferedReader(source)
    compression_name = next((name for magic, name in _COMPRESSIONS.items() if head.startswith(magic)), None)
    if layers > _MAX_LAYERS:
        yield ReadError("offset 0", f"it is packed more than {_MAX_LAYERS} times over")
    elif compression_name:
        yield from read(compression.OPENERS[compression_name](buffered), layers + 1)
    elif _FRAMED.match(head):
        yield from _read_frames(buffered, layers)
    elif head.startswith(b"\n") and b"\x12" in head:  # The tags of a resource and of a scope. No text has the second.
        yield from _read_protobuf(buffered)
    else:
        yield from _read_json(buffered)
    if source.error:
        location = f"offset {source.offset}{' after decompression' if layers else ''}"
        yield ReadError(location, f"nothing can be read from here on: {source.error}")


def _read_frames(source: IO[bytes], layers: int) -> Iterator[ReadResult]:
    offset = 0
    while prefix := source.read(4):
        location, size = f"offset {offset}", int.from_bytes(prefix)
        if size > MAX_MESSAGE_BYTES:
            yield ReadError(location, TOO_LONG)
            return
        message = _read_up_to(source, size)
        recognized = not size
        for result in read(io.BytesIO(message), layers + 1):
            recognized = True
            yield result if isinstance(result, Ignored) else replace(result, location=location)
        if not recognized and not offset:
            return  # Some other binary file, which only began like this.
        if len(prefix) < 4 or len(message) < size:
            yield ReadError(location, "the message is cut short")
        elif not recognized:
            yield ReadError(location, "the message is not OTLP")
        offset += 4 + size


def _read_protobuf(source: IO[bytes]) -> Iterator[ReadResult]:
    """Read one or more concatenated OTLP protobuf requests, a resource at a time."""
    offset = 0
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


def _read_json(source: IO[bytes]) -> Iterator[ReadResult]:
    """Read JSON documents: a single one, an array, one per line, or some mixed into a program's other output."""
    return _JsonReader(JsonStream(source)).results()


class _JsonReader:
    def __init__(self, stream: JsonStream) -> None:
        self._stream = stream
        self._in_telemetry = False  # Whether the current document is known to be telemetry.
        self._from_console = False

    def results(self) -> Iterator[ReadResult]:
        stream = self._stream
        foreign_text: list[ReadError] = []
        any_telemetry = False
        while stream.peek():
            start, self._in_telemetry = stream.position, False
            fault = ReadError(self._location(start), "it is not telemetry")
            try:
                yield from self._document(0)
            except NotJson as error:
                fault = self._recover(start, error)
                if self._in_telemetry:
                    yield fault
            if self._in_telemetry:
                any_telemetry = True
            elif len(foreign_text) < _MAX_FOREIGN_TEXTS:
                foreign_text.append(fault)
        # Other text is normal in a program's output, but among OTLP documents it indicates damage.
        if any_telemetry and not self._from_console:
            yield from foreign_text

    def _recover(self, start: int, error: NotJson) -> ReadError:
        stream = self._stream
        line = stream.line(error.position)
        stream.skip_to(_DOCUMENT, start + 1)
        if stream.position <= error.position:  # A truncated document ran on into the next.
            return ReadError(self._location(stream.position - 1), "it cannot be read as JSON: it is cut short")
        return ReadError(f"line {line}", f"it cannot be read as JSON: {error}")

    def _document(self, wrapping: int) -> Iterator[ReadResult]:
        stream = self._stream
        opening = stream.peek()
        if opening == "[" and wrapping < _MAX_WRAPPING:
            for _ in stream.items():
                yield from self._document(wrapping + 1)
        elif opening == "{" and wrapping < _MAX_WRAPPING:
            yield from self._object(wrapping)
        elif wrapping:
            stream.value()
        else:
            raise NotJson("expecting an object", stream.position)

    def _object(self, wrapping: int) -> Iterator[ReadResult]:
        stream = self._stream
        location = self._location(stream.position)
        fields: dict[str, Any] = {}
        for key in stream.members():
            if (signal := from_json.RESOURCE_KEYS.get(key)) and (key != "batches" or stream.peek() == "["):
                self._in_telemetry = True
                yield Ignored()  # Even if it is empty, the file is telemetry.
                yield from (to_result(signal, part, location) for part in from_json.read_resources(signal, stream))
            elif key in _WRAPPERS:
                yield from self._document(wrapping + 1)
            elif key == "spans" and stream.peek() == "[":
                self._in_telemetry |= "traceID" in fields
                fields[key] = []
                for _ in stream.items():
                    stream.peek()  # Skip white space, so that the location is the span's own line.
                    fields[key].append((self._location(stream.position), stream.value()))
            else:
                fields[key] = stream.value()
                if console.is_record(fields):
                    self._in_telemetry = self._from_console = True
        if console.is_record(fields):
            yield console.read(fields, location)
        elif jaeger.is_trace(fields):
            self._in_telemetry = True
            yield from jaeger.read(fields)

    def _location(self, position: int) -> str:
        return f"line {self._stream.line(position)}"
