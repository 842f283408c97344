"""Amazon Bedrock's Converse and ConverseStream."""

import json
from typing import Any
from urllib.parse import unquote

from otel_agent_replay.model.messages import Part, Prompt, Reply
from otel_agent_replay.providers import parts, replies

OPERATION = "chat"
PROVIDER = "aws.bedrock"

_PARAMETERS = {
    "maxTokens": "max_tokens",
    "temperature": "temperature",
    "topP": "top_p",
    "stopSequences": "stop_sequences",
}
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_call",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "content_filtered": "content_filter",
    "guardrail_intervened": "content_filter",
    "malformed_model_output": "error",
    "malformed_tool_use": "error",
}
DOCUMENT_TYPES = {
    "pdf": "application/pdf",
    "csv": "text/csv",
    "html": "text/html",
    "txt": "text/plain",
    "md": "text/markdown",
    "doc": "application/msword",
    "docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "xls": "application/vnd.ms-excel",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_STOP_REASONS = {
    "stop": "end_turn",
    "tool_call": "tool_use",
    "length": "max_tokens",
    "content_filter": "content_filtered",
}


def read_prompt(request: dict[str, Any], url: str) -> Prompt:
    model, _, action = url.partition("?")[0].partition("/model/")[2].rstrip("/").rpartition("/")
    # A stored prompt has its own messages.
    messages = request.get("messages", []) if "promptVariables" in request else request["messages"]
    config, output = request.get("inferenceConfig") or {}, request.get("outputConfig") or {}
    parameters = {
        **{f"request.{name}": config.get(field) for field, name in _PARAMETERS.items()},
        "request.stream": action == "converse-stream" or None,
        "request.reasoning.level": output.get("effort"),
        "output.type": "json" if output.get("textFormat") else None,
    }
    tools = (request.get("toolConfig") or {}).get("tools") or []
    return Prompt(
        model=unquote(model),
        messages=[parts.message(message["role"], _content(message["content"])) for message in messages],
        system_instructions=_content(request.get("system") or []),
        tools=[_tool(tool) for tool in tools if "cachePoint" not in tool],
        parameters=parts.present(parameters),
    )


def read_reply(response: dict[str, Any]) -> Reply:
    usage = response.get("usage") or {}
    cache_read, cache_write = usage.get("cacheReadInputTokens"), usage.get("cacheWriteInputTokens")
    counts = {
        "input_tokens": parts.total(usage.get("inputTokens"), cache_read, cache_write),
        "output_tokens": usage.get("outputTokens"),
        "cache_read.input_tokens": cache_read,
        "cache_write.input_tokens": cache_write,
    }
    content = _content(response["output"]["message"]["content"])
    answer = parts.answer(content, response.get("stopReason"), _FINISH_REASONS)
    return Reply(messages=[answer], usage=parts.present(counts))


def join_stream(events: list[Any]) -> dict[str, Any]:
    response: dict[str, Any] = {}
    blocks: dict[int, dict[str, Any]] = {}
    for event in events:
        match event:
            case {"contentBlockStart": {"start": delta} as body} | {"contentBlockDelta": {"delta": delta} as body}:
                _extend(blocks.setdefault(body.get("contentBlockIndex", 0), {}), _as_block(delta))
            case {"messageStop": ending} | {"metadata": ending}:
                response |= ending
    return {**response, "output": {"message": {"content": [blocks[index] for index in sorted(blocks)]}}}


def _as_block(delta: dict[str, Any]) -> dict[str, Any]:
    match delta:
        case {"reasoningContent": thought} if "redactedContent" not in thought:
            return {"reasoningContent": {"reasoningText": thought}}
        case {"toolResult": list(content)}:
            return {"toolResult": {"content": content}}
    return delta


def _extend(block: dict[str, Any], delta: dict[str, Any]) -> None:
    for key, value in delta.items():
        if isinstance(value, dict):
            _extend(block.setdefault(key, {}), value)
        else:
            block[key] = block[key] + value if key in block and isinstance(value, str | list) else value


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    if spec := tool.get("toolSpec"):
        return parts.function(spec["name"], spec.get("description"), spec["inputSchema"].get("json"))
    kind, details = next(iter(tool.items()))
    return {"type": kind, "name": kind, **details}


def _content(blocks: list[dict[str, Any]]) -> list[Part]:
    return [read_part(block) for block in blocks if block and "cachePoint" not in block]


def read_part(block: dict[str, Any]) -> Part:
    kind, value = next(iter(block.items()))
    match block:
        case {"text": text} | {"guardContent": {"text": {"text": text}}}:
            return parts.text(text)
        case {"citationsContent": {"content": cited}}:
            return parts.text("".join(item.get("text", "") for item in cited))
        case {"reasoningContent": {"redactedContent": data}}:
            return parts.redacted_reasoning(data)
        case {"reasoningContent": thought}:
            readable = thought.get("reasoningText") or {}
            return parts.reasoning(readable.get("text", ""), readable.get("signature"))
        case {"toolUse": use}:
            call = parts.tool_call(use.get("toolUseId"), use.get("name"), use.get("input") or {})
            is_server_tool = use.get("type") == "server_tool_use"
            return parts.server_call(call["id"], call["name"], {"input": call["arguments"]}) if is_server_tool else call
        case {"toolResult": result}:
            response = parts.tool_response(result.get("toolUseId"), result.get("content"))
            return response | ({"is_error": True} if result.get("status") == "error" else {})
    match value:
        case {"source": {"bytes": data}}:
            return parts.blob(kind, _mime_type(kind, value.get("format")), data)
        case {"source": {"s3Location": {"uri": uri}}}:
            return parts.media(kind, uri) | {"mime_type": _mime_type(kind, value.get("format"))}
    return {"type": kind, **block}


def _mime_type(kind: str, file_format: str) -> str | None:
    return DOCUMENT_TYPES.get(file_format) if kind == "document" else f"{kind}/{file_format}"


def write_reply(reply: Reply, request: dict[str, Any], url: str) -> dict[str, Any]:
    answer = replies.answers(reply)[0]
    usage = {
        "inputTokens": replies.uncached_input(reply),
        "outputTokens": replies.token_count(reply, "output"),
        "totalTokens": replies.token_count(reply, "input") + replies.token_count(reply, "output"),
        "cacheReadInputTokens": replies.token_count(reply, "cache_read.input") or None,
        "cacheWriteInputTokens": replies.token_count(reply, "cache_write.input") or None,
    }
    blocks = [block for part in answer["parts"] if (block := write_block(part))]
    return {
        "output": {"message": {"role": "assistant", "content": blocks}},
        "stopReason": replies.finish_reason(answer, _STOP_REASONS),
        "usage": parts.present(usage),
        "metrics": {"latencyMs": 0},
    }


def write_block(part: Part) -> dict[str, Any] | None:
    text = part.get("content") or ""
    match part:
        case {"type": "text" | "refusal"}:
            return {"text": text}
        case {"type": "reasoning", "signature": str(data), "redacted": True}:
            return {"reasoningContent": {"redactedContent": data}}
        case {"type": "reasoning"}:
            readable = parts.present({"text": text, "signature": part.get("signature")})
            return {"reasoningContent": {"reasoningText": readable}}
        case {"type": "tool_call"}:
            return {"toolUse": {"toolUseId": part["id"], "name": part["name"], "input": replies.arguments_object(part)}}
    return None


def split_stream(response: dict[str, Any], request: dict[str, Any]) -> list[Any]:
    events: list[Any] = [{"messageStart": {"role": "assistant"}}]
    for index, block in enumerate(response["output"]["message"]["content"]):
        position = {"contentBlockIndex": index}
        if use := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
            events.append({"contentBlockStart": {**position, "start": start}})
        events += [{"contentBlockDelta": {**position, "delta": delta}} for delta in _split_block(block)]
        events.append({"contentBlockStop": position})
    metadata = {key: response[key] for key in ("usage", "metrics")}
    return [*events, {"messageStop": {"stopReason": response["stopReason"]}}, {"metadata": metadata}]


def _split_block(block: dict[str, Any]) -> list[dict[str, Any]]:
    match block:
        case {"text": text}:
            return [{"text": piece} for piece in replies.split_text(text)]
        case {"toolUse": use}:
            return [{"toolUse": {"input": piece}} for piece in replies.split_text(json.dumps(use["input"]))]
        case {"reasoningContent": {"reasoningText": {"text": text, **signed}}}:
            thoughts = [*({"text": piece} for piece in replies.split_text(text)), signed]
            return [{"reasoningContent": thought} for thought in thoughts if thought]
    return [block]


def write_error(status: int, message: str) -> dict[str, Any]:
    return {"message": message}
