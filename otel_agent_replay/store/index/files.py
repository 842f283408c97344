"""Writes and merges the index's files, in bounded memory."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from otel_agent_replay.store import durable, layout
from otel_agent_replay.store.index.kept import VERSION
from otel_agent_replay.store.ledger import Ledger

_GROUP_BYTES = 4 * 2**20
_FEWEST_MERGED = 4
_LARGEST_MERGED_BYTES = 32 * 2**20


@contextmanager
def adding(
    home: Path, ledger: Ledger, columns: pa.Schema, covers: dict[str, int], instead_of: list[str]
) -> Iterator[Callable[[pa.Table], None]]:
    """Gives a function that takes rows. They become one file, and one entry of the ledger."""
    waiting: dict[str, list[pa.Table]] = {}  # Each part gets row groups of its own, which other queries skip.

    def add(rows: pa.Table) -> None:
        for part in pc.unique(rows["part"]).to_pylist():
            waiting.setdefault(part, []).append(rows.filter(pc.equal(rows["part"], part)))
            if sum(table.nbytes for table in waiting[part]) >= _GROUP_BYTES:
                writer.write_table(pa.concat_tables(waiting.pop(part)))

    with ledger.turn():
        path = layout.data_file(layout.INDEX, ledger.next_batch)
        with durable.draft(home / path) as draft:
            with pq.ParquetWriter(
                draft,
                columns,
                compression="zstd",
                compression_level=3,
                data_page_size=_GROUP_BYTES,
                write_statistics=["part", "trace_id", "run_id"],
                store_schema=False,
            ) as writer:
                yield add
                for tables in waiting.values():
                    writer.write_table(pa.concat_tables(tables))
            durable.sync(draft)
            durable.rename(draft, home / path)
        with (home / path).open("rb") as written:
            file = {"path": path, "sha256": hashlib.file_digest(written, "sha256").hexdigest(), "size": written.tell()}
        ledger.append({"kind": "index", "version": VERSION, "covers": covers, "add": [file], "remove": instead_of})


def merge_if_due(home: Path, ledger: Ledger, columns: pa.Schema, covers: dict[str, int]) -> None:
    """The newest files merge once they outweigh the one before them, so a row is rewritten only a few times."""
    files = ledger.files
    start, total = len(files) - 1, files[-1]["size"]
    while start and files[start - 1]["size"] <= min(total, _LARGEST_MERGED_BYTES):
        start -= 1
        total += files[start]["size"]
    paths = [file["path"] for file in files[start:]]
    if len(paths) < _FEWEST_MERGED:
        return
    # A void row goes with the rows that it voids. It must stay while they lie in an earlier file.
    earlier = layout.entry_of(files[start - 1]["path"], layout.INDEX) if start else 0
    voids = pa.concat_arrays(
        [
            _owners(rows.filter(pc.and_(pc.equal(rows["part"], "void"), pc.greater(rows["generation"], earlier))))
            for rows in _row_groups(home, paths, ["part", "trace_id", "generation"])
        ]
        or [pa.array([], pa.string())]
    )
    with adding(home, ledger, columns, covers, paths) as add:
        for rows in _row_groups(home, paths):
            add(rows.filter(pc.invert(pc.is_in(_owners(rows), voids))).cast(columns))


def _row_groups(home: Path, paths: list[str], columns: list[str] | None = None) -> Iterator[pa.Table]:
    for path in paths:
        with pq.ParquetFile(home / path) as file:
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, columns, use_threads=False)


def _owners(rows: pa.Table) -> pa.Array:
    return pc.binary_join_element_wise(rows["trace_id"], rows["generation"].cast(pa.string()), "/").combine_chunks()
