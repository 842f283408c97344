"""Credentials that are known by their place: a header, a part of a URL, a field, a flag or a variable's name."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

PLACEHOLDER = "otr-redacted"

_CREDENTIAL = (
    r"pass(word|wd|phrase)|secret|credentials?|authorization|cookies?"
    r"|(api|access|private|secret|subscription|signing|license|account|app|master)_?key(_id)?"
    r"|(api|access|auth|bearer|bot|csrf|id|refresh|security|session)_?token"
)
_FIELD = re.compile(rf"(.*_)?({_CREDENTIAL})")
# In these places, unlike among a tool's arguments, a bare `key` or `token` is a credential too.
_HEADER_OR_VARIABLE = re.compile(rf"(.*_)?({_CREDENTIAL}|key|token|auth|pass|pat|jwt)|.*(secret|password|api_key)_.*")
_PARAMETER = re.compile(rf"(.*_)?({_CREDENTIAL}|signature)|key|token|auth|sig|appid")
_NO_CREDENTIAL = re.compile(
    r"(.*_)?(idempotency|partition|cache|sort|primary|public|page|next|continuation|sec_websocket)_(key|token)"
    r"|.*_(file|path|dir|name|url|enabled)|google_application_credentials"
)
_PASSWORD_IN_URL = re.compile(r"(://[^/?#:@\s]*:)[^/?#\s]+@")
_PASSWORD_IN_SETTINGS = re.compile(r"(?i)\b((?:password|pwd|accountkey)=)[^;&\s]+")
_QUERY_PARAMETER = re.compile(r"(?<=[?&])([^=&#?]+)=([^&#]+)")
_JSON_FIELD = re.compile(rb'(?<!\\)("([\w-]{3,40})"\s*:\s*)"(?:[^"\\]|\\.)+"')
_LARGEST_LOGIN = 8192
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")


def _snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()


@lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    """For the name of a header, an environment variable or a command's flag."""
    name = _snake_case(name)
    return bool(_HEADER_OR_VARIABLE.fullmatch(name)) and not _NO_CREDENTIAL.fullmatch(name)


@lru_cache(maxsize=4096)
def _names_a_secret_field(name: str) -> bool:
    return len(name) < 100 and bool(_FIELD.fullmatch(_snake_case(name)))


def headers(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in pairs if not names_a_secret(name)]


def url(address: str) -> str:
    def parameter(found: re.Match[str]) -> str:
        return f"{found[1]}={PLACEHOLDER}" if _PARAMETER.fullmatch(_snake_case(found[1])) else found[0]

    if "@" in address:
        address = _PASSWORD_IN_URL.sub(rf"\1{PLACEHOLDER}@", address)
    return _QUERY_PARAMETER.sub(parameter, address) if "?" in address else address


def variable(name: str, value: str | None) -> str | None:
    if not value:
        return value
    if names_a_secret(name) and value.lower() not in ("0", "1", "true", "false", "yes", "no", "on", "off", "none"):
        return f"{PLACEHOLDER}-{name}"
    return _PASSWORD_IN_SETTINGS.sub(rf"\1{PLACEHOLDER}", url(value))


def command(words: list[str]) -> list[str]:
    kept = []
    for before, word in zip(["", *words], words, strict=False):
        name, equals, value = word.partition("=")
        if before.startswith("--") and "=" not in before and names_a_secret(before[2:]) and not word.startswith("-"):
            word = PLACEHOLDER
        elif equals and value and re.fullmatch(r"[-\w]+", name) and names_a_secret(name.lstrip("-")):
            word = f"{name}={PLACEHOLDER}"
        kept.append(url(word) if "://" in word else word)
    return kept


def fields(value: Any) -> Any:
    """Typed JSON without the text of fields such as `api_key` and `password`."""
    if type(value) is list:
        return [fields(item) for item in value]
    if type(value) is not dict:
        return value
    return {
        key: PLACEHOLDER if item and type(item) is str and _names_a_secret_field(key) else fields(item)
        for key, item in value.items()
    }


def in_error(value: Any) -> Any:
    """An encoded exception without the keys in the URLs that its messages quote."""
    if isinstance(value, str):
        return re.sub(r"\S*[?@][^\s'\"]+", lambda word: url(word[0]), value) if len(value) < 2000 else value
    if isinstance(value, list):
        return [in_error(item) for item in value]
    return {key: in_error(item) for key, item in value.items()} if isinstance(value, dict) else value


def body(data: bytes, content_type: str) -> bytes:
    """A small form or JSON request without its credential fields, as a login or a token request has them."""
    if len(data) > _LARGEST_LOGIN:
        return data
    if "x-www-form-urlencoded" in content_type:
        return url("?" + data.decode("latin-1"))[1:].encode("latin-1")
    if "json" not in content_type:
        return data

    def field(found: re.Match[bytes]) -> bytes:
        is_secret = _names_a_secret_field(found[2].decode())
        return b'%s"%s"' % (found[1], PLACEHOLDER.encode()) if is_secret else found[0]

    return _JSON_FIELD.sub(field, data)
