"""Derives the columns of spans that another version stored: into new files, or in memory for one reader."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pyarrow as pa
from duckdb import DuckDBPyConnection

from otel_agent_replay.store import code_version, compaction, database, parquet, rows, schema
from otel_agent_replay.store.gc import sweep
from otel_agent_replay.store.ledger.reader import FileInfo
from otel_agent_replay.store.ledger.writer import Draft, LedgerConflict, LedgerWriter
from otel_agent_replay.store.snapshot import Snapshot, is_stale

_ROWS_PER_BATCH = 512


def rewrite_files(store_path: Path, progress: compaction.Progress) -> None:
    """Replace each stale file by a copy with current columns, skipping locked ledgers and altered files.

    One ledger entry replaces one file, so the next call continues after an interruption.
    """
    with Snapshot(store_path) as snapshot:
        names = [listing.name for listing in snapshot.writer_listings if any(map(is_stale, listing.files.values()))]
        advance = _counter(snapshot, progress)
    for name in names:
        with suppress(BlockingIOError, LedgerConflict), compaction.lock_ledger(store_path, name, wait=False) as ledger:
            for file in filter(is_stale, ledger.files):
                _rewrite(ledger, file, advance)
                sweep(store_path)  # After each file, so that little free space is needed.


def load(connection: DuckDBPyConnection, snapshot: Snapshot, progress: compaction.Progress) -> None:
    """Fill the table `stored.derived`, from which `stored.spans` takes the columns of stale files."""
    advance = _counter(snapshot, progress)
    with closing(connection.cursor()) as cursor:
        source = database.without_derived(database.parquet_source(snapshot.backend, snapshot.stale_files))
        for batch in cursor.sql(f"FROM {source}").to_arrow_reader(_ROWS_PER_BATCH):
            derived = _with_current_columns(pa.table(batch)).select(["batch", "position", *schema.DERIVED["spans"]])
            connection.from_arrow(derived).insert_into("stored.derived")
            advance(len(batch))


def _rewrite(ledger: LedgerWriter, file: FileInfo, advance: Callable[[int], None]) -> None:
    with ExitStack() as stack:
        if (content := compaction.open_verified(ledger.backend, file, stack)) is None:
            return

        def groups() -> Iterator[pa.Table]:
            for group in parquet.read_row_groups(content, list(schema.original_columns("spans"))):
                yield _with_current_columns(group)
                advance(len(group))

        draft = stack.enter_context(compaction.open_draft(ledger, "spans"))
        parquet.write(draft, parquet.SCHEMAS["spans"], groups())
        metadata = {key: value for key, value in file.items() if key not in ("path", "sha256", "size")}
        metadata["summary_version"] = code_version.COLUMNS
        ledger.replace({"kind": "compact"}, [Draft("spans", draft, metadata)], [file["path"]])


def _with_current_columns(spans: pa.Table) -> pa.Table:
    """Add the derived columns to a table of the others, which are not converted."""
    derived = [rows.derived_row(rows.to_span(row)) for row in spans.to_pylist(maps_as_pydicts="strict")]
    columns = parquet.to_table("spans", derived).select(list(schema.DERIVED["spans"]))
    return pa.table([*spans.columns, *columns.columns], schema=parquet.SCHEMAS["spans"])


def _counter(snapshot: Snapshot, progress: compaction.Progress) -> Callable[[int], None]:
    done, total = 0, snapshot.stale_spans

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(done, total)

    return advance
