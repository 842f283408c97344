"""Finds the earlier requests of a run's conversation: those with its session id, and those whose message it repeats."""

import re
from collections import deque
from dataclasses import dataclass
from functools import lru_cache
from json.encoder import encode_basestring, encode_basestring_ascii

from otel_agent_replay._agent.recorder.history.requests import Request
from otel_agent_replay.model import history
from otel_agent_replay.model.history import REMEMBERED_RUNS, Relation
from otel_agent_replay.model.records import End

# Of the copies of requests that are not stored.
_MAX_BYTES = 8 * 2**20
# Of the requests under one key. Each links to those before it, so a long conversation is a chain.
_MAX_MEMBERS = 8
_MAX_PHRASES = 3
_PHRASE_LENGTHS = range(3, 65)
_USER_FIELD = re.compile(r"(?i)(user|customer|client|account|sender|from|channel|room)[-_]?(id|name)?")


@dataclass(slots=True, eq=False)
class _Member:
    request: Request
    keys: tuple[int, ...]
    # The beginnings of its messages, and the number of times that its own prompt held each.
    phrases: tuple[str, ...]
    counts: tuple[int, ...]


class Conversations:
    def __init__(self) -> None:
        self._members: deque[_Member] = deque()
        self._by_key: dict[int, tuple[_Member, ...]] = {}
        self._copies: deque[Request] = deque()
        self._size = 0

    def add(self, request: Request, end: End) -> list[tuple[Request, Relation]]:
        """Return the earlier requests of a request's conversation, and remember this one once it has responded."""
        fields = list(history.fields_of(request.kind, request.input))
        ids = history.session_ids(request.kind, request.input, fields) | {request.conversation_id or ""}
        session_keys = {hash(("session", value)) for value in ids if value}
        path = request.input.get("path", "") if request.kind == "request" else ""
        messages = {value for _, value in fields} | {path}
        # These only suggest where to look for an earlier turn. All runs share the last.
        others = [value for name, value in fields if _USER_FIELD.fullmatch(name)] + [request.client]
        other_keys = {hash(("other", value)) for value in (*filter(None, others), path, "")}

        linked: dict[Request, Relation] = {}
        for key in (*session_keys, *other_keys) if request.is_run else session_keys:
            for member in self._by_key.get(key, ()):
                if member.request.start_ns < request.start_ns and member.request not in linked:
                    if _is_repeated(member, request, messages):
                        linked[member.request] = "turn"
                    elif key in session_keys:
                        linked[member.request] = "conversation"

        keys = session_keys | _issued_keys(request, end) | (other_keys if request.is_run else set())
        longest = sorted(messages - ids, key=len, reverse=True)[:_MAX_PHRASES]
        phrases = tuple(text[: _PHRASE_LENGTHS[-1]] for text in longest if len(text) >= _PHRASE_LENGTHS[0])
        if keys and not request.is_member:
            request.is_member = True
            counts = tuple(_count(text, request.prompt) for text in phrases)
            self._remember(_Member(request, tuple(keys), phrases, counts))
        if request.is_member and not end.get("provisional"):
            self._keep_copy(request)
        return list(linked.items())

    def _remember(self, member: _Member) -> None:
        self._members.append(member)
        for key in member.keys:
            members = [*self._by_key.get(key, ()), member]
            if len(members) > _MAX_MEMBERS:  # The first may have opened the session.
                del members[not members[0].request.is_run]
            self._by_key[key] = tuple(members)
        if len(self._members) > REMEMBERED_RUNS:
            oldest = self._members.popleft()
            for key in oldest.keys:
                if others := tuple(other for other in self._by_key.pop(key, ()) if other is not oldest):
                    self._by_key[key] = others

    def _keep_copy(self, request: Request) -> None:
        if not request.is_stored and request.frames:
            self._copies.append(request)
            self._size += request.size
            request.has_copy = True
        while self._size > _MAX_BYTES:
            self._size -= self._copies[0].size
            self._copies.popleft().forget_copy()


def _issued_keys(request: Request, end: End) -> set[int]:
    """Return the keys of the session ids in a response. A request that is no run may have created one as `id`."""
    output = end.get("output")
    body = output.get("body") if request.kind == "request" and isinstance(output, dict) else None
    if not isinstance(body, str) or not body.startswith("{"):
        return set()
    fields = list(history.fields_of_body(body))
    ids = history.session_ids("function", None, fields)
    ids |= {value for name, value in fields if name == "id" and not request.is_run}
    return {hash(("session", value)) for value in list(ids)[:_MAX_PHRASES]}


def _count(phrase: str, text: bytes) -> int:
    """Count a phrase in JSON, whose writer may or may not have escaped what is not ASCII."""
    return sum(map(text.count, _spellings(phrase)))


@lru_cache(maxsize=256)
def _spellings(phrase: str) -> set[bytes]:
    return {encode(phrase)[1:-1].encode(errors="replace") for encode in (encode_basestring, encode_basestring_ascii)}


def _is_repeated(earlier: _Member, run: Request, messages: set[str]) -> bool:
    """Return whether a run's prompt holds an earlier message, which no answer that the run got accounts for."""
    for phrase, earlier_count in zip(earlier.phrases, earlier.counts, strict=True):
        if not (count := _count(phrase, run.prompt)):
            continue
        own_count = sum(message.count(phrase) for message in messages)
        if own_count and phrase != earlier.phrases[0]:  # A shorter value that both have, such as an order's id.
            continue
        # The earlier prompt had it once as its message. Any further ones were part of the instructions.
        expected = max(earlier_count - 1, 0) + own_count
        if count > expected and not any(_count(phrase, answer) for answer in run.context):
            return True
    return False
