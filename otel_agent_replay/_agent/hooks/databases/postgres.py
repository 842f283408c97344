"""PostgreSQL's results as plain data and in its wire format, and the stand-in server that sends them in a replay.

The drivers' loaders are written in C and read only libpq's own structures. So in a replay libpq holds one end of a
socket within this process, and the recorded results are written to the other end.
"""

import socket
import struct
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from otel_agent_replay.model import scope as scopes

Result = dict[str, Any]

# The settings that a server reports, by which a driver reads values.
CHANGING_SETTINGS = ("client_encoding", "DateStyle", "IntervalStyle", "TimeZone", "standard_conforming_strings")
SETTINGS = (*CHANGING_SETTINGS, "server_version", "server_encoding", "integer_datetimes", "crdb_version")
TIMEOUT_SECONDS = 30
_INTEGER_TYPES = (20, 21, 23)
_TRANSACTION = {"idle": b"I", "open": b"T", "failed": b"E"}
# libpq's `PGRES_TUPLES_OK`, and its names for `PQTRANS_IDLE` and `PQTRANS_INTRANS`.
_HAS_ROWS = 2
_TRANSACTION_NAMES = {0: "idle", 2: "open"}
_DEFAULT_PORT = 5432


def text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _text_reader(type_oid: int) -> Any:
    return int if type_oid in _INTEGER_TYPES else text


def _bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")


def address(options: Mapping[str, Any]) -> dict[str, str]:
    """Return which database a connection's options lead to, without any credential."""
    fields = {"database": options.get("dbname")} | {name: options.get(name) for name in ("host", "port", "user")}
    return {name: str(value) for name, value in fields.items() if value}


def socket_address(options: Mapping[str, Any]) -> tuple[str, int]:
    port = str(options.get("port"))
    host = options.get("hostaddr") or options.get("host") or "PostgreSQL"
    return str(host), int(port) if port.isdecimal() else _DEFAULT_PORT


def state(transaction_status: int, settings: dict[str, str], first_settings: dict[str, str]) -> dict[str, Any]:
    """Return an open connection's transaction, and the settings that have changed since it was opened."""
    changed = dict(settings.items() - first_settings.items())
    transaction = _TRANSACTION_NAMES.get(transaction_status, "failed")
    return {"transaction": transaction} | ({"settings": changed} if changed else {})


def serialize(result: Any) -> Result:
    """Convert a `PGresult`, given with the attributes that psycopg 3 has for it."""
    output: Result = {"status": text(result.command_status or b"")}
    columns = range(result.nfields)
    if columns or result.status == _HAS_ROWS:
        output["columns"] = [text(result.fname(column)) for column in columns]
        output["types"] = [[result.ftype(column), result.fsize(column), result.fmod(column)] for column in columns]
        if is_binary := any(map(result.fformat, columns)):
            output["binary"] = True
        readers = [bytes if is_binary else _text_reader(oid) for oid, *_ in output["types"]]
    if result.status == _HAS_ROWS:
        cells = ([result.get_value(row, column) for column in columns] for row in range(result.ntuples))
        output["rows"] = [
            [None if cell is None else read(bytes(cell)) for read, cell in zip(readers, row, strict=True)]
            for row in cells
        ]
    return output


def message(kind: bytes, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return kind + struct.pack("!i", len(body) + 4) + body


def _cell(value: Any) -> bytes:
    return struct.pack("!i", -1) if value is None else struct.pack("!i", len(data := _bytes(value))) + data


def result_messages(result: Result) -> Iterator[bytes]:
    if "columns" in result:
        count = struct.pack("!h", len(result["columns"]))
        fields = (
            _bytes(name) + struct.pack("!xIhIhih", 0, 0, *column_type, result.get("binary", False))
            for name, column_type in zip(result["columns"], result["types"], strict=True)
        )
        yield message(b"T", count, *fields)
        if "rows" not in result:  # It describes a server-side cursor.
            return
        yield from (message(b"D", count, *map(_cell, row)) for row in result["rows"])
    yield message(b"C", _bytes(result["status"]), b"\0") if result["status"] else message(b"I")


def settings_messages(reported: dict[str, str]) -> bytes:
    return b"".join(message(b"S", _bytes(name), b"\0", _bytes(value), b"\0") for name, value in reported.items())


def ready(transaction: str) -> bytes:
    return message(b"Z", _TRANSACTION[transaction])


class StandInServer:
    """The server's end of the socket. It completes one client's handshake."""

    def __init__(self, reported: dict[str, str], process_id: int) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(TIMEOUT_SECONDS)
        # Each of these overrides a variable that could send libpq elsewhere, or make it demand a login.
        self.address = {"hostaddr": "127.0.0.1", "port": self._listener.getsockname()[1], "password": "none"}
        self.address |= dict.fromkeys(("sslmode", "gssencmode", "channel_binding"), "disable")
        self.address |= {"target_session_attrs": "any"}
        key_data = message(b"K", struct.pack("!ii", process_id, 0))
        greeting = message(b"R", bytes(4)) + settings_messages(reported) + key_data + ready("idle")
        self._thread = threading.Thread(target=self._run, args=(greeting,), daemon=True)
        self._thread.start()

    def _run(self, greeting: bytes) -> None:
        with scopes.muted(), suppress(OSError):
            with self._listener:
                self._socket, _ = self._listener.accept()
            weakref.finalize(self, self._socket.close)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket.recv(2**16)
            self._socket.sendall(greeting)
            self._serve()

    def _serve(self) -> None:
        """Answer queries on the server's own thread, for a client that blocks while it waits."""
