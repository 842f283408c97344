"""Anthropic's Messages API, also at Vertex AI's and Bedrock's addresses."""

import json
import re
from typing import Any
from urllib.parse import unquote

from otel_agent_replay.model.messages import Part, Prompt, Reply
from otel_agent_replay.providers import failures, parts, replies

OPERATION = "chat"
PROVIDER = "anthropic"

_MODEL_IN_PATH = re.compile(r"/models/([^/?]+):\w*[rR]awPredict|/model/([^?]+)/invoke")
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_call",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
_STOP_REASONS = {
    "stop": "end_turn",
    "tool_call": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
    "pause_turn": "pause_turn",
}


def read_prompt(request: dict[str, Any], url: str) -> Prompt:
    output = request.get("output_config") or {}
    parameters = {
        **{f"request.{name}": request.get(name) for name in ("max_tokens", "temperature", "top_p", "top_k")},
        "request.stop_sequences": request.get("stop_sequences"),
        "request.stream": request.get("stream") or "/invoke-with-response-stream" in url or None,
        "request.reasoning.level": output.get("effort"),
        "request.previous_response.id": (request.get("thread") or {}).get("previous_message_id"),
        "output.type": "json" if output.get("format") or request.get("output_format") else None,
    }
    turns = request["messages"]
    return Prompt(
        model=_model(request, url),
        messages=[parts.message(turn["role"], parts.from_content(turn["content"], read_part)) for turn in turns],
        system_instructions=parts.from_content(request.get("system"), read_part),
        tools=[_tool(tool) for tool in request.get("tools") or []],
        parameters=parts.present(parameters),
    )


def read_reply(response: dict[str, Any]) -> Reply:
    answer = parts.answer(
        parts.from_content(response["content"], read_part), response.get("stop_reason"), _FINISH_REASONS
    )
    return Reply(response.get("id"), response.get("model"), [answer], read_usage(response.get("usage") or {}))


def read_usage(usage: dict[str, Any]) -> dict[str, int]:
    """Return all of a call's tokens. The top-level counts leave out cached input, compactions and advisors."""
    iterations = usage.get("iterations") or []
    lists_messages = any(iteration.get("type") in ("message", "fallback_message") for iteration in iterations)
    shares = iterations if lists_messages else [usage, *iterations]

    def total(*names: str) -> int | None:
        return parts.total(*(share.get(name) for share in shares for name in names))

    counts = {
        "input_tokens": total("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        "output_tokens": total("output_tokens"),
        "cache_read.input_tokens": total("cache_read_input_tokens"),
        "cache_write.input_tokens": total("cache_creation_input_tokens"),
        "reasoning.output_tokens": (usage.get("output_tokens_details") or {}).get("thinking_tokens"),
    }
    return parts.present(counts)


def join_stream(events: list[Any]) -> dict[str, Any]:
    response: dict[str, Any] = {}
    blocks: dict[int, dict[str, Any]] = {}
    for event in events:
        match event.get("chunk", event):  # Bedrock wraps each event.
            case {"type": "message_start", "message": message}:
                response, blocks = message, dict(enumerate(message.get("content") or []))
            case {"type": "content_block_start", "index": index, "content_block": block}:
                blocks[index] = block
            case {"type": "content_block_delta", "index": index, "delta": delta} if index in blocks:
                for field, piece in delta.items():
                    if field != "type" and isinstance(piece, str):
                        blocks[index][field] = (blocks[index].get(field) or "") + piece
            case {"type": "message_delta", "delta": delta} as final_event:
                usage = {**(response.get("usage") or {}), **parts.present(final_event.get("usage") or {})}
                response |= {**parts.present(delta), "usage": usage}
    return {**response, "content": [blocks[index] for index in sorted(blocks)]}


def _model(request: dict[str, Any], url: str) -> Any:
    if (in_path := _MODEL_IN_PATH.search(url)) is None:
        return request.get("model") if "thread" in request else request["model"]
    if "anthropic_version" not in request:
        raise ValueError("other vendors' models share this URL")
    return unquote(in_path[1] or in_path[2])


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    if "input_schema" in tool:
        return parts.function(tool["name"], tool.get("description"), tool["input_schema"])
    return {"name": tool["type"], **{key: value for key, value in tool.items() if key != "cache_control"}}


def read_part(block: dict[str, Any]) -> Part:
    kind = block["type"]
    match block:
        case {"type": "text", "text": text}:
            return parts.text(text)
        case {"type": "thinking"}:
            return parts.reasoning(block.get("thinking") or "", block.get("signature"))
        case {"type": "redacted_thinking"}:
            return parts.redacted_reasoning(block.get("data"))
        case {"type": "tool_use" | "server_tool_use" | "mcp_tool_use", "name": name}:
            call = parts.tool_call(block.get("id"), name, block.get("partial_json") or block.get("input"))
            return call if kind == "tool_use" else parts.server_call(call["id"], name, {"input": call["arguments"]})
        case {"type": "tool_result"}:
            result = parts.tool_response(block.get("tool_use_id"), block.get("content"))
            return result | ({"is_error": True} if block.get("is_error") else {})
        case {"tool_use_id": call_id, "content": content} if kind.endswith("_tool_result"):
            return parts.server_response(call_id, kind.removesuffix("_tool_result"), {"content": content})
        case {"source": {"type": "base64", "data": data} as source}:
            return parts.blob(kind, source.get("media_type"), data)
        case {"source": {"type": "url", "url": url}}:
            return parts.media(kind, url)
        case {"source": {"type": "file", "file_id": file_id}}:
            return parts.file(kind, file_id)
    return block


def write_reply(reply: Reply, request: dict[str, Any], url: str) -> dict[str, Any]:
    answer = replies.answers(reply)[0]
    return {
        "id": reply.id,
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": [block for part in answer["parts"] if (block := write_block(part))],
        "stop_reason": replies.finish_reason(answer, _STOP_REASONS),
        "stop_sequence": None,
        "usage": {
            "input_tokens": replies.uncached_input(reply),
            "output_tokens": replies.token_count(reply, "output"),
            "cache_read_input_tokens": replies.token_count(reply, "cache_read.input"),
            "cache_creation_input_tokens": replies.token_count(reply, "cache_write.input"),
        },
    }


def write_block(part: Part) -> dict[str, Any] | None:
    text = part.get("content") or ""
    match part:
        case {"type": "text" | "refusal"}:
            return {"type": "text", "text": text}
        case {"type": "reasoning", "signature": str(data), "redacted": True}:
            return {"type": "redacted_thinking", "data": data}
        case {"type": "reasoning"}:
            return {"type": "thinking", "thinking": text, "signature": part.get("signature") or ""}
        case {"type": "tool_call"}:
            return {"type": "tool_use", "id": part["id"], "name": part["name"], "input": replies.arguments_object(part)}
        case {"type": "compaction"}:
            return part
        case {"server_tool_call": {"input": arguments}}:
            return {"type": "server_tool_use", "id": part.get("id"), "name": part.get("name"), "input": arguments}
        case {"server_tool_call_response": {"type": name, "content": result}}:
            return {"type": f"{name}_tool_result", "tool_use_id": part.get("id"), "content": result}
    return None


def split_stream(response: dict[str, Any], request: dict[str, Any]) -> list[Any]:
    usage = response["usage"] | {"output_tokens": 0}
    opening: dict[str, Any] = response | {"content": [], "stop_reason": None, "usage": usage}
    events: list[Any] = [{"type": "message_start", "message": opening}]
    for index, block in enumerate(response["content"]):
        empty, deltas = _split_block(block)
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": response["stop_reason"], "stop_sequence": None}
    closing = {"type": "message_delta", "delta": ending, "usage": {"output_tokens": response["usage"]["output_tokens"]}}
    return [*events, closing, {"type": "message_stop"}]


def _split_block(block: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, str]]]:
    """Return the empty fields that a streamed block starts with, and the deltas that fill them."""

    def deltas(kind: str, field: str, text: str) -> list[dict[str, str]]:
        return [{"type": f"{kind}_delta", field: piece} for piece in replies.split_text(text)]

    match block:
        case {"text": text}:
            return {"text": ""}, deltas("text", "text", text)
        case {"thinking": text, "signature": signature}:
            signed = {"type": "signature_delta", "signature": signature}
            return {"thinking": "", "signature": ""}, [*deltas("thinking", "thinking", text), signed]
        case {"input": arguments}:
            return {"input": {}}, deltas("input_json", "partial_json", json.dumps(arguments))
    return {}, []


def write_error(status: int, message: str) -> dict[str, Any]:
    return {"type": "error", "error": {"type": failures.names_of(status).anthropic, "message": message}}
