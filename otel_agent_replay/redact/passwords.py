"""Passwords with punctuation, whose ends only the syntax around them gives.

The built-in rules read a text with its escapes decoded, where a quote in a value looks like the closing one. These read
it as it is written. Each search starts from a literal and reads a bounded distance, so the time is linear.
"""

import re
from collections.abc import Iterator
from html import unescape
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.redact import builtin_rules, edits, names

_MAX_LENGTH = 256
_MAX_NESTING = 4
_OPERATOR = rb"""(?:(?:\\*+["']\]?)?[ \t]{0,40}+(?:: str = |=> |:= |(?<=["'])=>|[:=>]) {0,3}| is )"""
_ASSIGNMENTS = {
    stem: lazy_regex.pattern(rb"%b([\w-]{0,28}+)%b" % (stem, _OPERATOR))
    for stem in (b"pass", b"pw", b"secret", b"key", b"token")
}
_NAME_BEFORE = lazy_regex.pattern(r"(?<![\w-])[\w-]{1,60}+$", re.ASCII)

# These hold a scheme or other fields too.
_STRUCTURED = lazy_regex.pattern(r"(?i)(?:cookies?|authorization|credentials?|creds)$")
_OPENING = lazy_regex.pattern(r"""[bru]?(\\{0,15}+)("{3}|'{3}|["'`])""")
_AFTER_CLOSING = lazy_regex.pattern(
    r"""[,;.)\]}/>]*+(?:\s|\Z|\\+[nr])|[,;)\]}]++(?:\\*["'{\[]|\w[\w ]+[:=])|\\*["']\W|[)\]]*+\.[a-z_]++\("""
)
_APOSTROPHE = lazy_regex.pattern(r"(?<=[A-Za-z])'(?:[dmst]|ll|re|ve) ")
_SHELL_QUOTE = "'\"'\"'"
_NOT_IN_TEMPLATE = lazy_regex.pattern(r"^[^\w{ ]|[?/$]")
_ODBC_BRACES = lazy_regex.pattern(rf"\{{((?>[^}}\r\n]|\}}\}}){{1,{_MAX_LENGTH}}})\}}(?=[;\s\"']|\Z)")

_WORD = lazy_regex.pattern(rf"\S{{6,{_MAX_LENGTH}}}")
_LINE_START = lazy_regex.pattern(r"[ \t]*+(?:- |export |[\w.]*\.)?")
_LINE_END = lazy_regex.pattern(r"[ \t]*+(?:[\r\n]|\Z)")
_NEXT_SETTING = lazy_regex.pattern(
    r"[;,&](?:[A-Z]?[a-z]{3,}+|UID|DSN|[A-Z]{4,}+)(?:[A-Z_ ][A-Za-z_ ]{2,30}+)?=|</[\w:-]++>"
)
_FORM = lazy_regex.pattern(r"((?>[\w.~*+!()'-]|%[0-9A-Fa-f]{2})++)(?:(?>&[\w.%-]++=[\w.~*+%-]*+)++|\Z)")
_STRING_END = lazy_regex.pattern(r"""(?<!\\)(?>\\\\)*+(?:\\[nr]|["'](?=[,:;)\]}]*+(?:\Z|(?<!["'])["'{\[])))""")
# A variable, a type, a call or a subscript.
_EXPRESSION = lazy_regex.pattern(
    r"""[(\[*]*+(?:[bf]?(?:"[^"]*+"|'[^']*+')(?=\.[a-z]{4})|[A-Za-z_]\w*+)(?>(?:[.|]|\?\.|->|::)[A-Za-z_]\w*+)*+"""
    r"""(?:[(\[](?>"[^"]*+"|'[^']*+'|[\w.,'"()\[\]{}=:*/+-])*+|[,;:!?)\]}]*+)"""
)
_UNCLOSED = lazy_regex.pattern(r"[(\[][^()\[\]]*+(?<![,(\[{])$")
_TOKEN = lazy_regex.pattern(r"[\w.~+/=-]+")
_CALL = lazy_regex.pattern(r"[a-z]{3}[(\[]")
# A backslash alone may be the escape in `"secret\\n"`.
_PUNCTUATION = lazy_regex.pattern(r"[^\w\s\\]|\\(?![nr]$)")

# A password may hold an `@`, but runs into neither a host name, another URL nor the next string of a list.
_LOGIN = lazy_regex.pattern(
    r"""://[\w.%+-]{0,64}+:(?!\d{2,5}[/?,])"""
    r"""((?:(?!://|["'][,:]["'{\[]|@(?:[a-z\d-]++\.[a-z\d.-]{2,}+|[a-z\d][a-z\d-]{3,}+|db)(?:[/?,;"']|:[\d${]))\S){6,128})@(?=[\w\[${])"""
)
_ENCODED_LOGIN = lazy_regex.pattern(r"(?>[\w.~!$&'()*+,;=:-]|%[0-9A-Fa-f]{2})++")
_PGPASS = lazy_regex.pattern(r"(?m)^[\w.*-]++:(?:[56]\d{3}|\*):[\w*-]++:[\w.@*-]++:(\S++)")
_NETRC = lazy_regex.pattern(r"(?m)^machine\s++\S++\s++login\s++\S++\s++password\s++(\S++)")


class Password(NamedTuple):
    start: int
    end: int
    # As a parser reads it, without the escapes.
    value: str


def find(text: str, field: str = "", *, is_decoded: bool = False) -> Iterator[Password]:
    """Yield the passwords in a text, which may be the value of `field`.

    `is_decoded` means that percent-encoding was removed, so that only quotes still say where a value ends.
    """
    if field and fills_field(field, text):
        yield Password(0, len(text), text)
        return
    lower = text.encode("ascii", "replace").lower()
    for stem, assignment in _ASSIGNMENTS.items():
        offset = lower.find(stem)
        while offset >= 0 and (match := assignment.search(lower, offset)):
            offset = match.end()
            name = _NAME_BEFORE.search(text, max(match.end(1) - 61, 0), match.end(1))
            if (
                name
                and (_is_chosen(name[0]) or name[0] == "PWD")
                and (password := _assigned(text, name, offset, is_decoded))
            ):
                offset = password.end
                yield password
    if not is_decoded:
        yield from _in_logins(text, lower)
    if "\\" in text or "''" in text or _SHELL_QUOTE in text:
        for start, end, _ in builtin_rules.find_in_commands_and_statements(text, lower):
            if text[start - 1 : start] == text[end : end + 1] == "'":
                yield Password(start, end, _without_doubling(text[start:end], "'"))


def fills_field(name: str, value: str) -> bool:
    """Return whether all of a field's value is a password."""
    return len(value) <= _MAX_LENGTH and _is_chosen(name) and "\n" not in value and _is_password(name, value)


def readings(text: str) -> list[str]:
    """Return the values that `find` may have read from a password that is written like this."""
    if len(text) > 4 * _MAX_LENGTH:
        return []
    levels = [text, unquote_plus(text), *(decoded.text for decoded in edits.decode_percents(text))]
    for _ in range(_MAX_NESTING):
        levels = list(dict.fromkeys([*levels, *(edits.decode_json_string(level).text for level in levels)]))
    values = [_without_doubling(level, mark) for level in levels for mark in "'\"}"]
    return list(dict.fromkeys([*levels, *values, *map(unescape, levels)]))


def _is_chosen(name: str) -> bool:
    """Return whether a person or a password manager may choose the value, so that it may hold any character."""
    return names.is_password(name) or (names.is_certain(name) and not _STRUCTURED.search(name))


def _is_password(name: str, value: str) -> bool:
    if not _PUNCTUATION.search(value) or names.is_path(value):
        return False
    if _TOKEN.fullmatch(value) and not (names.is_password(name) or "secret" in name.lower()):
        return False  # The other rules know where it ends, and keep a JWT's claims.
    # A name such as `pass` also has scores and results under it.
    return builtin_rules.is_credential(name, value, is_literal=True, is_setting=names.is_scrambled(value))


def _assigned(text: str, name: re.Match[str], offset: int, is_decoded: bool) -> Password | None:
    before = text[max(name.start() - _MAX_LENGTH, 0) : name.start()].rpartition("\n")[2]
    operator, quotes = text[name.end() : offset], _APOSTROPHE.sub("", before)
    opening = _OPENING.match(text, offset)
    if opening and opening[2] not in operator and not opening[1] and quotes.count(opening[2]) % 2:
        return None  # The quote closes a string that the name is in.
    password = _quoted(text, opening.end(), opening[1], opening[2]) if opening else None
    if opening and not password and len(opening[2]) > 1:  # Not three quotes, but one and a doubled one.
        password = _quoted(text, opening.end() - 2, opening[1], opening[2][0])
    is_in_connection_string = operator == "=" and before.endswith(";")
    if name[0] == "PWD" and not is_in_connection_string:
        return None  # The working directory.
    if is_in_connection_string and (braces := _ODBC_BRACES.match(text, offset)):
        is_template = names.is_reference(braces[0]) and not _NOT_IN_TEMPLATE.search(braces[1])
        is_secret = not is_template and not names.is_reference(braces[1])
        return Password(*braces.span(1), braces[1].replace("}}", "}")) if is_secret else None
    # Only a setting, as in INI, may start with a quote that is no quote.
    is_setting = is_in_connection_string or bool(_LINE_START.fullmatch(before))
    may_be_unquoted = operator[0] not in "\\\"'" and (not opening or is_setting or operator == ">")
    if not password and not is_decoded and may_be_unquoted:
        password = _unquoted(text, offset, before, operator)
    if password and operator == " is " and not names.is_scrambled(password.value):
        return None
    if password and name[0] == "PWD":  # No other rule reads this name.
        return None if names.is_reference(password.value) or names.is_path(password.value) else password
    return password if password and _is_password(name[0], password.value) else None


def _quoted(text: str, start: int, backslashes: str, quote: str) -> Password | None:
    """Read a string. Formats escape a quote in different ways, so the longest reading that ends properly is taken."""
    nesting = len(backslashes).bit_length()
    readings = []
    # Backslashes are escapes at the opening quote's level or, as for JSON in a `repr`, at the next. Or they are none.
    for levels in (nesting + 1, nesting + 2, nesting):
        end = _closing(text, start, backslashes + quote, levels)
        if end and _AFTER_CLOSING.match(text, end + len(backslashes + quote)):
            value = text[start:end]
            for _ in range(levels if "\\" in value else 0):
                value = edits.decode_json_string(value).text
            readings.append(Password(start, end, value if levels > nesting else _without_doubling(value, quote)))
    return max(readings, key=lambda reading: reading.end, default=None)


def _closing(text: str, start: int, quote: str, levels: int) -> int | None:
    """Return where a string ends, if a backslash in it is written as `2**levels` of them."""
    mark = re.escape(quote)
    if levels:
        half = 2 ** (levels - 1)
        inner = rf"""\\{{{2 * half}}}|(?!{mark})(?:\\{{1,{2 * half - 1}}}+(?:["'`/]|u[0-9a-fA-F]{{4}})|[^\\\r\n])"""
    else:
        inner = rf"{_SHELL_QUOTE}|'\\''|{mark}{mark}|(?!{mark})[^\r\n]"
    content = re.compile(rf"(?>(?:{inner}){{0,{_MAX_LENGTH}}})(?={mark})").match(text, start)
    return content.end() if content else None


def _without_doubling(value: str, quote: str) -> str:
    """Undo the escapes of a shell, SQL or YAML, in which a backslash is an ordinary character."""
    return value.replace(_SHELL_QUOTE, "'") if _SHELL_QUOTE in value else value.replace(quote * 2, quote)


def _unquoted(text: str, start: int, before: str, operator: str) -> Password | None:
    is_element = operator == ">" and before.endswith("<") and "</" in text[start : start + _MAX_LENGTH]
    # Neither `${PASSWORD:-default}`, nor `<password>` in a usage line, nor "pass :class:`Name`".
    if before.endswith("${") or (">" in operator and not is_element) or operator == " :":
        return None
    if not (word := _WORD.match(text, start)):
        return None
    raw, form = word[0], _FORM.fullmatch(word[0]) if operator == "=" else None
    is_parameter = before.endswith(("?", "&"))
    if form and (is_parameter or (not before and (form[1] != raw or "%" in raw))):
        return Password(start, start + len(form[1]), unquote_plus(form[1]))
    if is_parameter:
        raw = raw.partition("&")[0]
    elif before.endswith(";"):
        raw = raw.partition(";")[0]
    elif next_setting := _NEXT_SETTING.search(raw):
        raw = raw[: next_setting.start()]
    is_in_string = any(quote in before for quote in "\"'")
    if is_in_string and (string_end := _STRING_END.search(raw)):
        raw = raw[: string_end.start()]
    elif raw == word[0] and not _LINE_START.fullmatch(before) and not before.endswith(";"):
        raw = raw[:-1] if raw.endswith((".", ",", ";")) or (raw.endswith(")") and "(" in before) else raw
    is_code = _EXPRESSION.fullmatch(raw) and (_CALL.search(raw) or not names.is_scrambled(raw))
    if is_code and _UNCLOSED.search(raw):  # Code closes a bracket, or breaks its line after a bracket or a comma.
        is_code = not (_LINE_START.fullmatch(before) and _LINE_END.match(text, start + len(raw))) and before[-1:] != ";"
    if is_code or not (names.looks_generated(raw) or names.is_random(raw)):
        return None
    value = edits.decode_json_string(raw).text if is_in_string else raw
    return Password(start, start + len(raw), unescape(value) if is_element else value)


def _in_logins(text: str, lower: bytes) -> Iterator[Password]:
    for login in _LOGIN.finditer(text) if "@" in text and "://" in text else ():
        value = unquote(login[1]) if _ENCODED_LOGIN.fullmatch(login[1]) else login[1]
        if (names.looks_generated(value) or names.is_random(value)) and not names.is_reference(value):
            yield Password(*login.span(1), value)
    for line in _PGPASS.finditer(text) if builtin_rules.has_pgpass_port(lower) else ():
        yield Password(*line.span(1), re.sub(r"\\(.)", r"\1", line[1]))
    for line in _NETRC.finditer(text) if b"machine" in lower else ():
        yield Password(*line.span(1), line[1])
