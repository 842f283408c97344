"""Updating the index: in the store for later readers, or in memory for one reader."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.progress import ProgressLines
from otel_agent_replay.store import database, layout
from otel_agent_replay.store.gc import sweep
from otel_agent_replay.store.index import coverage
from otel_agent_replay.store.index.builder import build_round
from otel_agent_replay.store.index.coverage import read_state
from otel_agent_replay.store.snapshot import Snapshot

if TYPE_CHECKING:
    from otel_agent_replay.store.ledger.writer import LedgerWriter

# Up to these sizes, indexing the newest records in memory costs a reader less than writing the index.
_SMALL_TAIL_FILES = 16
_SMALL_TAIL_BYTES = 2**19
_MIN_RECORDS_TO_LOG = 100_000
_IN_MEMORY = "Reading the spans of another version, each time until the store's owner runs `otr compact` with this one"
# A receiver indexes in the background, and reads each file only once.
_LOW_MEMORY_SETTINGS = """
    SET enable_external_file_cache = false; SET GLOBAL parquet_metadata_cache = false;
    SET allocator_flush_threshold = '4MB'; SET allocator_bulk_deallocation_flush_threshold = '4MB'
"""
_log = logging.getLogger(__name__)

Progress = Callable[[int, int], None]  # Records done, and their total. It may raise, to stop the work.


def catch_up(store_path: Path, progress: Progress = lambda done, total: None, *, max_rounds: int | None = None) -> None:
    """Rewrite stale files and index the new records, on one core, unless another process is doing so."""
    with Snapshot(store_path) as snapshot:
        if coverage.is_of_newer_release(snapshot):
            return
        unindexed = snapshot.files_after(read_state(snapshot).covers)
    if snapshot.stale_files:
        _rewrite_stale_files(store_path, progress)
    if unindexed:
        with database.translate_errors():
            _update_files(store_path, progress, threads=1, max_rounds=max_rounds)


def connect_up_to_date(store_path: Path, snapshot: Snapshot) -> tuple[duckdb.DuckDBPyConnection, Snapshot]:
    """Return a database whose index covers every record, and its snapshot: the given one or a later one."""
    unindexed = snapshot.files_after(read_state(snapshot).covers)
    is_large = (
        len(unindexed) > _SMALL_TAIL_FILES
        or sum(snapshot.file_info[path]["size"] for path in unindexed) > _SMALL_TAIL_BYTES
    )
    if (is_large or snapshot.stale_files) and _may_write(store_path, snapshot):
        snapshot.close()  # It would retain every file that is replaced.
        with suppress(OSError, OtrError):  # The store may be read-only, or its disk full.
            if snapshot.stale_files:
                _rewrite_stale_files(store_path, _span_progress("Updating the spans of another version", snapshot))
            _update_files(store_path, _log_progress, threads=os.cpu_count() or 1)
            sweep(store_path)
        snapshot = Snapshot(store_path)
    state = read_state(snapshot)
    connection = database.connect(snapshot, state.files)
    if snapshot.stale_files:
        _load_stale_columns(connection, snapshot, _span_progress(_IN_MEMORY, snapshot))
    rounds = coverage.plan_rounds(connection, snapshot, state.covers)
    for generation, round_ in enumerate(rounds, start=snapshot.lengths.get(layout.INDEX, 0) + 1):
        build_round(connection, round_, generation, flush=lambda: None)
    return connection, snapshot


def _may_write(store_path: Path, snapshot: Snapshot) -> bool:
    """Return whether this user may update the index.

    Another user's files would lock the owner out, and an unknown key's signature would fail `otr verify`.
    """
    from otel_agent_replay.store import signing

    has_signed = signing.own_key_if_any() in {head.get("key", "") for head in snapshot.heads.values()}
    return has_signed and not layout.is_owned_by_other_user(store_path) and not coverage.is_of_newer_release(snapshot)


def _rewrite_stale_files(store_path: Path, progress: Progress) -> None:
    from otel_agent_replay.store import stale_columns  # It loads pyarrow, which a reader seldom needs.

    stale_columns.rewrite_files(store_path, progress)


def _load_stale_columns(connection: duckdb.DuckDBPyConnection, snapshot: Snapshot, progress: Progress) -> None:
    from otel_agent_replay.store import stale_columns

    stale_columns.load(connection, snapshot, progress)


def _span_progress(label: str, snapshot: Snapshot) -> Progress:
    lines = ProgressLines(label, snapshot.stale_spans)
    return lambda done, total: lines.update(done)


def _log_progress(done: int, total: int) -> None:
    if total >= _MIN_RECORDS_TO_LOG:
        _log.warning("otr: Indexing the store, once: %d of %d records.", done, total)


def _update_files(store_path: Path, progress: Progress, threads: int, max_rounds: int | None = None) -> None:
    from otel_agent_replay.store.ledger.writer import LedgerConflict, LedgerWriter

    with suppress(BlockingIOError, LedgerConflict), ExitStack() as stack:
        layout.initialize(store_path)
        ledger = LedgerWriter(store_path, layout.INDEX)
        ledger.backend.discard_drafts(layout.INDEX)
        stack.callback(ledger.release)
        snapshot = stack.enter_context(Snapshot(store_path))
        state = read_state(snapshot)
        connection = stack.enter_context(closing(database.connect(snapshot, state.files)))
        connection.execute(f"SET threads = {threads}; {_LOW_MEMORY_SETTINGS}")
        unusable = [file["path"] for file in ledger.files if file["path"] not in state.files]
        rounds = list(coverage.plan_rounds(connection, snapshot, state.covers))[:max_rounds]
        if rounds and snapshot.stale_files:
            _load_stale_columns(connection, snapshot, progress)
        done, total = 0, sum(round_.records for round_ in rounds)
        for round_ in rounds:
            progress(done, total)
            _write_round(ledger, connection, round_, unusable)
            done += round_.records
            database.attach_index(connection, snapshot.backend, [file["path"] for file in ledger.files])
            unusable = []


def _write_round(
    ledger: "LedgerWriter", connection: duckdb.DuckDBPyConnection, round_: coverage.Round, replaced: list[str]
) -> None:
    from otel_agent_replay.store.index import writer  # It loads pyarrow, which a reader seldom needs.

    columns = connection.table("stored.fresh").to_arrow_table().schema
    with writer.new_file(ledger, columns, round_.covers, replaced) as add:

        def flush() -> None:
            add(connection.table("stored.fresh").to_arrow_table())
            connection.execute("CREATE OR REPLACE TABLE stored.fresh AS FROM stored.fresh LIMIT 0")

        build_round(connection, round_, ledger.length + 1, flush)
    writer.merge_if_due(ledger, columns, round_.covers)
