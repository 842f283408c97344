"""Passes a hook's call to the active boundary."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.boundary import ActiveCall
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call

T = TypeVar("T")

# The names of tools marked with `effects`. A framework's hook sees a tool's call before its decorator does.
WITH_EFFECTS: set[str] = set()


def begin(describe: Callable[[], Call | None]) -> ActiveCall | None:
    """Begin the call that `describe` returns, or return None if the hook should call straight through.

    An error in `describe` only gives a warning, since it must never fail the agent.
    """
    if (scope := scopes.current()) is None:
        return None
    try:
        with scopes.muted():
            call = describe()
    except Exception as error:
        hook = getattr(describe, "func", describe).__module__.rpartition(".")[2]
        boundary.active().warn(f"the {hook} hook does not fit this call, so it is left out: {error!r}")
        return None
    # A framework's hook and a decorator may both intercept the same tool.
    if call is None or (call.name == scope.tool and call.kind in ("tool", "retrieval", "human")):
        return None
    call.effects |= call.kind == "tool" and call.name in WITH_EFFECTS
    return boundary.active().open(call, scope)


def dispatch(describe: Callable[[], Call | None], perform: Callable[[], T]) -> T:
    """Record or replay a call that has a single result."""
    active_call = begin(describe)
    return perform() if active_call is None else active_call.finish(perform)


async def dispatch_async(describe: Callable[[], Call | None], perform: Callable[[], Awaitable[T]]) -> T:
    active_call = begin(describe)
    return await (perform() if active_call is None else active_call.finish_async(perform))


def report_unsupported(feature: str) -> None:
    """Report the use of a feature that is not recorded. A replay stops here, unless this is inside a hooked call."""
    if scope := scopes.current():
        boundary.active().unhooked_call(feature, scope)


def call_muted(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A hook that keeps everything that the function does out of the recording."""
    with scopes.muted():
        return original(*args, **kwargs)


async def call_muted_async(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with scopes.muted():
        return await original(*args, **kwargs)


async def do_nothing(*_: object) -> None:
    return None
