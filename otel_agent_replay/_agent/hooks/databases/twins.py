"""Lets one hook, written as a coroutine, serve a blocking driver and its asyncio twin."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from otel_agent_replay._agent.hooks import patching
from otel_agent_replay._agent.hooks.databases.session import RoundTrip, Session

Hook = Callable[..., Coroutine[Any, Any, Any]]


def ignore(*_: object) -> None:
    """The blocking twin of `calls.do_nothing`."""


def _finish(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise RuntimeError("a blocking driver's hook was suspended")


class Blocking:
    def patch(self, owner: Any, *names: str) -> Callable[[Hook], object]:
        """Like `patching.patch`. The hook awaits `original`."""

        def install(hook: Hook) -> object:
            def blocking_hook(original: Any, /, *args: Any, **kwargs: Any) -> Any:
                return _finish(hook(self.awaitable(original), *args, **kwargs))

            return patching.patch(owner, *names)(blocking_hook)

        return install

    def awaitable(self, function: Callable[..., Any]) -> Hook:
        """Return one of the driver's functions in a form that a hook can await."""

        async def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        return call

    async def dispatch(self, session: Session, trip: RoundTrip, perform: Hook) -> Any:
        return session.dispatch(trip, lambda: _finish(perform()))


class Async(Blocking):
    def patch(self, owner: Any, *names: str) -> Callable[[Hook], object]:
        return patching.patch(owner, *names)

    def awaitable(self, function: Callable[..., Any]) -> Hook:
        return function

    async def dispatch(self, session: Session, trip: RoundTrip, perform: Callable[[], Awaitable[Any]]) -> Any:
        return await session.dispatch_async(trip, perform)
