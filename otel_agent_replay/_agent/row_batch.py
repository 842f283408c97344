"""Consecutive rows of a query's result, which are recorded as one piece of its step."""

from collections.abc import Sequence
from math import isfinite
from typing import Any

from otel_agent_replay.model import values
from otel_agent_replay.spool import frames

# About what a number or a short text takes in JSON.
_CELL_BYTES = 16


class RowBatch:
    """A piece that a hook may extend after returning it, which is far cheaper than a piece for each row.

    The hook may add a row while `size` is under `limit`. The recorder raises that, and resets it to close the batch.
    """

    __slots__ = ("limit", "rows", "size")

    def __init__(self) -> None:
        self.rows: list[Sequence[Any]] = []  # As typed JSON.
        self.size = self.limit = 0

    def add(self, row: Sequence[Any]) -> None:
        size = _CELL_BYTES * len(row)
        for cell in row:
            kind = type(cell)
            if kind is str:
                size += len(cell)
            elif not ((kind is int and cell.bit_length() < 64) or (kind is float and isfinite(cell)) or cell is None):
                row = values.encode(list(row))
                size = len(frames.to_json(row))
                break
        self.rows.append(row)
        self.size += size

    def close(self) -> list[list[Any]]:
        """Return the piece as typed JSON, and free it, since the agent may keep its cursor."""
        rows, self.rows, self.limit = self.rows, [], 0
        return list(map(list, rows))
