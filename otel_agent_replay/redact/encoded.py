"""Text that is encoded as bytes, and text or compressed content that is encoded as base64, base32 or hexadecimal."""

import binascii
import math
import string
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model.values import TAG
from otel_agent_replay.redact import builtin_rules, compressed, edits, placeholders
from otel_agent_replay.redact.credentials import PLACEHOLDER

# Decoded data is searched if it has this many printable characters in a row, as an id or an image seldom does.
MIN_TEXT_LENGTH = 12
_CONTROL = lazy_regex.pattern(rb"[\0-\x08\x0e-\x1f]")
_LINE_BREAK = lazy_regex.pattern(r"\r?\n[ \t]*+")
_NEXT_LINE = lazy_regex.pattern(rf"{_LINE_BREAK.pattern}([A-Za-z0-9_+/-]++)")
# A line of such a width is wrapped even if only a shorter one follows it.
_USUAL_WIDTHS = (60, 64, 72, 76)
# The mean length of words that are worth checking together first.
_MAX_JOINED_LENGTH = 256
_WHITESPACE = " \t\r\n"
FROM_URL_SAFE, _TO_URL_SAFE = bytes.maketrans(b"-_", b"+/"), str.maketrans("+/", "-_")
_BASE32 = string.ascii_uppercase + "234567"
_FROM_BASE32 = bytes.maketrans((_BASE32 + _BASE32.lower()).encode(), 2 * b"0123456789abcdefghijklmnopqrstuv")
_BYTES = ("bytes", "bytearray", "memoryview")


def as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def bytes_in(value: Any) -> bytes | None:
    """Return the bytes that a typed JSON value encodes, or None if it encodes something else."""
    if type(value) is not dict or value.get(TAG) not in _BYTES or len(value) != 2:
        return None
    try:
        return binascii.a2b_base64(value["value"], strict_mode=True)
    except (KeyError, TypeError, ValueError):  # Someone else's JSON, which only shares the tag.
        return None


def with_bytes(value: dict[str, Any], data: bytes) -> dict[str, Any]:
    return {**value, "value": _to_base64(data)}


class _Runs:
    """Finds long runs of some characters. Bytes are mapped to two classes, so that `bytes.find` can skip to them."""

    def __init__(self, characters: str, min_length: int) -> None:
        classes = bytearray(b" " * 256)
        for byte in (characters + _WHITESPACE).encode():
            classes[byte] = ord("x")
        self._classes, self._shortest = bytes(classes), b"x" * min_length

    def are_in(self, data: bytes) -> bool:
        return data.translate(self._classes).find(self._shortest) >= 0

    def spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        classes, end = data.translate(self._classes), 0
        while (start := classes.find(self._shortest, end)) >= 0:
            end = classes.find(b" ", start) % (len(classes) + 1)
            yield start, end


_PRINTABLE = _Runs(string.digits + string.ascii_letters + string.punctuation, MIN_TEXT_LENGTH)


class Codec:
    def __init__(
        self, name: str, digits: str, bits: int, decode: Callable[[bytes], bytes], encode: Callable[[bytes], str]
    ) -> None:
        self.name, self.digits, self.bits, self._decode, self.encode = name, digits.encode(), bits, decode, encode
        # The fewest digits that make whole bytes.
        self.group = math.lcm(bits, 8) // bits
        self.runs = _Runs(digits, math.ceil(MIN_TEXT_LENGTH * 8 / bits))

    def used_digits(self, count: int) -> int:
        """Return how many of so many digits take part in a whole byte."""
        return math.ceil(count * self.bits // 8 * 8 / self.bits)

    def decodings(self, digits: bytes) -> Iterator[bytes]:
        """Yield the data at each alignment, since other letters may precede it."""
        for shift in range(self.group):
            yield self._decode(digits[shift : shift + self.used_digits(max(len(digits) - shift, 0))])


def _from_base64(digits: bytes) -> bytes:
    return binascii.a2b_base64(digits + b"==")


def _to_base64(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def _from_base32(digits: bytes) -> bytes:
    size, spare_bits = divmod(5 * len(digits), 8)
    return (int(b"0" + digits.translate(_FROM_BASE32), 32) >> spare_bits).to_bytes(size)  # Far quicker than b32decode.


def _to_base32(data: bytes) -> str:
    import base64

    return base64.b32encode(data).decode()


BASE64 = Codec("base64", string.ascii_letters + string.digits + "+/", 6, _from_base64, _to_base64)
CODECS = (
    BASE64,
    Codec("hex", string.digits + "abcdef", 4, binascii.a2b_hex, bytes.hex),
    Codec("HEX", string.digits + "ABCDEF", 4, binascii.a2b_hex, lambda data: data.hex().upper()),
    Codec("BASE32", _BASE32, 5, _from_base32, _to_base32),
    Codec("base32", _BASE32.lower(), 5, _from_base32, lambda data: _to_base32(data).lower()),
)


class Encoded(NamedTuple):
    """Encoded data in a text."""

    text: str
    start: int
    # Before any padding.
    digits_end: int
    codec: Codec
    # How many digits precede the data.
    skipped: int
    data: bytes

    @property
    def digits(self) -> str:
        return "".join(self.text[self.start : self.digits_end].split())

    @property
    def end(self) -> int:
        padding = -self.codec.used_digits(len(self.digits) - self.skipped) % self.codec.group
        after = self.text[self.digits_end : self.digits_end + padding]
        return self.digits_end + len(after) - len(after.lstrip("="))

    @property
    def around(self) -> tuple[str, str]:
        """The digits before and after the data."""
        digits = self.digits
        return digits[: self.skipped], digits[self.skipped + self.codec.used_digits(len(digits) - self.skipped) :]

    def encode(self, data: bytes) -> str:
        """Return this text with other data in it, in the same alphabet, padding and line width."""
        old, new = self.digits[self.skipped :], self.codec.encode(data)
        is_whole = len(old) % self.codec.group == 0
        is_url_safe = "-" in old or "_" in old
        is_token = is_url_safe and self.text.startswith((".", ":"), self.digits_end)
        if self.end == self.digits_end and (is_token or not is_whole):
            new, is_url_safe = new.rstrip("="), "+" not in old and "/" not in old
        new = (new.translate(_TO_URL_SAFE) if is_url_safe else new).join(self.around)
        if not (line_break := _LINE_BREAK.search(self.text, self.start, self.digits_end)):
            return new
        first, *lines = map(len, self.text[self.start : self.digits_end].split())
        width = max(first, *lines)
        rest = (new[offset : offset + width] for offset in range(first, len(new), width))
        return line_break[0].join([new[:first], *rest])


def is_text(data: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        return not _CONTROL.search(data) and bool(data.decode())
    return False


def strings_in(data: bytes) -> bytes:
    """Return the printable parts of binary data."""
    return b"\n".join([data[start:end] for start, end in _PRINTABLE.spans(data)])


def find(
    text: str, long_words: Iterable[tuple[int, int]] | None = None, needles: Collection[bytes] = ()
) -> Iterator[Encoded]:
    """Yield the encoded data in a text's long words that holds text, a compressed stream or one of the needles."""
    spans = list(_wrapped(text, builtin_rules.long_words(text, len(text)) if long_words is None else long_words))
    words = [_without_placeholders(text[start:end]).encode().translate(FROM_URL_SAFE) for start, end in spans]
    joined = b".".join(words)
    codecs = [codec for codec in CODECS if codec.runs.are_in(joined)]
    # Most texts have none, which is far quicker to see in all their words at once.
    if len(joined) < _MAX_JOINED_LENGTH * len(words) and not _may_hold(codecs, joined, needles):
        return
    for codec in codecs:
        for (offset, _), word in zip(spans, words, strict=True):
            for start, end in codec.runs.spans(word):
                run = word[start:end]
                start, end = offset + end - len(run.lstrip()), offset + start + len(run.rstrip())
                for shift, data in enumerate(codec.decodings(b"".join(run.split()))):
                    if (first := _content_offset(data, needles)) >= 0:
                        groups = first * 8 // (codec.group * codec.bits)
                        skipped = groups * codec.group
                        yield Encoded(text, start, end, codec, shift + skipped, data[skipped * codec.bits // 8 :])


def _without_placeholders(word: str) -> str:
    """Blank them out, since the letters of one in 10,000 happen to be the base32 of some text."""
    if PLACEHOLDER not in word:
        return word
    return placeholders.PATTERN.sub(lambda match: "." * len(match[0]), word)


def _may_hold(codecs: list[Codec], words: bytes, needles: Collection[bytes]) -> bool:
    decodings: list[bytes] = []
    for codec in codecs:
        runs = [words] if codec is BASE64 else [words[start:end] for start, end in codec.runs.spans(words)]
        decodings += codec.decodings(b"".join(runs).translate(None, b". \t\r\n"))
    return _content_offset(b"\0".join(decodings), needles, anywhere=True) >= 0


def _content_offset(data: bytes, needles: Collection[bytes], *, anywhere: bool = False) -> int:
    """Return where the first thing starts that is worth searching in decoded data, or -1."""
    offsets = [compressed.find(data, anywhere=anywhere), *map(data.find, needles)]
    if span := next(_PRINTABLE.spans(data), None):
        offsets.append(0 if is_text(data) else span[0])
    return min((offset for offset in offsets if offset >= 0), default=-1)


def _wrapped(text: str, long_words: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Yield the same words, each with the lines into which it is wrapped."""
    end = 0
    for start, word_end in long_words:
        if word_end <= end:
            continue
        start, end = max(start, end), word_end
        width = end - start
        line = _NEXT_LINE.match(text, end)
        if line and len(line[1]) in _USUAL_WIDTHS:  # The first line may have shared its width with a label.
            width = len(line[1])
        if line and (width in _USUAL_WIDTHS or len(line[1]) == width):
            while line and len(line[1]) <= width:
                end = line.end()
                line = _NEXT_LINE.match(text, end) if len(line[1]) == width else None
        yield start, end


def expand(text: str) -> str:
    """Decode the encoded text in a text. It is put between markers, so that it never equals the same plain text."""
    changes: list[edits.Edit] = []
    room = compressed.MAX_EXPANDED_BYTES
    for found in find(text):
        offset = max(compressed.find(found.data), 0)
        data = found.data[:offset] + compressed.expand(found.data[offset:], room)
        if data != found.data or is_text(data):
            room -= len(data)
            changes.append((found.start, found.end, f"\0<{found.codec.name} {as_text(data)}\0>".join(found.around)))
    return edits.apply(text, edits.merge_overlaps(changes))
