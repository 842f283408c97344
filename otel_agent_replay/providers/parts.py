"""Message parts that every API needs."""

import json
from contextlib import suppress
from typing import Any

from otel_agent_replay.core.message import Part


def text(content: str) -> Part:
    return {"type": "text", "content": content}


def tool_call(call_id: str | None, name: str | None, arguments: Any) -> Part:
    """Arguments are an object where the model wrote valid JSON, and its own text where it did not."""
    if isinstance(arguments, str):
        with suppress(ValueError):
            arguments = json.loads(arguments)
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def tool_response(call_id: str | None, response: Any) -> Part:
    return {"type": "tool_call_response", "id": call_id, "response": response}


def blob(modality: str, mime_type: str | None, base64: str) -> Part:
    return {"type": "blob", "modality": modality, "mime_type": mime_type, "content": base64}


def media(modality: str, url: str) -> Part:
    head, _, data = url.partition(";base64,")
    if head.startswith("data:") and data:
        return blob(modality, head.removeprefix("data:"), data)
    return {"type": "uri", "modality": modality, "uri": url}


def present(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
