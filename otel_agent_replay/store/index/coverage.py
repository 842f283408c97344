"""Which records the index covers, and the rounds of bounded size in which the rest are indexed."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from duckdb import DuckDBPyConnection

from otel_agent_replay.store import code_version, database, layout
from otel_agent_replay.store.snapshot import Snapshot

_RECORDS_PER_ROUND = 20_000


@dataclass(slots=True)
class IndexState:
    files: list[str] = field(default_factory=list)
    covers: dict[str, int] = field(default_factory=dict)  # The number of indexed entries of each writer's ledger.


def read_state(snapshot: Snapshot) -> IndexState:
    """Return the index's state. It is empty if the index has another version, lost a file, or covers lost records."""
    head = snapshot.heads.get(layout.INDEX, {})
    files = [path for path in snapshot.files if path.startswith(f"{layout.INDEX}/")]
    is_usable = (
        head.get("version") == code_version.INDEX
        and all(length <= snapshot.lengths.get(ledger, 0) for ledger, length in head["covers"].items())
        and _files_are_complete(snapshot, files)
    )
    return IndexState(files, head["covers"]) if is_usable else IndexState()


def entry_fields(covers: dict[str, int]) -> dict[str, object]:
    """Return what each entry of the index's ledger says of the index."""
    return {"version": code_version.INDEX, "release": code_version.release(), "covers": covers}


def is_of_newer_release(snapshot: Snapshot) -> bool:
    """Return whether a newer release maintains the derived data. The two would undo each other's work forever."""
    head = snapshot.heads.get(layout.INDEX, {})
    return head.get("version") != code_version.INDEX and "release" in head and head["release"] > code_version.release()


def _files_are_complete(snapshot: Snapshot, files: list[str]) -> bool:
    sizes = {f"{layout.INDEX}/{name}": stat.size for name, stat in snapshot.backend.list_stats(layout.INDEX).items()}
    return all(sizes.get(path) == snapshot.file_info[path]["size"] for path in files)


@dataclass(frozen=True, slots=True)
class _Batch:
    name: str
    records: int
    first_ns: int
    last_ns: int

    @property
    def ledger(self) -> str:
        return self.name.rpartition("-")[0]

    @property
    def number(self) -> int:
        return int(self.name.rpartition("-")[2])


@dataclass(frozen=True, slots=True)
class Round:
    condition: str  # An SQL condition that selects the round's records.
    records: int
    first_ns: int  # The time range in which they were stored.
    last_ns: int
    covers: dict[str, int]  # The index's coverage after this round.


def plan_rounds(connection: DuckDBPyConnection, snapshot: Snapshot, covers: dict[str, int]) -> Iterator[Round]:
    """Split the unindexed records into rounds, in order of arrival, since a trace's records arrive together."""
    batches: list[_Batch] = []
    records = 0
    for batch in _unindexed_batches(connection, snapshot, covers):
        batches.append(batch)
        records += batch.records
        if records >= _RECORDS_PER_ROUND:
            round_ = _make_round(batches, covers)
            yield round_
            covers = round_.covers
            batches, records = [], 0
    if batches:
        yield _make_round(batches, covers)


def _unindexed_batches(connection: DuckDBPyConnection, snapshot: Snapshot, covers: dict[str, int]) -> Iterator[_Batch]:
    if not (files := snapshot.files_after(covers)):
        return iter(())
    sources = (
        f"SELECT batch, stored_ns FROM {database.signal_source(snapshot, signal, files)}" for signal in layout.SIGNALS
    )
    rows = connection.execute(f"""
        SELECT batch, count(*), min(stored_ns), max(stored_ns) FROM ({" UNION ALL ".join(sources)})
        GROUP BY batch ORDER BY batch
    """).fetchall()
    new = (batch for row in rows if (batch := _Batch(*row)).number > covers.get(batch.ledger, 0))
    by_ledger = [list(batches) for _, batches in groupby(new, lambda batch: batch.ledger)]
    return heapq.merge(*by_ledger, key=lambda batch: batch.first_ns)  # This keeps each ledger's own order.


def _make_round(batches: list[_Batch], covers: dict[str, int]) -> Round:
    first = {batch.ledger: batch for batch in reversed(batches)}
    last = {batch.ledger: batch for batch in batches}
    ranges = (
        f"batch BETWEEN {database.literal(first[ledger].name)} AND {database.literal(last[ledger].name)}"
        for ledger in last
    )
    first_ns, last_ns = min(batch.first_ns for batch in batches), max(batch.last_ns for batch in batches)
    return Round(
        f"stored_ns BETWEEN {first_ns} AND {last_ns} AND ({' OR '.join(ranges)})",
        sum(batch.records for batch in batches),
        first_ns,
        last_ns,
        covers | {ledger: batch.number for ledger, batch in last.items()},
    )
