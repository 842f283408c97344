"""psycopg 3, sync and async. Both run the same generators, which is where a statement becomes a step."""

from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import psycopg
from psycopg import pq, sql
from psycopg._preparing import PrepareManager
from psycopg.adapt import PyFormat, Transformer
from psycopg.conninfo import conninfo_to_dict

from otel_agent_replay._agent.hooks.databases import libpq, postgres, statements
from otel_agent_replay._agent.hooks.databases.session import RoundTrip, Session, State
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model import values
from otel_agent_replay.model.call import Call
from otel_agent_replay.redact.sql import learn_table, postgres_columns_query, unknown_tables

Operation = Generator[Any, Any, Any]

_DRIVER = "psycopg"
_CURSOR_OPTIONS = ("autocommit", "prepare_threshold", "context", "row_factory", "cursor_factory")


class _BaseSession(Session):
    driver = _DRIVER

    def portable_fields(self, error: BaseException) -> State:
        """Replace libpq's result with a dict, which `diag` reads equally well."""
        if not isinstance(error, psycopg.Error):
            return {}
        result = error.pgresult
        info = result and {int(field): text for field in pq.DiagnosticField if (text := result.error_field(field))}
        return {"_info": info or None, "_pgconn": None}


class _Session(_BaseSession):
    stand_in: libpq.StandInServer | None = None
    # Whether a statement opens a transaction by itself.
    begins_transaction = False

    def __init__(self, connection: Any) -> None:
        self._pgconn = connection.pgconn
        self._first_settings = self._settings()

    def _settings(self) -> dict[str, str]:
        return libpq.settings(self._pgconn, postgres.CHANGING_SETTINGS) if self._is_open() else {}

    def _is_open(self) -> bool:
        return bool(self._pgconn.status == pq.ConnStatus.OK)

    def in_transaction(self) -> bool:
        return bool(self._pgconn.transaction_status != pq.TransactionStatus.IDLE)

    def state(self) -> State:
        if not self._is_open():
            return {"transaction": "lost"}
        return postgres.state(self._pgconn.transaction_status, self._settings(), self._first_settings)

    def apply_state(self, state: State) -> None:
        if state.get("transaction") == "lost":
            self._pgconn.finish()
        elif self.stand_in and self._is_open():
            settings = self._first_settings | state.get("settings", {})
            self.stand_in.set_state(self._pgconn, state.get("transaction", "idle"), settings)

    def apply_cancellation(self) -> None:
        transaction = "failed" if self.in_transaction() or self.begins_transaction else "idle"
        self.apply_state(self.state() | {"transaction": transaction})

    def result(self, recorded: postgres.Result) -> Any:
        assert self.stand_in is not None
        return self.stand_in.result(self._pgconn, recorded)


def _session(connection: Any) -> _Session:
    if "_otr_session" not in vars(connection):
        connection._otr_session = _Session(connection)
    session: _Session = connection._otr_session
    return session


def _text(context: Any, query: Any) -> str:
    if isinstance(query, str):
        return query
    if isinstance(query, bytes):
        return query.decode(context.connection.info.encoding)
    return str(query.as_string(context) if isinstance(query, sql.Composable) else sql.as_string(query, context))


def _describe(context: Any, query: Any, **details: Any) -> Call:
    connection, text = context.connection, _text(context, query)
    session = _session(connection)
    session.begins_transaction = not connection.autocommit
    if connection._pipeline and (tables := unknown_tables(text)):  # A question would make the pipeline send early.
        call = session.statement(f"INSERT INTO {tables[0][1]}")
        call.missing = "it names no columns, and is in a pipeline, so any of its values may be a password"
        return call
    return session.statement(text, **details)


def _unknown_tables(cursor: Any, query: Any) -> list[tuple[str, str]]:
    if scopes.current() is not None and not (cursor.connection._pipeline or _session(cursor.connection).stand_in):
        with suppress(Exception):  # The statement fails in the same way.
            return unknown_tables(_text(cursor, query))
    return []


def _learn_tables(connection: Any, tables: list[tuple[str, str]]) -> Operation:
    """Ask for the columns that an INSERT does not name, which redaction needs. This opens no transaction."""
    for schema, table in tables:
        with scopes.muted(), suppress(psycopg.errors.InFailedSqlTransaction):
            result = yield from connection._exec_command(postgres_columns_query(schema, table))
            learn_table(table, [bytes(result.get_value(row, 0)).decode("latin-1") for row in range(result.ntuples)])


def _parameters(cursor: Any, parameters: Any) -> Any:
    def readable(value: Any) -> Any:
        """Record a wrapper such as `Jsonb` as the text that is sent for it."""
        if not values.has_opaque(values.encode(value)):
            return value
        try:
            text = Transformer(cursor).get_dumper(value, PyFormat.TEXT).dump(value)
        except Exception:  # The statement fails in the same way.
            return f"a {type(value).__name__} that cannot be sent"
        return text and bytes(text).decode(errors="surrogateescape")

    if isinstance(parameters, Mapping):
        return {name: readable(value) for name, value in parameters.items()}
    return [readable(value) for value in parameters] if isinstance(parameters, list | tuple) else parameters


def _statement_trip(cursor: Any, describe: Callable[[], Call]) -> RoundTrip:
    """Return the round trip of a statement whose results are left in the cursor."""

    def serialize(_: object) -> State:
        results = [postgres.serialize(result) for result in cursor._results]
        if len(results) == 1:
            return results[0]
        return {"results": results} if results else {"rowcount": cursor.rowcount, "last_status": cursor.statusmessage}

    def restore(output: State) -> None:
        cursor._reset()
        cursor._tx = Transformer(cursor)
        if "rowcount" in output:
            cursor._rowcount = output["rowcount"]
            if hasattr(cursor, "_statusmessage"):
                cursor._statusmessage = output["last_status"] and output["last_status"].encode()
            return
        cursor._results = [_session(cursor.connection).result(recorded) for recorded in output.get("results", [output])]
        cursor._select_current_result(0, getattr(cursor, "_format", None))

    return RoundTrip(describe, serialize, restore)


def _as_step(connection: Any, trip: RoundTrip, operation: Operation) -> Operation:
    """Yield the round trip to the hooked `wait`, which knows whether it may block or must await."""
    if scopes.current() is None or connection._pipeline:
        return (yield from operation)
    return (yield _PendingTrip(trip, operation))


@dataclass
class _PendingTrip:
    trip: RoundTrip
    operation: Operation


@dataclass
class _SocketWait:
    event: Any


def _resume(operation: Operation, outcome: Any) -> Any:
    """Resume `operation` until its next round trip, its next wait for the socket, or its result."""
    try:
        yielded = operation.throw(outcome) if isinstance(outcome, Exception) else operation.send(outcome)
    except StopIteration as stop:
        return stop.value
    return yielded if isinstance(yielded, _PendingTrip) else _SocketWait(yielded)


def _run_until_trip(connection: Any, operation: Operation, yielded: Any) -> Operation:
    """Forward the socket waits of `operation` to psycopg. `yielded` is None if it has not started."""
    yielded = yielded or _resume(operation, None)
    while isinstance(yielded, _SocketWait):
        if _session(connection).stand_in:
            raise psycopg.OperationalError("otr: a replay has no server to wait for")
        yielded = _resume(operation, (yield yielded.event))
    return yielded


def _hook_waits() -> None:
    @patch(psycopg.Connection, "wait")
    def wait(original: Any, self: Any, gen: Operation, *args: Any, **kwargs: Any) -> Any:
        yielded = original(self, _run_until_trip(self, gen, None), *args, **kwargs)
        while isinstance(yielded, _PendingTrip):
            try:
                outcome = _session(self).dispatch(yielded.trip, partial(self.wait, yielded.operation, *args, **kwargs))
            except Exception as error:
                outcome = error
            if isinstance(yielded := _resume(gen, outcome), _SocketWait):
                yielded = original(self, _run_until_trip(self, gen, yielded), *args, **kwargs)
        return yielded

    @patch(psycopg.AsyncConnection, "wait")
    async def wait_async(original: Any, self: Any, gen: Operation, *args: Any, **kwargs: Any) -> Any:
        yielded = await original(self, _run_until_trip(self, gen, None), *args, **kwargs)
        while isinstance(yielded, _PendingTrip):
            try:
                perform = partial(self.wait, yielded.operation, *args, **kwargs)
                outcome = await _session(self).dispatch_async(yielded.trip, perform)
            except Exception as error:
                outcome = error
            if isinstance(yielded := _resume(gen, outcome), _SocketWait):
                yielded = await original(self, _run_until_trip(self, gen, yielded), *args, **kwargs)
        return yielded


def _hook_statements() -> None:
    @patch(psycopg.BaseConnection, "_exec_command")
    def command(original: Any, self: Any, command: Any, *args: Any, **kwargs: Any) -> Operation:
        trip = RoundTrip(lambda: _describe(self, command), postgres.serialize, _session(self).result)
        return _as_step(self, trip, original(self, command, *args, **kwargs))

    @patch(PrepareManager, "maintain_gen")
    def maintain(original: Any, *args: Any) -> Operation:
        """Mute this, since the server's prepared statements depend on all that the connection did before."""
        with scopes.muted():
            yield from original(*args)

    @patch(psycopg.Cursor.__base__, "_execute_gen")
    def execute(original: Any, self: Any, query: Any, params: Any = None, **options: Any) -> Operation:
        trip = _statement_trip(self, lambda: _describe(self, query, parameters=_parameters(self, params)))
        yield from _learn_tables(self.connection, _unknown_tables(self, query))
        return (yield from _as_step(self.connection, trip, original(self, query, params, **options)))

    server_side = next(cls for cls in psycopg.ServerCursor.__mro__ if "_declare_gen" in vars(cls))

    @patch(server_side, "_declare_gen")
    def declare(original: Any, self: Any, query: Any, params: Any = None, binary: bool | None = None) -> Operation:
        def describe() -> Call:
            return _describe(self, self._make_declare_statement(query), parameters=_parameters(self, params))

        if self._described:
            yield from self._close_gen()
        self._described, self._iter_rows = False, None
        self._format = self.format if binary is None else pq.Format(binary)
        yield from _as_step(self.connection, _statement_trip(self, describe), original(self, query, params, binary))
        self._described = True

    @patch(server_side, "_describe_gen")
    def adopt_cursor(original: Any, self: Any) -> Operation:
        """Describe a cursor that a function on the server opened."""
        trip = _statement_trip(self, lambda: _describe(self, f"DESCRIBE {self.name}"))
        yield from _as_step(self.connection, trip, original(self))
        self._described = True

    def executemany(dispatch: Any, original: Any, self: Any, query: Any, params_seq: Any, **options: Any) -> Any:
        """Hook it from outside, since it opens a pipeline around its generator."""
        if scopes.current() is None:
            return original(self, query, params_seq, **options)
        rows = [*map(statements.snapshot, params_seq)]

        def describe() -> Call:
            return _describe(self, query, many=[_parameters(self, row) for row in rows], **options)

        trip = _statement_trip(self, describe)
        return dispatch(_session(self.connection), trip, lambda: original(self, query, rows, **options))

    @patch(psycopg.Cursor, "executemany")
    def executemany_sync(original: Any, self: Any, query: Any, params_seq: Any, **options: Any) -> Any:
        if tables := _unknown_tables(self, query):
            with self.connection.lock:
                self.connection.wait(_learn_tables(self.connection, tables))
        return executemany(Session.dispatch, original, self, query, params_seq, **options)

    @patch(psycopg.AsyncCursor, "executemany")
    async def executemany_async(original: Any, self: Any, query: Any, params_seq: Any, **options: Any) -> Any:
        if tables := _unknown_tables(self, query):
            async with self.connection.lock:
                await self.connection.wait(_learn_tables(self.connection, tables))
        return await executemany(Session.dispatch_async, original, self, query, params_seq, **options)


class _Connector:
    """Opens one connection: to the server when recording, and to a stand-in in a replay."""

    def __init__(self, connect: Callable[..., Any], conninfo: str, options: State) -> None:
        self._connect, self._conninfo, self._options = connect, conninfo, options
        self._stand_in: libpq.StandInServer | None = None

    def open(self, dispatch: Callable[[RoundTrip, Callable[[], Any]], Any]) -> Any:
        trip = RoundTrip(self._describe, _serialize_connection, self._connect_to_stand_in)
        return dispatch(trip, lambda: self._connect(self._conninfo, **self._options))

    def attach_session(self, connection: Any) -> Any:
        session = _session(connection)
        session.address, session.stand_in = self._address(), self._stand_in
        return connection

    def _address(self) -> State | None:
        try:
            return postgres.address(conninfo_to_dict(self._conninfo) | self._options)
        except psycopg.Error:  # `connect` raises the same error.
            return None

    def _describe(self) -> Call | None:
        address = self._address()
        return None if address is None else statements.connect(_DRIVER, **address)

    def _connect_to_stand_in(self, output: State) -> Any:
        self._stand_in = libpq.StandInServer(output["settings"], output["pid"])
        cursor_options = {name: value for name, value in self._options.items() if name in _CURSOR_OPTIONS}
        return self._connect(**cursor_options | output["address"] | self._stand_in.address)


def _serialize_connection(connection: Any) -> State:
    info = connection.info
    address = {"host": info.host, "dbname": info.dbname, "user": info.user}
    settings = libpq.settings(connection.pgconn, postgres.SETTINGS)
    return {"address": address, "settings": settings, "pid": info.backend_pid}


def _hook_connecting() -> None:
    connect, connect_async = (vars(cls)["connect"].__func__ for cls in (psycopg.Connection, psycopg.AsyncConnection))

    def hooked(cls: Any, /, conninfo: str = "", **options: Any) -> Any:
        connector = _Connector(partial(connect, cls), conninfo, options)
        return connector.attach_session(connector.open(_BaseSession().dispatch))

    async def hooked_async(cls: Any, /, conninfo: str = "", **options: Any) -> Any:
        connector = _Connector(partial(connect_async, cls), conninfo, options)
        return connector.attach_session(await connector.open(_BaseSession().dispatch_async))

    psycopg.Connection.connect = classmethod(hooked)  # type: ignore[assignment,method-assign]
    psycopg.AsyncConnection.connect = classmethod(hooked_async)  # type: ignore[assignment,method-assign]
    psycopg.connect = psycopg.Connection.connect

    @patch(psycopg.BaseConnection, "_should_cancel")
    def should_cancel(original: Any, self: Any) -> Any:
        """Never cancel in a replay, since a cancellation opens another connection."""
        return original(self) and not _session(self).stand_in


def install(_: ModuleType) -> None:
    libpq.install_guard()
    _hook_waits()
    _hook_statements()
    _hook_connecting()
