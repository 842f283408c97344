"""Credentials that are known by their value, and replaced wherever they turn up."""

import json
import re
from collections.abc import Mapping
from urllib.parse import quote

from otel_agent_replay.redact import credentials

# A shorter value, or one made of letters alone, is too likely to be an ordinary word in a prompt.
_LOOKS_SECRET = re.compile(r"(?=.{8})(?![a-zA-Z]{0,19}$).*", re.DOTALL)
_URL_PASSWORD = re.compile(r"://[^/?#:@\s]*:([^/?#\s]+)@")

_placeholders: dict[bytes, bytes] = {}


def learn(name: str, value: str) -> None:
    """Take note of an environment variable, if it holds a secret."""
    global _placeholders
    kept = credentials.variable(name, value)
    if kept is None or kept == value or credentials.PLACEHOLDER in value:
        return
    if password := not credentials.names_a_secret(name) and _URL_PASSWORD.search(value):
        value, kept = password[1], credentials.PLACEHOLDER
    if _LOOKS_SECRET.fullmatch(value):
        raw = value.encode(errors="surrogateescape")
        spellings = {raw, json.dumps(value)[1:-1].encode(), quote(raw, safe="").encode()}
        known = _placeholders | dict.fromkeys(spellings, json.dumps(kept)[1:-1].encode())
        # The longest go first, in case one secret holds another. A new dict, since other threads are reading.
        _placeholders = dict(sorted(known.items(), key=lambda pair: -len(pair[0])))


def learn_environment(environment: Mapping[str, str]) -> None:
    for name, value in environment.items():
        learn(name, value)


def scrub(data: bytes) -> bytes:
    """Returns `data` itself if it holds no known secret."""
    for secret, placeholder in _placeholders.items():
        if secret in data:
            data = data.replace(secret, placeholder)
    return data
