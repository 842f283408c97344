"""The built-in rules that find secrets in any text: by their format, or by the name or syntax around them.

Each search starts from a literal and looks back a bounded distance, so the time is linear and small. Token formats
include gitleaks' public rules, each of which is compiled only when its prefix occurs.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.redact import credentials, names, sql
from otel_agent_replay.redact.edits import Hit
from otel_agent_replay.redact.names import Certainty

# Public patterns are also used with RE2 during ingest, which has no look-around.
TOKENS = (
    r"(?:sk|pplx|xai|nvapi|tvly|glpat|gldt|glrt|xapp|xox[abeoprs]|pypi|GOCSPX)-[\w-]{20}",
    r"(?:gh[opusr]|github_pat|[sr]k_live|[sr]k_test|whsec|gsk|hf|npm|r8|lsv2|pcsk|shpat|shpss|do[opr]_v1|sntry[su]"
    r"|lin_api|ntn|sgp|glsa|sbp|sb_secret)_\w{20}",
    r"A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35}|dapi[0-9a-f]{32}|ATATT3[\w=-]{20}|AGE-SECRET-KEY-1\w{20}",
)
DOTTED_TOKENS = r"SG\.[\w-]{20,24}\.[\w-]{20}|(?:ya29|hvs)\.[\w-]{20}"
_TOKEN = lazy_regex.pattern(
    rf"(?<![\w-])(?:(?:{'|'.join(TOKENS)}|{DOTTED_TOKENS})[\w-]*+"
    r"|eyJ[\w-]{8,}+\.[\w-]{2,}+\.(?P<signature>[\w-]{16,}+))"
    r"|(?<![0-9])[0-9]{8,12}:AA[\w-]{30,}+",  # A Telegram bot token, which appears in a URL's path.
    re.ASCII,
)
_SIGNED_CLAIMS = lazy_regex.pattern(r"eyJ[\w-]++\.[\w-]++\.([\w-]{16,}+)")
_MIXED = lazy_regex.pattern(r"[0-9]|[a-z][A-Z]|A[KS]IA")
# Every token is part of a long word. Bytes are mapped to two classes, so that `bytes.find` can skip to those words.
_CLASSES = bytes(120 if chr(byte).isalnum() or chr(byte) in "_-+/." else 32 for byte in range(128)) + b" " * 128
# A prefix may end in a character that no long word holds, as in `sha256~`.
_BEFORE_WORD = 7
_LONG_WORD = b"x" * 16
# Anything longer is a picture or a document.
MAX_WORD_LENGTH = 16 * 2**10

_PRIVATE_KEY = lazy_regex.pattern(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?>[^-]++|-(?!----))*+-----END [A-Z0-9 ]{1,40}-----|(?>\s*+[A-Za-z0-9+/=]{16,}+)++)"
)
_KEY_MATERIAL = lazy_regex.pattern(r"[A-Za-z0-9+/]{16}")

_URL = lazy_regex.pattern(r"://(?P<host>[^\s/?#\"'<>\\]*+)(?P<path>(?>[^\s?#&\"'<>\\:]++|:(?!//))*+)")
_PARAMETER = lazy_regex.pattern(r"=(?=([^\s&#\"'<>\\=\]]++=*+))")
_PARAMETER_NAME = lazy_regex.pattern(r"[?&]([\w.-]{1,40})$")
# How far from a parameter the others of its query are looked for.
_QUERY_REACH = 1024
_WEBHOOK = lazy_regex.pattern(r"/([\w-]{20,}+)/?[.,;)]?$")

_SCHEMES = {scheme: lazy_regex.pattern(rb"%b([\w.~+/-]{12,}+=*+)" % scheme) for scheme in (b"bearer ", b"basic ")}
# A flag that may take a credential. Also used with RE2.
FLAG = r"-(?:[-\w]*(?:pass|pw|secret|key|token|auth)|[apPuUwkN])"
_FLAG = lazy_regex.pattern(f" {FLAG}")
_MAX_COMMAND_LENGTH = 1000
_REST_OF_LINE = lazy_regex.pattern(rf"[^\n]{{0,{_MAX_COMMAND_LENGTH}}}\S*")
# A `.pgpass` line, a `.netrc` login and an SQL statement. Each has a literal that is searched for first.
_PGPASS = lazy_regex.pattern(rb"(?<![^\s\"'])[\w.*-]++:(?:[56]\d{3}|\*):[\w*-]++:[\w.@*-]++:([^\s\"']++)")
PGPASS_PORT = r":(?:[56]\d\d\d|\*):"
_PGPASS_PORT = lazy_regex.pattern(PGPASS_PORT.encode())
_NETRC = lazy_regex.pattern(rb"machine\s++\S++\s++login\s++\S++\s++password\s++([^\s\"']++)")
_STATEMENT = lazy_regex.pattern(
    rb"(?:insert into |(?:create|alter) (?:user|role) )(?>[^';\"]|'[^']{0,4096}+'|\"\w++\")*+"
)


# Every credential name that is searched for contains one of these. Also used with RE2.
STEMS = (
    "pass(?:word|wd|phrase)?",
    "pw(?:d)?",
    "secret",
    "key",
    "token",
    "cred(?:ential)?s?",
    "auth(?:orization)?",
    "cookie",
)
# In lower case, whatever a rule finds by its context holds one of these or a `.pgpass` port. So does a password.
_CONTEXT_MARKS = (
    *(stem.partition("(")[0] for stem in STEMS),
    *("=", "://", " -", "bearer ", "basic ", "insert into", "identified by"),
)
# A longer text nearly always has a mark.
_MAX_MARKED_LENGTH = 64 * 2**10
_ASSIGNMENT = r"""["']? {0,3}[:=>] {0,3}"""
# A plural, as in `max_tokens`, is a count. Each pattern starts with a literal, to which `re` can skip.
_ASSIGNMENTS_BY_STEM = {
    start.encode(): lazy_regex.pattern(rf"{start}((?>{bracket}{rest})(?!s)[\w-]{{0,24}}+){_ASSIGNMENT}".encode())
    for start, bracket, rest in (stem.partition("(") for stem in STEMS)
}
_NAME_BEFORE = lazy_regex.pattern(r"(?<![\w-])[\w-]{1,60}+$", re.ASCII)
_VALUE = lazy_regex.pattern(
    r"""(["'])([^\s"']{6,4096}+|(?>(?:(?!\1)[^\r\n"]){6,200}))\1|([^\s"'`,;&<>(){}\[\]\\]{1,4096}+)(?![(\[])"""
)
# Words up to the end of a line or of a connection string's setting. Code or a docstring has a keyword among them.
_PHRASE = lazy_regex.pattern(
    r"(?!await |new |[^\r\n;]{0,200}?\b(?:if|or|as|str|bool|client)\b)[^\W_](?>[^\W_]|['!-]){0,40}"
    r"(?>(?:,? [^\W_](?>[^\W_]|['!-]){0,40}){1,12})\.?(?=[\r\n;]|\Z)"
)
# Under a quoted name, a password may be this short, or a number. A type, a switch or a mask is none.
_SHORT_PASSWORD = lazy_regex.pattern(
    r"""(["'])(?!(?i:str|text|bool|int|bytes|null|none|nil|true|false|yes|no|on|off|n/a|x+|\W+)\1)([^\s"'\\]{1,5})\1"""
    r"|(\d{4,12})(?=\s*[,}])"
)
PASSWORD_IN_PROSE = r"password is "  # Also used with RE2.
_PASSWORD_IN_PROSE = lazy_regex.pattern(
    PASSWORD_IN_PROSE.encode() + rb"""["'`]?(?!sha\d|base\d|pbkdf|argon|utf|aes)([^\s"'`\\,;]{6,64}+)"""
)
_LONG_VALUE = lazy_regex.pattern(rb"""[^\s"',;&]{256,}+""")
_COOKIES = lazy_regex.pattern(r"""["']?([\w.-]{1,100}+=[^\r\n"']{4,}+)""")
_CREDENTIALS = lazy_regex.pattern(r"""["']?(?:[A-Za-z]{3,9} )?([\w.~+/:-]{8,4096}+=*+)""")
_NOT_A_PASSWORD = lazy_regex.pattern(r"(?i).*pass|string|required|optional|hidden|redacted")
# A setting has a line to itself, apart from a comment.
_LINE_START = lazy_regex.pattern(r"(?m)^[ \t]*+(?:- |export |[\w.]*\.)?\Z")
_LINE_END = lazy_regex.pattern(r"""[ \t]*+(?:[\r\n]|\Z|(?<=\s)[#;])""")
# In source code, the assigned value may be a variable, an attribute or a type.
_NAME_IN_CODE = lazy_regex.pattern(
    r"[\w.]*(?:[a-z]{4}Key|_(?:credentials|cookie|key|token|secret))\w*|[A-Za-z_]+(?:\.[A-Za-z_]+)+"
)
_CODE = lazy_regex.pattern(
    r"(?:[A-Za-z]\w*)?[_.][A-Za-z_][\w.]*|(?:[A-Z][a-z]+|[A-Z]{3,}){2,}|.*:"
    r"|(?i:.*(?:secret|token|key|cred|pwd).*|boolean|integer|number|object|unicode|undefined|default|lambda|username)"
)


GITLEAKS_FILE = Path(__file__).with_name("gitleaks.json")
SHORTEST_PREFIX = 3
_WORD_START = lazy_regex.pattern(rf"(?<![\w-])(?=([\w.-]{{{SHORTEST_PREFIX}}}))", re.ASCII)
_REST_OF_WORD = lazy_regex.pattern(r"[\w-]*+", re.ASCII)


def without_claims(value: str) -> str:
    """Return a JWT's signature, or any other value unchanged.

    A JWT is useless without its signature, and the agent may read its claims.
    """
    jwt = _SIGNED_CLAIMS.fullmatch(value)
    return jwt[1] if jwt else value


def long_words(text: str, max_length: float = MAX_WORD_LENGTH) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each word that is long enough to hold a token."""
    classes = text.encode("ascii", "replace").translate(_CLASSES) + b" "
    end = 0
    while (start := classes.find(_LONG_WORD, end)) >= 0:
        end = classes.index(b" ", start)
        if end - start <= max_length:
            yield start, end


def find_tokens(text: str, start: int, end: int) -> list[Hit]:
    """Return the tokens of a known format in one long word."""
    tokens: list[Hit] = []
    for match in _TOKEN.finditer(text, max(start - 13, 0) if text[start - 1] == ":" else start, end):
        if _MIXED.search(match[0]):
            tokens.append((*match.span("signature" if match["signature"] else 0), "token"))
    if _MIXED.search(text, start, end):
        tokens += _find_gitleaks_tokens(text, max(start - _BEFORE_WORD, 0), end)
    return tokens


def has_context(text: str) -> bool:
    """Return False if no rule that goes by a secret's surroundings can match, as in most short texts."""
    return len(text) > _MAX_MARKED_LENGTH or _has_context_mark(text)


@lru_cache(maxsize=8)  # Several layers ask about one text.
def _has_context_mark(text: str) -> bool:
    ascii_lower = text.encode("ascii", "replace").lower()
    lower = ascii_lower.decode().replace("tokens", "s")  # `in` is several times slower for bytes.
    return any(map(lower.__contains__, _CONTEXT_MARKS)) or has_pgpass_port(ascii_lower)


def find_by_context(text: str) -> Iterator[Hit]:
    """Yield the secrets that their surroundings identify: private keys, URLs, assignments, commands and SQL."""
    for key in _PRIVATE_KEY.finditer(text) if "PRIVATE KEY" in text else ():
        if _KEY_MATERIAL.search(key[0]):
            yield *key.span(), "private_key"
    if "://" in text:
        yield from _in_urls(text)
    if "=" in text and ("?" in text or "&" in text):
        yield from _in_queries(text)
    lower = text.encode("ascii", "replace").lower()
    for word, scheme in _SCHEMES.items():
        for match in scheme.finditer(lower) if word in lower else ():
            value = text[match.start(1) : match.end(1)]
            if names.is_random(value) and _fits_scheme(match[0], value):
                yield *match.span(1), "secret"
    yield from _find_assignments(text, lower)
    yield from _in_files_and_prose(text, lower)
    yield from find_in_commands_and_statements(text, lower)


def find_in_commands_and_statements(text: str, lower: bytes) -> Iterator[Hit]:
    """Yield the secrets in commands' flags and in SQL. `lower` is the text in lower-case ASCII."""
    if " -" in text:
        yield from _in_commands(text)
    if b"'" in lower and (b"insert into" in lower or b"password '" in lower or b"identified by" in lower):
        yield from _in_statements(text, lower)


def _in_commands(text: str) -> Iterator[Hit]:
    offset = 0
    while flag := _FLAG.search(text, offset):
        earliest = max(flag.start() - _MAX_COMMAND_LENGTH, offset)
        start = max(text.rfind("\n", earliest, flag.start()) + 1, earliest)
        offset = flag.end() + len(_REST_OF_LINE.findall(text, flag.end(), flag.end() + 2 * _MAX_COMMAND_LENGTH)[0])
        for first, last, name in credentials.find_in_shell_line(text[start:offset], start):
            value = text[first:last] if text.startswith(("'", '"'), last) else text[first:last].rstrip(".,)")
            if _is_secret_flag_value(name, value):
                yield first, first + len(value), names.kind_of(name)


def _is_secret_flag_value(name: str, value: str) -> bool:
    """Return whether the word after a flag is a secret, and not prose such as "give --password when asked"."""
    if name == credentials.PROGRAM_FLAG:
        return bool(value) and not names.is_reference(value) and (names.looks_generated(value) or not value.isupper())
    if not name.startswith("-") or len(value) < 6 or " " in value:
        return False
    if names.is_password(name):
        return names.is_random(value) or (names.looks_generated(value) and not names.is_reference(value))
    return len(value) >= 12 and names.looks_like_token(value)


def has_pgpass_port(lower: bytes) -> bool:
    return bool(_PGPASS_PORT.search(lower))


def _in_files_and_prose(text: str, lower: bytes) -> Iterator[Hit]:
    for line in _PGPASS.finditer(lower) if has_pgpass_port(lower) else ():
        yield *line.span(1), "secret"
    for phrase in _PASSWORD_IN_PROSE.finditer(lower) if b"password is " in lower else ():
        value = text[phrase.start(1) : phrase.end(1)].rstrip(".)")
        if names.is_random(value) and any(map(str.isalpha, value)) and not re.match(r"\d+-[a-z]", value):
            yield phrase.start(1), phrase.start(1) + len(value), "secret"
    for login in _NETRC.finditer(lower) if b"machine" in lower else ():
        yield *login.span(1), "secret"


def _in_statements(text: str, lower: bytes) -> Iterator[Hit]:
    for statement in _STATEMENT.finditer(lower):
        for start, end, _ in sql.secret_literals(text[statement.start() : statement.end()]):
            if not names.is_reference(text[statement.start() + start : statement.start() + end]):
                yield statement.start() + start, statement.start() + end, "secret"


def _fits_scheme(credentials_text: bytes, value: str) -> bool:
    return credentials_text.startswith(b"bearer") or (len(value) % 4 == 0 and not value.islower() and "-" not in value)


def find_percent_encoded(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield the kind, the spelling and the decoded value of each secret that a URL has with escapes."""
    in_urls = _in_urls(text) if "://" in text else ()
    in_queries = _in_queries(text) if "=" in text and ("?" in text or "&" in text) else ()
    for hits, decode in ((in_urls, unquote), (in_queries, unquote_plus)):
        for start, end, kind in hits:
            if unquote(spelling := text[start:end]) != spelling:
                yield kind, spelling, decode(spelling)


def _in_urls(text: str) -> Iterator[Hit]:
    for match in _URL.finditer(text):
        login, at_sign, host = match["host"].rpartition("@")
        user, colon, password = login.partition(":")
        start = match.start("host")
        if password and not names.is_reference(password):
            yield start + len(user) + 1, start + len(login), "secret"
        elif at_sign and not colon and len(user) >= 24:
            yield start, start + len(user), "secret"
        is_webhook = "hook" in host or "hook" in match["path"]
        if is_webhook and (last := _WEBHOOK.search(text, *match.span("path"))) and names.is_random(last[1]):
            yield *last.span(1), "secret"


def _in_queries(text: str) -> Iterator[Hit]:
    for match in _PARAMETER.finditer(text):
        if name := _PARAMETER_NAME.search(text, max(match.start() - 41, 0), match.start()):
            value = match[1].rstrip(".,;)")
            # One with escapes is found once they are decoded, so that it has one placeholder everywhere.
            if name[1].startswith("code") and "%" not in value and names.is_random(value):
                around = text[max(match.start() - _QUERY_REACH, 0) : match.end(1) + _QUERY_REACH]
                if credentials.is_oauth_secret(name[1], value, around):
                    yield match.start(1), match.start(1) + len(value), "secret"
            if names.is_certain(name[1]) or name[1].lower().endswith("signature"):
                is_secret = not names.is_reference(value)
            else:
                is_secret = len(value) >= 16 and names.is_random(value) and names.parameter_holds_secret(name[1], value)
            if value and is_secret:
                yield match.start(1), match.start(1) + len(value), names.kind_of(name[1])


def _find_assignments(text: str, lower: bytes) -> Iterator[Hit]:
    """Yield the secrets that follow a credential's name, as in `password: …` or `TOKEN_PROD=…`.

    `lower` is the text in lower-case ASCII.
    """
    for stem, assignment in _ASSIGNMENTS_BY_STEM.items():
        offset = lower.find(stem)
        while offset >= 0 and (match := assignment.search(lower, offset)):
            # Scan a long value once, and not again from each name inside it.
            long_value = _LONG_VALUE.match(lower, match.end())
            offset = long_value.end() - 64 if long_value else match.end()
            name = _NAME_BEFORE.search(text, max(match.end(1) - 61, 0), match.end(1))
            if name and (hit := _assigned_secret(text, name, match.end())):
                offset = max(offset, hit[1])
                yield hit


def find_in_field(name: str, value: str) -> list[Hit]:
    """Return the secret in a field's value that only the field's name identifies, if there is one."""
    if len(value) > 4096 or not names.is_likely(name):
        return []
    text, start = f'{{{name}":"{value}"}}', len(name) + 4
    word = _NAME_BEFORE.search(text, 0, len(name) + 1)
    is_named = word and any(stem in word[0].lower().encode() for stem in _ASSIGNMENTS_BY_STEM)
    hit = _assigned_secret(text, word, start - 1) if word and is_named else None
    return [(hit[0] - start, hit[1] - start, hit[2])] if hit else []


def _assigned_secret(text: str, name: re.Match[str], offset: int) -> Hit | None:
    if not names.certainty(name[0]):
        return None
    if name[0].lower().endswith("cookie"):
        match = _COOKIES.match(text, offset)
        return (*match.span(1), "secret") if match else None
    if name[0].lower().endswith("authorization") and names.is_certain(name[0]):
        match = _CREDENTIALS.match(text, offset)
        is_call = match and text.startswith("(", match.end())
        return (*match.span(1), "secret") if match and not is_call and names.is_random(match[1]) else None
    is_password_field = text[name.end()] in "\"'" and names.is_password(name[0]) and names.is_certain(name[0])
    if is_password_field and ":" in text[name.end() : offset] and (match := _SHORT_PASSWORD.match(text, offset)):
        group = 2 if match[1] else 3
        return None if names.is_reference(match[group]) else (*match.span(group), "secret")
    if not (match := _VALUE.match(text, offset)):
        return None
    group = 2 if match[1] else 3
    value = match[group] if match[1] else match[group].rstrip(".")
    has_own_line = bool(
        _LINE_END.match(text, match.end()) and _LINE_START.search(text, max(name.start() - 80, 0), name.start())
    )
    # As in a connection string, or a line of `env`.
    is_variable = text[offset - 1] == "=" and (text[name.start() - 1] == ";" or name[0].isupper())
    if not (match[1] or is_variable) and len(value) < 100 and _NAME_IN_CODE.fullmatch(value):
        return None
    if not match[1] and names.is_certain(name[0]) and (phrase := _PHRASE.match(text, offset)):
        is_setting = is_variable or _LINE_START.search(text, max(name.start() - 80, 0), name.start())
        if is_setting and is_credential(name[0], phrase[0], is_literal=True, is_setting=True):
            return *phrase.span(), names.kind_of(name[0])
    is_literal = bool(match[1]) or is_variable or (has_own_line and not _CODE.fullmatch(value))
    if is_credential(name[0], value, is_literal=is_literal, is_setting=has_own_line or is_variable):
        return match.start(group), match.start(group) + len(value), names.kind_of(name[0])
    return None


def is_credential(name: str, value: str, *, is_literal: bool, is_setting: bool) -> bool:
    """Return whether an assigned value is a credential.

    `is_literal` means that the value is not code, and `is_setting` that it is configuration rather than a field of
    data.
    """
    if len(value) < 6 or names.is_reference(value) or names.is_sentence(value):
        return False
    certainty = names.certainty(name)
    if names.is_password(name) and (certainty is Certainty.CERTAIN or is_setting):
        is_word = is_literal and not _NOT_A_PASSWORD.match(value) and not (name.lower() == "pwd" and "/" in value)
        return is_word or (" " not in value and names.is_random(value)) or (is_literal and names.is_scrambled(value))
    if len(value) < 12 or " " in value:
        return len(value) >= 12 and is_literal and certainty is Certainty.CERTAIN and "secret" in name.lower()
    if certainty is Certainty.CERTAIN or (certainty is Certainty.LIKELY and name.isupper() and "_" in name):
        return names.is_random(value) and not names.is_path(value)
    if is_setting or (certainty is Certainty.LIKELY and not names.is_identifier(value)):
        return len(value) >= 16 and names.looks_like_token(value)
    return False


class GitleaksRule(NamedTuple):
    id: str
    prefixes: list[str]
    pattern: str
    # The minimum entropy, in bits per character. Examples in documentation, such as `xxxx`, have less.
    entropy: float


@cache
def gitleaks_rules() -> list[GitleaksRule]:
    with scopes.muted():
        return [GitleaksRule(**fields) for fields in json.loads(GITLEAKS_FILE.read_bytes())["rules"]]


@cache
def _rules_by_prefix() -> dict[str, list[GitleaksRule]]:
    table: dict[str, list[GitleaksRule]] = {}
    for rule in gitleaks_rules():
        for prefix in {prefix[:SHORTEST_PREFIX] for prefix in rule.prefixes}:
            table.setdefault(prefix, []).append(rule)
    return table


def _find_gitleaks_tokens(text: str, start: int, end: int) -> Iterator[Hit]:
    """Yield each token that begins between `start` and `end`."""
    for word in _WORD_START.finditer(text, start, end):
        for rule in _rules_by_prefix().get(word[1], ()):
            if text.startswith(tuple(rule.prefixes), word.start()):
                match = re.compile(rule.pattern, re.ASCII).match(text, word.start())
                if match and _entropy(match[0]) >= rule.entropy and (rest := _REST_OF_WORD.match(text, match.end())):
                    yield match.start(), rest.end(), "token"


def _entropy(text: str) -> float:
    return -sum(count * math.log2(count / len(text)) for count in Counter(text).values()) / len(text)
