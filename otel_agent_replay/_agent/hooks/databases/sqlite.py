"""sqlite3 and aiosqlite.

The native classes cannot be patched, so `connect` returns subclasses. In a replay they hold an empty database.
"""

import contextvars
import inspect
import itertools
import os
import sqlite3
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from types import ModuleType
from typing import Any, NoReturn

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.boundary import END, ActiveCall
from otel_agent_replay._agent.hooks.calls import begin, report_unsupported
from otel_agent_replay._agent.hooks.databases import sqlite_caches, statements
from otel_agent_replay._agent.hooks.databases.session import RoundTrip, Session, State
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.reads import machine
from otel_agent_replay._agent.row_batch import RowBatch
from otel_agent_replay.model import callers, values
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.redact.sql import learn_table, unknown_tables

# A step's rows are in memory until it ends, so a long result or a long input takes several steps.
_ROWS_PER_STEP = 2000
# These keep a database for themselves, and fill it with times and process ids.
_IGNORED_LIBRARIES = (
    *("IPython.", "coverage.", "filelock.", "hypothesis.", "mypy."),
    *("opentelemetry.", "pyrate_limiter.", "testmon.", "yfinance."),
)
_FACTORY_POSITION = 4
_Native: Any = sqlite3.Connection
_fetch_natively = sqlite3.Cursor.fetchone


class _Session(Session):
    driver = "sqlite3"
    is_stand_in = False

    def __init__(self, connection: "Connection") -> None:
        self._connection = weakref.ref(connection)
        self.recorded: State | None = None

    def state(self) -> State:
        try:
            fields = {name: getattr(self._connection(), name) for name in ("in_transaction", "total_changes")}
        except sqlite3.ProgrammingError:  # It is closed.
            return {}
        return {name: value for name, value in fields.items() if value}

    def statement(self, text: str, **details: Any) -> Call:
        # Redaction needs the columns that an INSERT does not name. A replay's database is empty.
        for schema, table in () if self.is_stand_in else unknown_tables(text):
            with suppress(sqlite3.Error):
                cursor = _Native.cursor(self._connection(), sqlite3.Cursor)
                cursor.row_factory = None
                if rows := cursor.execute(_columns_query(schema, table)).fetchall():
                    learn_table(table, [os.fsdecode(row[1]) for row in rows])
        return super().statement(text, **details)

    def apply_state(self, state: State) -> None:
        self.recorded = state

    def in_transaction(self) -> bool:
        return "in_transaction" in self.state()


def _columns_query(schema: str, table: str) -> str:
    return f'PRAGMA "{schema}".table_info("{table}")' if schema else f'PRAGMA table_info("{table}")'


def _adapted(parameters: Any) -> Any:
    """Return the parameters, with those that only a registered adapter understands converted by it."""

    def adapted(value: Any) -> Any:
        is_opaque = values.has_opaque(values.encode(value))
        return sqlite3.adapt(value, sqlite3.PrepareProtocol, value) if is_opaque else value

    if isinstance(parameters, dict):
        return {name: adapted(value) for name, value in parameters.items()}
    return [adapted(value) for value in parameters] if hasattr(parameters, "__len__") else parameters


def _batches(rows: Iterable[Any]) -> Iterator[list[Any]]:
    """Yield at least one batch. If the iterator fails, the earlier rows are still yielded, as the driver runs them."""
    batch: list[Any] = []
    try:
        for row in rows:
            if len(batch) == _ROWS_PER_STEP:
                yield batch
                batch = []
            batch.append(statements.snapshot(row))
    except Exception:
        yield batch
        raise
    yield batch


def _reraise() -> NoReturn:
    raise


class Cursor(sqlite3.Cursor):
    """A cursor whose rows are pieces of their statement's step, fetched only when the agent asks for them."""

    _active_call: ActiveCall | None = None
    _rowcount: int | None = None
    _recorded: State | None = None
    _batch = RowBatch()  # The latest piece. This first one is never open.

    def __init__(self, connection: "Connection") -> None:
        super().__init__(connection)
        self._session = connection._otr_session
        self._rows: deque[Sequence[Any]] = deque()
        self._sql, self._taken = "", 0

    @property
    def rowcount(self) -> int:
        return super().rowcount if self._rowcount is None else self._rowcount

    @property
    def lastrowid(self) -> int | None:
        return super().lastrowid if self._recorded is None else self._recorded.get("lastrowid", 0)

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return self._run(sql, partial(super().execute, sql, parameters), lambda: {"parameters": _adapted(parameters)})

    def executescript(self, sql: str, /) -> Any:
        return self._run(sql, partial(super().executescript, sql), dict)

    def executemany(self, sql: str, rows: Iterable[Any], /) -> Any:
        total = 0
        for batch in _batches(rows):
            self._run(sql, partial(super().executemany, sql, batch), lambda: {"many": [*map(_adapted, batch)]})  # noqa: B023
            total = self._rowcount = total + self.rowcount if self.rowcount >= 0 else -1
        return self

    def _run(self, sql: str, perform: Callable[[], Any], details: Callable[[], State]) -> Any:
        self._end_step()
        self._sql, self._rowcount = sql, None
        self._rows.clear()
        trip = RoundTrip(lambda: self._session.statement(sql, **details()), self._serialize, self._restore)
        if (active_call := begin(trip.describe)) is None:
            return perform()
        self._session.answer(active_call, trip, perform)
        self._active_call = active_call
        if self.description is None:
            self._end_step(complete=True)
        return self

    def _serialize(self, _: object) -> State:
        defaults = {"columns": [], "rowcount": -1, "lastrowid": 0}
        fields = {"columns": [column[0] for column in self.description or ()], "rowcount": self.rowcount}
        return {key: value for key, value in (fields | {"lastrowid": self.lastrowid}).items() if value != defaults[key]}

    def _restore(self, output: State) -> None:
        self._recorded, self._rowcount = output, output.get("rowcount", -1)
        # `sqlite3.Row` takes its names from the native description, which only a statement can set.
        columns = ", ".join('NULL AS "{}"'.format(name.replace('"', '""')) for name in output.get("columns", ()))
        super().execute(f"SELECT {columns} WHERE 0" if columns else "")

    def _end_step(self, *, complete: bool = False) -> None:
        active_call, self._active_call = self._active_call, None
        self._taken = self._batch.limit = 0
        if active_call is not None:
            active_call.close(complete=complete)

    def _describe_rest(self) -> Call:
        return statements.statement("sqlite3", self._sql, operation="FETCH", continued=True)

    def _fetch_live(self, count: int) -> Any:
        before = self.rowcount
        factory, self.row_factory = self.row_factory, None
        try:
            rows = list(itertools.islice(iter(super().fetchone, None), count))
        finally:
            self.row_factory = factory
        if self.rowcount != before:  # With RETURNING, the count is known after the last row.
            return {"rows": list(map(list, rows)), "rowcount": self.rowcount} | self._session.state()
        if not rows:
            return END
        self._batch = RowBatch()
        for row in rows:
            self._batch.add(row)
        self._rows += rows
        self._taken += len(rows)
        return self._batch

    def _fill(self, wanted: float) -> None:
        while self._active_call is not None and len(self._rows) < wanted:
            if self._taken >= _ROWS_PER_STEP:
                self._end_step()
                if (rest := begin(self._describe_rest)) is None:
                    return
                rest.answer(lambda: {"columns": [column[0] for column in self.description]})  # For redaction.
                self._active_call = rest
            count = int(min(wanted - len(self._rows), _ROWS_PER_STEP))
            try:
                piece = self._active_call.next(partial(self._fetch_live, count))
            except BaseException:
                self._end_step()
                raise
            if piece is END:
                self._end_step(complete=True)
                return
            if piece is self._batch:
                if self.rowcount >= 0:  # It has RETURNING, so its last row must come through `_fetch_live`.
                    self._batch.limit = 0
                continue
            if isinstance(piece, dict):
                if self._recorded is not None:
                    self._session.apply_state(piece)
                self._rowcount, piece = piece["rowcount"], piece["rows"]
            self._rows += piece
            self._taken += len(piece)

    def _take(self, wanted: float) -> list[Any]:
        self._fill(wanted)
        rows = [tuple(self._rows.popleft()) for _ in range(int(min(wanted, len(self._rows))))]
        converted = rows if self.row_factory is None else [self.row_factory(self, row) for row in rows]
        # Rows that no step covers come from the driver, and so does the error for a closed cursor.
        rest = iter(super().__next__, END)
        return [*converted, *itertools.islice(rest, None if wanted == float("inf") else int(wanted) - len(converted))]

    def fetchone(self) -> Any:
        try:
            return Cursor.__next__(self)
        except StopIteration:
            return None

    def fetchmany(self, size: int | None = None) -> list[Any]:
        size = self.arraysize if size is None else size
        # What a size below one means has changed between versions of Python.
        if size > 0:
            return self._take(size)
        return self._take(float("inf") if _fetchmany_natively(size) else 0)

    def fetchall(self) -> list[Any]:
        return self._take(float("inf"))

    def __next__(self) -> Any:
        """Add the row to the latest piece if that is still open. This runs for every row, so it makes few calls."""
        batch = self._batch
        if batch.size < batch.limit and self._taken < _ROWS_PER_STEP and self._active_call:
            factory, self.row_factory = self.row_factory, None
            unmute = scopes.context_var.set(scopes.MUTED)  # For the agent's own SQL functions and converters.
            try:
                row = _fetch_natively(self)
            except BaseException:
                active_call, self._active_call = self._active_call, None
                active_call.next(_reraise)
            finally:
                scopes.context_var.reset(unmute)
                self.row_factory = factory
            if row is not None:
                batch.add(row)
                self._taken += 1
                return row if factory is None else factory(self, row)
        for row in self._take(1):
            return row
        raise StopIteration

    def close(self) -> None:
        super().close()
        self._rows.clear()
        self._end_step()

    def __del__(self) -> None:
        self._end_step()


def _fetchmany_natively(size: int) -> list[Any]:
    with scopes.muted():
        connection = _Native(":memory:")
    try:
        return list(connection.execute("SELECT 1").fetchmany(size))
    finally:
        connection.close()


class Connection(sqlite3.Connection):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._otr_session = _Session(self)

    @property
    def in_transaction(self) -> bool:
        live, recorded = super().in_transaction, self._otr_session.recorded
        return live if recorded is None else recorded.get("in_transaction", False)

    @property
    def total_changes(self) -> int:
        live, recorded = super().total_changes, self._otr_session.recorded
        return live if recorded is None else recorded.get("total_changes", 0)

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        return super().cursor(_hooked(factory, Cursor))

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return Connection.cursor(self).execute(sql, parameters)

    def executemany(self, sql: str, rows: Iterable[Any], /) -> Any:
        return Connection.cursor(self).executemany(sql, rows)

    def executescript(self, sql: str, /) -> Any:
        return Connection.cursor(self).executescript(sql)

    def commit(self) -> None:
        self._end_transaction("COMMIT", super().commit)

    def rollback(self) -> None:
        self._end_transaction("ROLLBACK", super().rollback)

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> Any:
        self._end_transaction("ROLLBACK" if kind else "COMMIT", partial(super().__exit__, kind, error, traceback))
        return False

    def __setattr__(self, name: str, value: Any) -> None:
        if (name == "isolation_level" and value is None) or (name == "autocommit" and value is True):
            self._end_transaction("COMMIT", partial(super().__setattr__, name, value))
        super().__setattr__(name, value)

    def _end_transaction(self, sql: str, perform: Callable[[], object]) -> None:
        session = self._otr_session
        trip = RoundTrip(lambda: session.statement(sql) if session.in_transaction() else None)
        session.dispatch(trip, perform)


def _report_and_call(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    report_unsupported(f"sqlite3's {original.__name__}()")
    return original(*args, **kwargs)


def _authorize(action: int, *_: object) -> int:
    """Check a statement that reaches a replay's empty database. Only ATTACH and VACUUM INTO could touch a file."""
    report_unsupported("a cursor made by sqlite3.Cursor() itself")
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK


@cache
def _combined(custom: Any, hooked_class: Any) -> type:
    """Return a subclass of both. The custom class comes first, so that its `super()` calls reach the hooked one."""
    return type(custom.__name__, (custom, hooked_class), {"__module__": custom.__module__})


def _hooked(factory: Any, hooked_class: Any) -> Any:
    if not (inspect.isclass(factory) and issubclass(factory, hooked_class.__bases__)):
        report_unsupported("a sqlite3 factory that is not a class")
        return factory
    custom: Any = factory
    if issubclass(hooked_class, factory):
        return hooked_class
    return custom if hooked_class in custom.__mro__ else _combined(custom, hooked_class)


def _connect(original: Any, /, database: Any, *args: Any, **kwargs: Any) -> Any:
    if scopes.current() is None or callers.is_called_from(_IGNORED_LIBRARIES):
        return original(database, *args, **kwargs)
    if callers.is_called_from(sqlite_caches.LIBRARIES):
        factory = {} if len(args) > _FACTORY_POSITION else {"factory": sqlite_caches.CacheConnection}
        return original(database, *args, **factory | kwargs)
    if len(args) > _FACTORY_POSITION:
        args = (*args[:_FACTORY_POSITION], _hooked(args[_FACTORY_POSITION], Connection), *args[_FACTORY_POSITION + 1 :])
    else:
        kwargs["factory"] = _hooked(kwargs.get("factory", _Native), Connection)

    def describe() -> Call:
        """Identify the database by its file name alone, since its directory differs on the replaying machine."""
        return statements.connect("sqlite3", database=os.path.basename(os.fsdecode(database).partition("?")[0]))

    def stand_in(_: State) -> Any:
        connection = original(":memory:", *args, **kwargs)
        connection.set_authorizer(_authorize)
        if isinstance(connection, Connection):
            connection._otr_session.is_stand_in = True
        return connection

    trip = RoundTrip(describe, restore=stand_in)
    connection = Session().dispatch(trip, lambda: original(database, *args, **kwargs))
    if isinstance(connection, Connection):
        connection._otr_session.address = {"database": _database_name(database)}
    return connection


def _database_name(database: Any) -> str:
    """Return a database's path if it is in the project, and otherwise its file name."""
    path = machine.from_project_root(os.fsdecode(database).removeprefix("file:").partition("?")[0])
    return os.path.basename(path) if os.path.isabs(path) else path


def install(module: ModuleType) -> None:
    features = ("backup", "blobopen", "serialize", "deserialize")
    patch(Connection, *(name for name in features if hasattr(_Native, name)))(_report_and_call)
    for owner in (module, module.dbapi2):
        patch(owner, "connect")(_connect)


def _bind_to_current_scope(function: Callable[..., Any]) -> Callable[..., Any]:
    context = contextvars.copy_context()
    context.run(scopes.context_var.set, scopes.current() or scopes.MUTED)

    def job(*args: Any, **kwargs: Any) -> Any:
        try:
            return context.run(function, *args, **kwargs)
        finally:
            boundary.active().task_ended()

    return job


def install_aiosqlite(aiosqlite: ModuleType) -> None:
    """Carry each caller's scope into the thread on which aiosqlite runs sqlite3."""

    @patch(aiosqlite.Connection, "_execute")
    async def execute(original: Any, self: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await original(self, _bind_to_current_scope(function), *args, **kwargs)
