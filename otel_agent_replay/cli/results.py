"""A query's rows as a table, JSON or CSV. In each of them, a trace's text stays text."""

import csv
import io
import json
import math
import re
from collections.abc import Callable
from typing import Any

from duckdb import DuckDBPyRelation
from rich.cells import cell_len, set_cell_size

from otel_agent_replay.cli.terminal import printable

_WIDEST_CELL = 80
_NUMBER_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")


def as_table(relation: DuckDBPyRelation) -> str:
    """One line a row. A lone column is shown whole, which is the way to read a long value."""
    header = list(relation.columns)
    rows = [["NULL" if value is None else value for value in row] for row in _fetch(relation, "{}::VARCHAR")]
    if len(header) == 1:
        return printable("".join(f"{value}\n" for (value,) in [header, *rows]))
    cells = [[_cell(value) for value in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    numbers = _number_columns(relation)
    return "".join("  ".join(map(_padded, row, widths, numbers)).rstrip() + "\n" for row in cells)


def as_json(relation: DuckDBPyRelation) -> str:
    """One array, with an object on each line. It is ASCII, so no character in it can steer a terminal."""
    keys = _distinct(relation.columns)
    rows = _fetch(relation, "to_json({})::VARCHAR")
    objects = [json.dumps(dict(zip(keys, map(_strict_json, row), strict=True))) for row in rows]
    return "[" + ",\n ".join(objects) + "]\n"


def as_csv(relation: DuckDBPyRelation) -> str:
    numbers = _number_columns(relation)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, relation.columns))
    for row in _fetch(relation, "{}::VARCHAR"):
        writer.writerow(value if number else _inert(value) for value, number in zip(row, numbers, strict=True))
    return text.getvalue()


RENDERERS: dict[str, Callable[[DuckDBPyRelation], str]] = {"table": as_table, "json": as_json, "csv": as_csv}


def _fetch(relation: DuckDBPyRelation, template: str) -> list[tuple[Any, ...]]:
    """DuckDB spells out each value itself, since some of its types reach Python only through pytz."""
    columns = (f"{template.format(f'#{n}')} AS column{n}" for n in range(1, len(relation.columns) + 1))
    return relation.project(", ".join(columns)).fetchall()


def _number_columns(relation: DuckDBPyRelation) -> list[bool]:
    return [bool(_NUMBER_TYPE.fullmatch(str(kind))) for kind in relation.types]


def _cell(value: str) -> str:
    line = printable(value[: _WIDEST_CELL + 1]).replace("\n", "\\n").replace("\t", "\\t")
    fits = len(value) <= _WIDEST_CELL and cell_len(line) <= _WIDEST_CELL
    return line if fits else set_cell_size(line, _WIDEST_CELL - 1) + "…"


def _padded(cell: str, width: int, right: bool) -> str:
    gap = " " * (width - cell_len(cell))
    return gap + cell if right else cell + gap


def _distinct(names: list[str]) -> list[str]:
    """A join can give two columns one name, and an object would keep only one of them."""
    keys: list[str] = []
    for name in names:
        key, number = name, 0
        while key in keys:
            number += 1
            key = f"{name}_{number}"
        keys.append(key)
    return keys


def _strict_json(text: str | None) -> Any:
    """DuckDB writes NaN and Infinity bare, which JSON forbids. They become strings."""
    try:
        return text and json.loads(text, parse_constant=str, parse_float=_finite)
    except (ValueError, RecursionError):  # Too deep, or with too many digits, for Python.
        return text


def _finite(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


def _inert(value: str | None) -> str | None:
    """A leading apostrophe stops a spreadsheet from running the text as a formula."""
    return f"'{value}" if value and _FORMULA.match(value) else value
