"""Requests to Anthropic's Messages API, also as Vertex AI serves it."""

from functools import partial
from typing import Any

from otel_agent_replay.model.messages import Part
from otel_agent_replay.providers import anthropic_messages, settings
from otel_agent_replay.providers.parts import present
from otel_agent_replay.providers.requests import media
from otel_agent_replay.providers.requests.draft import Draft

EFFORTS = ("low", "medium", "high", "xhigh", "max")
_DEFAULT_MAX_TOKENS = 4096  # The API requires a limit.
_MIN_THINKING_BUDGET = 1024
_TOOL_MODES = {"none": {"type": "none"}, "required": {"type": "any"}}


def write(draft: Draft) -> dict[str, Any]:
    output = draft.take_schema()
    output_config = {
        "effort": draft.take("request.reasoning.level", EFFORTS),
        "format": output and {"type": "json_schema", "schema": output["schema"]},
    }
    thinking = thinking_config(draft)
    system = [{"type": "text", "text": text} for text in draft.system_texts()]
    body = {
        **({"anthropic_version": "vertex-2023-10-16"} if draft.provider == "gcp.vertex_ai" else {"model": draft.model}),
        "max_tokens": draft.take("request.max_tokens") or default_max_tokens(thinking),
        "system": system[0]["text"] if len(system) == 1 else system or None,
        "messages": [{"role": role, "content": blocks} for role, blocks in draft.turns(partial(_block, draft))],
        "thinking": thinking,
        "output_config": present(output_config) or None,
        **draft.take_as(temperature="temperature", top_p="top_p", top_k="top_k", stop_sequences="stop_sequences"),
    }
    if functions := draft.functions("input_schema"):
        choice = draft.take_tool_choice(_TOOL_MODES, lambda name: {"type": "tool", "name": name})
        if draft.take("request.parallel_tool_calls") is False and choice != _TOOL_MODES["none"]:
            choice = {"type": "auto", **(choice or {}), "disable_parallel_tool_use": True}
        body |= {"tools": functions, "tool_choice": choice}
    return present(body)


def thinking_config(draft: Draft) -> dict[str, Any] | None:
    match draft.take("request.reasoning.budget"):
        case 0:
            return {"type": "disabled"}
        case settings.ADAPTIVE:
            config: dict[str, Any] = {"type": "adaptive"}
        case int(tokens):
            config = {"type": "enabled", "budget_tokens": max(tokens, _MIN_THINKING_BUDGET)}
        case _:
            return None
    return config | ({"display": "summarized"} if draft.take("request.reasoning.summary") else {})


def default_max_tokens(thinking: dict[str, Any] | None) -> int:
    """Return a limit that leaves room for an answer, since thinking counts against it."""
    return _DEFAULT_MAX_TOKENS + int((thinking or {}).get("budget_tokens", 0))


def _block(draft: Draft, part: Part) -> dict[str, Any] | None:
    match part["type"]:
        case "reasoning" if not part.get("signature"):
            return None
        case "tool_call_response":
            blocks = draft.blocks(part["content"], partial(_block, draft))
            content = blocks[0]["text"] if len(blocks) == 1 and "text" in blocks[0] else blocks
            result = {"type": "tool_result", "tool_use_id": part["id"], "content": content}
            return result | ({"is_error": True} if part.get("is_error") else {})
        case "blob" | "uri" | "file":
            source = _source(part) if part["modality"] in ("image", "document") else None
            return source and {"type": part["modality"], "source": source}
        case "text" | "reasoning" | "tool_call":
            return anthropic_messages.write_block(part)
    return None


def _source(part: Part) -> dict[str, Any] | None:
    match part:
        case {"type": "file", "file_id": file_id}:
            return {"type": "file", "file_id": file_id}
        case {"type": "uri"} if url := media.url(part):
            return {"type": "url", "url": url}
        case {"type": "blob", "mime_type": kind, "content": data} if kind in (*media.IMAGE_TYPES, media.PDF):
            return {"type": "base64", "media_type": kind, "data": data}
    return {"type": "text", "media_type": "text/plain", "data": text} if (text := media.text(part)) else None
