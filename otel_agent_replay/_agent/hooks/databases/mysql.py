"""PyMySQL and aiomysql. A command and the server's answer are a step, whose packets the driver then reads."""

import re
from collections import deque
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

from pymysql import err
from pymysql.constants import COMMAND, CR, SERVER_STATUS
from pymysql.protocol import MysqlPacket

from otel_agent_replay._agent.hooks.calls import do_nothing, report_unsupported
from otel_agent_replay._agent.hooks.databases import mysql_packets, statements, twins
from otel_agent_replay._agent.hooks.databases.session import RoundTrip, Session, State, is_replaying
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.redact.sql import learn_table, mysql_columns_query, unknown_tables

# What a connection learns in its handshake.
_GREETING = """
    host_info protocol_version server_capabilities server_charset server_language server_status server_thread_id
    server_version
    """.split()
# What a connection sends before it is handed to the agent.
_OPTIONS = ("autocommit_mode", "charset", "collation", "init_command", "sql_mode")
_COMMANDS = {COMMAND.COM_QUERY: "{}", COMMAND.COM_PING: "", COMMAND.COM_INIT_DB: "USE {}"}
_SENDS_A_FILE = re.compile(r"(?is)\s*(?:/\*.*?\*/\s*)*load\s+(?:data|xml)\s+(?:\w+\s+)?local\b")
_ENDS_TRANSACTION = re.compile(r"(?i)\s*(?:commit|rollback)[\s;]*")


class _Session(Session):
    driver = "pymysql"
    has_stand_in = False

    def __init__(self, connection: Any) -> None:
        # The connection's attributes. The connection itself would make a cycle, and so be closed late.
        self.attributes = vars(connection)
        self.packets: deque[bytes] = deque()
        # The part of the server's answer that was read last, if more is to come.
        self.unfinished: mysql_packets.Result | None = None
        self.latest_statement = ""
        self._has_statements = False

    def is_open(self) -> bool:
        return self.attributes.get("_sock") is not None

    def attach_stand_in(self) -> None:
        self.attributes.update(_sock=SimpleNamespace(close=twins.ignore, sendall=twins.ignore, settimeout=twins.ignore))
        self.attributes.update(_closed=False, _current_timeout=None)
        for name in ("user", "db"):  # As the handshake does.
            if isinstance(value := self.attributes[name], str):
                self.attributes[name] = value.encode(self.attributes["encoding"])

    def drop_stand_in(self) -> None:
        self.attributes["_sock"] = None

    def option(self, name: str) -> Any:
        value = self.attributes.get(name, self.attributes.get(f"_{name}"))
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def in_transaction(self) -> bool:
        return self._has_statements

    def state(self) -> State:
        return {} if self.is_open() else {"transaction": "lost"}

    def apply_state(self, state: State) -> None:
        if state.get("transaction") == "lost":
            self.drop_stand_in()

    def apply_cancellation(self) -> None:
        self.drop_stand_in()

    def text(self, command: int, sql: Any) -> str:
        text = sql if isinstance(sql, str) else bytes(sql).decode(self.option("encoding"), "surrogateescape")
        if not self.attributes.get("server_status", 0) & SERVER_STATUS.SERVER_STATUS_NO_BACKSLASH_ESCAPES:
            text = mysql_packets.standard_sql(text)
        return _COMMANDS[command].format(text)

    def describe(self, text: str) -> Call:
        call = self.statement(text)
        self.latest_statement = call.attributes.get("db.query.text", "")
        if text:
            self._has_statements = not _ENDS_TRANSACTION.fullmatch(text)
        return call

    def describe_rest(self) -> Call:
        """Describe the reading of more rows or of the next result."""
        assert self.unfinished is not None
        fields = {"sql": "FETCH", "of": self.latest_statement, "after": mysql_packets.rows_so_far(self.unfinished)}
        return statements.call(self.driver, "FETCH", statements.summary(self.latest_statement)[1], fields)

    def describe_connecting(self) -> Call:
        address = {"database": self.option("db"), "host": self.option("unix_socket") or self.option("host")}
        address |= {name: self.option(name) for name in ("port", "user")}
        self.address = {name: str(value) for name, value in address.items() if value}
        return statements.connect(self.driver, **address, **{name: self.option(name) for name in _OPTIONS})

    def restore_connection(self, output: State) -> None:
        self.attributes.update({name: output[name] for name in _GREETING if name in output})
        self.has_stand_in = True
        self.attach_stand_in()

    def trip(self, describe: Any) -> RoundTrip:
        """Return the round trip of a step that gives the packets of an answer, and their plain form."""
        return RoundTrip(describe, lambda answer: answer[1], lambda output: (mysql_packets.build(output), output))

    async def read(self, read_packet: twins.Hook, begun: mysql_packets.Result | None) -> Any:
        async def next_packet() -> bytes:
            return bytes((await read_packet()).get_all_data())

        packets = await mysql_packets.read(next_packet, has_begun=begun is not None)
        return packets, mysql_packets.parse(packets, begun)

    def deliver(self, packets: Any, result: mysql_packets.Result) -> None:
        self.packets = deque(packets)
        self.unfinished = result if mysql_packets.has_more(result) else None

    def abandon_result(self) -> None:
        self.packets.clear()
        self.unfinished = None
        if (result := self.attributes.get("_result")) is not None:
            result.unbuffered_active = result.has_next = False


class _AsyncSession(_Session):
    driver = "aiomysql"

    def is_open(self) -> bool:
        return self.attributes.get("_writer") is not None

    def attach_stand_in(self) -> None:
        writer = SimpleNamespace(write=twins.ignore, drain=do_nothing, transport=SimpleNamespace(close=twins.ignore))
        reader = SimpleNamespace(at_eof=twins.ignore, exception=twins.ignore, eof_received=False)
        self.attributes.update(_writer=writer, _reader=reader, connected_time=self.attributes["_loop"].time())

    def drop_stand_in(self) -> None:
        self.attributes.update(_writer=None, _reader=None)


def _install(cls: Any, connect_method: str, new_session: type[_Session], driver: twins.Blocking) -> None:
    read_from_server = driver.awaitable(cls._read_packet)

    def session_of(connection: Any) -> _Session:
        session: _Session = vars(connection).get("_otr_session") or new_session(connection)
        connection._otr_session = session
        return session

    async def learn_tables(send: Any, connection: Any, text: str) -> None:
        """Ask for the columns that an INSERT does not name, which redaction needs."""
        for schema, table in unknown_tables(text):
            with scopes.muted():
                await send(connection, COMMAND.COM_QUERY, mysql_columns_query(schema, table))
                _, result = await session_of(connection).read(partial(read_from_server, connection), None)
            learn_table(table, [name for (name,) in result["rows"]])

    @driver.patch(cls, connect_method)
    async def connect(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        session = self._otr_session = new_session(self)

        def serialize(_: object) -> State:
            return {name: getattr(self, name) for name in _GREETING if hasattr(self, name)}

        trip = RoundTrip(session.describe_connecting, serialize, session.restore_connection)
        await driver.dispatch(session, trip, partial(original, self, *args, **kwargs))

    @driver.patch(cls, "_execute_command")
    async def execute_command(original: Any, self: Any, command: int, sql: Any) -> None:
        session = session_of(self)
        if not session.is_open() or (scopes.current() is None and not session.has_stand_in):
            await original(self, command, sql)
            return
        if command not in _COMMANDS or _SENDS_A_FILE.match(text := session.text(command, sql)):
            report_unsupported(f"{session.driver}'s LOAD DATA LOCAL, or a command that is not a statement")
            with scopes.muted():
                await original(self, command, sql)
            return

        async def perform() -> Any:
            if session.has_stand_in:
                raise err.OperationalError(CR.CR_SERVER_LOST, "otr: a replay has no server to ask")
            await original(self, command, sql)
            return await session.read(partial(read_from_server, self), None)

        if session.has_stand_in:
            session.abandon_result()
            self._result = None
        else:
            await learn_tables(original, self, text)
        session.deliver(*await driver.dispatch(session, session.trip(lambda: session.describe(text)), perform))

    @driver.patch(cls, "_read_packet")
    async def read_packet(original: Any, self: Any, packet_type: Any = MysqlPacket) -> Any:
        session = session_of(self)
        if not session.packets and (unfinished := session.unfinished):
            perform = partial(
                session.read, partial(original, self), unfinished if mysql_packets.has_more_rows(unfinished) else None
            )
            try:
                session.deliver(*await driver.dispatch(session, session.trip(session.describe_rest), perform))
            except BaseException:
                session.abandon_result()
                raise
        if session.packets:
            return packet_type(session.packets.popleft(), session.option("encoding"))
        report_unsupported(f"{session.driver}'s LOAD DATA LOCAL, or a command that is not a statement")
        return await original(self, packet_type)


def install(connections: ModuleType) -> None:
    _install(connections.Connection, "connect", _Session, twins.Blocking())

    @patch(connections.Connection, "_create_ssl_ctx")
    def create_ssl_context(original: Any, *args: Any) -> Any:
        """Load no certificates in a replay, whose machine may lack them."""
        return None if is_replaying() else original(*args)


def install_asyncio(connection: ModuleType) -> None:
    _install(connection.Connection, "_connect", _AsyncSession, twins.Async())
