"""Carries the scope into threads, tasks and processes, and records the outcome of timing-dependent waits."""

import threading
from collections.abc import Callable
from typing import Any

from otel_agent_replay._agent import background_tasks, boundary
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import callers
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.scope import Scope

# The threads of these pools serve many submitters, and each job brings its own scope.
_POOLS = ("concurrent.futures.", "multiprocessing.", "anyio._backends.")
_has_worker = False


def mark_as_worker() -> None:
    """Note that this process runs a queue's jobs. Its worker is muted, and so are the threads that it starts."""
    global _has_worker
    _has_worker = True


def is_in_worker() -> bool:
    """Return whether this is a worker's own code, outside any job."""
    return _has_worker and ((scope := scopes.current()) is None or scope.run.is_process)


def spawn(*, in_child: bool = False) -> tuple[Scope, Scope] | None:
    """Return the scope of a task that is being started here, and its submitter's scope."""
    if (scope := scopes.current()) is None:
        return None
    if in_child:
        scope.run.trace_id_fixed = True
        boundary.active().before_handoff(scope)
    return scope.spawn(callers.site_of(callers.frame_outside("anyio")), in_child=in_child), scope


class Job:
    """A function that runs in its own scope, in whichever thread or process calls it."""

    def __init__(self, function: Callable[..., Any], scope: Scope, submitter: Scope | None) -> None:
        self.function, self.scope, self.submitter = function, scope, submitter

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (self.function, self.scope, None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not boundary.is_active():
            return self.function(*args, **kwargs)
        try:
            with scopes.using_job(self.scope, self.submitter):
                return self.function(*args, **kwargs)
        finally:
            boundary.active().task_ended()


def as_job(function: Callable[..., Any], *, in_child: bool = False) -> Callable[..., Any]:
    """Wrap `function` as a new task. Work that is submitted from inside a hooked call stays muted."""
    spawned = spawn(in_child=in_child)
    if spawned is None:
        return function if in_child else Job(function, scopes.MUTED, None)
    return Job(function, *spawned)


def _run_as(thread: threading.Thread, job: Job, on_end: Callable[[], None] | None) -> None:
    def run() -> None:
        del thread.run  # Otherwise the thread would be in a reference cycle.
        try:
            job()
        finally:
            if on_end:
                on_end()

    thread.run = run  # type: ignore[method-assign]


def install_threads() -> None:
    @patch(threading.Thread, "start")
    def start(original: Any, self: threading.Thread) -> None:
        module = type(self).__module__
        is_pooled = module.startswith(_POOLS) or callers.caller()[1].f_globals.get("__name__", "").startswith(_POOLS)
        if not is_pooled and (spawned := spawn()):
            target = getattr(self, "_target", None) or getattr(self, "function", self.run)  # A timer has the latter.
            _run_as(self, Job(self.run, *spawned), background_tasks.add(spawned[0], self, target))
        elif not is_pooled and _has_worker:
            _run_as(self, Job(self.run, scopes.MUTED, None), None)
        original(self)
