"""Redaction of credentials by their position: in a header, a URL, a field, a command's flag or a variable.

Each function takes a `replace(name, value)` that returns the replacement. `mask` is for messages and dummies only:
whatever is recorded or compared needs `secrets.redact`, which keeps different values distinct.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, unquote_plus

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.redact import names

PLACEHOLDER = "otr-redacted"
# The values of the environment's secret variables, however short, each mapped to its kind and itself.
known_values: dict[str, tuple[str, str]] = {}
# Precedes a cookie's name, where it is given to `replace`.
SET_COOKIE = "set-cookie "

Replace = Callable[[str, str], str]

# A long user name with no password is a token, as in a git remote or an error tracker's address.
_PASSWORD_IN_URL = lazy_regex.pattern(r"(://(?:[^/?#:@\s]*+:|(?=[\w-]{24,}+@)))([^/?#\s]+)@")
_HEADER_IN_COMMAND = lazy_regex.pattern(
    r"(?i)(?<![\w-])((authorization|cookie|\w++-[\w-]++): ?(?:[a-z]{3,9} )?)([^\s'\"]{8,})"
)
_PASSWORD_IN_SETTINGS = lazy_regex.pattern(r"(?i)\b((password|pwd|accountkey)=)([^;&\s]+)")
_QUERY_PARAMETER = lazy_regex.pattern(r"(?<=[?&])([^=&#?]{1,100}+)=([^&#]+)")
_JSON_FIELD = lazy_regex.pattern(rb'(?<!\\)("([\w-]{3,40})"\s*:\s*)("(?:[^"\\]|\\.)+")')
_JSON_NAME = lazy_regex.pattern(rb'"([\w-]{3,40}+)"\s*+:')
_MAX_LOGIN_BYTES = 8192
_CODE_GRANT = lazy_regex.pattern(r'grant_type(?:=|"\s*:\s*")authorization_code\b')
_STATE_PARAMETER = lazy_regex.pattern(r"[?&]state=")
_CODE_VERIFIER = lazy_regex.pattern(r"[\w.~-]{43,128}")


# The flags whose value is a password, by program, or by program and subcommand.
_PASSWORD_FLAGS = {
    **dict.fromkeys(("sshpass", "mongo", "mongosh", "mongodump", "mongorestore", "cqlsh", "cypher-shell"), ("-p",)),
    **dict.fromkeys(("docker login", "podman login", "buildah login", "skopeo login", "oc login"), ("-p",)),
    **dict.fromkeys(("az login", "cf login", "helm login", "twine upload"), ("-p",)),
    **dict.fromkeys(("sqlcmd", "bcp", "zip", "unzip", "ipmitool", "mosquitto_pub", "mosquitto_sub"), ("-P",)),
    **dict.fromkeys(("ldapsearch", "ldapadd", "ldapmodify", "ldapdelete", "ldapwhoami"), ("-w",)),
    **dict.fromkeys(("redis-cli", "valkey-cli"), ("-a",)),
    "keytool": ("-storepass", "-keypass"),
    "openssl enc": ("-k",),
    "ssh-keygen": ("-N", "-P"),
}
# These take the password only without a space: `mysql -p shop` prompts for it, and opens the database `shop`.
_ATTACHED_FLAGS = dict.fromkeys(
    ("mysql", "mysqldump", "mysqladmin", "mysqlimport", "mariadb", "mariadb-dump", "7z", "7za", "rar", "unrar"), ("-p",)
)
# These flags take a user name, a separator and the password.
_LOGIN_FLAGS = {
    "curl": ("-u", "-U", "--user", "--proxy-user"),
    "http": ("-a",),
    "https": ("-a",),
    "smbclient": ("-U", "--user"),
}
_PROGRAMS = {name.partition(" ")[0] for name in (*_PASSWORD_FLAGS, *_ATTACHED_FLAGS, *_LOGIN_FLAGS)}
# The name reported for a flag that takes a password only in a particular program.
PROGRAM_FLAG = "password"
_LOGIN = lazy_regex.pattern(r"[^:%]*+[:%](?=.)")
_OPTION = lazy_regex.pattern(r"--[a-z-]{2,}+(?:=.*)?|-[A-Za-z][a-z\d._-]*+|pass:.*")
_FLAG_ASSIGNMENT = lazy_regex.pattern(r"""([\w.-]++)=(?=.)""")
_REFERENCE = lazy_regex.pattern(r"""\$[{(A-Za-z_]|[`<{\[]|(?:env|file|fd):""")
# A command's output, and an optional argument in a usage line. Either may be cut short at a space.
_SUBSTITUTION = lazy_regex.pattern(r"(?:[`\[]|\$\(|file:|fd:)[\w ./=<>|$~-]*+[`\])]*")
_WORD = lazy_regex.pattern(r"""(?>[^\s'"`;|&]++|'[^'\n]*+'|"[^"\n]*+")++|[;|&]""")
_BASE_NAME = lazy_regex.pattern(r"[\w.-]*$")
_IN_QUOTES = lazy_regex.pattern(r"""'[^']*+'|"[^"]*+\"""")
_QUOTED = lazy_regex.pattern(r"""(['"])(.*)\1""")


def mask(name: str, value: str) -> str:
    return PLACEHOLDER


def redact_response_headers(pairs: Iterable[tuple[str, str]], replace: Replace = mask) -> list[list[str]]:
    """Redact response headers. A cookie keeps its name, and the attributes that say where a jar sends it.

    A `Location` is redacted as a URL, since a redirect may be signed.
    """
    redacted = []
    for name, value in pairs:
        if name.lower() == "set-cookie":
            pair, *attributes = value.split(";")
            cookie, _, content = pair.partition("=")
            scope = [part for part in attributes if part.strip().lower().startswith(("path=", "domain="))]
            redacted.append([name, ";".join([f"{cookie}={replace(SET_COOKIE + cookie, content)}", *scope])])
        elif names.holds_secret(name, value):
            redacted.append([name, replace(name, value)])
        else:
            redacted.append([name, redact_url(value, replace) if name.lower() == "location" else value])
    return redacted


def is_oauth_secret(name: str, value: str, message: str) -> bool:
    """Return whether a parameter of this URL or body is an authorization code, or the verifier that goes with one."""
    if name != "code":
        return name == "code_verifier" and bool(_CODE_VERIFIER.fullmatch(value))
    # A coupon or an error may be beside a `state` too.
    is_token = len(value) >= 16 and names.looks_like_token(value) and not re.fullmatch(r"[A-Z]+\d+[A-Z]+", value)
    return bool(_CODE_GRANT.search(message) or (is_token and _STATE_PARAMETER.search(message)))


def redact_url(address: str, replace: Replace = mask) -> str:
    def parameter(match: re.Match[str]) -> str:
        name, value = match[1], unquote(match[2])
        is_known = value in known_values and (names.certainty(name) or name.lower() == "appid")
        if is_known or names.parameter_holds_secret(name, unquote_plus(match[2])):
            return f"{name}={replace(name, value if is_known else unquote_plus(match[2]))}"
        return f"{name}={replace('secret', value)}" if is_oauth_secret(name, value, address) else match[0]

    if "@" in address:
        address = _PASSWORD_IN_URL.sub(lambda match: f"{match[1]}{replace('password', unquote(match[2]))}@", address)
    return _QUERY_PARAMETER.sub(parameter, address) if "?" in address else address


def redact_variable(name: str, value: str, replace: Replace = mask) -> str:
    if names.holds_secret(name, value):
        return replace(name, value)
    for item in reversed(names.secrets_in_list(name, value)):
        value = value[: item.start()] + replace(name, item[0]) + value[item.end() :]
    return _PASSWORD_IN_SETTINGS.sub(lambda match: match[1] + replace(match[2], match[3]), redact_url(value, replace))


def dummy(name: str, value: str) -> str:
    """Return the value that a replayed agent gets for a variable of the current environment."""
    return f"{PLACEHOLDER}-{name}" if names.holds_secret(name, value) else redact_variable(name, value)


def redact_command(words: list[str], replace: Replace = mask) -> list[str]:
    def header(match: re.Match[str]) -> str:
        return match[1] + replace(match[2], match[3]) if names.holds_secret(match[2], match[3]) else match[0]

    redacted = list(words)
    for index, start, name in _find_in_words(words) if len(words) > 1 else ():
        redacted[index] = words[index][:start] + replace(name, words[index][start:])
    return [
        _HEADER_IN_COMMAND.sub(header, _redact_urls(_redact_shell_line(word, replace), replace)) for word in redacted
    ]


def _redact_shell_line(line: str, replace: Replace) -> str:
    """Redact a word that is itself a shell command line, such as the argument of `sh -c`."""
    for start, end, name in reversed(list(find_in_shell_line(line))):
        line = line[:start] + replace(name, line[start:end].replace("'\"'\"'", "'")) + line[end:]
    return line


def _redact_urls(text: str, replace: Replace) -> str:
    """Redact the URLs in a text word by word, so that what follows a URL is not taken for its last parameter."""
    return re.sub(r"[^\s'\"]+", lambda word: redact_url(word[0], replace), text) if "?" in text or "@" in text else text


def redact_fields(value: Any, replace: Replace, name: str = "") -> Any:
    """Redact the text of fields such as `api_key` and `password` in typed JSON."""
    if type(value) is str:
        return replace(name, value) if _field_holds_secret(name, value) else value
    if type(value) is list:  # A list under a plural, such as `credentials` or `cookies`, is often data.
        return [redact_fields(item, replace, "" if name.endswith("s") else name) for item in value]
    return {key: redact_fields(item, replace, key) for key, item in value.items()} if type(value) is dict else value


def _field_holds_secret(name: str, value: str) -> bool:
    return _is_secret_field(name) and names.parameter_holds_secret(name, value)


@lru_cache(maxsize=1024)
def _is_secret_field(name: str) -> bool:
    return names.is_certain(name) or names.is_password(name)


@lru_cache(maxsize=1024)
def _is_likely_field(name: bytes) -> bool:
    return names.is_likely(name.decode())


def redact_error(value: Any, replace: Replace) -> Any:
    """Redact the URLs that an encoded exception's messages quote."""
    if isinstance(value, str):
        return _redact_urls(value, replace)
    if isinstance(value, list):
        return [redact_error(item, replace) for item in value]
    return {key: redact_error(item, replace) for key, item in value.items()} if isinstance(value, dict) else value


def redact_body(data: bytes, content_type: str, replace: Replace) -> bytes:
    """Redact the credential fields of a small form or JSON body, such as a login or a token request."""
    if len(data) > _MAX_LOGIN_BYTES:
        return data
    if "x-www-form-urlencoded" in content_type:
        return redact_url("?" + data.decode("latin-1"), replace)[1:].encode("latin-1")
    is_code_grant = b'"authorization_code"' in data
    if "json" not in content_type or not (is_code_grant or any(map(_is_likely_field, set(_JSON_NAME.findall(data))))):
        return data
    grant = data.decode("latin-1") if is_code_grant else ""

    def field(match: re.Match[bytes]) -> bytes:
        name = match[2].decode()
        if not (grant or names.is_likely(name)):
            return match[0]
        try:
            value = json.loads(match[3])
        except ValueError:
            value = match[3].decode("latin-1")
        name = "secret" if is_oauth_secret(name, value, grant) else name
        return b'%s"%s"' % (match[1], replace(name, value).encode()) if _field_holds_secret(name, value) else match[0]

    return _JSON_FIELD.sub(field, data)


def _find_in_words(words: list[str]) -> Iterator[tuple[int, int, str]]:
    """Yield, for each credential in a command, its word's index, its offset in that word, and its flag's name."""
    program, previous = "", ""
    for index, word in enumerate(words):
        base = _BASE_NAME.findall(word[-20:])[0]
        if credential := _find_in_word(program, previous, word):
            if not _is_reference(word[credential[0] :].strip("'\"")):
                yield index, *credential
        elif word in (";", "|", "&", "ssh", "scp", "sftp", "rsync"):
            program = ""
        elif f"{program} {word}" in _PASSWORD_FLAGS:
            program = f"{program} {word}"
        elif base in _PROGRAMS and not (previous.startswith("-") and program):
            program = base
        previous = word


def _is_reference(value: str) -> bool:
    is_substitution = _SUBSTITUTION.fullmatch(value) and not names.is_scrambled(value)
    return bool(_REFERENCE.match(value) and (is_substitution or names.is_reference(value)))


def _find_in_word(program: str, previous: str, word: str) -> tuple[int, str] | None:
    """Return the offset of the credential in a word and the name of its flag, if there is one."""
    passwords, logins = _PASSWORD_FLAGS.get(program, ()), _LOGIN_FLAGS.get(program, ())
    assignment = _FLAG_ASSIGNMENT.match(word)
    takes_password = previous in passwords or (previous.startswith("--") and names.is_password(previous))
    if takes_password and "=" not in previous and names.is_scrambled(word) and not _OPTION.fullmatch(word):
        flag, start = previous, 0  # Even if it starts with a dash.
    elif word[:2] in _ATTACHED_FLAGS.get(program, ()):
        flag, start, passwords = word[:2], 2, (word[:2],)
    elif assignment and (word.startswith("--") or names.certainty(assignment[1])):
        flag, start = assignment[1], assignment.end()
    elif word.startswith("-"):
        flag, start = word[:2], 2
    else:
        follows_flag = previous.startswith("-") and "=" not in previous
        flag = previous if follows_flag else ""
        start = 0
    if not flag or not word[start:].strip("'\"") or word in passwords:
        return None
    if word.startswith("pass:") and flag.startswith("-pass"):
        return len("pass:"), PROGRAM_FLAG
    if flag in passwords:
        return start, PROGRAM_FLAG
    if flag in logins:
        login = _LOGIN.match(word, start)
        return (login.end(), PROGRAM_FLAG) if login else None
    return (start, flag) if names.holds_secret(flag, word[start:].strip("'\"")) else None


def find_in_shell_line(line: str, offset: int = 0) -> Iterator[tuple[int, int, str]]:
    """Yield the start and end of each credential in a shell's line, inside any quotes, and the name of its flag."""
    words = list(_WORD.finditer(line))
    hits = {index: (start, name) for index, start, name in _find_in_words([word[0] for word in words])}
    for index, word in enumerate(words):
        if index in hits:
            start, end = word.start() + hits[index][0], word.end()
            if _QUOTED.fullmatch(line, start, end):
                start, end = start + 1, end - 1
            elif _QUOTED.fullmatch(word[0]):
                end -= 1
            yield offset + start, offset + end, hits[index][1]
        elif " " in word[0]:  # It contains a quoted command line, as after `sh -c`.
            for quoted in _IN_QUOTES.finditer(line, *word.span()):
                yield from find_in_shell_line(quoted[0][1:-1], offset + quoted.start() + 1)
