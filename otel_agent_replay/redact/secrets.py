"""Credentials that are known by their value, and replaced wherever they turn up."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import quote, unquote

from otel_agent_replay.redact import credentials

_URL_PASSWORD = re.compile(r"://(?:[^/?#:@\s]*:)?([^/?#\s]+)@")
# A field of JSON, a form or XML, whose value is one long word.
_LONG_FIELD = re.compile(r'["&<]([\w-]{3,40})(?:"\s*:\s*"|=|>)([\w.~+/=%|:\\-]{16,})(?=["&<\r\n]|$)', re.ASCII)
_SIGNED_CLAIMS = re.compile(r"eyJ[\w-]+\.[\w-]+\.(?=[\w-]{16,}$)")

_from_environment: dict[bytes, bytes] = {}
# Only the latest, since a service is handed tokens for as long as it runs.
_issued: deque[dict[bytes, bytes]] = deque(maxlen=64)
_placeholders: dict[bytes, bytes] = {}


def learn(name: str, value: str) -> None:
    """Take note of an environment variable, if it holds a secret."""
    kept = credentials.variable(name, value)
    if kept is None or kept == value or credentials.PLACEHOLDER in value:
        return
    if password := not credentials.names_a_secret(name) and _URL_PASSWORD.search(value):
        value, kept = password[1], credentials.PLACEHOLDER
    credentials.known_values.add(value)
    if credentials.LOOKS_SECRET.fullmatch(value):
        _from_environment.update(_spellings(value, kept))
        _publish()


def learn_environment(environment: Mapping[str, str]) -> None:
    for name, value in environment.items():
        learn(name, value)


def learn_issued(answer: bytes, question: Callable[[], bytes]) -> bool:
    """Take note of the credentials in an answer's fields. True if it has any.

    What only echoes the question is the agent's own value, which it would have in a replay too.
    """
    fields = _LONG_FIELD.findall("&" + answer.decode("latin-1"))
    found = [value for name, value in fields if credentials.names_an_issued_secret(name)]
    found = [value for value in found if "://" not in value and credentials.PLACEHOLDER not in value]
    found = [value for value in found if value.encode() not in question()]
    for written in found:
        # A JWT is useless without its signature, and the agent may read its claims.
        value = written = _SIGNED_CLAIMS.sub("", written, count=1)
        with suppress(ValueError):
            value = unquote(json.loads(f'"{written}"'))
        placeholder = f"{credentials.PLACEHOLDER}-{hashlib.sha256(written.encode()).hexdigest()[:11]}"
        spellings = _spellings(written, placeholder) | _spellings(value, placeholder)
        if spellings not in list(_issued):
            _issued.append(spellings)
            _publish()
    return bool(found)


def _spellings(value: str, placeholder: str) -> dict[bytes, bytes]:
    raw = value.encode(errors="surrogateescape")
    spellings = raw, json.dumps(value)[1:-1].encode(), quote(raw, safe="").encode()
    return dict.fromkeys(spellings, json.dumps(placeholder)[1:-1].encode())


def _publish() -> None:
    """The longest go first, in case one secret holds another. A new dict, since other threads are reading."""
    global _placeholders
    known = {secret: placeholder for issued in list(_issued) for secret, placeholder in issued.items()}
    _placeholders = dict(sorted((known | _from_environment).items(), key=lambda pair: -len(pair[0])))


def scrub(data: bytes) -> bytes:
    """Returns `data` itself if it holds no known secret."""
    for secret, placeholder in _placeholders.items():
        if secret in data:
            data = data.replace(secret, placeholder)
    return data
