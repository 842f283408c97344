"""Requests to Gemini's generateContent."""

from typing import Any

from otel_agent_replay.model.messages import Part
from otel_agent_replay.providers import gemini
from otel_agent_replay.providers.parts import present
from otel_agent_replay.providers.requests.draft import Draft

_LEVELS = ("minimal", "low", "medium", "high")
_TOOL_MODES = {"none": {"mode": "NONE"}, "required": {"mode": "ANY"}}


def write(draft: Draft) -> dict[str, Any]:
    for message in draft.messages:  # A function's response holds only JSON, so its media follow the responses.
        results = [part for part in message["parts"] if part["type"] == "tool_call_response"]
        message["parts"] += [part for result in results for part in result["content"] if part["type"] != "text"]
    turns = draft.turns(_part)
    system = [{"text": text} for text in draft.system_texts()]
    body = {
        "contents": [{"role": "model" if role == "assistant" else role, "parts": parts} for role, parts in turns],
        "systemInstruction": {"parts": system} if system else None,
        "generationConfig": _generation_config(draft) or None,
    }
    if functions := draft.functions("parametersJsonSchema", has_strict=False):
        choice = draft.take_tool_choice(_TOOL_MODES, lambda name: {"mode": "ANY", "allowedFunctionNames": [name]})
        body["tools"] = [{"functionDeclarations": functions}]
        body["toolConfig"] = choice and {"functionCallingConfig": choice}
    return present(body)


def _generation_config(draft: Draft) -> dict[str, Any]:
    config = draft.take_as(**gemini.PARAMETERS)
    # The API refuses a level together with a budget.
    level = draft.take("request.reasoning.level", _LEVELS)
    thinking = {"thinkingLevel": level.upper()} if level else draft.take_as(thinkingBudget="reasoning.budget")
    if draft.take("request.reasoning.summary"):
        thinking["includeThoughts"] = True
    output = draft.take_schema()
    optional = {
        "thinkingConfig": thinking or None,
        "responseMimeType": "application/json" if output or draft.take_json_mode() else None,
        "responseJsonSchema": output and output["schema"],
    }
    return config | present(optional)


def _part(part: Part) -> dict[str, Any] | None:
    match part:
        case {"type": "tool_call_response"}:
            texts = "\n".join(item["content"] for item in part["content"] if item["type"] == "text")
            result = part.get("response")
            is_blocks = isinstance(result, list) and any(item["type"] != "text" for item in part["content"])
            response = result if isinstance(result, dict) else {"result": texts if is_blocks else result}
            return {"functionResponse": {"name": part.get("name"), "response": response}}
        case {"type": "uri", "uri": uri}:
            return {"fileData": present({"fileUri": uri, "mimeType": part["mime_type"]})}
        case {"type": "blob", "mime_type": None}:
            return None
    # Results follow their calls by name and order. Vertex AI does not take ids for all models.
    written = gemini.write_part(part | {"id": None})
    return written and written | present({"thoughtSignature": part.get("signature")})
