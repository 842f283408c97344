"""OpenAI's chat completions API, and the many compatible servers."""

import re
from collections.abc import Iterator
from typing import Any

from otel_agent_replay.model.messages import Message, Part, Prompt, Reply, parts_of
from otel_agent_replay.providers import failures, parts, replies

OPERATION = "chat"
PROVIDER = "openai"

_SAME_NAME = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "stream")
_FINISH_REASONS = {"tool_calls": "tool_call", "function_call": "tool_call", "model_length": "length"}
_API_FINISH_REASONS = {"tool_call": "tool_calls"} | {name: name for name in ("stop", "length", "content_filter")}
_TEXT_FIELDS = {"reasoning": "reasoning_content", "text": "content", "refusal": "refusal"}
# OpenAI's name for each count comes first, then those of DeepSeek and LiteLLM.
_USAGE = {
    "input_tokens": ("prompt_tokens",),
    "output_tokens": ("completion_tokens",),
    "cache_read.input_tokens": ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"),
    "cache_write.input_tokens": ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens"),
    "reasoning.output_tokens": ("reasoning_tokens",),
}


def deployment(url: str) -> str | None:
    """Return the Azure deployment that a URL names, if any. It takes the place of the model."""
    return match[1] if (match := re.search(r"/openai/deployments/([^/?]+)/", url)) else None


def read_prompt(request: dict[str, Any], url: str) -> Prompt:
    stop, output = request.get("stop"), (request.get("response_format") or {}).get("type")
    parameters = {
        **{f"request.{name}": request.get(name) for name in _SAME_NAME},
        "request.seed": request.get("seed", request.get("random_seed")),
        "request.max_tokens": request.get("max_completion_tokens", request.get("max_tokens")),
        "request.stop_sequences": [stop] if isinstance(stop, str) else stop,
        "request.choice.count": request.get("n"),
        "request.reasoning.level": request.get("reasoning_effort"),
        "output.type": output and ("text" if output == "text" else "json"),
    }
    functions = [{"function": function} for function in request.get("functions") or []]
    return Prompt(
        model=deployment(url) or request.get("model"),
        messages=[_message(message) for message in request["messages"]],
        tools=[read_tool(tool) for tool in [*(request.get("tools") or []), *functions]],
        parameters=parts.present(parameters),
    )


def read_reply(response: dict[str, Any]) -> Reply:
    # Some compatible servers give no reason. That shows a cut answer only in a stream.
    default_reason = None if response.get("object") == "chat.completion.chunk" else "stop"
    messages = [
        parts.answer(read_parts(choice["message"]), choice.get("finish_reason") or default_reason, _FINISH_REASONS)
        for choice in response.get("choices") or []
    ]
    return Reply(response.get("id"), response.get("model"), messages, read_usage(response.get("usage") or {}))


def read_usage(usage: dict[str, Any]) -> dict[str, int]:
    details = (usage.get(f"{side}_tokens_details") or {} for side in ("prompt", "completion"))
    known = {name: count for source in (usage, *details) for name, count in parts.present(source).items()}
    counts = {name: next((known[key] for key in keys if key in known), None) for name, keys in _USAGE.items()}
    counts = parts.present(counts)
    match counts:
        # xAI and Gemini leave reasoning out of the completion, which their total shows.
        case {"input_tokens": int(prompt), "output_tokens": int(answer), "reasoning.output_tokens": int(thought)}:
            if usage.get("total_tokens") == prompt + answer + thought:
                counts["output_tokens"] = answer + thought
    return counts


def join_stream(events: list[Any]) -> dict[str, Any]:
    response: dict[str, Any] = {"object": "chat.completion.chunk"}
    choices: dict[int, dict[str, Any]] = {}
    for event in events:
        response.update({key: event[key] for key in ("id", "model", "usage") if event.get(key)})
        for piece in event.get("choices") or []:
            choice = choices.setdefault(piece.get("index", 0), {"message": {}, "calls": []})
            choice["finish_reason"] = piece.get("finish_reason") or choice.get("finish_reason")
            _add_delta(choice, piece.get("delta") or {})
    for choice in choices.values():
        choice["message"]["tool_calls"] = choice.pop("calls")
    return {**response, "choices": [choices[index] for index in sorted(choices)]}


def _add_delta(choice: dict[str, Any], delta: dict[str, Any]) -> None:
    message, calls = choice["message"], choice["calls"]
    for key in ("content", "refusal", "reasoning_content", "reasoning"):
        if isinstance(delta.get(key), str) or (key == "content" and delta.get(key)):
            message[key] = join_content(message.get(key), delta[key])
    for fragment in _calls(delta):
        # Some compatible servers send no index, or the same one for every call. A new id is a new call.
        index, call_id = fragment.get("index"), fragment.get("id")
        matching = (
            call for call in calls[::-1] if index in (None, call["index"]) and call_id in (None, "", call["id"])
        )
        if (call := next(matching, None)) is None:
            calls.append(call := {"index": index, "id": call_id, "function": {"name": "", "arguments": ""}})
        call |= signature_field(thought_signature(fragment))
        function = fragment.get("function") or fragment.get("custom") or {}
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        call["function"]["arguments"] += parts.as_text(function.get("arguments") or function.get("input") or "")


def join_content(content: Any, delta: Any) -> Any:
    """Add a delta to a message's content. Either is text or, from Mistral, blocks of text and of thinking."""
    if isinstance(content, str | None) and isinstance(delta, str):
        return (content or "") + delta
    blocks = _as_blocks(content)
    for block in _as_blocks(delta):
        if blocks and (kind := block["type"]) == blocks[-1]["type"] and kind in ("text", "thinking"):
            block = block | {kind: join_content(blocks.pop()[kind], block[kind])}
        blocks.append(block)
    return blocks


def _as_blocks(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else parts.as_list(content)


def _calls(message: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a message's tool calls, including the one that the legacy `functions` parameter produces."""
    legacy_call = message.get("function_call")
    return [*(message.get("tool_calls") or []), *([{"function": legacy_call}] if legacy_call else [])]


def read_tool(tool: dict[str, Any]) -> dict[str, Any]:
    if function := tool.get("function"):
        return parts.function(function["name"], function.get("description"), function.get("parameters"))
    return {"type": tool["type"], "name": tool["type"], **(tool.get(tool["type"]) or {})}


def _message(source: dict[str, Any]) -> Message:
    if source["role"] in ("tool", "function"):
        return parts.message("tool", [parts.tool_response(source.get("tool_call_id"), source.get("content"))])
    message = parts.message(source["role"], read_parts(source))
    if source.get("name"):
        message["name"] = source["name"]
    return message


def read_parts(source: dict[str, Any]) -> list[Part]:
    message_parts: list[Part] = []
    if reasoning := source.get("reasoning_content") or source.get("reasoning"):
        message_parts.append(parts.reasoning(reasoning))
    if content := source.get("content"):
        message_parts += [parts.text(content)] if isinstance(content, str) else map(_part, content)
    if source.get("refusal"):
        message_parts.append({"type": "refusal", "content": source["refusal"]})
    if transcript := (source.get("audio") or {}).get("transcript"):
        message_parts.append(parts.text(transcript))
    for call in _calls(source):
        function = call.get("function") or call["custom"]
        arguments = function.get("arguments", function.get("input"))
        part = parts.tool_call(call.get("id"), function["name"], arguments)
        message_parts.append(parts.signed(part, thought_signature(call)))
    return message_parts


def thought_signature(call: dict[str, Any]) -> str | None:
    """Return the signature that Gemini gives a tool call, at its own compatible API or through LiteLLM."""
    match call:
        case {"extra_content": {"google": {"thought_signature": str(signature)}}}:
            return signature
        case {"provider_specific_fields": {"thought_signature": str(signature)}}:
            return signature
    return None


def signature_field(signature: str | None) -> dict[str, Any]:
    """Return what a tool call needs in order to carry Gemini's signature."""
    return {"extra_content": {"google": {"thought_signature": signature}}} if signature else {}


def _part(part: dict[str, Any] | str) -> Part:
    match part:
        case str(text):
            return parts.text(text)
        case {"type": "text", "text": text}:
            return parts.text(text)
        case {"type": "thinking", "thinking": thinking}:  # Mistral and Cohere.
            text = "".join(block.get("text", "") for block in _as_blocks(thinking))
            return parts.reasoning(text, part.get("signature"))
        case {"type": "image_url", "image_url": {"url": url} | str(url)}:
            return parts.media("image", url)
        case {"type": "input_audio", "input_audio": {"data": data, "format": audio_format}}:
            return parts.blob("audio", f"audio/{audio_format}", data)
        case {"type": "file", "file": {"file_id": file_id}}:
            return parts.file("document", file_id)
        case {"type": "file", "file": {"file_data": data}}:
            return parts.media("document", data)
    return {"type": "unknown", **part}


def write_reply(reply: Reply, request: dict[str, Any], url: str) -> dict[str, Any]:
    input_tokens, output_tokens = replies.token_count(reply, "input"), replies.token_count(reply, "output")
    usage = {
        "prompt_tokens": input_tokens,
        "completion_tokens": output_tokens,
        "total_tokens": input_tokens + output_tokens,
        "prompt_tokens_details": {"cached_tokens": replies.token_count(reply, "cache_read.input")},
        "completion_tokens_details": {"reasoning_tokens": replies.token_count(reply, "reasoning.output")},
    }
    choices = [{"index": n, **_write_choice(answer, request)} for n, answer in enumerate(replies.answers(reply))]
    head = {"id": reply.id, "object": "chat.completion", "created": 0, "model": reply.model}
    return {**head, "choices": choices, "usage": usage}


def write_calls(message: Message) -> list[dict[str, Any]]:
    return [
        {"id": call["id"], "type": "function"}
        | {"function": {"name": call["name"], "arguments": replies.arguments_text(call)}}
        | signature_field(call.get("signature"))
        for call in parts_of([message], "tool_call")
    ]


def _write_choice(answer: Message, request: dict[str, Any]) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": None}
    for kind, field in _TEXT_FIELDS.items():
        if parts_of([answer], kind):
            message[field] = replies.joined_text(answer, kind)
    calls = write_calls(answer)
    if calls and request.get("functions"):
        return {"message": message | {"function_call": calls[0]["function"]}, "finish_reason": "function_call"}
    if calls:
        message["tool_calls"] = calls
    elif "refusal" not in message:
        message["content"] = message["content"] or ""
    return {"message": message, "finish_reason": replies.finish_reason(answer, _API_FINISH_REASONS)}


def split_stream(response: dict[str, Any], request: dict[str, Any]) -> list[Any]:
    head = {key: response[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    events: list[Any] = []
    for choice in response["choices"]:
        deltas = [*((delta, None) for delta in _split_message(choice["message"])), ({}, choice["finish_reason"])]
        events += [
            head | {"choices": [{"index": choice["index"], "delta": delta, "finish_reason": reason}]}
            for delta, reason in deltas
        ]
    # An agent that has not asked for usage may not expect a chunk without choices.
    if (request.get("stream_options") or {}).get("include_usage"):
        events.append(head | {"choices": [], "usage": response["usage"]})
    return [*events, b"[DONE]"]


def _split_message(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield {"role": "assistant", "content": None if message["content"] is None else ""}
    for field in _TEXT_FIELDS.values():
        yield from ({field: piece} for piece in replies.split_text(message.get(field) or ""))
    if "function_call" in message:
        yield {"function_call": message["function_call"]}
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [{"index": index, **call, "function": call["function"] | {"arguments": ""}}]}
        for piece in replies.split_text(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def write_error(status: int, message: str) -> dict[str, Any]:
    name = failures.names_of(status).openai
    return {"error": {"message": message, "type": name, "param": None, "code": name}}
