"""A long-lived, read-only session on a store, for a server with many callers. It caches readers and opened runs."""

import logging
import re
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import Any, Literal, TypeVar, cast

from otel_agent_replay.diff.runs import Diff
from otel_agent_replay.governance.audit import mask_query
from otel_agent_replay.ingest.spools.local import ingest_spools
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.service import comparisons, costs, repository, run_list, scripts
from otel_agent_replay.service.checks import BackgroundChecker
from otel_agent_replay.service.context import Caller, Context
from otel_agent_replay.service.run_list import RunPage, RunSearch
from otel_agent_replay.service.runs import RunView
from otel_agent_replay.service.search import runs_in_trace
from otel_agent_replay.service.selection import RunId
from otel_agent_replay.service.sql_worker import SqlWorkers
from otel_agent_replay.store import database, layout
from otel_agent_replay.store.database import Row
from otel_agent_replay.store.reader import StoreReader
from otel_agent_replay.store.snapshot import Snapshot

Value = TypeVar("Value")

_MAX_CACHED_VALUES = 12
# While a store is being written to, stepping through a run would otherwise load the whole run for each step.
_STALE_SECONDS = 20
# A list that refreshes itself, or a walk through one run's steps, is audited once in this time.
_AUDIT_INTERVAL_SECONDS = 300

_log = logging.getLogger(__name__)


class RunNotFound(OtrError):
    """The id names no run, or several."""


class LinkedRun(RunView):
    """A run with its row of the view `runs`, and the rows of its `parent`, `forks`, `agents` and `conversation`."""

    def __init__(self, context: Context, reader: StoreReader, run_id: RunId) -> None:
        try:
            trace_id, span_id = reader.find_run(*run_id)
        except OtrError as error:
            raise RunNotFound(str(error)) from None
        super().__init__(context, repository.read(reader, trace_id, span_id), reader=reader)
        self.related = run_list.related_runs(reader, self.run, trace_id, span_id)
        self.row = self.related.pop("own")[0]
        self.id: str = self.row["id"]

    @cached_property
    def step_costs(self) -> dict[int, float | None]:
        """The cost of each model step, by index."""
        assert self._reader is not None
        steps = [{"index": step.index, "span_id": step.span_id, "kind": step.kind} for step in self.steps.values()]
        priced = costs.add_to_json(self._reader, self.row | {"steps": steps})
        return {step["index"]: step.get("cost_usd") for step in priced["steps"]}


class StoreVersion:
    """The store as long as its files stay the same."""

    def __init__(self, context: Context, number: int, files: list[str]) -> None:
        self.number = number
        self.files = files
        self._context = context
        self._lock = threading.Lock()
        self._reader: StoreReader | None = None

    @property
    def reader(self) -> StoreReader:
        """Opened on first use. A page queries `runs` many times, so that view is materialized."""
        with self._lock:
            if self._reader is None:
                reader = repository.new_reader(self._context)
                reader.sql("""
                    CREATE TABLE stored.cached_runs AS FROM runs;
                    CREATE OR REPLACE VIEW runs AS FROM stored.cached_runs; SELECT 1
                """)
                self._reader = reader
            return self._reader

    def has_spans(self) -> bool:
        return bool(repository.fetch_rows(self.reader, "SELECT 1 FROM spans LIMIT 1"))


@dataclass(frozen=True)
class _CacheEntry:
    value: Any
    version: int
    created_at: float


class Explorer:
    """Threads may share one. Each method that returns content writes its audit entry first."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._cache_lock = threading.Lock()
        self._version_numbers = count(time.time_ns())  # A browser may hold a number from before a restart.
        self._version: StoreVersion | None = None
        self._entries: dict[Hashable, _CacheEntry] = {}
        self.checker = BackgroundChecker(context, lambda: self.current_version().number)
        self._sql_workers = SqlWorkers(context)
        self._ingest_lock = threading.Lock()
        self._last_ingest_error: str | None = None
        self._audit_lock = threading.Lock()
        self._audited_at: dict[tuple[object, ...], float] = {}

    def close(self) -> None:
        self._sql_workers.close()
        self.checker.close()

    def open_store(self) -> None:
        """Raise an `OtrError` now if the store cannot be read."""
        self.refresh()
        self.current_version().reader.sql("FROM runs")

    def refresh(self) -> None:
        """Ingest the waiting spools. A failure is only logged, since what is stored can still be read."""
        with self._ingest_lock:
            try:
                ingest_spools(self.context.store_path)
                self.current_version()
                self._last_ingest_error = None
            except (OtrError, OSError) as error:
                if str(error) != self._last_ingest_error:
                    _log.warning("Cannot ingest new runs, and will keep trying: %s", error)
                self._last_ingest_error = str(error)

    def current_version(self) -> StoreVersion:
        """Return the store's current version, and evict what is out of date, so that erased content does not stay.

        A request should call this once, since in a bucket it takes several round trips.
        """
        with self._cache_lock:
            with Snapshot(self.context.store_path) as snapshot:
                if self._version is None or self._version.files != snapshot.files:
                    if self._version and _erasure_files(self._version.files) != _erasure_files(snapshot.files):
                        self._entries = {}
                    self._version = StoreVersion(self.context, next(self._version_numbers), snapshot.files)
            oldest = time.monotonic() - _STALE_SECONDS
            self._entries = {
                key: entry
                for key, entry in self._entries.items()
                if entry.version == self._version.number or entry.created_at > oldest
            }
            return self._version

    def list_services(self, caller: Caller, version: StoreVersion, search: RunSearch) -> list[str] | None:
        """Return the services that a search can choose from, or None if the store has no runs."""
        query = "SELECT DISTINCT service FROM runs ORDER BY service LIMIT 500"
        if not (rows := repository.fetch_rows(version.reader, query)):
            return None
        self._audit(caller, "list", query=search.describe())
        return [row["service"] for row in rows if row["service"]]

    def list_runs(self, caller: Caller, version: StoreVersion, search: RunSearch, page: int) -> RunPage:
        self._audit(caller, "list", query=search.describe())
        flagged = self.checker.latest().trace_ids_by_rule
        return run_list.fetch_page(version.reader, self._cached, search, flagged, page)

    def excerpts(self, caller: Caller, run_ids: list[str]) -> dict[str, Row]:
        self._audit(caller, "list")
        return self._cached(("excerpts", *run_ids), partial(run_list.excerpts, run_ids=run_ids))

    def conversation(self, caller: Caller, conversation_id: str, number: int) -> tuple[RunPage, dict[str, Row]]:
        """Return one page of a conversation's runs, oldest first, and their excerpts."""
        reader = self.current_version().reader
        page = run_list.fetch_page(
            reader, self._cached, RunSearch(conversation=conversation_id, sort="started"), {}, number
        )
        if not (conversation_id and page.runs):
            raise RunNotFound("No run belongs to that conversation.")
        self._audit(caller, "show", [run["trace_id"] for run in page.runs])
        return page, run_list.excerpts(reader, [run["run_id"] for run in page.runs])

    def is_ambiguous(self, trace_id: str) -> bool:
        return len(runs_in_trace(self.current_version().reader, trace_id)) > 1

    def show(self, caller: Caller, run_id: RunId, *, allow_stale: bool = False) -> LinkedRun:
        view = self._open_run(run_id, allow_stale=allow_stale)
        self._audit(caller, "show", view.run.trace_ids)
        return view

    def diff(self, caller: Caller, first_id: RunId, second_id: RunId) -> tuple[LinkedRun, LinkedRun, Diff]:
        first, second = self._open_run(first_id), self._open_run(second_id)
        self._audit(caller, "diff", [*first.run.trace_ids, *second.run.trace_ids])
        diff = comparisons.compare(first.run, second.run, comparisons.local_comparer(), self.context.settings.effects)
        return first, second, diff

    def script(self, caller: Caller, run_id: RunId) -> tuple[str, scripts.RenderedScript]:
        """Return the run's trace id and its replay script."""
        run = self._open_run(run_id).run
        script = scripts.render([run], embeds_bookkeeping=True)
        self._audit(caller, "script", run.trace_ids)
        return run.trace_id, script

    def query(self, caller: Caller, query: str, result_format: Literal["table", "csv"]) -> bytes:
        """Run a caller's SQL in a sandbox. A `table` is the first rows, as JSON."""
        self._audit(caller, "export" if result_format == "csv" else "query", query=query)
        return self._sql_workers.fetch(caller, query, result_format)

    def remote_query(self, caller: Caller, session: str, query: str, params: object, result_format: str) -> bytes:
        """Like `query`, for `--store`. A `session` is one command, which may repeat a query with other values."""
        self._audit(caller, "query", query=mask_query(query), session=session)
        return self._sql_workers.fetch(caller, query, result_format, params)

    def audit_remote_use(self, caller: Caller, action: str, trace_ids: Sequence[object]) -> None:
        """Log what a remote command says that it reads runs for. No other text of its choice gets into the log."""
        valid_ids = [text for text in trace_ids if isinstance(text, str) and re.fullmatch("[0-9a-f]{32}", text)]
        self.context.for_caller(caller).audit(action, trace_ids=valid_ids)

    def ledger_lengths(self) -> dict[str, int]:
        return repository.new_reader(self.context).ledger_lengths()

    def prepare_query(self) -> None:
        """Start the next query's process, so that it loads while the query is typed."""
        self._sql_workers.start_spare()

    def view_columns(self) -> dict[str, list[tuple[str, str]]]:
        """Return the name and type of each column, by view."""
        return self._cached("views", _view_columns, allow_stale=True)

    def _open_run(self, run_id: RunId, *, allow_stale: bool = False) -> LinkedRun:
        load = partial(LinkedRun, self.context, run_id=run_id)
        try:
            return self._cached(("run", run_id), load, allow_stale=allow_stale)
        except RunNotFound:  # It may have been recorded a moment ago.
            self.refresh()
            return self._cached(("run", run_id), load, allow_stale=allow_stale)

    def _cached(self, key: Hashable, read: Callable[[StoreReader], Value], *, allow_stale: bool = False) -> Value:
        """Return what `read` gives for the store as it is now or, with `allow_stale`, as it was some seconds ago."""
        version = self.current_version()
        entry = self._entries.get(key)
        if entry is None or not (allow_stale or entry.version == version.number):
            entry = _CacheEntry(read(version.reader), version.number, time.monotonic())
        with self._cache_lock:
            others = [item for item in self._entries.items() if item[0] != key]
            self._entries = dict([*others, (key, entry)][-_MAX_CACHED_VALUES:])
        return cast(Value, entry.value)

    def _audit(
        self, caller: Caller, action: str, trace_ids: Sequence[str] = (), query: str | None = None, session: str = ""
    ) -> None:
        key = caller, action, tuple(trace_ids), query, session
        now = time.monotonic()
        with self._audit_lock:
            oldest = now - _AUDIT_INTERVAL_SECONDS
            self._audited_at = {use: audited for use, audited in self._audited_at.items() if audited > oldest}
            if key not in self._audited_at or not (session or action in ("list", "show")):
                self.context.for_caller(caller).audit(action, trace_ids=trace_ids, query=query)
                self._audited_at[key] = now


def _view_columns(reader: StoreReader) -> dict[str, list[tuple[str, str]]]:
    query = """
        SELECT table_name, list((column_name, data_type) ORDER BY column_index) AS columns FROM duckdb_columns()
        WHERE schema_name = 'main' AND NOT internal GROUP BY table_name
    """
    columns = {row["table_name"]: row["columns"] for row in repository.fetch_rows(reader, query)}
    return {view: columns[view] for view in database.VIEWS}


def _erasure_files(files: list[str]) -> set[str]:
    return {file for file in files if file.startswith(f"{layout.ERASED}/")}
