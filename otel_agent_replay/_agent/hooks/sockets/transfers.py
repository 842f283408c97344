"""Passes what is sent and received on a socket, with or without TLS, to its `Connection`."""

import atexit
import socket
import weakref
from functools import partial
from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks import imports
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.sockets.connection import Connection, connections
from otel_agent_replay._agent.hooks.sockets.live import LiveConnection, would_block

# A ClientHello's headers and its random value.
_HELLO_BYTES = 43
# An `SSLObject` does not know its socket. That is the one on which its first message is sent.
_by_hello: "weakref.WeakValueDictionary[bytes, Any]" = weakref.WeakValueDictionary()


def install() -> None:
    @patch(socket.socket, "send", "sendall", "sendmsg")
    def send(original: Any, self: Any, data: Any, /, *args: Any) -> Any:
        if (connection := connections.get(self)) is None or connection.has_tls_layer:
            return original(self, data, *args)
        buffers = [data]
        if original.__name__ == "sendmsg":
            buffers = data = list(data)
        if _by_hello and buffers and (tls := _by_hello.pop(bytes(buffers[0][:_HELLO_BYTES]), None)):
            connections[tls] = connection
            connection.add_tls_layer()
            return original(self, data, *args)
        sent = connection.send(buffers, lambda: original(self, data, *args), blocks=self.getblocking())
        return None if original.__name__ == "sendall" else sent

    @patch(socket.socket, "recv")
    def receive(original: Any, self: Any, size: int, flags: int = 0, /) -> Any:
        perform = partial(original, self, size, flags)
        if (connection := connections.get(self)) is None:
            return perform()
        if connection.has_tls_layer and isinstance(connection, LiveConnection):
            return connection.receive_ciphertext(perform)
        return connection.receive(size, flags, perform, blocks=_blocks(self, flags))

    @patch(socket.socket, "recv_into")
    def receive_into(original: Any, self: Any, buffer: Any, nbytes: int = 0, flags: int = 0) -> Any:
        perform = partial(original, self, buffer, nbytes, flags)
        if (connection := connections.get(self)) is None:
            return perform()
        if connection.has_tls_layer and isinstance(connection, LiveConnection):
            return connection.receive_ciphertext(perform)
        return _receive_into(connection, buffer, nbytes, flags, perform, _blocks(self, flags))

    @patch(socket.socket, "detach", "dup", "sendfile", "recvfrom", "recvfrom_into", "recvmsg", "recvmsg_into")
    def bypass(original: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if connection := connections.get(self):
            connection.report_unrecorded()
        return original(self, *args, **kwargs)

    @patch(socket.socket, "_real_close")
    def close(original: Any, self: Any, *args: Any) -> None:
        if connection := connections.pop(self, None):
            connection.close()
        original(self, *args)

    @patch(socket.socket, "getsockopt")
    def get_option(original: Any, self: Any, *args: Any) -> Any:
        if (connection := connections.get(self)) is None:
            return original(self, *args)
        value = connection.observe(f"option {int(args[0])} {int(args[1])}", lambda: original(self, *args), 0)
        if value and args == (socket.SOL_SOCKET, socket.SO_ERROR):
            connection.note_failure()
        return value

    @patch(socket.socket, "getpeername", "getsockname")
    def get_name(original: Any, self: Any) -> Any:
        if (connection := connections.get(self)) is None or connection.is_unrecorded:
            return original(self)
        server = connection.server
        address = server.hosts[0] if server.port is None else (server.hosts[0], server.port)
        return connection.observe(original.__name__, lambda: original(self), address)

    @patch(socket.socket, "setsockopt")
    def set_option(original: Any, self: Any, *args: Any) -> None:
        if (connection := connections.get(self)) is None or connection.is_live:
            original(self, *args)

    @atexit.register
    def close_all() -> None:
        for connection in list(connections.values()):
            connection.close()

    imports.after("ssl", _install_tls)


def _blocks(sock: Any, flags: int) -> bool:
    return sock.getblocking() and not flags & socket.MSG_DONTWAIT


def _receive_into(connection: Connection, buffer: Any, size: int, flags: int, perform: Any, blocks: bool) -> int:
    with memoryview(buffer) as view, view.cast("B") as octets:
        size = min(size or len(octets), len(octets))
        data = connection.receive(size, flags, lambda: bytes(octets[: perform()]), blocks=blocks)
        octets[: len(data)] = data
        return len(data)


def _install_tls(ssl: ModuleType) -> None:
    """An `SSLSocket` is a blocking client's, and an `SSLObject` is an event loop's. A replay encrypts nothing."""

    def find(tls: Any) -> Connection | None:
        return connections.get(tls) if tls._sslobj is not None else None

    def blocks(tls: Any) -> bool:
        return isinstance(tls, ssl.SSLSocket) and bool(tls.getblocking())

    @patch(ssl.SSLContext, "wrap_socket")
    def wrap(
        original: Any,
        self: Any,
        sock: Any,
        server_side: bool = False,
        do_handshake_on_connect: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if (connection := connections.pop(sock, None)) is None:
            return original(self, sock, server_side, do_handshake_on_connect, *args, **kwargs)
        wrapped = original(self, sock, server_side, False, *args, **kwargs)
        connections[wrapped] = connection
        if do_handshake_on_connect and wrapped._sslobj is not None:
            try:
                wrapped.do_handshake()
            except (OSError, ValueError):
                wrapped.close()
                raise
        return wrapped

    @patch(ssl.SSLContext, "wrap_bio")
    def wrap_in_memory(original: Any, self: Any, incoming: Any, outgoing: Any, *args: Any, **kwargs: Any) -> Any:
        tls = original(self, incoming, outgoing, *args, **kwargs)
        if connections and not tls.server_side:
            tls._otr_incoming, tls._otr_outgoing = incoming, outgoing
        return tls

    def handshake(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        if hasattr(self, "_otr_outgoing"):
            _start_handshake(ssl, original, self)
            return
        if (connection := find(self)) is None:
            original(self, *args, **kwargs)
            return
        connection.is_tls = True
        if connection.has_tls_layer and not connection.is_live:
            self._otr_incoming.read()
        try:
            _negotiate(connection, "handshake", partial(original, self, *args, **kwargs), None)
        except OSError as error:
            if not would_block(error):
                connection.note_failure()
            raise

    def write(original: Any, self: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        perform = partial(original, self, data, *args, **kwargs)
        return (
            perform() if (connection := find(self)) is None else connection.send([data], perform, blocks=blocks(self))
        )

    def read(original: Any, self: Any, len: int = 1024, buffer: Any = None) -> Any:
        perform = partial(original, self, len, buffer)
        if (connection := find(self)) is None:
            return perform()
        if connection.has_tls_layer and not connection.is_live:
            return _read_plaintext(ssl, connection, self._otr_incoming, len, buffer)
        if connection.has_tls_layer:
            perform = partial(_read_decrypted, ssl, connection, self._otr_incoming, perform)
        try:
            if buffer is None:
                return connection.receive(len, 0, perform, blocks=blocks(self))
            return _receive_into(connection, buffer, len, 0, perform, blocks(self))
        except BlockingIOError:
            raise _want_read(ssl) from None

    def describe(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        perform = partial(original, self, *args, **kwargs)
        return perform() if (connection := find(self)) is None else connection.observe(original.__name__, perform)

    def unwrap(original: Any, self: Any) -> Any:
        perform = partial(original, self)
        return perform() if (connection := find(self)) is None else _negotiate(connection, "shutdown", perform, self)

    patch(ssl.SSLSocket, "send")(write)
    for cls in (ssl.SSLSocket, ssl.SSLObject):
        patch(cls, "do_handshake")(handshake)
        patch(cls, "write")(write)
        patch(cls, "read")(read)
        patch(cls, "getpeercert", "cipher", "version", "selected_alpn_protocol")(describe)
        patch(cls, "unwrap")(unwrap)


def _negotiate(connection: Connection, source: str, perform: Any, result: Any) -> Any:
    """Record or replay whether the start or the end of TLS fails. A replay otherwise returns `result`."""
    failure = None
    try:
        result = perform() if connection.is_live else result
    except OSError as error:
        if would_block(error):
            raise
        failure = error
    connection.observe(source, lambda: failure)
    if failure:
        raise failure
    return result


def _want_read(ssl: ModuleType) -> Any:
    return ssl.SSLWantReadError(ssl.SSL_ERROR_WANT_READ, "The operation did not complete (read)")


def _start_handshake(ssl: ModuleType, original: Any, tls: Any) -> None:
    """Begin a handshake in memory, and remember its first message."""
    try:
        original(tls)
    except ssl.SSLWantReadError:
        outgoing = vars(tls).pop("_otr_outgoing")
        outgoing.write(hello := outgoing.read())
        _by_hello[hello[:_HELLO_BYTES]] = tls
        raise


def _read_plaintext(ssl: ModuleType, connection: Connection, incoming: Any, size: int, buffer: Any) -> Any:
    """Read what the event loop has taken from a replay's socket."""
    if incoming.eof:
        connection.observe("ending", lambda: None)
        return b"" if buffer is None else 0
    if not (data := incoming.read(size)):
        raise _want_read(ssl)
    if buffer is None:
        return data
    buffer[: len(data)] = data
    return len(data)


def _read_decrypted(ssl: ModuleType, connection: Connection, incoming: Any, perform: Any) -> Any:
    """Note whether the server ended TLS before it closed the connection, since some clients insist on that."""
    try:
        data = perform()
    except ssl.SSLError as error:
        if incoming.eof and not would_block(error):
            connection.observe("ending", lambda: error)  # noqa: F821
            connection.close()
        raise
    if not data:
        connection.observe("ending", lambda: None)
    return data
