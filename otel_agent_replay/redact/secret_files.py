"""Secrets in files: credential files, which are never recorded, and configuration files, whose secrets are learned.

In a file whose path identifies its format, any word or phrase under a credential's name is a secret.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from otel_agent_replay.model import callers, lazy_regex
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.redact import compressed, credentials, encoded, names, secrets

_CREDENTIALS_PATH = lazy_regex.pattern(
    r"\.(pem|key|p12|pfx)$|/\.(ssh|aws|kube|netrc|gnupg)(/|$)|/run/secrets/"
    r"|/[^/]*\.env(\.[^/]*)?$|/([^/]*[-_.])?(credentials?|secrets?|service.account|token|api.key)(\.\w+)?$"
)
_SETTINGS_PATH = lazy_regex.pattern(r"\.(ya?ml|ini|cfg|conf|toml|json)$|/\.\w+rc$")
# These have labels under names such as `password`.
_TRANSLATIONS = lazy_regex.pattern(r"(^|/)(locales?|i18n|l10n|lang|translations?)/([^/]+/)?[^/]+$|(^|/)messages[^/]*$")
_LOGINS_PATH = lazy_regex.pattern(r"(?i)(net|npm|pypi|yarn|fetchmail|msmtp|mutt)rc$|pgpass|rclone|/hosts\.|/auth\b")
# Files that libraries read on their own.
_AMBIENT = ("netrc", "/huggingface/token")
# The name of a secret that is all of its file.
_WHOLE_FILE = "mounted secret"
_MAX_FILE_BYTES, _MAX_BLOCKS = 64 * 2**10, 4
_SETTING = lazy_regex.pattern(
    r"""(?m)(?:^[\ufeff \t-]*+(?:export +|//\S+/:)?|(?<=[{,]) *+)["']?(?P<name>[\w.-]{1,80}+)["']?[ \t]*+[:=][ \t]*+"""
    r"""(?:(?P<quote>\"\"\"|'''|")(?P<escaped>(?>\\.|(?!(?P=quote))[^\\\n])*+)(?P=quote)"""
    r"""|'(?P<single>(?>[^'\n]|'')*+)'(?<!\\'(?=\S{0,256}'(?!\S)))|'(?P<dotenv>(?>\\.|[^'\\\n])*+)'"""
    r"""|[|>][+-]?\s*\n[ \t]++(?P<block>\S[^\r\n]*+)|(?P<bare>)(?=\S))"""
)
# Kubernetes and others give a variable's name and its value as two fields.
_PAIR = lazy_regex.pattern(r"""name:[ \t]*+["']?(\w++)["']?\s++value:[ \t]*+(["']?)([^\r\n]+?)\2[ \t]*+(?=[\r\n]|\Z)""")
_PGPASS = lazy_regex.pattern(r"(?m)^(?!\ufeff?#)(?:(?>\\.|[^:\\\n])*+:){4}([^\r\n]+)")
_NETRC = lazy_regex.pattern(r"""\bpassword\s+("?)(\S+?)\1(?!\S)""")
# A value without quotes ends at a comment or at the end of its line, or within braces at a comma.
_BARE = lazy_regex.pattern(r"(?>\S|[ \t]++(?![#;\s]|\Z))*+", re.ASCII)
_IN_BRACES = lazy_regex.pattern(r"(?>[^,{}\s]|[ \t]++(?![,}\s]))*+", re.ASCII)
_MORE_OF_VALUE = lazy_regex.pattern(r"(?![,;}\]]*+(?:\s|\Z)|,[\"']\w+[\"']:)")
_ONE_LINE = lazy_regex.pattern(r"[\s\ufeff]*+(\S(?:[^\r\n]*\S)?)\s*+")
_VARIABLE = lazy_regex.pattern(r"[\w.-]+ *(?:=[^=]|: )|[{\[#<]")
# It ends a line too. Replacing it with a line feed keeps every offset.
_LONE_CARRIAGE_RETURN = lazy_regex.pattern(r"\r(?!\n)")
_PROMPT = lazy_regex.pattern(r"(?:Enter|Type|Please|Your|The|Confirm) (?:\w+ ){0,4}password\W?")
_TAG = lazy_regex.pattern(r"[!&]\S+ ")
# A name and the string after it, in a pickle or in MessagePack.
_SERIALIZED_SETTING = lazy_regex.pattern(
    r"(?s)(?<![\w-])([\w-]{2,60}?)"
    r"(?:(?:\x94|q.|r..\0\0)(?:[\x8cC].|[XB]..\0\0)|[\xa6-\xbf]|\xd9.|\xda..)(?=([ -~]{6,200}))",
    re.ASCII,
)
_NAME_HINTS = (b"pass", b"secret", b"token", b"key", b"cookie", b"auth", b"cred")

# The project's and the mounted credentials files that this process has tried to open.
opened: set[str] = set()


class FileSecret(NamedTuple):
    start: int
    end: int
    name: str
    # As a parser reads it, without the format's escapes.
    value: str


def holds_credentials(absolute_path: str) -> bool:
    return bool(_CREDENTIALS_PATH.search(absolute_path.lower()))


def is_plain_settings(path: str, size: int) -> bool:
    """Return whether a file holds settings in a format whose secrets are found, and is not meant for logins."""
    is_known = size <= _MAX_FILE_BYTES and scanner_for(path) is not None
    return is_known and bool(_SETTINGS_PATH.search(path)) and not _LOGINS_PATH.search(path)


def has_serialized_secret(data: bytes) -> bool:
    """Return whether binary data has a value under a credential's name. A placeholder would corrupt such data."""
    lower = data.lower()
    if data.isascii() or not any(hint in lower for hint in _NAME_HINTS):
        return False
    settings = (match.groups() for match in _SERIALIZED_SETTING.finditer(data.decode("latin-1")))
    return any(names.is_likely(name) and _is_secret(name, value) for name, value in settings)


def learn(path: Any, root: Path) -> None:
    """Learn the secrets in a file that the agent is opening, so that they are redacted wherever it puts them."""
    if scopes.current() is None or not isinstance(path, str | os.PathLike):
        return
    absolute_path = os.path.abspath(os.fsdecode(path))
    if absolute_path.endswith((".py", ".pyc")) or "-packages/" in absolute_path:
        return
    if holds_credentials(absolute_path) and absolute_path.startswith((f"{root}/", "/run/secrets/")):
        opened.add(absolute_path.removeprefix(f"{root}/"))
    is_ambient = absolute_path.endswith(_AMBIENT) and callers.caller()[0] is not callers.Code.OWN
    learn_content(absolute_path, root, is_ambient=is_ambient)


def learn_content(absolute_path: str, root: Path, *, is_ambient: bool = False) -> None:
    """Learn the secrets in a file, if its path identifies its format."""
    scanner = scanner_for(absolute_path) or (_in_credentials_file if holds_credentials(absolute_path) else None)
    if scanner is None:
        return
    with scopes.muted(), suppress(OSError, ValueError):
        if os.path.isfile(absolute_path) and os.path.getsize(absolute_path) <= _MAX_FILE_BYTES:
            content = _decode(Path(absolute_path).read_bytes())
            counts: Counter[str] = Counter()
            for secret in scanner(content):
                # A replay tells settings apart by name, so each section's key and each mounted file has its own.
                name = os.path.basename(absolute_path) if secret.name == _WHOLE_FILE else secret.name
                counts[name] += 1
                label = f"{name}_{counts[name]}" if counts[name] > 1 else name
                if credentials.PLACEHOLDER not in secret.value:
                    _learn_setting(secret, re.sub(r"[^A-Z0-9]", "_", label.upper()), absolute_path, root)
                if is_ambient:
                    secrets.ambient.add(secret.value)
            secrets.learn_within(content)


def _decode(data: bytes) -> str:
    if compressed.starts_at(data):
        data = b"".join(islice(compressed.Stream([data]).content(), _MAX_BLOCKS))
    return data.decode("utf-8-sig").replace("\r\n", "\n")


def _learn_setting(secret: FileSecret, label: str, path: str, root: Path) -> None:
    """Learn one secret. With its label as its kind, it may differ on the replaying machine. Project data may not."""
    kind = names.kind_of(secret.name)
    if holds_credentials(path):
        secrets.learn_value(label, secret.value)
    elif names.LOOKS_SECRET.fullmatch(secret.value):
        may_be_data = kind == names.POSSIBLE_SECRET and Path(path).is_relative_to(root)
        secrets.learn_value(kind if may_be_data else label, secret.value)
    else:
        secrets.learn_word(kind, secret.value)


def _in_settings(content: str, *, needs_quotes: bool = False) -> Iterator[FileSecret]:
    """Yield the secrets in YAML, INI, TOML, JSON, dotenv or Java properties."""
    for match in _SETTING.finditer(content):
        name, group = match["name"], match.lastgroup or ""
        if not names.certainty(name) or (needs_quotes and group == "bare"):
            continue
        start, raw = match.start(group), match[group]
        starts_line = content[match.start() - 1 : match.start()] in ("", "\n")
        if (
            starts_line
            and not needs_quotes
            and group not in ("bare", "block")
            and _MORE_OF_VALUE.match(content, match.end())
        ):
            group, start = "bare", start - len(match["quote"] or "'")  # In INI, a quote is an ordinary character.
        if group == "bare":
            raw = next((_BARE if starts_line else _IN_BRACES).finditer(content, start))[0]
            if raw.startswith(("{", "[", "#")) and not (starts_line and _is_generated(raw)):
                continue  # A table, a list or a comment.
        value = _unescape(raw, group)
        if _is_secret(name, value):
            yield FileSecret(start, start + len(raw), name, value)
    for match in _PAIR.finditer(content):
        if _is_secret(match[1], match[3]):
            yield FileSecret(*match.span(3), match[1], match[3])


def _is_generated(raw: str) -> bool:
    return " " not in raw and (names.is_scrambled if raw.endswith(("}", "]")) else names.looks_generated)(raw)


def _unescape(raw: str, style: str) -> str:
    """Return a setting's value. `style` is the group of `_SETTING` that matched it."""
    if style == "escaped":
        with suppress(ValueError):
            return str(json.loads(f'"{raw}"'))
    if style == "dotenv":
        return re.sub(r"\\([\\'])", r"\1", raw)
    return raw.replace("''", "'") if style == "single" else raw


def _is_secret(name: str, value: str) -> bool:
    if not names.holds_secret(name, value) or names.is_reference(value) or _PROMPT.fullmatch(value):
        return False
    is_generated = names.is_password(name) and value.count("/") == 1 and names.is_scrambled(value)
    if value == "~" or _TAG.match(value) or (names.is_path(value) and "/" in value and not is_generated):
        return False
    if name.endswith("auth") and any(found.codec is encoded.BASE64 for found in encoded.find(value)):
        return False  # A base64 login: only its password is redacted, so that it still decodes.
    if names.is_password(name):
        return True
    if names.is_certain(name):
        is_mode = name.lower().endswith(("credentials", "cookie", "cookies", "authorization")) and value.isalpha()
        return not is_mode and not value.endswith((".json", ".pem", ".key"))
    return names.parameter_holds_secret(name.rpartition(".")[2], value) or (names.is_random(value) and name.isupper())


def _in_toml(content: str) -> Iterator[FileSecret]:
    """Yield the quoted secrets only, since an unquoted placeholder would be a syntax error."""
    return _in_settings(content, needs_quotes=True)


def _in_pgpass(content: str) -> Iterator[FileSecret]:
    return (
        FileSecret(*line.span(1), "password", re.sub(r"\\(.)", r"\1", line[1])) for line in _PGPASS.finditer(content)
    )


def _in_netrc(content: str) -> Iterator[FileSecret]:
    return (FileSecret(*match.span(2), "password", match[2]) for match in _NETRC.finditer(content))


def _in_credentials_file(content: str) -> Iterator[FileSecret]:
    """Yield the whole content of a mounted secret, or its secret settings if it is a settings file."""
    line = _ONE_LINE.fullmatch(content)
    if line and not _VARIABLE.match(line[1]):
        if names.holds_secret("token", line[1]) and "://" not in line[1]:
            yield FileSecret(*line.span(1), _WHOLE_FILE, line[1])
    else:
        yield from _in_settings(content)


_FORMATS: dict[str, Callable[[str], Iterator[FileSecret]]] = {
    r"pgpass(\.conf)?$": _in_pgpass,
    r"netrc$": _in_netrc,
    r"\.toml$|(config|settings|containers/auth)[^/]*\.json$|\.dockerc(fg|onfigjson)$": _in_toml,
    r"\.(ya?ml|ini|cfg|conf|cnf|properties|tfvars)$|\.(\w+rc|s3cfg|boto)$": _in_settings,
    r"(^|/)\.?(secrets?(-store)?|credentials)/[^/]+(/[^/]+)?$(?<!\.md)(?<!\.py)"
    r"|(^|[/._-])(passw(or)?d|secret|token|api.?key)(\.txt)?$": _in_credentials_file,
}
_PATHS = [(lazy_regex.pattern(pattern), scanner) for pattern, scanner in _FORMATS.items()]
# Substrings and suffixes that rule out most paths without compiling a pattern.
_PATH_HINTS = ("pass", "secret", "token", "key", "cred", "docker", "auth.json", "config", "settings")
# A draft, a copy or an archive of a file has that file's format.
_COPY_SUFFIXES = (".tmp", ".new", ".bak", ".old", ".orig", ".local", ".gz", ".bz2", ".xz")
_SUFFIXES = ("rc", "ml", "ini", "cfg", "conf", "cnf", "properties", "tfvars", "boto")


def scanner_for(path: str) -> Callable[[str], Iterator[FileSecret]] | None:
    """Return the function that finds the secrets in this file's content, if its format is known."""
    lower = path.lower()
    if lower.endswith(_COPY_SUFFIXES):
        lower = lower.rpartition(".")[0]
    if lower.endswith(_SUFFIXES) or any(hint in lower for hint in _PATH_HINTS):
        if _TRANSLATIONS.search(lower):
            return None
        for pattern, scanner in _PATHS:
            if pattern.search(lower):
                return lambda content: scanner(_LONE_CARRIAGE_RETURN.sub("\n", content))
    return None
