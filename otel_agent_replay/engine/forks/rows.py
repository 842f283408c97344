"""Gives a query today's values in the rows that a fork has just written, as when an ORM reads back what it saved.

The query must list plain columns of one table, and must not choose or sort its rows by a value that has changed.
"""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from otel_agent_replay.engine.forks import sql, stubs, writes
from otel_agent_replay.engine.forks.echoes import Echoes, canonical
from otel_agent_replay.model import values
from otel_agent_replay.model.run import Function, Step

# By column.
Cells = dict[str, Any]
# By step, the arguments of the write that was made in its place, or None if it has also stood for one more.
_Changed = Mapping[int, writes.Call | None]

# These are matched against `sql.outline`.
_EQUALITIES = r"\w+=\?(?: and \w+=\?)*"
_SELECT = re.compile(
    rf"select (?P<columns>\*|\w+(?: as \w+)?(?:,\w+(?: as \w+)?)*) from (?P<table>\w+)"
    rf"(?: where (?P<where>{_EQUALITIES}))?(?: order by (?P<order>\w+(?:,\w+| asc| desc)*))?"
    r"(?P<limit> limit \?)?(?P<offset> offset \?)?"
)
_INSERT = re.compile(r"insert into \w+\((?P<columns>[\w,]+)\)values\((?P<values>[?,]+)\)(?:returning [\w,* ]+)?")
_UPDATE = re.compile(rf"update \w+ set (?P<set>(?:\w+=\?,?)+) where (?P<where>{_EQUALITIES})(?: returning [\w,* ]+)?")
# Each query looks at all the statements on its table.
_MAX_STATEMENTS = 200


class _Unknown(Exception):
    """The recording does not show what the query would give today."""


@dataclass(slots=True)
class _Row:
    """What is known of a row that was written."""

    recorded: Cells = field(default_factory=dict)
    today: Cells = field(default_factory=dict)

    def changed(self) -> set[str]:
        return {name for name, value in self.recorded.items() if value != self.today[name]}

    def meets(self, condition: Cells) -> bool:
        if not _agree(self.recorded, condition, self.recorded.keys() & condition.keys()):
            return False
        if not condition.keys() <= self.recorded.keys() - self.changed():
            raise _Unknown
        return True


def refreshed(read: Step, steps: Iterable[Step], changed: _Changed, used: Set[int]) -> Function | None:
    """Return the query's result as it would be today, or None if that is not known.

    `used` are the steps that the fork has reached, as recorded or changed.
    """
    try:
        return _refreshed(read, steps, changed, used)
    except _Unknown:
        return None


def _refreshed(read: Step, steps: Iterable[Step], changed: _Changed, used: Set[int]) -> Function:
    arguments = _arguments(read)
    query = _SELECT.fullmatch(sql.outline(arguments.get("sql", "")))
    if query is None or not isinstance(read.function.output, dict) or read.function.output.get("binary"):
        raise _Unknown
    bound = iter(sql.bound_values(arguments["sql"], arguments.get("parameters")))
    condition = _assigned(query["where"], bound)
    limit, offset = (next(bound) if query[clause] else None for clause in ("limit", "offset"))

    on_table = [step for step in steps if step.kind == "db" and query["table"] in _words(step) and not step.setup]
    if len(on_table) > _MAX_STATEMENTS:
        raise _Unknown
    written, seen = _history(read, on_table, changed, used)
    result = copy.deepcopy(read.function)
    rows = list(with_columns(result))
    names = _columns(query, rows[0][0] if rows else [])
    recorded = [dict(zip(names, values.plain(cells), strict=False)) for _, cells in rows]
    may_be_left_out = "id" not in condition and (canonical(offset or 0) != 0 or canonical(limit) == len(rows))
    for row in (row for row in written if row.changed()):
        if row.changed() & {*condition, *re.findall(r"\w+", query["order"] or "")}:
            raise _Unknown
        telling = (row.changed() | ({"id"} & row.recorded.keys())).intersection(names)
        found = [position for position, cells in enumerate(recorded) if _agree(cells, row.recorded, telling)]
        if row.meets(condition):
            if may_be_left_out or len(found) != 1:
                raise _Unknown
            _refresh(rows[found[0]][1], names, row, seen)
        elif found and telling:  # The database may compare the condition's values in another way.
            raise _Unknown
    return result


def _history(
    read: Step, steps: list[Step], changed: _Changed, used: Set[int]
) -> tuple[list[_Row], set[tuple[str, Any]]]:
    """Return the rows that were written from the first changed write on, and the cells that were read before that."""
    written: list[_Row] = []
    seen: set[tuple[str, Any]] = set()
    for step in steps:
        arguments = _arguments(step)
        if sql.verb(arguments["sql"]) == "SELECT":
            if not written and (query := _SELECT.fullmatch(sql.outline(arguments["sql"]))):
                for columns, cells in with_columns(step.function):
                    seen.update(zip(_columns(query, columns), map(canonical, values.plain(cells)), strict=False))
        elif (step.index < read.index) != (step.index in used):  # It was dropped, or made out of turn.
            raise _Unknown
        elif step.index in changed or (written and step.index in used):
            _apply(step, arguments, changed.get(step.index, arguments), written)
    if not written:
        raise _Unknown
    return written, seen


def _apply(step: Step, recorded: writes.Call, today: writes.Call | None, written: list[_Row]) -> None:
    if not today or step.outcome != "ok" or len(old := _writes(recorded)) != len(new := _writes(today)):
        raise _Unknown
    for (condition, old_cells), (todays_condition, new_cells) in zip(old, new, strict=True):
        if condition != todays_condition:
            raise _Unknown
        rows = [row for row in written if row.meets(condition)] if condition else []
        if not rows:
            given = condition or (_generated(step.function) if len(old) == 1 else {})
            written.append(_Row(dict(given), dict(given)))
        for row in rows or written[-1:]:
            row.recorded |= old_cells
            row.today |= new_cells


def _writes(arguments: writes.Call) -> list[tuple[Cells, Cells]]:
    """Return the condition of each execution of a statement, and what it stores. An `INSERT` has no condition."""
    outline, found = sql.outline(arguments["sql"]), []
    for parameters in arguments.get("many") or [arguments.get("parameters")]:
        bound = iter(sql.bound_values(arguments["sql"], parameters))
        if update := _UPDATE.fullmatch(outline):
            cells = _assigned(update["set"], bound)
            found.append((_assigned(update["where"], bound), cells))
        elif insert := _INSERT.fullmatch(outline):
            found.append(({}, dict(zip(insert["columns"].split(","), bound, strict=False))))
        else:
            raise _Unknown
    return found


def _generated(result: Function) -> Cells:
    """Return the key and the defaults that the database gave a new row."""
    for columns, cells in with_columns(result):
        return dict(zip(map(str.lower, columns), values.plain(cells), strict=False))
    return {"id": number} if (number := result.output.get("lastrowid")) else {}


def _refresh(cells: list[Any], names: list[str], row: _Row, seen: set[tuple[str, Any]]) -> None:
    for column, (name, cell) in enumerate(zip(names, cells, strict=False)):
        if name in row.changed():
            cells[column] = Echoes({name: row.recorded[name]}, {name: row.today[name]}).update(cell, name)
            if canonical(values.plain(cells[column])) != canonical(row.today[name]):
                raise _Unknown
        elif not (name in row.recorded or writes.is_key(name) or (name, canonical(values.plain(cell))) in seen):
            raise _Unknown  # The database may have computed it from a changed value.


def with_columns(result: Function) -> Iterator[tuple[list[str], list[Any]]]:
    for table in result.output.get("results", [result.output]) if isinstance(result.output, dict) else ():
        yield from ((table.get("columns", []), row) for row in stubs.rows_of(replace(result, output=table)))


def _columns(query: re.Match[str], labels: list[str]) -> list[str]:
    if query["columns"] == "*":
        return [label.lower() for label in labels]
    return [column.split()[0] for column in query["columns"].split(",")]


def _assigned(clause: str | None, bound: Iterator[Any]) -> Cells:
    names = re.findall(r"(\w+)=", clause or "")
    return dict(zip(names, islice(bound, len(names)), strict=False))


def _agree(first: Cells, second: Cells, names: Iterable[str]) -> bool:
    return all(canonical(first[name]) == canonical(second[name]) for name in names)


def _arguments(step: Step) -> writes.Call:
    arguments = values.plain(step.function.input)
    return arguments if isinstance(arguments, dict) else {}


def _words(step: Step) -> list[str]:
    return re.findall(r"\w+", str(_arguments(step).get("sql", "")).lower())
