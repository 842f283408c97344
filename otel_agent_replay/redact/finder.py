"""Application of a policy's rules to plain text, also through escapes, encodings and compression."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from operator import is_
from typing import Any

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.redact import (
    builtin_rules,
    compressed,
    credentials,
    edits,
    encoded,
    names,
    passwords,
    placeholders,
    secrets,
    transformed,
    words,
)
from otel_agent_replay.redact.credentials import PLACEHOLDER
from otel_agent_replay.redact.edits import Edit, Hit
from otel_agent_replay.redact.encoded import Encoded, as_bytes, as_text
from otel_agent_replay.redact.policy import Policy, find_pattern, run_detector

# Placeholders, and the ids that tie a tool's result to its call or a trace together. Broad rules must not cut into
# these.
PROTECTED = (
    rf"{placeholders.PATTERN.pattern}|{PLACEHOLDER}(?:-\w+)?"
    r"|\b(?:call|toolu|srvtoolu|tooluse|chatcmpl|resp|msg|fc|rs)[_-][\w-]{8,}+|\b00-[0-9a-f]{32}-[0-9a-f]{16}-\d\d"
)
# A name and a password in base64 follow these, in a header and in Docker's or npm's configuration.
_BEFORE_LOGIN = lazy_regex.pattern(r"""(?i)(?:basic |auth["']? ?[:=] ?["']?)$""")
_BUILT_IN_KINDS = ("secret", "token", names.POSSIBLE_SECRET)
# Of encodings and compressions within each other.
_MAX_DEPTH = 4
_MAX_REMEMBERED = 1024
_MAX_CLEAN_TEXTS = 4096
# Of a secret that a caller presents.
_MIN_PRESENTED_LENGTH = 22
_MAX_CACHED_LENGTH = 64 * 2**10


class Finder:
    def __init__(self, policy: Policy, *, remembers: bool) -> None:
        """With `remembers`, a value that was found by its context is also found later without it."""
        self.policy = policy
        self._seen = secrets.KnownValues(max_size=_MAX_REMEMBERED if policy.has_custom_rules else 64)
        self._remembers = remembers
        self._last_known = self._known()
        # The tables that the texts were searched for, and the hashes of the short texts and of the others.
        self._clean: tuple[Any, Any, set[int], set[int]] = None, None, set(), set()
        self._transformed: tuple[list[Any], transformed.Search] = [None], transformed.Search([])
        self._patterns = {name: re.compile(pattern) for name, pattern in policy.patterns.items()}
        # A detector is slow, also on a text in which it finds something.
        self._cached_custom_hits = lru_cache(maxsize=512)(self._custom_hits)
        self._personal = []
        if policy.personal:
            from otel_agent_replay.redact import personal

            self._personal = [personal.FINDERS[kind] for kind in policy.personal]

    def find(self, text: str, *, field: str = "", broadly: bool = True, depth: int = 0) -> list[Edit]:
        """Return the edits that redact a text. With `broadly=False`, only secrets are searched for."""
        field = field if names.certainty(field) else ""  # Any other name changes nothing.
        clean, digest = self.clean_texts(len(text)), hash((text, field, broadly))
        if digest in clean:
            return []
        changes = self._find(text, field, broadly, depth)
        if not changes and not depth:
            clean.add(digest)
        return changes

    def _known(self) -> tuple[dict[str, tuple[str, str]], ...]:
        """Return the tables of secrets, apart from callers'. They are copied on write, so they compare at once."""
        sent, short = secrets.sent.known, secrets.short_passwords.known
        return secrets.from_environment.known, secrets.issued.known, sent, short, self._seen.known

    def known_secrets(self) -> set[str]:
        """Return the values that are redacted wherever they appear, except CSRF tokens and what may be data."""
        entries = (entry for known in self._known() for entry in known.values())
        values = {value for kind, value in entries if kind != names.POSSIBLE_SECRET}
        return values.difference(list(secrets.csrf_tokens)).union(list(secrets.given_out))

    def has_learned_secret(self) -> bool:
        """Return whether `known_secrets` may have changed since the last call."""
        known_before, self._last_known = self._last_known, self._known()
        return self._last_known != known_before

    def clean_texts(self, length: int) -> set[int]:
        """Return the hashes of clean texts of about this length, since each request and prompt repeats earlier ones.

        A new secret replaces the set, unless it is too long to be in these texts.
        """
        known, presented = self._known(), secrets.presented.known
        known_before, presented_before, short, long = self._clean
        if known != known_before or len(short) > _MAX_CLEAN_TEXTS:
            _, _, short, long = self._clean = known, presented, set(), set()
        elif presented is not presented_before or len(long) > _MAX_CLEAN_TEXTS:
            _, _, _, long = self._clean = known, presented, short, set()
        return short if length < _MIN_PRESENTED_LENGTH else long

    def _find(self, text: str, field: str, broadly: bool, depth: int) -> list[Edit]:
        unescaped = edits.decode_backslashes(text) if "\\" in text else None
        content = unescaped.text if unescaped else text
        if "%" in content and self.policy.secrets and self._remembers:
            self._remember_decoded(content)
        may_have_password = field or builtin_rules.has_context(content)
        whole_passwords = list(self._redact_passwords(text, field)) if may_have_password else []
        changes = list(self._in_plain(content, broadly, depth, is_login=field == "auth"))
        for decoded in edits.decode_percents(content) if "%" in content or "+" in content else ():
            found = self._redact_passwords(decoded.text, is_decoded=True)
            changes = decoded.to_source([*found, *self._in_plain(decoded.text, broadly, depth)]) + changes
        if field and self.policy.secrets:
            changes += self._redact_hits(content, builtin_rules.find_in_field(field, content), remember=True)
        if unescaped and depth < _MAX_DEPTH:  # A backslash is one of its digits.
            in_base85 = encoded.find_base85(text, self._transformations().base85_hints)
            whole_passwords += (edit for _, edit in self._in_encoded(in_base85, broadly, depth, False))
        if not changes and not whole_passwords:
            return changes
        changes = edits.merge_overlaps(changes)
        changes = edits.escaped_like(text, unescaped.to_source(changes) if unescaped else changes)
        return edits.merge_overlaps([*whole_passwords, *changes])

    def _remember_decoded(self, text: str) -> None:
        """Remember a URL's secrets as an agent that parses it gets them, before a rule takes their spelling."""
        for kind, spelling, value in builtin_rules.find_percent_encoded(text):
            if not (any(spelling in known for known in self._known()) or words.is_example(value)):
                self.redact(kind, value)
                self._seen.add_spelling(spelling, value)

    def _redact_passwords(self, text: str, field: str = "", *, is_decoded: bool = False) -> Iterator[Edit]:
        for start, end, value in passwords.find(text, field, is_decoded=is_decoded) if self.policy.secrets else ():
            # A known secret keeps its placeholder, even if its escapes were misread.
            spellings = value, text[start:end], edits.decode_backslashes(text[start:end]).text
            known = (table[spelling][1] for spelling in spellings for table in self._known() if spelling in table)
            secret = next(known, value)
            if not words.is_example(secret) and (new := self.redact("secret", secret)) is not secret:
                yield start, end, new

    def may_find(self, document: str, *, is_stream: bool = False) -> bool:
        """Check a whole document cheaply, so that most are never parsed.

        An embedded stream always needs a full check.
        """
        if self.policy.has_custom_rules:
            return True
        clean = self.clean_texts(len(document))
        for part in _split_objects(document):
            if hash(part) not in clean:
                if self._stateless._find(part, "", True, 0):
                    return True
                if "data: {" not in part:
                    clean.add(hash(part))
                elif not is_stream:
                    return True
        return False

    @cached_property
    def _stateless(self) -> "Finder":
        """A finder that remembers nothing, for matches that may run across a document's strings."""
        finder = Finder(self.policy, remembers=False)
        finder._seen = self._seen
        return finder

    def redact(self, kind: str, value: str, *, remember: bool = True) -> str:
        """Return a value's placeholder, or the value itself if it is allowed or already redacted."""
        is_redacted = placeholders.ANY_PLACEHOLDER.fullmatch(value) if kind == "field" else PLACEHOLDER in value
        if not value or value in self.policy.allow or is_redacted:
            return value
        if kind != "field" and placeholders.has_stand_in(clean := secrets.without_presented(value)):
            return value if clean == value else clean
        if entry := secrets.presented.known.get(value):
            return value if entry[1] == value else entry[1]
        for known in (credentials.known_values, secrets.issued.known, secrets.sent.known, self._seen.known):
            if entry := known.get(value):
                return value if entry[0] in self.policy.allow else placeholders.make(*entry)
        if remember and self._remembers:
            self._seen.add(kind, value)
        return placeholders.make(kind, value)

    def remember_many(self) -> None:
        """Raise the limit on remembered secrets, for a table's rows. Each one slows the search of every new text."""
        self._seen.max_size = _MAX_REMEMBERED

    def _redact_hits(self, text: str, hits: Iterable[Hit], *, remember: bool) -> Iterator[Edit]:
        for start, end, kind in hits:
            value = builtin_rules.without_claims(text[start:end])
            if kind in _BUILT_IN_KINDS and words.is_example(value):
                continue
            if (new := self.redact(kind, value, remember=remember)) is not value:
                yield end - len(value), end, new

    def _in_plain(self, text: str, broadly: bool, depth: int, *, is_login: bool = False) -> Iterator[Edit]:
        for values in (secrets.from_environment, secrets.issued, secrets.sent):
            if any(map(text.__contains__, values.known)):
                yield from self._redact_known(values, text)
        long_words = all_words = list(builtin_rules.long_words(text, len(text)))
        if len(text) > builtin_rules.MAX_WORD_LENGTH:
            long_words = [(start, end) for start, end in all_words if end - start <= builtin_rules.MAX_WORD_LENGTH]
        if long_words and secrets.presented.known:
            yield from _find_presented(text, long_words)
        for word in long_words:
            if self.policy.secrets and (tokens := builtin_rules.find_tokens(text, *word)):
                yield from self._redact_hits(text, tokens, remember=False)
        transformations, in_encoded = self._transformations(), []
        if all_words and depth < _MAX_DEPTH:
            found = encoded.find(text, all_words, transformations.needles)
            in_encoded = self._in_encoded(found, broadly, depth, is_login)
        if len(text) >= encoded.MIN_TEXT_LENGTH and depth < _MAX_DEPTH:
            in_base85 = encoded.find_base85(text, transformations.base85_hints)
            in_encoded += self._in_encoded(in_base85, broadly, depth, False)
        # Of two edits with one span the first wins, and one that only redacts a name must not displace a secret's.
        yield from (edit for is_secret, edit in in_encoded if is_secret)
        if self.policy.secrets and builtin_rules.has_context(text):
            yield from self._redact_hits(text, builtin_rules.find_by_context(text), remember=True)
        yield from (edit for is_secret, edit in in_encoded if not is_secret)
        yield from transformations.find(text, all_words)
        broad_edits: list[Edit] = []
        if broadly:
            for find in self._personal:
                broad_edits += self._redact_hits(text, find(text), remember=False)
            if self._patterns or self.policy.detector:
                hits = self._cached_custom_hits(text) if len(text) <= _MAX_CACHED_LENGTH else self._custom_hits(text)
                broad_edits += self._redact_hits(text, hits, remember=True)
        for values in (secrets.short_passwords, self._seen):
            if values.known:
                broad_edits += (edit for edit in self._redact_known(values, text) if broadly or edit[1] - edit[0] >= 12)
        if broad_edits:
            protected = _protected_mask(text)
            yield from (edit for edit in broad_edits if protected.find(1, edit[0], edit[1]) < 0)

    def _transformations(self) -> transformed.Search:
        tables = [
            secrets.from_environment.known,
            secrets.issued.known,
            secrets.sent.known,
            secrets.short_passwords.known,
        ]
        tables_before, search = self._transformed
        if not all(map(is_, tables, tables_before)):
            entries = (entry for table in tables for entry in table.values())
            search = transformed.Search([entry for entry in entries if self.policy.allow.isdisjoint(entry)])
            self._transformed = tables, search
        return search

    def _redact_known(self, values: secrets.KnownValues, text: str) -> Iterator[Edit]:
        for start, end, kind, value in values.find(text):
            is_ordinary = (kind == "secret" or names.is_password(kind)) and words.is_used_by_code(value)
            if kind not in self.policy.allow and value not in self.policy.allow and not is_ordinary:
                yield start, end, placeholders.make(kind, value)

    def _custom_hits(self, text: str) -> list[Hit]:
        hits = [hit for name, pattern in self._patterns.items() for hit in find_pattern(name, pattern, text)]
        if self.policy.detector and len(text) > 2:
            hits += run_detector(self.policy.detector, self.policy.directory, text)
        return hits

    def _in_encoded(
        self, candidates: Iterable[Encoded], broadly: bool, depth: int, is_login: bool
    ) -> list[tuple[bool, Edit]]:
        """Return the edits that encode data again with placeholders inside, as a replayed agent would.

        Each is paired with whether it redacts a secret.
        """
        changes: dict[tuple[int, str], tuple[bool, Edit]] = {}
        for found in candidates:
            text, start, data = found.text, found.start, found.data
            if not depth:
                compressed.allow_for(len(data))
            try:
                clean = self._in_data(data, broadly, depth + 1)
                is_secret = clean != data and self._in_data(data, False, depth + 1) != data
            except ValueError:
                clean, is_secret = b"", True
            follows_name = is_login or _BEFORE_LOGIN.search(text, max(start - 12, 0), start)
            if self.policy.secrets and follows_name and b":" in clean[:-1] and encoded.is_text(data):
                clean, is_secret = as_bytes(self._redact_login(as_text(data), broadly, depth + 1)), True
                if clean == data and _is_redacted_login(as_text(data)):  # It must decode, so no rule may replace it.
                    changes[start, found.codec.name] = True, (start, found.end, text[start : found.end])
            if clean != data:
                # Content that cannot be searched, or that has secrets at two alignments, is replaced whole.
                is_whole = not clean or (start, found.codec.name) in changes
                end = found.end
                new = placeholders.make("secret", text[start:end]) if is_whole else found.encode(clean)
                changes[start, found.codec.name] = is_secret, (start, end, new)
        return list(changes.values())

    def _in_data(self, data: bytes, broadly: bool, depth: int) -> bytes:
        """Return decoded data, redacted. Raise ValueError if it cannot be searched."""
        if (start := compressed.find(data)) >= 0 and depth <= _MAX_DEPTH:
            inner = compressed.redact(data[start:], lambda window: self._in_data(window, broadly, depth + 1))
            data = data[:start] + inner
            if not start and not encoded.is_text(data):
                return data
        if not encoded.is_text(data):
            # Its printable parts are far quicker to search, and most have no secret.
            has_needle = any(needle in data for needle in self._transformations().needles)
            if not (has_needle or self.find(encoded.strings_in(data).decode(), broadly=False, depth=depth)):
                return data
            broadly = False
        text = as_text(data)
        return as_bytes(edits.apply(text, self.find(text, broadly=broadly, depth=depth)))

    def _redact_login(self, login: str, broadly: bool, depth: int) -> str:
        password = self._redact_hits(login, [(login.find(":") + 1, len(login), "secret")], remember=True)
        return edits.apply(login, edits.merge_overlaps([*self.find(login, broadly=broadly, depth=depth), *password]))


def _is_redacted_login(login: str) -> bool:
    user, _, password = login.partition(":")
    return bool(placeholders.PATTERN.fullmatch(password)) and ("@" in user or not names.looks_like_token(user))


def _find_presented(text: str, long_words: list[tuple[int, int]]) -> Iterator[Edit]:
    """Yield the edits for what callers presented."""
    for offset, word_end in long_words:
        word = text[offset : word_end + 2]  # With any padding.
        for start, end, _, new in secrets.presented.find(word) if word_end - offset >= _MIN_PRESENTED_LENGTH else ():
            if new != word[start:end]:
                yield offset + start, offset + end, new


def _split_objects(document: str) -> list[str]:
    """Split JSON between the objects of its lists. No such point is inside a string."""
    parts = document.split('},{"')
    return parts if len(parts) > 1 else document.split('}, {"')


def _protected_mask(text: str) -> bytearray:
    marks = bytearray(len(text))
    for match in re.finditer(PROTECTED, text, re.ASCII):
        marks[match.start() : match.end()] = b"\1" * len(match[0])
    return marks
