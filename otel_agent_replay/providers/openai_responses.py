"""OpenAI's Responses API."""

from collections.abc import Iterator
from typing import Any

from otel_agent_replay.model.messages import Message, Part, Prompt, Reply
from otel_agent_replay.providers import openai_chat, parts, replies

OPERATION = "chat"
PROVIDER = "openai"

# An event's type after `response.`, and its other fields.
Event = tuple[str, dict[str, Any]]

_FINISH_REASONS = {"completed": "stop", "max_output_tokens": "length", "failed": "error", "cancelled": "error"}
# For each event that streams text: the item's list that holds the text, if one does, and the text's field.
_DELTAS = {
    "response.output_text.delta": ("content", "text"),
    "response.refusal.delta": ("content", "refusal"),
    "response.reasoning_text.delta": ("content", "text"),
    "response.reasoning_summary_text.delta": ("summary", "text"),
    "response.function_call_arguments.delta": (None, "arguments"),
    "response.custom_tool_call_input.delta": (None, "input"),
}
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
# The request fields that a response echoes, with their defaults.
_ECHOED = {
    "instructions": None,
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "tool_choice": "auto",
    "tools": (),
}
# For a part of an item: the name of its events, and its text's field.
_STREAMED = {
    "output_text": ("output_text", "text"),
    "refusal": ("refusal", "refusal"),
    "summary_text": ("reasoning_summary_text", "text"),
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


def read_prompt(request: dict[str, Any], url: str) -> Prompt:
    # A stored prompt names its own model.
    model = request.get("model") if isinstance(request.get("prompt"), dict) else request["model"]
    if not request.keys() & {"input", "prompt", "previous_response_id", "conversation"}:
        raise ValueError("the request has no input")
    items, conversation = request.get("input") or [], request.get("conversation")
    output = ((request.get("text") or {}).get("format") or {}).get("type")
    parameters = {
        **{f"request.{name}": request.get(name) for name in ("temperature", "top_p", "stream")},
        "request.max_tokens": request.get("max_output_tokens"),
        "request.reasoning.level": (request.get("reasoning") or {}).get("effort"),
        "request.previous_response.id": request.get("previous_response_id"),
        "conversation.id": conversation["id"] if isinstance(conversation, dict) else conversation,
        "prompt.name": (request.get("prompt") or {}).get("id"),
        "prompt.version": (request.get("prompt") or {}).get("version"),
        "output.type": output and ("text" if output == "text" else "json"),
    }
    return Prompt(
        model=model,
        messages=_messages([{"role": "user", "content": items}] if isinstance(items, str) else items),
        system_instructions=parts.from_content(request.get("instructions"), read_part),
        tools=[_tool(tool) for tool in request.get("tools") or []],
        parameters=parts.present(parameters),
    )


def read_reply(response: dict[str, Any]) -> Reply:
    reply_parts = [part for item in response.get("output") or [] for part in _item(item)]
    reason = (response.get("incomplete_details") or {}).get("reason") or response.get("status", "completed")
    usage = response.get("usage") or {}
    counts = {
        "input_tokens": usage.get("input_tokens"),
        "output_tokens": usage.get("output_tokens"),
        "cache_read.input_tokens": (usage.get("input_tokens_details") or {}).get("cached_tokens"),
        "cache_write.input_tokens": (usage.get("input_tokens_details") or {}).get("cache_write_tokens"),
        "reasoning.output_tokens": (usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
    }
    # A background response has no answer yet.
    is_pending = reason in ("queued", "in_progress") and not reply_parts
    messages = [] if is_pending else [parts.answer(reply_parts, reason, _FINISH_REASONS)]
    return Reply(response.get("id"), response.get("model"), messages, parts.present(counts))


def join_stream(events: list[Any]) -> dict[str, Any]:
    joined: dict[str, Any] = {}
    items: dict[int, dict[str, Any]] = {}
    for event in events:
        match event:
            case {"type": "response.completed" | "response.incomplete" | "response.failed", "response": response}:
                joined = response
            case {"response": response}:
                joined = {**response, "status": None}
            case {"output_index": index, "item": item}:
                items[index] = item
            case {"type": "response.content_part.added", "output_index": index, "part": part} if index in items:
                items[index]["content"] = [*(items[index].get("content") or []), part]
            case {"type": "response.reasoning_summary_part.added", "output_index": index} if index in items:
                items[index]["summary"] = [*(items[index].get("summary") or []), event["part"]]
            case {"type": kind, "output_index": index, "delta": delta} if kind in _DELTAS and index in items:
                list_name, field = _DELTAS[kind]
                target = (items[index].get(list_name) or [{}])[-1] if list_name else items[index]
                target[field] = (target.get(field) or "") + delta
    return {"status": None, **joined, "output": joined.get("output") or [items[index] for index in sorted(items)]}


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    if tool["type"] == "function":
        return parts.function(tool["name"], tool.get("description"), tool.get("parameters"))
    # A remote MCP server's definition carries its credentials.
    public_fields = {key: value for key, value in tool.items() if key not in ("authorization", "headers")}
    return {"name": tool.get("server_label") or tool["type"], **public_fields}


def _messages(items: list[dict[str, Any]]) -> list[Message]:
    """Convert input items to messages. The items of one model turn become one message, as in a reply."""
    messages: list[Message] = []
    for item in items:
        is_tool_output = (item.get("type") or "").endswith(("_output", "_response"))
        message = parts.message(item.get("role") or ("tool" if is_tool_output else "assistant"), _item(item))
        if messages and messages[-1]["role"] == message["role"] == "assistant":
            messages[-1]["parts"] += message["parts"]
        else:
            messages.append(message)
    return messages


def _item(item: dict[str, Any]) -> list[Part]:
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    details = {key: value for key, value in item.items() if key not in ("type", "id", "call_id", "status")}
    match item:
        case _ if kind == "message":
            return parts.from_content(item.get("content"), read_part)
        case {"type": "reasoning"}:
            texts = [part["text"] for part in item.get("content") or item.get("summary") or []]
            return [parts.reasoning("\n\n".join(texts), item.get("encrypted_content"), item.get("id"))]
        case {"type": "function_call" | "custom_tool_call"}:
            return [parts.tool_call(item.get("call_id"), item["name"], item.get("arguments", item.get("input")))]
        case {"type": "image_generation_call", "result": str(image)}:
            return [parts.blob("image", f"image/{item.get('output_format') or 'png'}", image)]
        case {"call_id": str(call_id)} if kind.endswith("_output"):
            return [parts.tool_response(call_id, item.get("output", details))]
        case {"call_id": str(call_id)} if kind.endswith("_call"):  # A shell or a computer, which the agent runs.
            return [parts.tool_call(call_id, kind.removesuffix("_call"), details)]
        case _ if kind.endswith("_call"):
            return [parts.server_call(item.get("id"), item.get("name") or kind.removesuffix("_call"), details)]
    return [{**item, "type": kind}]


def read_part(part: dict[str, Any]) -> Part:
    modality = "image" if part["type"] == "input_image" else "document"
    match part:
        case {"type": "input_text" | "output_text" | "text", "text": text}:
            return parts.text(text)
        case {"type": "refusal", "refusal": refusal}:
            return {"type": "refusal", "content": refusal}
        case {"image_url": str(url)} | {"file_url": str(url)} | {"file_data": str(url)}:
            return parts.media(modality, url)
        case {"file_id": str(file_id)}:
            return parts.file(modality, file_id)
    return part


def write_reply(reply: Reply, request: dict[str, Any], url: str) -> dict[str, Any]:
    answer = replies.answers(reply)[0]
    custom_tools = [tool.get("name") for tool in request.get("tools") or [] if tool.get("type") == "custom"]
    items = (_write_item(part, f"{reply.id}_{position}", custom_tools) for position, part in enumerate(answer["parts"]))
    reason = _INCOMPLETE_REASONS.get(answer.get("finish_reason", ""))
    input_tokens, output_tokens = replies.token_count(reply, "input"), replies.token_count(reply, "output")
    return {
        **{name: request.get(name, default) for name, default in _ECHOED.items()},
        "id": reply.id,
        "object": "response",
        "created_at": 0,
        "model": reply.model,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": [item for item in items if item],
        "usage": {
            "input_tokens": input_tokens,
            "input_tokens_details": {
                "cached_tokens": replies.token_count(reply, "cache_read.input"),
                "cache_write_tokens": replies.token_count(reply, "cache_write.input"),
            },
            "output_tokens": output_tokens,
            "output_tokens_details": {"reasoning_tokens": replies.token_count(reply, "reasoning.output")},
            "total_tokens": input_tokens + output_tokens,
        },
    }


def _write_item(part: Part, id_suffix: str, custom_tools: list[str]) -> dict[str, Any] | None:
    text = part.get("content") or ""
    message = {"type": "message", "id": f"msg_{id_suffix}", "role": "assistant", "status": "completed"}
    match part["type"]:
        case "text":
            return message | {"content": [{"type": "output_text", "text": text, "annotations": []}]}
        case "refusal":
            return message | {"content": [{"type": "refusal", "refusal": text}]}
        case "reasoning":
            summary = [{"type": "summary_text", "text": text}] if text else []
            thought = {"type": "reasoning", "id": part.get("id") or f"rs_{id_suffix}", "summary": summary}
            return thought | parts.present({"encrypted_content": part.get("signature")})
        case "tool_call":
            kind = "custom_tool_call" if part["name"] in custom_tools else "function_call"
            call = {"type": kind, "id": f"fc_{id_suffix}", "call_id": part["id"], "name": part["name"]}
            return call | {_STREAMED[kind][1]: replies.arguments_text(part), "status": "completed"}
        case "blob" if part.get("modality") == "image":
            return {"type": "image_generation_call", "id": f"ig_{id_suffix}", "status": "completed", "result": text}
    return None


def split_stream(response: dict[str, Any], request: dict[str, Any]) -> list[Any]:
    blank: dict[str, Any] = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    events: list[Event] = [(name, {"response": response | blank}) for name in ("created", "in_progress")]
    for index, item in enumerate(response["output"]):
        events += [(name, {"output_index": index, **event}) for name, event in _item_events(item)]
    events.append((response["status"], {"response": response}))
    return [{"type": f"response.{name}", "sequence_number": n, **event} for n, (name, event) in enumerate(events)]


def _item_events(item: dict[str, Any]) -> Iterator[Event]:
    empty = {key: type(item[key])() for key in ("content", "summary", "arguments", "input") if key in item}
    yield "output_item.added", {"item": item | empty | ({"status": "in_progress"} if "status" in item else {})}
    if "call_id" in item:
        yield from _text_events(item, {"item_id": item["id"], "name": item["name"]})
    for list_name, name in (("content", "content_part"), ("summary", "reasoning_summary_part")):
        for index, part in enumerate(item.get(list_name, ())):
            location = {"item_id": item["id"], f"{list_name}_index": index}
            yield f"{name}.added", location | {"part": part | {_STREAMED[part["type"]][1]: ""}}
            yield from _text_events(part, location | {"logprobs": []})
            yield f"{name}.done", location | {"part": part}
    yield "output_item.done", {"item": item}


def _text_events(source: dict[str, Any], location: dict[str, Any]) -> Iterator[Event]:
    name, field = _STREAMED[source["type"]]
    yield from ((f"{name}.delta", location | {"delta": piece}) for piece in replies.split_text(source[field]))
    yield f"{name}.done", location | {field: source[field]}


write_error = openai_chat.write_error
