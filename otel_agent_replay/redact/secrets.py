"""Secrets whose values are known, and are redacted wherever they appear."""

import json
import os
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

from otel_agent_replay.model import entropy, lazy_regex
from otel_agent_replay.redact import builtin_rules, credentials, edits, encoded, names, passwords, placeholders, words

# A field of JSON, a form or XML, whose value is one long word.
_LONG_FIELD = lazy_regex.pattern(r'["&<]([\w-]{3,40})(?:"\s*:\s*"|=|>)([\w.~+/=%|:\\-]{16,}+)(?=["&<\r\n]|$)', re.ASCII)
# An ordinary word or a small number, which also occurs where it is not a secret.
_COMMON = lazy_regex.pattern(r"[a-z]{0,19}|[\d.]{0,5}|.{0,2}|.{4097,}", re.DOTALL)
_WHOLE_WORD_LENGTH = 12
_MAX_COOKIES = 1024
# Together they are no longer than the shortest value that gets a stand-in.
_PIECE_LENGTH, _STRIDE = 12, 10
_DIGEST = lazy_regex.pattern(r"(?i)[0-9a-f]{32}(?:[0-9a-f]{8}|[0-9a-f]{32}|[0-9a-f]{96})?")


class KnownValues:
    """Maps each spelling of a secret to its kind and value. The dict is copied on write, as threads read it."""

    def __init__(self, max_size: int | None = None) -> None:
        self.known: dict[str, tuple[str, str]] = {}
        self.max_size = max_size

    def add(self, kind: str, value: str) -> None:
        is_password = (kind == "secret" or names.is_password(kind)) and len(value) < _WHOLE_WORD_LENGTH * 2
        is_distinct = words.is_distinctive(value) if is_password else not _COMMON.fullmatch(value)
        if value not in self.known and (self.max_size is None or is_distinct):
            raw = value, repr(value.encode(errors="replace"))[2:-1], value.replace("'", "'\"'\"'")  # In a shell.
            unescaped = (edits.decode_backslashes(form).text if "\\" in form else form for form in raw)
            # Decoding takes a last backslash for part of the closing quote, and `%41` for an escape.
            misread = [decoded.text for decoded in edits.decode_percents(value)][:1] if "%" in value else []
            if value.endswith("\\") and len(stem := edits.decode_backslashes(value.rstrip("\\")).text) >= 8:
                misread.append(stem)
            spellings = dict.fromkeys((value, *unescaped, *misread, value.replace("'", "''")), (kind, value))
            self._extend(spellings)

    def add_spelling(self, spelling: str, value: str) -> None:
        """Add another spelling of a value, if that value is known."""
        if entry := self.known.get(value):
            self._extend({spelling: entry})

    def _extend(self, spellings: dict[str, tuple[str, str]]) -> None:
        entries = [*self.known.items(), *spellings.items()]
        self.known = dict(entries[-self.max_size :] if self.max_size else entries)

    def find(self, text: str) -> Iterator[tuple[int, int, str, str]]:
        known = self.known
        for spelling in self._candidates(text, known):
            if spelling not in text:  # Much quicker than `find`, and a table can leave thousands to look for.
                continue
            kind, value = known[spelling]
            end = 0
            while (start := text.find(spelling, end)) >= 0:
                end = start + len(spelling)
                may_be_part = len(spelling) < (_WHOLE_WORD_LENGTH if self.max_size else 8)
                around = text[start - 1 : start] + text[end : end + 1]
                is_part = any(map(str.isalnum, around)) or ("_" in around and words.is_word(spelling))
                if not (may_be_part and is_part):
                    yield start, end, kind, value

    def _candidates(self, text: str, known: dict[str, tuple[str, str]]) -> Iterable[str]:
        return known


class PresentedValues(KnownValues):
    """Long secrets, each with its stand-in. A service meets new ones all the time, so they are indexed."""

    def __init__(self, max_size: int) -> None:
        super().__init__(max_size)
        self._lock = threading.RLock()
        os.register_at_fork(after_in_child=self._lock._at_fork_reinit)  # type: ignore[attr-defined]
        # By piece, the secrets that end with it. A text that holds a secret has one of its pieces at a sampled offset.
        self._index: dict[str, tuple[str, ...]] = {}

    def replace(self, stand_ins: dict[str, str]) -> None:
        """Add secrets, each with the text that replaces it."""
        with self._lock:  # Requests are served on many threads, and none may lose another's secret.
            self._add(stand_ins)

    def _add(self, stand_ins: dict[str, str]) -> None:
        known = self.known | {secret: (placeholders.STAND_IN, stand_in) for secret, stand_in in stand_ins.items()}
        index, new = self._index, list(stand_ins)
        if self.max_size and len(known) > self.max_size:
            known = dict(list(known.items())[len(known) // 2 :])
            index, new = {}, list(known)
        for secret in new:
            for end in range(len(secret) - _STRIDE + 1, len(secret) + 1):
                piece = secret[end - _PIECE_LENGTH : end]
                index[piece] = (*index.get(piece, ()), secret)
        self._index, self.known = index, known

    def _candidates(self, text: str, known: dict[str, tuple[str, str]]) -> Iterable[str]:
        if len(text) > _STRIDE * len(known):
            return known
        pieces = (text[start : start + _PIECE_LENGTH] for start in range(0, len(text), _STRIDE))
        return dict.fromkeys(secret for piece in pieces for secret in self._index.get(piece, ()) if secret in known)


# Secrets from variables and files. The kind is the variable's name.
from_environment = KnownValues()
# Tokens that servers issued. Only the latest are kept, since a service receives more as long as it runs.
issued = KnownValues(max_size=128)
# Credentials that were redacted from headers, URLs and commands. They may have come from a vault.
sent = KnownValues(max_size=32)
# What a service's callers presented, and its digests, each with its stand-in. All are long words.
presented = PresentedValues(max_size=1024)
# Those of them that the service itself made, and so may have recorded before they were identified.
given_out: deque[str] = deque(maxlen=32)
# Passwords that could be words or numbers. They are left alone in names, roles, hosts and the like.
short_passwords = KnownValues(max_size=64)
# The latest CSRF tokens. An agent finds one in a page by a pattern, which its placeholder would not match.
csrf_tokens: deque[str] = deque(maxlen=32)
# Cookies that servers set. They are often ordinary words, so they are not searched for.
_cookies: dict[str, None] = {}
# Credentials that libraries found on their own, as in `~/.netrc`. Another machine may have none.
ambient: set[str] = set()
# The names of the credential variables that the agent's own code has read.
variables_read: set[str] = set()
# Passwords that are too common a word to search for in any text, each with its kind.
common_words: dict[str, str] = {}


def version() -> tuple[object, ...]:
    """Return a value that stays equal for as long as a credential's origin cannot change."""
    tables = from_environment.known, issued.known, sent.known, presented.known
    return tables, len(credentials.known_values), len(ambient), placeholders.version()


def learn_variable(name: str, value: str) -> None:
    """Learn an environment variable's value if it is a secret, or else the secrets within it."""
    if credentials.PLACEHOLDER in value:
        return
    if names.holds_secret(name, value):
        learn_value(name, value)
        learn_value(name, value.strip())
    else:
        for number, item in enumerate(names.secrets_in_list(name, value), 1):
            learn_value(f"{name}_{number}", item[0])
        learn_within(value)


def learn_value(kind: str, secret: str) -> None:
    credentials.known_values.setdefault(secret, (kind, secret))
    if names.LOOKS_SECRET.fullmatch(secret):
        from_environment.add(kind, secret)
    else:
        learn_word(kind, secret)


def learn_word(kind: str, secret: str) -> None:
    """Learn a secret that could be a word. One that is also the value of an ordinary variable, such as a user, is."""
    common_words.setdefault(secret, kind)
    if kind == "secret" or names.is_password(kind):
        holders = (os.fsdecode(name) for name, value in list(os.environb.items()) if value == os.fsencode(secret))
        if all(map(names.certainty, holders)):
            short_passwords.add(kind, secret)


def learn_within(text: str) -> None:
    """Learn the secrets in a text's URLs and connection strings."""
    for _, _, secret in secrets_within(text) if "=" in text or "://" in text else ():
        if credentials.PLACEHOLDER not in secret:
            learn_value("secret", secret)


def secrets_within(text: str) -> list[tuple[int, int, str]]:
    """Return the start, the end and the value of each secret that its context identifies."""
    hits = ((start, end, unquote(text[start:end])) for start, end, _ in builtin_rules.find_by_context(text))
    return edits.merge_overlaps([*passwords.find(text), *hits])


def learn_environment(environment: Mapping[str, str]) -> None:
    for name, value in environment.items():
        learn_variable(name, value)


def redact_variable(name: str, value: str | None) -> str | None:
    """Return a variable's value as it is recorded, and so as a replay reads it."""
    if not value or credentials.PLACEHOLDER in value:
        return value
    if known := names.LOOKS_SECRET.fullmatch(value) and credentials.known_values.get(value):
        return placeholders.make(*known)
    if names.holds_secret(name, value):
        may_be_mode = not (names.is_certain(name) or names.is_password(name))
        return value if may_be_mode and words.is_compared_by_code(value) else placeholders.make(name, value)
    if names.secrets_in_list(name, value):
        return credentials.redact_variable(name, value, redact)
    # A secret within it gets the placeholder that it has everywhere else.
    if changes := [(start, end, placeholders.make("secret", secret)) for start, end, secret in secrets_within(value)]:
        return edits.apply(value, changes)
    return credentials.redact_variable(name, value, redact)


def redact(name: str, value: str, into: KnownValues = sent) -> str:
    """Return the placeholder of a value in a credential's position, and redact it elsewhere from now on."""
    if not value or placeholders.ANY_PLACEHOLDER.fullmatch(value):
        return value
    if known := credentials.known_values.get(value) or issued.known.get(value) or presented.known.get(value):
        return placeholders.make(*known)
    if placeholders.has_stand_in(clean := without_presented(value)):
        return clean
    kind, _ = into.known.get(value, (names.kind_of(name), value))
    learn_sent(name, value, into, kind)
    if names.is_password(name) and credentials.PLACEHOLDER not in value:
        words.sent_as_passwords.append(value)
        (into if " " not in value and names.LOOKS_SECRET.fullmatch(value) else short_passwords).add("secret", value)
    return placeholders.make(placeholders.DERIVED if _is_derived(name, value) else kind, value)


def without_known(text: str) -> str:
    """Return a text as a replay has it, as far as the known secrets go."""
    return _replace_known(text, from_environment, issued, presented, sent, short_passwords)


def without_presented(text: str) -> str:
    return _replace_known(text, presented)


def _replace_known(text: str, *tables: KnownValues) -> str:
    hits = (hit for values in tables if values.known for hit in values.find(text))
    changes = [(start, end, placeholders.make(kind, value)) for start, end, kind, value in hits]
    return edits.apply(text, edits.merge_overlaps(changes))


def redact_set_cookie(name: str, value: str) -> str:
    """Return a cookie that a server has set as it is recorded: a placeholder, unless it is a plain setting."""
    if not value or placeholders.ANY_PLACEHOLDER.fullmatch(value):
        return value
    if is_secret := names.cookie_holds_secret(name, value.strip('"')) or value in credentials.known_values:
        learn_sent("cookie", value)
    _cookies[value.strip('"')] = None
    if len(_cookies) > _MAX_COOKIES:
        for old in list(_cookies)[: _MAX_COOKIES // 2]:
            _cookies.pop(old, None)
    return cookie_placeholder(value) if is_secret else value


def cookie_placeholder(value: str) -> str:
    """Return the placeholder that a cookie got when a server set it, or "" if none did."""
    value = value.strip('"')
    return placeholders.make(placeholders.COOKIE, value) if value in _cookies else ""


def redact_response_header(name: str, value: str) -> str:
    cookie = name.removeprefix(credentials.SET_COOKIE)
    return redact(name, value) if cookie == name else redact_set_cookie(cookie, value)


def _is_derived(name: str, value: str) -> bool:
    """Whether unchanged code gives another value in a replay, where it has placeholders for its secrets."""
    if names.is_signature(name) and " " not in value and (len(value) >= 20 or names.looks_like_token(value)):
        return True
    if builtin_rules.without_claims(value) != value or entropy.is_in(value):
        return True
    if names.is_password(name) and _DIGEST.fullmatch(value):
        return True
    plain = encoded.expand(value)
    return credentials.PLACEHOLDER in plain or any(any(values.find(plain)) for values in (from_environment, issued))


def learn_sent(name: str, credential: str, into: KnownValues = sent, kind: str = "secret") -> None:
    """Learn a value that was sent as a credential, such as in a header."""
    value = builtin_rules.without_claims(credential.removeprefix("Bearer "))
    is_new = value not in credentials.known_values and credentials.PLACEHOLDER not in value
    is_new = is_new and value not in presented.known and not placeholders.has_stand_in(value)
    if is_new and len(value) >= 8 and " " not in value and names.is_random(value) and not names.is_path(value):
        into.add(kind, value)
        if "srf" in name.lower():
            csrf_tokens.append(value)


def redact_constant(text: str) -> str:
    """Return a source constant as a replay on any machine has it, so that its digest reveals no password."""
    for _, _, kind, secret in list(from_environment.find(text)):
        text = text.replace(secret, placeholders.make(kind, secret))
    for word, kind in tuple(common_words.items()):
        if word and word in text:  # Alone, or in an address or a connection string.
            text = re.sub(rf"(?<![^:=]){re.escape(word)}(?![^@;&\s])", placeholders.make(kind, word), text)
    if credentials.PLACEHOLDER in text:
        text = placeholders.PATTERN.sub(rf"{credentials.PLACEHOLDER}-\g<kind>\g<checksum>", text)
    return text


def is_ambient(credential: str) -> bool:
    return any(value in encoded.expand(credential) for value in tuple(ambient))


def redact_url(address: str) -> str:
    return credentials.redact_url(address, redact)


def redact_body(data: bytes, content_type: str) -> bytes:
    return credentials.redact_body(data, content_type, redact)


def redact_error(encoded_error: Any) -> Any:
    return credentials.redact_error(encoded_error, redact)


def redact_command(words: list[str], into: KnownValues = sent) -> list[str]:
    return credentials.redact_command(words, partial(redact, into=into))


def learn_issued(response: str, request: Callable[[], bytes]) -> None:
    """Learn the credentials in a response's fields.

    A value that only echoes the request is the agent's own, which it would also have in a replay.
    """
    for name, raw in _LONG_FIELD.findall("&" + response):
        is_new = "://" not in raw and credentials.PLACEHOLDER not in raw
        is_credential = name.lower() in ("token", "jwt") or names.is_certain(name)
        if is_new and is_credential and raw.encode() not in request():
            value = builtin_rules.without_claims(raw)
            with suppress(ValueError):
                value = unquote(json.loads(f'"{value}"'))
            issued.add("token", value)
