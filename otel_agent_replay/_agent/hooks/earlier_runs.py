"""Before a replay's chosen run, serves the earlier runs of its process. No-op when recording.

`enter` calls the hook again as it was just called. The player replaces that call with an earlier run's.
"""

import contextvars
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import suppress

from otel_agent_replay._agent import boundary
from otel_agent_replay.model import scope as scopes

_POLL_SECONDS = 0.005


def _each(entry_kind: str) -> Iterator[None]:
    scope = scopes.current()
    return boundary.active().earlier_runs(entry_kind) if scope and scope.run.is_process else iter(())


def serve(entry_kind: str, enter: Callable[[], object]) -> None:
    for _ in _each(entry_kind):
        with suppress(Exception):  # It may have failed when it was recorded, too.
            contextvars.copy_context().run(enter)
        while boundary.active().is_earlier_run_open():
            with scopes.muted():
                time.sleep(_POLL_SECONDS)


async def serve_async(entry_kind: str, enter: Callable[[], Awaitable[object]]) -> None:
    for _ in _each(entry_kind):
        import asyncio

        with suppress(Exception):
            await asyncio.ensure_future(enter())  # A task has context variables of its own.
        while boundary.active().is_earlier_run_open():
            with scopes.muted():
                await asyncio.sleep(_POLL_SECONDS)


def exhaust(items: Iterable[object]) -> None:
    try:
        for _ in items:
            pass
    finally:
        getattr(items, "close", lambda: None)()


async def exhaust_async(items: AsyncIterator[object]) -> None:
    async for _ in items:
        pass
