"""Converts a content block from any instrumentation's shape to a part of the GenAI conventions.

Absent content stays absent, so that `missing_content` can detect it.
"""

from typing import Any

from otel_agent_replay.model.messages import Part
from otel_agent_replay.providers import bedrock_converse, gemini, openai_chat, parts
from otel_agent_replay.traces.dialects import fields

_TEXTS = ("text", "input_text", "output_text")
_CALLS = ("tool_call", "tool-call", "tool_use", "function_call", "function")
_RESULTS = ("tool_call_response", "tool-result", "tool_result", "function_call_output")
_MEDIA = (
    "image image_url input_image image-url audio input_audio audio-url video-url document input_file binary".split()
)
_SIGNATURE_KEYS = ("signature", "thought_signature", "thoughtSignature", "reasoning_signature", "encrypted_content")
_GEMINI = {"functionCall", "functionResponse", "inlineData", "fileData", "executableCode", "codeExecutionResult"}


def read(content: Any) -> list[Part]:
    """Return the parts for text, one block or a list of blocks."""
    converted = (_part(block) for block in (content if isinstance(content, list) else [content]) if block is not None)
    return [part for part in converted if part["type"] != "text" or part.get("content") != ""]


def call(source: dict[str, Any]) -> Part:
    function = source["function"] if isinstance(source.get("function"), dict) else source
    arguments = fields.first(function, "arguments", "input", "args")
    call_id = fields.text(source, "call_id", "toolCallId", "toolUseId", "id")
    part = parts.tool_call(call_id, fields.text(function, "name", "toolName"), None)
    part["arguments"] = fields.parse_json(arguments)
    if not function.keys() & {"arguments", "input", "args"}:
        del part["arguments"]
    return parts.signed(part, _signature(source) or openai_chat.thought_signature(source))


def _signature(block: dict[str, Any]) -> str | None:
    """Return a block's signature. LangChain keeps it under `extras`, and Vercel under the provider's name."""
    options = fields.mapping(fields.first(block, "providerOptions", "providerMetadata"))
    sources = (block, fields.mapping(block.get("extras")), *map(fields.mapping, options.values()))
    signatures = (fields.without_bytes(fields.first(source, *_SIGNATURE_KEYS)) for source in sources)
    return next((signature for signature in signatures if signature and isinstance(signature, str)), None)


def _reasoning(block: dict[str, Any]) -> Part:
    if data := fields.text(block, "data"):
        return parts.redacted_reasoning(data)
    summary = "\n\n".join(fields.text(item, "text") or "" for item in fields.objects(block.get("summary")))
    thought = fields.text(block, "content", "text", "thinking", "reasoning") or summary
    part = parts.reasoning(thought, _signature(block), fields.text(block, "id"))
    return part | {"redacted": True} if block.get("redacted") is True else part


def result(source: dict[str, Any]) -> Part:
    call_id = fields.text(source, "call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "id")
    key = next((key for key in ("response", "result", "output", "content") if key in source), None)
    if key is None:
        return {"type": "tool_call_response", "id": call_id}
    match source[key]:
        case {"type": "text" | "json" | "error-text" | "error-json" | "content", "value": value} if key == "output":
            return parts.tool_response(call_id, unwrap_result(value))
    return parts.tool_response(call_id, unwrap_result(fields.without_bytes(source[key])))


def unwrap_result(value: Any) -> Any:
    """Return the text or JSON of a result that consists of one such block. Any other result is unchanged.

    Langfuse's download parses a text that is JSON.
    """
    match value:
        case [{"text": str() | dict() | list() as text, **rest}] if rest in ({}, {"type": "text"}):
            return text
        case [{"type": "text", "content": str() | dict() | list() as text, **rest}] if not rest:
            return text
        case [{"json": inner, **rest}] if not rest:
            return inner
    return value


def _part(block: Any) -> Part:
    if not isinstance(block, dict):
        return parts.text(parts.as_text(block))
    kind = fields.text(block, "type")
    if kind is None:
        return _untyped(block)
    if kind in _TEXTS:
        content = fields.first(block, "content", "text")
        if content is None:
            return {"type": "text"}
        return parts.signed(parts.text(parts.as_text(content)), _signature(block))
    if kind in _CALLS:
        return call(block)
    if kind in _RESULTS:
        return result(block)
    if kind in ("reasoning", "thinking", "redacted_thinking"):
        return _reasoning(block)
    is_text_document = fields.mapping(block.get("source")).get("type") in ("text", "content")  # Anthropic's.
    if (kind in _MEDIA and not is_text_document) or (kind == "file" and "file_id" not in block):
        return _media(kind, block)
    if kind == "uri" and (uri := fields.text(block, "uri")) and uri.startswith("data:"):
        return parts.media(fields.text(block, "modality") or "image", uri)
    return {key: fields.without_bytes(value) for key, value in block.items()}


def _untyped(block: dict[str, Any]) -> Part:
    """Convert one of Bedrock's or Gemini's blocks, which have no `type` and are recognized by their keys."""
    match block:
        case {"toolUse": dict(use)}:
            return call(use)
        case {"toolResult": dict(source)}:
            return result(source)
        case {"text": str(text)}:
            return parts.signed(parts.reasoning(text) if block.get("thought") else parts.text(text), _signature(block))
        case {"reasoningContent": {"reasoningText": {"text": str()}} | {"redactedContent": str()}}:
            return bedrock_converse.read_part(block)
        case {"image": {"source": dict(source)}} | {"document": {"source": {"bytes": _} as source}} if len(block) == 1:
            part = bedrock_converse.read_part(fields.without_bytes(block))
            is_absent = part["type"] not in ("blob", "uri") or source.get("bytes") == "<replaced>"
            return parts.blob(next(iter(block)), part.get("mime_type"), "") if is_absent else part
    if gemini.camel_case(gemini_part := parts.present(block)).keys() & _GEMINI:
        return gemini.read_parts({"parts": [gemini_part]})[0]
    return {**block, "type": "unknown"}


def _media(kind: str, block: dict[str, Any]) -> Part:
    nested = (block[key] for key in ("source", "image_url", "file", "input_audio") if type(block.get(key)) is dict)
    source = block | next(nested, {})
    mime_type = fields.text(source, "mime_type", "media_type", "mediaType", "mimeType")
    if kind == "input_audio" and (audio_format := fields.text(source, "format")):
        mime_type = f"audio/{audio_format}"
    modalities = (word for word in ("image", "audio", "video") if word in kind or (mime_type or "").startswith(word))
    modality = next(modalities, "document")
    if file_id := fields.text(source, "file_id"):
        return parts.file(modality, file_id)
    data = fields.text(source, "url", "image_url", "file_url", "image", "data", "base64", "file_data", "content") or ""
    return parts.media(modality, data) if ":" in data[:12] else parts.blob(modality, mime_type, data)
