"""Ollama's own `/api/chat` and `/api/generate`. They stream JSON lines unless told not to."""

from typing import Any

from otel_agent_replay.model.messages import Message, Part, Prompt, Reply, parts_of
from otel_agent_replay.providers import openai_chat, parts, replies

OPERATION = "chat"
PROVIDER = "ollama"

_SAME_NAME = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed")
_API_FINISH_REASONS = dict.fromkeys(("stop", "tool_call", "content_filter"), "stop") | {"length": "length"}


def read_prompt(request: dict[str, Any], url: str) -> Prompt:
    options, think = request.get("options") or {}, request.get("think")
    parameters = {
        **{f"request.{name}": options.get(name) for name in _SAME_NAME},
        "request.max_tokens": options.get("num_predict"),
        "request.stop_sequences": options.get("stop"),
        "request.stream": request.get("stream") is not False,
        "request.reasoning.level": think if isinstance(think, str) else None,
        "output.type": "json" if request.get("format") else None,
    }
    if _is_generate(url):
        sources = [{"role": "user", "content": request["prompt"], "images": request.get("images")}]
    else:
        sources = request["messages"]
    return Prompt(
        model=request["model"],
        messages=list(map(_message, sources)),
        system_instructions=parts.from_content(request.get("system"), parts.text),
        tools=list(map(openai_chat.read_tool, request.get("tools") or [])),
        parameters=parts.present(parameters),
    )


def _is_generate(url: str) -> bool:
    return "/api/generate" in url


def _message(source: dict[str, Any]) -> Message:
    if source["role"] != "tool":
        return parts.message(source["role"], _parts(source))
    result = parts.tool_response(source.get("tool_call_id"), source.get("content"))
    return parts.message("tool", [result | parts.present({"name": source.get("tool_name") or source.get("name")})])


def _parts(source: dict[str, Any]) -> list[Part]:
    return [
        *([parts.reasoning(source["thinking"])] if source.get("thinking") else []),
        *([parts.text(parts.as_text(source["content"]))] if source.get("content") else []),
        *(parts.blob("image", None, image) for image in source.get("images") or []),
        *(
            parts.tool_call(call.get("id"), call["function"]["name"], call["function"].get("arguments"))
            for call in source.get("tool_calls") or []
        ),
    ]


def _answer_in(response: dict[str, Any]) -> dict[str, Any]:
    return response.get("message") or {"content": response["response"], "thinking": response.get("thinking")}


def read_reply(response: dict[str, Any]) -> Reply:
    reason = (response.get("done_reason") or "stop") if response.get("done") else None
    counts = {"input_tokens": response.get("prompt_eval_count"), "output_tokens": response.get("eval_count")}
    answer = parts.answer(_parts(_answer_in(response)), reason, {})
    return Reply(None, response.get("model"), [answer], parts.present(counts))


def join_stream(events: list[Any]) -> dict[str, Any]:
    pieces = [_answer_in(event) for event in events if event.get("message") or "response" in event]
    message: dict[str, Any] = {
        key: "".join(piece.get(key) or "" for piece in pieces) for key in ("content", "thinking")
    }
    message["tool_calls"] = [call for piece in pieces for call in piece.get("tool_calls") or []]
    return {**events[0], **events[-1], "message": message}


def write_reply(reply: Reply, request: dict[str, Any], url: str) -> dict[str, Any]:
    answer = replies.answers(reply)[0]
    text = replies.joined_text(answer, "text")
    thinking = parts.present({"thinking": replies.joined_text(answer, "reasoning") or None})
    calls = [
        {"id": call["id"], "function": {"name": call["name"], "arguments": replies.arguments_object(call)}}
        for call in parts_of([answer], "tool_call")
    ]
    message = {"role": "assistant", "content": text, **thinking, **parts.present({"tool_calls": calls or None})}
    return {
        "model": reply.model,
        "created_at": "1970-01-01T00:00:00Z",
        **({"response": text, **thinking} if _is_generate(url) else {"message": message}),
        "done": True,
        "done_reason": replies.finish_reason(answer, _API_FINISH_REASONS),
        "prompt_eval_count": replies.token_count(reply, "input"),
        "eval_count": replies.token_count(reply, "output"),
    }


def split_stream(response: dict[str, Any], request: dict[str, Any]) -> list[Any]:
    def content(piece: dict[str, Any]) -> dict[str, Any]:
        if "message" in response:
            return {"message": {"role": "assistant", "content": "", **piece}}
        return {"response": piece.get("content", ""), **parts.present({"thinking": piece.get("thinking")})}

    answer = _answer_in(response)
    pieces: list[dict[str, Any]] = [
        {key: text} for key in ("thinking", "content") for text in replies.split_text(answer.get(key) or "")
    ]
    pieces += [{"tool_calls": [call]} for call in answer.get("tool_calls", ())]
    head = {"model": response["model"], "created_at": response["created_at"], "done": False}
    end = {key: value for key, value in response.items() if key != "thinking"}
    return [*(head | content(piece) for piece in pieces), end | content({})]


def write_error(status: int, message: str) -> dict[str, Any]:
    return {"error": message}
