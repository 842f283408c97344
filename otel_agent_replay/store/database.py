"""A private, in-memory DuckDB database over a snapshot's files."""

import re
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import duckdb

from otel_agent_replay.model import attributes as names
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.store import layout, schema
from otel_agent_replay.store.backends import StorageBackend
from otel_agent_replay.store.snapshot import Snapshot, is_stale

VIEWS = (
    "runs",
    "steps",
    "model_calls",
    "tool_calls",
    "spans",
    "logs",
    "embedding_calls",
    "retrievals",
    "reconciliations",
    "audit",
)

STATUSES = ("ok", "error", "cancelled", "uncertain", "running")
_QUERY_STATEMENTS = {
    duckdb.StatementType.SELECT,
    duckdb.StatementType.EXPLAIN,
    duckdb.StatementType.MULTI,
}  # MULTI is PIVOT.
_SETUP_STATEMENTS = {duckdb.StatementType.CREATE, duckdb.StatementType.SET}
_RANK_AND_ORDER = {
    "spans": (
        "stored.copy_rank(trace_id, span_id, origin, outcome, fidelity, stored_ns, batch, position)",
        "start_ns, span_id",
    ),
    "logs": (
        "stored.log_rank(digest, origin, stored_ns, batch, position)",
        "coalesce(nullif(time_ns, 0), observed_ns), observed_ns, stored_ns, batch, position",
    ),
}
# Spark runs this too.
INDEX_VIEW = """
    CREATE OR REPLACE VIEW stored.index AS SELECT * FROM stored.index_rows
    ANTI JOIN (SELECT trace_id, generation FROM stored.index_rows WHERE part = 'void') USING (trace_id, generation);
"""

Row = dict[str, Any]


def config() -> dict[str, Any]:
    return {
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,  # Or a mistyped view could read one of our variables.
        # Created only if a query spills to disk. The default is in the working directory.
        "temp_directory": str(Path(tempfile.gettempdir(), f"otr-{secrets.token_hex(8)}")),
    }


def connect(snapshot: Snapshot, index_files: list[str]) -> duckdb.DuckDBPyConnection:
    """Open a database with the records and the index in the schema `stored`. `add_views` adds the public views."""
    connection = duckdb.connect(config=config())
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL parquet_metadata_cache = true; CREATE SCHEMA stored")
    connection.execute("SET enable_progress_bar = false")
    snapshot.backend.attach(connection, {path: file["size"] for path, file in snapshot.file_info.items()})
    if snapshot.stale_files:  # `stale_columns.load` fills it.
        derived = {"batch": schema.TEXT, "position": schema.INTEGER} | schema.DERIVED["spans"]
        connection.execute(f"CREATE TABLE stored.derived AS FROM {_empty_source(derived)}")
    for signal in layout.SIGNALS:
        connection.execute(f"CREATE VIEW stored.{signal} AS FROM {signal_source(snapshot, signal, snapshot.files)}")
    connection.execute(read_script("base.sql"))
    attach_index(connection, snapshot.backend, index_files)
    return connection


def attach_index(connection: duckdb.DuckDBPyConnection, backend: StorageBackend, files: list[str]) -> None:
    """Define `stored.index` over the index files and `stored.fresh`, without the rows that were voided."""
    union_with_files = f"UNION ALL FROM {parquet_source(backend, files)}" if files else ""
    connection.execute(
        f"CREATE OR REPLACE VIEW stored.index_rows AS FROM stored.fresh {union_with_files}; {INDEX_VIEW}"
    )


def add_views(connection: duckdb.DuckDBPyConnection, correlation_attributes: list[str]) -> None:
    connection.execute(view_statements(correlation_attributes, literal))


def view_statements(correlation_attributes: list[str], literal: Callable[[str], str]) -> str:
    """Return the SQL that creates the public views. `literal` quotes a string for the target engine."""
    return runs_view_statements(correlation_attributes, literal) + read_script("detail_views.sql")


def runs_view_statements(correlation_attributes: list[str], literal: Callable[[str], str]) -> str:
    correlated = f"stored.member(labels, {literal(names.CORRELATION)})"  # The arguments of `otr.correlate`, as JSON.
    candidates = [
        f"stored.member({source}, {literal(name)})"
        for name in correlation_attributes
        for source in ("labels", correlated)
    ]
    first_match = f"coalesce({', '.join([*candidates, 'CAST(NULL AS STRING)'])})"
    return f"CREATE MACRO stored.correlation(labels) AS {first_match};\n{read_script('views.sql')}"


def run_query(cursor: duckdb.DuckDBPyConnection, sql: str, params: object = None) -> duckdb.DuckDBPyRelation:
    """Run a user's query, and refuse any statement that could write."""
    sql = sql.encode(errors="backslashreplace").decode()  # A command line can hold bytes that are not UTF-8.
    if not _is_query(cursor, sql):
        raise OtrError(f"Give a query that returns rows, such as a SELECT. The views are {', '.join(VIEWS)}.")
    try:
        return cursor.sql(sql, params=params)
    except duckdb.BinderException as error:
        raise OtrError(f"{_error_summary(error)}\n{_name_hint(cursor, sql, error)}") from None


def fetch_rows(relation: duckdb.DuckDBPyRelation) -> list[Row]:
    columns = relation.columns
    return [dict(zip(columns, row, strict=True)) for row in relation.fetchall()]


def fetch_records(
    connection: duckdb.DuckDBPyConnection, signal: layout.Signal, trace_ids: list[str], where: str, source: str = ""
) -> list[Row]:
    """Return the deduplicated records of these traces in time order. `source` may name a subset of files."""
    return fetch_rows(connection.sql(records_query(signal, trace_ids, where, source)))


def records_query(signal: layout.Signal, trace_ids: list[str], where: str, source: str = "") -> str:
    rank, order = _RANK_AND_ORDER[signal]
    source = source or f"stored.{signal}"
    condition = f"{in_condition('trace_id', trace_ids)} AND {where}"
    return f"FROM {source} WHERE {condition} QUALIFY {rank} = 1 ORDER BY {order}"


@contextmanager
def translate_errors() -> Iterator[None]:
    """Turn DuckDB's errors into `OtrError`. Relations are lazy, so wrap the fetching too."""
    try:
        yield
    except duckdb.Error as error:
        cause = _error_summary(error)
        if isinstance(error, duckdb.IOException):
            raise OtrError(f"{cause}\nIf that file is part of the store, restore it from a backup.") from None
        raise OtrError(f"{cause}\nThe views are {', '.join(VIEWS)}. `describe runs` lists a view's columns.") from None


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def in_condition(column: str, values: Iterable[str]) -> str:
    """Return an SQL `IN` condition, with a range that lets DuckDB skip row groups (a long list does not)."""
    literals = [literal(value) for value in sorted(values)] or ["NULL"]
    return f"{column} BETWEEN {literals[0]} AND {literals[-1]} AND {column} IN ({', '.join(literals)})"


def untraced_logs_before(time_ns: int) -> str:
    """Return an SQL condition for the log records that belong to no trace and are older than `time_ns`."""
    time = "coalesce(nullif(time_ns, 0), nullif(observed_ns, 0), stored_ns)"
    return f"(trace_id IS NULL AND {time} >= 0 AND {time} < {time_ns})"


def read_script(path: str) -> str:
    return resources.files(__package__).joinpath(path).read_text(encoding="utf-8")


def signal_source(
    snapshot: Snapshot, signal: layout.Signal, files: list[str], read: Callable[[list[str]], str] | None = None
) -> str:
    """Return a FROM clause source over those of `files` that hold this signal. `read` replaces `parquet_source`."""
    read = read or partial(parquet_source, snapshot.backend)
    files = [file for file in files if file.startswith(f"{signal}/")]
    current = [file for file in files if not is_stale(snapshot.file_info[file])]
    source = read(current) if current else _empty_source(schema.columns(signal))
    if stale := [file for file in files if is_stale(snapshot.file_info[file])]:
        return f"""(
            FROM {source} UNION ALL BY NAME
            FROM {without_derived(read(stale))} LEFT JOIN stored.derived USING (batch, position)
        )"""
    return source


def without_derived(spans_source: str) -> str:
    return f"(SELECT {', '.join(schema.original_columns('spans'))} FROM {spans_source})"


def _empty_source(columns: dict[str, str]) -> str:
    nulls = ", ".join(f'NULL::{column_type} AS "{name}"' for name, column_type in columns.items())
    return f"(SELECT {nulls} WHERE false)"


def _is_query(cursor: duckdb.DuckDBPyConnection, sql: str) -> bool:
    """Return whether the SQL is a query. Other statements could write to the store or download code (INSTALL)."""
    try:
        *earlier, last = (statement.type for statement in cursor.extract_statements(sql))
    except ValueError:  # No statement, or one of a kind for which DuckDB's Python client has no name.
        return False
    return last in _QUERY_STATEMENTS and _SETUP_STATEMENTS.issuperset(earlier)


def _error_summary(error: duckdb.Error) -> str:
    """Return DuckDB's message without the SQL that it quotes, which may be a view's rather than the user's."""
    return " ".join(str(error).split("\n\n")[0].split())


def parquet_source(backend: StorageBackend, files: list[str]) -> str:
    literals = ", ".join(literal(backend.duckdb_path(file)) for file in files)
    return f"read_parquet([{literals}], hive_partitioning = false)"


def _name_hint(cursor: duckdb.DuckDBPyConnection, sql: str, error: duckdb.BinderException) -> str:
    """Return a one-line hint: the queried views' columns after an unknown column, or else the views' names."""
    mentioned = re.findall(r'\b(?:from|join|pivot|summarize)\s+"?(\w+)', sql.lower())
    queried_views = [view for view in dict.fromkeys(mentioned) if view in VIEWS]
    if queried_views and "column" in str(error).lower():
        return " ".join(f"The columns of {view} are {', '.join(cursor.table(view).columns)}." for view in queried_views)
    return f"The views are {', '.join(VIEWS)}. `describe runs` lists a view's columns."
