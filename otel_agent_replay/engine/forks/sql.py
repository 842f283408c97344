"""The little that a fork reads from a SQL statement: its values, its form without them, and its result's columns."""

import re
from collections.abc import Iterator
from typing import Any

from otel_agent_replay.model.effects import SQL_COMMENT

_NAME = r'"[^"]*"|`[^`]*`'
_LITERAL = (
    r"'(?:[^']|'')*'|(?:(?<=[(,=])-|(?<=[(,=] )-)?(?<![\w$:])\d+(?:\.\d+)?(?:e[-+]?\d+)?\b|\b(?:null|true|false)\b"
)
_PLACEHOLDER = r"%\(\w+\)s|%s|\$\d+|\?\d*|(?<!:):\w+"
_VALUE = re.compile(rf"(?i)({SQL_COMMENT.pattern.removeprefix('(?s)')}|{_NAME})|({_LITERAL})|{_PLACEHOLDER}", re.DOTALL)
_REPEATED_ROW = re.compile(r"(\([^()]*\))(?: ?, ?\1)+")
_LIST = re.compile(r"(?i)\bin ?\(\?(?: ?, ?\?)*\)")
_TOKEN = re.compile(rf"{_NAME}|'(?:[^']|'')*'|\w+|\S")
_DECORATION = re.compile(r"\w+\.|::\w+(?: with(?:out)? time zone| precision)?")
_CONSTANTS = {"null": None, "true": True, "false": False}
_AFTER_COLUMNS = ("from", "into", "where", "union", "order", "limit", ";")


def literals(statement: str) -> list[str]:
    """Return the values that are written in a statement, without their quotes."""
    return [_unquoted(match[2]) for match in _VALUE.finditer(statement) if match[2]]


def _unquoted(literal: str) -> str:
    return literal[1:-1].replace("''", "'") if literal.startswith("'") else literal


def without_values(statement: str) -> str:
    return " ".join(_VALUE.sub(lambda match: match[1] or "?", statement).split())


def outline(statement: str) -> str:
    """Return a statement in lower case, without values, quotes, qualifiers, casts and spaces around punctuation."""
    text = SQL_COMMENT.sub(" ", without_values(statement)).lower()
    text = _DECORATION.sub("", re.sub(r'["`]', "", text))
    return re.sub(r" ?([(),=]) ?", r"\1", " ".join(text.split())).rstrip("; ")


def bound_values(statement: str, parameters: Any) -> list[Any]:
    """Return a statement's literals and parameters, in their order in it."""
    return [value for _, value in _values(statement, parameters)]


def condition(statement: str, parameters: Any) -> list[Any]:
    """Return the values after a statement's first `WHERE`, which choose the rows that it acts on."""
    return [value for is_after_where, value in _values(statement, parameters) if is_after_where]


def _values(statement: str, parameters: Any) -> Iterator[tuple[bool, Any]]:
    is_after_where, end, position = False, 0, 0
    for match in _VALUE.finditer(statement):
        is_after_where |= bool(re.search(r"(?i)\bwhere\b", statement[end : match.start()]))
        end, text = match.end(), match[0]
        if match[1]:
            continue
        if match[2]:
            value: Any = _CONSTANTS.get(text.lower(), _unquoted(text))
        elif isinstance(parameters, dict):
            value = parameters.get(text.removeprefix("%(").removesuffix(")s").removeprefix(":"), parameters)
        else:
            position = int(text[1:]) if text[1:].isdecimal() else position + 1
            value = next(iter((parameters or [])[position - 1 : position]), None)
        yield is_after_where, value


def form(statement: str) -> str:
    """Return what statements have in common that differ only in their values, or in how many rows they give."""
    return _LIST.sub("in (?)", _REPEATED_ROW.sub(r"\1", without_values(statement)))


def verb(statement: str) -> str:
    match = re.search(r"[A-Za-z]+", SQL_COMMENT.sub(" ", statement))
    return match[0].upper() if match else ""


def result_columns(statement: str) -> list[str]:
    """Return the names of what the outermost `SELECT` or `RETURNING` lists. They may include `*`."""
    return [name for name, _ in _parse_columns(statement)[0]]


def split_columns(statement: str) -> tuple[list[list[str]], list[str]]:
    """Return the tokens of each of `result_columns`, and all the other tokens. Unquoted words are in lower case."""
    columns, rest = _parse_columns(statement)
    return [tokens for _, tokens in columns], rest


def _parse_columns(statement: str) -> tuple[list[tuple[str, list[str]]], list[str]]:
    columns: list[tuple[str, list[str]]] = []
    rest: list[str] = []
    depth, is_listing, is_query = 0, False, verb(statement) in ("SELECT", "WITH")
    for token in _TOKEN.findall(SQL_COMMENT.sub(" ", statement)):
        depth += (token == "(") - (token == ")")
        word = token if token[0] in "'\"`" else token.lower()
        is_outer = not depth and token != ")"
        is_listing &= not (is_outer and word in _AFTER_COLUMNS)
        if is_outer and (word == "returning" or (word == "select" and is_query and not columns)):
            columns, is_listing = [("", [])], True
            rest.append(word)
        elif not is_listing:
            rest.append(word)
        elif is_outer and token == ",":
            columns.append(("", []))
        else:
            name, tokens = columns[-1]
            tokens.append(word)
            columns[-1] = token.strip('"`') if is_outer else name, tokens
    return columns, rest
