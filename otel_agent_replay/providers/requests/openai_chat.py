"""Requests to OpenAI's chat completions API, and to compatible servers."""

import re
from collections.abc import Iterator
from typing import Any

from otel_agent_replay.model.messages import Message, Part, parts_of
from otel_agent_replay.providers import openai_chat, replies
from otel_agent_replay.providers.parts import present
from otel_agent_replay.providers.requests import media, models
from otel_agent_replay.providers.requests.draft import Draft

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
TOOL_MODES = {"none": "none", "required": "required"}
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mp3": "mp3", "audio/mpeg": "mp3"}
# These refuse a tool call that comes back without its reasoning. Others refuse the field.
_NEEDS_REASONING = re.compile(r"deepseek-(chat|reasoner|v\d)|kimi-")


def write(draft: Draft) -> dict[str, Any]:
    is_limit_renamed = draft.provider == "azure.ai.openai" or models.is_openai_reasoner(draft.model)
    body = {
        "model": draft.model,
        "messages": [written for message in draft.messages for written in _messages(draft, message)],
        "max_completion_tokens" if is_limit_renamed else "max_tokens": draft.take("request.max_tokens"),
        "random_seed" if draft.provider == "mistral_ai" else "seed": draft.take("request.seed"),
        "reasoning_effort": draft.take("request.reasoning.level", EFFORTS),
        "response_format": _response_format(draft),
        **draft.take_as(temperature="temperature", top_p="top_p", stop="stop_sequences", n="choice.count"),
        **draft.take_as(frequency_penalty="frequency_penalty", presence_penalty="presence_penalty"),
    }
    if functions := draft.functions("parameters"):
        body["tools"] = [{"type": "function", "function": function} for function in functions]
        body["tool_choice"] = draft.take_tool_choice(
            TOOL_MODES, lambda name: {"type": "function", "function": {"name": name}}
        )
        body |= draft.take_as(parallel_tool_calls="parallel_tool_calls")
    return present(body)


def json_schema(draft: Draft) -> dict[str, Any] | None:
    """Return the output's schema, with a name of the form that OpenAI requires."""
    output = draft.take_schema()
    return output and output | {"name": re.sub(r"[^a-zA-Z0-9_-]", "_", str(output.get("name") or "output"))[:64]}


def is_json_mode(draft: Draft) -> bool:
    """Return whether to ask for any JSON object. OpenAI refuses that unless the prompt has the word."""
    mentions_json = any("json" in part["content"].lower() for part in parts_of(draft.messages, "text"))
    if (is_json := draft.take_json_mode()) and not mentions_json:
        draft.omit("the output's JSON schema, which this call lacks")
    return is_json and mentions_json


def _response_format(draft: Draft) -> dict[str, Any] | None:
    if schema := json_schema(draft):
        return {"type": "json_schema", "json_schema": schema}
    return {"type": "json_object"} if is_json_mode(draft) else None


def _messages(draft: Draft, message: Message) -> Iterator[dict[str, Any]]:
    role, fields = message["role"], present({"name": message.get("name")})
    written_apart = ["tool_call", "tool_call_response"]
    content: list[Part] = []
    for result in parts_of([message], "tool_call_response"):
        text = "\n".join(part["content"] for part in result["content"] if part["type"] == "text")
        yield {"role": "tool", "tool_call_id": result["id"], "content": text}
        content += [part for part in result["content"] if part["type"] != "text"]  # Only a user's message holds media.
    if _NEEDS_REASONING.match(draft.model) and (reasoning := replies.joined_text(message, "reasoning")):
        fields["reasoning_content"] = reasoning
        written_apart.append("reasoning")
    if calls := parts_of([message], "tool_call"):
        calls = calls if models.family(draft.model) == "gemini" else [call | {"signature": None} for call in calls]
        fields["tool_calls"] = openai_chat.write_calls({"role": role, "parts": calls})
    content += [part for part in message["parts"] if part["type"] not in written_apart]
    is_developer = role == "developer" and models.family(draft.model) == "openai"
    role = role if role == "assistant" or is_developer else "system" if role in ("system", "developer") else "user"
    blocks = draft.blocks(content, lambda part: _block(part) if role == "user" or part["type"] == "text" else None)
    if blocks or calls:
        is_one_text = len(blocks) == 1 and "text" in blocks[0]
        yield {"role": role, "content": blocks[0]["text"] if is_one_text else blocks or None, **fields}


def _block(part: Part) -> dict[str, Any] | None:
    match part:
        case {"type": "text", "content": text}:
            return {"type": "text", "text": text}
        case {"type": "file", "modality": "document", "file_id": file_id}:
            return {"type": "file", "file": {"file_id": file_id}}
        case {"type": "blob" | "uri", "modality": "image"} if url := media.url(part):
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "blob", "mime_type": media.PDF}:
            return {"type": "file", "file": {"filename": media.file_name(part), "file_data": media.url(part)}}
        case {"type": "blob", "mime_type": kind, "content": data} if kind in _AUDIO_FORMATS:
            return {"type": "input_audio", "input_audio": {"data": data, "format": _AUDIO_FORMATS[kind]}}
    return {"type": "text", "text": text} if (text := media.text(part)) else None
