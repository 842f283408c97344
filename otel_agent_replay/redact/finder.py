"""Runs a policy's rules on plain text, through backslash escapes, URL-encoding and base64."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from otel_agent_replay.redact import credentials, edits, encoded, formats, own, placeholders, secrets
from otel_agent_replay.redact.credentials import PLACEHOLDER
from otel_agent_replay.redact.edits import Edit, Hit
from otel_agent_replay.redact.policy import Policy

# What ties a tool's result to its call, or a trace together. No broad rule of the user's may take a bite of these.
_KEPT = (
    rf"{placeholders.PATTERN.pattern}|{PLACEHOLDER}(?:-\w+)?"
    r"|\b(?:call|toolu|srvtoolu|tooluse|chatcmpl|resp|msg|fc|rs)[_-][\w-]{8,}+|\b00-[0-9a-f]{32}-[0-9a-f]{16}-\d\d"
)
_DEEPEST_BASE64 = 2
_LONGEST_CACHED = 64 * 2**10


class Finder:
    def __init__(self, policy: Policy, *, remembers: bool) -> None:
        """If it `remembers`, a value that only its surroundings gave away is also found later, without them."""
        self.policy = policy
        self._seen = secrets.Values(most=1024 if policy.has_own_rules else 64)
        self._remembers = remembers
        self._patterns = {name: re.compile(pattern) for name, pattern in policy.patterns.items()}
        # Each prompt repeats the history, and a detector is slow.
        self._cached_own_hits = lru_cache(maxsize=512)(self._own_hits)
        self._personal = []
        if policy.personal:
            from otel_agent_replay.redact import personal

            self._personal = [personal.FINDERS[kind] for kind in policy.personal]

    def find(self, text: str, *, field: str = "", broadly: bool = True, depth: int = 0) -> list[Edit]:
        """`broadly=False` looks for secrets alone."""
        plain = edits.without_backslashes(text) if "\\" in text else None
        read = plain.text if plain else text
        found = list(self._in_plain(read, broadly, depth))
        if decoded := edits.without_percents(read):
            found = decoded.in_source(list(self._in_plain(decoded.text, broadly, depth))) + found
        if field and self.policy.secrets:
            found += self._hidden(read, formats.in_field(field, read), remember=True)
        found = edits.in_order(found)
        return plain.in_source(found) if plain else found

    def may_find(self, document: str) -> bool:
        """A quick look at a whole document, so that most are never taken apart."""
        return self.policy.has_own_rules or bool(self._forgetful.find(document))

    @cached_property
    def _forgetful(self) -> "Finder":
        """What it finds may run across a document's strings, and is not worth remembering."""
        finder = Finder(self.policy, remembers=False)
        finder._seen = self._seen
        return finder

    def hide(self, kind: str, value: str, *, remember: bool = True) -> str:
        """The value itself, if it is allowed or is hidden already."""
        if not value or value in self.policy.allow or PLACEHOLDER in value:
            return value
        for known in (credentials.known_values, secrets.issued.known, secrets.sent.known, self._seen.known):
            if same := known.get(value):
                return value if same[0] in self.policy.allow else placeholders.make(*same)
        if remember and self._remembers:
            self._seen.add(kind, value)
        return placeholders.make(kind, value)

    def _hidden(self, text: str, hits: Iterable[Hit], *, remember: bool) -> Iterator[Edit]:
        for start, end, kind in hits:
            value = formats.without_claims(text[start:end])
            if (new := self.hide(kind, value, remember=remember)) is not value:
                yield end - len(value), end, new

    def _in_plain(self, text: str, broadly: bool, depth: int) -> Iterator[Edit]:
        for values in (secrets.from_environment, secrets.issued, secrets.sent):
            yield from self._known(values, text)
        for start, end in formats.long_words(text):
            if self.policy.secrets:
                yield from self._hidden(text, formats.tokens(text, start, end), remember=False)
            if depth < _DEEPEST_BASE64:
                yield from self._in_base64(text, start, end, broadly, depth)
        if self.policy.secrets:
            yield from self._hidden(text, formats.others(text), remember=True)
        broad: list[Edit] = []
        if broadly:
            for find in self._personal:
                broad += self._hidden(text, find(text), remember=False)
            if self._patterns or self.policy.detector:
                hits = self._cached_own_hits(text) if len(text) <= _LONGEST_CACHED else self._own_hits(text)
                broad += self._hidden(text, hits, remember=True)
        broad += (edit for edit in self._known(self._seen, text) if broadly or edit[1] - edit[0] >= 12)
        if broad:
            kept = _kept(text)
            yield from (edit for edit in broad if kept.find(1, edit[0], edit[1]) < 0)

    def _known(self, values: secrets.Values, text: str) -> Iterator[Edit]:
        for start, end, kind, value in values.find(text):
            if kind not in self.policy.allow and value not in self.policy.allow:
                yield start, end, placeholders.make(kind, value)

    def _own_hits(self, text: str) -> list[Hit]:
        hits = [hit for name, pattern in self._patterns.items() for hit in own.matches(name, pattern, text)]
        if self.policy.detector and len(text) > 2:
            hits += own.detected(self.policy.detector, self.policy.folder, text)
        return hits

    def _in_base64(self, text: str, start: int, end: int, broadly: bool, depth: int) -> Iterator[Edit]:
        """Encoded again with the placeholder inside, which is what the agent makes of it in a replay."""
        for first, last, inner in encoded.in_base64(text, start, end):
            if changes := self.find(inner, broadly=broadly, depth=depth + 1):
                yield first, last, encoded.base64_like(text[first:last], edits.apply(inner, changes))


def _kept(text: str) -> bytearray:
    marks = bytearray(len(text))
    for found in re.finditer(_KEPT, text, re.ASCII):
        marks[found.start() : found.end()] = b"\1" * len(found[0])
    return marks
