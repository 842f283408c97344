"""Sockets that the agent connects without passing any client's hook."""

import errno
import os
from collections import defaultdict
from functools import cache
from types import ModuleType
from typing import Any

from otel_agent_replay._agent import boundary, handover
from otel_agent_replay._agent.hooks import unhooked
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.reads import read_at
from otel_agent_replay.model import scope as scopes

# By address, the host names that have resolved to it.
_host_names: defaultdict[str, set[str]] = defaultdict(set)
_SUCCESS = {"connect": None, "connect_ex": 0}


def install(socket: ModuleType) -> None:
    @patch(socket.socket, "listen")
    def listen(original: Any, self: Any, *args: Any) -> None:
        original(self, *args)
        unhooked.listeners.add(self)
        # Its clients are answered from the recording, so nothing would reach it in a replay.
        if handover.received.is_command and not handover.replay_directory():
            unhooked.report(lambda: "a server in a child process")

    @patch(socket.socket, "bind")
    def bind(original: Any, self: Any, address: Any) -> None:
        original(self, address)
        if isinstance(address, tuple) and address[1:2] == (0,):
            unhooked.free_ports.add(self.getsockname()[1])

    @patch(socket.socket, "connect", "connect_ex", "sendto")
    def connect(original: Any, self: Any, *args: Any) -> Any:
        if not args or unhooked.is_exempt() or unhooked.is_own_address(address := args[-1]):
            return original(self, *args)
        target = ":".join(map(str, address[:2])) if isinstance(address, tuple) else str(address)
        client = f"{unhooked.client_name()} ({target})"
        if self.type == socket.SOCK_STREAM and original.__name__ != "sendto" and len(args) == 1:
            return _connect(original, self, address, client)
        unhooked.report(lambda: client)
        return original(self, *args)

    @patch(socket, "getaddrinfo")
    def look_up(original: Any, host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(host, bytes) and host.isascii():  # anyio and trio encode it themselves.
            host = host.decode()
        is_name = isinstance(host, str) and not host[-1:].isdigit() and ":" not in host
        only_parses = (args[3] if args[3:] else kwargs.get("flags", 0)) & socket.AI_NUMERICHOST
        if not is_name or not port or only_parses or unhooked.is_exempt():
            return original(host, port, *args, **kwargs)
        servers, address = boundary.active().recorded_servers(), f"{host}:{port}"
        if servers is not None and address not in servers:
            return original(host, port, *args, **kwargs)

        def perform() -> list[Any]:
            if servers is not None:  # The recording made this lookup elsewhere, such as in a tool that is now skipped.
                return [[int(socket.AF_INET), int(socket.SOCK_STREAM), 0, "", (host, int(port))]]
            return [[int(family), int(kind), *rest] for family, kind, *rest in original(host, port, *args, **kwargs)]

        try:
            found = read_at(address, "addresses", perform, incidental=True)
        except socket.gaierror:
            read_at(address, boundary.SERVER, lambda: None, incidental=True)
            raise
        for *_, (number, *_) in found:
            _host_names[number].add(host)
        return [(socket.AddressFamily(family), socket.SocketKind(kind), *rest) for family, kind, *rest in found]


def install_trio(_: ModuleType) -> None:
    """Hook the socket's methods before trio takes its references to them."""
    _hook_transfers()


def _connect(original: Any, sock: Any, address: Any, client: str) -> Any:
    with scopes.muted():
        _hook_transfers()
        from otel_agent_replay._agent.hooks.sockets.connection import Connection, Server, connections
        from otel_agent_replay._agent.hooks.sockets.live import LiveConnection
        from otel_agent_replay._agent.hooks.sockets.replayed import ReplayedConnection

    if isinstance(address, tuple) and len(address) > 1:
        host = str(address[0])
        server = Server((host, *sorted(_host_names.get(host, set()) - {host})), address[1])
    else:
        server = Server((os.fsdecode(address) if isinstance(address, bytes) else str(address),), None)
    connection: Connection
    if (servers := boundary.active().recorded_servers()) is None:
        connection = LiveConnection(server, client, scopes.current() or scopes.process_scope())
    elif servers.isdisjoint(server.addresses):
        unhooked.report(lambda: client)
        return original(sock, address)
    else:
        with scopes.muted():
            connection = ReplayedConnection(server, client, sock.fileno())
    connections[sock] = connection
    try:
        code = connection.observe(original.__name__, lambda: original(sock, address), _SUCCESS[original.__name__])
    except BlockingIOError:  # `getsockopt` will tell the outcome.
        raise
    except BaseException:
        connection.note_failure()
        raise
    if code not in (None, 0, errno.EINPROGRESS):
        connection.note_failure()
    return code


@cache
def _hook_transfers() -> None:
    """Patch sending and receiving only once there is such a connection, so that other programs pay nothing."""
    from otel_agent_replay._agent.hooks.sockets import transfers

    transfers.install()
