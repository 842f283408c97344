"""Typed JSON: Python values and exceptions, serialized without pickle.

JSON's own values are unchanged. Anything else becomes `{"$type": TAG, "value": ...}`, with a `"class"` where one is
needed. A value that cannot be rebuilt is tagged `opaque`, and is never passed off as the original.
"""

from typing import Any

from otel_agent_replay.model.values.decoding import Opaque, decode, distrust
from otel_agent_replay.model.values.encoding import TAG, Encoded, EncodedError, encode

__all__ = [
    "TAG",
    "Encoded",
    "EncodedError",
    "Opaque",
    "decode",
    "describe_error",
    "distrust",
    "encode",
    "encode_like",
    "has_opaque",
    "plain",
    "without_opaque_fields",
]


def has_opaque(value: Any) -> bool:
    """Return whether any part of a value cannot be rebuilt."""
    if isinstance(value, dict):
        # An error's cause is only displayed, so an opaque value in it does no harm.
        inner = (item for key, item in value.items() if key != "cause" or TAG not in value)
        return value.get(TAG) == "opaque" or any(map(has_opaque, inner))
    return isinstance(value, list) and any(map(has_opaque, value))


def without_opaque_fields(value: Any) -> Any:
    """Return a value without the opaque fields of its subclassed strings and numbers, for comparing by content."""
    if isinstance(value, list):
        return [without_opaque_fields(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get(TAG) == "object" and isinstance(plain(value.get("base")), str | int | float):
        return value | {"value": {name: field for name, field in value["value"].items() if not has_opaque(field)}}
    return {key: without_opaque_fields(item) for key, item in value.items()}


def encode_like(old: Any, new: Any) -> Any:
    """Encode plain JSON with the type of the typed JSON `old`, where it can have that type."""
    tag = old.get(TAG) if isinstance(old, dict) else None
    if tag in ("text", "date", "datetime", "time", "Date", "BigInt") and type(new) in (str, int, float):
        return old | {"value": str(new)}
    if tag == "enum" or (tag in ("tuple", "set", "frozenset", "Set") and isinstance(new, list)):
        return old | {"value": encode(new)}
    if tag == "Map" and isinstance(new, dict):
        return old | {"value": encode([list(entry) for entry in new.items()])}
    if tag == "object" and isinstance(new, dict) and "base" not in old:
        return old | {"value": old["value"] | {key: encode_like(old["value"].get(key), new[key]) for key in new}}
    return encode(new)


def describe_error(error: dict[str, Any]) -> tuple[str, str]:
    """Return an encoded exception's class name and message."""
    module, _, name = error["class"].partition(":")
    arguments = error["value"]  # Opaque, and so no list, if the exception is nested too deeply.
    message = error.get("message", arguments[0] if arguments and isinstance(arguments, list) else "")
    return name if module in ("builtins", "__main__") else f"{module}.{name}", str(message)


def plain(value: Any) -> Any:
    """Return the nearest untagged JSON, for display and for SQL."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value.get(TAG):
        case None:
            return {key: plain(item) for key, item in value.items()}
        case "dict" | "Map":
            return {str(plain(key)): plain(item) for key, item in value["value"]}
        case "deque" | "defaultdict":
            return plain(value["value"][0])
        case "RegExp":
            return "/{}/{}".format(*value["value"])
        case "numpy":
            return plain(value["value"]["items"])
        case "object":
            return plain(value.get("base", value["value"]))
        case "error":
            return ": ".join(describe_error(value))
        case "opaque":
            return f"<{value['class'].replace(':', '.')}>"
    return plain(value["value"])
