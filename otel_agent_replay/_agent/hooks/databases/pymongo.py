"""PyMongo, sync and async, and so Motor. A command and its reply are a step, beneath cursors, sessions and retries.

In a replay the client's monitors never start. It takes each of its servers for the recorded primary, and its pools hold
connections that have no socket.
"""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

from pymongo import client_options, common, errors, periodic_executor
from pymongo.hello import Hello
from pymongo.server_description import ServerDescription
from pymongo.server_selectors import any_server_selector

from otel_agent_replay._agent.hooks.calls import call_muted, call_muted_async, do_nothing
from otel_agent_replay._agent.hooks.databases import mongo_messages, statements, twins
from otel_agent_replay._agent.hooks.databases.session import RoundTrip, Session, State, is_replaying
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.reads import read_at
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.redact import secrets, sql

_DRIVER = "pymongo"
# When the client sends these depends on its background thread and on the garbage collector.
_HOUSEKEEPING = ("endSessions", "killCursors")
# Programs and libraries send these once, to test a new client.
_SETUP = ("buildInfo", "buildinfo", "hello", "isMaster", "ismaster", "ping")
# By its name in a `hello` reply, each attribute of a server's description that the client acts on.
_LIMITS = {
    "logicalSessionTimeoutMinutes": "logical_session_timeout_minutes",
    "maxBsonObjectSize": "max_bson_size",
    "maxMessageSizeBytes": "max_message_size",
    "maxWireVersion": "max_wire_version",
    "maxWriteBatchSize": "max_write_batch_size",
}
_DUPLICATE_KEY = 11000
_MAX_CURSORS = 10_000

# How many batches each open cursor has given, by its id. It tells one `getMore` from the next.
_batches: dict[int, int] = {}


class _StandIn:
    """Takes the place of a connection's socket."""

    def __init__(self, driver: twins.Blocking) -> None:
        self.close = do_nothing if isinstance(driver, twins.Async) else twins.ignore
        self.get_conn = SimpleNamespace(settimeout=twins.ignore)


def _server(topology: Any) -> State:
    settings = topology._settings
    return {"host": settings.fqdn or ",".join(sorted(f"{host}:{port}" for host, port in settings.seeds))}


def _describe(connection: Any, command: mongo_messages.Document) -> Call | None:
    operation, target = next(iter(command.items()))
    if operation in _HOUSEKEEPING:
        return None
    fields = {"command": sql.redact_document(command, secrets.redact)}
    if operation == "getMore":
        fields["after"] = _batches.get(target, 0)
    collection = command.get("collection") if operation == "getMore" else target
    subject = collection if isinstance(collection, str) else ""
    text = f"{operation} {subject}".rstrip()
    call = statements.call(_DRIVER, operation, subject, fields, text=text, setup=operation in _SETUP)
    return replace(call, details=None if call.setup else getattr(connection.pool_ref(), "_otr_server", None))


def _count_batch(command: Callable[[], mongo_messages.Document], reply: mongo_messages.Document) -> None:
    cursor = reply.get("cursor")
    if isinstance(cursor, dict):
        count = _batches.pop(command()["getMore"], 0) if "nextBatch" in cursor else 0
        if cursor.get("id"):
            _batches[cursor["id"]] = count + 1
        if len(_batches) > _MAX_CURSORS:  # An abandoned one is never read to its end.
            _batches.pop(next(iter(_batches)), None)


def _raise_if_failed(output: State) -> None:
    """Give the step the outcome of its reply. The driver then reads the reply, and raises its own error."""
    reply = output["reply"]
    if failure := next(iter(reply.get("writeErrors", ())), None) if reply.get("ok") else reply:
        cls = errors.DuplicateKeyError if failure.get("code") == _DUPLICATE_KEY else errors.OperationFailure
        error = cls(failure.get("errmsg", ""), failure.get("code"))
        vars(error)["output"] = output
        raise error


def _hook_commands(cls: Any, driver: twins.Blocking) -> None:
    send_to_server = driver.awaitable(cls.send_message)

    def has_stand_in(connection: Any) -> bool:
        return isinstance(connection.conn, _StandIn)

    @driver.patch(cls, "send_message")
    async def send_message(original: Any, self: Any, message: bytes, max_doc_size: int) -> None:
        if scopes.current() is None and not has_stand_in(self):
            await original(self, message, max_doc_size)
        elif mongo_messages.expects_reply(message):
            self._otr_unsent = message, max_doc_size
        else:
            trip = RoundTrip(lambda: _describe(self, mongo_messages.command(message)))
            perform = do_nothing if has_stand_in(self) else partial(original, self, message, max_doc_size)
            await driver.dispatch(Session(), trip, perform)

    @driver.patch(cls, "receive_message")
    async def receive_message(original: Any, self: Any, request_id: int | None) -> Any:
        unsent = vars(self).pop("_otr_unsent", None)
        if not unsent and scopes.current() is None and not has_stand_in(self):
            return await original(self, request_id)
        replies = []

        def command() -> mongo_messages.Document:
            return mongo_messages.command(unsent[0]) if unsent else {"getMore": "exhaust"}

        async def perform() -> State:
            if has_stand_in(self):
                if next(iter(command())) in _HOUSEKEEPING:
                    return {"reply": {"ok": 1}}
                raise errors.AutoReconnect("otr: a replay has no server to ask")
            if unsent:
                await send_to_server(self, *unsent)
            replies.append(await original(self, request_id))
            _raise_if_failed(output := mongo_messages.serialize(replies[0]))
            return output

        try:
            trip = RoundTrip(lambda: _describe(self, command()), dict, dict)
            output = await driver.dispatch(Session(), trip, perform)
        except errors.OperationFailure as error:
            output = vars(error)["output"]
        except errors.ConnectionFailure:
            await driver.awaitable(self.close_conn)(None)
            raise
        _count_batch(command, output["reply"])
        return replies[0] if replies else mongo_messages.restore(output)

    driver.patch(cls, "authenticate")(call_muted_async)


def _reroute_commands(pool: ModuleType, network: ModuleType, prefix: str, driver: twins.Blocking) -> None:
    """Make older releases send every command through the connection's hooked methods, as newer ones do."""
    sender: ContextVar[Any] = ContextVar("otr_mongodb_connection")

    @driver.patch(pool, "command")
    async def command(original: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        token = sender.set(connection)
        try:
            return await original(connection, *args, **kwargs)
        finally:
            with suppress(ValueError):  # A dropped task is closed from another context.
                sender.reset(token)

    setattr(network, f"{prefix}sendall", lambda _, message: sender.get().send_message(message, 0))
    setattr(network, f"{prefix}receive_message", lambda connection, request_id: connection.receive_message(request_id))


async def _noting_failure(source: str, perform: twins.Hook) -> Any:
    """Run a part of every operation that needs a step only if it fails. So its outcome is recorded as a read."""
    if is_replaying():
        read_at(_DRIVER, source, twins.ignore, incidental=True)
        return await call_muted_async(perform)
    try:
        result = await call_muted_async(perform)
    except errors.PyMongoError as error:
        with suppress(errors.PyMongoError):
            read_at(_DRIVER, source, partial(_raise, error), incidental=True)
        raise
    read_at(_DRIVER, source, twins.ignore, incidental=True)
    return result


def _raise(error: Exception) -> None:
    raise error


def _serialize_servers(servers: list[Any]) -> State:
    description = servers[0].description
    hello = {name: getattr(description, attribute) for name, attribute in _LIMITS.items()}
    hello |= {"setName": description.replica_set_name, "msg": description.server_type_name == "Mongos" and "isdbgrid"}
    return {"hello": {name: value for name, value in hello.items() if value}}


def _hook_servers(topology_class: Any, driver: twins.Blocking) -> None:
    async def select_stand_in(select: twins.Hook, topology: Any) -> list[Any]:
        await driver.awaitable(topology.open)()
        address = min(topology.description.server_descriptions())
        reply = {"ok": 1, "isWritablePrimary": True, "hosts": ["{}:{}".format(*address)]} | topology._otr_hello
        hello = Hello(reply)
        await driver.awaitable(topology.on_change)(ServerDescription(address, hello, round_trip_time=0))
        servers = await select(topology, any_server_selector, "")
        servers[0].pool._otr_hello = hello
        return [servers[0]]

    @driver.patch(topology_class, "select_servers")
    async def select_servers(original: Any, self: Any, *args: Any, **kwargs: Any) -> list[Any]:
        select = (
            partial(select_stand_in, original, self) if is_replaying() else partial(original, self, *args, **kwargs)
        )
        if not hasattr(self, "_otr_hello") and scopes.current() is not None:

            async def connect() -> State:
                return _serialize_servers(await select())

            trip = RoundTrip(lambda: statements.connect(_DRIVER, **_server(self)), dict, dict)
            self._otr_hello = (await driver.dispatch(Session(), trip, connect))["hello"]
        if is_replaying() and not hasattr(self, "_otr_hello"):
            raise errors.ServerSelectionTimeoutError("otr: a replay has no server to ask")
        servers: list[Any] = await _noting_failure("server selection", select)
        for server in servers:
            if not hasattr(server.pool, "_otr_server"):
                server.pool._otr_server = _server(self)
        return servers


def _hook_pools(pool_class: Any, connection_class: Any, driver: twins.Blocking) -> None:
    @driver.patch(pool_class, "_get_conn")
    async def check_out(original: Any, *args: Any, **kwargs: Any) -> Any:
        return await _noting_failure("connection", partial(original, *args, **kwargs))

    @driver.patch(pool_class, "connect")
    async def connect(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if (hello := getattr(self, "_otr_hello", None)) is None:
            return await original(self, *args, **kwargs)
        role = {"is_sdam": False} if hasattr(self, "is_sdam") else {}
        connection = connection_class(_StandIn(driver), self, self.address, self.next_connection_id, **role)
        self.next_connection_id += 1
        vars(connection).update({attribute: getattr(hello, attribute) for attribute in _LIMITS.values()})
        is_mongos = hello.document.get("msg") == "isdbgrid"
        vars(connection).update(
            conn_closed=twins.ignore,
            is_mongos=is_mongos,
            is_repl=bool(hello.replica_set_name),
            is_standalone=not (is_mongos or hello.replica_set_name),
            is_writable=True,
            op_msg_enabled=True,
            ready=True,
            supports_sessions=hello.logical_session_timeout_minutes is not None,
        )
        return connection


def _hook_name_lookups(resolver_class: Any, driver: twins.Blocking) -> None:
    """Make set-up steps of the DNS queries for a `mongodb+srv://` address."""

    async def look_up(record_type: str, original: Any, self: Any) -> Any:
        def describe() -> Call:
            name = self._SrvResolver__fqdn
            return statements.call(_DRIVER, "LOOKUP", name, {"host": name, "type": record_type}, setup=True)

        trip = RoundTrip(describe, lambda found: {"found": found}, lambda output: output["found"])
        return await driver.dispatch(Session(), trip, partial(original, self))

    driver.patch(resolver_class, "get_hosts")(partial(look_up, "SRV"))
    driver.patch(resolver_class, "get_options")(partial(look_up, "TXT"))


def _hook_monitors() -> None:
    """Keep the client's background threads and tasks out of a recording, and do not start them in a replay."""
    for cls in (periodic_executor.PeriodicExecutor, periodic_executor.AsyncPeriodicExecutor):
        patch(cls, "open")(lambda original, self: None if is_replaying() else call_muted(original, self))
    patch(periodic_executor.PeriodicExecutor, "_run")(call_muted)


def _skip_certificates() -> None:
    """Neither check nor load them in a replay, whose machine may lack them."""
    patch(client_options, "get_ssl_context")(lambda *_, **__: None)
    for validators in (common.VALIDATORS, common.URI_OPTIONS_VALIDATOR_MAP):
        files = [option for option, validate in validators.items() if validate is common.validate_readable]
        validators.update(dict.fromkeys(files, common.validate_string_or_none))


def install(_: ModuleType) -> None:
    for package, prefix, driver in (("synchronous", "", twins.Blocking()), ("asynchronous", "Async", twins.Async())):
        names = "monitor", "pool", "topology", "srv_resolver"
        monitor, pool, topology, resolver = (import_module(f"pymongo.{package}.{name}") for name in names)
        connection_class = getattr(pool, f"{prefix}Connection")
        _hook_commands(connection_class, driver)
        if hasattr(pool, "command"):
            _reroute_commands(pool, import_module(f"pymongo.{package}.network"), prefix and "async_", driver)
        _hook_pools(pool.Pool, connection_class, driver)
        _hook_servers(topology.Topology, driver)
        _hook_name_lookups(resolver._SrvResolver, driver)
        for cls in (monitor.Monitor, monitor._RttMonitor, monitor.SrvMonitor):  # They may be running already.
            driver.patch(cls, "_run")(call_muted_async)
        driver.patch(topology.Topology, "update_pool")(call_muted_async)
    _hook_monitors()
    if is_replaying():
        _skip_certificates()
