"""The rule for whether a request matches a prompt in another instrumentation's trace.

Each instrumentation drops and respells different things, so only what the trace holds is compared. What it lacks is
listed by `unrecorded_parts`.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from otel_agent_replay.diff import fields, messages
from otel_agent_replay.diff.messages import Item
from otel_agent_replay.model.messages import Prompt

TOOL_DEFINITIONS = "tool definitions"
_ALWAYS_RECORDED = ("text", "tool_call", "tool_call_response")
_SETTINGS = ("temperature", "top_p", "top_k", "max_tokens", "seed", "frequency_penalty", "presence_penalty")
# Other parameters, which count where both sides have them.
_OPTIONS = ("request.stop_sequences", "request.choice.count", "request.reasoning.level", "output.type")
# An instrumentation that records any setting records these. One that has its default value counts as absent.
_COMMON_DEFAULTS = {"temperature": 1, "top_p": 1}
# Instrumentations that keep a single text for each message join its blocks with one of these.
_JOINERS = ("", "\n", "\n\n", " ")
_VERSION_SUFFIX = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d{3,4})$")
# A region and a vendor, as in `us.anthropic.`, which OpenLLMetry cuts off.
_BEDROCK_PREFIX = re.compile(r"^([a-z-]+\.)?([a-z]+|ai21)\.")


def differences(recorded: Prompt, actual: Prompt) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return each side's differing fields by path. Both are empty if the request agrees with the trace."""
    recorded_items, actual_items = _comparable_conversations(recorded, actual)
    old: dict[str, Any] = {"messages": recorded_items}
    new: dict[str, Any] = {"messages": actual_items}
    if recorded.model and actual.model and not _is_same_model(recorded.model, actual.model):
        old["model"], new["model"] = recorded.model, actual.model
    for name, old_value, new_value in _changed_settings(recorded, actual):
        old[name], new[name] = old_value, new_value
    if recorded.tools and (actual.tools or not _is_continuation(actual)):
        old["tools"], new["tools"] = _comparable_tools(recorded, actual)
    return fields.differences(old, new)


def _changed_settings(recorded: Prompt, actual: Prompt) -> Iterator[tuple[str, Any, Any]]:
    has_settings = any(f"request.{name}" in recorded.parameters for name in _SETTINGS)
    # A trace without the requested model was made from the response, which repeats the server's own defaults.
    shows_absence = has_settings and bool(recorded.model) and not _is_continuation(actual)
    for name in _SETTINGS:
        old, new = (prompt.parameters.get(f"request.{name}") for prompt in (recorded, actual))
        if isinstance(old, int | float) and isinstance(new, int | float):
            is_changed = not math.isclose(old, new, rel_tol=1e-6)
        else:
            is_changed = shows_absence and name in _COMMON_DEFAULTS and _is_set(name, old) != _is_set(name, new)
        if is_changed:
            yield name, old, new
    for name in _OPTIONS:
        old, new = (prompt.parameters.get(name) for prompt in (recorded, actual))
        if old and new and type(old) is type(new) and str(old).lower() != str(new).lower():
            yield name.removeprefix("request."), old, new


def _is_set(name: str, value: Any) -> bool:
    return isinstance(value, int | float) and value != _COMMON_DEFAULTS[name]


def unrecorded_parts(recorded: Prompt, actual: Prompt) -> list[str]:
    """Name the parts of a request that the trace lacks. They may be new, or left out by the instrumentation."""
    recorded_kinds = {_optional_kind(item) for item in messages.normalize_prompt(recorded)}
    kinds = {_optional_kind(item) for item in messages.normalize_prompt(actual)} - recorded_kinds - {"", "reasoning"}
    names = ["system prompt" if kind == "system" else f"{kind} parts" for kind in sorted(kinds)]
    if actual.tools and not recorded.tools:
        names.append(TOOL_DEFINITIONS)
    return names


def may_have_answered(answering: str, requested: str) -> bool:
    """Return whether the model that a reply names is a version of the requested one."""
    return _is_same_model(answering, requested.removesuffix("-latest")) or _is_same_model(answering, requested)


def _optional_kind(item: Item) -> str:
    """Return the item's kind if an instrumentation may leave out all items of that kind, and "" otherwise."""
    if item["role"] == "system":
        return "system"
    return "" if item["type"] in _ALWAYS_RECORDED else str(item["type"])


def _is_continuation(prompt: Prompt) -> bool:
    """Return whether the server keeps the history, so that the request holds only the new messages."""
    return "request.previous_response.id" in prompt.parameters


def _comparable_conversations(recorded: Prompt, actual: Prompt) -> tuple[list[Item], list[Item]]:
    """Return both conversations, reduced to what the trace can show."""
    if _is_continuation(actual) and not any(message["role"] == "assistant" for message in actual.messages):
        replies = [position for position, message in enumerate(recorded.messages) if message["role"] == "assistant"]
        first_new = replies[-1] + 1 if replies else 0
        recorded = replace(recorded, messages=recorded.messages[first_new:])
        if not actual.system_instructions:
            recorded.system_instructions = []
    old = messages.normalize_prompt(recorded)
    recorded_kinds = {"", *map(_optional_kind, old)}
    new = [item for item in messages.normalize_prompt(actual) if _optional_kind(item) in recorded_kinds]
    if len(old) != len(new):
        joined = ((_join_texts(old, joiner), _join_texts(new, joiner)) for joiner in _JOINERS)
        old, new = next((pair for pair in joined if _texts(pair[0]) == _texts(pair[1])), (old, new))
    for old_item, new_item in zip(old, new, strict=False):
        if old_item["type"] == new_item["type"]:
            _drop_one_sided_keys(old_item, new_item)
    return old, new


def _drop_one_sided_keys(old: Item, new: Item) -> None:
    """Drop what only some APIs and instrumentations give, such as a tool's failure flag or a file's media type."""
    keys = old.keys() ^ new.keys()
    if "call" in old and old["call"] is None:
        keys.add("call")
    for key in keys:
        is_recorded_content = key in old and key in ("content", "uri", "file_id")
        if not is_recorded_content:
            old.pop(key, None)
            new.pop(key, None)


def _texts(items: list[Item]) -> list[Any]:
    return [item.get("content") for item in items]


def _join_texts(items: list[Item], joiner: str) -> list[Item]:
    """Merge adjacent texts of the same role."""
    joined: list[Item] = []
    for item in items:
        if joined and item["type"] == joined[-1]["type"] == "text" and item["role"] == joined[-1]["role"]:
            joined[-1] = joined[-1] | {"content": f"{joined[-1].get('content')}{joiner}{item.get('content')}"}
        else:
            joined.append(item)
    return joined


def _is_same_model(recorded: str, actual: str) -> bool:
    """Compare model names. A trace may name the version that answered, or put the provider's name first."""
    old, new = (name.rpartition("/")[2] for name in (recorded, actual))
    return new in (old, _VERSION_SUFFIX.sub("", old), old.partition(":")[2]) or _BEDROCK_PREFIX.sub("", new) == old


def _comparable_tools(recorded: Prompt, actual: Prompt) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return each side's functions by name. A provider's built-in tools are named differently in every trace."""
    old, new = (
        {str(tool.get("name")): tool for tool in prompt.tools if tool.get("type", "function") == "function"}
        for prompt in (recorded, actual)
    )
    for name in old.keys() & new.keys():
        shared_keys = [key for key in ("description", "parameters") if old[name].get(key) and new[name].get(key)]
        old_tool, new_tool = ({key: side[name][key] for key in shared_keys} for side in (old, new))
        old[name], new[name] = _comparable_schemas(old_tool, new_tool)
    return old, new


def _comparable_schemas(old: Any, new: Any, key: str = "") -> tuple[Any, Any]:
    """Reduce two schemas to their parameters and the keywords that both have, since SDKs rewrite schemas."""
    if isinstance(old, str) and isinstance(new, str):
        return (old.lower(), new.lower()) if key == "type" else (old.strip(), new.strip())
    if key == "enum" and isinstance(old, list) and isinstance(new, list):
        old, new = (sorted(str(choice) for choice in side if choice is not None) for side in (old, new))
        return old, new
    if type(old) in (int, float) and type(new) in (int, float):
        return float(old), float(new)
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return None, None
    old_reduced, new_reduced = (dict(old), dict(new)) if key == "properties" else ({}, {})
    for name in old:
        if name in new:
            old_reduced[name], new_reduced[name] = _comparable_schemas(old[name], new[name], name)
    return old_reduced, new_reduced
