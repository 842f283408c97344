"""Writing and merging the index's files, in bounded memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from otel_agent_replay.store import layout, parquet
from otel_agent_replay.store.index.coverage import entry_fields
from otel_agent_replay.store.ledger.writer import Draft, LedgerWriter

_GROUP_BYTES = 4 * 2**20
_MIN_MERGED_FILES = 4
_MAX_MERGED_BYTES = 32 * 2**20


@contextmanager
def new_file(
    ledger: LedgerWriter, columns: pa.Schema, covers: dict[str, int], replaced: list[str]
) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that accepts rows. On exit they become one file and one ledger entry."""
    buffered: dict[str, list[pa.Table]] = {}  # Each part gets row groups of its own, which other queries skip.

    def add(rows: pa.Table) -> None:
        for part in pc.unique(rows["part"]).to_pylist():
            buffered.setdefault(part, []).append(rows.filter(pc.equal(rows["part"], part)))
            if sum(table.nbytes for table in buffered[part]) >= _GROUP_BYTES:
                writer.write_table(pa.concat_tables(buffered.pop(part)))

    with ledger.backend.create_draft(f"{layout.INDEX}/{ledger.next_batch_name}") as draft:
        with parquet_writer(draft, columns) as writer:
            yield add
            for tables in buffered.values():
                writer.write_table(pa.concat_tables(tables))
        ledger.replace({"kind": "index", **entry_fields(covers)}, [Draft(layout.INDEX, draft, {})], replaced)


def parquet_writer(file: IO[bytes], columns: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        file,
        columns,
        compression="zstd",
        compression_level=3,
        data_page_size=_GROUP_BYTES,
        write_statistics=["part", "trace_id", "run_id"],
        store_schema=False,
    )


def merge_if_due(ledger: LedgerWriter, columns: pa.Schema, covers: dict[str, int]) -> None:
    """Merge the newest files once they outweigh the one before them, so a row is rewritten only a few times."""
    files = ledger.files
    start, total = len(files) - 1, files[-1]["size"]
    while start and files[start - 1]["size"] <= min(total, _MAX_MERGED_BYTES):
        start -= 1
        total += files[start]["size"]
    paths = [file["path"] for file in files[start:]]
    if len(paths) < _MIN_MERGED_FILES:
        return
    # A void row is dropped with the rows that it voids. It must stay while those are in an earlier file.
    previous_file = layout.parse_file_name(files[start - 1]["path"]) if start else None
    earlier_generation = previous_file.number if previous_file else 0
    void_keys = [pa.array([], pa.string())]
    for rows in _row_groups(ledger, paths, ["part", "trace_id", "generation"]):
        is_droppable = pc.and_(pc.equal(rows["part"], "void"), pc.greater(rows["generation"], earlier_generation))
        void_keys.append(_void_keys(rows.filter(is_droppable)))
    voids = pa.concat_arrays(void_keys)
    with new_file(ledger, columns, covers, paths) as add:
        for rows in _row_groups(ledger, paths):
            add(rows.filter(pc.invert(pc.is_in(_void_keys(rows), voids))).cast(columns))


def _row_groups(ledger: LedgerWriter, paths: list[str], columns: list[str] | None = None) -> Iterator[pa.Table]:
    for path in paths:
        with ledger.backend.open(path) as file:
            yield from parquet.read_row_groups(file, columns)


def _void_keys(rows: pa.Table) -> pa.Array:
    """Return each row's trace id and generation, which is what a void row refers to."""
    return pc.binary_join_element_wise(rows["trace_id"], rows["generation"].cast(pa.string()), "/").combine_chunks()
