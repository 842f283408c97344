"""People's own SQL, within limits. Each query has a database of its own, which reaches no file but the store's."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from duckdb import DuckDBPyRelation

from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.store import database, results
from otel_agent_replay.store.reader import Reader

SECONDS = 20.0
ROWS = 500
CSV_ROWS = 100_000
_CSV_BYTES = 64 * 2**20
_LONGEST_CELL = 1000
_MOST_CELLS = 20_000
_ELSEWHERE = "`otr sql` has no such limit."
# Each may take the memory that a confined reader is allowed.
_turns = threading.BoundedSemaphore(2)


@dataclass(frozen=True)
class Table:
    columns: list[str]
    are_numbers: list[bool]
    rows: list[tuple[str | None, ...]]
    has_more: bool


def table(home: Path, query: str) -> Table:
    with _running(home, query) as relation:
        columns = list(relation.columns)
        most = min(ROWS, _MOST_CELLS // len(columns))
        texts = (f"#{number}::VARCHAR" for number in range(1, len(columns) + 1))
        longest = _LONGEST_CELL * (20 if len(columns) <= 2 else 1)  # That is the way to read a long value, or a plan.
        cells = (f"left({text}, {longest}) || if(length({text}) > {longest}, '…', '')" for text in texts)
        rows = relation.limit(most + 1).project(", ".join(cells)).fetchall()
        return Table(columns, results.number_columns(relation), rows[:most], len(rows) > most)


def csv(home: Path, query: str) -> bytes:
    """Whole, or refused. A file that is cut short would pass for the whole result."""
    with _running(home, query) as relation:
        refusal = database.literal(f"The result has more than {CSV_ROWS:,} rows. {_ELSEWHERE}")
        counted = f"SELECT * FROM result QUALIFY row_number() OVER () <= {CSV_ROWS} OR error({refusal})"
        data = bytearray()
        for text in results.RENDERERS["csv"](
            cast(DuckDBPyRelation, relation.limit(CSV_ROWS + 1).query("result", counted))
        ):
            data += text.encode()
            if len(data) > _CSV_BYTES:
                raise OtrError(f"The result is larger than {_CSV_BYTES // 2**20} MiB. {_ELSEWHERE}")
        return bytes(data)


@contextmanager
def _running(home: Path, query: str) -> Iterator[DuckDBPyRelation]:
    if not _turns.acquire(timeout=SECONDS):
        raise OtrError("Other queries are still running. Try again in a moment.")
    done, is_late = threading.Event(), threading.Event()

    def watch() -> None:
        pause = SECONDS
        while not done.wait(pause):  # Again and again, since one that falls between two statements is lost.
            is_late.set()
            reader.interrupt()
            pause = 0.1

    try:
        reader = Reader(home, frozen=True, confined=True)
        threading.Thread(target=watch, name="otr-time-limit", daemon=True).start()
        with database.explaining_errors():
            yield reader.sql(query)
    except OtrError:
        if is_late.is_set():
            raise OtrError(f"The query was stopped after {SECONDS:g} seconds. {_ELSEWHERE}") from None
        raise
    finally:
        done.set()
        _turns.release()
