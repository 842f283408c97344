"""Cohere's `/v2/chat`. Its messages and tools are nearly OpenAI's."""

from math import isfinite
from typing import Any

from otel_agent_replay.model.messages import Prompt, Reply
from otel_agent_replay.providers import openai_chat, parts, replies

OPERATION = "chat"
PROVIDER = "cohere"

FINISH_REASONS = {
    "COMPLETE": "stop",
    "STOP_SEQUENCE": "stop",
    "MAX_TOKENS": "length",
    "TOOL_CALL": "tool_call",
    "ERROR_TOXIC": "content_filter",
    "ERROR": "error",
}
API_FINISH_REASONS = {"stop": "COMPLETE", "length": "MAX_TOKENS", "tool_call": "TOOL_CALL", "content_filter": "ERROR"}


def read_prompt(request: dict[str, Any], url: str) -> Prompt:
    messages = [{**message, "reasoning": message.get("tool_plan")} for message in request["messages"]]
    settings = {"top_k": request.get("k"), "top_p": request.get("p"), "stop": request.get("stop_sequences")}
    prompt = openai_chat.read_prompt({**request, **settings, "model": request["model"], "messages": messages}, url)
    prompt.system_instructions = [{"type": "document", "content": item} for item in request.get("documents") or []]
    return prompt


def read_reply(response: dict[str, Any]) -> Reply:
    message = {**response["message"], "reasoning": response["message"].get("tool_plan")}
    answer = parts.answer(openai_chat.read_parts(message), response.get("finish_reason"), FINISH_REASONS)
    return Reply(response.get("id"), None, [answer], read_usage(response.get("usage")))


def read_usage(usage: dict[str, Any] | None) -> dict[str, int]:
    """Return the token counts, which the API writes as floats. Only the billed ones are always there."""
    usage = usage or {}
    tokens = usage.get("tokens") or usage.get("billed_units") or {}
    counts = {name: tokens.get(name) for name in ("input_tokens", "output_tokens")}
    counts["cache_read.input_tokens"] = usage.get("cached_tokens")
    return {name: int(count) for name, count in counts.items() if isinstance(count, int | float) and isfinite(count)}


def join_stream(events: list[Any]) -> dict[str, Any]:
    response: dict[str, Any] = {}
    plan = ""
    blocks: dict[int, dict[str, Any]] = {}
    calls: dict[int, dict[str, Any]] = {}
    for event in events:
        delta, index = event.get("delta") or {}, event.get("index", 0)
        piece = delta.get("message") or {}
        match event.get("type"):
            case "message-start":
                response["id"] = event.get("id")
            case "content-start" | "content-delta":
                for kind in piece["content"].keys() & {"text", "thinking"}:
                    blocks.setdefault(index, {"type": kind, kind: ""})[kind] += piece["content"][kind] or ""
            case "tool-plan-delta":
                plan += piece["tool_plan"]
            case "tool-call-start":
                function = piece["tool_calls"]["function"]
                calls[index] = piece["tool_calls"] | {"function": {"arguments": "", **parts.present(function)}}
            case "tool-call-delta":
                calls[index]["function"]["arguments"] += piece["tool_calls"]["function"]["arguments"]
            case "message-end":
                response |= delta
    return response | {"message": {"tool_plan": plan, "content": [*blocks.values()], "tool_calls": [*calls.values()]}}


def write_reply(reply: Reply, request: dict[str, Any], url: str) -> dict[str, Any]:
    answer = replies.answers(reply)[0]
    calls = openai_chat.write_calls(answer)
    texts = {"thinking": replies.joined_text(answer, "reasoning"), "text": replies.joined_text(answer, "text")}
    message: dict[str, Any] = {"role": "assistant"}
    if calls:
        message |= {"tool_plan": texts.pop("thinking"), "tool_calls": calls}
    if content := [{"type": kind, kind: text} for kind, text in texts.items() if text]:
        message["content"] = content
    reason = replies.finish_reason(answer, API_FINISH_REASONS)
    return {"id": reply.id, "finish_reason": reason, "message": message, "usage": write_usage(reply)}


def write_usage(reply: Reply) -> dict[str, Any]:
    tokens = {f"{side}_tokens": replies.token_count(reply, side) for side in ("input", "output")}
    return {"billed_units": tokens, "tokens": tokens, "cached_tokens": replies.token_count(reply, "cache_read.input")}


def split_stream(response: dict[str, Any], request: dict[str, Any]) -> list[Any]:
    message = response["message"]
    events = [_event("message-start", role="assistant") | {"id": response["id"]}]
    events += [_event("tool-plan-delta", tool_plan=text) for text in replies.split_text(message.get("tool_plan", ""))]
    for index, block in enumerate(message.get("content", ())):
        kind = block["type"]
        events.append(_event("content-start", index, content=block | {kind: ""}))
        events += [_event("content-delta", index, content={kind: text}) for text in replies.split_text(block[kind])]
        events.append({"type": "content-end", "index": index})
    for index, call in enumerate(message.get("tool_calls", ())):
        function = call["function"]
        events.append(_event("tool-call-start", index, tool_calls=call | {"function": function | {"arguments": ""}}))
        events.append(_event("tool-call-delta", index, tool_calls={"function": {"arguments": function["arguments"]}}))
        events.append({"type": "tool-call-end", "index": index})
    return [*events, {"type": "message-end", "delta": {key: response[key] for key in ("finish_reason", "usage")}}]


def _event(kind: str, index: int | None = None, **message: Any) -> dict[str, Any]:
    return parts.present({"type": kind, "index": index, "delta": {"message": message}})


def write_error(status: int, message: str) -> dict[str, Any]:
    return {"message": message}
