"""Inference of how a tool's recorded result became the form in which a prompt gives it."""

import re
from collections.abc import Iterator
from typing import Any

from otel_agent_replay.analysis.transcript.text_provenance import ELISION_MARK, Template, leaves, words
from otel_agent_replay.diff import messages
from otel_agent_replay.diff.arguments import EMPTY_VALUES, same_after_coercion, same_value
from otel_agent_replay.diff.search import parse_container
from otel_agent_replay.model.loop import Value

_MEDIA = re.compile(r"data:[\w/+.-]+;base64,|[A-Za-z0-9+/]{200}")
_MAX_NOTICE_LENGTH = 300
_NO_MATCH: Any = object()

# A recipe, and what it leaves unchecked.
Derived = tuple[Any, str]


def derive(result: Any, ref: Value, in_prompt: Any) -> Derived:
    """Return the recipe that turns `result` into `in_prompt`, and a remark on what it leaves unchecked.

    If nothing explains `in_prompt`, the recipe is the result itself, and the replay shows how they differ.
    """
    if same_value(result, in_prompt):
        return ref, ""
    target = messages.normalize_result(in_prompt)
    if messages.normalize_result(result) in EMPTY_VALUES and (target in EMPTY_VALUES or _is_notice(target)):
        return in_prompt, "is empty, and the prompt has the agent's own words for that"
    if target not in EMPTY_VALUES:
        for inner_ref, value in _nested_values(result, ref):
            if same_value(value, target):
                return inner_ref, "reached the model only in part"
    derived = _derive_text(result, ref, target) if isinstance(target, str) else _derive_structure(result, ref, target)
    if derived is None and any(_MEDIA.match(str(value)) for _, value in leaves(result, ref)):
        return in_prompt, "holds a file, which the prompt gives in another form"
    return derived or (ref, "")


def is_shortened(old: Any, new: Any) -> bool:
    """Return whether an old result was cleared or truncated, as agents do to save tokens."""
    old, new = messages.normalize_result(old), messages.normalize_result(new)
    if not isinstance(new, str):
        return new is None
    return Template(new).match_truncated(old, Value(0)) or (_is_notice(new) and _is_placeholder(new, old))


def _is_notice(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= _MAX_NOTICE_LENGTH


def _is_placeholder(text: str, result: Any) -> bool:
    return bool(ELISION_MARK.search(text)) and not Template(text).match_changed(result, Value(0))


def _nested_values(value: Any, ref: Value) -> Iterator[tuple[Value, Any]]:
    value = parse_container(value)
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield ref[key], inner
            yield from _nested_values(inner, ref[key])


def _derive_text(result: Any, ref: Value, text: str) -> Derived | None:
    template = Template(text)
    if template.match_whole(result, ref):
        return None if template.extends_value() else (template.recipe(), "")
    if template.match_truncated(result, ref):
        return template.recipe(), "was truncated in the prompt, so its end was not checked"
    if template.contains_words(parsed := messages.normalize_result(result)):
        return text, "is reformatted in the prompt, so only its words were checked"
    if isinstance(parsed, dict | list):
        absent = template.match_fields(result, ref)
        # With no field in common, a field's name alone shows nothing.
        if template:
            unchecked = [leaf_ref for leaf_ref, value in absent if not template.match_changed_field(value, leaf_ref)]
            return template.recipe(), unchecked_fields_remark(unchecked)
    if len(text) < len(str(result)) and _is_placeholder(text, result):
        return text, "was left out of the prompt"
    return None


def unchecked_fields_remark(refs: list[Value]) -> str:
    names = list(dict.fromkeys(str(ref.path[-1]) for ref in refs if ref.path))
    listed = ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
    return f"has fields that the prompt does not show, and which were not checked: {listed}" if names else ""


def _derive_structure(result: Any, ref: Value, target: Any) -> Derived | None:
    for inner_ref, value in _nested_values(target, Value(0)):
        if same_value(value, result):
            return _replace_at(target, inner_ref.path, ref), ""
    if isinstance(parsed := messages.normalize_result(result), str):
        # The span has an object's repr, and the prompt its JSON.
        leaf_values = [value for _, value in leaves(target, ref) if not isinstance(value, bool)]
        if (
            leaf_values
            and re.search(r"[=:]\S|\{", parsed)
            and all(words(str(value)) in words(parsed) for value in leaf_values)
        ):
            return target, "is known only as text, so only its words were checked"
        return None
    for inner_ref, value in [(ref, result), *_nested_values(result, ref)]:
        used: set[Value] = set()
        if (recipe := _projection(value, inner_ref, target, used)) is not _NO_MATCH and used:
            return recipe, unchecked_fields_remark([leaf for leaf, _ in leaves(result, ref) if leaf not in used])
    return None


def _replace_at(value: Any, path: tuple[str | int, ...], ref: Value) -> Any:
    if not path:
        return ref
    copy = parse_container(value).copy()
    copy[path[0]] = _replace_at(copy[path[0]], path[1:], ref)
    return copy


def _projection(value: Any, ref: Value, target: Any, used: set[Value]) -> Any:
    """Return the recipe that selects `target` from a value's fields, in any letter case. It may add empty fields."""
    value = parse_container(value)
    if isinstance(value, dict) and isinstance(target, dict):
        keys_by_normal_form = {_normalize_key(key): key for key in value}
        keys = {key: key if key in value else keys_by_normal_form.get(_normalize_key(key)) for key in target}
        recipe = {
            key: _projection(value.get(source_key), ref[source_key or key], target[key], used)
            for key, source_key in keys.items()
        }
        return _NO_MATCH if any(inner is _NO_MATCH for inner in recipe.values()) else recipe
    if isinstance(value, list) and isinstance(target, list) and 0 < len(target) <= len(value):
        items = [_projection(value[index], ref[index], inner, used) for index, inner in enumerate(target)]
        return _NO_MATCH if any(inner is _NO_MATCH for inner in items) else items
    if value in EMPTY_VALUES and target in EMPTY_VALUES:
        return target
    if same_after_coercion(value, target) or (isinstance(target, str) and Template(target).match_truncated(value, ref)):
        used.update(leaf for leaf, _ in leaves(value, ref))
        return ref if type(value) is type(target) and value == target else target
    return _NO_MATCH


def _normalize_key(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "")
