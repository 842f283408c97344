"""A command that has been started, and each use that the agent makes of it.

What is recorded is what the agent saw: a read, a write, a wait. So the agent talks directly to its child,
and a replay needs no child at all. The uses of the task that started the command are the pieces of its step, up to
the exit status. Any other use is a step of its own, since a replay may skip the tool or the request that made it.
"""

import atexit
import os
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.boundary import END, ActiveCall
from otel_agent_replay._agent.hooks.calls import call_muted, call_muted_async, dispatch, dispatch_async
from otel_agent_replay._agent.hooks.reads import read_at
from otel_agent_replay.model import blob, callers
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.run import FileChange
from otel_agent_replay.model.scope import Scope

T = TypeVar("T")
Fields = dict[str, Any]
STREAMS = ("stdin", "stdout", "stderr")

by_pid: "weakref.WeakValueDictionary[int, Command]" = weakref.WeakValueDictionary()
_open: "weakref.WeakSet[Command]" = weakref.WeakSet()


def as_text(data: Any) -> Any:
    """Return output as text where possible, so that it can be read, edited and searched for secrets."""
    if data is None:
        return None
    is_text = isinstance(data, str) or not any(b"\0" in chunk for chunk in blob.chunks_of(data))
    return blob.field(data, is_text=is_text)


def as_str(text: Any) -> Any:
    """Undo `as_text` for a `str`."""
    return text.source if isinstance(text, blob.Blob) else text


def as_bytes(text: Any) -> Any:
    return text.encode(errors="surrogateescape") if isinstance(text := as_str(text), str) else text


def scope_key(scope: Scope | None) -> tuple[int, str, str] | None:
    """Return a key that identifies a scope's run, step and task."""
    return (id(scope.run), scope.step, scope.task) if scope else None


class Command:
    def __init__(self, call: Call, active_call: ActiveCall, pid: int, *, has_child: bool) -> None:
        self.pid, self.has_child = pid, has_child
        self.was_seen_to_exit = False
        self._call = call
        # It runs in this replay, so what the agent sees of it is real.
        self._is_rerun = active_call.rerun_command is not None
        self._active_call: ActiveCall | None = active_call
        self._starter_key, self._starter_pid = scope_key(active_call.scope), os.getpid()
        if pid:
            by_pid[pid] = self
        _open.add(self)

    def use(self, action: str, perform: Callable[[], Fields], **sent: Any) -> Fields:
        """Record or replay one use of the command, such as a read. `sent` is what the agent passes to it."""
        if (active_call := self._take_active_call()) is None:
            if self._is_rerun:
                return call_muted(perform)  # type: ignore[no-any-return]
            return dispatch(lambda: self._call_for(action, sent), perform)
        piece = active_call.next(lambda: {"use": action, **sent, **perform()})
        return self._verify_piece(active_call, piece, {"use": action, **sent})

    async def use_async(self, action: str, perform: Callable[[], Awaitable[Fields]], **sent: Any) -> Fields:
        if (active_call := self._take_active_call()) is None:
            if self._is_rerun:
                return await call_muted_async(perform)  # type: ignore[no-any-return]
            return await dispatch_async(lambda: self._call_for(action, sent), perform)

        async def performed() -> Fields:
            return {"use": action, **sent, **await perform()}

        return self._verify_piece(active_call, await active_call.next_async(performed), {"use": action, **sent})

    def note_signal(self, number: int) -> None:
        """Report a signal from the agent's own code. One from another task, such as a watchdog, depends on timing."""
        scope, starter = scopes.current(), self._starter_key
        is_own = callers.code_of(callers.frame_outside("anyio")) is callers.Code.OWN
        if number and scope and starter and scope.task == starter[2] and is_own:
            change = FileChange("signal", self._call.name, int(number))
            boundary.active().file_changed(change, scope.latest_step, scope)

    def observe(self, source: str, perform: Callable[[], T], default: T) -> T:
        """Record or replay a timing-dependent result, such as a poll. With no child or recording it is `default`."""
        if self._is_rerun:
            return call_muted(perform)  # type: ignore[no-any-return]
        return read_at(self._call.name, source, perform if self.has_child else lambda: default, incidental=True)

    def _take_active_call(self) -> ActiveCall | None:
        """Take the active call if this task started the command. It is put back after the use, unless that fails."""
        if scope_key(scopes.current()) != self._starter_key or os.getpid() != self._starter_pid:
            return None
        active_call, self._active_call = self._active_call, None
        return active_call

    def _call_for(self, action: str, sent: Fields) -> Call:
        call = replace(self._call, input={**self._call.input, "use": action, **sent}, listens=not sent, details=None)
        # Timing decides whether another thread's poll sees the exit, so a replay need not fetch the status there.
        call.setup = action == "wait" and self.was_seen_to_exit
        return call

    def _verify_piece(self, active_call: ActiveCall, piece: Any, requested: Fields) -> Fields:
        recorded: Fields = {} if piece is END else piece
        for name in ("use", "stdin"):
            active_call.verify(name, recorded.get(name), requested.get(name))
        self._active_call = active_call
        if "status" in recorded:
            self.end()
        return recorded

    def note_exit(self, status: int) -> None:
        """End the step with a status that has been observed, if this task started the command."""
        if self._active_call and scope_key(scopes.current()) == self._starter_key:
            self.use("wait", lambda: {"status": status})

    def end(self) -> None:
        active_call, self._active_call = self._active_call, None
        if active_call is None or os.getpid() != self._starter_pid:
            return
        if (unused := active_call.next(lambda: END)) is not END:
            active_call.verify("use", unused, None)
        active_call.close(complete=True)

    __del__ = end


def is_python_running() -> bool:
    """Return whether a Python command that is part of this run has been started, and not seen to end."""
    return any(command.has_child and not command._call.obstacle and command._active_call for command in list(_open))


@atexit.register
def _end_open_commands() -> None:
    for command in list(_open):
        command.end()
