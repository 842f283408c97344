"""Searches the encoded, compressed streams in large content. A later window of one cannot be decoded on its own."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from otel_agent_replay.model.buffer import Buffer
from otel_agent_replay.redact import compressed, encoded, windows

_ESCAPES = {b"\\r": b"", b"\\n": b"\n", b"\\/": b"/", b"%2B": b"+", b"%2F": b"/"}


def check(read: Callable[[], Iterable[bytes]], redact_window: windows.Redact) -> None:
    """Raise ValueError if one of the streams holds a secret."""
    for stream in find(read):
        if not windows.is_clean(windows.text_segments(stream.content()), compressed.budgeted(redact_window)):
            raise ValueError("a secret lies in compressed text that is too long to redact")


def find(read: Callable[[], Iterable[bytes]]) -> Iterator[compressed.Stream]:
    """Yield each stream that may continue past its segment."""
    content, offset = None, 0
    for segment in windows.text_segments(_unescaped(read())):
        offset += len(segment)
        last_run = segment[len(segment.rstrip(windows.BASE64 + b"\r\n")) :].decode().rstrip()
        for found in encoded.find(last_run):
            if found.digits_end == len(last_run) and (start := compressed.find(found.data)) >= 0:
                content = content or Buffer().extend(_unescaped(read()))
                data = _decoded(found.codec, chain([found.digits[found.skipped :].encode()], content.chunks(offset)))
                yield compressed.Stream(chain([next(data)[start:]], data))


def unescape(data: bytes) -> bytes:
    """Undo the escapes that JSON or a URL may put in encoded text."""
    for escape, character in _ESCAPES.items():
        data = data.replace(escape, character)
    return data


def _unescaped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending = b""
    for chunk in chunks:
        pending = unescape(pending + chunk)
        yield pending[:-2]
        pending = pending[-2:]
    yield pending


def _decoded(codec: encoded.Codec, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Decode as far as the digits go."""
    pending = b""
    for chunk in chunks:
        compressed.allow_for(len(chunk))
        chunk = b"".join(chunk.split()).translate(encoded.FROM_URL_SAFE)
        rest = chunk.lstrip(codec.digits)
        pending += chunk[: len(chunk) - len(rest)]
        if rest:
            break
        whole_groups = len(pending) - len(pending) % codec.group
        yield next(codec.decodings(pending[:whole_groups]))
        pending = pending[whole_groups:]
    yield next(codec.decodings(pending))
