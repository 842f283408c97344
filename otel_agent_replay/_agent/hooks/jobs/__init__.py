"""Job queues. Enqueueing is one step, a job is a run, and the worker's own traffic is not recorded.

Each queue's module has `install` functions, and `serve(name, message)`, which runs a recorded job without a worker.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.boundary import ActiveCall
from otel_agent_replay._agent.hooks import calls, tasks
from otel_agent_replay._agent.hooks.http.messages import trace_headers
from otel_agent_replay._agent.hooks.services import trace_context
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model import values
from otel_agent_replay.model.call import Call

TRACE_HEADERS = ("traceparent", "baggage")
Headers = dict[str, str]


def start_worker(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A hook for the function that connects a worker to its broker, or runs its loop. A replay gets no further."""
    if scopes.current():
        boundary.active().worker_starting()
    tasks.mark_as_worker()
    return calls.call_muted(original, *args, **kwargs)


def as_startup(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A hook for a function through which a worker runs the agent's start-up code, which belongs to the prologue."""
    with scopes.using(scopes.current() or scopes.process_scope()):
        return original(*args, **kwargs)


def begin_job(
    system: str, name: str, describe: Callable[[], tuple[dict[str, Any], dict[str, str]]], headers: Mapping[str, Any]
) -> ActiveCall | None:
    """Begin a job's run, if a worker is calling. `describe` returns the message, and the modules to import."""
    if not tasks.is_in_worker():
        return None

    def describe_call() -> Call:
        message, modules = describe()
        encoded = values.encode({"system": system, **message})
        call = Call("agent", name, values.Encoded(encoded), entry="job", modules=modules)
        call.is_hosted = call.hosts_runs = True
        call.attributes = {"messaging.system": system, "messaging.operation.type": "process"}
        call.missing = "an argument of the job cannot be recorded" if values.has_opaque(encoded) else ""
        return call

    traceparent, baggage = (str(headers.get(name, "")) for name in TRACE_HEADERS)
    return trace_context.begin_run(describe_call, scopes.current() or scopes.process_scope(), traceparent, baggage)


def run_job(active_call: ActiveCall | None, perform: Callable[[], Any]) -> Any:
    return perform() if active_call is None else active_call.finish(perform)


def enqueue(system: str, name: str, describe: Callable[[], dict[str, Any]], send: Callable[[Headers], Any]) -> Any:
    """Record or replay the sending of a job. `send` gets the headers to pass on, and returns plain data."""
    if (active_call := _begin_enqueue(system, name, describe)) is None:
        return send({})
    return active_call.finish(lambda: calls.call_muted(send, trace_headers(active_call, ())))


async def enqueue_async(
    system: str, name: str, describe: Callable[[], dict[str, Any]], send: Callable[[Headers], Awaitable[Any]]
) -> Any:
    if (active_call := _begin_enqueue(system, name, describe)) is None:
        return await send({})
    return await active_call.finish_async(lambda: calls.call_muted_async(send, trace_headers(active_call, ())))


def _begin_enqueue(system: str, name: str, describe: Callable[[], dict[str, Any]]) -> ActiveCall | None:
    def describe_call() -> Call:
        encoded = values.encode(describe())
        call = Call("tool", f"enqueue {name}", values.Encoded(encoded), effects=True)
        call.attributes = {"messaging.system": system, "messaging.operation.type": "send"}
        call.missing = "an argument of the job cannot be recorded" if values.has_opaque(encoded) else ""
        return call

    return calls.begin(describe_call)


def result_call(operation: str, subject: Any, *, setup: bool = False, **fields: Any) -> Call:
    """Describe a call to the store of jobs' states and results. An operation that only reads starts with `get`."""
    return Call("db", operation, {"job": subject, **fields}, setup=setup)


def present(options: Mapping[str, Any], *, without: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return the options that are set, so that a release that adds another does not change the call."""
    return {name: value for name, value in options.items() if name not in without and value not in (None, (), [], {})}
