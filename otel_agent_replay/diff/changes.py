"""A change between two runs, and which of several to show first."""

from dataclasses import dataclass, field
from typing import Any, Literal

from otel_agent_replay.diff.noise import JsonView

# What a change affects, from least to most significant.
Bearing = Literal["order", "path", "conclusion"]


@dataclass(slots=True)
class Change:
    change: Literal["added", "dropped", "moved", "changed", "stopped"]
    bears_on: Bearing
    # The step's index in each run. Both are None for a change in how the runs ended.
    steps: tuple[int | None, int | None]
    kind: str
    name: str
    expected: dict[str, Any] = field(default_factory=dict)
    actual: dict[str, Any] = field(default_factory=dict)
    messages: list[dict[str, Any]] = field(default_factory=list)
    # A connection, a checkpoint or a library's bookkeeping.
    is_routine: bool = False

    @property
    def is_other_call(self) -> bool:
        return any(path.startswith("input") for path in self.expected | self.actual)


def first_difference(
    changes: list[Change], runs: tuple[JsonView, JsonView], edited: set[tuple[int | None, int | None]]
) -> Change | None:
    """Return the first change that is a cause. A step that only passes on what happened inside it is an echo."""
    changes = [change for change in changes if not change.is_routine]
    causes = [change.steps for change in changes if change.steps in edited or change.kind == "model"]
    enclosing: tuple[set[int | None], set[int | None]] = set(), set()
    for side, run in enumerate(runs):
        inner = {steps[side] for steps in causes}
        for step in reversed(run["steps"]):
            if step["parent"] and (step["index"] in inner or step["index"] in enclosing[side]):
                enclosing[side].add(step["parent"])

    def rank(change: Change) -> tuple[bool, ...]:
        encloses_cause = change.steps[0] in enclosing[0] or change.steps[1] in enclosing[1]
        is_echo = change.change == "changed" and (
            change.kind == "agent" or (encloses_cause and not change.is_other_call)
        )
        return is_echo and change.steps not in edited, change.bears_on == "order"

    return min(changes, key=rank, default=None)
