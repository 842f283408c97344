"""Compares versions of a value token by token, to find those that keep their form: an id, a number or a time."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from otel_agent_replay.diff import fields

# One token, as each version has it.
Token = tuple[str, ...]

_DECIMAL = r"\d+(?:\.\d+)?(?:e[-+]\d+)?"
_NUMBER = re.compile(f"({_DECIMAL})")
_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
# Base64 and temporary names may hold any of these characters.
_WORD = re.compile(rf"({_TIME}|[A-Za-z0-9_+/.-]+)")
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_PART = re.compile(rf"({_TIME}|{_UUID}|(?:{_DECIMAL}|[A-Za-z])+)")
_NUMERALS_AND_PUNCTUATION = re.compile(r"(?<!\w)[^\W\d]*+\d\w*|\W+")


def align(texts: Sequence[str]) -> list[Token] | None:
    """Return the tokens in which the texts differ, or None if they differ in form.

    Tokens have the same form if they are all numbers, or all of one length.
    """
    return _align_pieces(texts, _WORD, _align_word)


def _align_word(words: Sequence[str]) -> list[Token] | None:
    return _align_pieces(words, _PART, _align_part) or _as_token(words)


def _align_part(parts: Sequence[str]) -> list[Token] | None:
    return _as_token(parts) or _align_pieces(parts, _NUMBER, _as_token)


def _as_token(texts: Sequence[str]) -> list[Token] | None:
    return [tuple(texts)] if len(set(map(len, texts))) == 1 or is_number(texts) else None


def _align_pieces(
    texts: Sequence[str], pattern: re.Pattern[str], align_piece: Callable[[Sequence[str]], list[Token] | None]
) -> list[Token] | None:
    """Align the matches of a pattern, if the text between them is the same in every version."""
    splits = [pattern.split(text) for text in texts]
    if any(split[::2] != splits[0][::2] for split in splits):
        return None
    tokens = []
    for pieces in zip(*(split[1::2] for split in splits), strict=True):
        if len(set(pieces)) > 1:
            if (aligned := align_piece(pieces)) is None:
                return None
            tokens += aligned
    return tokens


def is_number(token: Sequence[str]) -> bool:
    return all(map(_NUMBER.fullmatch, token))


def differ_in_numerals(first: str, second: str) -> bool:
    """Return whether only words with digits, and padding, differ: `== in 900ms ==` and `= in 1.25s =`."""
    return _NUMERALS_AND_PUNCTUATION.sub("", first) == _NUMERALS_AND_PUNCTUATION.sub("", second)


def replace(text: str, replacements: dict[str, str]) -> str:
    """Replace whole tokens."""

    def in_word(word: re.Match[str]) -> str:
        return replacements.get(word[0]) or _PART.sub(lambda part: replacements.get(part[0], part[0]), word[0])

    return _WORD.sub(in_word, text)


def text_pairs(expected: dict[str, Any], actual: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Yield the path, recorded text and actual text of each field of `fields.differences`.

    A key may itself be an id. So paths that only one side has are paired in order, and are part of the text.
    """
    renamed = iter([path for path in actual if path not in expected])
    for path, value in expected.items():
        if path in actual:
            yield path, _as_text(value), _as_text(actual[path])
        elif (new_path := next(renamed, None)) is not None:
            yield path, f"{path} {_as_text(value)}", f"{new_path} {_as_text(actual[new_path])}"
        else:
            yield path, _as_text(value), ""
    yield from ((path, "", _as_text(actual[path])) for path in renamed)


def _as_text(value: Any) -> str:
    """Return a text that also shows the value's type, and has no escapes, which would join the next word."""
    return f'"{value}"' if isinstance(value, str) else json.dumps(value)


class Changes(NamedTuple):
    tokens: list[Token]
    # The words of which every part differs. `tokens` splits an id whose two values have a `-` in one place.
    renewed_words: list[Token]


def between(recorded: Any, actual: Any) -> Changes | None:
    """Return how two JSON values differ, or None if they differ in form."""
    changes = Changes([], [])

    def align_word(words: Sequence[str]) -> list[Token] | None:
        old_parts, new_parts = map(_PART.findall, words)
        if set(old_parts).isdisjoint(new_parts):
            changes.renewed_words.extend(_as_token(words) or ())
        return _align_word(words)

    for _, *texts in text_pairs(*fields.differences(recorded, actual)):
        if (aligned := _align_pieces(texts, _WORD, align_word)) is None:
            return None
        changes.tokens.extend(aligned)
    return changes


def all_in(text: str) -> set[str]:
    """Return the words and the parts of words that `align` may take for one token."""
    return {*_WORD.findall(text), *_PART.findall(text)}
