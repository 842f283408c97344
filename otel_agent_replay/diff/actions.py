"""Which steps of a run may have had side effects. A tool's name is no proof that it only reads."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from otel_agent_replay.diff.alignment import Pair
from otel_agent_replay.diff.noise import JsonView

_READING_NAME = re.compile(
    r"(?i)(get|look_?up|search|list|read|fetch|find|check(?!_?(in|out)(\b|_))|query|retrieve|describe|view|calculate"
    r"|think)(?-i:$|[_A-Z-])(?!.*(and|or)_)"
)


@dataclass(slots=True)
class Observed:
    """What a recording shows about its steps, by step index."""

    effects: Collection[int] = ()
    # Tools that were seen to read external data, and to write nothing.
    readers: Collection[int] = ()
    # The thread or task that made each step.
    tasks: Mapping[int, object] = field(default_factory=dict)
    # Connections, checkpoints and libraries' bookkeeping.
    routine: Collection[int] = ()
    # The steps of the other run that this fork has edited.
    edits: Collection[int] = ()


@dataclass(slots=True)
class Actions:
    likely: set[int]
    # Tools that are named like look-ups, where nothing shows what they did.
    possible: set[int]


def is_named_like_a_read(name: str) -> bool:
    return bool(_READING_NAME.match(name))


def classify(run: JsonView, observed: Observed) -> Actions:
    enclosing = set(observed.effects)
    for step in reversed(run["steps"]):
        if step["index"] in enclosing and step["parent"]:
            enclosing.add(step["parent"])
    actions = Actions(set(observed.effects), set())
    for step in run["steps"]:
        index, is_tool = step["index"], step["kind"] == "tool"
        if step["kind"] == "decision" or (is_tool and (index in enclosing or not is_named_like_a_read(step["name"]))):
            actions.likely.add(index)
        elif is_tool and index not in observed.readers:
            actions.possible.add(index)
    return actions


def reordered(pairs: list[Pair], actions: Actions, observed: tuple[Observed, Observed]) -> Iterator[tuple[str, str]]:
    """Yield the names of two actions of one task that changed places. `actions` are those of the first run."""
    latest: dict[object, JsonView] = {}
    for first, second, _ in pairs:
        if first and second and first["index"] in actions.likely and first["kind"] != "decision":
            task = observed[0].tasks.get(first["index"]), observed[1].tasks.get(second["index"])
            if (previous := latest.get(task)) and previous["index"] > second["index"]:
                yield previous["name"], second["name"]
            latest[task] = second
