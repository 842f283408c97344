"""Placeholders for redacted values: `otr-redacted-KIND-MARK`.

The mark is the key's id and the value's HMAC under it. A credential that a service parses gets a stand-in instead: a
placeholder with the length and the alphabet of its value.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.project import secure_files, store_location
from otel_agent_replay.redact import names
from otel_agent_replay.redact.credentials import PLACEHOLDER

KEY_VARIABLE = "OTR_REDACTION_KEY"
REASON = "a secret or personal data was replaced by its placeholder"
# The kind of a value that is new in each run, such as a signature or a random draw. Only its presence is compared.
DERIVED = "derived"
# The kind of a cookie that a server set.
COOKIE = "cookie"
# The kind of a known value that is itself the replacement.
STAND_IN = "stand-in"
_STAND_IN_PREFIX, _HEXADECIMAL_PREFIX = "otrredacted", b"otr-r".hex()
_HEXADECIMAL = lazy_regex.pattern(r"[0-9a-f]+|[0-9A-F]+|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_HAS_STAND_IN = lazy_regex.pattern(rf"{_STAND_IN_PREFIX}|(?i:{_HEXADECIMAL_PREFIX[:8]}-?{_HEXADECIMAL_PREFIX[8:]})")
_MAX_RECENT, _MAX_RECENT_LENGTH = 256, 4096
_KEY_FILE = "redaction.key"
# Consonants spell no word and no number, so no rule takes a placeholder for a secret.
_LETTERS = "bcdfghjkmnpqrstv"
_AS_LETTERS = str.maketrans("0123456789abcdef", _LETTERS)
_KEY_ID_LENGTH, _DIGEST_LENGTH, _CHECKSUM_LENGTH = 6, 16, 3
PATTERN = lazy_regex.pattern(
    rf"{PLACEHOLDER}-(?P<kind>\w{{1,64}})(?P<checksum>-[{_LETTERS}]{{{_CHECKSUM_LENGTH}}}|)"
    rf"-(?P<mark>[{_LETTERS}]{{{_KEY_ID_LENGTH + _DIGEST_LENGTH}}})",
    re.ASCII,
)
# Also matches the constant mask and a variable's dummy.
ANY_PLACEHOLDER = lazy_regex.pattern(rf"{PLACEHOLDER}(-[\w-]+)?")
# The same, but it ends where the text around it goes on.
PLACEHOLDER_OR_DUMMY = lazy_regex.pattern(rf"{PATTERN.pattern}|{PLACEHOLDER}(?:-\w+)?", re.ASCII)

_key = b""
# The latest placeholders, by key, kind and value.
_recent: dict[tuple[bytes, str, str], str] = {}
_made_count = 0


def key() -> bytes:
    """Return the redaction key, and create it on first use."""
    global _key
    if not _key:
        with scopes.muted():
            _key = _read_key() or _create_key()
    return _key


def key_for_replay() -> bytes:
    """Return the redaction key, or a temporary one: a replay must not create the file."""
    global _key
    _key = _key or _read_key() or os.urandom(32)
    return _key


def use_key(new_key: bytes) -> None:
    global _key
    _key = new_key


def _read_key() -> bytes:
    with suppress(OSError, RuntimeError):  # The latter for a user with no home.
        return (
            os.environ.get(KEY_VARIABLE, "").strip().encode()
            or (store_location.keys_directory() / _KEY_FILE).read_bytes().strip()
        )
    return b""


def _create_key() -> bytes:
    """Create the key file. If it cannot be written, the key lasts only as long as the process."""
    new_key = os.urandom(32).hex().encode()
    with suppress(OSError, RuntimeError):
        directory = store_location.keys_directory()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = directory / f".{os.urandom(8).hex()}"
        secure_files.write(draft, new_key + b"\n")
        with suppress(FileExistsError):  # Of two processes that start together, one wins.
            os.link(draft, directory / _KEY_FILE)
        draft.unlink()
    return _read_key() or new_key


def _hmac_letters(message: bytes) -> str:
    import hmac

    with scopes.muted():
        return hmac.digest(key(), message, "sha256")[:8].hex().translate(_AS_LETTERS)


def mark_of(value: str) -> str:
    digest = _hmac_letters(b"value:" + value.encode(errors="surrogatepass"))
    return _hmac_letters(b"key id")[:_KEY_ID_LENGTH] + digest[:_DIGEST_LENGTH]


def has_our_key(mark: str) -> bool:
    return mark[:_KEY_ID_LENGTH] == mark_of("")[:_KEY_ID_LENGTH]


def checksum_of(value: str, length: int = _CHECKSUM_LENGTH) -> str:
    """Return a few bits of hash that need no key: enough to notice a change, and too few to reveal a token."""
    import hashlib

    digest = hashlib.sha256(value.encode(errors="surrogatepass")).hexdigest()
    return "-" + digest[:length].translate(_AS_LETTERS)


def is_named(kind: str) -> bool:
    """Whether a kind is the name of the variable or the setting that held the value."""
    return not kind.islower() or (kind not in ("secret", "token", COOKIE, "private_key") and names.is_likely(kind))


def recent_values() -> list[str]:
    """Return the values that this process has redacted most recently."""
    return [value for _, _, value in list(_recent)]


def recent_passwords() -> list[str]:
    """Return those of the recent values that may be passwords, and are short or plain enough to be guessed."""
    values = (value for _, kind, value in list(_recent) if kind in ("secret", DERIVED) or names.is_password(kind))
    return [value for value in values if len(value) < 20 or (len(value) < 64 and not names.is_random(value))]


def has_stand_in(text: str) -> bool:
    return bool(_HAS_STAND_IN.search(text))


def alterations(text: str) -> Iterator[tuple[str, str]]:
    """Yield the kind of each placeholder and stand-in, and the text in which that one is a wrong credential."""
    found = re.finditer(rf"{PLACEHOLDER}-(\w*)[\w-]*\w|(?:{_HAS_STAND_IN.pattern})\w[\w-]*", text)
    for word, kind in {match[0]: match[1] for match in found}.items():
        position = len(word) - 1 if kind else len(_HAS_STAND_IN.findall(word)[0])
        wrong = word[:position] + ("c" if word[position] in "bB" else "b") + word[position + 1 :]
        yield kind or STAND_IN, text.replace(word, wrong)


def make_stand_in(value: str) -> str:
    """Return a stand-in for a value of at least 22 characters. It is hexadecimal, a UUID or base64 if the value is."""
    if has_stand_in(value):
        return value
    import hashlib

    # As hard to compress as the value, since a library may compress a token only if that shortens it.
    mark = _hmac_letters(b"value:" + value.encode(errors="surrogatepass"))
    digest = hashlib.shake_128(mark.encode()).hexdigest(len(value))
    if _HEXADECIMAL.fullmatch(value):
        digits = iter(_HEXADECIMAL_PREFIX + digest)
        text = "".join("-" if character == "-" else next(digits) for character in value)
        return text.upper() if value.isupper() else text
    length = len(value.rstrip("="))
    # The last letter is zero in base64, as its unused bits must be.
    return (_STAND_IN_PREFIX + digest.translate(_AS_LETTERS))[: length - 1] + "A" + value[length:]


def version() -> tuple[bytes, int]:
    """Return a value that changes with the key, and with each placeholder that may displace a recent one."""
    return _key, _made_count


def make(kind: str, value: str) -> str:
    global _made_count
    if kind == STAND_IN:
        return value
    if (placeholder := _recent.get((_key, kind, value))) is None:
        placeholder = _make(kind, value)
        _made_count += 1
        if len(value) <= _MAX_RECENT_LENGTH:
            _recent[_key, kind, value] = placeholder
        if len(_recent) > _MAX_RECENT:  # The first half is kept, since a program's constants tend to come early.
            for old in list(_recent)[_MAX_RECENT // 2 : -_MAX_RECENT // 4]:
                _recent.pop(old, None)
    return placeholder


def _make(kind: str, value: str) -> str:
    if kind == names.POSSIBLE_SECRET:
        return f"{PLACEHOLDER}-secret{checksum_of(value)}-{mark_of(value)}"
    return f"{PLACEHOLDER}-{re.sub(r'[^A-Za-z0-9]', '_', kind)[:64] or 'secret'}-{mark_of(value)}"
