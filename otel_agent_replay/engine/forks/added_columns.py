"""Finds the recorded rows of a query that now lists other columns, so that a stub need give only the new ones."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from otel_agent_replay.diff import calls
from otel_agent_replay.engine.decisions import IncomingCall
from otel_agent_replay.engine.forks import sql
from otel_agent_replay.engine.matchers import Matcher
from otel_agent_replay.model.run import Step


class Source(NamedTuple):
    """A recorded query that chose the same rows."""

    step: Step
    columns: list[str]
    # For each of today's columns, its position in the recorded result. None if it is new.
    positions: list[int | None]


def take_source(call: IncomingCall, matcher: Matcher, taken: Counter[int]) -> Source | None:
    """Equal queries may have had other rows, so they take turns. `taken` counts the turns of each step."""
    if call.kind != "db":
        return None

    def rank(source: Source) -> tuple[int, ...]:
        step = source.step
        uses = taken[step.index] + (step.index in matcher.used)
        return step.is_earlier, step.parent != call.origin.parent, step.task != call.origin.task, uses

    source = min(sources(call.name, call.input, matcher.run.steps), key=rank, default=None)
    if source and not _is_preparation(call.name):
        taken[source.step.index] += 1
    return source


def sources(name: str, query: dict[str, Any], recorded: Iterable[Step]) -> Iterator[Source]:
    """Yield the steps that differ from a call only in their columns."""
    columns, rest = sql.split_columns(query.get("sql", ""))
    if not columns or rest[:1] != ["select"] or _depends_on_columns(columns, rest):
        return
    for step in recorded:
        if step.kind != "db" or step.outcome != "ok" or not isinstance(old := step.function.input, dict):
            continue
        old_columns, old_rest = sql.split_columns(old.get("sql", ""))
        has_same_values = _is_preparation(name) or _values(old) == _values(query)
        if old_rest != rest or not has_same_values or _depends_on_columns(old_columns, rest):
            continue
        # asyncpg records no names for an empty result.
        names = step.function.output.get("columns") or sql.result_columns(old["sql"])
        if len(names) == len(old_columns) and not _is_preparation(step.name):
            yield Source(step, names, [old_columns.index(each) if each in old_columns else None for each in columns])


def _is_preparation(name: str) -> bool:
    """Such a call has neither parameters nor rows."""
    return name.startswith("PREPARE")


def _values(query: dict[str, Any]) -> Any:
    return calls.sort_unordered(query | {"sql": ""})


def _depends_on_columns(columns: list[list[str]], rest: list[str]) -> bool:
    """Return whether other columns may mean other rows, or positions may not be those of the list."""
    is_by_position = any(word == "by" and after.isdecimal() for word, after in pairwise(rest))
    has_star = any(column[-1:] == ["*"] for column in columns)
    return is_by_position or has_star or any(column[:1] == ["distinct"] for column in columns) or "union" in rest
