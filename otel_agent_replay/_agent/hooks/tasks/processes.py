"""`multiprocessing` children belong to the run that started them, and run again in a replay."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.tasks import Job, as_job, spawn
from otel_agent_replay._agent.hooks.tasks.futures import agent_call_site, tag_with_task, timed_outcome
from otel_agent_replay.model import scope as scopes

_SCOPE = "otr_scope"


def install(process: ModuleType) -> None:
    @patch(process.BaseProcess, "start")
    def start(original: Any, self: Any) -> None:
        """Start the process inside its own scope, which a forked child inherits."""
        if spawned := spawn(in_child=True):
            boundary.active().before_handoff(spawned[0])
        with scopes.using(spawned[0] if spawned else scopes.MUTED):
            original(self)


def install_spawn(spawning: ModuleType) -> None:
    """Send a spawned child its scope, before it imports the main module."""

    @patch(spawning, "get_preparation_data")
    def get_preparation_data(original: Any, name: str) -> Any:
        return {**original(name), _SCOPE: scopes.current()}

    @patch(spawning, "prepare")
    def prepare(original: Any, data: dict[str, Any]) -> None:
        scopes.context_var.set(data.get(_SCOPE) or scopes.MUTED)
        original(data)


def install_executor(executors: ModuleType) -> None:
    @patch(executors.ProcessPoolExecutor, "submit")
    def submit(original: Any, self: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        job = as_job(function, in_child=True)
        # Workers start as they are needed, so they must not count among the submitter's tasks.
        with scopes.using(_workers_scope(self)):
            return tag_with_task(original(self, job, *args, **kwargs), job)


def _workers_scope(executor: Any) -> scopes.Scope:
    if "_otr_scope" not in vars(executor):
        spawned = spawn()
        executor._otr_scope = spawned[0] if spawned else scopes.MUTED
    scope: scopes.Scope = executor._otr_scope
    return scope


def install_pool(pools: ModuleType) -> None:
    @patch(pools.Pool, "apply_async")
    def apply_async(original: Any, self: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self, as_job(func, in_child=not isinstance(self, pools.ThreadPool)), *args, **kwargs)

    @patch(pools.Pool, "_guarded_task_generation")
    def generate(original: Any, self: Any, *args: Any) -> Any:
        """Make each chunk of a `map` a task."""
        tasks = original(self, *args)
        spawned = spawn(in_child=not isinstance(self, pools.ThreadPool))
        if spawned is None:
            return tasks
        scope, submitter = spawned
        return ((job, index, Job(func, scope.spawn("chunk"), submitter), *rest) for job, index, func, *rest in tasks)

    @patch(pools.Pool, "imap_unordered")
    def imap_unordered(original: Any, self: Any, func: Any, iterable: Any, chunksize: int = 1) -> Any:
        if (site := agent_call_site()) is None:
            return original(self, func, iterable, chunksize)
        return _Unordered(site, original(self, _Numbered(func), enumerate(iterable), chunksize))


class _Numbered:
    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, numbered: tuple[int, Any]) -> tuple[int, Any]:
        return numbered[0], self.function(numbered[1])


class _Unordered:
    """The results of `imap_unordered`, in their recorded order."""

    def __init__(self, site: str, live: Any) -> None:
        self._site, self._live = site, live
        self._arrived: dict[int, Any] = {}

    def __iter__(self) -> Iterator[Any]:
        return self

    def _receive(self, timeout: float | None = None) -> int | None:
        try:
            number, self._arrived[number] = self._live.next(timeout) if timeout else next(self._live)
        except StopIteration:
            return None
        return int(number)

    def next(self, timeout: float | None = None) -> Any:
        number = timed_outcome(self._site, lambda: self._receive(timeout))
        while number not in self._arrived and self._receive() is not None:
            pass
        if not self._arrived:
            raise StopIteration
        return self._arrived.pop(number if number in self._arrived else min(self._arrived))

    __next__ = next
