"""Validation of a received run, so that the code that uses it can trust its shapes.

A sender can put any JSON in any attribute. Most checks are derived from the annotations in `model.run`, so a new field
is covered without a change here. Each value is visited once. HTTP bodies are opaque bytes, and are not parsed.
"""

import base64
import os
from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypedDict, Union, get_args, get_origin, get_type_hints, is_typeddict

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.messages import Exchange, Message
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.model.run import PROLOGUE, RUN, Function, Http, Run, Step
from otel_agent_replay.model.text import truncate
from otel_agent_replay.model.values import TAG

# `values.encode` writes up to 300 levels of JSON. A walk that takes two frames a level must still fit on the stack.
MAX_DEPTH = 400

_TYPE_NAMES = {
    NoneType: "null",
    bool: "a boolean",
    int: "an integer",
    float: "a number",
    str: "text",
    bytes: "bytes",
    list: "a list",
    tuple: "a list",
    dict: "an object",
}
_SCALARS = (str, int, float, bool, NoneType)


class InvalidRunError(OtrError):
    """A received run has a field of the wrong shape."""


class _Invalid(Exception):
    """A problem with one value. Each container adds its key to `path` as the exception passes through it."""

    def __init__(self, problem: str, *path: str | int) -> None:
        self.problem, self.path = problem, path


Check = Callable[[Any], None]


def validate_run(run: Run) -> None:
    """Raise `InvalidRunError`, naming the step and the field, unless the run has the shapes that `model.run` states."""
    if damage := find_damage(run):
        raise InvalidRunError(
            f"The received run {run.trace_id} is damaged: {damage}. `otr sql` shows its spans as they came."
        )


def find_damage(run: Run) -> str:
    """Return the first field that has the wrong shape and what is wrong with it, or "" if there is none."""
    try:
        _check_for(Run)(run)
        _check_each(_check_step, enumerate(run.steps), "steps")
        _check_references(run)
        _check_run(run)
    except _Invalid as invalid:
        return f"{_describe_path(run, invalid.path)} {invalid.problem}"
    return ""


def _describe_path(run: Run, path: tuple[str | int, ...]) -> str:
    prefix = ""
    match path:
        case ("steps", int(position), field, *_) if field != "index":
            prefix, path = f"in step {run.steps[position].index}, ", path[2:]
    # The keys are the sender's, so they are escaped and shortened.
    return f"{prefix}`{truncate(ascii('.'.join(map(str, path)))[1:-1], 120)}`"


def _check_at(check: Check, value: Any, *path: str | int) -> None:
    """Check a value. `path` leads to it from its container."""
    try:
        check(value)
    except _Invalid as invalid:
        invalid.path = (*path, *invalid.path)
        raise


def _check_each(check: Check, items: Iterable[tuple[Any, Any]], *path: str | int) -> None:
    """Check the values of (key, value) pairs. `path` leads to their container."""
    for key, value in items:
        _check_at(check, value, *path, key)


def _require_type(types: tuple[type, ...], value: Any) -> None:
    if type(value) not in types:
        expected = " or ".join(dict.fromkeys(_TYPE_NAMES.get(cls, cls.__name__) for cls in types))
        raise _Invalid(f"must be {expected}, not {_TYPE_NAMES.get(type(value), type(value).__name__)}")


# Checks that are derived from annotations.


def _runtime_types(annotation: Any) -> tuple[type, ...]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return tuple(map(type, arguments))
    if is_typeddict(annotation):
        return (dict,)
    return (float, int) if annotation is float else (origin or annotation,)


@cache
def _check_for(annotation: Any) -> Check:
    """Return a function that raises `_Invalid` for a value that does not fit the annotation."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return _check_json
    if origin is Annotated:  # `TypedJson`
        return _check_typed_json
    if origin in (Union, UnionType):
        return _union_check(arguments)
    if origin is Literal:
        return partial(_check_choice, arguments)
    if origin is list:
        return partial(_check_list, _check_for(arguments[0]))
    if origin is dict:
        return partial(_check_dict, _check_for(arguments[1]))
    if origin is tuple:
        return partial(_check_tuple, [_check_for(argument) for argument in arguments])
    if is_typeddict(annotation) or is_dataclass(annotation):
        return _record_check(annotation)
    if origin is not None:  # `NotRequired`
        return _check_for(arguments[0])
    return partial(_require_type, _runtime_types(annotation))


def _union_check(members: tuple[Any, ...]) -> Check:
    checks = {cls: _check_for(member) for member in members for cls in _runtime_types(member)}
    types = tuple(checks)

    def check(value: Any) -> None:
        _require_type(types, value)
        checks[type(value)](value)

    return check


def _record_check(cls: Any) -> Check:
    """Return the check of a dataclass or a TypedDict. The latter may have keys that a newer version added."""
    hints = get_type_hints(cls, localns={"Exchange": Exchange}, include_extras=True)
    checks = {name: _check_for(hint) for name, hint in hints.items()}
    types, required_keys = _runtime_types(cls), sorted(getattr(cls, "__required_keys__", ()))

    def check(record: Any) -> None:
        _require_type(types, record)
        fields = record if type(record) is dict else {name: getattr(record, name) for name in checks}
        for name in required_keys:
            if name not in fields:
                raise _Invalid("is missing", name)
        for name, value in fields.items():
            _check_at(checks.get(name, _check_json), value, name)

    return check


def _check_choice(choices: tuple[str, ...], value: Any) -> None:
    if value not in choices:
        raise _Invalid(f"must be one of {', '.join(choices)}")


def _check_list(check_item: Check, value: Any) -> None:
    _require_type((list,), value)
    _check_each(check_item, enumerate(value))


def _check_dict(check_item: Check, value: Any) -> None:
    _require_type((dict,), value)
    _check_each(check_item, value.items())


def _check_tuple(checks: list[Check], value: Any) -> None:
    _require_type((tuple, list), value)
    if len(value) != len(checks):
        raise _Invalid(f"must have {len(checks)} items")
    for position, check in enumerate(checks):
        _check_at(check, value[position], position)


# Checks of JSON and of typed JSON.


def _check_json(value: Any, depth: int = 0, *, is_typed: bool = False) -> None:
    if type(value) in _SCALARS:
        return
    _require_type((dict, list, *_SCALARS), value)
    if depth >= MAX_DEPTH:
        raise _Invalid(f"is nested more than {MAX_DEPTH} levels deep")
    if is_typed and type(value) is dict and TAG in value:
        _check_tagged(value)
    for key, item in enumerate(value) if type(value) is list else value.items():
        try:  # `_check_at` would take a second frame for each level.
            _check_json(item, depth + 1, is_typed=is_typed)
        except _Invalid as invalid:
            invalid.path = (key, *invalid.path)
            raise


_check_typed_json = partial(_check_json, is_typed=True)


def _check_tagged(tagged: dict[str, Any]) -> None:
    """Check a tagged value's own shape, as far as it can be known without the agent's classes."""
    tag = tagged[TAG]
    if type(tag) is not str:
        raise _Invalid("is not a known type", TAG)
    if "value" not in tagged:
        raise _Invalid("is missing", "value")
    if tag in _VALUE_CHECKS:
        _check_at(_VALUE_CHECKS[tag], tagged["value"], "value")
    if "class" in tagged or tag in _TAGS_WITH_CLASS:
        _check_at(_check_for(str), tagged.get("class"), "class")
    for name in tagged:
        if name != TAG and not name.isidentifier():  # A script spells it as a keyword argument.
            raise _Invalid("is not the name of a field", name)


def _check_pair(pair: Any) -> None:
    if type(pair) is not list or len(pair) != 2:
        raise _Invalid("must be a list of two items")


def _check_array(array: Any) -> None:
    if type(array) is not dict or "items" not in array or TAG in array:
        raise _Invalid("must be an object with `items`")


def _check_parses(parse: Callable[[str], object], description: str, text: Any) -> None:
    _require_type((str,), text)
    try:
        parse(text)
    except ValueError:
        raise _Invalid(f"must be {description}") from None


def _check_error(error: Any) -> None:
    # An exception that could not be encoded is opaque.
    if error is not None and not (type(error) is dict and error.get(TAG) in ("error", "opaque")):
        raise _Invalid("must be an exception")


def _encode_for_os(text: str) -> None:
    if b"\0" in os.fsencode(text):
        raise ValueError("embedded null byte")


_check_os_text = partial(_check_parses, _encode_for_os, "valid in a path or a command")

# By tag, the check of a tagged value's `value`. Any other tag, even a newer version's, may hold anything.
_VALUE_CHECKS: dict[str, Check] = {
    **dict.fromkeys(("tuple", "set", "frozenset", "range", "timedelta"), partial(_require_type, (list,))),
    **dict.fromkeys(("int", "complex", "datetime", "date", "time", "text"), partial(_require_type, (str,))),
    **dict.fromkeys(("bytes", "bytearray", "memoryview"), partial(_check_parses, base64.b64decode, "base64")),
    **dict.fromkeys(("deque", "defaultdict", "RegExp"), _check_pair),
    "error": partial(_require_type, (list, dict)),  # At the limit of `values.encode`, its arguments are opaque.
    **dict.fromkeys(("dict", "Map"), partial(_check_list, _check_pair)),
    "float": partial(_check_parses, float, "a number"),
    "numpy": _check_array,
}
_TAGS_WITH_CLASS = ("error", "text", "numpy", "object", "enum", "opaque")


# Checks of what the annotations cannot say.


class _Provenance(TypedDict, total=False):
    commit: str
    packages: dict[str, Any]
    weights: dict[str, Any]


_PAYLOAD_TYPES = {"model": (Http, Exchange), "http": (Http,)}


def _check_step(step: Step) -> None:
    if step.index <= RUN:
        raise _Invalid("must be positive", "index")
    _check_at(partial(_require_type, _PAYLOAD_TYPES.get(step.kind, (Function,))), step.payload, "payload")
    _check_at(_check_error, step.error, "error")
    if step.details is not None and not isinstance(step.payload, Function):
        raise _Invalid("must be null for this kind of step", "details")
    _check_each(_check_os_text, enumerate(step.tracked_files), "tracked_files")
    match step.payload:
        case Http(response=response) if response:
            _check_each(_check_pair, enumerate(response["headers"]), "payload", "response", "headers")
        case Exchange(prompt=prompt, reply=reply):
            _check_each(_check_part, enumerate(prompt.system_instructions), "payload", "prompt", "system_instructions")
            _check_each(_check_message, enumerate(prompt.messages), "payload", "prompt", "messages")
            _check_each(_check_message, enumerate(reply.messages), "payload", "reply", "messages")
        case Function(input=arguments) if step.kind in ("db", "process", "state"):
            if arguments is not None or step.fidelity != "missing":  # An endpoint may have refused a large input.
                _check_at(partial(_check_input, step.kind), arguments, "payload", "input")


def _check_message(message: Message) -> None:
    _check_each(_check_part, enumerate(message["parts"]), "parts")


def _check_part(part: dict[str, Any]) -> None:
    _check_at(_check_for(str), part.get("type"), "type")
    if part["type"] in ("tool_call", "tool_call_response"):
        _check_each(_check_for(str | None), [("id", part.get("id")), ("name", part.get("name"))])


def _check_input(kind: str, arguments: Any) -> None:
    """Check the fields that are read outside the agent, from inputs that our own hooks describe."""
    _require_type((dict,), arguments)
    if kind == "process":
        for name in ("command", "server"):
            _check_at(partial(_require_type, (str, list, dict, NoneType)), arguments.get(name), name)
    elif TAG in arguments:
        raise _Invalid("must be a plain object")
    elif kind == "db":
        _check_at(_check_for(str), arguments.get("sql", ""), "sql")


def _check_references(run: Run) -> None:
    """Check that each step number names a step, and that no step is inside itself."""
    parents = {step.index: step.parent for step in run.steps}

    def check_owner(index: int) -> None:
        if index not in parents and index not in (RUN, PROLOGUE):
            raise _Invalid(f"names step {index}, which the run does not have")

    reaches_root = {RUN, PROLOGUE}
    for position, step in enumerate(run.steps):
        _check_at(check_owner, step.parent, "steps", position, "parent")
        ancestors, index = set(), step.index
        while index in parents and index not in reaches_root:
            if index in ancestors:
                raise _Invalid("leads into a cycle", "steps", position, "parent")
            ancestors.add(index)
            index = parents[index]
        reaches_root |= ancestors
    for name in ("reads", "stdout", "file_changes"):
        for position, note in enumerate(getattr(run, name)):
            _check_at(check_owner, note.step, name, position, "step")
    _check_each(check_owner, enumerate(turn if isinstance(turn, int) else turn[0] for turn in run.order), "order")


def _check_run(run: Run) -> None:
    _check_at(_check_for(_Provenance), run.provenance, "provenance")
    _check_at(_check_os_text, run.provenance.get("commit", ""), "provenance", "commit")
    _check_each(_check_os_text, ((path, path) for path in run.sources), "sources")
    _check_each(_check_error, ((name, run.result.get(name)) for name in ("raised", "crashed_with")), "result")
    if TAG in run.result:
        raise _Invalid("must be a plain object", "result")
    if entry := run.entry:
        _check_each(_check_os_text, enumerate(entry.command), "entry", "command")
        _check_each(_check_os_text, enumerate(entry.python_command), "entry", "python_command")
        _check_each(_check_os_text, [("folder", entry.folder), ("hash_seed", entry.hash_seed or "")], "entry")
    for position, reads in enumerate(run.reads):
        if not reads.values:
            raise _Invalid("is empty", "reads", position, "values")
        if reads.source == NoteSource.SLEEP:
            _check_at(_check_for(list[float]), reads.values, "reads", position, "values")
    for position, change in enumerate(run.file_changes):
        if change.action == "rename":
            _check_at(_check_for(str | None), change.detail, "file_changes", position, "detail")
