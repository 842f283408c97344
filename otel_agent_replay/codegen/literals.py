"""Formatting of values as Python source. Text from a trace only ever appears inside a string literal."""

import base64
import math
import unicodedata
from dataclasses import dataclass, field
from typing import Any

from otel_agent_replay.model.values import TAG

WIDTH = 120
_INDENT = "    "
# More numbers than this share their lines, although a formatter would give each its own.
_MAX_NUMBERS = 20
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()"}


@dataclass(frozen=True, slots=True)
class Name:
    """Source that is written verbatim, such as a variable's name. It never comes from a trace."""

    source: str


@dataclass(slots=True)
class Invocation:
    function: str
    arguments: list[Any] = field(default_factory=list)
    keywords: dict[str, Any] = field(default_factory=dict)


def non_empty(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


def from_typed(value: Any) -> Any:
    """Convert typed JSON to Python values, or to calls of the script's helpers where there is no literal."""
    if isinstance(value, list):
        return [from_typed(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value.get(TAG):
        case None:
            return {key: from_typed(item) for key, item in value.items()}
        case "tuple":
            return tuple(from_typed(value["value"]))
        case "bytes":
            return base64.b64decode(value["value"])
        case "float":
            return float(value["value"])
        case "dict" if all(isinstance(key, str | int | float | None) for key, _ in value["value"]):
            return {key: from_typed(item) for key, item in value["value"]}
    details = {key: from_typed(item) for key, item in value.items() if key not in (TAG, "class", "value")}
    function = {"error": "Error", "object": "Object"}.get(value[TAG])
    if function is None:
        keywords = {"of": value["class"]} if "class" in value else {}
        return Invocation("Typed", [value[TAG], from_typed(value["value"])], keywords)
    if not all(key.isidentifier() for key in details):
        raise ValueError(f"a typed value has the fields {list(details)}")
    return Invocation(function, [value["class"], from_typed(value["value"])], details)


def _string(text: str) -> str:
    source = repr(text)
    return f'"{source[1:-1]}"' if source[0] == "'" and '"' not in text else source


def _container_parts(value: Any) -> tuple[str, list[tuple[str, Any]], str] | None:
    """Return a container's opening, its items with their prefixes, and its closing. None for a scalar."""
    if isinstance(value, dict):
        return "{", [(f"{one_line(key)}: ", item) for key, item in value.items()], "}"
    if isinstance(value, Invocation):
        named = [(f"{name}=", item) for name, item in value.keywords.items()]
        return f"{value.function}(", [("", item) for item in value.arguments] + named, ")"
    if brackets := _BRACKETS.get(type(value)):
        return brackets[0], [("", item) for item in value], brackets[1]
    return None


def one_line(value: Any) -> str:
    if parts := _container_parts(value):
        opening, items, closing = parts
        comma = "," if isinstance(value, tuple) and len(value) == 1 else ""
        return opening + ", ".join(prefix + one_line(item) for prefix, item in items) + comma + closing
    if isinstance(value, Name):
        return value.source
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return _string(value) if isinstance(value, str) else repr(value)


def source(value: Any, depth: int = 0, prefix: str = "") -> str:
    """Format a value, on one line if it fits. A long line of text is never broken, so that it can be searched for."""
    indent, line = _INDENT * depth, prefix + one_line(value)
    if _fits(indent + line + "," * bool(depth)):
        return indent + line
    if isinstance(value, str) and "\n" in value[:-1]:
        lines = [f"{indent}{_INDENT}{_string(text)}" for text in value.splitlines(keepends=True)]
        return "\n".join([f"{indent}{prefix}(", *lines, f"{indent})"])
    if (parts := _container_parts(value)) is None:
        is_parenthesized = not depth and _fits(alone := _INDENT + one_line(value))
        return f"{prefix}(\n{alone}\n)" if is_parenthesized else indent + line
    opening, items, closing = parts
    if isinstance(value, list) and len(value) > _MAX_NUMBERS and all(isinstance(item, int | float) for item in value):
        lines = _wrap_words([f"{one_line(item)}," for item in value], indent + _INDENT)
    elif isinstance(value, Invocation) and _fits(arguments := indent + _INDENT + line[len(prefix + opening) : -1]):
        lines = [arguments]
    else:
        lines = [source(item, depth + 1, item_prefix) + "," for item_prefix, item in items]
    return "\n".join([f"{indent}{prefix}{opening}", *lines, f"{indent}{closing}"])


def _fits(line: str) -> bool:
    """Return whether a line is within the width, as ruff measures it."""
    if len(line) > WIDTH or line.isascii():
        return len(line) <= WIDTH
    return len(line) + sum(unicodedata.east_asian_width(character) in "FW" for character in line) <= WIDTH


def _wrap_words(words: list[str], indent: str) -> list[str]:
    lines = [indent + words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) < WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(indent + word)
    return lines
