"""Search for a value among other values: as a field, inside prose or inside a JSON string, and by whole tokens."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from otel_agent_replay.diff import messages
from otel_agent_replay.diff.arguments import EMPTY_VALUES

Path = tuple[str | int, ...]
Holder = TypeVar("Holder")

# Scripts that put no spaces between words: Thai, kana and Han. Each character is a token.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"[^\W{_UNSPACED}]"
_TOKEN = re.compile(
    r"\d{4}-\d\d-\d\d(?=T\d)|\d\d?/\d\d?/\d{4}\b"  # A date.
    r"|(?:(?<![\w-])-(?=\d))?"  # A sign.
    r"(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?(?!\w|,\d)"
    rf"|{_LETTER}+(?:(?:[-.@+]|(?<=\d):(?=\d)){_LETTER}+)*)"
    rf"|[{_UNSPACED}]"
)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9,]*)(?:\.[0-9]+)?")
# JSON that is quoted inside prose cannot be parsed, and keeps its escapes.
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_SENTENCE = re.compile(r'\w(?:[^\n.!?:"<>\[\]]|[.!?:](?=[\w/]))*')
_CONTAINER_START = re.compile(r'\s*[{\[("]')
_MIN_SENTENCE_TOKENS = 4
_MIN_WORD_LENGTH = 4
_CONSTANTS = {"", "0", "1", "-1", "true", "false", "none", "null"}


def parse_container(value: Any) -> Any:
    """Return the dict or list that a string serializes, or else the value unchanged."""
    if not isinstance(value, str) or not _CONTAINER_START.match(value):
        return value
    if not isinstance(parsed := messages.normalize_result(value), dict | list):
        return value
    try:
        return json.loads(value)
    except ValueError:
        return parsed


def scalars(value: Any, path: Path = (), *, with_keys: bool = False) -> Iterator[tuple[Path, Any]]:
    """Yield each non-empty scalar in a value, with its path. `with_keys` adds the keys that look like ids."""
    stack = [(path, value)]
    while stack:
        path, value = stack.pop()
        value = parse_container(value)
        if isinstance(value, dict):
            if with_keys:
                yield from (((*path, key), key) for key in value if _is_identifier(str(key)))
            stack += [((*path, key), inner) for key, inner in reversed(value.items())]
        elif isinstance(value, list):
            stack += [((*path, index), value[index]) for index in reversed(range(len(value)))]
        elif value not in EMPTY_VALUES:
            yield path, value


def normalize(value: Any) -> str:
    """Return a scalar's tokens between single spaces, in lower case and with each number in one spelling."""
    text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", str(value))
    return " ".join(map(_normalize_token, _TOKEN.findall(text)))


def _normalize_token(token: str) -> str:
    if not _NUMBER.fullmatch(token):
        return token.casefold()
    digits = token.replace(",", "")
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _is_identifier(token: str) -> bool:
    return any(character.isdigit() or character == "@" for character in token)


def is_distinctive(value: Any) -> bool:
    """Return whether a value is unlikely to occur in another place by chance."""
    text = normalize(value)
    if text in _CONSTANTS:
        return False
    if _is_identifier(text):
        return len(text.lstrip("-")) > 1
    is_name = not str(value).islower() and len(text) == _MIN_WORD_LENGTH - 1  # Such as USD or Zoë.
    return is_name or len(text) >= _MIN_WORD_LENGTH


def sentences(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each sentence or line that is long enough to be recognized elsewhere."""
    return (match.span() for match in _SENTENCE.finditer(text) if len(_TOKEN.findall(match[0])) >= _MIN_SENTENCE_TOKENS)


def identifiers(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each distinctive number, id, date and address in a text."""
    for match in _TOKEN.finditer(text):
        is_host = text.endswith("://", 0, match.start())
        if _is_identifier(match[0]) and is_distinctive(match[0]) and not is_host:
            yield match.span()


def field_name(path: Path) -> str:
    name = next((key for key in reversed(path) if isinstance(key, str)), "")
    return name.lower().replace("_", "").replace("-", "")


class Index(Generic[Holder]):
    """An inverted index that finds the first of several scalars to hold a value."""

    def __init__(self, entries: Iterable[tuple[Holder, Path, Any]]) -> None:
        self._by_token: defaultdict[str, list[tuple[str, Holder]]] = defaultdict(list)
        self._by_field: dict[tuple[str, str], Holder] = {}
        texts: dict[str, str] = {}
        for holder, path, value in entries:
            if (text := texts.get(str(value))) is None:
                text = texts[str(value)] = normalize(value)
                entry = f" {text} ", holder
                for token in set(text.split()):
                    self._by_token[token].append(entry)
            self._by_field.setdefault((field_name(path), text), holder)

    def find(self, value: Any, name: str, *, is_linked: bool = False) -> Holder | None:
        """Return the first holder of a value.

        A short value counts only as a field of the same `name`. A constant such as `true` or 1 also needs
        `is_linked`: other evidence that the value came from these scalars.
        """
        text = normalize(value)
        if not is_distinctive(value):
            return self._by_field.get((name, text)) if is_linked or text not in _CONSTANTS else None
        rarest = min((self._by_token.get(token, []) for token in text.split()), key=len)
        phrase = f" {text} "
        return next((holder for candidate, holder in rarest if phrase in candidate), None)
