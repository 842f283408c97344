"""asyncpg. Its connections, pools and cursors run unchanged, on top of a protocol object that makes the steps."""

from collections.abc import AsyncIterable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from types import ModuleType, SimpleNamespace
from typing import Any, cast
from urllib.parse import urlsplit

import asyncpg
from asyncpg import Range, Record, connect_utils
from asyncpg.protocol import protocol

from otel_agent_replay._agent.hooks.calls import do_nothing, report_unsupported
from otel_agent_replay._agent.hooks.databases import statements
from otel_agent_replay._agent.hooks.databases.session import RoundTrip, Session, State
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.redact import sql

_DRIVER = "asyncpg"
_SETTINGS = """
    DateStyle TimeZone client_encoding crate_version crdb_version padb_revision server_encoding server_version
    """.split()

_TAG = "$asyncpg"
_READERS = "__contains__ __eq__ __getitem__ __hash__ __iter__ __len__ __repr__ get items keys values".split()


def _no_op(*_: object, **__: object) -> None:
    return None


class _Settings(SimpleNamespace):
    """Recorded rows are decoded already, so codecs have nothing to do."""

    add_python_codec = remove_python_codec = set_builtin_type_codec = staticmethod(_no_op)
    clear_type_cache = register_data_types = staticmethod(_no_op)


class _ReplayProtocol:
    """Replaces the native protocol in a replay."""

    queries_count = 0
    close_statement = staticmethod(do_nothing)
    _is_cancelling = staticmethod(_no_op)

    def __init__(self, greeting: State, record_class: type) -> None:
        settings = _Settings(**greeting["settings"])
        self.state: State = {}
        self.get_settings = lambda: settings
        self.get_server_pid = lambda: greeting["pid"]
        self.get_record_class = lambda: record_class

    def is_connected(self) -> bool:
        return not self.state.get("closed")

    def is_in_transaction(self) -> bool:
        return bool(self.state.get("in_transaction"))

    def abort(self) -> None:
        self.state = {"closed": True}

    async def close(self, _: float | None) -> None:
        self.abort()


@dataclass(eq=False)
class _ReplayStatement:
    """Replaces a prepared statement in a replay."""

    query: str
    name: str
    record_class: type
    shape: State
    refs: int = 0
    closed: bool = False
    ignore_custom_codec: bool = False

    def attach(self) -> None:
        self.refs += 1

    def detach(self) -> None:
        self.refs -= 1

    def mark_closed(self) -> None:
        self.closed = True

    def _get_parameters(self) -> tuple[Any, ...]:
        return tuple(asyncpg.Type(*kind) for kind in self.shape["parameters"])

    def _get_attributes(self) -> tuple[Any, ...]:
        return tuple(asyncpg.Attribute(name, asyncpg.Type(*kind)) for name, *kind in self.shape["columns"])


def _serialize(result: Any) -> State:
    """Convert records, a (records, status, completed) triple, or None to plain data."""
    records, *rest = result if isinstance(result, tuple) else (result,)
    output: State = {"status": rest[0] and rest[0].decode(), "completed": rest[1]} if rest else {}
    if records:
        output["columns"] = [*asyncpg.Record.keys(records[0])]
    if records is not None:
        output["rows"] = [_to_plain([*asyncpg.Record.values(record)]) for record in records]
    return output


def _restore(output: State, record_class: type) -> Any:
    rows = output.get("rows")
    records = rows and [_make_record(output["columns"], row, record_class) for row in rows]
    if "completed" in output:
        return records, output["status"] and output["status"].encode(), output["completed"]
    return records


async def _materialize(rows: Any) -> Any:
    if isinstance(rows, AsyncIterable):
        return [statements.snapshot(row) async for row in rows]
    return [*map(statements.snapshot, rows)] if hasattr(rows, "__iter__") else rows


def _parameters(row: Any) -> Any:
    return _to_plain(list(row) if isinstance(row, tuple | asyncpg.Record) else row)


class _Protocol(Session):
    """Wraps the native protocol, making a step of each round trip."""

    driver = _DRIVER

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        if name in ("copy_in", "copy_out"):
            report_unsupported("asyncpg's COPY")
        return getattr(self._inner, name)

    def in_transaction(self) -> bool:
        return bool(self._inner.is_in_transaction())

    def state(self) -> State:
        if not self._inner.is_connected():
            return {"closed": True}
        return {"in_transaction": True} if self.in_transaction() else {}

    def apply_state(self, state: State) -> None:
        self._inner.state = state

    def trip(self, text: str, record_class: type | None, details: Callable[[], State]) -> RoundTrip:
        cls = record_class or self._inner.get_record_class()
        return RoundTrip(lambda: self.statement(text, **details()), _serialize, lambda output: _restore(output, cls))

    async def query(self, query: str, timeout: float | None) -> Any:
        trip = RoundTrip(lambda: self.statement(query), lambda status: {"status": status}, itemgetter("status"))
        return await self.dispatch_async(trip, lambda: self._inner.query(query, timeout))

    async def bind_execute(self, state: Any, args: Any, portal_name: str, limit: int, *rest: Any, **more: Any) -> Any:
        trip = self.trip(state.query, state.record_class, lambda: {"parameters": _parameters(args), "limit": limit})
        arguments = state, args, portal_name, limit, *rest
        return await self.dispatch_async(trip, lambda: self._inner.bind_execute(*arguments, **more))

    async def bind_execute_many(self, state: Any, args: Any, *rest: Any, **more: Any) -> Any:
        rows = await _materialize(args) if scopes.current() else args
        trip = self.trip(state.query, state.record_class, lambda: {"many": [*map(_parameters, rows)]})
        return await self.dispatch_async(trip, lambda: self._inner.bind_execute_many(state, rows, *rest, **more))

    async def bind(self, state: Any, args: Any, *rest: Any) -> Any:
        trip = RoundTrip(lambda: self.statement(state.query, operation="DECLARE", parameters=_parameters(args)))
        return await self.dispatch_async(trip, lambda: self._inner.bind(state, args, *rest))

    async def execute(self, state: Any, portal_name: str, limit: int, *rest: Any) -> Any:
        trip = self.trip(state.query, state.record_class, lambda: {"operation": "FETCH", "limit": limit})
        return await self.dispatch_async(trip, lambda: self._inner.execute(state, portal_name, limit, *rest))

    async def close_portal(self, name: str, timeout: float | None) -> Any:
        trip = RoundTrip(lambda: self.statement(f"CLOSE {name}"))
        return await self.dispatch_async(trip, lambda: self._inner.close_portal(name, timeout))


def _address(options: State) -> State:
    url = urlsplit(options.get("dsn") or "")
    address = {
        "database": options.get("database") or url.path.lstrip("/"),
        "host": options.get("host") or url.netloc.rpartition("@")[2],
        "port": options.get("port"),
        "user": options.get("user") or url.username,
    }
    return {name: value for name, value in address.items() if value}


def _serialize_greeting(connection: Any) -> State:
    settings = connection.get_settings()
    reported = {name: getattr(settings, name) for name in _SETTINGS if hasattr(settings, name)}
    return {"settings": reported, "pid": connection.get_server_pid()}


def _serialize_shape(state: Any) -> State:
    columns = [[column.name, *column.type] for column in state._get_attributes()]
    return {"parameters": [list(kind) for kind in state._get_parameters()], "columns": columns}


def _protocol(connection: Any) -> _Protocol:
    """Return the connection's wrapped protocol. The connection may have been opened before the hooks were installed."""
    if connection._protocol is not None and not isinstance(connection._protocol, _Protocol):
        connection._protocol = _Protocol(connection._protocol)
    return cast(_Protocol, connection._protocol)


async def _learn_tables(connection: Any, query: str) -> None:
    """Ask for the columns that an INSERT does not name, which redaction needs."""
    for schema, table in sql.unknown_tables(query) if scopes.current() else ():
        if not isinstance(_protocol(connection)._inner, _ReplayProtocol):
            with scopes.muted(), suppress(asyncpg.InFailedSQLTransactionError):
                rows = await connection.fetch(sql.postgres_columns_query(schema, table))
                sql.learn_table(table, [Record.__getitem__(row, 0) for row in rows])


def install(_: ModuleType) -> None:
    @patch(connect_utils, "_connect")
    async def connect(original: Any, **options: Any) -> Any:
        def stand_in(greeting: State) -> Any:
            fields = connect_utils._ClientConfiguration._fields
            config = connect_utils._ClientConfiguration(*map(options.get, fields))
            protocol = _ReplayProtocol(greeting, options["record_class"])
            return options["connection_class"](protocol, None, options["loop"], None, config, None)

        trip = RoundTrip(lambda: statements.connect(_DRIVER, **_address(options)), _serialize_greeting, stand_in)
        connection = await Session().dispatch_async(trip, lambda: original(**options))
        _protocol(connection).address = _address(options)
        return connection

    @patch(asyncpg.Connection, "execute")
    async def execute_script(original: Any, self: Any, query: str, *args: Any, **options: Any) -> Any:
        await _learn_tables(self, query)
        return await original(self, query, *args, **options)

    # Whether these two prepare their statement first depends on a cache, so each is one step as a whole.
    @patch(asyncpg.Connection, "_execute")
    async def execute(original: Any, self: Any, query: str, args: Any, limit: int, timeout: Any, **options: Any) -> Any:
        await _learn_tables(self, query)
        protocol = _protocol(self)
        trip = protocol.trip(
            query, options.get("record_class"), lambda: {"parameters": _parameters(args), "limit": limit}
        )
        result = await protocol.dispatch_async(trip, lambda: original(self, query, args, limit, timeout, **options))
        # A fork's stub always has a status.
        return result[0] if isinstance(result, tuple) and not options.get("return_status") else result

    @patch(asyncpg.Connection, "_executemany")
    async def executemany(original: Any, self: Any, query: str, args: Any, timeout: Any, **options: Any) -> Any:
        await _learn_tables(self, query)
        protocol = _protocol(self)
        rows = await _materialize(args) if scopes.current() else args
        trip = protocol.trip(query, options.get("record_class"), lambda: {"many": [*map(_parameters, rows)]})
        return await protocol.dispatch_async(trip, lambda: original(self, query, rows, timeout, **options))

    @patch(asyncpg.Connection, "_get_statement")
    async def prepare(original: Any, self: Any, query: str, timeout: Any, **options: Any) -> Any:
        """Record preparing as set-up, because SQLAlchemy prepares a statement once for each connection."""

        def stand_in(shape: State) -> _ReplayStatement:
            name = named if isinstance(named := options.get("named"), str) else ""
            record_class = options.get("record_class") or self._protocol.get_record_class()
            return _ReplayStatement(query, name, record_class, shape)

        await _learn_tables(self, query)
        trip = RoundTrip(
            lambda: statements.statement(_DRIVER, query, operation="PREPARE", setup=True), _serialize_shape, stand_in
        )
        return await Session().dispatch_async(trip, lambda: original(self, query, timeout, **options))


def _to_plain(value: Any) -> Any:
    """Convert records and ranges, whose fields the value encoder cannot see, to plain data."""
    if isinstance(value, Record):
        return {_TAG: "record", "columns": [*value.keys()], "values": _to_plain([*value.values()])}
    if isinstance(value, Range):
        bounds = {name: getattr(value, name) for name in ("lower", "upper", "lower_inc", "upper_inc")}
        return {_TAG: "range", **bounds, "empty": value.isempty}
    return type(value)(map(_to_plain, value)) if type(value) in (list, tuple) else value


def _from_plain(value: Any) -> Any:
    if type(value) is dict and _TAG in value:
        fields = {name: item for name, item in value.items() if name != _TAG}
        return Range(**fields) if value[_TAG] == "range" else _make_record(value["columns"], value["values"], Record)
    return type(value)(map(_from_plain, value)) if type(value) in (list, tuple) else value


class _Positions(dict[str, int]):
    """Column positions by name. Two columns may share a name, and iteration yields both."""

    def __init__(self, columns: list[str]) -> None:
        super().__init__({name: position for position, name in enumerate(columns)})
        self._columns = columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)


def _make_record(columns: list[str], row: list[Any], cls: type) -> Any:
    plain = protocol._create_record(_Positions(columns), tuple(map(_from_plain, row)))
    if cls is Record:
        return plain
    from asyncpg.protocol.record import RecordDescriptor

    instance = RecordDescriptor({}, ()).make_record(_delegating_class(cls), 0)
    vars(instance)["_otr_record"] = plain
    return instance


@cache
def _delegating_class(cls: type) -> type:
    """Return a subclass of a custom record class that reads from a plain record, since only C can fill one."""

    def reader(name: str) -> Any:
        def read(self: Any, *args: Any) -> Any:
            result = getattr(vars(self)["_otr_record"], name)(*args)
            return result.replace("Record", cls.__name__, 1) if name == "__repr__" else result

        return read

    delegating = type("Record", (Record,), {name: reader(name) for name in _READERS} | {"__slots__": ()})
    return type(cls.__name__, (cls, delegating), {"__module__": cls.__module__})
