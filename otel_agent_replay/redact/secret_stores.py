"""Secrets in the answer of a secret manager or a credential command. They need have no telling name or format."""

import binascii
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.redact import builtin_rules, credentials, encoded, names, placeholders, secrets

# An answer that has none of these is not parsed.
_HINTS = ("ecret", "SecureString", "lease_id", "CONCEALED", "Plaintext")
# All that these print is a secret, or a table of them.
_STORE_COMMAND = lazy_regex.pattern(
    r"(?<![\w.-])(?:op (?:read|item get)|(?:go)?pass show|vault (?:kv get|read)|bw get|secret-tool lookup|keyring get"
    r"|security find-\w+-password|doppler secrets|infisical secrets get|secretsmanager get-secret-value"
    r"|secrets versions access|keyvault secret show|get secrets?[ /].*(?:jsonpath|template)|ssm .*--with-decryption)"
    r"|^(?:go)?pass \S+/\S+$"
)
# A word of a command, a URL's path or a tool's name, such as `print-access-token` or `get_secret`.
_ASKS_FOR_SECRET = lazy_regex.pattern(
    r"(?i)(?:secrets?|password|passphrase|token|api.?key|credentials?)(?:\.\w+)?(?![\w-])"
)
_GETS_SECRET = lazy_regex.pattern(r"(?i)(?:get|read|fetch|load|look_?up)\w*(?:secret|password|passphrase)(?:_?value)?")
_ROW = lazy_regex.pattern(r"""(?m)^(?:export )?([\w.-]++)(?: *+[=:] *+| {2,}+)(["']?)(\S.*?)\2[ \r]*+$""")
# What is stored beside a secret, and says where and for whom it is.
_ORDINARY_NAME = lazy_regex.pattern(
    r"(?i).*(?:user|login|name|host|server|port|db|database|schema|engine|region|bucket|mail|env|environment|model|type"
    r"|mode|version|path|time|duration|(?<![a-z])id|(?-i:Id)|identifier|crt|metadata)"
)
_HOST_OR_TIME = lazy_regex.pattern(r"(?>(?:[a-z\d-]++\.)+)[a-z]{2,}+(?::\d+)?|[\d.:TZ+-]{0,32}[.:-][\d.:TZ+-]{1,32}|-+")
_MAX_DEPTH = 8
_MIN_STAND_IN_LENGTH = 22


def learn(subject: str, answer: str, request: Callable[[], bytes]) -> None:
    """Learn the secrets in what a URL's path, a command line or a tool's name (`subject`) has been answered with."""
    for value in _find(subject, answer.strip()):
        if credentials.PLACEHOLDER not in value and encoded.as_bytes(value) not in request():
            secrets.issued.add(
                "token" if names.looks_like_token(value) else "secret", builtin_rules.without_claims(value)
            )


def _find(subject: str, answer: str) -> Iterator[str]:
    if answer.startswith(("{", "[")) and (_STORE_COMMAND.search(subject) or any(map(answer.__contains__, _HINTS))):
        with suppress(ValueError, RecursionError):
            if found := list(_in_document(json.loads(answer), 0)):
                yield from found
                return
    if _STORE_COMMAND.search(subject):
        yield from _in_base64(answer, or_text=True) if "jsonpath" in subject else _in_content(answer)
    elif _GETS_SECRET.fullmatch(subject) and " " not in answer:
        yield from _in_content(answer)
    elif _is_bare_token(answer) and _ASKS_FOR_SECRET.search(subject):
        yield from _in_content(answer.strip('"'))


def _is_bare_token(answer: str) -> bool:
    is_one_word = not answer.startswith(("{", "[", "<")) and len(answer.split(maxsplit=1)) == 1
    return is_one_word and (names.looks_like_token(answer) or names.is_scrambled(answer))


def _in_document(node: Any, depth: int) -> Iterator[str]:
    """Yield the secrets in JSON that has the shape of a secret manager's answer."""
    match node:
        case {"SecretString": str(text)} | {"Type": "SecureString", "Value": str(text)}:  # AWS
            yield from _in_content(text)
        case {"SecretBinary": str(digits)} | {"KeyId": _, "Plaintext": str(digits)}:
            yield from _in_base64(digits)
        case {"name": str(name), "payload": {"data": str(digits)}} if "/secrets/" in name:  # Google Cloud
            yield from _in_base64(digits)
        case {"id": str(name), "value": str(text)} if "/secrets/" in name:  # Azure
            yield from _in_content(text)
        case {"type": "CONCEALED", "value": str(text)}:  # 1Password
            yield from _in_content(text)
        case {"secretKey": str(name), "secretValue": str(text)}:  # Infisical
            yield from _in_field(name, text)
        case {"lease_id": _, "data": {"data": dict(fields)}} | {"lease_id": _, "data": dict(fields)}:  # Vault
            yield from _in_fields(fields)
        case {"kind": "SecretList", "items": list(items)}:  # Kubernetes
            for item in items:
                yield from _in_document(item | {"kind": "Secret"} if type(item) is dict else None, depth)
        case {"kind": "Secret", "data": dict(fields)}:
            for name, digits in fields.items():
                yield from _in_base64(str(digits)) if not _is_ordinary(name) else ()
        case dict() | list() if depth < _MAX_DEPTH:
            for child in node.values() if type(node) is dict else node:
                yield from _in_document(child, depth + 1)


def _in_base64(digits: str, *, or_text: bool = False) -> Iterator[str]:
    try:
        data = binascii.a2b_base64(digits, strict_mode=True)
    except ValueError:
        data = b""
    if encoded.is_text(data):
        yield from _in_content(data.decode().strip())
    elif or_text:
        yield from _in_content(digits)
    elif len(digits) >= _MIN_STAND_IN_LENGTH and data:  # A binary key, which a replayed agent must be able to decode.
        secrets.presented.replace({digits: placeholders.make_stand_in(digits)})


def _in_content(text: str) -> Iterator[str]:
    """Yield a stored secret, or those within it if it is JSON, settings or an address, which must still parse."""
    with suppress(ValueError, RecursionError):
        if type(fields := json.loads(text)) in (dict, list):
            yield from _in_fields(fields) if type(fields) is dict else ()
            return
    if "://" in text or text.startswith("-----BEGIN") or re.search(r"(?i);\w*(?:password|pwd|key)=", text):
        yield from (secret for _, _, secret in secrets.secrets_within(text))
    elif "\n" not in text and names.holds_secret("token", text) and not _HOST_OR_TIME.fullmatch(text):
        yield text
    if "\n" in text and not text.startswith("-----BEGIN"):
        first = text.partition("\n")[0].strip()  # `pass` has the password there, and other fields after it.
        yield from _in_content(first) if " " not in first and not _ROW.match(first) else ()
        yield from _in_fields({row[1]: row[3] for row in _ROW.finditer(text)})


def _in_fields(fields: dict[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        yield from _in_fields(value) if type(value) is dict else _in_field(name, value) if type(value) is str else ()


def _in_field(name: str, value: str) -> Iterator[str]:
    may_be_word = names.is_likely(name) or name == "value"
    if not _is_ordinary(name) and (may_be_word or names.LOOKS_SECRET.fullmatch(value)):
        yield from _in_content(value)


def _is_ordinary(name: str) -> bool:
    return bool(_ORDINARY_NAME.fullmatch(name)) and not names.is_likely(name)
