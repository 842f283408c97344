"""A sandbox for untrusted SQL: queries can read a snapshot's files, and can access no other file."""

import duckdb

from otel_agent_replay.store import database, layout
from otel_agent_replay.store.backends.duckdb_filesystem import ReadOnlyFileSystem
from otel_agent_replay.store.index.coverage import read_state
from otel_agent_replay.store.snapshot import Snapshot

MEMORY = "1GB"
_MAX_THREADS = 4


def confine(connection: duckdb.DuckDBPyConnection, snapshot: Snapshot) -> None:
    """Restrict a connection to the snapshot's files, with limited memory and threads.

    DuckDB can write to any path that it may read, even from a SELECT, so it only gets a read-only virtual file system.
    """
    if connection.filesystem_is_registered(ReadOnlyFileSystem.protocol):
        connection.unregister_filesystem(ReadOnlyFileSystem.protocol)
    connection.register_filesystem(
        ReadOnlyFileSystem(lambda path: snapshot.file_info[path]["size"], snapshot.backend.read)
    )
    for signal in layout.SIGNALS:
        source = database.signal_source(snapshot, signal, snapshot.files, _parquet_source)
        connection.execute(f"CREATE OR REPLACE VIEW stored.{signal} AS FROM {source}")
    if files := read_state(snapshot).files:
        connection.execute(
            f"CREATE OR REPLACE VIEW stored.index_rows AS FROM stored.fresh UNION ALL FROM {_parquet_source(files)}"
        )
    connection.execute(f"""
        SET threads = least(current_setting('threads'), {_MAX_THREADS});
        SET temp_directory = ''; SET memory_limit = '{MEMORY}'; SET autoload_known_extensions = false;
        SET allowed_paths = {_url_list(snapshot.files)}; SET enable_external_access = false;
        SET arrow_lossless_conversion = true;
        SET allowed_configs = ['enable_progress_bar']; SET lock_configuration = true
    """)


def _parquet_source(files: list[str]) -> str:
    return f"read_parquet({_url_list(files)}, hive_partitioning = false)"


def _url_list(files: list[str]) -> str:
    return f"[{', '.join(database.literal(f'{ReadOnlyFileSystem.protocol}://{file}') for file in files)}]"
