"""Credentials that are known by their place: a header, a part of a URL, a field, a flag or a variable's name."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from otel_agent_replay.redact import lazy

PLACEHOLDER = "otr-redacted"
# What the environment's secret variables hold, however short, each with its kind and itself.
known_values: dict[str, tuple[str, str]] = {}
# Anything else is too likely to be an ordinary word or number.
LOOKS_SECRET = lazy.pattern(r"(?:(?=.{8})(?![a-zA-Z]{0,11}$)|(?=.{6})(?=.*[0-9])(?=.*[a-zA-Z])).*", re.DOTALL)

_CREDENTIAL = (
    r"pass(word|wd|phrase)|secret|credentials?|authorization|cookies?"
    r"|(api|access|private|secret|subscription|signing|license|account|app|master)_?key(_id)?"
    r"|(api|access|auth|bearer|bot|csrf|id|refresh|security|session)_?token"
)
_FIELD = lazy.pattern(rf"(.*_)?({_CREDENTIAL})")
# In these places, unlike among a tool's arguments, a bare `key` or `token` is a credential too.
_HEADER_OR_VARIABLE = lazy.pattern(
    rf"(.*_)?({_CREDENTIAL}|key|token|auth|pass|pat|jwt)|.*(secret|password|api_key)(_.*)?|.+_pwd"
)
_PARAMETER = lazy.pattern(rf"(.*_)?({_CREDENTIAL}|signature)")
# With an ordinary word for a value, as in `?key=colour`, these say what is asked, and a replay must compare them.
AMBIGUOUS_PARAMETERS = ("key", "token", "auth", "sig", "appid")
_NO_CREDENTIAL = lazy.pattern(
    r"(.*_)?(idempotency|partition|cache|sort|primary|public|page|next|continuation|sec_websocket)_(key|token)"
    r"|.*_(file|path|dir|name|url|enabled)|google_application_credentials"
    r"|(.*_)?(max|min)_(\w+_)?token|.*_(length|limit|size|count|ttl|timeout|seconds|minutes|hours|days)"
)
# A long user name with no password is a token, as in a git remote or an error tracker's address.
_PASSWORD_IN_URL = lazy.pattern(r"(://(?:[^/?#:@\s]*+:|(?=[\w-]{24,}+@)))[^/?#\s]+@")
_HEADER_IN_COMMAND = lazy.pattern(r"(?i)(?<![\w-])((authorization|cookie|\w++-[\w-]++): ?(?:[a-z]{3,9} )?)[^\s'\"]{8,}")
_LOGIN_FLAGS = ("-u", "--user", "--proxy-user")
_PASSWORD_IN_SETTINGS = lazy.pattern(r"(?i)\b((?:password|pwd|accountkey)=)[^;&\s]+")
_QUERY_PARAMETER = lazy.pattern(r"(?<=[?&])([^=&#?]{1,100}+)=([^&#]+)")
_JSON_FIELD = lazy.pattern(rb'(?<!\\)("([\w-]{3,40})"\s*:\s*)"(?:[^"\\]|\\.)+"')
_LARGEST_LOGIN = 8192
_WORD_BREAK = lazy.pattern(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]")


def _snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()


@lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    """For the name of a header, an environment variable or a command's flag."""
    name = _snake_case(name[-200:])
    return bool(_HEADER_OR_VARIABLE.fullmatch(name)) and not _NO_CREDENTIAL.fullmatch(name)


@lru_cache(maxsize=4096)
def names_a_secret_field(name: str) -> bool:
    return len(name) < 100 and bool(_FIELD.fullmatch(_snake_case(name)))


@lru_cache(maxsize=4096)
def names_a_secret_parameter(name: str) -> bool:
    return bool(_PARAMETER.fullmatch(_snake_case(name)))


def names_an_issued_secret(name: str) -> bool:
    """For a field of an answer."""
    return name.lower() in ("token", "jwt") or names_a_secret_field(name)


def response_headers(pairs: Iterable[tuple[str, str]]) -> list[list[str]]:
    """A cookie keeps its name, since the agent may look for it. A redirect may be to a signed address."""
    kept = []
    for name, value in pairs:
        if name.lower() == "set-cookie":
            kept.append([name, f"{value.partition('=')[0]}={PLACEHOLDER}"])
        elif not names_a_secret(name):
            kept.append([name, url(value) if name.lower() == "location" else value])
    return kept


def url(address: str) -> str:
    def parameter(found: re.Match[str]) -> str:
        name, value = _snake_case(found[1]), found[2]
        may_be_key = LOOKS_SECRET.fullmatch(value) or unquote(value) in known_values
        is_secret = may_be_key if name in AMBIGUOUS_PARAMETERS else _PARAMETER.fullmatch(name)
        return f"{found[1]}={PLACEHOLDER}" if is_secret else found[0]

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
    def header(found: re.Match[str]) -> str:
        return found[1] + PLACEHOLDER if names_a_secret(found[2]) else found[0]

    kept, is_curl = [], any(word.endswith("curl") for word in words)
    for before, word in zip(["", *words], words, strict=False):
        name, equals, value = word.partition("=")
        if before.startswith("--") and "=" not in before and names_a_secret(before[2:]) and not word.startswith("-"):
            word = PLACEHOLDER
        elif equals and value and re.fullmatch(r"[-\w]+", name) and names_a_secret(name.lstrip("-")):
            word = f"{name}={PLACEHOLDER}"
        elif is_curl and before in _LOGIN_FLAGS and ":" in word:
            word = f"{word.partition(':')[0]}:{PLACEHOLDER}"
        kept.append(_HEADER_IN_COMMAND.sub(header, _in_text(word)))
    return kept


def _in_text(text: str) -> str:
    """Word by word, so that nothing after an address is taken for its last parameter."""
    return re.sub(r"[^\s'\"]+", lambda word: url(word[0]), text) if "?" in text or "@" in text else text


def fields(value: Any, hide: Callable[[str], str]) -> Any:
    """Typed JSON without the text of fields such as `api_key` and `password`."""
    if type(value) is list:
        return [fields(item, hide) for item in value]
    if type(value) is not dict:
        return value
    return {
        key: hide(item) if type(item) is str and names_a_secret_field(key) else fields(item, hide)
        for key, item in value.items()
    }


def in_error(value: Any) -> Any:
    """An encoded exception without the keys in the URLs that its messages quote."""
    if isinstance(value, str):
        return _in_text(value)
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
        is_secret = names_a_secret_field(found[2].decode())
        return b'%s"%s"' % (found[1], PLACEHOLDER.encode()) if is_secret else found[0]

    return _JSON_FIELD.sub(field, data)
