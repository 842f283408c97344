"""SQL queries, lists of runs, and new steps as they arrive."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from duckdb import DuckDBPyRelation, IOException

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.service import outputs, repository
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.result_formats import RENDERERS
from otel_agent_replay.service.selection import RunFilter
from otel_agent_replay.store import database, layout
from otel_agent_replay.store.database import STATUSES, Row
from otel_agent_replay.store.reader import StepFollower, StoreReader

if TYPE_CHECKING:
    from otel_agent_replay.service.sql_worker import SqlWorkers

__all__ = ["STATUSES"]

TEXT_FORMATS = tuple(RENDERERS)
_TABLE_COLUMNS = """
    trace_id, name, service, strftime(started_at, '%Y-%m-%d %H:%M:%S') AS "started (UTC)", status, fidelity, steps,
    (SELECT max(failed_steps) FROM stored.index AS entry WHERE part = 'run' AND entry.run_id = runs.run_id) AS failed,
    cost_usd::DECIMAL(38, 6) AS cost_usd
"""
_JSON_COLUMNS = "trace_id, span_id, name, service, started_at, status, fidelity, steps, cost_usd"


class QueryResult:
    """The rows of a query, which runs only as they are fetched."""

    def __init__(self, reader: StoreReader, relation: DuckDBPyRelation) -> None:
        self.relation = relation
        self.interrupt = reader.interrupt

    def render(self, text_format: str) -> Iterator[str]:
        """Yield the rows in one of `TEXT_FORMATS`, a batch at a time."""
        with database.translate_errors():
            yield from RENDERERS[text_format](self.relation)

    def write_parquet(self, output: Path) -> None:
        with database.translate_errors():
            try:
                with outputs.open_output(output.absolute()) as file:  # DuckDB fills the private file that this makes.
                    self.relation.to_parquet(file.name, compression="zstd", use_tmp_file=False)
            except IOException as error:
                raise OtrError(f"Cannot write {output}: {error}. Give -o another file.") from None


def sql(context: Context, query: str, params: object = None) -> QueryResult:
    reader = repository.open_store(context)
    result = QueryResult(reader, reader.sql(query, params))
    context.audit("query", query=query)
    return result


def sandboxed_table(context: Context, workers: "SqlWorkers", query: str) -> dict[str, Any]:
    """Run SQL that the user did not write, within the limits of the SQL page, and return its first rows as text."""
    repository.ingest(context)
    context.audit("query", query=query)
    if context.is_remote:
        return dict(json.loads(context.remote().query(query, None, "table")))
    return dict(json.loads(workers.fetch(context.caller, query, "table")))


def store_exists(context: Context) -> bool:
    return context.is_remote or bool(layout.check_version(context.store_path)) or context.store_path.exists()


class RunListing:
    """The runs that match a filter, newest first."""

    def __init__(self, context: Context, run_filter: RunFilter) -> None:
        self._condition = run_filter.to_sql()
        self._source = f"FROM runs WHERE {self._condition}"
        self._reader = repository.open_store(context)
        context.audit("query", query=self._source)
        self._sql = partial(self._reader.sql, all_views=bool(run_filter.where or run_filter.model))
        with database.translate_errors():
            self.count: int = self._sql(f"SELECT count(*) {self._source}").fetchall()[0][0]

    def render(self, text_format: str, limit: int | None) -> Iterator[str]:
        columns = _TABLE_COLUMNS if text_format == "table" else _JSON_COLUMNS
        query = f"SELECT {columns} {self._source} ORDER BY runs.started_at DESC, run_id"
        return QueryResult(self._reader, self._sql(f"{query} LIMIT {limit}" if limit else query)).render(text_format)

    def explain_empty(self) -> str:
        return self._reader.explain_empty() if self._condition == "true" else "No run matches."


def find_run_ids(context: Context, run_filter: RunFilter) -> list[tuple[str, str]]:
    """Return the ids of the matching runs, oldest first. This reveals no content, and is not audited."""
    return repository.new_reader(context).find_runs(run_filter.to_sql())


def follow_steps(context: Context) -> Callable[[], list[Row]]:
    """Return a function that polls for the steps that are stored from now on."""
    repository.ingest(context)
    follower = StepFollower(repository.new_reader(context, frozen=False))
    context.audit("tail")

    def poll() -> list[Row]:
        repository.ingest(context)
        return list(follower.poll())

    return poll
