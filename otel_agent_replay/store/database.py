"""A private, in-memory DuckDB over a list of the store's files."""

import glob
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

import duckdb

from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.store import layout, schema

VIEWS = ("runs", "steps", "model_calls", "tool_calls", "spans", "logs")

_QUERIES = {duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN, duckdb.StatementType.MULTI}  # MULTI is PIVOT.
_PREPARATIONS = {duckdb.StatementType.CREATE, duckdb.StatementType.SET}


def connect(home: Path, files: list[str]) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,  # Else a mistyped view could name one of our variables.
            # Made only if a query spills. The default is in the working directory.
            "temp_directory": str(Path(tempfile.gettempdir(), f"otr-{secrets.token_hex(8)}")),
        }
    )
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL parquet_metadata_cache = true; CREATE SCHEMA stored")
    for signal in layout.SIGNALS:
        paths = [home / file for file in files if file.startswith(f"{signal}/")]
        connection.execute(f"CREATE VIEW stored.{signal} AS {_rows_of(paths) if paths else _no_rows(signal)}")
    connection.execute(resources.files(__package__).joinpath("views.sql").read_text(encoding="utf-8"))
    return connection


def query(cursor: duckdb.DuckDBPyConnection, sql: str, params: object = None) -> duckdb.DuckDBPyRelation:
    sql = sql.encode(errors="backslashreplace").decode()  # A command line can hold bytes that are not UTF-8.
    cursor.execute("SET enable_progress_bar = false")  # It would print among the results.
    if not _is_query(cursor, sql):
        raise OtrError(f"Give a query that returns rows, such as a SELECT. The views are {', '.join(VIEWS)}.")
    return cursor.sql(sql, params=params)


@contextmanager
def explaining_errors() -> Iterator[None]:
    """Turn DuckDB's errors into ours. Relations are lazy, so this belongs around fetching too."""
    try:
        yield
    except duckdb.Error as error:
        # After a blank line, DuckDB quotes the query, which may be a view's rather than the user's.
        cause = " ".join(str(error).split("\n\n")[0].split())
        if isinstance(error, duckdb.IOException):
            raise OtrError(f"{cause}\nIf that file is part of the store, restore it from a backup.") from None
        raise OtrError(f"{cause}\nThe views are {', '.join(VIEWS)}. `describe runs` lists a view's columns.") from None


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _is_query(cursor: duckdb.DuckDBPyConnection, sql: str) -> bool:
    """Other statements could write to the store or, like INSTALL, download code."""
    try:
        *earlier, last = (statement.type for statement in cursor.extract_statements(sql))
    except ValueError:  # No statement, or one of a kind for which DuckDB's Python client has no name.
        return False
    return last in _QUERIES and _PREPARATIONS.issuperset(earlier)


def _rows_of(paths: list[Path]) -> str:
    # Folder names are neither patterns nor partitions, whatever characters they hold.
    listed = ", ".join(literal(glob.escape(str(path))) for path in paths)
    return f"FROM read_parquet([{listed}], hive_partitioning = false)"


def _no_rows(signal: layout.Signal) -> str:
    columns = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in schema.columns(signal).items())
    return f"SELECT {columns} WHERE false"
