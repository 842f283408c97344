"""The keys that link one call to another: the ids that a provider gave, or else a digest of the history."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from otel_agent_replay.model.messages import Message, parts_of
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan

_SHORTEST_UNIQUE = 9
_MAX_PARALLEL_CALLS = 32
# Such as `call_0` or `functions.search:2`. A server that numbers its calls gives every conversation the same ids.
_SEQUENTIAL_ID = re.compile(r"\D*\d{0,4}(\D\d{1,4})?")


@dataclass(slots=True)
class JoinKeys:
    # Another span of the same call has one of these.
    same_call: list[str] = field(default_factory=list)
    # A call that continues this one requires one of the keys that this one provides.
    provides: list[str] = field(default_factory=list)
    requires: list[str] = field(default_factory=list)
    # Digests of the conversation up to this call's answer, and up to the answer that it continues.
    history: str = ""
    earlier_history: str = ""
    # Both spans of a streamed call have this.
    stream: str = ""


def join_keys_of(parsed: ParsedSpan, is_lone_call: bool) -> JoinKeys:
    """Return a step's keys.

    A lone call has no span around it to mark the end of a run, so the user's next turn continues it too.
    """
    if parsed.kind == "tool":
        return JoinKeys(same_call=call_keys([parsed.call_id]), requires=call_keys([parsed.call_id]))
    if parsed.kind != "model":
        return JoinKeys()
    prompt, reply = parsed.exchange.prompt, parsed.exchange.reply
    keys = JoinKeys()
    if reply.id:
        keys.same_call.append(f"response:{reply.id}")
        keys.provides.append(f"response:{reply.id}")
    if new_calls := parts_of(reply.messages[:1], "tool_call"):
        keys.history = digest([*prompt.messages, *reply.messages[:1]])
        keys.provides += call_keys(part["id"] for part in new_calls) or [f"history:{keys.history}"]
        keys.same_call += call_keys([new_calls[0]["id"]])
        if "ids" in parsed.omits or ("calls" in parsed.omits and not call_keys([new_calls[0]["id"]])):
            keys.provides.append(_prompt_key(prompt.messages))
    turn = last_model_turn(prompt.messages)
    answered_calls = parts_of(prompt.messages[max(turn, 0) : turn + 1], "tool_call")
    results = parts_of(prompt.messages[turn + 1 :], "tool_call_response")
    if answered_calls or results:
        keys.earlier_history = digest(prompt.messages[: turn + 1])
        if "calls" in parsed.omits:
            results.reverse()  # They may be of many turns, and the last is of the one that is continued.
        # A result's id may be one that the instrumentation made up, so the call's comes first.
        ids = call_keys(part["id"] for part in answered_calls or results)
        keys.requires += ids or ([f"history:{keys.earlier_history}"] if answered_calls else [])
        keys.same_call += [f"after:{key}" for key in ids[:1]]
        if parsed.omits & {"ids", "calls"}:
            keys.requires += _earlier_prompt_keys(prompt.messages, turn, has_calls=bool(answered_calls))
    elif is_lone_call and turn >= 0 and (key := _turn_key(prompt.messages[: turn + 1])):
        keys.earlier_history = digest(prompt.messages[: turn + 1])
        keys.requires.append(key)
    if is_lone_call and not new_calls and reply.messages:
        conversation = [*prompt.messages, reply.messages[0]]
        if key := _turn_key(conversation):
            keys.history = digest(conversation)
            keys.provides.append(key)
    if isinstance(previous := prompt.parameters.get("request.previous_response.id"), str):
        keys.requires.append(f"response:{previous}")
    if parsed.extent in ("request", "stream"):
        keys.stream = f"stream:{prompt.model}:{parsed.exchange.prompt_hash}:{digest(prompt.messages)}"
    return keys


def _prompt_key(messages: list[Message]) -> str:
    """Return a key for a prompt without the model's turns, which an instrumentation may write in two ways."""
    return f"history:sent:{digest(message for message in messages if message['role'] != 'assistant')}"


def _earlier_prompt_keys(messages: list[Message], turn: int, has_calls: bool) -> list[str]:
    """Return a key for each prompt that this one may continue, longest first."""
    ends = [turn + 1] if has_calls else [n for n in range(turn + 1, len(messages)) if messages[n]["role"] == "tool"]
    return [_prompt_key(messages[:end]) for end in reversed(ends[-_MAX_PARALLEL_CALLS:])]


def last_model_turn(messages: list[Message]) -> int:
    """Return the index of the last assistant message, or -1."""
    for position in reversed(range(len(messages))):
        if messages[position]["role"] == "assistant":
            return position
    return -1


def digest(messages: Iterable[Message]) -> str:
    """Hash what stays the same from call to call. The system prompt, reasoning and the model's prose may change."""
    stable_parts = [
        [part.get(key) for key in ("content", "uri", "name", "arguments", "response")]
        for message in messages
        for part in message["parts"]
        if message["role"] not in ("system", "developer", "assistant") or part["type"] == "tool_call"
    ]
    return hashlib.sha256(json.dumps(stable_parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def _turn_key(messages: list[Message]) -> str | None:
    """Return a key for a text answer, which has no id in later prompts: the last call id, and a digest of the rest."""
    for position in reversed(range(len(messages))):
        if ids := call_keys(part["id"] for part in parts_of([messages[position]], "tool_call")):
            return f"turn:{ids[0]}:{digest(messages[position + 1 :])}"
    return None


def call_keys(ids: Iterable[str | None]) -> list[str]:
    """Return a key for each call id that is unlikely to occur in another conversation."""
    return [f"call:{call_id}" for call_id in ids if call_id and _is_unique(call_id)]


def _is_unique(call_id: str) -> bool:
    if len(call_id) < _SHORTEST_UNIQUE or not call_id.isascii():
        return False
    # A random id may happen to have few digits, but then it has letters of both cases all along.
    return not _SEQUENTIAL_ID.fullmatch(call_id) or sum(map(str.isupper, call_id)) > 3
