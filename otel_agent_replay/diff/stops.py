"""Comparison with a fork that stopped. What it did not reach is no difference, and it has no conclusion."""

from collections.abc import Collection

from otel_agent_replay.diff.alignment import Pair
from otel_agent_replay.diff.changes import Change
from otel_agent_replay.diff.noise import JsonView
from otel_agent_replay.diff.prose import Judgement


def has_stopped(run: JsonView) -> bool:
    """Return whether a run is a fork that stopped. In the first format, only its status shows that."""
    return bool(run["forked_from"]) and run["status"] in ("cancelled", "uncertain")


def reached(pairs: list[Pair], stopped: list[bool], routine: list[Collection[int]]) -> list[Pair]:
    """Return the pairs without what a stopped fork did not get to: later steps, and the results of open ones.

    Routine steps do not show how far it got: the checkpoint that it saves as it stops is like the other run's last.
    """
    for side in (side for side in (0, 1) if stopped[side]):
        shared = (place for place, pair in enumerate(pairs) if pair[side] and pair[1 - side])
        last = max((place for place in shared if pairs[place].indexes[side] not in routine[side]), default=-1)
        pairs = [_up_to_stop(pair, side) for place, pair in enumerate(pairs) if pair[side] or place < last]
    return pairs


def _up_to_stop(pair: Pair, side: int) -> Pair:
    step, other = (pair.second, pair.first) if side else (pair.first, pair.second)
    if not (step and other and step["outcome"] in ("cancelled", "uncertain")):
        return pair
    step = step | {name: other[name] for name in ("outcome", "output", "error", "response_model") if name in step}
    return pair._replace(second=step) if side else pair._replace(first=step)


def explain(runs: tuple[JsonView, JsonView], pairs: list[Pair], stopped: list[bool]) -> tuple[Judgement, list[Change]]:
    """Return why the runs cannot be judged, and the request at which each fork stopped."""
    reasons, changes = [], []
    for side in (side for side in (0, 1) if stopped[side]):
        fork, other = runs[side], runs[1 - side]
        stop = fork["stop"] or {"step": None, "reason": "", "expected": {}, "actual": {}}
        reasons.append(
            f"the {('first', 'second')[side]} run stopped" + (f": {stop['reason']}" if stop["reason"] else "")
        )
        change = Change("stopped", "path", (None, None), "end", "the fork", actual=stop["actual"])
        if fork["forked_from"] == other["trace_id"]:
            change.expected = stop["expected"]
            unreached = (pair.first or pair.second for pair in pairs if pair[side] is None)
            if step := next((step for step in unreached if step and step["index"] == stop["step"]), None):
                change.steps, change.kind, change.name = (step["index"], None), step["kind"], step["name"]
        if side == 0:
            change.steps, change.expected, change.actual = change.steps[::-1], change.actual, change.expected
        changes.append(change)
    return Judgement("undecided", "exact", "; ".join(reasons)), changes
