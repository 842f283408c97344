"""Known secrets that the agent has transformed: into hexadecimal or base64, reversed, or cut short.

Each is replaced by its placeholder, transformed alike, which is what a replayed agent makes.
"""

import binascii
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.redact import builtin_rules, names, payloads, placeholders
from otel_agent_replay.redact.edits import Edit
from otel_agent_replay.redact.encoded import as_bytes

_BASE64_LINES = lazy_regex.pattern(r"[\w+/-]++(?>\r?\n[\w+/-]++)*+=*+", re.ASCII)
_WORD = lazy_regex.pattern(r"[\w+/.-]*", re.ASCII)
_FROM_URL_SAFE, _TO_URL_SAFE = str.maketrans("-_", "+/"), str.maketrans("+/", "-_")
_MIN_LENGTH, _MIN_PREFIX_LENGTH = 12, 16


class Secret:
    """A secret, and short texts of which each of its transformations holds one."""

    def __init__(self, kind: str, value: str) -> None:
        self.kind, self.value = kind, value
        self._data = value.encode(errors="replace")
        random_part = builtin_rules.without_claims(value)
        # Less than half of a token is of no use, and tokens of one vendor or issuer begin alike.
        prefix = value[: max(_MIN_PREFIX_LENGTH, len(value) - len(random_part) // 2)]
        self._prefix = prefix if names.looks_like_token(prefix) else ""
        middle = self._data[(len(self._data) - _MIN_LENGTH) // 2 :][:_MIN_LENGTH]
        self._in_base64 = [binascii.b2a_base64(middle[shift : shift + 9], newline=False).decode() for shift in range(3)]
        others = middle.hex(), middle.hex().upper(), value[::-1], self._prefix
        words = (max(_WORD.findall(other), key=len)[: 2 * _MIN_LENGTH] for other in others)
        self.hints = [*self._in_base64, *(word.translate(_FROM_URL_SAFE) for word in words if len(word) >= _MIN_LENGTH)]

    def find(self, text: str) -> Iterator[Edit]:
        placeholder = placeholders.make(self.kind, self.value)
        old, new = self._data.hex(), placeholder.encode().hex()
        for form, replacement in ((old, new), (old.upper(), new.upper()), (self.value[::-1], placeholder[::-1])):
            yield from ((*match.span(), replacement) for match in re.finditer(re.escape(form), text))
        for match in re.finditer(re.escape(self._prefix), text) if self._prefix else ():
            start = match.start()
            pairs = enumerate(zip(text[start : start + len(self.value)] + "\0", self.value, strict=False))
            length = next((index for index, (found, known) in pairs if found != known), len(self.value))
            if length < len(self.value) and not text[start + length : start + length + 1].isalnum():
                yield start, start + length, placeholder[:length]

    def is_in_base64(self, compact: str) -> bool:
        return any(hint in compact for hint in self._in_base64)

    def redact(self, data: bytes) -> bytes:
        return data.replace(self._data, as_bytes(placeholders.make(self.kind, self.value)))


@lru_cache(maxsize=256)
def _secret(kind: str, value: str) -> Secret:
    return Secret(kind, value)


def searchable(entries: Iterable[tuple[str, str]]) -> list[Secret]:
    """Return those of the known kinds and values that are long enough to recognise in another form."""
    return [_secret(kind, value) for kind, value in dict.fromkeys(entries) if len(value) >= _MIN_LENGTH]


def find(text: str, long_words: list[tuple[int, int]], secrets: list[Secret]) -> Iterator[Edit]:
    compact = "".join(text[start:end] for start, end in long_words).translate(_FROM_URL_SAFE)
    suspects = [secret for secret in secrets if any(hint in compact for hint in secret.hints)]
    for secret in suspects:
        yield from secret.find(text)
    if encoded := [secret for secret in suspects if secret.is_in_base64(compact)]:
        for match in _BASE64_LINES.finditer(text):
            if len(match[0]) >= _MIN_PREFIX_LENGTH and (clean := _redact_base64(match[0], encoded)):
                yield *match.span(), clean


def _redact_base64(text: str, secrets: list[Secret]) -> str:
    """Return base64 with the secrets in it redacted, or "" if it has none. Other letters may precede it."""
    lines = text.split()
    compact = "".join(lines)
    for start in range(4):
        digits = compact[start:].rstrip("=")
        clean = data = payloads.decode_base64(digits if len(digits) % 4 != 1 else digits[:-1])
        for secret in secrets:
            clean = secret.redact(clean)
        if clean != data:
            new = compact[:start] + binascii.b2a_base64(clean, newline=False).decode()
            new = new.translate(_TO_URL_SAFE) if "-" in digits or "_" in digits else new
            new = new.rstrip("=") if len(digits) % 4 and not text.endswith("=") else new
            width = max(map(len, lines)) if len(lines) > 1 else len(new)
            newline = "\r\n" if "\r" in text else "\n"
            return newline.join(new[offset : offset + width] for offset in range(0, len(new), width))
    return ""
