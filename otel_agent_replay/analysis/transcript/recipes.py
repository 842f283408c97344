"""Evaluation of a recipe against the answers so far."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from otel_agent_replay.diff.search import parse_container
from otel_agent_replay.model import values
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.loop import Text, Value
from otel_agent_replay.model.messages import Message
from otel_agent_replay.model.run import Step

# By step index: a tool's result, or a model's `text`, `calls` and `parts`.
Answers = dict[int, Any]

_LAYOUTS: dict[str, dict[str, Any]] = {"": {}, "compact ": {"separators": (",", ":")}, "indented ": {"indent": 2}}
SPELLINGS: dict[str, Callable[[Any], str]] = {"repr": repr} | {
    f"{layout}{text}json": partial(json.dumps, ensure_ascii=bool(text), default=repr, **options)
    for layout, options in _LAYOUTS.items()
    for text in ("", "ascii ")
}


def answer_of(step: Step) -> Any:
    if step.exchange is None:
        return values.plain(step.function.output)
    parts = [part for message in step.exchange.reply.messages for part in message["parts"]]
    return {
        "text": "".join(str(part.get("content") or "") for part in parts if part.get("type") == "text"),
        "calls": [part for part in parts if part.get("type") == "tool_call"],
        "parts": parts,
    }


def reply_values(reply: dict[str, Any], ref: Value) -> Iterator[tuple[Any, Value]]:
    """Yield a model's text and then each call's arguments, with their references."""
    yield reply["text"], ref["text"]
    for index, call in enumerate(reply["calls"]):
        yield call.get("arguments"), ref["calls"][index]["arguments"]


def serialize(value: Any, spelling: str) -> str:
    if not spelling:
        return str(value)
    if spelling not in SPELLINGS:
        raise OtrError(f"A value cannot be written as {spelling!r}. Choose from: {', '.join(SPELLINGS)}.")
    return SPELLINGS[spelling](parse_container(value))


def resolve(recipe: Any, answers: Answers) -> Any:
    match recipe:
        case Value():
            value = _value_at(answers.get(recipe.step), recipe.path)
            return serialize(value, recipe.spelling)[: recipe.length] if recipe.spelling or recipe.length else value
        case Text():
            return "".join(str(resolve(piece, answers)) for piece in recipe.pieces)
        case dict():
            return {key: resolve(inner, answers) for key, inner in recipe.items()}
        case list():
            return [resolve(inner, answers) for inner in recipe]
    return recipe


def _value_at(value: Any, path: tuple[str | int, ...]) -> Any:
    """Return the value at a path, or None if an edit removed it, which then shows as a difference."""
    try:
        for key in path:
            value = parse_container(value)[key]
    except (LookupError, TypeError):
        return None
    return value


def build_prompt(entries: list[Any], answers: Answers) -> list[Message]:
    built: list[Message] = []
    for entry in entries:
        if isinstance(entry, Value):
            parts = [resolve(entry, answers)] if entry.path else resolve(entry["parts"], answers) or []
            built.append({"role": "assistant", "parts": [part for part in parts if isinstance(part, dict)]})
        else:
            built.append(resolve(entry, answers))
    return built
