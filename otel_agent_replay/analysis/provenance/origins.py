"""Follows each value of a step's input back to the place that first held it.

A value moves along the run's links where there is one: from a model's call to the tool, and from the tool's result to
a prompt. Elsewhere the agent's code moved it, and its source is the first place to hold it before the step began.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from otel_agent_replay.analysis import routine
from otel_agent_replay.analysis.provenance import places
from otel_agent_replay.analysis.provenance.links import Links
from otel_agent_replay.analysis.provenance.places import Holder, Place
from otel_agent_replay.diff import search
from otel_agent_replay.diff.search import Index, Path
from otel_agent_replay.model.run import Run, Step
from otel_agent_replay.model.tree import Tree

# What a step's input and its output are called, by its kind.
_SIDES = {
    "model": ("prompt", "response"),
    "tool": ("arguments", "result"),
    "retrieval": ("query", "documents"),
    "db": ("query", "rows"),
    "http": ("request", "response"),
    "human": ("question", "answer"),
}
_END_HOPS = 5


@dataclass(frozen=True)
class Hop:
    """A place that held a value. `step` is None outside the run's steps."""

    step: int | None
    # The step's name, or what the place is, such as "the inbound request".
    name: str
    # Such as "prompt", "result" or "rows".
    side: str
    path: str

    def __str__(self) -> str:
        return self.name if self.step is None else f"step {self.step}, the {self.side} of {self.name}"


@dataclass(frozen=True)
class Origin:
    path: str
    value: Any
    # The places that the value passed through, from the latest to the first. Of a long chain, only its ends.
    chain: list[Hop]
    # The first of them that is a step. If none is, the first of all.
    source: Hop | None
    # The chain starts in a model's response, and that model's prompt does not hold the value.
    is_from_model: bool
    # A value such as `true` or 1 may have a source that cannot be told from a coincidence.
    is_distinctive: bool

    def to_json(self) -> dict[str, Any]:
        step, path = (self.source.step, self.source.path) if self.source else (None, None)
        return {"path": self.path, "value": self.value, "source_step": step, "source_path": path}

    @property
    def summary(self) -> str:
        """Where the value came from, in a few words."""
        if not self.chain:
            return "no earlier prompt or result holds it" if self.is_distinctive else "too common a value to trace"
        first = self.chain[-1]
        if self.is_from_model:
            return f"the model came up with it in step {first.step}"
        return f"from {first}" if self.is_distinctive else f"too common a value to trace beyond {first}"


class Origins:
    """The origins of one run's values. Each place is indexed once, when it is first searched."""

    def __init__(self, run: Run) -> None:
        self._run, self._links, self._tree = run, Links(run), Tree(run.steps)
        self._steps = [step for step in run.steps if step.in_run]
        self._turns = {turn.step.index: turn for turn in self._links.turns}
        self._sides: dict[int, tuple[Place, Place]] = {}
        self._inner: dict[int, Index[Holder]] = {}

    def of_input(self, step: Step, *, from_end: bool = False) -> Iterator[Origin]:
        """Yield the origin of each scalar in a step's input, and of the parts of a text that have their own."""
        holders = [holder for holder in self._input(step).holders() if holder.path[0] == "input"]
        for holder in reversed(holders) if from_end else holders:
            chain = self._chain(holder, holder.value, search.field_name(holder.path))
            yield self._origin(_format_path(holder.path), holder.value, chain)
            if isinstance(holder.value, str) and not (chain and _is_data(chain[-1].place)):
                yield from self._parts_of_text(holder, chain[-1].place if chain else None)

    def _parts_of_text(self, holder: Holder, author: Place | None) -> Iterator[Origin]:
        """Yield the passages that a text quotes, and then the numbers and ids in the rest of it."""
        text, path = holder.value, _format_path(holder.path)
        quotes: list[tuple[int, int, list[Holder]]] = []
        for start, end in search.sentences(text):
            chain = self._chain(holder, text[start:end], "")
            if chain and chain[-1].place is not author:
                is_continued = quotes and quotes[-1][2] == chain and len(text[quotes[-1][1] : start].split()) < 2
                quotes.append((quotes.pop()[0] if is_continued else start, end, chain))
        yield from (self._origin(f"{path}[{start}:{end}]", text[start:end], chain) for start, end, chain in quotes)
        seen = {search.normalize(text)}
        for start, end in search.identifiers(text):
            preceding = bisect_right(quotes, start, key=lambda quote: quote[0])
            is_quoted = preceding and end <= quotes[preceding - 1][1]
            if not is_quoted and (token := search.normalize(text[start:end])) not in seen:
                seen.add(token)
                chain = self._chain(holder, text[start:end], "")
                if chain and (chain[-1].place is not author or _is_reply(chain[-1].place)):
                    yield self._origin(f"{path}[{start}:{end}]", text[start:end], chain)

    def _origin(self, path: str, value: Any, chain: list[Holder]) -> Origin:
        hops = list(map(_hop, chain))
        # An agent's input is only what its first prompt is made from.
        ranks = [(bool(step), bool(step and step.kind != "agent")) for step in (held.place.step for held in chain)]
        source = max(zip(ranks, range(len(hops)), hops, strict=True))[-1] if hops else None
        is_distinctive = search.is_distinctive(value)
        author = chain[-1].place.step if chain and _is_reply(chain[-1].place) else None
        is_from_model = bool(author and is_distinctive and author.fidelity != "missing")
        if len(hops) > 2 * _END_HOPS:
            hops = hops[:_END_HOPS] + hops[-_END_HOPS:]
        return Origin(path, value, hops, source, is_from_model, is_distinctive)

    def _chain(self, holder: Holder, value: Any, name: str) -> list[Holder]:
        chain: list[Holder] = []
        visited = {holder.place}  # A damaged run's links may form a cycle.
        while step := holder.place.step:
            if holder.place.is_output:
                candidates = self._before_output(step, value, name)
            else:
                candidates = self._before_input(step, holder, value, name)
            if (earlier := next((held for held in candidates if held and held.place not in visited), None)) is None:
                break
            visited.add(earlier.place)
            chain.append(holder := earlier)
        return chain

    def _before_output(self, step: Step, value: Any, name: str) -> Iterator[Holder | None]:
        """Yield where a step may have got a value that it returned, the likeliest first."""
        yield self._input(step).index.find(value, name)
        if step.is_chat:
            # A model knows only its prompt. That another step holds the value is a coincidence.
            if (turn := self._turns.get(step.index)) and not turn.has_whole_prompt:
                yield self._first_before(step, self._sources, value, name)
            return
        if step.index not in self._inner:
            self._inner[step.index] = self._index_in_order(list(self._tree.descendants(step.index)))
        yield self._inner[step.index].find(value, name)

    def _before_input(self, step: Step, holder: Holder, value: Any, name: str) -> Iterator[Holder | None]:
        """Yield where a value in a step's input may have come from, the likeliest first."""
        if holder.part:
            for answerer in self._links.steps_behind(holder.part, step):
                yield self._output(answerer).index.find(value, name, is_linked=True)
        requested = None
        if call := self._links.call_by_tool.get(step.index):
            model = self._tree[call.ref.step]
            arguments = [content for content in self._output(model).contents if content[2] is call]
            index = Place(model, True, arguments).index
            if requested := index.find(value, name, is_linked=True):
                requested = requested._replace(place=self._output(model))
            # A tool may start while the response is still streaming. Without an id, the link could be a chance match.
            if _end(model) <= _start(step) or (step.call_id and step.call_id == call.item.get("id")):
                yield requested
        for outer in self._tree.lineage(step.parent):
            if outer.kind != "agent":
                yield self._input(outer).index.find(value, name, is_linked=True)
        if not step.is_chat and (latest := bisect_right(self._chats, _start(step), key=_end)):
            yield self._output(self._chats[latest - 1]).index.find(value, name)
        yield self._first_before(step, self._sources, value, name)
        yield requested
        for outer in self._tree.lineage(step.parent):
            yield self._input(outer).index.find(value, name)
        yield self._outside.find(value, name)
        if not step.is_chat:
            yield self._first_before(step, self._other_inputs, value, name)

    def _first_before(self, step: Step, index: Index[Holder], value: Any, name: str) -> Holder | None:
        first = index.find(value, name)
        return first if first and _time(first.place) < _start(step) else None

    @cached_property
    def _chats(self) -> list[Step]:
        return sorted((step for step in self._steps if step.is_chat), key=_end)

    @cached_property
    def _sources(self) -> Index[Holder]:
        return self._index_in_order(self._steps)

    @cached_property
    def _other_inputs(self) -> Index[Holder]:
        """The inputs other than prompts. They show when the agent's code first used a value, but not its source."""
        steps = (step for step in self._steps if not step.is_chat and not routine.is_routine(step))
        return places.index_of(sorted(map(self._input, steps), key=_time))

    @cached_property
    def _outside(self) -> Index[Holder]:
        return places.index_of(list(places.outside(self._run)))

    def _index_in_order(self, steps: list[Step]) -> Index[Holder]:
        """Index the prompts and the outputs of these steps, in the order in which they came to exist."""
        prompts = [self._input(step) for step in steps if step.is_chat]
        outputs = [self._output(step) for step in steps if not step.setup and (step.is_chat or step.kind != "model")]
        return places.index_of(sorted(prompts + outputs, key=_time))

    def _input(self, step: Step) -> Place:
        return self._sides_of(step)[0]

    def _output(self, step: Step) -> Place:
        return self._sides_of(step)[1]

    def _sides_of(self, step: Step) -> tuple[Place, Place]:
        if step.index not in self._sides:
            turn = self._turns.get(step.index)
            self._sides.setdefault(step.index, places.of_turn(turn) if turn else places.of_step(step))
        return self._sides[step.index]


# A moment is a time, then a step's number for equal or unknown times, then whether it is that step's end.
Moment = tuple[float, int, bool]


def _start(step: Step) -> Moment:
    return step.start_ns, step.index, False


def _end(step: Step) -> Moment:
    if step.outcome == "uncertain":
        return float("inf"), step.index, True
    return step.start_ns and step.start_ns + round(step.seconds * 1e9), step.index, True


def _time(place: Place) -> Moment:
    """Return when a step's place could first be a source. A prompt is one once its step has ended, like a result."""
    assert place.step
    return (*_end(place.step)[:2], place.is_output)


def _is_reply(place: Place) -> bool:
    return bool(place.step and place.step.is_chat and place.is_output)


def _is_data(place: Place) -> bool:
    """Return whether a place holds what the world answered, rather than what a model or the agent's code wrote."""
    return place.is_output and not _is_reply(place)


def _hop(holder: Holder) -> Hop:
    step, path = holder.place.step, _format_path(holder.path)
    if step is None:
        return Hop(None, holder.place.label, "", path)
    side = _SIDES.get(step.kind, ("input", "output"))[holder.place.is_output]
    if holder.part and (role := holder.part.item["role"]) in ("system", "user"):
        side = f"{role} {side}"
    elif holder.part and holder.part.is_a("tool_call_response"):
        side = "tool result in the prompt"
    return Hop(step.index, step.name, side, path)


def _format_path(path: Path) -> str:
    """Return a path as `--set` takes it, such as `output.items[0].price`."""
    return "".join(map(_format_key, path)).removeprefix(".")


def _format_key(key: str | int) -> str:
    is_name = isinstance(key, str) and re.fullmatch(r"[\w-]+", key)
    return f".{key}" if is_name else f"[{json.dumps(key, ensure_ascii=False)}]"
