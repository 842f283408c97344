"""The functions and decorators that an agent's code uses. They do nothing without `instrument()` or `otr run`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol, TypeVar, cast, overload

from otel_agent_replay._agent import boundary, startup
from otel_agent_replay._agent.boundary import Read
from otel_agent_replay._agent.hooks import calls, functions, hosts
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.run import Kind

Function = TypeVar("Function", bound=Callable[..., Any])


def instrument(*, store: str | os.PathLike[str] | None = None, endpoint: str | None = None) -> None:
    """Record this process from here on, as `otr run` does from outside. Under `otr run` or a replay it does nothing."""
    startup.instrument(store, endpoint)


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Function, /) -> Function: ...

    @overload
    def __call__(
        self, *, name: str | None = None, rerun: bool = False, effects: bool = False
    ) -> Callable[[Function], Function]: ...


def _decorator(kind: Kind, documentation: str) -> _Decorator:
    def decorator(
        function: Any = None, /, *, name: str | None = None, rerun: bool = False, effects: bool = False
    ) -> Any:
        def decorate(function: Any) -> Any:
            if isinstance(function, staticmethod | classmethod):
                return type(function)(decorate(function.__func__))
            if not callable(function):
                raise TypeError(f"@otr.{kind} goes directly above a function. Give a name as @otr.{kind}(name=...).")
            if kind == "agent":
                hosts.expect_runs()
            return functions.wrap(function, kind, name, rerun=rerun, effects=effects)

        return decorate if function is None else decorate(function)

    decorator.__name__ = decorator.__qualname__ = kind
    decorator.__doc__ = documentation
    return cast(_Decorator, decorator)


agent = _decorator("agent", "Each call is a run, or a sub-agent inside a run. A replay runs its body.")
tool = _decorator(
    "tool", "A replay skips the body, unless `rerun` is true. With `effects`, `otr show --effects` lists its calls."
)
retrieval = _decorator("retrieval", "A tool that finds documents for a query.")
human = _decorator("human", "A tool that waits for a person's answer.")


def state(name: str, value: Any) -> None:
    """Record a snapshot of a value. A replay diverges here if the value differs."""
    calls.dispatch(lambda: Call("state", name, {"value": value}), lambda: None)


def decision(name: str, outcome: Any, *, reason: str | None = None) -> None:
    """Record a policy's decision. A replay diverges here if the outcome differs."""
    calls.dispatch(lambda: Call("decision", name, {"outcome": outcome, "reason": reason}), lambda: None)


def current_trace_id() -> str | None:
    """Return the trace id of the run in progress, for a log line, or None outside a run.

    A replay or a fork gets the id that the recording got.
    """
    if (scope := scopes.current()) is None:
        return None
    active = boundary.active()
    own = active.trace_id(scope)
    if scope.trace_id_read is None or scope.trace_id_read[0] != own:  # So that it is not recorded for each log line.
        scope.trace_id_read = own, active.read(Read("trace id", "", incidental=True), scope, lambda: own)
    return scope.trace_id_read[1]


@contextmanager
def correlate(conversation_id: object = None, **other_ids: object) -> Iterator[None]:
    """Put these ids on every step inside the block, in any thread, task, process or service that it reaches."""
    if (scope := scopes.current()) is None:
        yield
        return
    passed = {"conversation_id": conversation_id, **other_ids}
    ids = {name: str(value) for name, value in passed.items() if value is not None}
    with scopes.using(replace(scope, correlation=scope.correlation | ids)):
        yield
