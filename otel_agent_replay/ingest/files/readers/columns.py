"""Tables that JSON holds column by column: Logfire's `query_json`, and the default of pandas' `to_json`."""

from typing import Any

from otel_agent_replay.traces.dialects.fields import objects

_ID_COLUMNS = {"trace_id", "context.trace_id", "request_id"}


def to_rows(table: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the rows of such a table, or none for any other object."""
    columns = objects(table.get("columns"))
    cells = [column["values"] for column in columns if isinstance(column.get("values"), list)]
    if len(cells) == len(columns) and len(set(map(len, cells))) == 1:
        names = [str(column.get("name")) for column in columns]
        return [dict(zip(names, row, strict=True)) for row in zip(*cells, strict=True)]
    if table.keys() & _ID_COLUMNS and all(isinstance(column, dict) for column in table.values()):
        rows: dict[str, dict[str, Any]] = {}
        for name, column in table.items():
            for label, cell in column.items():
                rows.setdefault(label, {})[name] = cell
        return list(rows.values())
    return []
