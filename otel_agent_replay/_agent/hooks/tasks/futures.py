"""`concurrent.futures`: each job is a task, and a replay finds the same futures done at each wait."""

import sys
from collections.abc import Iterable, Iterator
from types import FrameType, ModuleType
from typing import Any

from otel_agent_replay._agent import background_tasks
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.reads import read_at
from otel_agent_replay._agent.hooks.tasks import as_job
from otel_agent_replay.model import callers
from otel_agent_replay.model import scope as scopes


def install_threads(threads: ModuleType) -> None:
    @patch(threads.ThreadPoolExecutor, "submit")
    def submit(original: Any, self: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        job = as_job(function)
        future = original(self, job, *args, **kwargs)
        future._otr_scope = getattr(job, "scope", scopes.MUTED)
        return tag_with_task(future, job)


def tag_with_task(future: Any, job: Any) -> Any:
    """Tag a future with its task's name, by which a recording identifies it, since a set of futures has no order."""
    future._otr_task = job.scope.task if hasattr(job, "scope") else ""
    if hasattr(job, "scope") and (on_end := background_tasks.add(job.scope, future, job.function)):
        with scopes.muted():
            future.add_done_callback(on_end)
    return future


def sort_by_task(futures: Iterable[Any]) -> list[Any]:
    return sorted(dict.fromkeys(futures), key=lambda future: getattr(future, "_otr_task", ""))


def agent_frame(skipped: tuple[str, ...] = ("otel_agent_replay.",)) -> FrameType | None:
    """Return the nearest frame beyond the `skipped` modules, if it is the agent's own code and is being recorded."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(skipped):
        frame = frame.f_back
    return frame if scopes.current() and callers.code_of(frame) is callers.Code.OWN else None


def agent_call_site() -> str | None:
    """Return the site of the agent's function that is waiting, or None if a library is waiting."""
    frame = agent_frame()
    return callers.site_of(frame) if frame else None


def timed_outcome(site: str, perform: Any) -> Any:
    """Record or replay the result of `perform`, which depends on timing."""
    return read_at(site, "finished", perform)


def install(futures: ModuleType) -> None:
    real_wait = futures.wait

    @patch(futures.Future, "add_done_callback")
    def add_done_callback(original: Any, self: Any, fn: Any) -> None:
        """Give the callback its own scope, since timing decides whether it runs here or on the worker."""
        original(self, as_job(fn))

    @patch(futures, "as_completed")
    def as_completed(original: Any, fs: Iterable[Any], timeout: float | None = None) -> Iterator[Any]:
        if (site := agent_call_site()) is None:
            return original(fs, timeout)  # type: ignore[no-any-return]
        ordered = sort_by_task(fs)
        return each_completed(site, ordered, original(ordered, timeout))

    def each_completed(site: str, ordered: list[Any], live: Iterator[Any]) -> Iterator[Any]:
        indexes = {future: index for index, future in enumerate(ordered)}
        while indexes:
            index = timed_outcome(site, lambda: next(indexes[done] for done in live if done in indexes))
            if index >= len(ordered) or (future := ordered[index]) not in indexes:  # The code has changed.
                future = next(done for done in live if done in indexes)
            real_wait([future])
            del indexes[future]
            yield future

    @patch(futures, "wait")
    def wait(original: Any, fs: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        if (site := agent_call_site()) is None:
            return original(fs, *args, **kwargs)
        ordered = sort_by_task(fs)
        indexes = timed_outcome(site, lambda: indexes_of(original(ordered, *args, **kwargs).done, ordered))
        done = [ordered[index] for index in indexes if index < len(ordered)]
        return type(original(done))(InOrder(done), InOrder(future for future in ordered if future not in done))

    @patch(futures.Future, "result", "exception")
    def result(original: Any, self: Any, timeout: float | None = None) -> Any:
        if timeout is None or (site := agent_call_site()) is None:
            return original(self, timeout)
        if not timed_outcome(site, lambda: bool(real_wait([self], timeout).done)) and not self.cancelled():
            raise TimeoutError
        return original(self)


def indexes_of(done: set[Any], ordered: list[Any]) -> list[int]:
    return [index for index, future in enumerate(ordered) if future in done]


class InOrder(set[Any]):
    """A set of futures with a stable iteration order. A plain set's order depends on memory addresses."""

    def __iter__(self) -> Iterator[Any]:
        return iter(sort_by_task(super().__iter__()))

    def pop(self) -> Any:
        if not self:
            return super().pop()
        first = next(iter(self))
        self.remove(first)
        return first
