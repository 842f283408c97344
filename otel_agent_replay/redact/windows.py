"""Redacts a stream one window at a time, since the rules need up to thirty times their input in memory.

A window ends only where the text after it is redacted the same with and without the window before it. So no secret is
cut in two, whatever the rules are.
"""

from collections.abc import Callable, Iterable, Iterator

_SEGMENT_BYTES = 16 * 2**10
_WINDOW_BYTES = 128 * 2**10
_MAX_SEGMENTS_PAST_A_WINDOW = 40
# The ends of an event, a line, a JSON string and a word.
_SEPARATORS = (b"\n\n", b"\r\n\r\n", b"\n", b'",', b" ", b",")
BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_"

Redact = Callable[[bytes], bytes]


def redact(segments: Callable[[], Iterable[bytes]], redact_window: Redact) -> Iterator[bytes] | None:
    """Return the redacted stream, or None if it needs no change. Raise ValueError if it cannot be cut safely."""
    is_unchanged = is_clean(segments(), redact_window)
    return None if is_unchanged else (clean for _, clean in _windows(segments(), redact_window))


def is_clean(segments: Iterable[bytes], redact_window: Redact) -> bool:
    # All of it is read: a secret that only a later window reveals is then redacted in earlier ones too.
    return not sum(clean != window for window, clean in _windows(segments, redact_window))


def _windows(segments: Iterable[bytes], redact_window: Redact) -> Iterator[tuple[bytes, bytes]]:
    """Yield each window with its redacted form."""
    window, failed_cuts = b"", 0
    for segment in segments:
        if len(window) >= _WINDOW_BYTES:
            both = window + segment
            together = redact_window(both)
            following = segment if together == both else redact_window(segment)
            if together.endswith(following):
                yield window, together.removesuffix(following)
                window, failed_cuts = b"", 0
            elif failed_cuts < _MAX_SEGMENTS_PAST_A_WINDOW:
                failed_cuts += 1
            else:
                raise ValueError("a sensitive value is too long to redact")
        window += segment
    yield window, redact_window(window)


def line_segments(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the same bytes, cut only at the ends of lines."""
    pending = bytearray()
    for chunk in chunks:
        whole_lines, newline, rest = chunk.rpartition(b"\n")
        if newline:
            yield b"".join((pending, whole_lines, newline))
            pending.clear()
        pending += rest
    if pending:
        yield bytes(pending)


def text_segments(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the same bytes in segments of a bounded size, each ending at a separator if possible."""
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        while len(pending) > _SEGMENT_BYTES:
            end = _end_of_segment(pending)
            yield bytes(pending[:end])
            del pending[:end]
    if pending:
        yield bytes(pending)


def _end_of_segment(data: bytearray) -> int:
    for separator in _SEPARATORS:
        if (offset := data.rfind(separator, _SEGMENT_BYTES // 2, _SEGMENT_BYTES)) >= 0:
            return offset + len(separator)
    # A long run of base64 is cut at multiples of four from its start, so that each part can be decoded.
    end = len(data[:_SEGMENT_BYTES].rstrip(BASE64)) or _SEGMENT_BYTES
    character_starts = (offset for offset in range(end, max(end - 4, 0), -1) if data[offset] & 0xC0 != 0x80)
    return next(character_starts, end)  # Never inside a UTF-8 character.
