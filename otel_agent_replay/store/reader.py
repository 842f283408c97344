"""The one way out of a store. Reading takes no lock and creates nothing."""

import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb

from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.core.span import Span
from otel_agent_replay.store import database, ids, layout, rows
from otel_agent_replay.store.snapshot import Snapshot

_CANDIDATES_SHOWN = 10
_ONCE_IN_ORDER = {
    "spans": """QUALIFY stored.copy_rank(trace_id, span_id, origin, outcome, stored_ns, batch, position) = 1
        ORDER BY start_ns, span_id""",
    "logs": """
        QUALIFY row_number() OVER (PARTITION BY digest ORDER BY origin <> 'local', stored_ns, batch, position) = 1
        ORDER BY time_ns, observed_ns, stored_ns, batch, position""",
}


class Reader:
    """Each call sees what was stored before it began."""

    def __init__(self, home: Path) -> None:
        layout.check_version(home)
        self._home = home
        self._opened: tuple[duckdb.DuckDBPyConnection, Snapshot] | None = None

    def sql(self, query: str, params: object = None) -> duckdb.DuckDBPyRelation:
        """A lazy relation over the views. It stays usable without this reader."""
        with database.explaining_errors():
            connection, pins = self._open()
            cursor = connection.cursor()  # Its own, so that fetching from one relation never ends another.
            weakref.finalize(cursor, id, pins)  # Relations hold their cursor, and so the files stay as long.
            return database.query(cursor, query, params)

    def rows(self, signal: layout.Signal, trace_ids: Iterable[str]) -> list[dict[str, Any]]:
        """Every record of these traces, once, in the order of their times."""
        listed = ", ".join(map(database.literal, trace_ids)) or "NULL"
        return self._fetch(f"FROM stored.{signal} WHERE trace_id IN ({listed}) {_ONCE_IN_ORDER[signal]}")

    def spans(self, trace_id: str) -> list[Span]:
        return [rows.to_span(row) for row in self.rows("spans", [trace_id])]

    def find_run(self, trace_id: str | None, span_id: str | None = None) -> tuple[str, str]:
        """The full ids of a run's trace and entry span. With no trace id, the run that ended last."""
        trace_prefix = "" if trace_id is None else ids.trace_prefix(trace_id)
        span_prefix = "" if span_id is None else ids.span_prefix(span_id)
        in_trace = self._fetch(f"""
            SELECT trace_id, span_id, name, started_at, status FROM runs
            WHERE starts_with(trace_id, '{trace_prefix}') ORDER BY ended_at DESC, run_id
            {"LIMIT 1" if trace_id is None and span_id is None else ""}
        """)
        if not in_trace:
            raise OtrError(self._why_no_run(trace_id))
        chosen = [run for run in in_trace if run["span_id"].startswith(span_prefix)]
        if not chosen:
            raise OtrError(f"No run has the span id {span_prefix}. Give --span-id one of these:{_listing(in_trace)}")
        if trace_id is not None and len(chosen) > 1:
            raise OtrError(_why_ambiguous(trace_prefix, chosen))
        return chosen[0]["trace_id"], chosen[0]["span_id"]

    def find_runs(self, where: str) -> list[tuple[str, str]]:
        """The runs that meet a SQL condition on `runs`, oldest first."""
        found = self._fetch(f"SELECT trace_id, span_id FROM runs WHERE ({where}\n) ORDER BY started_at, run_id")
        return [(run["trace_id"], run["span_id"]) for run in found]

    def _why_no_run(self, trace_id: str | None) -> str:
        if trace_id is not None and self._fetch("SELECT 1 FROM runs LIMIT 1"):
            return f"No run in {self._home} has the trace id {trace_id}. `otr ls` lists the runs."
        return f"The store at {self._home} has no runs. Record one with `otr run -- COMMAND`, or give --store another."

    def _fetch(self, query: str) -> list[dict[str, Any]]:
        relation = self.sql(query)
        columns = relation.columns
        with database.explaining_errors():
            return [dict(zip(columns, row, strict=True)) for row in relation.fetchall()]

    def _open(self) -> tuple[duckdb.DuckDBPyConnection, Snapshot]:
        try:
            now = Snapshot(self._home)
        except OSError as error:
            raise OtrError(f"Cannot read {error.filename}: {error.strerror}. Check the store's permissions.") from None
        if self._opened is None or self._opened[1].files != now.files:
            self._opened = database.connect(self._home, now.files), now
        return self._opened


def _why_ambiguous(trace_prefix: str, runs: list[dict[str, Any]]) -> str:
    traces = {run["trace_id"] for run in runs}
    if len(traces) > 1:
        return (
            f"The id {trace_prefix} is ambiguous: {len(traces)} traces begin with it. Give more of it:{_listing(runs)}"
        )
    return f"The trace {traces.pop()} holds {len(runs)} runs. Choose one with --span-id:{_listing(runs)}"


def _listing(runs: list[dict[str, Any]]) -> str:
    lines = [
        f"--trace-id {run['trace_id']} --span-id {run['span_id']}  {run['started_at']:%Y-%m-%d %H:%M:%S}  "
        + " ".join(f"{run['status']} {run['name'] or ''}".split())[:60]
        for run in runs[:_CANDIDATES_SHOWN]
    ]
    if len(runs) > _CANDIDATES_SHOWN:
        lines.append(f"and {len(runs) - _CANDIDATES_SHOWN} more")
    return "".join(f"\n  {line}" for line in lines)
