"""The fast path for spans in the current GenAI conventions, which nearly every span takes at ingest.

It parses only the end of a prompt, and declines any span that `rebuild` might read differently.
"""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from otel_agent_replay.model.errors import UNREADABLE
from otel_agent_replay.model.messages import SYSTEM_ROLES, Exchange, Message, Prompt, Reply, parts_of
from otel_agent_replay.traces.dialects import blocks, fields, missing_content
from otel_agent_replay.traces.rebuild.keys import call_keys, last_model_turn

_LAST_TURN = '{"role":"assistant"'
_SLOW_PATH_KEYS = (
    "gen_ai.system_instructions_ref",
    "gen_ai.request.previous_response.id",
    *missing_content.REDACTION_REPORT_KEYS,
)
_ROLES = ("system", "developer", "user", "assistant", "tool")
_TEXT_REASONS = (None, "stop", "end_turn", "completed", "length", "STOP")
# An agent sends the same tool definitions with every call.
_are_truncated = lru_cache(maxsize=32)(fields.is_truncated)


@dataclass(slots=True)
class ModelCallSummary:
    output_text: str | None
    prompt_hash: str | None
    call_ids: list[str]
    answered_call_ids: list[str]


def model_call(attributes: dict[str, Any]) -> ModelCallSummary | None:
    """Summarize a model call from its span's attributes, or return None if it needs the full parser."""
    try:
        prompt, system = attributes["gen_ai.input.messages"], attributes.get("gen_ai.system_instructions")
        answers, recent = json.loads(attributes["gen_ai.output.messages"]), _parse_from_last_turn(prompt)
        if len(answers) != 1 or not recent or not all(map(_is_plain, answers + recent)):
            return None
        definitions = attributes.get("gen_ai.tool.definitions", "[]")
        if not attributes.keys().isdisjoint(_SLOW_PATH_KEYS) or _are_truncated(definitions):
            return None
        turn = last_model_turn(recent)
        call_ids = [part["id"] for part in parts_of(answers, "tool_call")]
        answered_call_ids = [part["id"] for part in parts_of(recent[turn + 1 :], "tool_call_response")]
        previous_call_ids = [part["id"] for part in parts_of(recent[max(turn, 0) :], "tool_call")]
        if not call_ids and answers[0].get("finish_reason") not in _TEXT_REASONS:  # Its text may hold the calls.
            return None
        all_ids = call_ids + answered_call_ids
        if len(call_keys(all_ids)) < len(all_ids) or set(previous_call_ids) != set(answered_call_ids):
            return None
        system_messages = "[]"
        if '"system"' in prompt or '"developer"' in prompt:
            system_messages = json.dumps([message for message in json.loads(prompt) if message["role"] in SYSTEM_ROLES])
        return ModelCallSummary(
            output_text(answers), _prompt_hash(system, system_messages), call_ids, answered_call_ids
        )
    except UNREADABLE:
        return None


def is_whole_tool_call(attributes: dict[str, Any]) -> bool:
    """Return whether a tool's span has its arguments and its result, neither truncated nor withheld."""
    arguments, result = attributes.get("gen_ai.tool.call.arguments"), attributes.get("gen_ai.tool.call.result")
    if not isinstance(arguments, str) or not isinstance(result, str):
        return False
    named_arguments = fields.mapping(arguments)
    if not (named_arguments or arguments == "{}") or fields.is_truncated(result):
        return False
    is_reported = not attributes.keys().isdisjoint(missing_content.REDACTION_REPORT_KEYS)
    sides = (named_arguments, fields.decode_structure(result))
    return not is_reported and not any(map(missing_content.withheld_cause, sides))


def output_text(messages: list[Message]) -> str | None:
    """Return the text parts of a reply, one a line, or None if it has none."""
    texts = [part["content"] for part in parts_of(messages, "text") if not missing_content.missing_cause(part)]
    return "\n".join(texts) if texts else None


def _parse_from_last_turn(prompt: str) -> Any:
    """Parse a prompt from the model's last turn on. Success also proves that it was not truncated."""
    start = prompt.rfind(_LAST_TURN)
    return json.loads(prompt if start < 0 else f"[{prompt[start:]}")


def _is_plain(message: Message) -> bool:
    """Return whether a message is complete and needs no normalizing."""
    if message["role"] not in _ROLES or not message["parts"] or "tool_calls" in message or "tool_call_id" in message:
        return False
    for part in message["parts"]:
        kind = part["type"]
        if kind not in ("text", "tool_call", "tool_call_response") or missing_content.missing_cause(part):
            return False
        if kind == "text" and (not fields.text(part, "content") or message["role"] == "tool"):
            return False
        if kind == "tool_call" and not isinstance(part["arguments"], dict):
            return False
    return True


@lru_cache(maxsize=32)
def _prompt_hash(instructions: str | None, messages: str) -> str | None:
    """Hash a system prompt. Raise unless both arguments are complete and in the conventions' shape."""
    prompt = Prompt(None, json.loads(messages), blocks.read(json.loads(instructions or "[]")))
    if not all(map(_is_plain, prompt.messages)) or any(map(missing_content.missing_cause, prompt.system_instructions)):
        raise ValueError("content is absent")
    return Exchange("", "", prompt, Reply()).prompt_hash
