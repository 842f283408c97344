"""One-line previews of a step, in the form that `RunView.to_json` gives it.

A terminal gets `preview_step`, which keeps JSON exact. A narrow column gets `compact_preview`, which drops JSON's
quotes, and reads no more of a value than it shows.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from otel_agent_replay.model.text import counted, printable, truncate

_COMPACT_LENGTH = 160
_SHORT_LENGTH = 80


def as_text(value: Any, indent: int | None = None) -> str:
    """Return a string as it is and any other value as JSON, with control characters escaped."""
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent))


def short_json(value: Any) -> str:
    """Return the start of a scalar as JSON."""
    return json.dumps(truncate(value, _SHORT_LENGTH) if isinstance(value, str) else value, ensure_ascii=False)


def parse_if_json(value: Any) -> Any:
    """Parse a string that holds a JSON object or array, as many tools return. Return any other value unchanged."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def preview_step(step: dict[str, Any]) -> str:
    output = step["output"]
    if step["error"]:
        return as_text(step["error"])
    if "request_model" in step and output:
        failure = [f"[{as_text(step['reported_error'])}]"] if "reported_error" in step else []
        return "; ".join([*failure, *(part_text(part) for message in output for part in message["parts"])])
    if step["input"] is None and output is None:
        return ""
    if step["kind"] in ("model", "http"):
        response = step.get("response") or output
        return f"{as_text(response['status'])} {as_text(response['body'] or '')}" if response else ""
    if step["kind"] in ("state", "decision"):
        return as_text(step["input"])
    if output is None and step["outcome"] == "uncertain":
        return as_text(step["input"])
    return f"{as_text(step['input'])} → {as_text(output)}"


def part_text(part: dict[str, Any]) -> str:
    """Return one part of a message as text."""
    match part:
        case {"type": "text", "content": content} | {"type": "tool_call_response", "response": content}:
            return as_text(content)
        case {"type": "reasoning", "content": content}:
            return f"(thinks) {as_text(content)}"
        case {"type": "tool_call", "name": name}:
            return f"calls {as_text(name)} {as_text(part.get('arguments', ''))}"
        case {"type": "blob", "content": str(content)}:
            media_type = part.get("mime_type") or part.get("modality") or "data"
            return f"[{as_text(media_type)}, {len(content) * 3 // 4} bytes]"
    return as_text(part)


def compact_preview(step: dict[str, Any]) -> str:
    output = step["output"]
    if step["error"]:
        return _compact(step["error"])
    if "request_model" in step and output:
        return _compact_parts(output[0]["parts"])
    if "request_model" in step and step["outcome"] == "ok" and step["input"]:
        return _compact_parts(step["input"][-1]["parts"])  # Of embeddings, the text says more than the numbers.
    if step["kind"] in ("model", "http"):
        response = step.get("response") or output
        return f"{response['status']} {_compact(response['body'])}" if response else ""
    if step["kind"] == "retrieval" and isinstance(output, list):
        output = counted(len(output), "document")
    return " → ".join(filter(None, (_compact(step["input"]), _compact(output))))


def _compact_parts(parts: list[dict[str, Any]]) -> str:
    texts = []
    for part in parts[:10]:
        if part["type"] == "tool_call":
            texts.append(f"{part['name']}({_compact(part.get('arguments'))})")
        else:
            texts.append(_compact(part["content"]) if part["type"] == "text" else f"({part['type']})")
    return _compact([*texts, "…"] if len(parts) > len(texts) else texts)


def _compact(value: Any) -> str:
    if value is None:
        return ""
    text = ""
    for token in _tokens(parse_if_json(value)):
        text += token[: _COMPACT_LENGTH + 1]
        if len(text) > _COMPACT_LENGTH:
            break
    return " ".join(truncate(text, _COMPACT_LENGTH).split())


def _tokens(value: Any, *, is_nested: bool = False) -> Iterator[str]:
    """Yield a value's text piece by piece, as JSON without quotes and without its outermost brackets."""
    if not isinstance(value, dict | list):
        yield value if isinstance(value, str) else json.dumps(value, default=str)
        return
    is_object = isinstance(value, dict)
    if is_nested:
        yield "{" if is_object else "["
    for position, item in enumerate(value):
        if position:
            yield ", "
        if is_object:
            yield f"{item}: "
        yield from _tokens(value[item] if is_object else item, is_nested=True)
    if is_nested:
        yield "}" if is_object else "]"
