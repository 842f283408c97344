"""Hosts: the servers and workers that call the agent's code, and how to find that code without them."""

import os
import sys
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.threads import running_task
from otel_agent_replay.model import callers
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.callers import Code

_is_serving = False
_expects_runs = False


def mark_as_serving() -> None:
    global _is_serving
    _is_serving = True


def expect_runs() -> None:
    """Note that the program has an entry function or a server, so that the process itself is unlikely to be a run."""
    global _expects_runs
    _expects_runs = True


def expects_runs() -> bool:
    return _expects_runs or _is_serving


def install_socket(socket: ModuleType) -> None:
    @patch(socket.socket, "listen")
    def listen(original: Any, self: Any, *args: Any) -> None:
        original(self, *args)
        if scopes.current() and callers.caller()[0] is Code.LIBRARY:
            mark_as_serving()


def is_called_by_host() -> bool:
    """Return whether a server or a worker has made the current call, rather than the program's own flow."""
    scope = scopes.current()
    if scope is not None and scope.run.hosts_runs:
        return True
    if not _is_serving or scope is None or not scope.task:
        return False
    outermost = [code for frame in _stack() if (code := callers.code_of(frame)) in (Code.OWN, Code.LIBRARY)][-1:]
    return outermost == [Code.LIBRARY]


def entry_candidate() -> str | None:
    """Return the outermost of the agent's functions on the stack, as `--entry` takes it."""
    found = None
    for frame in _stack():
        name = frame.f_code.co_qualname
        if "<" not in name and callers.code_of(frame) is Code.OWN:
            module = frame.f_globals["__name__"]
            script = os.path.basename(frame.f_code.co_filename).removesuffix(".py")
            found = f"{script if module == '__main__' else module}:{name}"
    return found


def _stack() -> Iterator[FrameType]:
    """Yield the frames of the current thread or asyncio task, innermost first."""
    task: Any = running_task()
    outermost = task and getattr(task.get_coro(), "cr_frame", None)
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = None if frame is outermost else frame.f_back


def module_of(function: Any) -> dict[str, str]:
    """Return the name and file of the module that defines a function, as an item of `Entry.modules`."""
    name = getattr(function, "__module__", None) or ""
    namespace = getattr(function, "__globals__", {})
    if namespace.get("__name__") != name:  # A decorator's wrapper.
        namespace = getattr(sys.modules.get(name), "__dict__", {})
    file = namespace.get("__file__")
    return {name.replace("__mp_main__", "__main__"): os.path.abspath(file)} if file else {}


def module_holding(value: object) -> dict[str, str]:
    """Like `module_of`, for the first of the agent's modules that has this object in a variable."""
    for name, file, namespace in callers.own_modules():
        if any(item is value for item in list(namespace.values())):
            return {name: file}
    return {}
