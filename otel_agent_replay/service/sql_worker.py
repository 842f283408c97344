"""Runs a remote caller's SQL within limits, in a process that has one query at a time. This module is that process.

DuckDB counts only a part of its memory, and cannot be interrupted inside a function. The kernel's limits always hold.
"""

import gc
import json
import os
import re
import resource
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import duckdb
from duckdb import DuckDBPyRelation, OutOfMemoryException

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.service import result_formats
from otel_agent_replay.service.context import Caller, Context
from otel_agent_replay.store import database
from otel_agent_replay.store.reader import StoreReader
from otel_agent_replay.store.snapshot import Snapshot

TIMEOUT_SECONDS = 20.0
MAX_CSV_ROWS = 100_000
_MAX_CSV_BYTES = 64 * 2**20
_MAX_TABLE_ROWS = 500
_MAX_TABLE_CELLS = 20_000
_MAX_CELL_LENGTH = 1000
_MAX_MEMORY_BYTES = 2 * 2**30
_MAX_CONCURRENT_QUERIES = 2
_ARROW_BATCH_ROWS = 1000
_IDLE_SECONDS = 10
_REMEDY = "`otr sql` on the store's own directory or bucket has no such limit."
_TOO_MANY_ROWS = f"The result has more than {MAX_CSV_ROWS:,} rows. {_REMEDY}"
_TOO_LARGE = f"The result is larger than {_MAX_CSV_BYTES // 2**20} MiB. {_REMEDY}"


class SqlWorkers:
    """Starts the worker processes. Each reads a request a line, and writes the result's length and the result.

    A worker whose query fails writes -1 and the error instead, and exits.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._slots = threading.BoundedSemaphore(_MAX_CONCURRENT_QUERIES)
        self._spare: subprocess.Popen[bytes] | None = None
        self._busy: set[subprocess.Popen[bytes]] = set()
        self._is_closed = False

    def start_spare(self) -> None:
        with self._lock:
            self._spare = self._spare or _start_worker()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._busy:
                worker.kill()
            if self._spare:
                _stop(self._spare)

    def fetch(self, caller: Caller, query: str, result_format: str, params: object = None) -> bytes:
        request = {
            "token_name": caller.token_name,
            "store_path": str(self._context.store_path),
            "correlation_attributes": self._context.settings.correlation_attributes,
            "prices": json.dumps(self._context.settings.prices),
            "query": query,
            "params": params,
            "result_format": result_format,
            "timeout": TIMEOUT_SECONDS,
        }
        if not self._slots.acquire(timeout=TIMEOUT_SECONDS):
            raise OtrError("Other queries are still running. Try again in a moment.")
        try:
            with self._lock:
                worker = self._spare or _start_worker()
                self._spare = None
                self._busy.add(worker)
            output = _ask(worker, request)
            with self._lock:
                self._busy.remove(worker)
                is_done = worker.returncode is None
                if is_done and not self._is_closed:  # A remote command's next query then finds the store open.
                    replaced, self._spare = self._spare, worker
                else:
                    replaced = worker
            _, stderr = _stop(replaced) if replaced else (b"", b"")
        finally:
            self._slots.release()
        if is_done:
            return output
        if worker.returncode == -signal.SIGALRM:
            raise OtrError(f"The query was stopped after {TIMEOUT_SECONDS:g} seconds. {_REMEDY}")
        if worker.returncode == OtrError.exit_status:
            raise OtrError(output.decode())
        cause = stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {worker.returncode}"
        raise OtrError(f"The query's process ended early, as for lack of memory: {cause}\nTry it with `otr sql`.")


def _start_worker() -> subprocess.Popen[bytes]:
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}  # Arrow's own pool would reserve a gigabyte.
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__], stdin=pipe, stdout=pipe, stderr=pipe, env=environment
    )


def _ask(worker: subprocess.Popen[bytes], request: dict[str, Any]) -> bytes:
    """Return the result, or else wait for the worker to exit and return its error."""
    assert worker.stdin and worker.stdout
    with suppress(BrokenPipeError):
        worker.stdin.write(json.dumps(request).encode() + b"\n")
        worker.stdin.flush()
    length = int(worker.stdout.readline() or -1)
    output = worker.stdout.read(length)
    if len(output) != length:
        worker.wait()
    return output


def _stop(worker: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
    worker.kill()
    return worker.communicate()


def _serve() -> None:
    while True:
        if not select.select([sys.stdin], [], [], _IDLE_SECONDS)[0]:
            _open_reader.cache_clear()  # An open reader keeps replaced files from being deleted.
            gc.collect()
        if not (line := sys.stdin.readline()):
            return
        result = _execute(**json.loads(line))
        sys.stdout.buffer.writelines([b"%d\n" % len(result), result])
        sys.stdout.buffer.flush()


@lru_cache(1)
def _open_reader(
    store_path: Path, correlation_attributes: tuple[str, ...], prices: str, _cache_key: object
) -> StoreReader:
    reader = StoreReader(store_path, correlation_attributes, prices=json.loads(prices), frozen=True, confined=True)
    reader.sql("SELECT 1")  # Opening the store does not count against the limits.
    return reader


def _execute(
    token_name: str | None,
    store_path: str,
    correlation_attributes: list[str],
    prices: str,
    query: str,
    params: object,
    result_format: str,
    timeout: float,
) -> bytes:
    with Snapshot(Path(store_path)) as snapshot:  # No two tokens share a database.
        reader = _open_reader(Path(store_path), tuple(correlation_attributes), prices, (token_name, *snapshot.files))
    serialize = {"csv": _to_csv, "table": _to_table, "arrow": _to_arrow}[result_format]
    try:
        with _limits(timeout), database.translate_errors():
            relation = reader.sql(query, params) if result_format == "arrow" else _bind_typed_query(reader, query)
            result = serialize(relation)
            if [statement.type for statement in duckdb.extract_statements(query)] != [duckdb.StatementType.SELECT]:
                _open_reader.cache_clear()  # It may have created or replaced a view.
            return result
    except (OtrError, MemoryError) as error:
        if isinstance(error, MemoryError) or isinstance(error.__context__, OutOfMemoryException):
            raise OtrError(f"The query needs more memory than is allowed here. {_REMEDY}") from None
        raise


def _bind_typed_query(reader: StoreReader, query: str) -> DuckDBPyRelation:
    """Return the query's relation. An error ends with a blank line, the line at fault, and a caret under the place."""
    try:
        return reader.sql(query)
    except OtrError as error:
        if isinstance(error.__context__, duckdb.ParserException | duckdb.BinderException | duckdb.CatalogException):
            error.args = (f"{error}{_position(reader, query, error.__context__)}",)
        raise


def _position(reader: StoreReader, query: str, cause: duckdb.Error) -> str:
    """A relation's errors have no position, but those of EXPLAIN do."""
    try:
        reader.sql(f"EXPLAIN\n{query}")
    except OtrError as error:
        match = re.fullmatch(r"(.*)\n\n(LINE (\d+): )([^\n]*)\n([ ^]+)", str(error.__context__), re.DOTALL)
        if match and str(cause).startswith(match[1]):
            label = f"Line {int(match[3]) - 1}: "
            return f"\n\n{label}{match[4]}\n{' ' * len(label)}{match[5][len(match[2]) :]}"
    return ""


@contextmanager
def _limits(timeout: float) -> Iterator[None]:
    memory_limits = resource.getrlimit(resource.RLIMIT_DATA)
    with suppress(ValueError):  # A lower limit is in force, or the system has none of this kind.
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, memory_limits[1]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, timeout)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        resource.setrlimit(resource.RLIMIT_DATA, memory_limits)


def _to_table(relation: DuckDBPyRelation) -> bytes:
    columns = list(relation.columns)
    max_rows = min(_MAX_TABLE_ROWS, _MAX_TABLE_CELLS // len(columns))
    # Selecting one or two columns is the way to read a long value, or a query plan.
    max_length = _MAX_CELL_LENGTH * (20 if len(columns) <= 2 else 1)
    texts = (f"#{number}::VARCHAR" for number in range(1, len(columns) + 1))
    cells = (f"left({text}, {max_length}) || if(length({text}) > {max_length}, '…', '')" for text in texts)
    rows = relation.limit(max_rows + 1).project(", ".join(cells)).fetchall()
    are_numbers = result_formats.number_columns(relation)
    table = {"columns": columns, "are_numbers": are_numbers, "rows": rows[:max_rows], "has_more": len(rows) > max_rows}
    return json.dumps(table).encode()


def _to_csv(relation: DuckDBPyRelation) -> bytes:
    """Return all rows, or raise: a truncated file would pass for the whole result."""
    too_many = database.literal(_TOO_MANY_ROWS)
    query = f"SELECT * FROM result QUALIFY row_number() OVER () <= {MAX_CSV_ROWS} OR error({too_many})"
    limited = cast(DuckDBPyRelation, relation.limit(MAX_CSV_ROWS + 1).query("result", query))
    data = bytearray()
    for text in result_formats.RENDERERS["csv"](limited):
        data += text.encode()
        if len(data) > _MAX_CSV_BYTES:
            raise OtrError(_TOO_LARGE)
    return bytes(data)


def _to_arrow(relation: DuckDBPyRelation) -> bytes:
    """Like `_to_csv`, as a compressed Arrow file, which keeps the values' types."""
    import pyarrow as pa

    sink, row_count = pa.BufferOutputStream(), 0
    try:
        batches = relation.to_arrow_reader(_ARROW_BATCH_ROWS)
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        with pa.ipc.new_file(sink, batches.schema, options=options) as file:
            for batch in batches:
                file.write_batch(batch)
                if (row_count := row_count + batch.num_rows) > MAX_CSV_ROWS:
                    raise OtrError(_TOO_MANY_ROWS)
                if sink.tell() > _MAX_CSV_BYTES:
                    raise OtrError(_TOO_LARGE)
    except OSError as error:  # This is how Arrow passes on a query's failure.
        raise duckdb.Error(str(error)) from None
    return bytes(sink.getvalue())


if __name__ == "__main__":
    import_module("otel_agent_replay.store.sql_sandbox")  # It is slow to load, so this does not wait for the request.
    try:
        _serve()
    except OtrError as error:
        sys.stdout.buffer.write(b"-1\n" + str(error).encode(errors="backslashreplace"))
        sys.exit(OtrError.exit_status)
