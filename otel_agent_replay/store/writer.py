"""The write path: OTLP requests become Parquet files and signed ledger entries, with group commit."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Self, TypeVar

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.span import Origin
from otel_agent_replay.store import code_version, layout, parquet, rows, schema
from otel_agent_replay.store.compaction import merge_due, plan_merges
from otel_agent_replay.store.ledger.control_log import ControlLog
from otel_agent_replay.store.ledger.reader import Entry
from otel_agent_replay.store.ledger.writer import LedgerWriter

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


ExportRequest = ExportTraceServiceRequest | ExportLogsServiceRequest

_GROUP_BYTES = 2 * 2**20
_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Group(Generic[Item]):
    items: list[Item]
    weight: int = 0
    is_done: bool = False
    error: BaseException | None = None


class GroupCommit(Generic[Key, Item]):
    """Batches the items that arrive during one commit into the next.

    It has no thread and no timer. A group's first member commits it, so a lone caller never waits.
    """

    def __init__(self, commit: Callable[[Key, list[Item]], None], max_weight: int) -> None:
        self._commit, self._max_weight = commit, max_weight
        self._changed = threading.Condition()
        self._commit_lock = threading.Lock()
        self._open_groups: dict[Key, _Group[Item]] = {}

    def submit(self, key: Key, items: list[Item], weight: int) -> None:
        """Return once the items are committed, or raise what their commit raised. Only equal keys share a group."""
        with self._changed:
            group = self._open_groups.get(key)
            if group and group.weight + weight <= self._max_weight:
                group.items += items
                group.weight += weight
                self._changed.wait_for(lambda: group.is_done)
                if group.error:
                    raise group.error
                return
            new_group = self._open_groups[key] = _Group(list(items), weight)
        self._lead(key, new_group)

    def _lead(self, key: Key, group: _Group[Item]) -> None:
        try:
            with self._commit_lock:
                self._close(key, group)
                self._commit(key, group.items)
        except BaseException as error:
            group.error = error
            raise
        finally:
            with self._changed:
                self._close(key, group)  # If the wait for the lock was interrupted, it is still open.
                group.is_done = True
                self._changed.notify_all()

    def _close(self, key: Key, group: _Group[Item]) -> None:
        with self._changed:
            if self._open_groups.get(key) is group:
                del self._open_groups[key]


class StoreWriter:
    """Stores OTLP requests. Threads may share one, and any number of processes may each have their own."""

    def __init__(self, store_path: Path) -> None:
        self.merges_on_exit = True  # Keeps a store fast even if all of its writers are short-lived.
        self.dropped_records = 0  # Records that matched a tombstone.
        self.batch_range: tuple[str, str] | None = None  # The names of the first and the last batch that it wrote.
        self._store_path = store_path
        self._lock = threading.Lock()
        self._ledger: LedgerWriter | None = None
        self._control_log = ControlLog(store_path)
        self._commits = GroupCommit(self._commit, _GROUP_BYTES)

    def __enter__(self) -> Self:
        with self._locked_ledger():  # Fail early if the store is unusable.
            return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._lock:
            ledger = self._ledger
            self._release_ledger()
        if ledger and self.merges_on_exit and not error and plan_merges(ledger.files, thorough=False):
            try:
                with layout.translate_write_errors(self._store_path):
                    while merge_due(self._store_path):
                        pass
            except OtrError as failure:
                _log.warning("Everything is stored, but the store's files could not be merged. %s", failure)

    def append(self, request: ExportRequest, origin: Origin) -> int:
        """Store a request durably, and return how many of its spans were skipped for an invalid id.

        Records of an erased trace are dropped. After an `OtrError` the request may or may not be stored, and it is safe
        to retry.
        """
        signal: layout.Signal
        if isinstance(request, ExportTraceServiceRequest):
            signal, converted = "spans", list(rows.from_spans(request))
        else:
            signal, converted = "logs", list(rows.from_logs(request))
        valid = [row for row in converted if row is not None]
        for row in valid:
            row["digest"], row["size"] = schema.record_digest(signal, row)
        if valid:
            self._commits.submit((signal, origin), valid, sum(row["size"] for row in valid))
        return len(converted) - len(valid)

    def _commit(self, key: tuple[layout.Signal, Origin], batch: list[rows.Row]) -> None:
        signal, origin = key
        written: list[str] = []

        def write_file() -> Entry | None:
            while written:  # A retry: another entry took the batch number that these rows carry.
                ledger.backend.delete(written.pop())
            tombstones = self._control_log.refresh().tombstones
            now_ns = time.time_ns()
            for row in batch:
                row.update(batch=ledger.next_batch_name, origin=origin, stored_ns=now_ns)
            count = len(batch)
            batch[:] = [row for row in batch if not tombstones.matches(row)]
            self.dropped_records += count - len(batch)
            if not batch:
                return None
            for position, row in enumerate(batch):
                row["position"] = position
            content, groups = parquet.encode(signal, batch)
            sha256 = hashlib.sha256(content).hexdigest()
            path = ledger.signed_path(signal, sha256)
            written.append(path)
            ledger.backend.write(path, content)
            digest = schema.batch_digest(row["digest"] for row in batch)
            source = {
                "last_entry": ledger.length + 1,
                "first_ns": now_ns,
                "last_ns": now_ns,
                "summary_version": code_version.COLUMNS,
            }
            file = {
                "path": path,
                "sha256": sha256,
                "size": len(content),
                **parquet.file_metadata(len(batch), groups, [source]),
            }
            records = {"signal": signal, "origin": origin, "count": len(batch), "digest": digest}
            return {"kind": "append", "records": records, "add": [file], "remove": []}

        with self._locked_ledger() as ledger:
            ledger.append(write_file)
            if batch:
                name = batch[0]["batch"]
                self.batch_range = (self.batch_range[0] if self.batch_range else name, name)

    @contextmanager
    def _locked_ledger(self) -> Iterator[LedgerWriter]:
        with self._lock, layout.translate_write_errors(self._store_path):
            try:
                yield self._ledger or self._claim_ledger()
            except BaseException:
                # The ledger may now end in a partial line. Claiming it again repairs that, as after a crash.
                self._release_ledger()
                raise

    def _claim_ledger(self) -> LedgerWriter:
        layout.initialize(self._store_path)
        self._control_log = ControlLog(self._store_path).refresh()
        self._control_log.warn_if_untrusted()
        self._ledger = LedgerWriter.claim(self._store_path)
        return self._ledger

    def _release_ledger(self) -> None:
        if self._ledger:
            self._ledger.release()
            self._ledger = None
