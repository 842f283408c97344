"""Known secrets that the agent has reversed or cut short, or encoded although they are too short to be decoded.

Each is replaced by its placeholder, transformed alike, which is what a replayed agent makes.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.redact import builtin_rules, credentials, encoded, names, placeholders, secrets, words
from otel_agent_replay.redact.edits import Edit
from otel_agent_replay.redact.encoded import MIN_TEXT_LENGTH

_WORD = lazy_regex.pattern(r"[\w+/.-]*", re.ASCII)
_MIN_PREFIX_LENGTH, _MIN_ENCODED_LENGTH = 16, 6


class Secret:
    """A secret, and short texts of which each of its transformations holds one."""

    def __init__(self, kind: str, value: str) -> None:
        self.kind, self.value = kind, value
        random_part = builtin_rules.without_claims(value)
        # Less than half of a token is of no use, and tokens of one vendor or issuer begin alike.
        prefix = value[: max(_MIN_PREFIX_LENGTH, len(value) - len(random_part) // 2)]
        self._prefix = prefix if names.looks_like_token(prefix) else ""
        hints = (max(_WORD.findall(form), key=len)[: 2 * MIN_TEXT_LENGTH] for form in (value[::-1], self._prefix))
        self.hints = [hint for hint in hints if len(hint) >= MIN_TEXT_LENGTH]
        self.base85_hints = list(encoded.base85_hints(value.encode(errors="replace")))

    def find(self, text: str) -> Iterator[Edit]:
        placeholder = placeholders.make(self.kind, self.value)
        yield from ((*match.span(), placeholder[::-1]) for match in re.finditer(re.escape(self.value[::-1]), text))
        for match in re.finditer(re.escape(self._prefix), text) if self._prefix else ():
            start = match.start()
            pairs = enumerate(zip(text[start : start + len(self.value)] + "\0", self.value, strict=False))
            length = next((index for index, (found, known) in pairs if found != known), len(self.value))
            if length < len(self.value) and not text[start + length : start + length + 1].isalnum():
                yield start, start + length, placeholder[:length]


@lru_cache(maxsize=512)
def _secret(kind: str, value: str) -> Secret:
    return Secret(kind, value)


def _is_distinct_setting(value: str) -> bool:
    return value in credentials.known_values and not (value.isdigit() or words.is_word(value))


class Search:
    """The search for some known kinds and values."""

    def __init__(self, entries: list[tuple[str, str]]) -> None:
        known = [_secret(kind, value) for kind, value in dict.fromkeys(entries) if len(value) >= MIN_TEXT_LENGTH]
        self._by_hint: dict[str, list[Secret]] = {}
        for secret in known:
            for hint in secret.hints:
                self._by_hint.setdefault(hint, []).append(secret)
        # What `encoded.find` would not take for text.
        self.needles = [secret.value.encode(errors="replace") for secret in known if not secret.value.isascii()]
        # Only settings and issued secrets, of which a replayed agent has the placeholder. No other would match.
        self._short = {
            codec.encode(value.encode(errors="replace")): (kind, value, codec)
            for kind, value in entries
            if _MIN_ENCODED_LENGTH <= len(value) < MIN_TEXT_LENGTH
            and (value in secrets.issued.known or _is_distinct_setting(value))
            for codec in encoded.CODECS
        }
        self.base85_hints = [hint for secret in known for hint in secret.base85_hints]
        self._entries = [(kind, value) for kind, value in dict.fromkeys(entries) if len(value) >= _MIN_ENCODED_LENGTH]

    def find(self, text: str, long_words: list[tuple[int, int]]) -> Iterator[Edit]:
        for form in filter(text.__contains__, self._short):
            kind, value, codec = self._short[form]
            new = codec.encode(placeholders.make(kind, value).encode())
            yield from ((*match.span(), new) for match in re.finditer(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", text))
        for kind, value in self._entries if "\0" in text else ():  # UTF-16 among other data.
            if (form := "\0".join(value)) in text:
                new = "\0".join(placeholders.make(kind, value))
                yield from ((*match.span(), new) for match in re.finditer(re.escape(form), text))
        compact = "".join([text[start:end] for start, end in long_words])
        for hint in filter(compact.__contains__, self._by_hint) if compact else ():
            for secret in self._by_hint[hint]:
                yield from secret.find(text)
