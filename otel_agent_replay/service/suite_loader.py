"""Loads a suite's runs from the store, many to a query."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from otel_agent_replay.ingest.spools.local import ingest_spools
from otel_agent_replay.model.errors import IncompleteError
from otel_agent_replay.model.run import Run
from otel_agent_replay.model.span import Span
from otel_agent_replay.service import repository
from otel_agent_replay.service.context import Context
from otel_agent_replay.store import layout, rows
from otel_agent_replay.store.database import Row
from otel_agent_replay.store.reader import StoreReader

RunIds = tuple[str, str]  # The ids of a run's trace and entry span.
RowsByTrace = dict[str, list[tuple[int, Row]]]  # Each row comes with its position in time order.

# A whole batch is held in memory. So is the one before it, for a run that is replayed twice.
_SPANS_PER_BATCH = 1000
_CACHED_BATCHES = 2

_RUNS_QUERY = """
    WITH traces AS NOT MATERIALIZED (SELECT trace_id, reading, cluster FROM stored.index WHERE part = 'trace'),
    wanted AS (FROM runs WHERE run_id IN (SELECT unnest(string_split($1, ' ')))),
    clusters AS (
        SELECT cluster, list(trace_id) AS members FROM traces
        WHERE reading <> 'ours' AND cluster IN (SELECT cluster FROM traces SEMI JOIN wanted USING (trace_id))
        GROUP BY cluster
    )
    SELECT trace_id, span_id, conversation_id, service, steps,
        if(reading = 'ours', [], coalesce(members, [trace_id])) AS rebuilt_from
    FROM wanted JOIN traces USING (trace_id) LEFT JOIN clusters USING (cluster)
"""


@dataclass(slots=True)
class _Batch:
    trace_ids: frozenset[str]
    records: dict[layout.Signal, RowsByTrace] = field(default_factory=dict)
    spans: dict[str, list[Span]] = field(default_factory=dict)


class BatchingReader(StoreReader):
    """A reader of one snapshot that fetches a run's neighbours with it, since a query costs more than a warm replay."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._lock = threading.Lock()
        self._runs: dict[RunIds, Row] = {}
        self._rebuilt_from: dict[str, list[str]] = {}
        self._batch_trace_ids: dict[RunIds, frozenset[str]] = {}
        self._cached_batch = lru_cache(_CACHED_BATCHES)(_Batch)
        self._batch = _Batch(frozenset())

    def plan_batches(self, run_ids: list[RunIds]) -> None:
        """Prepare to `load` these runs, which is quickest in this order."""
        runs = repository.fetch_rows(self, _RUNS_QUERY, [" ".join(map("-".join, run_ids))])
        self._runs = {(run["trace_id"], run["span_id"]): run for run in runs}
        self._rebuilt_from = {run["trace_id"]: run["rebuilt_from"] for run in runs}
        members: list[RunIds] = []
        trace_ids: set[str] = set()
        span_count = 0
        for position, ids in enumerate(run_ids, 1):
            members.append(ids)
            trace_ids.update(self._rebuilt_from.get(ids[0]) or [ids[0]])
            span_count += 1 + self._runs.get(ids, {}).get("steps", 0)
            if span_count >= _SPANS_PER_BATCH or position == len(run_ids):
                self._batch_trace_ids |= dict.fromkeys(members, frozenset(trace_ids))
                members, trace_ids, span_count = [], set(), 0

    def load(self, ids: RunIds) -> Run:
        if ids not in self._runs:
            raise IncompleteError(f"Since it was chosen, run {ids[0]} has been erased or has joined another.")
        with self._lock:
            self._batch = self._cached_batch(self._batch_trace_ids[ids])
            return repository.read(self, *ids)

    def traces_to_rebuild(self, trace_id: str) -> list[str]:
        return self._rebuilt_from[trace_id]

    def run_labels(self, trace_id: str, span_id: str) -> tuple[str | None, str | None]:
        run = self._runs[trace_id, span_id]
        return run["conversation_id"], run["service"]

    def rows(self, signal: layout.Signal, trace_ids: Iterable[str]) -> list[Row]:
        wanted = set(trace_ids)
        if not wanted <= self._batch.trace_ids:
            return super().rows(signal, wanted)
        if signal not in self._batch.records:
            self._batch.records[signal] = _group_by_trace(super().rows(signal, self._batch.trace_ids))
        by_trace = self._batch.records[signal]
        return [row for _, row in sorted(entry for trace_id in wanted for entry in by_trace.get(trace_id, ()))]

    def spans(self, trace_id: str) -> list[Span]:
        cache = self._batch.spans
        if not cache:
            self._prefetch_spans()
        if trace_id not in cache:
            cache[trace_id] = super().spans(trace_id)
        return cache[trace_id]

    def _prefetch_spans(self) -> None:
        """Cache the spans of the batch's traces, and of the traces that they link to, such as their prologues'."""
        own = {trace_id: StoreReader.spans(self, trace_id) for trace_id in self._batch.trace_ids}
        native_traces = (spans for trace_id, spans in own.items() if self._rebuilt_from.get(trace_id) == [])
        linked = {link.trace_id for spans in native_traces for span in spans for link in span.links[:1]} - own.keys()
        linked_rows = _group_by_trace(super().rows("spans", linked)) if linked else {}
        self._batch.spans |= own
        for trace_id in linked:
            self._batch.spans[trace_id] = [rows.to_span(row) for _, row in linked_rows.get(trace_id, ())]


def open_batching_reader(context: Context) -> BatchingReader:
    if context.is_remote:
        from otel_agent_replay.service.remote_reader import RemoteReader

        class RemoteBatchingReader(BatchingReader, RemoteReader):
            """Defined here, since a local suite need not load the HTTP client."""

        return RemoteBatchingReader(context.remote())
    reader = BatchingReader(
        context.store_path, context.settings.correlation_attributes, prices=context.settings.prices, frozen=True
    )
    ingest_spools(context.store_path)
    return reader


def _group_by_trace(records: list[Row]) -> RowsByTrace:
    by_trace: RowsByTrace = {}
    for position, row in enumerate(records):
        by_trace.setdefault(row["trace_id"], []).append((position, row))
    return by_trace
