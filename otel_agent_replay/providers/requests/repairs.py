"""Repairs the body of a request that a provider would refuse because of a fork's changes.

Each function changes the body in place, and yields a description of each thing that the request then lacks.
"""

from collections.abc import Callable, Iterator
from typing import Any

from otel_agent_replay.providers import openai_chat
from otel_agent_replay.providers.requests import models

# Google's documented stand-in, for a call that no Gemini model has signed.
_NO_SIGNATURE = "skip_thought_signature_validator"
# How the id of a reasoning item starts if otr made it from the response's id. The provider would not find the item.
_MADE_UP_REASONING = ("rs_resp_", "rs_otr_")
_UNSIGNED_CALL = "the thought signature of an earlier tool call, which has none"


def for_model(api: str, body: dict[str, Any], model: str) -> Iterator[str]:
    """Adapt settings that were meant for another model."""
    refused = []
    effort = body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
    if models.has_fixed_sampling(model) and effort != "none":
        refused += ["temperature", "top_p", "topP", "top_k", "frequency_penalty", "presence_penalty"]
    if models.has_no_reasoning(model):
        refused += ["reasoning_effort", "reasoning"]
        if "reasoning.encrypted_content" in (body.get("include") or ()):
            body["include"].remove("reasoning.encrypted_content")
    if api == "openai_chat" and models.is_openai_reasoner(model) and "max_tokens" in body:
        body["max_completion_tokens"] = body.pop("max_tokens")
    for settings in (body, body.get("inferenceConfig") or {}):
        for name in refused:
            if settings.pop(name, None) is not None:
                yield f"the setting {name}, which {model} does not take"


def for_history(api: str, body: dict[str, Any], model: str) -> Iterator[str]:
    """Adapt a history that lacks signatures, because it was edited, converted from a trace, or is another model's."""
    if api == "gemini" and models.checks_signatures(model):
        for content in _current_turn(body["contents"], "parts", lambda part: "text" in part):
            calls = [part for part in content["parts"] if part.keys() & {"functionCall", "function_call"}]
            if calls and not (calls[0].get("thoughtSignature") or calls[0].get("thought_signature")):
                calls[0]["thoughtSignature"] = _NO_SIGNATURE
                yield _UNSIGNED_CALL
    elif api == "openai_chat" and models.checks_signatures(model):
        for message in _current_turn(body["messages"], "content", lambda _: True):
            if (calls := message.get("tool_calls")) and not openai_chat.thought_signature(calls[0]):
                calls[0] |= openai_chat.signature_field(_NO_SIGNATURE)
                yield _UNSIGNED_CALL
    elif api == "openai_responses" and isinstance(items := body.get("input"), list):
        body["input"] = [item for item in items if not str(item.get("id")).startswith(_MADE_UP_REASONING)]
        if len(body["input"]) < len(items):
            yield "the model's earlier reasoning"
    elif api in ("anthropic_messages", "bedrock_converse"):
        yield from _repair_thinking(body)


def _repair_thinking(body: dict[str, Any]) -> Iterator[str]:
    for message in body["messages"]:
        if isinstance(content := message["content"], list) and any(map(_is_unsigned_thinking, content)):
            message["content"] = [block for block in content if not _is_unsigned_thinking(block)]
            yield "the model's earlier reasoning"
    settings = body.get("additionalModelRequestFields") or body
    turn = _current_turn(body["messages"], "content", lambda block: not block.keys() & {"tool_use_id", "toolResult"})
    # With a fixed budget, a turn that is under way must have begun with thinking.
    if turn and (settings.get("thinking") or {}).get("type") == "enabled" and not _starts_with_thinking(turn[0]):
        del settings["thinking"]
        yield "thinking, since the earlier tool call has no signed reasoning"


def _is_unsigned_thinking(block: dict[str, Any]) -> bool:
    match block:
        case ({"type": "thinking"} as thinking) | {"reasoningContent": {"reasoningText": dict(thinking)}}:
            return not thinking.get("signature")
    return False


def _starts_with_thinking(message: dict[str, Any]) -> bool:
    match message["content"]:
        case [{"type": "thinking" | "redacted_thinking"} | {"reasoningContent": _}, *_]:
            return True
    return False


def _current_turn(messages: list[Any], field: str, is_input: Callable[[Any], bool]) -> list[Any]:
    """Return the messages since the user's last input. A message of tool results is not one."""
    for position in range(len(messages) - 1, -1, -1):
        content = messages[position].get(field)
        if messages[position].get("role", "user") == "user" and (
            isinstance(content, str) or any(map(is_input, content))
        ):
            return messages[position + 1 :]
    return messages
