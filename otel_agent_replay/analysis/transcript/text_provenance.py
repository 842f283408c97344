"""Search for earlier answers in a text, so that the text can be built from them again.

Where a text holds an altered answer, the answer is matched all the same, so that the replay shows the difference.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from otel_agent_replay.analysis.transcript import recipes
from otel_agent_replay.diff.arguments import same_after_coercion
from otel_agent_replay.diff.search import scalars
from otel_agent_replay.model.loop import Text, Value

# A shorter match cannot tell a changed text from an unrelated one.
_MIN_MATCH_LENGTH = 16
# A text that stops without an elision mark counts as truncated only if its length is a plausible limit.
_MIN_TRUNCATED_LENGTH = 100
_MAX_FIELDS = 2000
_VALUE_AFTER_NAME = re.compile(
    r"""["'*]*[ \t]*[:=>][ \t*]*(?:'([^'\n]*)'|"([^"\n]*)"|([\w.-]*\w)(?=[,;)}<\n]| \w+=|$))"""
)
_WORD = re.compile(r"-?\d+(?:\.\d+)?|[^\W\d_]+")
# What a framework inserts where it removed text.
ELISION_MARK = re.compile(
    r"\.\.\.|…|\b(truncat|omit|elid|clear|prun|compact|redact|trimm|snipp?|offload|remov)(ed|ted|ion)?\b"
    r"|\btoo (long|large)\b",
    re.IGNORECASE,
)


def words(text: str) -> str:
    """Return a text's words and numbers between single spaces, without layout, quotes and escapes."""
    return f" {' '.join(_WORD.findall(text))} "


def leaves(value: Any, ref: Value) -> Iterator[tuple[Value, Any]]:
    """Yield each non-empty scalar in a value, with its reference."""
    return ((replace(ref, path=path), scalar) for path, scalar in scalars(value, ref.path))


def _serializations(value: Any, ref: Value) -> dict[str, Value]:
    """Return each way to write a value as text, with the reference that writes it so."""
    refs = {value: ref} if isinstance(value, str) else {}
    for spelling in recipes.SPELLINGS:
        if (text := recipes.serialize(value, spelling))[1:-1] != value:  # A text in quotes is found without them.
            refs.setdefault(text, ref.written(spelling))
    return refs


class Template:
    """A text in which spans are matched to earlier answers. Each `match_` method records what it finds."""

    def __init__(self, text: str) -> None:
        self.text = text
        # The text, with the matched spans replaced by NUL characters.
        self._unmatched = text
        self._matches: list[tuple[int, int, Value]] = []

    def __bool__(self) -> bool:
        return bool(self._matches)

    def recipe(self) -> Any:
        pieces: list[str | Value] = []
        end = 0
        for start, stop, value in sorted(self._matches, key=lambda match: match[0]):
            pieces += [self.text[end:start], value]
            end = stop
        return Text(tuple(piece for piece in [*pieces, self.text[end:]] if piece != "")) if self else self.text

    def _add_match(self, start: int, stop: int, ref: Value) -> bool:
        self._matches.append((start, stop, ref))
        self._unmatched = self._unmatched[:start] + "\0" * (stop - start) + self._unmatched[stop:]
        return True

    def _find(self, needle: str) -> int:
        """Return the offset of `needle`, or -1. It does not count inside a longer word or number."""
        offset = self._unmatched.find(needle) if needle.strip() else -1
        while offset >= 0:
            end = offset + len(needle)
            before, after = self._unmatched[offset - 1 : offset], self._unmatched[end : end + 2]
            has_decimals = needle[-1].isdigit() and re.match(r"\.\d", after)
            if not (has_decimals or _are_one_word(before, needle[0]) or _are_one_word(needle[-1], after[:1])):
                break
            offset = self._unmatched.find(needle, offset + 1)
        return offset

    def match_whole(self, value: Any, ref: Value) -> bool:
        for text, text_ref in _serializations(value, ref).items():
            if (offset := self._find(text)) >= 0:
                return self._add_match(offset, offset + len(text), text_ref)
        return False

    def extends_value(self) -> bool:
        """Return whether the text starts with the match and adds words on its line. A framework sets its own apart."""
        start, stop, _ = self._matches[0]
        return not self.text[:start].strip("'\"") and bool(re.match(r"[^\n<\[(]*\w", self.text[stop:]))

    def contains_words(self, value: Any) -> bool:
        """Return whether the text has each line of the value, ignoring spacing, quotes and line numbers."""
        if not isinstance(value, str) or not words(value).strip():
            return False
        text_words = words(self.text)
        return all(words(line) in text_words for line in value.splitlines() if words(line).strip())

    def _longest_prefix(self, text: str) -> tuple[int, int]:
        """Return the offset and the length of the longest prefix of `text` in what is still unmatched."""
        length = bisect_left(range(1, len(text) + 1), True, key=lambda count: text[:count] not in self._unmatched)
        return self._unmatched.find(text[:length]), length

    def match_truncated(self, value: Any, ref: Value) -> bool:
        for text, text_ref in _serializations(value, ref).items():
            offset, length = self._longest_prefix(text)
            end = offset + length
            after = self.text[end : end + 80]
            is_marked = ELISION_MARK.search(self.text[max(end - 2, 0) : end] + after)
            stops = length >= _MIN_TRUNCATED_LENGTH and after[:1] in ("", "\n")
            has_ending = len(text) - length < len(self.text) - end and text[-20:] in self.text
            if _MIN_MATCH_LENGTH <= length < len(text) and (is_marked or stops) and not has_ending:
                return self._add_match(offset, end, text_ref.written(text_ref.spelling, length))
        return False

    def match_changed(self, value: Any, ref: Value) -> bool:
        """Match most of the value: its beginning and its end, with something else between."""
        best = 0, 0, 0, ref  # The matched length, then the match's start, stop and reference.
        for text, text_ref in _serializations(value, ref).items():
            offset, head = self._longest_prefix(text)
            if head >= _MIN_MATCH_LENGTH // 2:
                start = offset + head
                window = self._unmatched[start : start + 2 * (len(text) - head) + 40].partition("\0")[0]
            else:
                head, start, window = 0, 0, self._unmatched
            ends = range(1, len(text) - head + 1)
            tail = bisect_left(ends, True, key=lambda count: text[-count:] not in window)
            stop = start + window.find(text[len(text) - tail :]) + tail
            if head + tail >= max(_MIN_MATCH_LENGTH, 0.6 * len(text), best[0] + 1):
                best = head + tail, offset if head else stop - tail, stop, text_ref
        return bool(best[0]) and self._add_match(*best[1:])

    def match_fields(self, value: Any, ref: Value) -> list[tuple[Value, Any]]:
        """Match the value's fields, the longest first, and return those that are absent."""
        longest_first = sorted(leaves(value, ref), key=lambda leaf: -len(str(leaf[1])))
        absent = [leaf for leaf in longest_first[:_MAX_FIELDS] if not self.match_whole(leaf[1], leaf[0])]
        return absent + longest_first[_MAX_FIELDS:]

    def match_changed_field(self, value: Any, ref: Value) -> bool:
        """Match the field's name followed by another value of its type, or else most of its text."""
        name = ref.path[-1] if ref.path else None
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if isinstance(name, str) and (is_number or isinstance(value, str)):
            for mention in re.finditer(rf"\b{re.escape(name)}\b", self._unmatched, re.IGNORECASE):
                stated = _VALUE_AFTER_NAME.match(self._unmatched, mention.end())
                if stated and stated.lastindex and _contradicts(stated[stated.lastindex], value):
                    return self._add_match(*stated.span(stated.lastindex), ref)
        return (
            isinstance(value, str)
            and not self.contains_words(value)
            and not self.match_truncated(value, ref)
            and self.match_changed(value, ref)
        )


def _are_one_word(left: str, right: str) -> bool:
    """Return whether two characters belong to one word. Only ASCII counts, since some scripts use no spaces."""
    return (left + right).isascii() and left.isalnum() and right.isalnum()


def _contradicts(stated: str, value: str | float) -> bool:
    if "\0" in stated or same_after_coercion(stated, value):
        return False
    if isinstance(value, str):
        return len(value) < _MIN_TRUNCATED_LENGTH and words(stated.lower()).rstrip() not in words(value.lower())
    if not re.fullmatch(r"-?\d+(\.\d+)?", stated):
        return False
    # It may be rounded, or be in percent or in cents.
    decimals = len(stated.partition(".")[2])
    return all(abs(value * scale - float(stated)) > 0.51 * 10**-decimals for scale in (1, 100, 0.01))
