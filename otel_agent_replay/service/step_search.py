"""Finds the steps of a run that hold a text."""

import json
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from otel_agent_replay.service.preview import parse_if_json
from otel_agent_replay.service.runs import RunView

_PART_FIELDS = ("content", "name", "arguments", "response", "uri")
# A search is repeated at each key that is typed.
_texts_by_view: WeakKeyDictionary[RunView, dict[str, str]] = WeakKeyDictionary()


def find_steps(view: RunView, text: str) -> list[str]:
    """Return the numbers of the steps and derived tool calls that hold the text, ignoring case."""
    if view not in _texts_by_view:
        _texts_by_view[view] = {number: "\n".join(_texts(content)).casefold() for number, content in _contents(view)}
    return [number for number, content in _texts_by_view[view].items() if text.casefold() in content]


def _contents(view: RunView) -> Iterator[tuple[str, list[Any]]]:
    """Yield each step's number and content. Prompts repeat earlier messages, so each counts only where it is new."""
    seen: set[str] = set()
    for step in view.to_json()["steps"]:
        content = [step["input"], step["output"]]
        if "request_model" in step:
            new = [message for message in step["input"] if json.dumps(message["parts"]) not in seen] + step["output"]
            seen.update(json.dumps(message["parts"]) for message in new)
            content = [part.get(name) for message in new for part in message["parts"] for name in _PART_FIELDS]
            content.append(step.get("response"))
        yield str(step["index"]), [*content, step["error"]]
    for index, calls in view.outline.derived_calls.items():
        for position, call in enumerate(calls, 1):
            yield f"{index}.{position}", [call["input"], call["output"]]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
        if (parsed := parse_if_json(value)) is not value:  # Its text may be escaped.
            yield json.dumps(parsed, ensure_ascii=False)
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)
