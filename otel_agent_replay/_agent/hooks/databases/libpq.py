"""psycopg 3's binding of libpq: gives it recorded results, and reports any use of it outside a step."""

import os
import socket
import sys
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from otel_agent_replay._agent.hooks.calls import report_unsupported
from otel_agent_replay._agent.hooks.databases import postgres
from otel_agent_replay._agent.hooks.patching import set_in_native_class

_CONNECTING = ("connect", "connect_start", "ping")
_SENDING = """
    change_password describe_portal describe_prepared enter_pipeline_mode exec_ exec_params exec_prepared prepare
    reset reset_start send_prepare send_query send_query_params send_query_prepared
    """.split()


def settings(pgconn: Any, names: tuple[str, ...]) -> dict[str, str]:
    reported = {name: pgconn.parameter_status(name.encode()) for name in names}
    return {name: postgres.text(value) for name, value in reported.items() if value is not None}


class StandInServer(postgres.StandInServer):
    """Sends recorded results from the client's own thread."""

    _transaction = "idle"

    def set_state(self, pgconn: Any, transaction: str, reported: dict[str, str]) -> None:
        self._transaction = transaction
        pgconn.send_query(b"")
        self._send(pgconn, postgres.settings_messages(reported) + postgres.message(b"I"))

    def result(self, pgconn: Any, output: postgres.Result) -> Any:
        if "columns" in output and "rows" not in output:
            pgconn.send_describe_portal(b"")
        else:
            pgconn.send_query(b"")
        return self._send(pgconn, b"".join(postgres.result_messages(output)))[0]

    def _send(self, pgconn: Any, messages: bytes) -> list[Any]:
        self._thread.join()
        self._socket.recv(2**16)
        unsent = memoryview(messages + postgres.ready(self._transaction))
        while unsent:
            with suppress(BlockingIOError):
                unsent = unsent[self._socket.send(unsent, socket.MSG_DONTWAIT) :]
            pgconn.consume_input()
        return list(iter(pgconn.get_result, None))


def _address(conninfo: bytes) -> tuple[str, int]:
    try:
        return postgres.socket_address(conninfo_to_dict(os.fsdecode(conninfo)))
    except psycopg.Error:
        return postgres.socket_address({})


def _guarded_connect(original: Any) -> Any:
    def connect(_: type, conninfo: bytes, *args: Any, **kwargs: Any) -> Any:
        report_unsupported(f"psycopg's PGconn.{original.__name__}()")
        # C raises no audit event of its own. The guard sees this one even where the hooks are muted.
        sys.audit("socket.connect", None, _address(conninfo))
        return original(conninfo, *args, **kwargs)

    return classmethod(connect)


def _guarded_send(original: Any) -> Any:
    def send(*args: Any, **kwargs: Any) -> Any:
        report_unsupported("psycopg's copy(), stream(), pipeline() or pgconn")
        return original(*args, **kwargs)

    return send


def install_guard() -> None:
    """Report connections and queries that bypass the psycopg hook, and show connections to a replay's guard."""
    for name in _CONNECTING:
        set_in_native_class(pq.PGconn, name, _guarded_connect(getattr(pq.PGconn, name)))
    for name in vars(pq.PGconn).keys() & _SENDING:
        set_in_native_class(pq.PGconn, name, _guarded_send(vars(pq.PGconn)[name]))
