"""Erasure of whole traces. A tombstone is written first, so the next erasure finishes one that was interrupted."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from otel_agent_replay.governance import audit
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.store import backends, compaction, database, layout, parquet, schema
from otel_agent_replay.store.gc import sweep
from otel_agent_replay.store.index.coverage import entry_fields, read_state
from otel_agent_replay.store.index.writer import parquet_writer
from otel_agent_replay.store.ledger.control_log import ControlLog, TombstoneSet
from otel_agent_replay.store.ledger.reader import FileInfo
from otel_agent_replay.store.ledger.writer import Draft, LedgerConflict, LedgerWriter
from otel_agent_replay.store.snapshot import Snapshot

_TRACES_PER_ENTRY = 10_000


_FILES_PER_ENTRY = 16
_SMALL_BYTES = 2**20  # A smaller file of erased records is merged into the next one, so that there are few.
_LOG_TIMES = ("time_ns", "observed_ns", "stored_ns")


@contextmanager
def lock_control_log(store_path: Path) -> Iterator[ControlLog]:
    """Yield the control log, while no other process can erase or place a hold."""
    backend = backends.for_store(store_path)
    directory = f"{layout.LEDGERS}/{layout.CONTROL_LOG}"
    layout.require_identity(store_path)
    with layout.translate_write_errors(store_path):
        if layout.is_owned_by_other_user(store_path):
            raise OtrError(
                f"The store at {backend.name} is another user's, who could not read your files. Run this as that user."
            )
        layout.initialize(store_path)  # A copy of a store may lack the empty directories.
        backend.make_directory(directory)
        with backend.lock(f"{directory}/deciding.lock", wait=True):
            control_log = ControlLog(store_path).refresh()
            control_log.require_trusted_key()
            yield control_log


def add_tombstones(
    store_path: Path,
    control_log: ControlLog,
    tombstones: TombstoneSet,
    reason: str | None = None,
    who: str | None = None,
) -> None:
    """Append tombstones to the control log. From then on, writers drop these traces' records."""
    if not tombstones:
        return
    traces = sorted(tombstones.traces)
    for start in range(0, max(len(traces), 1), _TRACES_PER_ENTRY):  # Untraced logs alone need an entry too.
        chunk = traces[start : start + _TRACES_PER_ENTRY]
        audit.record(store_path, "erase", trace_ids=chunk, who=who)
        fields = {"trace_ids": chunk, "logs_before_ns": tombstones.untraced_logs_before_ns, "reason": reason}
        control_log.append({"kind": "tombstone", **fields})


def apply_tombstones(
    store_path: Path, control_log: ControlLog, progress: compaction.Progress = lambda done, total: None
) -> int:
    """Finish every pending erasure, and return the number of records erased."""
    if not control_log.pending:
        return 0
    tombstones, through = TombstoneSet(), max(control_log.pending)
    for pending in control_log.pending.values():
        tombstones.add(pending)
    count = sum(
        erase_records(store_path, name, tombstones, progress)
        for name in layout.list_writer_ledgers(backends.for_store(store_path))
    )
    erase_from_index(store_path, tombstones)
    sweep(store_path, force=True)
    control_log.append({"kind": "erased", "through": through})
    return count


def erase_records(store_path: Path, name: str, tombstones: TombstoneSet, progress: compaction.Progress) -> int:
    """Rewrite one writer's files without the tombstoned records, and return how many were erased."""
    with compaction.lock_ledger(store_path, name, wait=True) as ledger:
        # A barrier: a batch built before the tombstone is now either listed, or loses its number and is rebuilt.
        ledger.append(lambda: {"kind": "erase", "add": [], "remove": []})
        files, count = _files_to_rewrite(ledger, ledger.files, tombstones), 0
        for start in range(0, len(files), _FILES_PER_ENTRY):
            progress(start, len(files))
            with ExitStack() as stack:
                count += _Rewriter(ledger, tombstones, stack).replace(files[start : start + _FILES_PER_ENTRY])
            sweep(store_path)  # After each entry, so that an erasure needs little free space.
        return count


def erase_from_index(store_path: Path, tombstones: TombstoneSet) -> None:
    """Rewrite the index without the traces. Erase their records first, or they could be indexed again."""
    with ExitStack() as stack:
        ledger = LedgerWriter(store_path, layout.INDEX, wait=True)
        stack.callback(ledger.release)
        ledger.backend.discard_drafts(layout.INDEX)
        with Snapshot(store_path) as snapshot:
            state = read_state(snapshot)
        usable = [file for file in ledger.files if file["path"] in state.files]
        removed = [file["path"] for file in ledger.files if file not in usable]
        drafts, traces = [], pa.array(sorted(tombstones.traces), pa.string())
        for file in _files_to_rewrite(ledger, usable, tombstones):
            with ExitStack() as reading:
                content = _open_verified(ledger, file, reading)
                draft = stack.enter_context(ledger.backend.create_draft(f"{layout.INDEX}/{ledger.next_batch_name}"))
                with parquet_writer(draft, parquet.open_file(content).schema_arrow) as writer:
                    for rows in parquet.read_row_groups(content):
                        writer.write_table(rows.filter(pc.invert(pc.is_in(rows["trace_id"], traces))))
            drafts.append(Draft(layout.INDEX, draft, {}))
            removed.append(file["path"])
        _replace(ledger, entry_fields(state.covers), drafts, removed)


class _Rewriter:
    """Replaces record files by copies without the erased records, and keeps the digests of those."""

    def __init__(self, ledger: LedgerWriter, tombstones: TombstoneSet, stack: ExitStack) -> None:
        self._ledger, self._tombstones, self._stack = ledger, tombstones, stack
        self._traces = pa.array(sorted(tombstones.traces), pa.string())
        self._erased: list[pa.Table] = []

    def replace(self, files: list[FileInfo]) -> int:
        drafts = list(filter(None, map(self._rewrite, files)))
        count = sum(map(len, self._erased))
        erased_files = (file for file in self._ledger.files if file["path"].startswith(f"{layout.ERASED}/"))
        small = [file for file in erased_files if file["size"] < _SMALL_BYTES]
        for file in small:
            self._erased += parquet.read_row_groups(_open_verified(self._ledger, file, self._stack))
        erased, draft = pa.concat_tables(self._erased), self._new_draft(layout.ERASED)
        parquet.write(draft, erased.schema, [erased])
        drafts.append(Draft(layout.ERASED, draft, {"rows": len(erased)}))
        _replace(self._ledger, {}, drafts, [file["path"] for file in (*files, *small)])
        return count

    def _rewrite(self, file: FileInfo) -> Draft | None:
        """Return a draft with the file's remaining rows, or None if none remain."""
        signal = layout.signal_of(file["path"]) or "spans"
        counts, weights, batches = [], [], []

        def remaining_rows(content: IO[bytes]) -> Iterator[pa.Table]:
            for rows in parquet.read_row_groups(content):
                is_erased = self._erased_mask(signal, rows)
                self._erased.append(rows.select(list(schema.ERASED)).filter(is_erased))
                rows = rows.filter(pc.invert(is_erased))
                if len(rows):
                    counts.append(len(rows))
                    weights.append(sum(map(parquet.weight, rows["size"].to_pylist())))
                    batches.append(pc.max(rows["batch"]).as_py())
                    yield rows

        with ExitStack() as reading:
            content, draft = _open_verified(self._ledger, file, reading), self._new_draft(signal)
            parquet.write(draft, parquet.open_file(content).schema_arrow, remaining_rows(content))
        if not counts:
            return None
        source = file | {"last_entry": int(max(batches).rpartition("-")[2])}
        return Draft(signal, draft, parquet.file_metadata(sum(counts), weights, [source]))

    def _erased_mask(self, signal: layout.Signal, rows: pa.Table) -> pa.Array:
        if signal == "logs":
            return pa.array(
                map(self._tombstones.matches, rows.select(["trace_id", *_LOG_TIMES]).to_pylist()), pa.bool_()
            )
        return pc.is_in(rows["trace_id"], self._traces)

    def _new_draft(self, directory: str) -> IO[bytes]:
        return self._stack.enter_context(compaction.open_draft(self._ledger, directory))


def _files_to_rewrite(ledger: LedgerWriter, files: list[FileInfo], tombstones: TombstoneSet) -> list[FileInfo]:
    """Return the files that hold anything to erase. Only narrow columns are read."""
    if not files:  # A database is slow to open.
        return []
    matching_paths: set[str] = set()
    with database.translate_errors(), closing(duckdb.connect(config=database.config())) as connection:
        ledger.backend.attach(connection, {file["path"]: file["size"] for file in files})
        connection.register("doomed", pa.table({"trace_id": pa.array(list(tombstones.traces), pa.string())}))
        for directory in (*layout.SIGNALS, layout.INDEX):
            if paths := [file["path"] for file in files if file["path"].startswith(f"{directory}/")]:
                or_untraced = (
                    f" OR {database.untraced_logs_before(tombstones.untraced_logs_before_ns)}"
                    if directory == "logs"
                    else ""
                )
                names = connection.execute(f"""
                    SELECT DISTINCT parse_filename(filename) FROM {database.parquet_source(ledger.backend, paths)}
                    WHERE trace_id IN (FROM doomed){or_untraced}
                """)
                matching_paths.update(f"{directory}/{name}" for (name,) in names.fetchall())
    return [file for file in files if file["path"] in matching_paths]


def _open_verified(ledger: LedgerWriter, file: FileInfo, stack: ExitStack) -> IO[bytes]:
    if content := compaction.open_verified(ledger.backend, file, stack):
        return content
    raise OtrError(
        f"{ledger.backend.url(file['path'])} is missing, or is not the file that its ledger lists. "
        "Restore it from a backup, and finish the erasure with `otr erase --yes`."
    )


def _replace(ledger: LedgerWriter, fields: dict[str, object], drafts: list[Draft], removed: list[str]) -> None:
    try:
        ledger.replace({"kind": "erase", **fields}, drafts, removed)
    except LedgerConflict:
        raise OtrError("Another process replaced files meanwhile. Finish the erasure with `otr erase --yes`.") from None
