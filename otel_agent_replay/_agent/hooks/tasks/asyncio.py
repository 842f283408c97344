"""asyncio: each task is named by its submitter, and a replay finds the same tasks done at each wait."""

from collections.abc import Iterable
from contextlib import suppress
from types import ModuleType
from typing import Any

from otel_agent_replay._agent import background_tasks, boundary
from otel_agent_replay._agent.boundary import Read
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.tasks import Job, spawn
from otel_agent_replay._agent.hooks.tasks.futures import InOrder, agent_call_site, indexes_of, sort_by_task
from otel_agent_replay._agent.hooks.tasks.waits import site_if_skippable
from otel_agent_replay._agent.threads import running_task
from otel_agent_replay.model import callers
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.run import RETURNED


def _create_task(original: Any, loop: Any, coroutine: Any, **options: Any) -> Any:
    if (spawned := spawn()) is None:
        return original(loop, coroutine, **options)
    if (context := options.get("context")) is not None:
        with suppress(RuntimeError):  # The context is in use, and the task shares its scope.
            context.run(scopes.context_var.set, spawned[0])
    with scopes.using(spawned[0]):
        task = original(loop, coroutine, **options)
    with suppress(AttributeError):
        task._otr_task = spawned[0].task
    if on_end := background_tasks.add(spawned[0], task, coroutine):
        task.add_done_callback(on_end)
    return task


def install_uvloop(uvloop: ModuleType) -> None:
    patch(uvloop.Loop, "create_task")(_create_task)


def install_anyio(to_thread: ModuleType) -> None:
    @patch(to_thread, "run_sync")
    async def run_sync(original: Any, func: Any, *args: Any, **options: Any) -> Any:
        if (scope := scopes.current()) is None or running_task() is None:
            return await original(func, *args, **options)
        scope.latest_step = ""
        try:
            return await original(Job(func, scope, None), *args, **options)
        except BaseException as error:
            if not isinstance(error, Exception):  # Cancelled, so nothing is delivered.
                scope.latest_step = ""
            raise
        finally:
            if scope.latest_step:
                await boundary.active().deliver(scope.latest_step, RETURNED, scope)


def install(asyncio: ModuleType) -> None:
    patch(asyncio.BaseEventLoop, "create_task")(_create_task)

    @patch(asyncio, "wrap_future")
    @patch(asyncio.futures, "wrap_future")
    def wrap_future(original: Any, future: Any, **options: Any) -> Any:
        """Deliver a thread's result in its recorded order. `to_thread` and `run_in_executor` both call this."""
        wrapped = original(future, **options)
        scope = getattr(future, "_otr_scope", scopes.MUTED)
        if scope is scopes.MUTED or scopes.current() is None:
            return wrapped
        return boundary.active().deliver_job(wrapped, future, lambda: scope.latest_step, scope)

    @patch(asyncio, "sleep")
    async def sleep(original: Any, delay: float, result: Any = None) -> Any:
        scope = scopes.current()
        if scope and delay > 0 and (site := site_if_skippable(callers.frame_outside("anyio"))):
            await boundary.active().sleep_async(site, delay, scope, lambda: original(delay))
            return result
        return await original(delay, result)

    @patch(asyncio, "as_completed")
    def as_completed(original: Any, fs: Iterable[Any], **options: Any) -> Any:
        """Start the coroutines in the given order. The original uses a set, whose order depends on addresses."""
        if scopes.current() is None or asyncio._get_running_loop() is None or asyncio.isfuture(fs):
            return original(fs, **options)
        return original([asyncio.ensure_future(awaitable) for awaitable in dict.fromkeys(fs)], **options)

    @patch(asyncio, "wait")
    async def wait(original: Any, fs: Iterable[Any], **options: Any) -> Any:
        if (scope := scopes.current()) is None or asyncio.isfuture(fs) or (site := agent_call_site()) is None:
            return await original(fs, **options)
        ordered = sort_by_task(fs)

        async def live() -> list[int]:
            return indexes_of((await original(ordered, **options))[0], ordered)

        indexes = await boundary.active().read_async(Read("finished", site), scope, live)
        done = [ordered[index] for index in indexes if index < len(ordered)]
        if not all(task.done() for task in done):
            await original(done)
        return InOrder(done), InOrder(task for task in ordered if task not in done)
