"""The read path: SQL queries, and lookups of runs and records. Reading waits for no lock and needs no write access."""

import json
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import duckdb

from otel_agent_replay.model import attributes, ids
from otel_agent_replay.model.errors import IncompleteError, OtrError
from otel_agent_replay.model.span import Span
from otel_agent_replay.model.text import one_line, truncate
from otel_agent_replay.project import store_location
from otel_agent_replay.store import backends, costs, database, layout, rows
from otel_agent_replay.store.database import Row, literal
from otel_agent_replay.store.index import updater
from otel_agent_replay.store.ledger.reader import LedgerCursor
from otel_agent_replay.store.prices import OwnPrices
from otel_agent_replay.store.snapshot import Snapshot

_CANDIDATES_SHOWN = 10
_RUNS = "SELECT trace_id, span_id, trace_ids, name, started_at, status FROM runs"
_AUDIT_ENTRIES_PER_INSERT = 10_000
_AUDIT_FIELDS = {"time_ns": "BIGINT", "trace_ids": ["VARCHAR"]} | dict.fromkeys(
    ("who", "host", "action", "query", "key", "batch"), "VARCHAR"
)
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


_MAX_SEEN = 100_000


class StoreReader:
    """Reads a store. Each call sees what was stored before it began or, if `frozen`, before the first call."""

    def __init__(
        self,
        store_path: Path,
        correlation_attributes: Sequence[str] = (),
        *,
        prices: OwnPrices | None = None,
        frozen: bool = False,
        confined: bool = False,
    ) -> None:
        """Open a store. If `confined`, queries can only read the store's files, and have limited memory."""
        layout.check_version(store_path)
        self._store_path = store_path
        self._correlation_attributes = list(correlation_attributes)
        self._prices = prices or {}
        self._name = store_location.name(store_path)
        self._frozen, self._confined = frozen, confined
        self._views_lock = threading.Lock()
        self._has_all_views: weakref.WeakSet[duckdb.DuckDBPyConnection] = weakref.WeakSet()
        self._has_prices: weakref.WeakSet[duckdb.DuckDBPyConnection] = weakref.WeakSet()
        self._cursors: weakref.WeakSet[duckdb.DuckDBPyConnection] = weakref.WeakSet()
        self._cached: tuple[duckdb.DuckDBPyConnection, Snapshot] | None = None

    def sql(self, query: str, params: object = None, *, all_views: bool = True) -> duckdb.DuckDBPyRelation:
        """Return a lazy relation over the views. It outlives this reader, and stays valid through a compaction.

        Without `all_views` it is quicker, and the query may use no public view but `runs`.
        """
        with database.translate_errors():
            cursor = self._cursor(
                all_views=all_views, needs_prices=partial(costs.is_needed, query=query, params=params)
            )
            if all_views and "audit" in query.lower():  # The audit ledgers are read only when they may be wanted.
                load_audit_view(cursor, self._store_path)
            return database.run_query(cursor, query, params)

    def interrupt(self) -> None:
        """Cancel the queries in progress. Call it from another thread."""
        for cursor in list(self._cursors):
            cursor.interrupt()

    def rows(self, signal: layout.Signal, trace_ids: Iterable[str]) -> list[Row]:
        """Return the deduplicated records of these traces, in time order."""
        with database.translate_errors():
            connection, snapshot = self._open()
            wanted = list(trace_ids)
            cursor, files = connection.cursor(), snapshot.files
            if signal == "spans":  # The index knows when they were stored, so few files need to be opened.
                traces = _indexed_traces(database.in_condition("trace_id", wanted))
                ((first_ns, last_ns),) = cursor.execute(f"SELECT min(first_ns), max(last_ns) FROM {traces}").fetchall()
                files = [] if first_ns is None else snapshot.files_stored_between(first_ns, last_ns)
            source = database.signal_source(snapshot, signal, files)
            return database.fetch_records(cursor, signal, wanted, "true", source)

    def spans(self, trace_id: str) -> list[Span]:
        return [rows.to_span(row) for row in self.rows("spans", [trace_id])]

    def traces_to_rebuild(self, trace_id: str) -> list[str]:
        """Return the traces from which this trace's runs are rebuilt, or none if we recorded it."""
        (trace,) = self._fetch(f"SELECT reading, cluster FROM {_indexed_traces(f'trace_id = {literal(trace_id)}')}")
        if trace["reading"] == "ours":
            return []
        if trace["cluster"] is None:
            return [trace_id]
        cluster = _indexed_traces(f"cluster = {literal(trace['cluster'])} AND reading <> 'ours'")
        return [row["trace_id"] for row in self._fetch(f"SELECT trace_id FROM {cluster}")]

    def run_labels(self, trace_id: str, span_id: str) -> tuple[str | None, str | None]:
        """Return a run's conversation id and service."""
        run_id = literal(f"{trace_id}-{span_id}")
        runs = self._fetch(f"SELECT conversation_id, service FROM runs WHERE run_id = {run_id}")
        return (runs[0]["conversation_id"], runs[0]["service"]) if runs else (None, None)

    def find_run(self, trace_id: str | None, span_id: str | None = None) -> tuple[str, str]:
        """Return the full ids of a run's trace and entry span. With no trace id, find the run that ended last."""
        trace_prefix = "" if trace_id is None else self.trace_prefix(trace_id)
        span_prefix = "" if span_id is None else parse_span_prefix(span_id)
        if trace_prefix:
            runs = self._runs_with_prefix(trace_prefix)
        else:
            has_span = f"starts_with(span_id, '{span_prefix}')"
            runs = self._fetch(f"{_RUNS} ORDER BY {has_span} DESC, ended_at DESC, run_id LIMIT {_CANDIDATES_SHOWN}")
        if not runs and trace_prefix and (stored_trace := self.find_trace(trace_prefix)):
            raise IncompleteError(
                f"Trace {stored_trace} is stored, but no model call, tool or retrieval in it makes a run. "
                "Check that the agent's SDK is instrumented. "
                f"To see what came: otr sql \"from spans where trace_id = '{stored_trace}'\""
            )
        if not runs:
            raise OtrError(self._explain_no_run(trace_id))
        matching = [run for run in runs if run["span_id"].startswith(span_prefix)]
        if not matching:
            raise OtrError(
                f"No run has the span id {span_prefix}. Give --span-id one of these:{_format_candidates(runs)}"
            )
        if trace_id is not None and len(matching) > 1:
            raise OtrError(_explain_ambiguity(trace_prefix, matching))
        return matching[0]["trace_id"], matching[0]["span_id"]

    def find_trace(self, trace_id: str) -> str | None:
        """Return the full id of a stored trace, whether or not it is part of a run."""
        prefix = self.trace_prefix(trace_id)
        traces = self._fetch(
            f"SELECT trace_id FROM {_indexed_traces(f'starts_with(trace_id, {literal(prefix)})')} LIMIT 2"
        )
        if len(traces) > 1:
            raise OtrError(f"The id {prefix} is ambiguous: several traces begin with it. Give more of it.")
        return traces[0]["trace_id"] if traces else None

    def trace_prefix(self, text: str) -> str:
        """Return the first digits, or all, of the trace id that a user means. It may be another tool's id."""
        imported = ids.to_trace_id(text.strip())
        if imported == text or self._fetch(f"SELECT 1 FROM {_indexed_traces(f'trace_id = {literal(imported)}')}"):
            return imported
        return parse_trace_prefix(text)

    def has_run(self, trace_id: str) -> bool:
        return bool(self._runs_with_prefix(trace_id))

    def find_runs(self, where: str) -> list[tuple[str, str]]:
        """Return the trace and span ids of the runs that match an SQL condition on `runs`, oldest first."""
        query = f"SELECT trace_id, span_id FROM runs WHERE ({where}\n) ORDER BY started_at, run_id"
        with database.translate_errors():
            return self.sql(query).fetchall()

    def count_runs(self, first_batch: str, last_batch: str) -> Row:
        """Count the runs that have a record in these batches of one writer, their calls, and their unread spans."""
        in_batches = f"batch BETWEEN {literal(first_batch)} AND {literal(last_batch)}"
        query = f"""
            WITH members AS (SELECT run_id, unnest(trace_ids) AS trace_id FROM runs),
            arrived AS (
                SELECT trace_id FROM stored.spans WHERE {in_batches}
                UNION SELECT trace_id FROM stored.logs WHERE {in_batches}
            ),
            touched AS MATERIALIZED (SELECT DISTINCT run_id FROM members SEMI JOIN arrived USING (trace_id))
            SELECT
                count(*) AS runs,
                (SELECT count(*) FROM model_calls SEMI JOIN touched USING (run_id)) AS model_calls,
                (SELECT count(*) FROM tool_calls SEMI JOIN touched USING (run_id)) AS tool_calls,
                coalesce(sum(unread_spans), 0)::BIGINT AS unread_spans,
                arg_max(trace_id, unread_spans) AS most_unread_trace_id
            FROM stored.index SEMI JOIN touched USING (run_id) WHERE part = 'run'
        """
        with database.translate_errors():
            return database.fetch_rows(self.sql(query))[0]

    def ledger_lengths(self) -> dict[str, int]:
        """Return how many entries each writer's ledger has now."""
        with Snapshot(self._store_path) as snapshot:
            return {name: length for name, length in snapshot.lengths.items() if name != layout.INDEX}

    def explain_empty(self) -> str:
        """Return the message for a store that has no runs."""
        candidate = f"stored.text_at(attributes, '{attributes.ENTRY_CANDIDATE}')"
        if rows := self._fetch(
            f"SELECT {candidate} AS name FROM stored.spans WHERE role = 'step' AND {candidate} <> '' LIMIT 1"
        ):
            return (
                f"No run is in {self._name}: its model calls were made outside any request or job. "
                f"Record again with `otr run --entry {one_line(rows[0]['name'])}`."
            )
        if self._fetch("SELECT 1 FROM stored.spans LIMIT 1"):
            return (
                f"No run is in {self._name}: it has spans, but no model call, tool or retrieval among them. "
                'Check that the agent\'s SDK is instrumented. To see what came: otr sql "from spans"'
            )
        return f"The store at {self._name} has no runs. Record one with `otr run -- COMMAND`, or give --store another."

    def _runs_with_prefix(self, prefix: str) -> list[Row]:
        """Return the runs of the traces with this prefix. A trace that duplicates a recording resolves to that."""
        is_member = f"len(list_filter(trace_ids, lambda member: starts_with(member, '{prefix}'))) > 0"
        clusters = f"SELECT cluster FROM {_indexed_traces(f'starts_with(trace_id, {literal(prefix)})')}"
        is_repeated = (
            f"trace_id IN (SELECT trace_id FROM {_indexed_traces(f'cluster IN ({clusters})')} AND reading = 'ours')"
        )
        order = "ORDER BY ended_at DESC, run_id"
        return self._fetch(f"{_RUNS} WHERE {is_member} {order}") or self._fetch(f"{_RUNS} WHERE {is_repeated} {order}")

    def _explain_no_run(self, trace_id: str | None) -> str:
        if trace_id is not None and self._fetch("SELECT 1 FROM runs LIMIT 1"):
            return f"No run in {self._name} has the trace id {trace_id}. `otr ls` lists the runs."
        return self.explain_empty()

    def _fetch(self, query: str) -> list[Row]:
        """Run one of our own queries, which use no public view but `runs`."""
        with database.translate_errors():
            return database.fetch_rows(self.sql(query, all_views=False))

    def _cursor(
        self, *, all_views: bool, needs_prices: Callable[[duckdb.DuckDBPyConnection], bool] = lambda _: False
    ) -> duckdb.DuckDBPyConnection:
        """Return a new cursor. Each query has its own, so that fetching from one relation never ends another."""
        connection, snapshot = self._open()
        cursor = connection.cursor()
        cursor.execute("SET enable_progress_bar = false")  # It would be printed among the results.
        # A relation holds its cursor, and the cursor keeps the snapshot's files pinned.
        weakref.finalize(cursor, id, snapshot)
        self._cursors.add(cursor)
        with self._views_lock:
            if all_views and connection not in self._has_all_views:
                audit_view = f"CREATE VIEW audit AS {_audit_rows(repr('[]'))}"  # See `load_audit_view`.
                connection.execute(database.read_script("detail_views.sql") + audit_view)
                self._has_all_views.add(connection)
            if connection not in self._has_prices and needs_prices(cursor):
                cursor.execute(
                    f"CREATE OR REPLACE MACRO {costs.macro(costs.billed_models(cursor), self._prices, literal)}"
                )
                self._has_prices.add(connection)
        return cursor

    def _open(self) -> tuple[duckdb.DuckDBPyConnection, Snapshot]:
        if self._cached and self._frozen:
            return self._cached
        try:
            snapshot = Snapshot(self._store_path)
            if self._cached is None or self._cached[1].files != snapshot.files:
                connection, indexed_snapshot = updater.connect_up_to_date(self._store_path, snapshot)
                connection.execute(database.runs_view_statements(self._correlation_attributes, literal))
                if self._confined:
                    from otel_agent_replay.store.sql_sandbox import confine  # It loads fsspec.

                    confine(connection, indexed_snapshot)
                self._cached = connection, indexed_snapshot
        except OSError as error:
            raise OtrError(f"Cannot read {error.filename}: {error.strerror}. Check the store's permissions.") from None
        return self._cached


def load_audit_view(cursor: duckdb.DuckDBPyConnection, store_path: Path) -> None:
    """Read the audit ledgers into a table of the cursor's own, which shadows the empty view `audit`."""
    backend = backends.for_store(store_path)
    cursor.execute(f"CREATE TEMP TABLE audit AS {_audit_rows(repr('[]'))}")
    for name in filter(layout.is_audit_ledger, layout.list_ledgers(backend)):
        entries = LedgerCursor(backend, name).entries()
        while chunk := list(islice(entries, _AUDIT_ENTRIES_PER_INSERT)):
            cursor.execute(f"INSERT INTO temp.audit {_audit_rows('?')}", [json.dumps(chunk)])


def _audit_rows(entries: str) -> str:
    return f"""
        SELECT stored.moment(time_ns) AS logged_at, who, host, action, trace_ids, query, key, batch AS entry
        FROM (SELECT entry.* FROM unnest(from_json({entries}, '{json.dumps([_AUDIT_FIELDS])}')) AS entries(entry))
    """


def _indexed_traces(condition: str) -> str:
    return f"stored.index WHERE part = 'trace' AND {condition}"


def _explain_ambiguity(trace_prefix: str, runs: list[Row]) -> str:
    traces = {member for run in runs for member in run["trace_ids"] if member.startswith(trace_prefix)}
    if len(traces) > 1:
        candidates = _format_candidates(runs)
        return f"The id {trace_prefix} is ambiguous: {len(traces)} traces begin with it. Give more of it:{candidates}"
    trace_id = min(traces, default=trace_prefix)
    return f"The trace {trace_id} holds {len(runs)} runs. Choose one with --span-id:{_format_candidates(runs)}"


def _format_candidates(runs: list[Row]) -> str:
    lines = [
        f"--trace-id {run['trace_id']} --span-id {run['span_id']}  {run['started_at']:%Y-%m-%d %H:%M:%S}  "
        + truncate(" ".join(f"{run['status']} {run['name'] or ''}".split()), 60)
        for run in runs[:_CANDIDATES_SHOWN]
    ]
    if len(runs) > _CANDIDATES_SHOWN:
        lines.append(f"and {len(runs) - _CANDIDATES_SHOWN} more")
    return "".join(f"\n  {line}" for line in lines)


def parse_trace_prefix(text: str) -> str:
    """Return the hex digits of a trace id, a prefix of one, or a traceparent, as a user types or pastes it."""
    normalized = ids.without_prefix(text)
    if traceparent := _TRACEPARENT.fullmatch(normalized):
        return traceparent[1]
    digits = normalized.replace("-", "")
    if not re.fullmatch("[0-9a-f]{1,32}", digits):
        raise OtrError(
            f"{text!r} is not a trace id, nor the id of an imported trace. Give its 32 hex digits, the first few "
            "of them, or a traceparent; `otr ls` lists the runs."
        )
    return digits


def parse_span_prefix(text: str) -> str:
    digits = text.strip().lower()
    if not re.fullmatch("[0-9a-f]{1,16}", digits):
        raise OtrError(f"{text!r} is not a span id. Give its 16 hex digits, or the first few of them.")
    return digits


class StepFollower:
    """Polls a store for newly stored steps."""

    def __init__(self, reader: StoreReader) -> None:
        """The reader must not be frozen."""
        self._reader, self._lengths = reader, reader.ledger_lengths()
        self._seen: dict[tuple[object, ...], None] = {}

    def poll(self) -> list[Row]:
        """Return the steps stored since the last poll or since creation, without those that were sent again."""
        previous, self._lengths = self._lengths, self._reader.ledger_lengths()
        ranges = [
            f"batch > {literal(layout.batch_name(name, previous.get(name, 0)))} "
            f"AND batch <= {literal(layout.batch_name(name, end))}"
            for name, end in self._lengths.items()
            if end > previous.get(name, 0)
        ]
        if not ranges:
            return []
        query = f"""
            WITH arrived AS MATERIALIZED (SELECT trace_id, span_id FROM stored.spans WHERE {" OR ".join(ranges)})
            SELECT started_at, run.trace_id, service, conversation_id, "index", kind, step.name, outcome, duration_ms
            FROM (SELECT run_id, trace_id, service, conversation_id FROM runs) AS run
            JOIN (FROM steps SEMI JOIN arrived USING (trace_id)) AS step USING (run_id)
            WHERE step.span_id IN (SELECT span_id FROM arrived) OR coalesce(step.span_id, '') = ''
            ORDER BY started_at, "index"
        """
        with database.translate_errors():
            return [row for row in database.fetch_rows(self._reader.sql(query)) if self._is_new(row)]

    def _is_new(self, row: Row) -> bool:
        if (key := (row["trace_id"], row["started_at"], row["name"], row["outcome"])) in self._seen:
            return False
        self._seen[key] = None
        if len(self._seen) > _MAX_SEEN:
            del self._seen[next(iter(self._seen))]
        return True
