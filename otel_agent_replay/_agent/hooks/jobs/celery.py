"""Celery. A job's run covers its task's handlers and signals, and the jobs that it sends on."""

import functools
import inspect
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks import hosts, jobs
from otel_agent_replay._agent.hooks.calls import call_muted, dispatch
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import scope as scopes

# How a message is sent, or where its reply goes, which depends on the process.
_PLUMBING = (
    "self", "name", "args", "kwargs", "producer", "publisher", "connection", "router", "result_cls", "task_type",
    "reply_to", "add_to_parent", "origin",
)  # fmt: skip
# The request's fields that only repeat others, or describe the broker's delivery.
_REDUNDANT = ("args", "kwargs", "argsrepr", "kwargsrepr", "properties", *jobs.TRACE_HEADERS)
_FAILURES = ("FAILURE", "RETRY", "REJECTED")


def _plain(value: Any) -> Any:
    """Return an option as data. A signature is a kind of dict, and a queue or an exchange has a name."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if key not in ("reply_to", *jobs.TRACE_HEADERS)}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.name if type(value).__module__ == "kombu.entity" else value


def _plain_argument(value: Any) -> Any:
    return _plain(value) if type(value).__module__ == "celery.canvas" else value


def install_app(base: ModuleType) -> None:
    signature = inspect.signature(base.Celery.send_task)

    @patch(base.Celery, "send_task")
    def send_task(original: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if scopes.current() is None:
            return original(self, *args, **kwargs)
        given = dict(signature.bind(self, *args, **kwargs).arguments)
        given |= given.pop("options", {})
        results = []

        def send(trace: jobs.Headers) -> dict[str, Any]:
            headers = trace | (kwargs.get("headers") or {})
            results.append(original(self, *args, **(kwargs | {"headers": headers} if trace else kwargs)))
            return {"id": results[0].id}

        sent = jobs.enqueue("celery", given["name"], lambda: _describe_message(self, given), send)
        if results:
            return results[0]
        result = (given.get("result_cls") or self.AsyncResult)(sent["id"])
        result.ignored = given.get("ignore_result")
        return result


def _describe_message(app: Any, given: dict[str, Any]) -> dict[str, Any]:
    args, kwargs = given.get("args") or (), given.get("kwargs") or {}
    options = jobs.present(given, without=_PLUMBING)
    router = given.get("router") or app.amqp.router
    route = router.route(dict(options), given.get("route_name") or given["name"], args, kwargs, given.get("task_type"))
    return {
        "args": list(map(_plain_argument, args)),
        "kwargs": {name: _plain_argument(value) for name, value in kwargs.items()},
        "queue": _plain(route.get("queue")),
        "options": jobs.present(_plain(options), without=("queue",)),
    }


def install_results(results: ModuleType) -> None:
    def ids(result: Any) -> Any:
        return list(map(ids, result.results)) if isinstance(result, results.ResultSet) else result.id

    @patch(results.AsyncResult, "get", "wait")
    @patch(results.ResultSet, "join", "join_native")
    def get(original: Any, self: Any, timeout: Any = None, propagate: bool = True, *args: Any, **kwargs: Any) -> Any:
        return dispatch(
            lambda: jobs.result_call("get result", ids(self), timeout=timeout, propagate=propagate),
            lambda: original(self, timeout, propagate, *args, **kwargs),
        )

    @patch(results.AsyncResult, "_get_task_meta")
    def get_state(original: Any, self: Any) -> Any:
        """Always a step, since the result's cache is filled by calls that a replay does not make."""
        live = []

        def fetch() -> Any:
            live.append(original(self))
            return live[0] | {"children": []}

        recorded = dispatch(lambda: jobs.result_call("get state", self.id), fetch)
        return live[0] if live else recorded

    @patch(results.AsyncResult, "forget", "revoke")
    def change(original: Any, self: Any, *args: Any, **options: Any) -> Any:
        return dispatch(
            lambda: jobs.result_call(f"{original.__name__} job", self.id, **options),
            lambda: original(self, *args, **options),
        )


def install_subscriptions(backends: ModuleType) -> None:
    @patch(backends.AsyncBackendMixin, "add_pending_result", "add_pending_results")
    def add_pending(original: Any, self: Any, result: Any, *args: Any, **kwargs: Any) -> Any:
        def subscribe() -> None:
            original(self, result, *args, **kwargs)

        dispatch(lambda: jobs.result_call("subscribe to results", None, setup=True), subscribe)
        return result

    patch(backends.AsyncBackendMixin, "remove_pending_result")(call_muted)


def install_backend(base: ModuleType) -> None:
    """The worker stores how a job ended. A replay compares that as the run's result."""
    patch(base.Backend, "mark_as_done", "mark_as_failure", "mark_as_retry", "store_result")(call_muted)


def install_task(task: ModuleType) -> None:
    @patch(task.Task, "update_state")
    def update_state(original: Any, self: Any, task_id: Any = None, state: Any = None, meta: Any = None, **more: Any):  # type: ignore[no-untyped-def]
        dispatch(
            lambda: jobs.result_call("update state", task_id or self.request.id, state=state, meta=meta),
            lambda: original(self, task_id, state, meta, **more),
        )


def install_worker(worker: ModuleType) -> None:
    patch(worker.WorkController, "start")(jobs.start_worker)
    patch(import_module("celery.signals").worker_process_init, "send")(jobs.as_startup)


def install_tracer(trace: ModuleType) -> None:
    @patch(trace, "build_tracer")
    def build_tracer(original: Any, name: str, task: Any, *args: Any, **options: Any) -> Any:
        tracer = original(name, task, *args, **options)
        return tracer if options.get("eager") else functools.partial(_trace, tracer, task)


@functools.cache
def _app_module(app: Any) -> dict[str, str]:
    return hosts.module_holding(app)


def _trace(tracer: Any, task: Any, uuid: str, args: Any, kwargs: Any, request: Any = None) -> Any:
    def describe() -> tuple[dict[str, Any], dict[str, str]]:
        message = {"args": args, "kwargs": kwargs, "request": _plain(jobs.present(request, without=_REDUNDANT))}
        return message, _app_module(task.app) | hosts.module_of(type(task))

    if (active_call := jobs.begin_job("celery", task.name, describe, request or {})) is None:
        return tracer(uuid, args, kwargs, request)
    traced = []

    def perform() -> Any:
        """The tracer catches the task's exception, which is how the run ended."""
        traced.append(tracer(uuid, args, kwargs, request))
        returned, info = traced[0][:2]
        if info is not None and info.state in _FAILURES:
            error = getattr(info.retval, "exc", None) or info.retval
            raise error if isinstance(error, BaseException) else info.retval
        return returned if info is None else {"state": info.state}

    try:
        active_call.finish(perform)
    except BaseException:
        if not traced:
            raise
    return traced[0]


def prepare() -> None:
    """Do what a worker does before its first job: import the tasks, and send the signals that set a process up."""
    app, signals = import_module("celery").current_app._get_current_object(), import_module("celery.signals")
    app.set_default()
    app.loader.init_worker()
    app.finalize()
    signals.worker_init.send(sender=None)
    signals.worker_process_init.send(sender=None)


def serve(name: str, message: dict[str, Any]) -> None:
    app = import_module("celery").current_app._get_current_object()
    task, request = app.tasks[name], message["request"]
    task.backend = import_module("celery.backends.base").DisabledBackend(app)
    tracer = import_module("celery.app.trace").build_tracer(name, task, app=app)
    tracer(request["id"], message["args"], message["kwargs"], request)
