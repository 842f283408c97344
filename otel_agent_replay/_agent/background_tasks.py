"""The threads and tasks that a request or a job has started, which keep its run open until they end."""

import dis
import functools
import threading
from collections.abc import Callable
from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary

from otel_agent_replay.model import callers
from otel_agent_replay.model.callers import Code
from otel_agent_replay.model.scope import RunHandle, Scope


class BackgroundTasks:
    """The unfinished tasks of one run."""

    def __init__(self) -> None:
        # By its thread, task or future: each one's name, and whether its function can return at all.
        self._running: dict[Any, tuple[str, bool]] = {}
        self._cancelled: list[str] = []
        self._on_done: Callable[[], None] | None = None

    def add(self, name: str, handle: Any, *, can_return: bool) -> Callable[..., None]:
        """Return the function to call when the task has ended."""
        self._running[handle] = name, can_return
        return functools.partial(self._remove, handle)

    def _remove(self, handle: Any, future: Any = None) -> None:
        if (task := self._running.pop(handle, None)) is None or (on_done := self._on_done) is None:
            return
        if future is not None and future.cancelled():  # As when the server stops.
            self._cancelled.append(task[0])
        if not self.awaited():
            on_done()

    def forget_cancelled(self) -> None:
        """Leave out the tasks that the run has already told to stop."""
        for handle in list(self._running):
            if getattr(handle, "cancelling", bool)():
                self._running.pop(handle, None)

    def awaited(self) -> list[str]:
        """Return the tasks that the run waits for."""
        return [name for name, can_return in list(self._running.values()) if can_return]

    def unfinished(self) -> dict[str, bool]:
        """Return the tasks that have not run to their end, and whether the run waited for each."""
        return dict(list(self._running.values())) | dict.fromkeys(self._cancelled, True)

    def when_done(self, on_done: Callable[[], None]) -> None:
        """Call `on_done`, perhaps more than once, when no task is left to wait for."""
        self._on_done = on_done
        if not self.awaited():
            on_done()


_by_run: WeakKeyDictionary[RunHandle, BackgroundTasks] = WeakKeyDictionary()


def of(run: RunHandle) -> BackgroundTasks | None:
    return _by_run.get(run) if run.awaits_tasks else None


def release(run: RunHandle) -> None:
    _by_run.pop(run, None)


def add(scope: Scope, handle: Any, target: Any) -> Callable[..., None] | None:
    """Count a task that is being started, unless it is a library's own. Return the function to call at its end.

    `target` is its function or coroutine.
    """
    if not scope.run.awaits_tasks:
        return None
    while isinstance(target, functools.partial):
        target = target.func
    code = getattr(target, "cr_code", None) or getattr(target, "__code__", None)
    namespace = getattr(getattr(target, "cr_frame", None), "f_globals", None) or getattr(target, "__globals__", {})
    if code is None or callers.classify(namespace.get("__name__") or "", code.co_filename) is not Code.OWN:
        is_daemon = isinstance(handle, threading.Thread) and handle.daemon
        if is_daemon or callers.code_of(callers.frame_outside("anyio")) is not Code.OWN:
            return None
    return add_task(scope.run, scope.task, handle, can_return=code is None or _can_return(code))


def add_task(run: RunHandle, name: str, handle: Any, *, can_return: bool) -> Callable[..., None]:
    return _by_run.setdefault(run, BackgroundTasks()).add(name, handle, can_return=can_return)


@functools.lru_cache(maxsize=1024)
def _can_return(code: CodeType) -> bool:
    """A `while True` loop with no way out compiles to a function with no return instruction."""
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    has_loop = any("JUMP_BACKWARD" in name and "NO_INTERRUPT" not in name for name in names)
    return not has_loop or "RETURN_VALUE" in names or "RETURN_CONST" in names
