"""OpenAI chat completions, and the many servers that speak it."""

from typing import Any

from otel_agent_replay.core.message import Message, Part, Prompt, Reply
from otel_agent_replay.providers import parts

OPERATION = "chat"
PROVIDER = "openai"

_SAME_NAME = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed", "stream")
_FINISH_REASONS = {"tool_calls": "tool_call", "function_call": "tool_call"}


def read_prompt(request: dict[str, Any], url: str) -> Prompt:
    stop, output = request.get("stop"), (request.get("response_format") or {}).get("type")
    parameters = {
        **{f"request.{name}": request.get(name) for name in _SAME_NAME},
        "request.max_tokens": request.get("max_completion_tokens", request.get("max_tokens")),
        "request.stop_sequences": [stop] if isinstance(stop, str) else stop,
        "request.choice.count": request.get("n"),
        "request.reasoning.level": request.get("reasoning_effort"),
        "output.type": output and ("text" if output == "text" else "json"),
    }
    return Prompt(
        model=request.get("model"),
        messages=[_message(message) for message in request["messages"]],
        tools=[{"type": tool["type"], **tool.get(tool["type"], {})} for tool in request.get("tools") or []],
        parameters=parts.present(parameters),
    )


def read_reply(response: dict[str, Any]) -> Reply:
    messages = []
    for choice in response.get("choices") or []:
        message = _message({"role": "assistant", **choice["message"]})
        # A stream that was cut short has no reason of its own.
        reason = choice.get("finish_reason") or "error"
        message["finish_reason"] = _FINISH_REASONS.get(reason, reason)
        messages.append(message)
    usage = response.get("usage") or {}
    counts = {
        "input_tokens": usage.get("prompt_tokens"),
        "output_tokens": usage.get("completion_tokens"),
        "cache_read.input_tokens": (usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
        "reasoning.output_tokens": (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"),
    }
    return Reply(response.get("id"), response.get("model"), messages, parts.present(counts))


def join_stream(events: list[Any]) -> dict[str, Any]:
    whole: dict[str, Any] = {}
    choices: dict[int, dict[str, Any]] = {}
    for event in events:
        whole.update({key: event[key] for key in ("id", "model", "usage", "error") if event.get(key)})
        for piece in event.get("choices") or []:
            choice = choices.setdefault(piece.get("index", 0), {"message": {}, "calls": {}})
            choice["finish_reason"] = piece.get("finish_reason") or choice.get("finish_reason")
            _add_delta(choice, piece.get("delta") or {})
    for choice in choices.values():
        choice["message"]["tool_calls"] = list(choice.pop("calls").values())
    return {**whole, "choices": [choices[index] for index in sorted(choices)]}


def _add_delta(choice: dict[str, Any], delta: dict[str, Any]) -> None:
    for key in ("content", "refusal", "reasoning_content", "reasoning"):
        if isinstance(delta.get(key), str):
            choice["message"][key] = choice["message"].get(key, "") + delta[key]
    for fragment in delta.get("tool_calls") or []:
        # Some compatible servers send each call whole, with no index.
        key = fragment.get("index", fragment.get("id"))
        call = choice["calls"].setdefault(key, {"function": {"name": "", "arguments": ""}})
        call["id"] = fragment.get("id") or call.get("id")
        function = fragment.get("function") or {}
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        call["function"]["arguments"] += function.get("arguments") or ""


def _message(source: dict[str, Any]) -> Message:
    content = source.get("content")
    if source["role"] == "tool":
        return {"role": "tool", "parts": [parts.tool_response(source.get("tool_call_id"), content)]}
    found: list[Part] = []
    if reasoning := source.get("reasoning_content") or source.get("reasoning"):
        found.append({"type": "reasoning", "content": reasoning})
    if content:
        found += [parts.text(content)] if isinstance(content, str) else map(_part, content)
    if source.get("refusal"):
        found.append({"type": "refusal", "content": source["refusal"]})
    for call in source.get("tool_calls") or []:
        function = call.get("function") or call["custom"]
        found.append(
            parts.tool_call(call.get("id"), function["name"], function.get("arguments", function.get("input")))
        )
    message: Message = {"role": source["role"], "parts": found}
    if source.get("name"):
        message["name"] = source["name"]
    return message


def _part(part: dict[str, Any]) -> Part:
    match part:
        case {"type": "text", "text": text}:
            return parts.text(text)
        case {"type": "image_url", "image_url": {"url": url}}:
            return parts.media("image", url)
        case {"type": "input_audio", "input_audio": {"data": data, "format": audio_format}}:
            return parts.blob("audio", f"audio/{audio_format}", data)
        case {"type": "file", "file": {"file_id": file_id}}:
            return {"type": "file", "modality": "document", "file_id": file_id}
        case {"type": "file", "file": {"file_data": data}}:
            return parts.media("document", data)
    return part
