"""Requests to Amazon Bedrock's Converse."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

from otel_agent_replay.model.messages import Part, parts_of
from otel_agent_replay.providers import bedrock_converse
from otel_agent_replay.providers.parts import present
from otel_agent_replay.providers.requests import anthropic_messages, media, models
from otel_agent_replay.providers.requests.draft import Draft

_FORMATS = {
    **{mime_type: name for name, mime_type in bedrock_converse.DOCUMENT_TYPES.items()},
    **{mime_type: mime_type.removeprefix("image/") for mime_type in media.IMAGE_TYPES},
    **{f"video/{name}": name for name in "mkv mov mp4 webm flv mpeg mpg wmv three_gp".split()},
    **{f"audio/{name}": name for name in "mp3 opus wav aac flac mp4 ogg m4a mpeg webm".split()},
}


def write(draft: Draft) -> dict[str, Any]:
    inference = draft.take_as(
        maxTokens="max_tokens", temperature="temperature", topP="top_p", stopSequences="stop_sequences"
    )
    model_fields = {}
    if models.family(draft.model) == "claude" or draft.model.startswith("arn:"):  # An ARN may not name its model.
        model_fields = present({"thinking": anthropic_messages.thinking_config(draft)}) | draft.take_as(top_k="top_k")
    if "budget_tokens" in model_fields.get("thinking", {}):
        inference.setdefault("maxTokens", anthropic_messages.default_max_tokens(model_fields["thinking"]))
    output = {
        "effort": draft.take("request.reasoning.level", anthropic_messages.EFFORTS),
        "textFormat": _text_format(draft),
    }
    turns = draft.turns(partial(_block, draft, count(1)))
    optional = {
        "system": [{"text": text} for text in draft.system_texts()],
        "inferenceConfig": inference,
        "toolConfig": _tool_config(draft),
        "additionalModelRequestFields": model_fields,
        "outputConfig": present(output),
    }
    messages = [{"role": role, "content": blocks} for role, blocks in turns]
    return {"messages": messages, **{name: value for name, value in optional.items() if value}}


def _text_format(draft: Draft) -> dict[str, Any] | None:
    if (output := draft.take_schema()) is None:
        return None
    labels = present({key: output.get(key) for key in ("name", "description")})
    return {"type": "json_schema", "structure": {"jsonSchema": {"schema": json.dumps(output["schema"]), **labels}}}


def _tool_config(draft: Draft) -> dict[str, Any] | None:
    # The API refuses a history with tool calls unless the request defines some tool.
    called = dict.fromkeys(call["name"] for call in parts_of(draft.messages, "tool_call"))
    functions = draft.functions("inputSchema") or [{"name": name, "inputSchema": {"type": "object"}} for name in called]
    if not functions:
        return None
    tools = [{"toolSpec": function | {"inputSchema": {"json": function["inputSchema"]}}} for function in functions]
    choice = draft.take_tool_choice({"required": {"any": {}}}, lambda name: {"tool": {"name": name}})
    return present({"tools": tools, "toolChoice": choice})


def _block(draft: Draft, document_numbers: Iterator[int], part: Part) -> dict[str, Any] | None:
    match part["type"]:
        case "reasoning" if not part.get("signature"):
            return None
        case "tool_call_response":
            content = draft.blocks(part["content"], partial(_block, draft, document_numbers))
            status = {"status": "error"} if part.get("is_error") else {}
            return {"toolResult": {"toolUseId": part["id"], "content": content, **status}}
        case "blob" | "uri" if part["mime_type"] in _FORMATS and part.get("uri", "s3://").startswith("s3://"):
            source = {"s3Location": {"uri": part["uri"]}} if "uri" in part else {"bytes": part["content"]}
            name = {"name": f"document {next(document_numbers)}"} if part["modality"] == "document" else {}
            return {part["modality"]: {"format": _FORMATS[part["mime_type"]], "source": source, **name}}
    return bedrock_converse.write_block(part)
