"""Redacts and serializes a record with large content in bounded memory. The result reads as any other record."""

import binascii
import codecs
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, pairwise
from typing import Any, cast

from otel_agent_replay._agent.recorder import items, long_streams
from otel_agent_replay._agent.recorder.items import ItemBuffer
from otel_agent_replay.model import values
from otel_agent_replay.model.blob import Blob, chunks_of
from otel_agent_replay.model.buffer import Buffer
from otel_agent_replay.model.records import Begin, End, Note, Notes
from otel_agent_replay.model.values import TAG
from otel_agent_replay.providers import aws_events, compression, wire
from otel_agent_replay.redact import compressed, encoded, steps, windows
from otel_agent_replay.redact.encoded import as_bytes, as_text
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.redact.steps import MAX_INFLATED_BYTES, WINDOW_BITS
from otel_agent_replay.spool import frames

# Content up to this size is redacted whole, which lets the rules follow the structure of JSON.
_WHOLE_BYTES = 2**20
# Binary content has no structure to follow, and needs the most memory to redact.
_WHOLE_BINARY_BYTES = 128 * 2**10
# Compression shrinks content at most a thousandfold.
_SURELY_SMALL_BYTES = _WHOLE_BYTES // 1000
_NOT_ASCII = bytes(range(128, 256))

ReadChunks = Callable[[], Iterator[bytes]]


def is_large(record: Begin | End, body: bytes | Buffer) -> bool:
    if len(body) <= _SURELY_SMALL_BYTES:
        return _has_large_items(record) or items.has_blob(_input_or_output(record))
    start = body[:4096] if isinstance(body, bytes) else next(body.chunks(0, 4096))
    encoding = _header(record, "content-encoding")
    is_long = len(body) > _whole_limit(start)
    if not (is_long or encoding or _is_compressed(start)):
        return False
    if aws_events.CONTENT_TYPE in _header(record, "content-type"):  # A model's event stream, which has its own rules.
        return False
    if is_long:
        return True
    try:
        return _is_longer(content_of(record, chunks_of(body)), _WHOLE_BYTES)
    except ValueError:
        return False


def serialize(redactor: Redactor, record: Begin | End, body: bytes | Buffer) -> tuple[Buffer, bytes | Buffer]:
    """Return the redacted record as JSON, and its redacted body. Raise ValueError if it cannot be redacted."""
    if len(body):
        record, body = _redact_http(redactor, record, body)
    elif record["type"] == "end" and _has_large_items(record):
        record = steps.redact_record(redactor, record | {"items": []}, b"")[0] | {"items": record["items"]}
    else:
        record = steps.redact_record(redactor, record, b"")[0]
    return _Serializer(redactor, record.get("output")).serialize(record), body


def serialize_note(redactor: Redactor, note: Note, pid: int) -> Buffer:
    """Return, as JSON, a redacted `notes` record that holds one read whose value is a blob."""
    source, site, blob = note.source, note.site, note.value

    def redact_window(window: bytes) -> bytes:
        value = values.encode(window if b"\0" in window else as_text(window))
        _, clean = steps.redact_note(redactor, source, site, value)
        return as_bytes(clean) if isinstance(clean, str) else values.decode(clean)

    clean_site, _ = steps.redact_note(redactor, source, site, None)
    content = _redact(redactor, blob.chunks, redact_window)
    redacted = [note.run] if content or clean_site != site else []
    empty_note = note._replace(site=clean_site, value=None)
    record: Notes = {"type": "notes", "pid": pid, "redacted": redacted, "notes": [empty_note]}
    before_value = frames.to_json(record).removesuffix("null]]}").encode()
    return Buffer().extend(chain([before_value], _as_json(content or blob.chunks(), blob.is_text), [b"]]}"]))


def redact_blob(redactor: Redactor, blob: Blob) -> Iterator[bytes]:
    """Yield a blob, redacted, as JSON. Raise ValueError if it cannot be redacted."""
    return _as_json(_redact(redactor, blob.chunks, redactor.data) or blob.chunks(), blob.is_text)


def content_of(record: Begin | End, body: Iterator[bytes]) -> Iterator[bytes]:
    """Yield a body, decompressed. Raise ValueError where the rest cannot be decoded."""
    return _inflate(_decode(body, _header(record, "content-encoding")))


def without_content(record: Begin | End, reason: str) -> Begin | End:
    """Return what is left of a record whose large content cannot be stored."""
    rest: dict[str, Any] = {**record, "missing": reason}
    for key, value in rest.items():
        if key in ("cuts", "items"):
            rest[key] = []
        elif items.has_blob(value):
            rest[key] = {name: "" if type(field) is Blob else field for name, field in value.items()}
    return cast(Begin | End, rest)


def _has_large_items(record: Begin | End) -> bool:
    return isinstance(record.get("items"), ItemBuffer)


def _input_or_output(record: Begin | End) -> Any:
    return record.get("input") or record.get("output")


def _header(record: Begin | End, name: str) -> str:
    headers = (_input_or_output(record) or {}).get("headers", ())
    value: str = headers.get(name, "") if isinstance(headers, dict) else wire.header(headers, name)
    return value.strip().lower()


def _redact_http(redactor: Redactor, record: Begin | End, body: bytes | Buffer) -> tuple[Begin | End, bytes | Buffer]:
    encoding = _header(record, "content-encoding")
    start = next(chunks_of(body, 0, _SURELY_SMALL_BYTES)).rstrip(_NOT_ASCII)
    if start and steps.decode_body(redactor, start, encoding) is start:
        encoding = ""
    clean = _redact(redactor, lambda: _decode(chunks_of(body), encoding), redactor.data)
    if record["type"] == "begin":
        record = steps.redact_record(redactor, record, b"")[0]
    else:
        record = steps.redact_record(redactor, record | {"cuts": []}, b"")[0] | {"cuts": record["cuts"]}
    if clean is None:
        return record, body
    is_decoded = encoding not in ("", "identity", *WINDOW_BITS)
    content = Buffer().extend(_compress(clean, WINDOW_BITS[encoding]) if encoding in WINDOW_BITS else clean)
    if record["type"] == "begin":
        request = steps.without_encoding(record["input"]) if is_decoded else record["input"]
        return record | {"input": request, "redacted": True}, content
    headers = steps.headers_of_new_body(record["output"]["headers"], len(body), len(content), is_decoded=is_decoded)
    ends = [end for end in accumulate(record["cuts"][:-1]) if end < len(content)]
    cuts = [end - start for start, end in pairwise([0, *ends, len(content)])]
    return record | {"output": record["output"] | {"headers": headers}, "cuts": cuts, "redacted": True}, content


def _redact(redactor: Redactor, read: ReadChunks, redact_window: windows.Redact) -> Iterator[bytes] | None:
    """Return the redacted content, or None if it needs no change. A compressed file is redacted inside."""
    first = next(_inflate(read()), b"")
    start = first.lstrip(b" \t\r\n" + codecs.BOM_UTF8)[:1]
    # A user's rules name fields of JSON, or would hit its numbers and keys if it were read as plain text.
    needs_structure = start in (b"{", b"[") and bool(redactor.policy.has_custom_rules or redactor.policy.personal)
    is_whole = needs_structure or not _is_longer(_inflate(read()), _whole_limit(first))

    def segments() -> Iterable[bytes]:
        return [b"".join(_inflate(read()))] if is_whole else windows.text_segments(_inflate(read()))

    clean = windows.redact(segments, redact_window)
    if not is_whole:
        content = Buffer().extend(clean) if clean else None
        long_streams.check(content.chunks if content else lambda: _inflate(read()), redactor.data)
        clean = content.chunks() if content else None
    return compressed.Stream(read()).compress(clean) if clean and _is_compressed(next(read(), b"")) else clean


def _is_compressed(first_chunk: bytes) -> bool:
    return compressed.starts_at(first_chunk) and not encoded.is_text(first_chunk)


def _whole_limit(first_chunk: bytes) -> int:
    return _WHOLE_BINARY_BYTES if 0 in first_chunk else _WHOLE_BYTES


def _is_longer(chunks: Iterable[bytes], limit: int) -> bool:
    return any(size > limit for size in accumulate(map(len, chunks)))


def _decode(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """Undo a content encoding. The first chunk is long enough to detect a format from."""
    size, pending = 0, b""
    for chunk in compression.decompress_chunks(chunks, encoding):
        size += len(chunk)
        if size > MAX_INFLATED_BYTES:
            raise ValueError(f"its content inflates to over {MAX_INFLATED_BYTES // 2**20} MiB")
        pending += chunk
        if len(pending) >= _SURELY_SMALL_BYTES:
            yield pending
            pending = b""
    yield pending


def _inflate(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Return the content of a gzip or zlib file, or else the chunks unchanged."""
    first = next(chunks, b"")
    if not _is_compressed(first):
        return chain([first], chunks)
    stream = compressed.Stream(chain([first], chunks))
    return _decode(chain(stream.content(), stream.rest()), "")


def _compress(chunks: Iterable[bytes], window_bits: int) -> Iterator[bytes]:
    compressor = zlib.compressobj(wbits=window_bits)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


class _Serializer:
    """Serializes a record whose small fields are already redacted, and redacts its blobs and items on the way."""

    def __init__(self, redactor: Redactor, output: Any) -> None:
        self._redactor, self._output = redactor, output
        self._is_redacted = False

    def serialize(self, record: Begin | End) -> Buffer:
        self._is_redacted = record.pop("redacted", False)
        text = Buffer().extend(_without_suffix(self._serialize_value(record), b"}"))
        text.append(b',"redacted":true}' if self._is_redacted else b"}")
        return text

    def _serialize_value(self, value: Any) -> Iterator[bytes]:
        marker = os.urandom(16).hex()
        large_fields: list[Blob | ItemBuffer] = []

        def substitute(field: Blob | ItemBuffer) -> str:
            large_fields.append(field)
            return marker

        text = json.dumps(value, separators=(",", ":"), default=substitute)
        first, *rest = text.encode().split(f'"{marker}"'.encode())
        yield first
        for field, following in zip(large_fields, rest, strict=True):
            yield from self._serialize_blob(field) if isinstance(field, Blob) else self._serialize_items(field)
            yield following

    def _serialize_blob(self, blob: Blob) -> Iterator[bytes]:
        clean = _redact(self._redactor, blob.chunks, self._redactor.data)
        self._is_redacted |= clean is not None
        return _as_json(clean or blob.chunks(), blob.is_text)

    def _serialize_items(self, item_buffer: ItemBuffer) -> Iterator[bytes]:
        redact = self._redactor.data
        if any(redact(before + after) != redact(before) + redact(after) for before, after in item_buffer.boundaries):
            raise ValueError("a secret lies across two large pieces of its stream")
        yield b"["
        yield from _without_suffix(chain.from_iterable(map(self._serialize_part, item_buffer.parts)), b",\n")
        yield b"]"

    def _serialize_part(self, part: dict[str, Any] | Blob) -> Iterator[bytes]:
        if isinstance(part, Blob):
            clean = windows.redact(lambda: windows.line_segments(part.chunks()), self._redact_lines)
            self._is_redacted |= clean is not None
            yield from clean or part.chunks()
        else:
            [item] = steps.redact_items(self._redactor, [part])
            self._is_redacted |= item != part
            yield from self._serialize_value(item)
            yield b",\n"

    def _redact_lines(self, lines: bytes) -> bytes:
        clean = steps.redact_items(self._redactor, original := items.from_lines(lines), self._output)
        return lines if clean == original else b"".join(map(items.to_line, clean))


def _as_json(chunks: Iterable[bytes], is_text: bool) -> Iterator[bytes]:
    """Yield the JSON that `values.encode` would give for this `str` or `bytes`."""
    if is_text:
        yield b'"'
        for text in codecs.iterdecode(chunks, "utf-8", "surrogateescape"):
            yield frames.to_json(text)[1:-1].encode()
        yield b'"'
        return
    yield f'{{"{TAG}":"bytes","value":"'.encode()
    pending = b""
    for chunk in chunks:
        pending += chunk
        whole_groups = len(pending) - len(pending) % 3
        yield binascii.b2a_base64(pending[:whole_groups], newline=False)
        pending = pending[whole_groups:]
    yield binascii.b2a_base64(pending, newline=False) + b'"}'


def _without_suffix(chunks: Iterable[bytes], suffix: bytes) -> Iterator[bytes]:
    pending = b""
    for chunk in chunks:
        pending += chunk
        yield pending[: -len(suffix)]
        pending = pending[-len(suffix) :]
    yield pending.removesuffix(suffix)
