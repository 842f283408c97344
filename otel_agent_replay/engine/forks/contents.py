"""Sorts what a recorded answer holds: echoes of what was sent, ids, times and words of status, or data of its own."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from otel_agent_replay.diff import search
from otel_agent_replay.engine.forks.echoes import Echoes, name_of, words

_STATUS_WORDS = frozenset(
    """
    accepted acknowledged added complete completed created deleted done inserted modified new ok open opened pending
    posted processed processing queued received removed saved scheduled sent stored submitted succeeded success
    successful successfully updated written
    """.split()
)
_FILLER_WORDS = frozenset("a an and as at been for has id is message of thank thanks the to was with you your".split())
_TIME_WORDS = _STATUS_WORDS | {"at", "date", "last", "on", "time", "timestamp", "utc"}
# These are matched against a field's words.
_ID_FIELD = re.compile(r"(.* )?(id|sid|uuid|ref|reference|etag|version|url|uri|href|self)|number|key|ts")
_TRANSPORT_FIELD = re.compile(r"(x )?(request|trace|correlation) .*")
_CODE_FIELD = re.compile(r"(.* )?(status|code)")
_FAILURE_FIELD = re.compile(r"(.* )?(errors?|warnings?|failed|failures?)( .*)?")
# It says what sort of record this is, and not what a server has found out.
_DESCRIPTOR_FIELD = re.compile(r"(.* )?(object|type|kind|currency|livemode)")
_GENERATED_ID = re.compile(r"[a-z]+_(?=\w*[\dA-Z])\w+|(?=.*[a-f])(?=.*\d)[\da-f]{7,}(-[\da-f]{4,})*")
_ID_IN_TEXT = re.compile(r"https?://\S+|(?:#|\b[Ii][Dd]\W{1,3})\d+|\b[A-Za-z]+[-_]\w*\d\w*|\b[\da-f]{7,}[-\da-f]*\b")
_TIME_IN_TEXT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:[\d:.]+(Z|[-+][\d:]+)?")
_XML_ELEMENT = re.compile(r"<([\w:]+)>([^<]*)</\1>")


class Field(NamedTuple):
    # Empty for an answer that is a bare text or number.
    name: str
    value: Any
    # It is a list or is in one, as the results of a search are.
    is_listed: bool = False


class Contents:
    """The contents of an answer that is given as plain JSON. `is_creation` means that its status says so."""

    def __init__(self, answer: Any, sent: Echoes, *, is_creation: bool = False) -> None:
        self._sent, self._is_creation = sent, is_creation
        self._has_id = self._has_echo = self._has_status = False
        data = [field for field in _fields(answer) if not self._is_explained(field)]
        is_described = self._has_id and self._has_echo
        self.data = [field for field in data if not (is_described and _is_a(_DESCRIPTOR_FIELD, field.name))]
        # Whether anything in it says that something was done.
        self.has_receipt = is_creation or self._has_id or self._has_status
        # Whether it is the stored record of what was sent, such as a refund or a ticket.
        self.is_record = is_described and self._has_status

    def _is_explained(self, field: Field) -> bool:
        """Return whether a field is no data, and note what else it is."""
        name, value, is_listed = field
        is_own = self._is_creation or not is_listed
        if value is None or value == "" or (not value and _is_a(_FAILURE_FIELD, name)):
            return True
        if _is_status(name, value):
            self._has_status |= is_own
            return True
        if self._sent.is_echo(name, value):
            self._has_echo |= is_own and not _is_a(_ID_FIELD, name)
            self._has_id |= is_own and _is_a(_ID_FIELD, name) and self._sent.update(value, name) == value
            return True
        if value != [] and (_is_a(_ID_FIELD, name) or _GENERATED_ID.fullmatch(str(value))):
            self._has_id |= is_own and not _is_a(_TRANSPORT_FIELD, name)
            return is_own
        if name and _TIME_WORDS.issuperset(words(name)) and re.search(r"\d.*\d", str(value)):
            return True
        return isinstance(value, str) and self._is_confirmation(value, is_own=is_own)

    def _is_confirmation(self, text: str, *, is_own: bool) -> bool:
        """Return whether a text is no more than `Refunded 100` or `Ticket #7 was created`."""
        rest, ids = _ID_IN_TEXT.subn(" ", _TIME_IN_TEXT.sub(" ", text))
        tokens, sent = set(search.normalize(rest).split()), self._sent.tokens
        done = {word for word in tokens if word.endswith("ed") and sent & {word[:-1], word[:-2], word[:-3]}}
        done |= tokens & _STATUS_WORDS
        self._has_status |= is_own and bool(done) and not tokens - done - sent - _FILLER_WORDS
        self._has_id |= is_own and bool(ids)
        is_plain = bool(done) or not text.strip() or text.strip().startswith(("http", "#"))
        return (is_plain or self._sent.is_echo("", text.strip())) and not tokens - done - sent - _FILLER_WORDS


def _fields(value: Any, path: search.Path = ()) -> Iterator[Field]:
    value = search.parse_container(value)
    if isinstance(value, str) and value.startswith("<") and (elements := _XML_ELEMENT.findall(value)):
        yield from (Field(name, text) for name, text in elements)
    elif isinstance(value, dict) or (isinstance(value, list) and value):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _fields(item, (*path, key))
    else:
        yield Field(name_of(path), value, value == [] or any(isinstance(key, int) for key in path))


def _is_a(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(" ".join(words(name))))


def _is_status(name: str, value: Any) -> bool:
    if value == 1:  # Also `True`.
        return not _STATUS_WORDS.isdisjoint(words(name)) if name else value is True
    is_success_code = _is_a(_CODE_FIELD, name) and str(value) in ("0", "200", "201", "202")
    return is_success_code or str(value).lower() in _STATUS_WORDS
