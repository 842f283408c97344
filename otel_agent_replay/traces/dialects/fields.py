"""Getters for untrusted attribute values. A value of the wrong type counts as absent."""

import base64
import json
from collections.abc import Mapping
from typing import Any

_LARGEST_COUNT = 2**53
# An escape, a number or a word such as `false` may have been cut in the middle.
_LONGEST_TOKEN = 6


def text(attributes: Mapping[str, Any], *keys: str) -> str | None:
    """Return the first of these attributes that is non-empty text."""
    for key in keys:
        if (value := attributes.get(key)) and isinstance(value, str):
            return value
    return None


def count(attributes: Mapping[str, Any], *keys: str) -> int | None:
    """Return the first of these attributes that is a count. Some exporters write integers as doubles or text."""
    for key in keys:
        if (value := attributes.get(key)) is None:
            continue
        if isinstance(value, str) and value.isdecimal() and len(value) < 16:
            return int(value)
        if type(value) in (int, float) and 0 <= value < _LARGEST_COUNT:
            return int(value)
    return None


def first(attributes: Mapping[str, Any], *keys: str) -> Any:
    """Return the first of these attributes that is not None."""
    return next((attributes[key] for key in keys if attributes.get(key) is not None), None)


def decode_structure(value: Any) -> Any:
    """Return a JSON object or array, whether it came as text or as a structure. Other text is unchanged."""
    if not isinstance(value, str):
        return without_bytes(value)
    if not value.lstrip().startswith(("{", "[")):
        return value
    return parse_json(value)


def parse_json(value: Any) -> Any:
    """Parse text as any JSON value, for an attribute that quotes even plain text. Anything else is unchanged."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def mapping(value: Any) -> dict[str, Any]:
    """Return the value as an object, parsing it if it is text, or an empty object if it is not one."""
    decoded = decode_structure(value) if isinstance(value, str) else value
    return decoded if isinstance(decoded, dict) else {}


def objects(value: Any) -> list[dict[str, Any]]:
    """Return the items of a list that are objects."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def is_truncated(value: str) -> bool:
    """Return whether the text is valid JSON that ends too soon. No counter shows that a length limit cut a value."""
    if not value.lstrip("[{ \n").startswith('"') or not value.startswith(("{", "[")):
        return False
    try:
        json.loads(value)
    except json.JSONDecodeError as error:
        at_end = error.pos >= len(value) - _LONGEST_TOKEN and error.msg != "Extra data"
        return at_end or error.msg.startswith("Unterminated")
    except (ValueError, RecursionError):
        pass
    return False


def indexed(attributes: Mapping[str, Any], prefix: str) -> dict[int, dict[str, Any]]:
    """Return the attributes `PREFIX.N.KEY` as `{N: {KEY: value}}`, ordered by N."""
    items: dict[int, dict[str, Any]] = {}
    start = f"{prefix}."
    for key, value in attributes.items():
        if key.startswith(start):
            number, _, rest = key[len(start) :].partition(".")
            if number.isdecimal() and len(number) < 10:
                items.setdefault(int(number), {})[rest] = value
    return dict(sorted(items.items()))


def without_bytes(value: Any) -> Any:
    """Return the value as JSON can hold it, with any bytes in base64."""
    if isinstance(value, dict):
        return {key: without_bytes(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_bytes(item) for item in value]
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value
