"""Matching of values that contain placeholders.

A replayed agent may produce a redacted value itself, as when it is written in its code. A placeholder on one side then
acts as a wildcard, and everything around it must be equal. With the key that made the placeholder, the match is proved.
Without it, the match is only assumed: the value must be of the same kind, have the placeholder's checksum if there is
one, and be the same wherever that placeholder occurs.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any
from urllib.parse import unquote, unquote_plus

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model.values import TAG
from otel_agent_replay.redact import compressed, credentials, edits, encoded, names, passwords, personal, placeholders
from otel_agent_replay.redact.credentials import PLACEHOLDER
from otel_agent_replay.redact.encoded import as_text, bytes_in

# How often the text that follows a placeholder may also occur inside its value.
_MAX_ATTEMPTS = 16
_LOOK_AHEAD = 64
_QUOTED = lazy_regex.pattern(rf"'({placeholders.PATTERN.pattern})'")
# `repr` puts a value in double quotes if it holds a single one, which its placeholder never does.
_IN_REPR = lazy_regex.pattern(rf"""(?:(?<='[:,] )|(?<=\w=))\\*+"({placeholders.PATTERN.pattern})\\*+\"""")
# Earlier recordings replaced a credential by a constant, and a password in SQL by three dots.
_CONSTANT = lazy_regex.pattern(
    rf"{PLACEHOLDER}(?>-[A-Z]\w*+)?+(?!-\w)|(?i:(?<=password ')|(?<=key = ')|(?<=key='))\.\.\.(?=')"
)
_UNKNOWN = f"{PLACEHOLDER}-unknown-{'b' * 22}"
_MAX_VALUE_LENGTH = 64 * 2**10
# Precedes the marks of an assumption whose value the agent took from the recording or from this machine's settings.
NOT_FROM_CODE = "~"


@dataclass(slots=True)
class PlaceholderMatcher:
    # Another instrumentation's trace does not say which variable held a secret, so any dummy may stand for it.
    takes_any_dummy: bool = False
    # For the mark of each placeholder that is only assumed to match, the mark that our own key gives its value.
    assumed: dict[str, str] = field(default_factory=dict)
    _reported_count: int = 0

    def take_new_assumptions(self) -> dict[str, str]:
        """Return what has been added to `assumed` since the last call."""
        start, self._reported_count = self._reported_count, len(self.assumed)
        return dict(islice(self.assumed.items(), start, None))

    def unexplained(self, expected: dict[str, Any], actual: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Drop the differing fields that placeholders explain. Assumptions are kept only if they explain all."""
        if not (expected or actual) or self.fit(expected, actual):
            return {}, {}
        return self.trial().drop_explained(expected, actual)

    def trial(self) -> "PlaceholderMatcher":
        """Return a copy, whose assumptions do not affect this matcher."""
        return PlaceholderMatcher(self.takes_any_dummy, dict(self.assumed))

    def fit(self, recorded: Any, actual: Any) -> bool:
        """Return whether two values match. New assumptions are kept only if they do."""
        trial = self.trial()
        fits = trial._matches(recorded, actual)
        if fits:
            self.assumed = trial.assumed
        return fits

    def drop_explained(self, expected: dict[str, Any], actual: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the differing fields, by path, that no placeholder explains."""
        same = {path for path in expected if path in actual and self.fit(expected[path], actual[path])}
        old, new = ({path: value for path, value in side.items() if path not in same} for side in (expected, actual))
        return old, new

    def _matches(self, recorded: Any, actual: Any) -> bool:
        recorded, actual = _as_field(recorded, actual), _as_field(actual, recorded)
        if type(recorded) is not type(actual):
            return False
        if isinstance(recorded, str):
            return recorded == actual or self._texts_match(recorded, actual)
        if isinstance(recorded, list):
            return len(recorded) == len(actual) and all(map(self._matches, recorded, actual))
        if not isinstance(recorded, dict):
            return repr(recorded) == repr(actual)
        if (old := bytes_in(recorded)) is not None and (new := bytes_in(actual)) is not None:
            if PLACEHOLDER.encode() in (content := compressed.expand(old)):
                old, new = content, compressed.expand(new)
            return self._matches(as_text(old), as_text(new))
        if recorded.get(TAG) in ("set", "frozenset", "dict") and recorded.get(TAG) == actual.get(TAG):
            return self._match_in_any_order(recorded["value"], list(actual["value"]))
        shared = recorded.keys() & actual.keys()
        rest = [[[key, item] for key, item in side.items() if key not in shared] for side in (recorded, actual)]
        do_shared_match = all(self._matches(recorded[key], actual[key]) for key in recorded if key in shared)
        return do_shared_match and self._matches(*rest)

    def _match_in_any_order(self, recorded: list[Any], actual: list[Any]) -> bool:
        """Match two unordered collections, since placeholders sort differently from their values."""
        for item in recorded:
            if (index := next((index for index, other in enumerate(actual) if self.fit(item, other)), None)) is None:
                return False
            del actual[index]
        return not actual

    def _texts_match(self, recorded: str, actual: str) -> bool:
        if self._align(_Cursor(recorded), _Cursor(actual)):
            return True
        marked = _CONSTANT.sub(_UNKNOWN, recorded)
        if marked != recorded and self._align(_Cursor(marked), _Cursor(actual)):
            return True
        requoted = _IN_REPR.sub(r"'\1'", recorded), _IN_REPR.sub(r"'\1'", actual)
        if requoted != (recorded, actual) and self._align(_Cursor(requoted[0]), _Cursor(requoted[1])):
            return True
        bare = _unwrap(marked), _unwrap(actual)
        return bare != (marked, actual) and PLACEHOLDER in bare[0] and self._align(_Cursor(bare[0]), _Cursor(bare[1]))

    def _align(self, old: "_Cursor", new: "_Cursor") -> bool:
        """Walk both texts together, and match each placeholder to the other side's text at that point."""
        while True:
            nearer, other = (old, new) if old.literal_length <= new.literal_length else (new, old)
            size = nearer.literal_length
            if old.take(size) != new.take(size):
                return False
            if (placeholder := nearer.placeholder) is None:
                return other.offset == len(other.text)
            nearer.skip_placeholder()
            if other.placeholder and not other.literal_length and other.placeholder["mark"] == placeholder["mark"]:
                other.skip_placeholder()
                continue
            for end in islice(other.possible_ends(nearer), _MAX_ATTEMPTS):
                if self._stands_for(placeholder, other.text[other.offset : end], is_recorded=nearer is old):
                    other.move_to(end)
                    break
            else:
                return False

    def _stands_for(self, placeholder: re.Match[str], text: str, *, is_recorded: bool) -> bool:
        """Return whether a placeholder matches a text. `is_recorded` says that the placeholder is the recording's."""
        kind, mark = placeholder["kind"], placeholder["mark"]
        # The constant mask of a credential, or the dummy of the variable that held the value.
        if text in (PLACEHOLDER, f"{PLACEHOLDER}-{kind}") and _is_secret(kind) and is_recorded:
            return True
        other = placeholders.PATTERN.fullmatch(text)
        if placeholder[0] == _UNKNOWN:
            return self._stands_for_constant(text, _is_delimited(placeholder))
        if other and is_recorded and _is_equivalent(placeholder, other):
            if kind not in (other["kind"], "SECRET"):  # Another setting, unless this machine has one value for both.
                self.assumed[mark] = other["mark"]
            return True
        plain = edits.decode_backslashes(text).text
        decodings = [unquote(plain), unquote_plus(plain), plain, edits.decode_json_string(text).text, text]
        decodings = list(dict.fromkeys([*decodings, *passwords.readings(text)]))
        if mark in map(placeholders.mark_of, decodings):
            return True
        if other:  # A hook redacted the current value, with another key than the recording's.
            if placeholder["checksum"] and other["checksum"] not in ("", placeholder["checksum"]):
                return False
            is_comparable = placeholders.has_our_key(mark) or not placeholders.has_our_key(other["mark"])
            return is_recorded and not is_comparable and _is_secret(kind) and self._assume(mark, [other["mark"]])
        if placeholders.ANY_PLACEHOLDER.fullmatch(text):
            is_possible = self.takes_any_dummy
        elif PLACEHOLDER in (bare := _unwrap(text)):  # Derived from another redacted value, so no key can prove it.
            is_possible = is_recorded and kind.islower() and mark not in bare
        else:
            decodings = [decoded for decoded in decodings if _is_of_kind(placeholder, decoded, is_recorded)]
            is_possible = not placeholders.has_our_key(mark)
        is_setting = any(credentials.known_values.get(decoded, ("",))[0] == kind for decoded in decodings)
        prefix = NOT_FROM_CODE if not is_recorded or (is_setting and placeholders.is_named(kind)) else ""
        return is_possible and self._assume(prefix + mark, [prefix + placeholders.mark_of(one) for one in decodings])

    def _stands_for_constant(self, text: str, is_delimited: bool) -> bool:
        """Match the constant mask. It says nothing about its value, so any plausible text is assumed to match."""
        if placeholders.ANY_PLACEHOLDER.fullmatch(text) and f"{PLACEHOLDER}-secret-" not in text:
            return True
        if " " in text and not is_delimited:
            return False
        mark = placeholders.mark_of(text)
        self.assumed[f"{NOT_FROM_CODE}constant {mark}"] = f"for {mark}"
        return True

    def _assume(self, mark: str, candidates: list[str]) -> bool:
        if mark in self.assumed:
            return self.assumed[mark] in candidates
        if not candidates or candidates[0] in self.assumed.values():
            return False
        self.assumed[mark] = candidates[0]
        return True


class _Cursor:
    """An offset in a text, and the next placeholder from there."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.offset, self.placeholder = 0, placeholders.PATTERN.search(text)

    @property
    def literal_length(self) -> int:
        return (self.placeholder.start() if self.placeholder else len(self.text)) - self.offset

    def take(self, size: int) -> str:
        self.offset += size
        return self.text[self.offset - size : self.offset]

    def move_to(self, offset: int) -> None:
        self.offset = offset
        if self.placeholder and self.placeholder.start() < offset:
            self.placeholder = placeholders.PATTERN.search(self.text, offset)

    def skip_placeholder(self) -> None:
        assert self.placeholder is not None
        self.move_to(self.placeholder.end())

    def possible_ends(self, other: "_Cursor") -> Iterator[int]:
        """Yield where a value that starts here may end, so that the other text's next characters follow it."""
        if other.offset == len(other.text) or (other.placeholder is None and self.placeholder is None):
            if (last := len(self.text) - other.literal_length) > self.offset:
                yield last
            return
        end, after = self.offset, other.text[other.offset : other.offset + min(other.literal_length, _LOOK_AHEAD)]
        while (end := self.text.find(after[:1] or PLACEHOLDER, end + 1, self.offset + _MAX_VALUE_LENGTH)) >= 0:
            following = self.text[end : end + len(after) + len(PLACEHOLDER)].partition(PLACEHOLDER)[0]
            if after.startswith(following[: len(after)]):
                yield end


def _unwrap(text: str) -> str:
    """Decode what is encoded, and strip the shell quotes that a value may need but its placeholder never does."""
    return _QUOTED.sub(r"\1", encoded.expand(text))


def _as_field(value: Any, other: Any) -> Any:
    """Return a value as text if the other side is a redacted field, which may have been a number, date or decimal."""
    is_redacted = type(other) is str and type(value) in (int, float, dict) and placeholders.PATTERN.fullmatch(other)
    return str(value.get("value", value) if type(value) is dict else value) if is_redacted else value


def _is_equivalent(recorded: re.Match[str], actual: re.Match[str]) -> bool:
    """Whether two placeholders stand for credentials that may differ from one run or machine to the next."""
    if recorded["kind"] == actual["kind"] == placeholders.DERIVED:
        return True
    if recorded["kind"].islower() or actual["kind"].islower():
        return False
    # Both are named, like the values in a credentials file. The current file has another value in the recorded one's
    # place.
    current_marks = set(map(placeholders.mark_of, list(credentials.known_values)))
    return actual["mark"] in current_marks and recorded["mark"] not in current_marks


def _is_secret(kind: str) -> bool:
    """Return whether a kind of placeholder is a secret's. A variable's name is a kind too."""
    return kind in ("token", "secret", placeholders.DERIVED) or names.is_likely(kind) or not kind.islower()


def _is_delimited(placeholder: re.Match[str]) -> bool:
    """Whether it is a whole text or stands in quotes, so that its value may have spaces."""
    text, (start, end) = placeholder.string, placeholder.span()
    return text[start - 1 : start] + text[end : end + 1] in ("", "''", '""')


def _is_of_kind(placeholder: re.Match[str], value: str, is_recorded: bool) -> bool:
    kind = placeholder["kind"]
    if placeholder["checksum"]:
        return placeholder["checksum"] == placeholders.checksum_of(value)
    if find := personal.FINDERS.get(kind):
        return (0, len(value), kind) in find(value)
    if kind == "private_key" or value.startswith("-----BEGIN"):
        return value.startswith("-----BEGIN") and value.endswith("-----")
    is_secret, is_word = _is_secret(kind), len(value.split()) == 1
    if not is_recorded:  # The recording has it in plain text, which happens only to values too common to search for.
        return (is_word and not is_secret) or (kind == "secret" and (is_word or _is_delimited(placeholder)))
    if is_secret and value in credentials.known_values:  # The current settings show where a phrase ends.
        return True
    if _is_delimited(placeholder) and (kind == "secret" or (is_secret and names.LOOKS_SECRET.fullmatch(value))):
        return True
    may_be_word = kind == "secret" or names.is_password(kind)
    return not is_secret or (is_word and (may_be_word or bool(names.LOOKS_SECRET.fullmatch(value))))
