"""Content in one of the `stream_formats`. It is searched in bounded time and memory, however far it inflates."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.redact import stream_formats, windows

_ZLIB_MAGIC = lazy_regex.pattern(stream_formats.ZLIB_MAGIC)
# Literals to which a search can skip: the starts of gzip, bzip2 and xz.
_LITERALS = (stream_formats.GZIP_MAGIC, b"BZh", b"\xfd7zXZ")
_UTF16_TEXT = lazy_regex.pattern(rb"\0(?:[\t-~]\0){7}")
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
    """A stream, which may be cut short, damaged, or followed by other data."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._pending = b""
        self._fill()
        self._start, self._format = self._pending[:_INPUT_BYTES], stream_formats.identify(self._pending)
        self.header = self._format.header(self._start) if self._format else b""
        self.is_complete = False

    def _fill(self) -> bool:
        while len(self._pending) < _INPUT_BYTES and (chunk := next(self._chunks, None)) is not None:
            self._pending += chunk
        return bool(self._pending)

    def content(self) -> Iterator[bytes]:
        """Yield the content of all members, as far as it can be read."""
        while self._fill() and self._format and stream_formats.identify(self._pending) is self._format:
            self._pending, self.is_complete = self._pending[len(self._format.header(self._pending)) :], False
            decoder = self._format.decoder()
            while not decoder.eof:
                if decoder.needs_input and not self._fill():
                    self._pending, self.is_complete = decoder.unused_data, self._format.is_open_ended
                    return
                data = self._pending if decoder.needs_input else b""
                try:
                    output = decoder.decompress(data, _OUTPUT_BYTES)
                except OSError:
                    return
                self._pending = b""
                yield output
            self._pending = decoder.unused_data
            self._fill()
            self._pending, self.is_complete = self._pending[self._format.trailer_size :], True

    def rest(self) -> Iterator[bytes]:
        """Yield what follows the stream or its readable part, once its content has been read."""
        yield self._pending
        yield from self._chunks

    def compress(self, content: Iterable[bytes]) -> Iterator[bytes]:
        """Compress other content with this stream's header and level, as the program that made it would."""
        assert self._format is not None
        return self._format.encode(self._start, content)


def _slices(data: bytes) -> Iterator[bytes]:
    return (data[start : start + _INPUT_BYTES] for start in range(0, len(data), _INPUT_BYTES))


def starts_at(data: bytes, offset: int = 0) -> bool:
    if not (format := stream_formats.identify(data, offset)):
        return False
    if not (header := format.header(start := data[offset : offset + _PROBE_BYTES])):
        return True  # Its magic is too long to occur by chance.
    with suppress(OSError):
        return bool(format.decoder().decompress(start[len(header) :], _PROBE_BYTES))
    return False


def find(data: bytes, *, anywhere: bool = False) -> int:
    """Return the offset of a stream in binary data, or -1."""
    if starts_at(data):
        return 0
    for literal in _LITERALS:
        if (offset := data.find(literal)) >= 0 and starts_at(data, offset):
            return offset
    for match in _ZLIB_MAGIC.finditer(data, 0, len(data) if anywhere else _MAX_ZLIB_OFFSET):
        if starts_at(data, match.start()):
            return match.start()
    return text.start() if anywhere and (text := _UTF16_TEXT.search(data)) else -1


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
