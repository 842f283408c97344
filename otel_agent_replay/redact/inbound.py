"""Credentials that a service's callers present: tokens, cookies and signatures.

The service parses and verifies them, so only the secret part is replaced, by a stand-in of the same length and
alphabet. A token's claims, and a signature's timestamp, are kept.
"""

import binascii
import json
import re
import string
from collections.abc import Iterator
from contextlib import suppress

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.redact import credentials, edits, names, payloads, placeholders, secrets, words

# An escape is matched only to be skipped. A prefix such as `sk_live_` says what kind of token follows.
_SECRET_PART = lazy_regex.pattern(
    r"%[0-9A-Fa-f]{2}|(?:[a-z]{2,8}_(?:live_|test_)?(?=[\w-]{22}))?(?P<secret>[\w+/-]{22,}+=*+)", re.ASCII
)
_WHOLE_PART = lazy_regex.pattern(r"(?P<secret>[\w+/-]{22,}+=*+)", re.ASCII)
_SIGNATURE_HEADER = lazy_regex.pattern(r"(?:.*-)?(?:signature|sig|hmac)(?:-.*)?")
_CSRF_FIELD = lazy_regex.pattern(rb'([cx]srf[\w-]{0,20}+)(?:=|"\r\n\r\n)([\w.-]{22,200}+)')
_MASKED_CSRF_TOKEN = lazy_regex.pattern(r"[a-zA-Z0-9]{64}")
_CSRF_ALPHABET = string.ascii_letters + string.digits
# A service may store a token as one of these digests.
_DIGESTS = ("sha256", "sha512", "sha1", "md5")
# How much of an opaque token may stay readable, such as the id in `id.secret`.
_MAX_KEPT_LENGTH = 24
_MAX_SIGNED_TEXTS = 256

# For the signed part of each recent token, the stand-in of its signature.
signed_texts: dict[bytes, str] = {}


def is_signature_header(name: str) -> bool:
    return bool(_SIGNATURE_HEADER.fullmatch(name))


def redact_header(name: str, value: str) -> str:
    if name == "cookie" and "=" in value:
        return ";".join(map(_redact_cookie, value.split(";")))
    if is_signature_header(name) and not any(payloads.find(value)):
        return _WHOLE_PART.sub(lambda part: stand_in(part[0]) if _is_random(part[0]) else part[0], value)
    if not (names.holds_secret(name, value) or "eyJ" in value):
        return value
    scheme, _, secret = value.rpartition(" ")
    if scheme.lower() == "basic" and secret not in credentials.known_values:
        with suppress(ValueError):
            return f"{scheme} {_redact_login(secret)}"
    if not names.holds_secret(name, value):
        return _redact_signed(value) or value
    return f"{scheme} {redact(name, secret)}" if scheme.isalpha() else redact(name, value)


def redact_query(query: str) -> str:
    return credentials.redact_url(f"?{query}", redact)[1:]


def redact_body(body: bytes, content_type: str) -> bytes:
    clean = credentials.redact_body(body, content_type, redact)
    if "form" in content_type and b"srf" in clean:  # Also in a form that is large, or holds files.
        for field in list(_CSRF_FIELD.finditer(clean))[:4]:
            clean = clean.replace(field[2], redact(field[1].decode(), field[2].decode()).encode())
    return clean


def redact(name: str, value: str) -> str:
    """Return what is recorded in place of a credential, and replace it alike wherever the service puts it.

    A key from the environment becomes that variable's placeholder, which a replayed service accepts.
    """
    if names.is_password(name) or words.is_written_in_code(value):  # A replay gets the latter back from the code.
        return secrets.redact(name, value)
    if value in credentials.known_values or value in secrets.issued.known:
        clean = secrets.redact(name, value)
    elif signed := _redact_signed(value):
        return signed
    elif "srf" in name.lower() and _MASKED_CSRF_TOKEN.fullmatch(value) and not _is_hexadecimal(value):
        return _redact_masked(value)
    else:
        clean = _redact_opaque(value) or secrets.redact(name, value)
    _learn_digests(value, clean)
    return clean


def stand_in(secret: str) -> str:
    """Return a secret's stand-in, and replace the secret with it from now on."""
    if known := secrets.presented.known.get(secret):
        return known[1]
    if known := credentials.known_values.get(secret):
        return placeholders.make(*known)
    replacement = placeholders.make_stand_in(secret)
    secrets.presented.replace({secret: replacement})
    return replacement


def _is_random(word: str) -> bool:
    is_redacted = placeholders.has_stand_in(word)
    return is_redacted or (credentials.PLACEHOLDER not in word and names.looks_like_token(word.replace("/", "")))


def _is_hexadecimal(text: str) -> bool:
    return not text.strip(string.hexdigits)


def _redact_cookie(pair: str) -> str:
    name, equals, quoted = pair.partition("=")
    if not names.cookie_holds_secret(name.strip(), value := quoted.strip('" ')):
        return pair
    return name + equals + quoted.replace(value, redact(name.strip(), value))


def _redact_login(encoded: str) -> str:
    """Redact `Basic` credentials so that they still decode. Some services take their key as the user's name."""
    user, password = binascii.a2b_base64(encoded, strict_mode=True).decode().split(":", 1)
    if not password or user in credentials.known_values or ("@" not in user and names.looks_like_token(user)):
        user = redact("api_key", user)
    login = f"{user}:{secrets.redact('password', password)}"
    return binascii.b2a_base64(login.encode(), newline=False).decode()


def _redact_signed(token: str) -> str:
    """Return a token with its payload kept and the rest redacted, or "" if it has no payload or no signature."""
    if not (readable := list(payloads.find(token))):
        return ""
    parts = list(_WHOLE_PART.finditer(token, readable[-1].end))
    if not parts or any(len(part) > _MAX_KEPT_LENGTH for part in _WHOLE_PART.split(token[readable[-1].end :])[::2]):
        return ""
    if credentials.PLACEHOLDER in parts[-1][0]:
        return token
    for payload in readable:
        if payload.may_name_secret():
            _learn_claims(payload.text)
    changes = [(*part.span(), stand_in(part[0])) for part in parts]
    if len(signed_texts) > _MAX_SIGNED_TEXTS:
        for old in list(signed_texts)[: _MAX_SIGNED_TEXTS // 4]:
            signed_texts.pop(old, None)
    signed_texts[token[: parts[-1].start() - 1].encode(errors="replace")] = changes[-1][2]
    return edits.apply(token, changes)


def _learn_claims(text: str) -> None:
    """Learn the secrets among a token's claims, such as the CSRF token that a form repeats."""
    with suppress(ValueError, RecursionError):
        if isinstance(claims := json.loads(text), dict):
            for name, value in claims.items():
                if isinstance(value, str) and (names.is_likely(name) or "srf" in name.lower()):
                    _redact_opaque(value)


def _redact_opaque(token: str) -> str:
    """Return a token with stand-ins for its long random parts, or "" if that would leave much of it."""
    parts = [part for part in _SECRET_PART.finditer(token) if part["secret"] and _is_random(part["secret"])]
    if not parts or len(token) - sum(len(part["secret"]) for part in parts) > _MAX_KEPT_LENGTH:
        return ""
    changes = [(*part.span("secret"), stand_in(part["secret"])) for part in parts]
    for start, end, replacement in changes:
        _learn_digests(token[start:end], replacement)
    return edits.apply(token, changes)


def _redact_masked(token: str) -> str:
    """Redact a CSRF token that is a mask, and the cookie's secret shifted by that mask, as Django's are."""
    mask, shifted = ([_CSRF_ALPHABET.index(letter) for letter in half] for half in (token[:32], token[32:]))
    secret = "".join(_CSRF_ALPHABET[letter - shift] for letter, shift in zip(shifted, mask, strict=True))
    clean = _CSRF_ALPHABET[0] * 32 + stand_in(secret)
    secrets.presented.replace({token: clean})
    return clean


def _learn_digests(token: str, clean: str) -> None:
    """Replace each digest of a token with the digest that a replay will compute."""
    if token and next(digests(token)) not in secrets.presented.known:
        secrets.presented.replace(dict(zip(digests(token), digests(clean), strict=True)))


def digests(token: str) -> Iterator[str]:
    """Yield the digests by which a service may store a token."""
    import hashlib

    for algorithm in _DIGESTS:
        yield hashlib.new(algorithm, token.encode(errors="replace"), usedforsecurity=False).hexdigest()


def learn_cookies_set(lines: list[str]) -> None:
    """Learn the credentials in a response's `Set-Cookie` headers. The service may already have stored them."""
    for line in lines:
        pair = line.partition(";")[0]
        if (clean := _redact_cookie(pair)) != pair and not any(payloads.find(clean)):
            secrets.given_out.append(pair.partition("=")[2].strip('" '))
