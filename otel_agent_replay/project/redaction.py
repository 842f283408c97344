"""The `[redact]` table of the settings: its shape, and which patterns are safe to run on any text."""

import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

PERSONAL = ("email", "phone", "card", "iban")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,39}")
_FUNCTION = re.compile(r"\w+(\.\w+)*:\w+")
# A repeat of no more than this costs little, however it backtracks.
_NARROW = 4
_MOST_OPEN_REPEATS = 3


def _is_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) and item for item in value)


_SWITCH = (lambda value: isinstance(value, bool), "true or false")
_RULES: dict[str, tuple[Callable[[Any], object], str]] = {
    **dict.fromkeys(("secrets", *PERSONAL), _SWITCH),
    "patterns": (
        lambda value: isinstance(value, dict) and all(map(_NAME.fullmatch, value)) and _is_texts([*value.values()]),
        r"a table such as {customer_id = 'CUST-\d{6}'}, with names of letters, digits and underscores",
    ),
    "fields": (
        lambda value: _is_texts(value) and all(all(path.split(".")) and not set(path) & set("$[") for path in value),
        'a list such as ["customer.name", "ssn"], which passes through lists without an index',
    ),
    "detector": (lambda value: isinstance(value, str) and _FUNCTION.fullmatch(value), 'such as "privacy:find_names"'),
    "allow": (_is_texts, 'a list such as ["support@example.com", "PUBLIC_TOKEN"]'),
}


def fault_in(table: dict[str, Any]) -> str | None:
    for name, value in table.items():
        if name not in _RULES:
            return f"redact.{name} is unknown. Under redact, the settings are {', '.join(_RULES)}"
        accepts, wanted = _RULES[name]
        if not accepts(value):
            return f"redact.{name} is {value!r}. It must be {wanted}"
    for name, pattern in table.get("patterns", {}).items():
        if fault := _fault_in_pattern(pattern):
            return f"the pattern redact.patterns.{name} {fault}"
    return None


def _fault_in_pattern(pattern: str) -> str | None:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"is no regular expression: {error}"
    tree = import_module("re._parser").parse(pattern)
    if not tree.getwidth()[0]:
        return "matches empty text. Make it take at least one character"
    try:
        if _open_repeats(tree, is_repeated=False) <= _MOST_OPEN_REPEATS:
            return None
        return "has too many open repeats, which can be very slow. Bound some, as in `.{0,16}`, or write `++` for `+`"
    except ValueError:
        return (
            "repeats a group that holds a repeat or a choice, which can take exponential time. "
            "Make the inside atomic, as in `(?>...)+`"
        )


def _open_repeats(node: Any, *, is_repeated: bool) -> int:
    """How many repeats may give back what they took, one after another. ValueError if one holds another."""
    count = 0
    for operation, argument in node:
        match operation.name:
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, inner = argument
                if is_repeated and least != most:
                    raise ValueError
                if most - least > 4 * _NARROW:  # A repeated dot takes ordinary text too, and so counts twice.
                    count += 2 if len(inner) and inner[0][0].name == "ANY" else 1
                count += _open_repeats(inner, is_repeated=is_repeated or most > _NARROW) * min(most, _NARROW)
            case "BRANCH":
                if is_repeated:
                    raise ValueError
                count += max(_open_repeats(branch, is_repeated=False) for branch in argument[1])
            case "SUBPATTERN":
                count += _open_repeats(argument[-1], is_repeated=is_repeated)
            case "POSSESSIVE_REPEAT" | "ASSERT" | "ASSERT_NOT":
                count += _open_repeats(argument[-1], is_repeated=False)
            case "ATOMIC_GROUP":
                count += _open_repeats(argument, is_repeated=False)
            case "GROUPREF_EXISTS":
                count += max(_open_repeats(branch or (), is_repeated=is_repeated) for branch in argument[1:])
    return count
