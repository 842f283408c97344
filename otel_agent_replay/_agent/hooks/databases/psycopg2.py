"""psycopg2. Each method that queries the server is a step. A replay runs it too, against a stand-in server."""

import re
import socket
import struct
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import psycopg2
from psycopg2 import extensions

from otel_agent_replay._agent.hooks.calls import report_unsupported
from otel_agent_replay._agent.hooks.databases import postgres, psycopg2_native, statements
from otel_agent_replay._agent.hooks.databases.session import RoundTrip, Session, State
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model import values
from otel_agent_replay.model.call import Call
from otel_agent_replay.redact.sql import learn_table, postgres_columns_query, unknown_tables

_DRIVER = "psycopg2"
# psycopg2 begins transactions by itself, as these say. So they are a part of each statement's input.
_MODES = ("autocommit", "isolation_level", "readonly", "deferrable")
_UNSUPPORTED = {
    extensions.connection: ("lobject", "tpc_begin", "tpc_commit", "tpc_recover", "tpc_rollback"),
    extensions.cursor: ("copy_expert", "copy_from", "copy_to"),
}
_PLAIN_MODULES = ("builtins", "datetime", "decimal", "uuid")
_BEGIN = re.compile(rb"BEGIN[A-Z ]*\0")
_ROLLBACK = (b"ROLLBACK\0", b"ABORT\0")
_ERROR = postgres.message(b"E", b"SERROR\0CXX000\0Mas recorded\0\0")
_DONE = postgres.message(b"C", b"SET\0")
# Messages of our own to the stand-in: one adds an answer to its queue, and one empties the queue.
_ENQUEUE, _CLEAR = b"+", b"-"


class _StandInServer(postgres.StandInServer):
    """Gives each query the next queued answer. The queue is filled through the socket, which a forked child shares."""

    def _serve(self) -> None:
        answers: deque[bytes] = deque()
        ready = postgres.ready("idle")
        with self._socket, self._socket.makefile("rb") as stream:
            while header := stream.read(5):
                kind, size = struct.unpack("!ci", header)
                body = stream.read(size - 4)
                if kind == _ENQUEUE:
                    answers.append(body)
                elif kind == _CLEAR:
                    answers.clear()
                elif kind == b"Q":
                    if _BEGIN.fullmatch(body):
                        answer = postgres.message(b"C", b"BEGIN\0") + postgres.ready("open")
                    elif answers:
                        answer = answers.popleft()
                    else:  # psycopg2's own housekeeping, such as closing a named cursor.
                        answer = _DONE + (postgres.ready("idle") if body in _ROLLBACK else ready)
                    if not answer:  # The recorded connection was lost.
                        return
                    ready = answer[-len(ready) :]
                    self._socket.sendall(answer)


class _Session(Session):
    driver = _DRIVER
    has_stand_in = False

    def __init__(self, connection: Any) -> None:
        self._connection: Any = weakref.proxy(connection)
        self._first_settings = _settings(connection, postgres.CHANGING_SETTINGS)
        self._recorded_state: State = {}
        self._lock = threading.RLock()

    def in_transaction(self) -> bool:
        return bool(self._connection.get_transaction_status() != extensions.TRANSACTION_STATUS_IDLE)

    def state(self) -> State:
        if self._connection.closed:
            return {"transaction": "lost"}
        settings = _settings(self._connection, postgres.CHANGING_SETTINGS)
        return postgres.state(self._connection.get_transaction_status(), settings, self._first_settings)

    def apply_state(self, state: State) -> None:
        self._recorded_state = state

    def describe(self, text: str, **details: Any) -> Call:
        modes = {name: getattr(self._connection, name) for name in _MODES}
        return self.statement(text, **details, **modes)

    def run(
        self, describe: Callable[[], Call], perform: Callable[[], Any], serialize: Callable[[], list[postgres.Result]]
    ) -> Any:
        """Make a step of a method. `serialize` gives the results with which the stand-in is to answer its queries."""
        if self._connection.closed or self._connection.async_:
            return perform()
        was_performed = False

        def perform_live() -> Any:
            nonlocal was_performed
            was_performed = True
            if self.has_stand_in:
                raise psycopg2.OperationalError("otr: a replay has no server to ask")
            return _exposing_errors(perform)

        def to_output(_: object) -> State:
            results = serialize()
            return results[0] if len(results) == 1 else {"results": results}

        def restore(output: State) -> Any:
            nonlocal was_performed
            was_performed = True
            results = output.get("results", [output])
            return self._answer([b"".join(postgres.result_messages(result)) for result in results], output, perform)

        try:
            return self.dispatch(RoundTrip(describe, to_output, restore), perform_live)
        except psycopg2.Error:
            if not was_performed:  # The connection and the cursor must fail as well.
                with scopes.muted(), suppress(psycopg2.Error):
                    self._answer([_ERROR], self._recorded_state, perform)
            raise

    def _answer(self, answers: list[bytes], state: State, perform: Callable[[], Any]) -> Any:
        if not self.has_stand_in:
            raise psycopg2.OperationalError("otr: this connection was opened before the replay began")
        if (transaction := state.get("transaction", "idle")) == "lost":
            answers = [b""]
        else:
            ending = postgres.settings_messages(state.get("settings", {})) + postgres.ready(transaction)
            answers = [answer + ending for answer in answers]
        with self._lock, socket.fromfd(self._connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as client:
            client.settimeout(postgres.TIMEOUT_SECONDS)
            client.sendall(b"".join(postgres.message(_ENQUEUE, answer) for answer in answers))
            try:
                return perform()
            finally:
                with suppress(OSError):
                    client.sendall(postgres.message(_CLEAR))


_sessions: weakref.WeakKeyDictionary[Any, _Session] = weakref.WeakKeyDictionary()


def _session(connection: Any) -> _Session:
    return _sessions.get(connection) or _sessions.setdefault(connection, _Session(connection))


def _settings(connection: Any, names: tuple[str, ...]) -> dict[str, str]:
    reported = {} if connection.closed else {name: connection.get_parameter_status(name) for name in names}
    return {name: value for name, value in reported.items() if value is not None}


def _exposing_errors(perform: Callable[[], Any]) -> Any:
    try:
        return perform()
    except psycopg2.Error as error:
        psycopg2_native.expose_fields(error)
        raise


def _text(cursor: Any, query: Any) -> str:
    if isinstance(query, bytes):
        return query.decode(extensions.encodings[cursor.connection.encoding], "surrogateescape")
    return str(query.as_string(cursor) if hasattr(query, "as_string") else query)


def _parameters(cursor: Any, parameters: Any) -> Any:
    def readable(value: Any) -> Any:
        """Record what needs an adapter, such as `Json`, as the SQL that is sent for it."""
        if type(value) in (list, tuple):
            return type(value)(map(readable, value))
        if isinstance(value, str):
            return str.__str__(value)
        if type(value).__module__ in _PLAIN_MODULES and not values.has_opaque(values.encode(value)):
            return value
        try:
            return _text(cursor, extensions.cursor.mogrify(cursor, "%s", [value]))
        except Exception:  # The statement fails in the same way.
            return f"a {type(value).__name__} that cannot be sent"

    if isinstance(parameters, Mapping):
        return {name: readable(value) for name, value in parameters.items()}
    return [*map(readable, parameters)] if hasattr(parameters, "__len__") else parameters


def _results(cursor: Any) -> list[postgres.Result]:
    if cursor.pgresult_ptr is None:  # psycopg2 keeps only a result that has rows.
        return [{"status": cursor.statusmessage or ""}]
    return [postgres.serialize(psycopg2_native.Result(cursor))]


def _run(cursor: Any, describe: Callable[[_Session], Call], perform: Callable[[], Any], results: Any = _results) -> Any:
    session = _session(cursor.connection)
    return session.run(partial(describe, session), perform, partial(results, cursor))


def _learn_tables(execute: Any, cursor: Any, query: Any) -> None:
    """Ask for the columns that an INSERT does not name, which redaction needs."""
    if scopes.current() is None or cursor.connection.async_ or _session(cursor.connection).has_stand_in:
        return
    with scopes.muted(), suppress(Exception):  # The statement fails in the same way.
        for schema, table in unknown_tables(_text(cursor, query)):
            with extensions.cursor(cursor.connection) as columns:
                execute(columns, postgres_columns_query(schema, table))
                learn_table(table, [name for (name,) in columns])


def _hook_statements() -> None:
    learn_tables = partial(_learn_tables, extensions.cursor.execute)

    @patch(extensions.cursor, "execute")
    def execute(original: Any, self: Any, query: Any, vars: Any = None) -> Any:
        def describe(session: _Session) -> Call:
            declaration = f'DECLARE "{self.name}" CURSOR {"WITH HOLD " * self.withhold}FOR ' if self.name else ""
            return session.describe(declaration + _text(self, query), parameters=_parameters(self, vars))

        learn_tables(self, query)
        return _run(self, describe, lambda: original(self, query, vars))

    @patch(extensions.cursor, "executemany")
    def executemany(original: Any, self: Any, query: Any, vars_list: Any) -> Any:
        rows = [*map(statements.snapshot, vars_list)]
        if not rows:
            return original(self, query, rows)

        def describe(session: _Session) -> Call:
            return session.describe(_text(self, query), many=[_parameters(self, row) for row in rows])

        def results(cursor: Any) -> list[postgres.Result]:
            """Return one result that counts the rows of all the statements but the last, and then the last one's."""
            verb, _, count = cursor.statusmessage.rpartition(" ")
            earlier = f"{verb} {cursor.rowcount - int(count)}" if count.isdecimal() else cursor.statusmessage
            return [{"status": earlier}] * (len(rows) > 1) + [{"status": cursor.statusmessage}]

        learn_tables(self, query)
        sent = rows[-2:] if _session(self.connection).has_stand_in else rows
        return _run(self, describe, lambda: original(self, query, sent), results)

    @patch(extensions.cursor, "callproc")
    def callproc(original: Any, self: Any, procname: str, parameters: Any = None) -> Any:
        def describe(session: _Session) -> Call:
            return session.describe(f"CALL {procname}", parameters=_parameters(self, parameters))

        return _run(self, describe, lambda: original(self, procname, parameters))

    @patch(extensions.connection, "commit", "rollback")
    def end_transaction(original: Any, self: Any) -> Any:
        if self.status != extensions.STATUS_BEGIN:  # Nothing is sent.
            return original(self)
        session, verb = _session(self), original.__name__.upper()
        return session.run(lambda: session.statement(verb), lambda: original(self), lambda: [{"status": verb}])


def _hook_named_cursors() -> None:
    def fetch(original: Any, cursor: Any, command: str, *args: Any) -> Any:
        if cursor.name is None or cursor.closed:
            return original(cursor, *args)
        text = f'{command} FROM "{cursor.name}"'
        return _run(cursor, lambda session: session.statement(text), lambda: original(cursor, *args))

    patch(extensions.cursor, "fetchone")(lambda original, self: fetch(original, self, "FETCH FORWARD 1"))
    patch(extensions.cursor, "fetchall")(lambda original, self: fetch(original, self, "FETCH FORWARD ALL"))

    @patch(extensions.cursor, "fetchmany")
    def fetchmany(original: Any, self: Any, size: int | None = None) -> Any:
        return fetch(original, self, f"FETCH FORWARD {self.arraysize if size is None else size}", size)

    @patch(extensions.cursor, "scroll")
    def scroll(original: Any, self: Any, value: int, mode: str = "relative") -> Any:
        return fetch(original, self, f"MOVE {mode.upper()} {value}", value, mode)

    next_row, exhausted = extensions.cursor.__next__, object()

    def __next__(self: Any) -> Any:
        if self.name is None or self.rownumber < self.rowcount:
            return next_row(self)
        if (row := fetch(next_or_exhausted, self, f"FETCH FORWARD {self.itersize}")) is exhausted:
            raise StopIteration
        return row

    def next_or_exhausted(cursor: Any) -> Any:
        """The end of the rows is no error of the step."""
        try:
            return next_row(cursor)
        except StopIteration:
            return exhausted

    extensions.cursor.__next__ = __next__


def _serialize_connection(connection: Any) -> State:
    info = connection.info
    address = {"host": info.host, "dbname": info.dbname, "user": info.user}
    return {"address": address, "settings": _settings(connection, postgres.SETTINGS), "pid": info.backend_pid}


def _open(initialize: Any, connection: Any, dsn: str, *args: Any, **kwargs: Any) -> None:
    # C raises no audit event of its own. The guard sees this one even where the hooks are muted.
    sys.audit("socket.connect", None, postgres.socket_address(extensions.parse_dsn(dsn)))
    _exposing_errors(lambda: initialize(connection, dsn, *args, **kwargs))


def _hook_replication(cls: type) -> None:
    """Keep a replication connection working. It initializes its base through a slot, which now leads back to it."""
    initialize_base = extensions.connection.__init__
    initializing: set[int] = set()

    @patch(cls, "__init__")
    def connect(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        if id(self) in initializing:
            _open(initialize_base, self, *args)
            return
        report_unsupported("psycopg2's replication")
        initializing.add(id(self))
        try:
            original(self, *args, **kwargs)
        finally:
            initializing.remove(id(self))


def _hook_connecting() -> None:
    @patch(extensions.connection, "__init__")
    def connect(original: Any, self: Any, dsn: str, *args: Any, **kwargs: Any) -> None:
        def open_to(dsn: str) -> None:
            _open(original, self, dsn, *args, **kwargs)

        def open_to_stand_in(output: State) -> None:
            open_to(
                extensions.make_dsn(**output["address"] | _StandInServer(output["settings"], output["pid"]).address)
            )
            _session(self).has_stand_in = True

        if any(args) or any(kwargs.values()):
            report_unsupported("psycopg2's asynchronous mode")
            return open_to(dsn)
        address = postgres.address(extensions.parse_dsn(dsn))
        describe = partial(statements.connect, _DRIVER, **address)
        trip = RoundTrip(describe, lambda _: _serialize_connection(self), open_to_stand_in)
        Session().dispatch(trip, lambda: open_to(dsn))
        _session(self).address = address
        return None

    @patch(extensions.connection, "cancel")
    def cancel(original: Any, self: Any) -> None:
        if not _session(self).has_stand_in:  # A cancellation opens another connection.
            original(self)


def _report(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    report_unsupported(f"psycopg2's {original.__name__}()")
    return original(*args, **kwargs)


def install(_: ModuleType) -> None:
    psycopg2_native.install()
    with psycopg2_native.unlocked(replication := psycopg2._psycopg.ReplicationConnection):
        _hook_replication(replication)
    with psycopg2_native.unlocked(extensions.connection), psycopg2_native.unlocked(extensions.cursor):
        _hook_connecting()
        _hook_statements()
        _hook_named_cursors()
        for cls, names in _UNSUPPORTED.items():
            patch(cls, *names)(_report)
