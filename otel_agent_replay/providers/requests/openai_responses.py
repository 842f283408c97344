"""Requests to OpenAI's Responses API."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from otel_agent_replay.model.messages import SYSTEM_ROLES, Message, Part
from otel_agent_replay.providers import replies
from otel_agent_replay.providers.parts import present
from otel_agent_replay.providers.requests import media, models, openai_chat
from otel_agent_replay.providers.requests.draft import Draft

_ITEM_TYPES = ("reasoning", "tool_call", "tool_call_response")


def write(draft: Draft) -> dict[str, Any]:
    reasoning = present(
        {
            "effort": draft.take("request.reasoning.level", openai_chat.EFFORTS),
            "summary": draft.take("request.reasoning.summary", ("auto", "concise", "detailed")),
        }
    )
    body = {
        "model": draft.model,
        "input": [item for message in draft.messages for item in _items(draft, message)],
        "reasoning": reasoning or None,
        "text": _text(draft),
        # A fork leaves nothing at the provider, so the reasoning has to come back with the answer.
        "store": False,
        "include": ["reasoning.encrypted_content"] if reasoning or models.is_openai_reasoner(draft.model) else None,
        **draft.take_as(temperature="temperature", top_p="top_p", max_output_tokens="max_tokens"),
    }
    if functions := draft.functions("parameters"):
        body["tools"] = [{"type": "function", "strict": False, **function} for function in functions]
        body["tool_choice"] = draft.take_tool_choice(
            openai_chat.TOOL_MODES, lambda name: {"type": "function", "name": name}
        )
        body |= draft.take_as(parallel_tool_calls="parallel_tool_calls")
    return present(body)


def _text(draft: Draft) -> dict[str, Any] | None:
    if schema := openai_chat.json_schema(draft):
        return {"format": {"type": "json_schema", **schema}}
    return {"format": {"type": "json_object"}} if openai_chat.is_json_mode(draft) else None


def _items(draft: Draft, message: Message) -> Iterator[dict[str, Any]]:
    role = message["role"] if message["role"] in ("assistant", *SYSTEM_ROLES) else "user"
    for are_items, group in groupby(message["parts"], lambda part: part["type"] in _ITEM_TYPES):
        if are_items:
            yield from draft.blocks(group, lambda part: _item(draft, part))
        elif role == "assistant":
            texts = draft.blocks(group, lambda part: part["content"] if part["type"] == "text" else None)
            yield from ({"role": role, "content": text} for text in texts)
        elif content := _content(draft, list(group)):
            yield {"role": role, "content": content}


def _item(draft: Draft, part: Part) -> dict[str, Any] | None:
    match part:
        case {"type": "tool_call", "id": call_id, "name": name}:
            return {
                "type": "function_call",
                "call_id": call_id,
                "name": name,
                "arguments": replies.arguments_text(part),
            }
        case {"type": "tool_call_response"}:
            return {"type": "function_call_output", "call_id": part["id"], "output": _content(draft, part["content"])}
        case {"type": "reasoning", "id": item_id, "signature": encrypted}:
            summary = [{"type": "summary_text", "text": part["content"]}] if part.get("content") else []
            return {"type": "reasoning", "id": item_id, "summary": summary, "encrypted_content": encrypted}
    return None


def _content(draft: Draft, content: list[Part]) -> Any:
    blocks = draft.blocks(content, _block)
    return blocks[0]["text"] if len(blocks) == 1 and "text" in blocks[0] else blocks


def _block(part: Part) -> dict[str, Any] | None:
    match part:
        case {"type": "text", "content": text}:
            return {"type": "input_text", "text": text}
        case {"type": "file", "modality": "image", "file_id": file_id}:
            return {"type": "input_image", "detail": "auto", "file_id": file_id}
        case {"type": "file", "modality": "document", "file_id": file_id}:
            return {"type": "input_file", "file_id": file_id}
        case {"type": "blob" | "uri", "modality": "image"} if url := media.url(part):
            return {"type": "input_image", "detail": "auto", "image_url": url}
        case {"type": "blob", "modality": "document"} if url := media.url(part):
            return {"type": "input_file", "filename": media.file_name(part), "file_data": url}
        case {"type": "uri", "modality": "document"} if url := media.url(part):
            return {"type": "input_file", "file_url": url}
    return None
