"""Restores what an instrumentation is known to leave out, from the other calls of the run.

A prompt repeats the answer before it, so each fills in the other. Nothing that was recorded is changed, and what cannot
be restored is missing.
"""

from collections import Counter
from typing import NamedTuple

from otel_agent_replay.model.messages import Message, Part, parts_of
from otel_agent_replay.traces.dialects import missing_content
from otel_agent_replay.traces.rebuild.keys import last_model_turn
from otel_agent_replay.traces.rebuild.nodes import Node


class _Call(NamedTuple):
    """A tool call, with the message that made it and its position there."""

    message: Message
    position: int
    part: Part


def restore(nodes: list[Node]) -> None:
    models = [node for node in nodes if node.parsed.kind == "model"]
    if not any(node.parsed.omits for node in models):
        return
    calls = [call for node in models for call in _calls_in(node.parsed.exchange.reply.messages[:1])]
    counts = Counter(call.part["id"] for call in calls)
    by_id = {call.part["id"]: call for call in calls if call.part["id"] and counts[call.part["id"]] == 1}
    for node in models:
        if "calls" in node.parsed.omits and not _restore_calls(node, by_id):
            node.parsed.missing.setdefault("input", "tool_use")
        if node.follows and node.follows.parsed.omits and not node.parsed.missing.get("input"):
            _complete_answer(node.follows, node.parsed.exchange.prompt.messages)


def _calls_in(messages: list[Message]) -> list[_Call]:
    return [_Call(message, n, part) for message in messages for n, part in enumerate(parts_of([message], "tool_call"))]


def _sources(node: Node, by_id: dict[str, _Call]) -> list[_Call | None]:
    """Return the call that each result in a prompt answers: by its order in the conversation, or else by its id."""
    results = parts_of(node.parsed.exchange.prompt.messages, "tool_call_response")
    earlier = node.follows.parsed.exchange if node.follows else None
    known = _calls_in([*earlier.prompt.messages, *earlier.reply.messages[:1]]) if earlier else []
    pairs = zip(results, known, strict=False)
    if len(results) == len(known) and all(result["id"] in (None, call.part["id"]) for result, call in pairs):
        return list(known)
    return [by_id.get(result["id"]) for result in results]


def _restore_calls(node: Node, by_id: dict[str, _Call]) -> bool:
    """Put the model's calls back before the results that lack them. Return False if one is unknown."""
    prompt, sources = node.parsed.exchange.prompt, iter(_sources(node, by_id))
    messages: list[Message] = []
    # Each turn that gets calls, with those calls.
    turns: list[tuple[Message, list[_Call]]] = []
    unanswered = 0
    for message in prompt.messages:
        if message["role"] == "assistant":
            unanswered = len(parts_of([message], "tool_call"))
        for _, source in zip(parts_of([message], "tool_call_response"), sources, strict=False):
            if unanswered:
                unanswered -= 1
                continue
            if source is None or missing_content.missing_cause(source.part):
                return False
            if not turns or turns[-1][1][0].message is not source.message:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "parts": []})
                turns.append((messages[-1], []))
            turns[-1][1].append(source)
        messages.append(message)
    for turn, calls in turns:
        # A result that was sent twice is still one call.
        ordered = {call.position: dict(call.part) for call in sorted(calls, key=lambda call: call.position)}
        turn["parts"] += ordered.values()
    prompt.messages = messages
    return True


def _complete_answer(earlier: Node, messages: list[Message]) -> None:
    """Fill in an answer's ids, text and lost calls from the prompt that repeats it, if the two agree."""
    parsed, position = earlier.parsed, last_model_turn(messages)
    if position < 0 or not parsed.exchange.reply.messages:
        return
    answer, turn = parsed.exchange.reply.messages[0], messages[position]
    asked, repeated = (parts_of([message], "tool_call") for message in (answer, turn))
    is_abridged = parsed.missing.get("output") == "tool_use"
    fits = len(asked) == len(repeated) or (is_abridged and len(asked) < len(repeated))
    if not (asked and fits and all(map(_is_same_call, asked, repeated))):
        return
    for call, repeat in zip(asked, repeated, strict=False):
        call.setdefault("arguments", repeat.get("arguments"))
        call["id"] = repeat["id"] = repeat["id"] or call["id"]
    answer["parts"] += map(dict, repeated[len(asked) :])
    if "text" in parsed.omits and all(part["type"] == "tool_call" for part in answer["parts"]):
        answer["parts"][:0] = [dict(part) for part in turn["parts"] if part["type"] != "tool_call"]
    if is_abridged:
        del parsed.missing["output"]


def _is_same_call(call: Part, repeat: Part) -> bool:
    # OpenAI's Responses API has an id for the item, beside the call's own.
    ids = {part["id"] for part in (call, repeat) if part["id"] and not str(part["id"]).startswith("fc_")}
    has_same_arguments = "arguments" in repeat and call.get("arguments", repeat["arguments"]) == repeat["arguments"]
    return len(ids) < 2 and call["name"] == repeat["name"] and has_same_arguments
