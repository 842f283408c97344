"""Redaction by a spool's reader, which knows no secret: of what may yet prove to be one, and of what just has.

The agent can redact a late secret only from the records that no reader has taken. For the others, it writes a
description of the secret, by which the reader recognises it.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.redact import inbound, names, placeholders
from otel_agent_replay.redact.edits import Edit
from otel_agent_replay.redact.finder import PROTECTED, Finder
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor

_WITHHELD = "withheld"
# A shorter secret is recognised only as a whole word.
_WHOLE_WORD_LENGTH = 12
_MIN_CUT_LENGTH = 16
_WORD = lazy_regex.pattern(r"(?<!\S)(?>(?:\S{0,64}?://[\w.:-]*+(?!@)[/?]?)?)(\S{8,}+)")
_LETTERS_AND_DIGITS = lazy_regex.pattern(r"(?<![^\W_])(?=[^\W_]{8})(?:[A-Za-z]++\d|\d++[A-Za-z])", re.ASCII)
_CAPITALS_INSIDE = lazy_regex.pattern(r"[a-z][A-Z]{2}[a-z]|[a-z][A-Z][a-z][A-Z]|[A-Za-z]\d++[A-Za-z]++\d")


class Description(NamedTuple):
    """One spelling of a secret. It reveals its length, and otherwise no more than its placeholder does."""

    length: int
    has_space: bool
    mark: str
    replacement: str


def describe(redactor: Redactor, secrets: Iterable[str]) -> list[Description]:
    forms = (
        form
        for secret in secrets
        for form in (secret, secret[::-1], secret[: max(_MIN_CUT_LENGTH, len(secret) // 2)], *inbound.digests(secret))
    )
    return [
        Description(len(form), len(form.split()) > 1, placeholders.mark_of(form), replacement)
        for form in dict.fromkeys(forms)
        if (replacement := redactor.text(form)) != form
    ]


def withholding_redactor() -> Redactor:
    """Return a redactor of every word that is opaque enough to be a token or a password."""
    return _OpaqueWords().redactor()


def described_redactor(descriptions: list[Description]) -> Redactor:
    """Return a redactor of the described secrets."""
    return _DescribedSecrets(descriptions).redactor()


def _without_protected(text: str) -> str:
    return re.sub(PROTECTED, lambda match: " " * len(match[0]), text, flags=re.ASCII)


def _is_opaque(word: str) -> bool:
    if word.isalpha() and word[1:].islower():  # Much quicker, for most words.
        return False
    is_password = any(map(str.isdigit, word)) and names.looks_generated(word)
    return bool(_LETTERS_AND_DIGITS.search(word) or _CAPITALS_INSIDE.search(word)) or is_password


class _ReadersFinder(Finder):
    def __init__(self) -> None:
        super().__init__(Policy(secrets=False), remembers=False)  # The agent has applied the rules.

    def redactor(self) -> Redactor:
        redactor = Redactor(self.policy)
        redactor.finder = self
        return redactor

    def may_find(self, document: str, *, is_stream: bool = False) -> bool:
        return True


class _OpaqueWords(_ReadersFinder):
    def _in_plain(self, text: str, broadly: bool, depth: int, *, is_login: bool = False) -> Iterator[Edit]:
        if not broadly and "\0" not in text:  # A protocol's value, such as a model's name.
            return
        for word in _WORD.finditer(_without_protected(text)):
            if _is_opaque(word[1]):
                yield *word.span(1), placeholders.make(_WITHHELD, word[1])


class _DescribedSecrets(_ReadersFinder):
    def __init__(self, descriptions: list[Description]) -> None:
        super().__init__()
        self._replacements: dict[tuple[int, bool], dict[str, str]] = {}
        for length, has_space, mark, replacement in descriptions:
            self._replacements.setdefault((length, has_space), {})[mark] = replacement
        self._has_key = all(placeholders.has_our_key(description.mark) for description in descriptions)

    def _in_plain(self, text: str, broadly: bool, depth: int, *, is_login: bool = False) -> Iterator[Edit]:
        yield from super()._in_plain(text, broadly, depth)  # It decodes, and comes back here.
        text = _without_protected(text)
        for (length, has_space), by_mark in self._replacements.items():
            is_word = length < _WHOLE_WORD_LENGTH
            character, end = "." if has_space else r"\S", r"(?![^\W_])" if is_word else ""
            for match in re.finditer(rf"(?s)(?<![^\W_])(?=({character}{{{length}}}){end})", text):
                if (broadly or not is_word) and (new := by_mark.get(placeholders.mark_of(match[1]))):
                    yield *match.span(1), new
                elif not self._has_key and broadly and _is_opaque(match[1]):
                    # Without the agent's key, any word of this shape may be the secret.
                    yield *match.span(1), placeholders.make(_WITHHELD, match[1])
