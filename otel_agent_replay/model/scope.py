"""The scope: which run, step and task the current thread or asyncio task belongs to.

A scope is plain data, so that it can be sent to another process. The module is in the model because every layer
that runs inside an agent uses `muted()` to keep its own file access out of the recording.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

_MAX_TASK_NAME_LENGTH = 100
# Starts the name of a task that runs in a child process.
CHILD_PREFIX = "@"


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class RunHandle:
    """The mutable state of a run in progress, shared by all its scopes."""

    id: str = ""
    trace_id: str = ""
    # Once a span or a header has named the trace id, the host application's trace id can no longer replace it.
    trace_id_fixed: bool = False
    # True for the process itself, outside any function's or request's run.
    is_process: bool = True
    ended: bool = False
    # A request is a run only once it has reached a model or a tool.
    is_agent_run: bool = True
    # It lasts until the tasks that it has started have ended.
    awaits_tasks: bool = False
    # It is a job or a connection, in which each call of an entry function is also a run.
    hosts_runs: bool = False
    # (step, path) of files that hold only what the agent's own code wrote, which a replay writes again.
    files_written: set[tuple[str, str]] = field(default_factory=set)
    # For a request, what the hooks know about the checks of its credentials.
    checks: Any = None
    # Standard attributes for its span that were not known when it began.
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True, eq=False, repr=False)
class Scope:
    """A task's position in a run, and what the task has done there."""

    run: RunHandle
    step: str
    task: str = ""
    correlation: dict[str, str] = field(default_factory=dict)
    # The name of the tool whose body this is.
    tool: str = ""
    # The id of the last step that was made here.
    latest_step: str = ""
    # The number of tasks started from here, by call site.
    spawn_counts: dict[str, int] = field(default_factory=dict)
    # The number of WebSocket messages that were sent or awaited here.
    message_count: int = 0
    # The number of clock readings and random draws, by the library function that took them.
    library_reads: dict[str, int] = field(default_factory=dict)
    files_read: dict[str, tuple[int, int]] = field(default_factory=dict)
    # The latest result of `Boundary.trace_id` here, and the id that the agent was given for it.
    trace_id_read: tuple[str | None, str | None] | None = None
    # In a replay or a fork, the index of the recorded step whose body this is.
    step_index: int = 0

    def for_step(self, step: str, tool: str = "") -> "Scope":
        """Return the scope for the body of `step`."""
        task = CHILD_PREFIX if self.task.startswith(CHILD_PREFIX) else ""
        return Scope(self.run, step, task, self.correlation, tool, step_index=self.step_index)

    def spawn(self, site: str, *, in_child: bool = False) -> "Scope":
        """Return the scope of a new task, named by its call site and a count, so that a replay names it alike."""
        count = self.spawn_counts[site] = self.spawn_counts.get(site, 0) + 1
        in_child = in_child or self.task.startswith(CHILD_PREFIX)
        name = f"{self.task.lstrip(CHILD_PREFIX)}/{site}#{count}".lstrip("/")
        if len(name) > _MAX_TASK_NAME_LENGTH:
            import hashlib  # It loads OpenSSL, which would slow every start.

            name = f"{hashlib.sha256(name.encode()).hexdigest()[:12]}/{site[-60:]}#{count}"
        name = CHILD_PREFIX + name if in_child else name
        return Scope(self.run, self.step, name, self.correlation, self.tool, step_index=self.step_index)


class _Job(threading.local):
    """The job that a worker thread is running: its own scope, and that of the code that submitted it."""

    submitter: Scope | None = None
    scope: Scope | None = None


# Hooks call straight through under this scope: our own work, and the layers beneath a hooked call.
MUTED = Scope(RunHandle(), "")
context_var: ContextVar[Scope | None] = ContextVar("otr_scope", default=None)
_job = _Job()
_process: Scope | None = None


def set_process_scope(scope: Scope | None) -> None:
    global _process
    _process = scope


def process_scope() -> Scope:
    assert _process is not None
    return _process


def current() -> Scope | None:
    """Return the current scope, or None if nothing is to be recorded or replayed here."""
    scope = context_var.get() or _process
    if scope is MUTED or scope is None:
        return None
    # A job often runs in a copy of its submitter's context, which hides the scope that we set for it.
    if scope is _job.submitter and _job.scope is not None:
        scope = _job.scope
    return _process if scope.run.ended and not scope.run.is_process else scope


class using:
    """`with using(scope):` makes a scope current. It is a class because a generator would cost more than a hook."""

    __slots__ = ("_previous", "_scope")

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._previous = context_var.get()
        context_var.set(self._scope)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # A coroutine that is dropped unfinished is closed from another context, which is not ours to change.
        if kind is not GeneratorExit or context_var.get() is self._scope:
            context_var.set(self._previous)


class muted(using):
    """`with muted():` turns the hooks off for a block, so that our own reads and calls are not recorded."""

    __slots__ = ()

    def __init__(self) -> None:
        self._scope = MUTED


@contextmanager
def using_job(scope: Scope, submitter: Scope | None) -> Iterator[None]:
    """Make `scope` current for a job, even where the job runs in a copy of its submitter's context."""
    previous = _job.submitter, _job.scope
    _job.submitter, _job.scope = submitter, scope
    try:
        with using(scope):
            yield
    finally:
        _job.submitter, _job.scope = previous
