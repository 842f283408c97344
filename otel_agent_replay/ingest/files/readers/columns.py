"""Tables that JSON holds column by column: Logfire's `query_json`, and the default of pandas' `to_json`."""

from itertools import zip_longest
from typing import Any

from otel_agent_replay.traces.dialects.fields import objects

_ID_COLUMNS = {"trace_id", "context.trace_id", "request_id"}


def to_rows(table: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the rows of such a table, or none for any other object."""
    columns = objects(table.get("columns"))
    if columns and all(isinstance(column.get("values"), list) for column in columns):
        names = [str(column.get("name")) for column in columns]
        return [dict(zip(names, row, strict=True)) for row in zip_longest(*(column["values"] for column in columns))]
    if table.keys() & _ID_COLUMNS and all(isinstance(column, dict) for column in table.values()):
        rows: dict[str, dict[str, Any]] = {}
        for name, column in table.items():
            for label, cell in column.items():
                rows.setdefault(label, {})[name] = cell
        return list(rows.values())
    return []
