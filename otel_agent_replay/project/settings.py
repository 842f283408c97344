"""Settings from `otr.toml`, or from `[tool.otr]` in `pyproject.toml`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.project import paths

PERSONAL = ("email", "phone", "card", "iban")
_FUNCTION_NAME = lazy_regex.pattern(r"([\w.-]+):(\w+(?:\.\w+)*)")
_PATTERN_NAME = lazy_regex.pattern(r"[A-Za-z][A-Za-z0-9_]{0,39}")
_DETECTOR_NAME = lazy_regex.pattern(r"\w+(\.\w+)*:\w+")
# A repeat of no more than this costs little, however it backtracks.
_SMALL_REPEAT = 4
_MAX_OPEN_REPEATS = 3


@dataclass(slots=True)
class Settings:
    tools: list[str] = field(default_factory=list)
    entries: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    stopwatches: bool = False
    history: bool = True
    idle_seconds: float = 15.0
    sample_rate: float = 1.0
    slow_seconds: float = 60.0
    spool_limit_mb: float = 1024.0
    workflow_version: str = ""
    weights: dict[str, str] = field(default_factory=dict)
    correlation_attributes: list[str] = field(default_factory=list)
    effects: list[str] = field(default_factory=list)
    rules: dict[str, str] = field(default_factory=dict)
    webhook: str = ""
    redact: dict[str, Any] = field(default_factory=dict)
    retention: dict[str, float] = field(default_factory=dict)
    prices: dict[str, dict[str, float]] = field(default_factory=dict)


def _is_string_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_string_table(value: Any) -> bool:
    return isinstance(value, dict) and _is_string_list(list(value.values()))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and value >= 0


def _is_retention(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() <= {"days", "failed_days"} and all(map(_is_number, value.values()))


def _is_price(value: Any) -> bool:
    is_table = isinstance(value, dict) and {"input"} <= value.keys() <= {
        "input",
        "cached_input",
        "cache_write",
        "output",
    }
    return is_table and all(_is_number(rate) and rate < 1e9 for rate in value.values())


_BOOLEAN = (lambda value: isinstance(value, bool), "true or false")
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "tools": (_is_string_list, 'a list such as ["agent:issue_refund"]'),
    "entries": (_is_string_list, 'a list such as ["worker:handle"]'),
    "packages": (_is_string_list, 'a list such as ["my_agent"]'),
    "stopwatches": _BOOLEAN,
    "history": _BOOLEAN,
    "idle_seconds": (lambda value: _is_number(value) and value > 0, "a positive number of seconds"),
    "sample_rate": (lambda value: _is_number(value) and value <= 1, "a number from 0 to 1"),
    "slow_seconds": (_is_number, "a number of seconds"),
    "spool_limit_mb": (_is_number, "a number of megabytes"),
    "workflow_version": (lambda value: isinstance(value, str), "text in quotes"),
    "weights": (_is_string_table, 'a table such as {"llama-3.1" = "sha256:..."}'),
    "effects": (_is_string_list, 'a list such as ["issue_refund"]'),
    "rules": (_is_string_table, 'a table such as {slow = "select trace_id from runs where duration_ms > 60000"}'),
    "webhook": (lambda value: isinstance(value, str), "a URL in quotes"),
    "redact": (lambda value: isinstance(value, dict), "a table"),
    "retention": (_is_retention, "a table such as {days = 30, failed_days = 90}"),
    "prices": (
        lambda value: isinstance(value, dict) and all(map(_is_price, value.values())),
        'a table such as {"llama-3.1" = {input = 0.2, cached_input = 0.1, cache_write = 0.3, output = 0.6}}, '
        "in US dollars for a million tokens, with each model's name in quotes",
    ),
    "correlation_attributes": (_is_string_list, 'a list such as ["ticket.id"]'),
}


def _is_nonempty_strings(value: Any) -> bool:
    return _is_string_list(value) and all(value)


def _is_pattern_table(value: Any) -> bool:
    return _is_string_table(value) and all(value.values()) and all(map(_PATTERN_NAME.fullmatch, value))


def _is_field_list(value: Any) -> bool:
    return _is_string_list(value) and all(all(path.split(".")) and not set(path) & set("$[") for path in value)


_REDACT_RULES: dict[str, tuple[Callable[[Any], object], str]] = {
    **dict.fromkeys(("secrets", *PERSONAL), _BOOLEAN),
    "patterns": (
        _is_pattern_table,
        r"a table such as {customer_id = 'CUST-\d{6}'}, with names of letters, digits and underscores",
    ),
    "fields": (_is_field_list, 'a list such as ["customer.name", "ssn"], which passes through lists without an index'),
    "detector": (
        lambda value: isinstance(value, str) and _DETECTOR_NAME.fullmatch(value),
        'such as "privacy:find_names"',
    ),
    "allow": (_is_nonempty_strings, 'a list such as ["support@example.com", "PUBLIC_TOKEN"]'),
}


def load(start: Path) -> Settings:
    """Load the nearest settings file, searching from `start` up to the project's root."""
    root = paths.find_root(start)
    for directory in (start, *(parent for parent in start.parents if parent.is_relative_to(root))):
        if (file := directory / "otr.toml").is_file():
            table = _parse(file)
            return _validate(table.get("tool", {}).get("otr", table), file)
        file = directory / "pyproject.toml"
        mentions_us = file.is_file() and b"otr" in file.read_bytes()
        if mentions_us and (table := _parse(file).get("tool", {}).get("otr")) is not None:
            return _validate(table, file)
    return Settings()


def redaction_in(file: Path) -> dict[str, Any]:
    """Load the `[redact]` table of a settings file, or a file that holds only that table's keys."""
    table = _parse(file)
    table = table.get("tool", {}).get("otr", table)
    if not (rules := _validate({"redact": table.get("redact", table)}, file).redact):
        raise OtrError(f"{file} has no rules, so it would redact nothing. Give it some, such as `email = true`.")
    return rules


def parse_function_name(name: str) -> tuple[str, str]:
    if not (match := _FUNCTION_NAME.fullmatch(name.strip())):
        raise OtrError(f"{name!r} does not name a function. Write MODULE:FUNCTION, such as agent:issue_refund.")
    return match[1].removesuffix(".py"), match[2]


def step_names(names: list[str]) -> set[str]:
    """Return the step names for `MODULE:FUNCTION` names, which have neither module nor class."""
    return {parse_function_name(name)[1].rpartition(".")[2] for name in names}


def _parse(file: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise OtrError(f"Cannot read {file}: {error.strerror}. Check its permissions.") from None
    except UnicodeError:
        raise OtrError(f"{file} is not UTF-8. Save it again in that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise OtrError(f"{file} is not valid TOML: {error}.") from None


def _validate(table: dict[str, Any], file: Path) -> Settings:
    values = {name.lower().replace("-", "_"): value for name, value in table.items()}
    for name, value in values.items():
        if name not in _RULES:
            raise OtrError(f"{file} has the unknown setting {name!r}. The settings are {', '.join(_RULES)}.")
        accepts, expected = _RULES[name]
        if not accepts(value):
            raise OtrError(f"In {file}, {name} is {value!r}. It must be {expected}.")
    if problem := _redact_error(values.get("redact", {})):
        raise OtrError(f"In {file}, {problem}.")
    return Settings(**values)


def _redact_error(table: dict[str, Any]) -> str | None:
    """Return what is wrong with the `[redact]` table, if anything."""
    for name, value in table.items():
        if name not in _REDACT_RULES:
            return f"redact.{name} is unknown. Under redact, the settings are {', '.join(_REDACT_RULES)}"
        accepts, expected = _REDACT_RULES[name]
        if not accepts(value):
            return f"redact.{name} is {value!r}. It must be {expected}"
    for name, pattern in table.get("patterns", {}).items():
        if problem := _pattern_error(pattern):
            return f"the pattern redact.patterns.{name} {problem}"
    return None


def _pattern_error(pattern: str) -> str | None:
    """Return why a pattern is invalid, or unsafe to run on arbitrary text, if it is."""
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"is not a regular expression: {error}"
    tree = import_module("re._parser").parse(pattern)
    if not tree.getwidth()[0]:
        return "matches empty text. Make it take at least one character"
    try:
        if _count_open_repeats(tree, is_repeated=False) <= _MAX_OPEN_REPEATS:
            return None
        return "has too many open repeats, which can be very slow. Bound some, as in `.{0,16}`, or write `++` for `+`"
    except ValueError:
        return (
            "repeats a group that holds a repeat or a choice, which can take exponential time. "
            "Make the inside atomic, as in `(?>...)+`"
        )


def _count_open_repeats(node: Any, *, is_repeated: bool) -> int:
    """Count the consecutive repeats that can backtrack. Raise `ValueError` if one is nested in another."""
    count = 0
    for operation, argument in node:
        match operation.name:
            case "MAX_REPEAT" | "MIN_REPEAT":
                minimum, maximum, inner = argument
                if is_repeated and minimum != maximum:
                    raise ValueError
                if maximum - minimum > 4 * _SMALL_REPEAT:
                    # A repeated dot takes ordinary text too, and so counts twice.
                    count += 2 if len(inner) and inner[0][0].name == "ANY" else 1
                nested = _count_open_repeats(inner, is_repeated=is_repeated or maximum > _SMALL_REPEAT)
                count += nested * min(maximum, _SMALL_REPEAT)
            case "BRANCH":
                if is_repeated:
                    raise ValueError
                count += max(_count_open_repeats(branch, is_repeated=False) for branch in argument[1])
            case "SUBPATTERN":
                count += _count_open_repeats(argument[-1], is_repeated=is_repeated)
            case "POSSESSIVE_REPEAT" | "ASSERT" | "ASSERT_NOT":
                count += _count_open_repeats(argument[-1], is_repeated=False)
            case "ATOMIC_GROUP":
                count += _count_open_repeats(argument, is_repeated=False)
            case "GROUPREF_EXISTS":
                count += max(_count_open_repeats(branch or (), is_repeated=is_repeated) for branch in argument[1:])
    return count
