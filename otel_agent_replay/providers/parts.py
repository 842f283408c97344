"""Constructors for messages and their parts, in the shape of the GenAI conventions."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from otel_agent_replay.model.messages import Message, Part


def text(content: str) -> Part:
    return {"type": "text", "content": content}


def from_content(content: Any, read_block: Callable[[Any], Part]) -> list[Part]:
    """Return the parts of a field that holds nothing, plain text or a list of an API's blocks."""
    if content and isinstance(content, str):
        return [text(content)]
    return [read_block(block) for block in content or []]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def tool_call(call_id: str | None, name: str | None, arguments: Any) -> Part:
    """Return a tool call. Its arguments are parsed if the model wrote valid JSON, and are otherwise left as text."""
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = json.loads(arguments)
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def tool_response(call_id: str | None, response: Any) -> Part:
    return {"type": "tool_call_response", "id": call_id, "response": response}


def blob(modality: str, mime_type: str | None, base64: str) -> Part:
    return {"type": "blob", "modality": modality, "mime_type": mime_type, "content": base64}


def media(modality: str, url: str) -> Part:
    """Return a blob part for a base64 data URL, and a URI part for any other URL."""
    head, _, data = url.partition(";base64,")
    if head.startswith("data:") and data:
        return blob(modality, head.removeprefix("data:"), data)
    return {"type": "uri", "modality": modality, "uri": url}


def present(values: dict[str, Any]) -> dict[str, Any]:
    """Return the items whose value is not None."""
    return {name: value for name, value in values.items() if value is not None}


def as_list(value: Any) -> list[Any]:
    """Return a field that may hold nothing, one item or a list, as a list."""
    if isinstance(value, list):
        return value
    return [value] if value else []


def reasoning(content: str, signature: str | None = None, item_id: str | None = None) -> Part:
    """Return a reasoning part. `signature` is the opaque value that the provider expects in the next request.

    OpenAI's is valid only with the `item_id` that it came with.
    """
    part = signed({"type": "reasoning", "content": content}, signature)
    return part | {"id": item_id} if signature and item_id else part


def redacted_reasoning(data: str | None) -> Part:
    """Return reasoning that Anthropic encrypted. It goes back in another block than reasoning whose text is omitted."""
    return reasoning("", data) | {"redacted": True}


def signed(part: Part, signature: str | None) -> Part:
    return part | {"signature": signature} if signature else part


def server_call(call_id: str | None, name: str, details: dict[str, Any]) -> Part:
    """Return a call to a tool that the provider ran itself."""
    return {"type": "server_tool_call", "id": call_id, "name": name, "server_tool_call": {"type": name, **details}}


def server_response(call_id: str | None, name: str, details: dict[str, Any]) -> Part:
    return {"type": "server_tool_call_response", "id": call_id, "server_tool_call_response": {"type": name, **details}}


def file(modality: str, file_id: str) -> Part:
    return {"type": "file", "modality": modality, "file_id": file_id}


def function(name: str, description: str | None, parameters: Any) -> dict[str, Any]:
    """Return a tool's definition, in the same shape for every API."""
    return present({"type": "function", "name": name, "description": description, "parameters": parameters})


def message(role: str, parts: list[Part]) -> Message:
    """Return a message. One that holds only tool results gets the role `tool`, though some APIs send it as `user`."""
    only_results = bool(parts) and all(part["type"] == "tool_call_response" for part in parts)
    return {"role": "tool" if only_results else role, "parts": parts}


def answer(parts: list[Part], reason: str | None, reasons: dict[str, str]) -> Message:
    """Return an assistant message with its finish reason.

    `reasons` maps the API's reasons to the conventions'. A truncated stream has no reason, and counts as an error.
    """
    finish = reasons.get(reason, reason) if reason else "error"
    calls_tools = finish == "stop" and any(part["type"] == "tool_call" for part in parts)
    return {"role": "assistant", "parts": parts, "finish_reason": "tool_call" if calls_tools else finish}


def total(*counts: int | None) -> int | None:
    """Return the sum of the counts that are known, or None if none is."""
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
