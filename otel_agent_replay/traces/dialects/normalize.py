"""Converts messages and tool definitions from any instrumentation's shape to that of the GenAI conventions."""

from typing import Any

from otel_agent_replay.model.messages import Message, Part
from otel_agent_replay.providers import parts
from otel_agent_replay.traces.dialects import blocks, fields

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "aimessagechunk": "assistant", "function": "tool"}
_ROLES |= {"tool-call": "assistant", "tool-response": "user"}  # smolagents' own roles, as it sends them.
_FINISH_REASONS = {
    **dict.fromkeys(("end_turn", "stop_sequence", "completed"), "stop"),
    **dict.fromkeys(("tool_calls", "tool_use", "function_call"), "tool_call"),
    **dict.fromkeys(("max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("safety", "refusal", "content_filtered"), "content_filter"),
}
_LANGCHAIN_SIGNATURES = "__gemini_function_call_thought_signatures__"
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")


def messages(value: Any) -> list[Message]:
    """Return a prompt's messages. The items of one model turn become one message, as in a reply."""
    normalized: list[Message] = []
    for current in map(message, parts.as_list(value)):
        calls_tool = bool(current["parts"]) and current["parts"][0]["type"] == "tool_call"
        if normalized and calls_tool and current["role"] == normalized[-1]["role"] == "assistant":
            normalized[-1]["parts"] += current["parts"]
        else:
            normalized.append(current)
    return normalized


def answers(value: Any, reason: Any = None) -> list[Message]:
    """Return a reply's messages, one for each choice. `reason` is the finish reason for those that have none."""
    choices: list[Message] = []
    for source in parts.as_list(value):
        own_reason = fields.text(source, "finish_reason") if isinstance(source, dict) else None
        new_parts = message(source, "assistant")["parts"]
        # An item with no finish reason continues the last choice, unless it is text that follows text.
        last_parts = choices[-1]["parts"] if choices else []
        is_second_text = last_parts and new_parts and last_parts[-1]["type"] == new_parts[0]["type"] == "text"
        if choices and not own_reason and not is_second_text:
            new_parts = choices.pop()["parts"] + new_parts
        choices.append(_answer(new_parts, own_reason or reason))
    return choices


def message(source: Any, role: str = "user") -> Message:
    """Return one message. `role` is the default for a source that has none."""
    if not isinstance(source, dict):
        return parts.message(role, blocks.read(source))
    source = unwrap_langchain(source)
    kind = fields.text(source, "type")
    if "role" not in source and kind in ("function_call", "function_call_output", "reasoning"):
        return parts.message("assistant", blocks.read(source))
    role = (fields.text(source, "role") or kind or role).lower()
    role = _ROLES.get(role, role)
    if role == "user" and fields.text(source, "tool_call_id"):
        role = "tool"
    if "parts" in source:
        message_parts = blocks.read(source["parts"])
        if (
            role == "tool"
            and all(part["type"] == "text" for part in message_parts)
            and (message_parts or "tool_call_id" in source)
        ):
            message_parts = [blocks.result(source | {"content": source["parts"] or ""})]
    elif role == "tool" and not (message_parts := _results_in(source.get("content"))):
        message_parts = [blocks.result(source)]
    elif role != "tool":
        message_parts = blocks.read(source.get("content"))
    call_ids = {part["id"] for part in message_parts if part["type"] == "tool_call"} - {None}
    signatures = fields.mapping(fields.mapping(source.get("additional_kwargs")).get(_LANGCHAIN_SIGNATURES))
    unsigned = map(blocks.call, fields.objects(fields.decode_structure(source.get("tool_calls"))))
    calls = (parts.signed(call, fields.text(signatures, str(call["id"]))) for call in unsigned)
    normalized = parts.message(role, [*message_parts, *(call for call in calls if call["id"] not in call_ids)])
    if normalized["role"] != "tool" and (name := fields.text(source, "name")):
        normalized["name"] = name
    return normalized


def unwrap_langchain(source: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of an object that LangChain serialized, in either of its two formats."""
    match source:
        # JavaScript, and older versions, show a message's type only by its class.
        case {"lc": _, "id": [*_, str(name)], "kwargs": dict(inner)} if "Message" in name:
            return {"type": name.partition("Message")[0].lower(), **inner}
        case {"lc": _, "kwargs": dict(inner)} | {"type": str(), "data": {"content": _} as inner}:
            return dict(inner)
    return source


def tools(value: Any) -> list[dict[str, Any]]:
    definitions = []
    for tool in map(fields.mapping, parts.as_list(value)):
        tool = fields.mapping(tool.get("function") or tool.get("toolSpec")) or tool
        if declared := fields.objects(fields.first(tool, "function_declarations", "functionDeclarations")):
            definitions += tools(declared)
        elif tool.get("type") not in (None, "function", "custom"):
            definitions.append({"name": tool["type"], **tool})
        elif name := fields.text(tool, "name"):
            schema = fields.mapping(fields.first(tool, *_SCHEMA_KEYS))
            description = fields.text(tool, "description")
            definitions.append(parts.function(name, description, schema.get("json", schema) or None))
    return definitions


def _answer(message_parts: list[Part], reason: Any) -> Message:
    if not reason or not isinstance(reason, str):
        return {"role": "assistant", "parts": message_parts}
    return parts.answer(message_parts, reason.lower().replace("-", "_").removeprefix("finishreason."), _FINISH_REASONS)


def _results_in(content: Any) -> list[Part]:
    kinds = ("tool-result", "tool_result", "tool_call_response")
    results = [block for block in fields.objects(content) if "toolResult" in block or block.get("type") in kinds]
    return blocks.read(results)
