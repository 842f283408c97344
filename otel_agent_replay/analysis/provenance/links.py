"""Links between a run's steps: the call that each tool step answers, and the turn that each prompt continues."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from otel_agent_replay.diff import messages
from otel_agent_replay.diff.arguments import as_received, same_value
from otel_agent_replay.diff.messages import Item
from otel_agent_replay.model import values
from otel_agent_replay.model.loop import Value
from otel_agent_replay.model.messages import Exchange
from otel_agent_replay.model.run import Http, Run, Step
from otel_agent_replay.model.tree import FUNCTION_KINDS
from otel_agent_replay.providers import exchange as exchanges

_ID = re.compile(r"[\w-]{9,}")
# How many of a tool's latest unanswered calls a step is compared with.
_MAX_UNANSWERED_CALLS = 200
# A request's fields that refer to a history which the provider keeps.
_SERVER_SIDE_HISTORY = re.compile(rb'"(previous_response_id|conversation|cachedContent)"\s*:\s*["{]')


@dataclass(eq=False)
class MessagePart:
    """One part of a prompt or of a reply."""

    role: str
    raw: dict[str, object]
    item: Item  # The normalized form of `raw`.
    path: tuple[str | int, ...]  # Its path in the step's JSON.
    # In a reply: the reference to it. For a call, also its reference among the calls, and the steps that ran it.
    ref: Value = field(default=Value(0))
    call_ref: Value | None = None
    tool_steps: list[Step] = field(default_factory=list)
    # In a prompt: its recipe, once that is known, and for a result the call that it answers there.
    recipe: object = None
    answered_call: "MessagePart | None" = None

    @cached_property
    def key(self) -> str:
        return messages.fingerprint(self.item)

    def is_a(self, kind: str, role: str | None = None) -> bool:
        return self.item["type"] == kind and role in (None, self.item["role"])

    def as_message(self, **changes: object) -> dict[str, object]:
        """Return the recipe that gives this part as it was recorded, but for `changes` to its fields."""
        return {"role": self.role, "parts": [self.raw | changes]}


class Turn:
    """A model step, split into message parts and linked to the turns before and after it."""

    def __init__(self, step: Step, exchange: Exchange) -> None:
        self.step, self.tools_hash = step, exchange.tools_hash
        self.tools = exchange.prompt.tools
        self.prompt = [
            MessagePart(message["role"], raw, item, ("input", number, "parts", position))
            for number, message in enumerate(messages.messages_of(exchange.prompt))
            for position, raw in enumerate(message["parts"])
            if (item := messages.normalize_part(message["role"], raw))
        ]
        self.system = [part.key for part in self.prompt if part.item["role"] == "system"]
        self.history = [part for part in self.prompt if part.item["role"] != "system"]
        calls = [part for part in self.history if part.is_a("tool_call")]
        for position, number in messages.pair_results_with_calls([part.item for part in self.history]).items():
            self.history[position].answered_call = calls[number]
        reply_parts = (
            (raw, ("output", number, "parts", position))
            for number, message in enumerate(exchange.reply.messages)
            for position, raw in enumerate(message["parts"])
        )
        self.reply = [
            MessagePart("assistant", raw, item, path, Value(step.index)["parts"][position])
            for position, (raw, path) in enumerate(reply_parts)
            if (item := messages.normalize_part("assistant", raw))
        ]
        self.calls = [part for part in self.reply if part.is_a("tool_call")]
        for number, part in enumerate(self.calls):
            part.call_ref = Value(step.index)["calls"][number]
        self.previous: Turn | None = None
        self.successors: list[Turn] = []
        # Where in `history` the previous turn's reply starts.
        self.reply_start = 0

    @cached_property
    def keys(self) -> list[str]:
        return [part.key for part in self.history]

    @property
    def new_parts(self) -> list[MessagePart]:
        """The end of the prompt, from the previous turn's reply on."""
        return self.history[self.reply_start :]

    @cached_property
    def has_whole_prompt(self) -> bool:
        """Whether the recording has all that the model saw. The provider may keep the history, or content be lost."""
        if isinstance(self.step.payload, Http) and _SERVER_SIDE_HISTORY.search(self.step.payload.body):
            return False
        has_lone_result = any(part.is_a("tool_call_response") and not part.answered_call for part in self.history)
        return bool(self.history) and not has_lone_result and self.step.fidelity != "missing"

    def count_unpaired(self) -> int:
        """Count the calls without a result and the results without a call. Providers reject both."""
        answered = {part.answered_call for part in self.history if part.answered_call}
        calls = sum(part.is_a("tool_call") and part not in answered for part in self.history)
        return calls + sum(part.is_a("tool_call_response") and not part.answered_call for part in self.history)


class Links:
    def __init__(self, run: Run) -> None:
        self.turns: list[Turn] = []
        self.call_by_tool: dict[int, MessagePart] = {}
        # By a call's id, and by a part's key.
        self.reply_parts: defaultdict[str, list[tuple[Turn, MessagePart]]] = defaultdict(list)
        self._by_history: defaultdict[int, list[Turn]] = defaultdict(list)
        self._by_name: defaultdict[str, list[MessagePart]] = defaultdict(list)
        self._steps = {step.index: step for step in run.steps}
        for step in run.steps:
            if step.kind == "model" and (exchange := exchanges.read(step)):
                self._add(Turn(step, exchange))
            elif step.kind in FUNCTION_KINDS and (call := self._call_of(step)):
                self.call_by_tool[step.index] = call
                call.tool_steps.append(step)

    def reply_part(self, part: MessagePart, before: int) -> MessagePart | None:
        """Return the part of a reply before this step that a part of a prompt repeats, by its id or its content."""
        known = self.reply_parts.get(part.item.get("id", "")) or self.reply_parts.get(part.key, [])
        earlier = known[: bisect_left(known, before, key=lambda entry: entry[0].step.index)]
        # An id that several replies share identifies nothing.
        return next((origin for _, origin in reversed(earlier) if origin.key == part.key or len(earlier) == 1), None)

    def steps_behind(self, part: MessagePart, prompted: Step) -> Iterator[Step]:
        """Yield the steps behind a part of a prompt: the model that made a call, or the tools that ran it."""
        if part.is_a("tool_call_response"):
            call = self.reply_part(part.answered_call or part, prompted.index)
            yield from (tool for tool in reversed(call.tool_steps if call else []) if tool.index < prompted.index)
        # Only by its id, since equal texts may be in many replies.
        elif part.item["role"] == "assistant" and "id" in part.item and (made := self.reply_part(part, prompted.index)):
            yield self._steps[made.ref.step]

    def _add(self, turn: Turn) -> None:
        hashes = [0]
        for key in turn.keys:
            hashes.append(hash((hashes[-1], key)))
        candidates = [link for link in (self._previous_by_reply(turn), self._previous_by_prefix(turn, hashes)) if link]
        if candidates:
            turn.previous, turn.reply_start = max(candidates, key=lambda link: link[1])
            turn.previous.successors.append(turn)
        self.turns.append(turn)
        self._by_history[hashes[-1]].append(turn)
        for part in turn.reply:
            for name in filter(None, (part.key, part.item.get("id"))):
                self.reply_parts[name].append((turn, part))
        for call in turn.calls:
            self._by_name[call.item["name"]].append(call)

    def _call_of(self, step: Step) -> MessagePart | None:
        """Return the call that a tool step answers: by id, else by arguments, else by name in the last reply."""
        if step.call_id and (known := self.reply_parts.get(step.call_id)):
            # Some providers give every call of a reply the same id.
            calls = [part for turn, part in known if turn is known[-1][0] and part.call_ref]
            if len(calls) == 1:
                return calls[0]
        received = messages.normalize_arguments(values.plain(step.function.input))
        named = self._by_name[step.name]
        named[:] = [call for call in named if not call.tool_steps or call.tool_steps[-1].outcome != "ok"]
        unanswered = sorted(named[-_MAX_UNANSWERED_CALLS:], key=lambda call: -call.ref.step)
        matching = (call for call in unanswered if same_value(as_received(call.item["arguments"], received), received))
        latest = (call for call in unanswered if call.ref.step == self.turns[-1].step.index and not call.tool_steps)
        return next(matching, None) or next(latest, None)

    def _previous_by_reply(self, turn: Turn) -> tuple[Turn, int] | None:
        """Return the turn whose reply this prompt repeats last, and the position where that reply starts."""
        for position in reversed(range(len(turn.history))):
            part = turn.history[position]
            by_id = self.reply_parts.get(part.item.get("id", ""), []) or self._cited_by_id(part)
            known = by_id or self.reply_parts.get(part.key, [])
            if not known:
                continue
            keys = set(turn.keys[:position])
            # Among turns that share as many parts with this prompt, prefer the one with the fewest other parts.
            overlap = {other: len(keys & set(other.keys)) - len(set(other.keys) - keys) / 1000 for other, _ in known}
            previous = max(reversed(overlap), key=overlap.__getitem__)
            if by_id or overlap[previous] > 0 or (part.is_a("tool_call") and previous.system == turn.system):
                return previous, _start_of_reply(turn.history, position, previous)
        return None

    def _cited_by_id(self, part: MessagePart) -> list[tuple[Turn, MessagePart]]:
        """Return the calls whose id a text mentions, as when a framework describes them in prose."""
        words = _ID.findall(str(part.item["content"])) if part.is_a("text") and part.item["role"] != "user" else []
        return next(filter(None, map(self.reply_parts.get, words)), [])

    def _previous_by_prefix(self, turn: Turn, hashes: list[int]) -> tuple[Turn, int] | None:
        """Return the turn whose whole prompt this one starts with, which finds it even if its reply was changed."""
        for position in reversed(range(1, len(turn.history))):
            # A framework may describe calls and results in prose, under roles of its own.
            if turn.history[position].item["role"] != "user" and turn.history[position - 1].item["role"] != "assistant":
                earlier = self._by_history.get(hashes[position], [])
                if same := [other for other in earlier if other.reply and other.system == turn.system]:
                    return same[-1], position
        return None


def _start_of_reply(history: list[MessagePart], position: int, previous: Turn) -> int:
    """Return where a reply starts in `history`, given the position of any of its parts or of their results."""
    while position and history[position].item["role"] == history[position - 1].item["role"] == "tool":
        position -= 1
    if history[position].item["role"] == "tool" and not history[position].answered_call:
        return position
    reply_ids = {part.item.get("id") for part in previous.calls} - {None}
    history_ids = {part.item.get("id") for part in previous.history} - {None}
    last_history_key = previous.keys[-1:]
    while position and [history[position - 1].key] != last_history_key:
        item = history[position - 1].item
        # Some frameworks put each result straight after its call.
        is_of_reply = item.get("id") in reply_ids - history_ids
        if not is_of_reply and (item["role"] != "assistant" or item.get("id") in history_ids - reply_ids):
            break
        position -= 1
    return position
