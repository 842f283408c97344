"""Pairs the tool calls in models' replies with their results in later prompts, and with the steps that ran them.

A call that no step ran is a *derived* tool call. It is shown and queried, but has no number and is not replayed.
"""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from otel_agent_replay.model.messages import Message, Part, is_final_tool, parts_of
from otel_agent_replay.model.run import Outcome
from otel_agent_replay.traces.dialects import fields

# What a block of content may have beside the content itself. With any other field, it is a tool's own object.
_BLOCK_FIELDS = {"type", "cache_control", "citations", "annotations"}


@dataclass(slots=True, eq=False)
class ToolCall:
    """A tool call in the reply of the step `model_step`, where it is the `position`th, from 1."""

    model_step: int
    position: int
    id: str | None
    name: str
    arguments: Any
    # The first step whose prompt has the result.
    result_step: int | None = None
    result: Any = None
    # A call without a result may or may not have been run.
    outcome: Outcome = "uncertain"
    # The step that ran it, if a hook saw that.
    step: int | None = None


class FunctionStep(NamedTuple):
    """A step that may have run a model's call: a tool, a retrieval or a question to a person. Its values are plain."""

    number: int
    id: str | None
    name: str
    arguments: Any
    result: Any


class ToolCalls:
    """The tool calls of one run. Add its replies in order, then its prompts in any order, then its function steps."""

    def __init__(self) -> None:
        self.calls: list[ToolCall] = []
        self._by_key: dict[Hashable, list[ToolCall]] = defaultdict(list)

    def derived(self) -> list[ToolCall]:
        return [call for call in self.calls if call.step is None and not is_final_tool(call.name)]

    def add_reply(self, step: int, messages: list[Message]) -> None:
        for position, part in enumerate(parts_of(messages[:1], "tool_call"), 1):
            call = ToolCall(step, position, _id_of(part), _name_of(part), part.get("arguments"))
            self.calls.append(call)
            for key in _keys(part):
                self._by_key[key].append(call)

    def add_prompt(self, step: int, messages: list[Message]) -> None:
        """Take the results out of a prompt.

        Some APIs have no ids, and some servers repeat them. So equal calls are aligned from the latest backwards.
        """
        later_calls: Counter[Hashable] = Counter()
        for call_part, result_part in reversed(_calls_and_results(messages)):
            key = next((key for key in _keys(call_part) if key in self._by_key), None)
            equal_calls = self._by_key.get(key, [])
            later_calls[key] += 1
            place = bisect_left(equal_calls, step, key=lambda call: call.model_step) - later_calls[key]
            if result_part and place >= 0 and step <= ((call := equal_calls[place]).result_step or step):
                call.result_step, call.result = step, _result(result_part)
                call.outcome = "error" if result_part.get("is_error") else "ok"

    def add_steps(self, steps: Iterable[FunctionStep]) -> None:
        """Find the step that ran each call. Its name may differ from the one that the model knows."""
        unpaired = sorted(steps, key=lambda step: step.number)
        self._pair(unpaired, lambda call: call.id, lambda step: [step.id])
        self._pair(unpaired, _signature, lambda step: [_signature(step)])
        self._pair(unpaired, lambda call: call.name, lambda step: [step.name])
        self._pair(unpaired, lambda call: call.name, _string_arguments)  # A dispatcher, such as `run(name, arguments)`.
        self._pair(unpaired, _arguments_key, lambda step: [_arguments_key(step)])
        self._pair(unpaired, _result_key, lambda step: [_result_key(step)])

    def _pair(
        self,
        unpaired: list[FunctionStep],
        key_of: Callable[[ToolCall], Hashable],
        keys_of: Callable[[FunctionStep], Iterable[Hashable]],
    ) -> None:
        """Give each step the latest waiting call that has one of its keys, and remove it from `unpaired`."""
        upcoming = [call for call in self.calls if call.step is None]
        upcoming.sort(key=lambda call: (-call.model_step, call.position))
        waiting: dict[Hashable, list[ToolCall]] = defaultdict(list)
        steps, unpaired[:] = unpaired[:], []
        for step in steps:
            while upcoming and upcoming[-1].model_step < step.number:
                waiting[key_of(upcoming[-1])].append(upcoming.pop())
            candidates = (_pop_unanswered(waiting[key], step.number) for key in keys_of(step) if key)
            if call := next(filter(None, candidates), None):
                call.step = step.number
            else:
                unpaired.append(step)


def _pop_unanswered(stack: list[ToolCall], step: int) -> ToolCall | None:
    while stack:
        if (call := stack.pop()).result_step is None or call.result_step > step:
            return call
    return None


def _calls_and_results(messages: list[Message]) -> list[list[Part]]:
    """Return a prompt's calls in order, each with its result or {}. A result stands in for a call that is not there."""
    pairs: list[list[Part]] = []
    by_id: dict[str | None, list[Part]] = {}
    turn: list[list[Part]] = []
    previous_role = None
    for message in messages:
        if message["role"] == "assistant" and previous_role != "assistant":
            turn = []
        previous_role = message["role"]
        for part in message["parts"]:
            if part["type"] == "tool_call":
                pairs.append(pair := [part, {}])
                turn.append(pair)
                by_id[_id_of(part)] = pair
            elif part["type"] == "tool_call_response":
                if answered := _pop_answered(turn, part) or (_id_of(part) and by_id.get(_id_of(part))):
                    answered[1] = answered[1] or part
                else:  # The server keeps the history.
                    pairs.append([part, part])
    return pairs


def _pop_answered(turn: list[list[Part]], result: Part) -> list[Part] | None:
    """Remove and return the turn's first call that a result's id, name and arguments allow it to answer."""
    for place, (call, _) in enumerate(turn):
        if _id_of(call) and _id_of(result):
            is_answered = _id_of(call) == _id_of(result)
        else:
            has_arguments = "arguments" not in result or _canonical(result["arguments"]) == _canonical(
                call.get("arguments")
            )
            is_answered = has_arguments and result.get("name") in (None, "", call.get("name"))
        if is_answered:
            return turn.pop(place)
    return None


def _result(part: Part) -> Any:
    """Return what a tool returned, without the wrapping that an API asks for."""
    match response := part.get("response"):
        case [{"text": inner, **rest}] | [{"json": inner, **rest}] if rest.keys() <= _BLOCK_FIELDS:
            response = inner
        case {"result": inner, **rest} if not rest:  # Gemini takes only objects.
            response = inner
    return fields.decode_structure(response)


def _id_of(part: Part) -> str | None:
    return fields.text(part, "id")


def _name_of(part: Part) -> str:
    return str(part.get("name") or "tool")


def _keys(call: Part) -> list[Hashable]:
    """Return what may identify a call, the most exact first. A server may repeat an id, and a framework make one up."""
    call_id, signature = _id_of(call), (_name_of(call), _canonical(call.get("arguments")))
    return [(call_id, signature), call_id, signature] if call_id else [signature]


def _canonical(value: Any) -> str:
    return json.dumps(value or {}, sort_keys=True, default=str)


def _signature(call: ToolCall | FunctionStep) -> tuple[str, str]:
    return call.name, _canonical(call.arguments)


def _arguments_key(call: ToolCall | FunctionStep) -> str | None:
    return _canonical(call.arguments) if call.arguments else None


def _result_key(call: ToolCall | FunctionStep) -> str | None:
    return _canonical(fields.decode_structure(call.result)) if call.result else None


def _string_arguments(step: FunctionStep) -> Iterator[str]:
    arguments = step.arguments.values() if isinstance(step.arguments, dict) else ()
    return (argument for argument in arguments if isinstance(argument, str))
