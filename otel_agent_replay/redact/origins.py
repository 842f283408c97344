"""Where a credential in a request's header came from, in words that hold no secret and that a replay can compare.

An origin is a list of words with spaces between them. Most are placeholders, whose kind is the name of a variable or a
setting, `token` or `cookie` for what a server issued, `derived` for what looks computed, or `secret` for anything else.
"""

import binascii
import json
from contextlib import suppress

from otel_agent_replay.model import entropy, lazy_regex
from otel_agent_replay.redact import builtin_rules, credentials, encoded, names, placeholders, secrets

# A hash or a signature, in hexadecimal or in base64.
DIGEST = lazy_regex.pattern(r"[0-9a-fA-F]{32}|[\w+/-]{27}")
# The id of the key that signed a request, in AWS's, OAuth 1's and HTTP's own schemes.
_SIGNER = lazy_regex.pattern(r'(?i)\b(?:credential|oauth_consumer_key|keyid|username)="?([^\s/,"]+)')
_SIGNATURE = lazy_regex.pattern(r"(?i)(?:signature|response|sig)=")
_FIELD_VALUE = lazy_regex.pattern(r'(?<=[=:"])[^\s=:",]+')
# The claims of a JWT that say who may do what. The others are often times and random ids.
_CLAIMS = ("sub", "scope", "role", "roles")
_MAX_USER_LENGTH = 15
# Follows a placeholder, for the bytes that its value encodes in base64.
DECODED = " decoded"
# Follows the value of a plain cookie.
SET_BY_SERVER = " (set by a server)"


def of_header(name: str, value: str) -> str:
    """Return the origin of a header such as `Authorization`."""
    scheme, _, secret = value.strip().partition(" ")
    if not secret or value in credentials.known_values:
        return _of_secret(name, value)
    if _SIGNATURE.search(secret) and "," in secret:
        signer = _SIGNER.search(secret)
        return _of_secret(name, signer[1]) if signer else credentials.PLACEHOLDER
    if scheme.lower() == "basic" and secret not in credentials.known_values:
        with suppress(ValueError):
            user, password = binascii.a2b_base64(secret, strict_mode=True).decode("latin-1").split(":", 1)
            # Some services take their key as the user's name.
            is_name = password and ("@" in user or len(user) <= _MAX_USER_LENGTH) and not _secrets_in(user)
            words = user if is_name else _of_secret(name, user), _of_secret(name, password)
            return " ".join(filter(None, words))
    return _of_secret(name, secret if scheme.isalpha() else value)


def of_cookies(header: str) -> dict[str, str]:
    """Return the origin of each cookie in a `Cookie` header, by name."""
    if header in credentials.known_values or placeholders.ANY_PLACEHOLDER.fullmatch(header) or "=" not in header:
        return {"": _of_secret("cookie", header)}
    cookies = (part.strip().partition("=") for part in header.split(";"))
    return {name: _of_cookie(name, value) for name, _, value in cookies if value}


def of_signing_key(key: str) -> str:
    if known := credentials.known_values.get(key) or secrets.issued.known.get(key):
        return placeholders.make(*known)
    return "+".join(_secrets_in(key)) or placeholders.make(placeholders.DERIVED, key)


def describe_key(key: str) -> str:
    """Return the origin of a key, and a checksum of whatever the code has added to the secrets in it."""
    key = _as_decoded_secret(key) or key
    origin = of_signing_key(key)
    rest = placeholders.PLACEHOLDER_OR_DUMMY.sub("", secrets.without_known(key))
    is_extended = rest and rest != key and key not in credentials.known_values
    return f"{origin} with{placeholders.checksum_of(rest)}" if is_extended else origin


def _as_decoded_secret(key: str) -> str:
    """Return what a replay has for a key that was decoded from a variable's base64, or "" for any other key."""
    if len(key) < 12 or key in credentials.known_values:
        return ""
    standard = binascii.b2a_base64(encoded.as_bytes(key), newline=False).decode().rstrip("=")
    forms = standard, standard.replace("+", "-").replace("/", "_")
    holders = (entry for value, entry in secrets.from_environment.known.items() if value.rstrip("=").endswith(forms))
    return placeholders.make(*holder) + DECODED if (holder := next(holders, None)) else ""


def variable_of(text: str) -> str:
    """Return the name of the variable or the setting whose value or placeholder a text is, or ""."""
    if match := placeholders.PATTERN.fullmatch(text.strip()):
        kind = match["kind"]
    else:
        forms = text, text.strip(), text.replace("\n", "\\n")
        kind = next((credentials.known_values[form][0] for form in forms if form in credentials.known_values), "")
    return kind if kind and placeholders.is_named(kind) else ""


def _of_cookie(name: str, value: str) -> str:
    if not names.cookie_holds_secret(name, value.strip('"')) and value not in credentials.known_values:
        return value.strip('"') + (SET_BY_SERVER if secrets.cookie_placeholder(value) else "")
    return secrets.cookie_placeholder(value) or _of_secret(name, value.strip('"'))


def _of_secret(name: str, secret: str) -> str:
    if placeholders.has_stand_in(forwarded := secrets.without_presented(secret)):
        return builtin_rules.without_claims(forwarded)
    if known := credentials.known_values.get(secret) or secrets.issued.known.get(secret):
        return placeholders.make(*known)
    if (words := _secrets_in(secret)) or not secret:
        return " ".join(words)
    if (signature := builtin_rules.without_claims(secret)) != secret:
        return " ".join([*_claims(secret), placeholders.make(placeholders.DERIVED, signature)])
    is_derived = DIGEST.search(secret) or entropy.is_in(secret)
    return placeholders.make(placeholders.DERIVED if is_derived else names.kind_of(name), secret)


def _secrets_in(text: str) -> list[str]:
    """Return the placeholders of the known secrets in a text. In a replay, the text holds those in their place."""
    hits = [(match.start(), match[0]) for match in placeholders.PLACEHOLDER_OR_DUMMY.finditer(text)]
    for values in (secrets.from_environment, secrets.issued):
        hits += ((start, placeholders.make(kind, value)) for start, _, kind, value in values.find(text))
    for field in _FIELD_VALUE.finditer(text):  # A short one is not searched for.
        if known := credentials.known_values.get(field[0]):
            hits.append((field.start(), placeholders.make(*known)))
    return list(dict.fromkeys(placeholder for _, placeholder in sorted(hits)))


def _claims(jwt: str) -> list[str]:
    with suppress(ValueError, TypeError):
        claims = json.loads(binascii.a2b_base64(jwt.split(".")[1].replace("-", "+").replace("_", "/") + "=="))
        texts = ((name, str(claims[name])) for name in _CLAIMS if name in claims)
        return [f"{name}={''.join(_secrets_in(text) or text.split())}" for name, text in texts]
    return []
