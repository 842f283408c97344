"""Parses the Python reprs that some instrumentations write in place of JSON. Nothing is evaluated."""

import ast
import warnings
from typing import Any

from otel_agent_replay.traces.dialects import fields


def parse(value: Any) -> Any:
    """Return the object or array that a text holds as JSON or as a repr. Anything else is unchanged."""
    decoded = fields.decode_structure(value)
    if not isinstance(decoded, str) or not decoded.startswith(("{", "[")):
        return decoded
    try:
        with warnings.catch_warnings(action="ignore"):
            return _convert(ast.parse(decoded, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return decoded


def _convert(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return [_convert(item) for item in items]
        case ast.Dict(keys, items):
            return {str(_convert(key)): _convert(item) for key, item in zip(keys, items, strict=True)}
        case ast.Call(ast.Name(), [], keywords):  # An SDK's object, as in `TextBlock(text='Hi')`.
            return {str(keyword.arg): _convert(keyword.value) for keyword in keywords}
    raise ValueError("not data")
