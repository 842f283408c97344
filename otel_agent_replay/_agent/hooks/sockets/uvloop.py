"""uvloop connects, reads and writes in C. A connection that no client's hook covers gets asyncio's transport."""

import weakref
from asyncio import SelectorEventLoop
from selectors import SelectSelector
from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks import unhooked
from otel_agent_replay._agent.hooks.patching import patch

_SCHEDULING = """
    call_at call_exception_handler call_later call_soon create_future create_task get_debug is_closed run_in_executor
    time
""".split()
_WATCHING = "add_reader add_writer remove_reader remove_writer".split()


class _Transports(SelectorEventLoop):
    """The part of asyncio's event loop that makes connections. It never runs: `loop` does its scheduling."""

    def __init__(self, loop: Any) -> None:
        self._debug = False
        self._selector = SelectSelector()  # Only a transport's `repr` looks at it.
        self._transports: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        for name in (*_SCHEDULING, *_WATCHING):
            setattr(self, name, getattr(loop, name))
        for name in _WATCHING:
            setattr(self, f"_{name}", getattr(loop, name))

    def __del__(self) -> None:
        """There is nothing to close."""


def install(uvloop: ModuleType) -> None:
    @patch(uvloop.Loop, "create_connection", "create_unix_connection", "getaddrinfo", is_async=True)
    def connect(original: Any, loop: Any, /, *args: Any, **kwargs: Any) -> Any:
        if unhooked.is_exempt():
            return original(loop, *args, **kwargs)
        return getattr(_Transports(loop), original.__name__)(*args, **kwargs)

    @patch(uvloop.Loop, "start_tls", is_async=True)
    def start_tls(original: Any, loop: Any, transport: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(owner := getattr(transport, "_loop", None), _Transports):
            return owner.start_tls(transport, *args, **kwargs)
        return original(loop, transport, *args, **kwargs)
