"""Content that is compressed with gzip or zlib. It is searched in bounded time and memory, however far it inflates."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.redact import windows

GZIP_MAGIC = b"\x1f\x8b\x08"
_ZLIB_MAGIC = lazy_regex.pattern(rb"x[\x01^\x9c\xda]")
_HEADER = lazy_regex.pattern(rb"(?s)\x1f\x8b\x08.{7}|x[\x01^\x9c\xda]")
_HAS_CHECKSUM, _HAS_EXTRA, _HAS_NAME, _HAS_COMMENT = 2, 4, 8, 16
# By zlib's second byte, and by gzip's ninth.
_LEVELS = {0x01: 1, 0x5E: 5, 0xDA: 9, 4: 1, 2: 9}
# A zlib stream that starts later is part of a format of its own, such as PNG.
_MAX_ZLIB_OFFSET = 32
_PROBE_BYTES, _INPUT_BYTES, _OUTPUT_BYTES = 1024, 16 * 2**10, 64 * 2**10
_WHOLE_BYTES, MAX_EXPANDED_BYTES = 2**20, 16 * 2**20
# All that a process searches of inflated content is at most this much, and this many times what it was given.
_BURST_BYTES, _MAX_RATIO = 32 * 2**20, 64
# A window that repeats an earlier one is only inflated, which is this many times quicker.
_REPEAT_DISCOUNT = 8

_budget = _BURST_BYTES


class Stream:
    """A gzip or zlib stream, which may be cut short, damaged, or followed by other data."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._pending = b""
        self._fill()
        self.header = _header(self._pending)
        self.is_complete = False

    def _fill(self) -> bool:
        while len(self._pending) < _INPUT_BYTES and (chunk := next(self._chunks, None)) is not None:
            self._pending += chunk
        return bool(self._pending)

    def content(self) -> Iterator[bytes]:
        """Yield the content of all members, as far as it can be read."""
        while self._fill() and (header := _header(self._pending)):
            self._pending, self.is_complete = self._pending[len(header) :], False
            inflater = zlib.decompressobj(-zlib.MAX_WBITS)  # Without the checksum, which would hide damaged content.
            while not inflater.eof:
                has_input = self._fill()
                try:
                    output = inflater.decompress(self._pending, _OUTPUT_BYTES)
                except zlib.error:
                    return
                self._pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                if not (output or has_input):
                    return
                yield output
            self._fill()
            self._pending, self.is_complete = self._pending[8 if header.startswith(GZIP_MAGIC) else 4 :], True

    def rest(self) -> Iterator[bytes]:
        """Yield what follows the stream or its readable part, once its content has been read."""
        yield self._pending
        yield from self._chunks

    def compress(self, content: Iterable[bytes]) -> Iterator[bytes]:
        """Compress other content with this stream's header and level, as the program that made it would."""
        is_gzip = self.header.startswith(GZIP_MAGIC)
        level = _LEVELS.get(self.header[8 if is_gzip else 1], zlib.Z_DEFAULT_COMPRESSION)
        compressor = zlib.compressobj(level, wbits=-zlib.MAX_WBITS)
        update, checksum, size = (zlib.crc32, 0, 0) if is_gzip else (zlib.adler32, 1, 0)
        yield self.header
        for chunk in content:
            checksum, size = update(chunk, checksum), size + len(chunk)
            yield compressor.compress(chunk)
        yield compressor.flush()
        yield (checksum | (size % 2**32) << 32).to_bytes(8, "little") if is_gzip else checksum.to_bytes(4)


def _header(data: bytes) -> bytes:
    if not (match := _HEADER.match(data)):
        return b""
    end, flags = match.end(), data[3] if data.startswith(GZIP_MAGIC) else 0
    if flags & _HAS_EXTRA:
        end += 2 + int.from_bytes(data[end : end + 2], "little")
    for flag in (_HAS_NAME, _HAS_COMMENT):
        if flags & flag:
            end = data.find(b"\0", end) + 1 or len(data)
    return data[: end + (flags & _HAS_CHECKSUM)]


def _slices(data: bytes) -> Iterator[bytes]:
    return (data[start : start + _INPUT_BYTES] for start in range(0, len(data), _INPUT_BYTES))


def starts_at(data: bytes, offset: int = 0) -> bool:
    if _HEADER.match(data, offset):
        start = data[offset : offset + _PROBE_BYTES]
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        with suppress(zlib.error):
            return bool(inflater.decompress(start[len(_header(start)) :], _PROBE_BYTES))
    return False


def find(data: bytes, *, anywhere: bool = False) -> int:
    """Return the offset of a compressed stream in binary data, or -1."""
    if (offset := data.find(GZIP_MAGIC)) >= 0 and starts_at(data, offset):
        return offset
    for match in _ZLIB_MAGIC.finditer(data, 0, len(data) if anywhere else _MAX_ZLIB_OFFSET):
        if starts_at(data, match.start()):
            return match.start()
    return -1


def expand(data: bytes, limit: int = MAX_EXPANDED_BYTES) -> bytes:
    """Return what matters of a whole stream: its format, its content and what follows. Return other data as it is."""
    if not starts_at(data) or _is_longer(data, limit):
        return data
    stream = Stream(_slices(data))
    content = b"".join(stream.content())
    return b"\0".join([data[:1], stream.header[10:], content, b"".join(stream.rest())]) if stream.is_complete else data


def _is_longer(data: bytes, limit: int) -> bool:
    return any(size > limit for size in accumulate(map(len, Stream(_slices(data)).content())))


def allow_for(size: int) -> None:
    """Add to the budget for content of this size that did not itself come out of a compressed stream."""
    global _budget
    _budget = min(max(_budget, 0), _BURST_BYTES) + _MAX_RATIO * size


def budgeted(redact_window: windows.Redact) -> windows.Redact:
    """Return a function that redacts the windows of one stream, and raises ValueError once the budget is spent."""
    clean: set[int] = set()

    def redact_next(window: bytes) -> bytes:
        global _budget
        is_repeat = hash(window) in clean
        _budget -= len(window) // _REPEAT_DISCOUNT if is_repeat else len(window)
        if _budget < 0:
            raise ValueError("its content inflates too far to be searched for secrets")
        if is_repeat or (redacted := redact_window(window)) == window:
            clean.add(hash(window))
            return window
        return redacted

    return redact_next


def redact(data: bytes, redact_window: windows.Redact, whole_bytes: int = _WHOLE_BYTES) -> bytes:
    """Redact a stream's content, and what follows it. Raise ValueError if it cannot be searched."""
    stream, redact_window = Stream(_slices(data)), budgeted(redact_window)
    is_long = _is_longer(data, min(whole_bytes, _budget))

    def segments() -> Iterable[bytes]:
        nonlocal stream
        stream = Stream(_slices(data))
        return windows.text_segments(stream.content()) if is_long else [b"".join(stream.content())]

    content = windows.redact(segments, redact_window)
    clean = b"".join(stream.compress(content)) if content else None
    rest = b"".join(stream.rest())
    clean_rest = rest and redact_window(rest)
    if clean is None:
        return data if clean_rest == rest else data.removesuffix(rest) + clean_rest
    return clean + clean_rest
