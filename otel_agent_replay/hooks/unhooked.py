"""Names the clients that reach the network past every hook."""

import socket
import sys
import weakref
from types import ModuleType
from typing import Any

from otel_agent_replay.core import boundary, callers
from otel_agent_replay.core import scope as scopes
from otel_agent_replay.hooks import imports
from otel_agent_replay.hooks.patching import patch

# These connect from C, where neither Python's sockets nor an audit hook sees them. So they are known by name.
NATIVE_CLIENTS = {
    "MySQLdb": ("connect", "Connect"),
    "confluent_kafka": ("Producer.__init__", "Consumer.__init__"),
    "curl_cffi.curl": ("Curl.__init__",),
    "grpc": ("insecure_channel", "secure_channel"),
    "grpc.aio": ("insecure_channel", "secure_channel"),
    "mariadb": ("connect",),
    "oracledb": ("connect", "create_pool"),
    "psycopg2": ("connect",),
    "pycurl": ("Curl",),
    "pymssql": ("connect",),
    "pyodbc": ("connect",),
    "uvloop": ("Loop.create_connection", "Loop.create_unix_connection"),
    "zmq.sugar.socket": ("Socket.connect",),
}
_NETWORK_LIBRARIES = ("aiohappyeyeballs", "anyio", "trio")
# The program's own processes and event loops talk to each other through sockets too.
_PLUMBING = ("multiprocessing.", "logging.", "debugpy", "_pydev", "pydevd")

_listening: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def is_own_address(address: Any) -> bool:
    """Whether this process is listening there itself."""
    is_local = isinstance(address, tuple) and address[0] in ("127.0.0.1", "::1", "localhost")
    names = [listener.getsockname() for listener in list(_listening) if listener.fileno() >= 0]
    return any(name[1] == address[1] if is_local and isinstance(name, tuple) else name == address for name in names)


def install(_: ModuleType) -> None:
    @patch(socket.socket, "listen")
    def listen(original: Any, self: socket.socket, *args: Any) -> None:
        original(self, *args)
        _listening.add(self)

    @patch(socket.socket, "connect", "connect_ex", "sendto")
    def connect(original: Any, self: socket.socket, *args: Any) -> Any:
        if args and not is_own_address(args[-1]):
            place = ":".join(map(str, args[-1][:2])) if isinstance(args[-1], tuple) else str(args[-1])
            _report(lambda: f"{client_name()} ({place})")
        return original(self, *args)

    for name, functions in NATIVE_CLIENTS.items():
        imports.after(name, lambda module, functions=functions: _name_native(module, functions))  # type: ignore[misc]


def _report(describe: Any) -> None:
    if (scope := scopes.current()) and not callers.is_telemetry() and not callers.within(_PLUMBING):
        boundary.active().unhooked(describe(), scope)


def client_name() -> str:
    frame = callers.beyond(*_NETWORK_LIBRARIES)
    if callers.code_of(frame) is not callers.Code.OWN:
        return str(frame.f_globals.get("__name__")).partition(".")[0]
    inner = sys._getframe()
    while inner.f_back is not None and inner.f_back is not frame:
        inner = inner.f_back
    package = str(inner.f_globals.get("__name__")).partition(".")[0]
    return package if package in sys.stdlib_module_names and package != "socket" else "a raw socket"


def _name_native(module: ModuleType, paths: tuple[str, ...]) -> None:
    client = module.__name__.partition(".")[0]

    def connect(original: Any, *args: Any, **kwargs: Any) -> Any:
        _report(lambda: client_name() if client == "uvloop" else client)
        return original(*args, **kwargs)

    for path in paths:
        holder, _, name = path.rpartition(".")
        owner = getattr(module, holder, None) if holder else module
        if isinstance(cls := getattr(owner, name, None), type) or getattr(owner, "__flags__", 0) & _IMMUTABLE_TYPE:
            _subclass(module, holder or name, owner if holder else cls, connect)
        elif cls is not None:
            patch(owner, name)(connect)


_IMMUTABLE_TYPE = 1 << 8


def _subclass(module: ModuleType, name: str, native: Any, connect: Any) -> None:
    """A class written in C takes no patch, so a subclass takes its name."""

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        connect(native.__init__, self, *args, **kwargs)

    setattr(module, name, type(name, (native,), {"__init__": __init__, "__module__": module.__name__}))
