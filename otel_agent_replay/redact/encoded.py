"""Text that is encoded as bytes, and text or compressed content that is encoded as base64, base85 and the like."""

import binascii
import math
import re
import string
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model.values import TAG
from otel_agent_replay.redact import builtin_rules, compressed, edits, placeholders, stream_formats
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
        self,
        name: str,
        digits: str,
        group: tuple[int, int],
        decode: Callable[[bytes], bytes],
        encode: Callable[[bytes], str],
    ) -> None:
        """`group` is the fewest digits that make whole bytes, and the number of those bytes."""
        self.name, self.digits, self._decode, self.encode = name, digits.encode(), decode, encode
        self.group, self.group_bytes = group
        self.runs = _Runs(digits, math.ceil(MIN_TEXT_LENGTH * self.group / self.group_bytes))

    def used_digits(self, count: int) -> int:
        """Return how many of so many digits take part in a whole byte."""
        return math.ceil(count * self.group_bytes // self.group * self.group / self.group_bytes)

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


def _base85(name: str, digits: str) -> Codec:
    values = bytes.maketrans(digits.encode(), bytes(range(85)))

    def decode(text: bytes) -> bytes:
        """Unlike the standard library's, it takes a group that overflows, as at a wrong alignment."""
        padded = iter(text.translate(values) + bytes([84]) * (padding := -len(text) % 5))
        groups = zip(*[padded] * 5, strict=True)
        data = b"".join(
            [(((((a * 85 + b) * 85 + c) * 85 + d) * 85 + e) % 2**32).to_bytes(4) for a, b, c, d, e in groups]
        )
        return data[: len(data) - padding]

    def encode(data: bytes) -> str:
        import base64

        return (base64.a85encode if name == "ascii85" else base64.b85encode)(data).decode()

    return Codec(name, digits, (5, 4), decode, encode)


BASE64 = Codec("base64", string.ascii_letters + string.digits + "+/", (4, 3), _from_base64, _to_base64)
CODECS = (
    BASE64,
    Codec("hex", string.digits + "abcdef", (2, 1), binascii.a2b_hex, bytes.hex),
    Codec("HEX", string.digits + "ABCDEF", (2, 1), binascii.a2b_hex, lambda data: data.hex().upper()),
    Codec("BASE32", _BASE32, (8, 5), _from_base32, _to_base32),
    Codec("base32", _BASE32.lower(), (8, 5), _from_base32, lambda data: _to_base32(data).lower()),
)
# These have signs among their digits, so they are not found in a text's long words.
BASE85_CODECS = (
    _base85("base85", string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"),
    _base85("ascii85", bytes(range(33, 118)).decode()),
)
# For each, a group that starts with a printable character.
_BASE85_GROUPS = (r"[2-4A-Za-e][!#-&(-+0-9;-Z^-~-]{4}", r"[#-%+-I][!-u]{4}")
# Ids, base64, JSON and most prose have none of these, and all but a short run of base85 has one.
BASE85_SIGNS = "#$%&*;<>@^`|~"
_BASE85_SIGN = lazy_regex.pattern(f"[{BASE85_SIGNS}]".encode())
_BASE85_TEXTS = [lazy_regex.pattern(rf"(?:{group}){{3}}".encode()) for group in _BASE85_GROUPS]
_BASE85_RUNS = [lazy_regex.pattern(rb"[%b]{15,}+" % re.escape(codec.digits)) for codec in BASE85_CODECS]
_CAPITALS_AND_DIGITS = (string.ascii_uppercase + string.digits).encode()
_MAX_HINT_BYTES = 128
_VISIBLE = bytes(120 if 32 < byte < 127 else 32 for byte in range(256))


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
        if self.codec in BASE85_CODECS:
            return new.join(self.around)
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
                yield from _in_run(codec, text, start, end, b"".join(run.split()), needles)


def find_base85(text: str, hints: Iterable[str] = ()) -> Iterator[Encoded]:
    """Like `find`, which leaves these codecs out. A run is decoded if it looks like base85, or has one of the hints."""
    present = [hint.encode() for hint in hints if hint in text]
    if not present and not any(map(text.__contains__, BASE85_SIGNS)):
        return
    data = text.encode("ascii", "replace")
    classes, end = data.translate(_VISIBLE) + b" ", 0
    while (start := classes.find(b"x" * 15, end)) >= 0:
        end = classes.index(b" ", start)
        word = data[start:end]
        has_hint = any(map(word.__contains__, present))
        if not (has_hint or _looks_like_base85(word)):
            continue
        for codec, runs, printable in zip(BASE85_CODECS, _BASE85_RUNS, _BASE85_TEXTS, strict=True):
            for run in runs.finditer(data, start, end):
                digits = run[0]
                if PLACEHOLDER.encode() in digits or not (has_hint or _BASE85_SIGN.search(digits)):
                    continue
                if printable.search(digits) or stream_formats.identify(next(codec.decodings(digits[:20]))):
                    yield from _in_run(codec, text, *run.span(), digits, ())


def base85_hints(secret: bytes) -> Iterator[str]:
    """Yield those parts of a secret's base85, at each alignment, that do not look like base85."""
    for codec in BASE85_CODECS:
        for part in (secret[shift:][:_MAX_HINT_BYTES] for shift in range(codec.group_bytes)):
            if not _looks_like_base85((hint := codec.encode(part[: len(part) // 4 * 4])).encode()):
                yield hint


def _looks_like_base85(word: bytes) -> bool:
    """Half of it is capitals and digits, and far less of code is."""
    return bool(_BASE85_SIGN.search(word)) and len(word.translate(None, _CAPITALS_AND_DIGITS)) <= 0.85 * len(word)


def _in_run(
    codec: Codec, text: str, start: int, end: int, digits: bytes, needles: Collection[bytes]
) -> Iterator[Encoded]:
    for shift, data in enumerate(codec.decodings(digits)):
        if (first := _content_offset(data, needles)) >= 0:
            groups = first // codec.group_bytes
            yield Encoded(text, start, end, codec, shift + groups * codec.group, data[groups * codec.group_bytes :])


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
    for found in (*find(text), *find_base85(text)):
        offset = max(compressed.find(found.data), 0)
        data = found.data[:offset] + compressed.expand(found.data[offset:], room)
        if data != found.data or is_text(data):
            room -= len(data)
            changes.append((found.start, found.end, f"\0<{found.codec.name} {as_text(data)}\0>".join(found.around)))
    return edits.apply(text, edits.merge_overlaps(changes))
