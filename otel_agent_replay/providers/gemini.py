"""Gemini's generateContent, at Google AI's and Vertex AI's addresses."""

import re
from typing import Any

from otel_agent_replay.model.messages import Message, Part, Prompt, Reply
from otel_agent_replay.providers import failures, parts, replies

OPERATION = "generate_content"
PROVIDER = "gcp.gemini"

PARAMETERS = {
    "temperature": "temperature",
    "topP": "top_p",
    "topK": "top_k",
    "maxOutputTokens": "max_tokens",
    "stopSequences": "stop_sequences",
    "candidateCount": "choice.count",
    "seed": "seed",
    "frequencyPenalty": "frequency_penalty",
    "presencePenalty": "presence_penalty",
}
_FILTERS = "SAFETY RECITATION BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT".split()
_FINISH_REASONS = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "MALFORMED_FUNCTION_CALL": "error",
    **dict.fromkeys(_FILTERS, "content_filter"),
}
_API_FINISH_REASONS = {"stop": "STOP", "tool_call": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}


def model_in(url: str) -> str:
    """Return the model that a URL names."""
    return url.partition("?")[0].rpartition("/")[2].rpartition(":")[0]


def camel_case(value: Any) -> dict[str, Any]:
    """Return an object with its keys in camel case. The API accepts snake case too, and the SDKs use both."""
    return {re.sub(r"_(\w)", lambda match: match[1].upper(), key): item for key, item in (value or {}).items()}


def read_parts(content: Any) -> list[Part]:
    if isinstance(content, str):
        return [parts.text(content)]
    return [_part(camel_case(part)) for part in parts.as_list((content or {}).get("parts")) if part]


def read_prompt(request: dict[str, Any], url: str) -> Prompt:
    request = camel_case(request)
    config = camel_case(request.get("generationConfig"))
    level = camel_case(config.get("thinkingConfig")).get("thinkingLevel")
    output = config.get("responseMimeType")
    parameters = {
        **{f"request.{name}": config.get(field) for field, name in PARAMETERS.items()},
        "request.stream": ":streamGenerateContent" in url or None,
        "request.reasoning.level": level and level.lower(),
        "output.type": output and ("json" if "json" in output else "text"),
    }
    messages = [_message(content) for content in parts.as_list(request["contents"])]
    if cache := request.get("cachedContent"):  # It stands for the start of the conversation, which the server keeps.
        messages.insert(0, parts.message("user", [{"type": "cached_content", "id": cache}]))
    return Prompt(
        model=model_in(url),
        messages=messages,
        system_instructions=read_parts(request.get("systemInstruction")),
        tools=[definition for tool in parts.as_list(request.get("tools")) for definition in _tools(camel_case(tool))],
        parameters=parts.present(parameters),
    )


def read_reply(response: dict[str, Any]) -> Reply:
    messages = [
        parts.answer(read_parts(candidate.get("content")), candidate.get("finishReason"), _FINISH_REASONS)
        for candidate in response.get("candidates") or []
    ]
    if not messages and (response.get("promptFeedback") or {}).get("blockReason"):
        messages = [parts.answer([], "content_filter", {})]
    usage = response.get("usageMetadata") or {}
    counts = {
        "input_tokens": parts.total(usage.get("promptTokenCount"), usage.get("toolUsePromptTokenCount")),
        "output_tokens": parts.total(usage.get("candidatesTokenCount"), usage.get("thoughtsTokenCount")),
        "cache_read.input_tokens": usage.get("cachedContentTokenCount"),
        "reasoning.output_tokens": usage.get("thoughtsTokenCount"),
    }
    return Reply(response.get("responseId"), response.get("modelVersion"), messages, parts.present(counts))


def join_stream(events: list[Any]) -> dict[str, Any]:
    response: dict[str, Any] = {}
    candidates: dict[int, dict[str, Any]] = {}
    for event in events:
        response |= event
        for piece in event.get("candidates") or []:
            candidate = candidates.setdefault(piece.get("index", 0), {"content": {"parts": []}})
            candidate["finishReason"] = piece.get("finishReason") or candidate.get("finishReason")
            for part in (piece.get("content") or {}).get("parts") or []:
                _add_part(candidate["content"]["parts"], part)
    return {**response, "candidates": [candidates[index] for index in sorted(candidates)]}


def _add_part(joined: list[dict[str, Any]], part: dict[str, Any]) -> None:
    """Append a streamed part to `joined`, or merge it into the last part if it continues that one."""
    last = joined[-1] if joined else {}
    if "text" in part and "text" in last and bool(part.get("thought")) == bool(last.get("thought")):
        last |= {**part, "text": last["text"] + part["text"]}
    elif "functionCall" in part and last.get("functionCall", {}).pop("willContinue", False):
        call, continuation = last["functionCall"], part["functionCall"]
        call |= {**continuation, "partialArgs": call.get("partialArgs", []) + continuation.get("partialArgs", [])}
    elif part != {"text": ""}:
        joined.append(part)


def _arguments(call: dict[str, Any]) -> Any:
    """Return a call's arguments.

    Vertex AI can stream them as fragments, each with a JSON path. One string may span several fragments.
    """
    root = {"$": call.get("args") or {}}
    for fragment in call.get("partialArgs") or []:
        segments = re.findall(r"\[(\d+)\]|\['([^']*)'\]|([^.\[]+)", fragment["jsonPath"])
        path = [int(index) if index else quoted or name for index, quoted, name in segments]
        container: Any = root
        for depth, key in enumerate(path, start=1):
            if isinstance(container, list):
                container += [None] * (key + 1 - len(container))
            current = container[key] if isinstance(container, list) else container.get(key)
            if depth < len(path):
                container[key] = current or ([] if isinstance(path[depth], int) else {})
                container = container[key]
            elif "stringValue" in fragment:
                container[key] = (current or "") + fragment["stringValue"]
            else:
                container[key] = fragment.get("numberValue", fragment.get("boolValue", current))
    return root["$"]


def _message(content: dict[str, Any]) -> Message:
    role = content.get("role") or "user"
    return parts.message("assistant" if role == "model" else role, read_parts(content))


def _tools(tool: dict[str, Any]) -> list[dict[str, Any]]:
    functions = [
        parts.function(
            declaration["name"],
            declaration.get("description"),
            declaration.get("parametersJsonSchema") or json_schema(declaration.get("parameters")),
        )
        for declaration in map(camel_case, tool.pop("functionDeclarations", None) or [])
    ]
    return functions + [{"type": name, "name": name} for name in tool]


def json_schema(value: Any, key: str = "") -> Any:
    """Lower-case a schema's types. Gemini spells them in capitals, which JSON Schema does not allow."""
    if isinstance(value, dict):
        return {name: json_schema(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [json_schema(item) for item in value]
    return value.lower() if key == "type" and isinstance(value, str) else value


def _part(part: dict[str, Any]) -> Part:
    signature = part.pop("thoughtSignature", None)
    return parts.signed(_unsigned_part(part), signature)


def _unsigned_part(part: dict[str, Any]) -> Part:
    match part:
        case {"text": str(text)}:
            return parts.reasoning(text) if part.get("thought") else parts.text(text)
        case {"functionCall": dict(call)}:
            return parts.tool_call(call.get("id"), call.get("name"), _arguments(call))
        case {"functionResponse": dict(result)}:
            # Most calls have no id, and are answered by name.
            return parts.tool_response(result.get("id"), result.get("response")) | {"name": result.get("name")}
        case {"executableCode": dict(code)}:
            return parts.server_call(code.get("id"), "code_execution", code)
        case {"codeExecutionResult": dict(result)}:
            return parts.server_response(result.get("id"), "code_execution", result)
        case {"inlineData": dict(media)} | {"fileData": dict(media)}:
            return _media(camel_case(media))
    return {"type": next(iter(part), "signature"), **part}


def _media(media: dict[str, Any]) -> Part:
    mime_type = media.get("mimeType")
    family = (mime_type or "").partition("/")[0]
    modality = family if family in ("image", "audio", "video") else "document"
    if "data" in media:  # The Python SDK writes URL-safe base64.
        return parts.blob(modality, mime_type, media["data"].replace("-", "+").replace("_", "/"))
    return {"type": "uri", "modality": modality, "mime_type": mime_type, "uri": media.get("fileUri")}


def write_reply(reply: Reply, request: dict[str, Any], url: str) -> dict[str, Any]:
    input_tokens, output_tokens = replies.token_count(reply, "input"), replies.token_count(reply, "output")
    reasoning_tokens = replies.token_count(reply, "reasoning.output")
    usage = {
        "promptTokenCount": input_tokens,
        "candidatesTokenCount": max(output_tokens - reasoning_tokens, 0),
        "totalTokenCount": input_tokens + output_tokens,
        "thoughtsTokenCount": reasoning_tokens or None,
        "cachedContentTokenCount": replies.token_count(reply, "cache_read.input") or None,
    }
    # Gemini's calls need no id, so none is made up.
    candidates = [{"index": index, **_write_candidate(answer)} for index, answer in enumerate(reply.messages)]
    head = {"modelVersion": reply.model, "responseId": reply.id}
    return {"candidates": candidates, "usageMetadata": parts.present(usage), **head}


def _write_candidate(answer: Message) -> dict[str, Any]:
    api_parts = [
        written | parts.present({"thoughtSignature": part.get("signature")})
        for part in answer["parts"]
        if (written := write_part(part))
    ]
    reason = replies.finish_reason(answer, _API_FINISH_REASONS)
    return {"content": {"role": "model", "parts": api_parts}, "finishReason": reason}


def write_part(part: Part) -> dict[str, Any] | None:
    text = part.get("content") or ""
    match part:
        case {"type": "text" | "refusal"}:
            return {"text": text}
        case {"type": "reasoning"}:
            return {"text": text, "thought": True}
        case {"type": "tool_call"}:
            call = {"id": part.get("id") or None, "name": part["name"], "args": replies.arguments_object(part)}
            return {"functionCall": parts.present(call)}
        case {"type": "blob"}:
            return {"inlineData": {"mimeType": part.get("mime_type"), "data": text}}
        case {"server_tool_call": {"type": "code_execution", **code}}:
            return {"executableCode": code}
        case {"server_tool_call_response": {"type": "code_execution", **result}}:
            return {"codeExecutionResult": result}
    return None


def split_stream(response: dict[str, Any], request: dict[str, Any]) -> list[Any]:
    head = {key: response[key] for key in ("modelVersion", "responseId")}
    events = []
    for candidate in response["candidates"]:
        *first, last = _split_parts(candidate["content"]["parts"]) or [[]]
        chunks = [{"index": candidate["index"], "content": {"role": "model", "parts": chunk}} for chunk in first]
        chunks.append(candidate | {"content": {"role": "model", "parts": last}})
        events += [head | {"candidates": [chunk]} for chunk in chunks]
    return [*events[:-1], (events or [response])[-1] | {"usageMetadata": response["usageMetadata"]}]


def _split_parts(api_parts: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Group parts into a stream's chunks. Text is split, with its signature last. Parallel calls share a chunk."""
    chunks: list[list[dict[str, Any]]] = []
    for part in api_parts:
        if part.get("text"):
            *first, last = replies.split_text(part["text"])
            unsigned = {key: value for key, value in part.items() if key != "thoughtSignature"}
            chunks += [*([unsigned | {"text": piece}] for piece in first), [part | {"text": last}]]
        elif chunks and "functionCall" in part and "functionCall" in chunks[-1][-1]:
            chunks[-1].append(part)
        else:
            chunks.append([part])
    return chunks


def write_error(status: int, message: str) -> dict[str, Any]:
    return {"error": {"code": status, "message": message, "status": failures.names_of(status).google}}
