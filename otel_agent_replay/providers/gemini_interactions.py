"""Gemini's Interactions API. A request and a response are lists of steps, and the server may keep the history."""

from typing import Any

from otel_agent_replay.model.messages import Message, Part, Prompt, Reply, parts_of
from otel_agent_replay.providers import gemini, parts, replies

OPERATION = "generate_content"
PROVIDER = "gcp.gemini"

_ROLES = {"user_input": "user", "system_input": "system", "function_result": "tool"}
_MEDIA = ("image", "audio", "video", "document")
_FINISH_REASONS = {
    **dict.fromkeys(("completed", "requires_action"), "stop"),
    **dict.fromkeys(("incomplete", "budget_exceeded"), "length"),
    **dict.fromkeys(("failed", "cancelled"), "error"),
}
_STATUSES = {"stop": "completed", "tool_call": "requires_action", "length": "incomplete", "content_filter": "completed"}


def read_prompt(request: dict[str, Any], url: str) -> Prompt:
    config = request.get("generation_config") or {}
    formats = [option.get("mime_type") for option in parts.as_list(request.get("response_format"))]
    parameters = {
        **{f"request.{name}": config.get(name) for name in ("temperature", "top_p", "seed", "stop_sequences")},
        "request.max_tokens": config.get("max_output_tokens"),
        "request.reasoning.level": config.get("thinking_level"),
        "request.stream": request.get("stream"),
        "request.previous_response.id": request.get("previous_interaction_id"),
        "output.type": "json" if "application/json" in (*formats, request.get("response_mime_type")) else None,
    }
    return Prompt(
        model=request.get("model") or request["agent"],
        messages=_messages(parts.as_list(request["input"])),
        system_instructions=parts.from_content(request.get("system_instruction"), _part),
        tools=[_tool(tool) for tool in request.get("tools") or []],
        parameters=parts.present(parameters),
    )


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    if tool["type"] == "function":
        return parts.function(tool["name"], tool.get("description"), tool.get("parameters"))
    return {"type": tool["type"], "name": tool.get("name") or tool["type"]}  # The rest may hold a server's credentials.


def _messages(items: list[Any]) -> list[Message]:
    """Convert steps, or the user's bare content, to messages. Adjacent items of one role become one message."""
    messages: list[Message] = []
    for item in items:
        role = _role(item)
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "parts": []})
        messages[-1]["parts"] += _parts(item)
    return messages


def _role(item: Any) -> str:
    match item:
        case {"role": str(role)}:  # A turn, in the API's first version.
            return "assistant" if role == "model" else role
        case {"type": kind} if kind not in ("text", *_MEDIA):
            return _ROLES.get(kind, "assistant")
    return "user"


def _parts(item: Any) -> list[Part]:
    match item:
        case {"role": _} | {"type": "user_input" | "system_input" | "model_output"}:
            return [_part(block) for block in parts.as_list(item.get("content"))]
    return [_part(item)]


def _part(item: Any) -> Part:
    match item:
        case str(text) | {"type": "text", "text": text}:
            return parts.text(text)
        case {"type": "thought"}:
            summary = "".join(block.get("text", "") for block in item.get("summary") or [])
            return parts.reasoning(summary, item.get("signature"))
        case {"type": "function_call", "name": name}:
            return parts.tool_call(item.get("id"), name, item.get("partial_arguments") or item.get("arguments"))
        case {"type": "function_result"}:
            result = parts.tool_response(item.get("call_id"), item.get("result"))
            return result | ({"is_error": True} if item.get("is_error") else {})
        case {"type": kind, "data": data} if kind in _MEDIA:
            return parts.blob(kind, item.get("mime_type"), data)
        case {"type": kind, "uri": uri} if kind in _MEDIA:
            return parts.media(kind, uri)
        case {"type": kind} if kind.endswith("_call"):
            name = item.get("name") or kind.removesuffix("_call")
            return parts.server_call(item.get("id"), name, {"input": item.get("arguments")})
        case {"type": kind} if kind.endswith("_result"):
            name = kind.removesuffix("_result")
            return parts.server_response(item.get("call_id"), name, {"content": item.get("result")})
    return {"type": "unknown", **item}


def read_reply(response: dict[str, Any]) -> Reply:
    steps = response.get("steps") or response.get("outputs") or []
    # A fetched interaction lists its input too.
    start = max((n + 1 for n, step in enumerate(steps) if step.get("type") in _ROLES), default=0)
    reply_parts = [part for step in steps[start:] for part in _parts(step)]
    usage = response.get("usage") or {}
    counts = {
        "input_tokens": parts.total(usage.get("total_input_tokens"), usage.get("total_tool_use_tokens")),
        "output_tokens": parts.total(usage.get("total_output_tokens"), usage.get("total_thought_tokens")),
        "cache_read.input_tokens": usage.get("total_cached_tokens"),
        "reasoning.output_tokens": usage.get("total_thought_tokens"),
    }
    if response["status"] in ("queued", "in_progress"):  # A background interaction has no answer yet.
        return Reply(response.get("id"), response.get("model"))
    answer = parts.answer(reply_parts, response["status"], _FINISH_REASONS)
    return Reply(response.get("id"), response.get("model"), [answer], parts.present(counts))


def join_stream(events: list[Any]) -> dict[str, Any]:
    response: dict[str, Any] = {"status": None}
    steps: dict[int, dict[str, Any]] = {}
    for event in events:
        match event:
            case {"event_type": "interaction.created", "interaction": interaction}:
                response = interaction | {"status": None}
            case {"interaction": interaction}:
                response |= parts.present(interaction)
            case {"event_type": "step.start", "index": index, "step": step}:
                steps[index] = step
            case {"event_type": "step.delta", "index": index, "delta": delta}:
                _add_delta(steps.setdefault(index, {"type": "model_output"}), delta)
    return response | {"steps": [steps[index] for index in sorted(steps)] or response.get("steps")}


def _add_delta(step: dict[str, Any], delta: dict[str, Any]) -> None:
    match delta, step.get("content"):
        case {"type": "text", "text": text}, [*_, {"type": "text"} as last]:
            last["text"] += text
        case {"type": kind}, _ if kind in ("text", *_MEDIA):
            step["content"] = [*(step.get("content") or []), delta]
        case {"type": "thought_summary", "content": content}, _:
            step["summary"] = [*(step.get("summary") or []), content]
        case {"type": "arguments_delta", "arguments": piece}, _:
            step["partial_arguments"] = step.get("partial_arguments", "") + piece
        case _:
            step |= delta | {"type": step["type"]}


def write_reply(reply: Reply, request: dict[str, Any], url: str) -> dict[str, Any]:
    answer = replies.answers(reply)[0]
    steps: list[dict[str, Any]] = [
        {"type": "thought", "summary": [{"type": "text", "text": part.get("content") or ""}]}
        | parts.present({"signature": part.get("signature")})
        for part in parts_of([answer], "reasoning")
    ]
    if text := replies.joined_text(answer, "text"):
        steps.append({"type": "model_output", "content": [{"type": "text", "text": text}]})
    steps += [
        {"type": "function_call", "id": call["id"], "name": call["name"], "arguments": replies.arguments_object(call)}
        for call in parts_of([answer], "tool_call")
    ]
    input_tokens, output_tokens = replies.token_count(reply, "input"), replies.token_count(reply, "output")
    thought_tokens = min(replies.token_count(reply, "reasoning.output"), output_tokens)
    usage = {
        "total_input_tokens": input_tokens,
        "total_cached_tokens": replies.token_count(reply, "cache_read.input"),
        "total_output_tokens": output_tokens - thought_tokens,
        "total_thought_tokens": thought_tokens,
        "total_tokens": input_tokens + output_tokens,
    }
    status = replies.finish_reason(answer, _STATUSES)
    return {"id": reply.id, "model": reply.model, "status": status, "steps": steps, "usage": usage}


def split_stream(response: dict[str, Any], request: dict[str, Any]) -> list[Any]:
    opening = {"id": response["id"], "model": response["model"], "status": "in_progress"}
    events: list[Any] = [{"event_type": "interaction.created", "interaction": opening}]
    for index, step in enumerate(response["steps"]):
        empty, deltas = _split_step(step)
        events.append({"event_type": "step.start", "index": index, "step": step | empty})
        events += [{"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"event_type": "step.stop", "index": index})
    return [*events, {"event_type": "interaction.completed", "interaction": response}]


def _split_step(step: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the empty fields that a streamed step starts with, and the deltas that fill them."""
    match step:
        case {"content": [{"text": text}]}:
            return {"content": []}, [{"type": "text", "text": piece} for piece in replies.split_text(text)]
        case {"summary": [content]}:
            return {"summary": []}, [{"type": "thought_summary", "content": content}]
    return {"arguments": {}}, [{"type": "arguments_delta", "arguments": parts.as_text(step["arguments"])}]


write_error = gemini.write_error
