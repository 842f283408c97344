"""Dramatiq. A job's run is its actor's call, without the middleware around it."""

from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks import hosts, jobs
from otel_agent_replay._agent.hooks.calls import dispatch
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import scope as scopes

_message: ContextVar[Any] = ContextVar("otr_dramatiq_message", default=None)


def install_broker(brokers: ModuleType) -> None:
    @patch(getattr(brokers, "RedisBroker", None) or brokers.RabbitmqBroker, "enqueue")
    def enqueue(original: Any, self: Any, message: Any, *, delay: int | None = None) -> Any:
        if scopes.current() is None:
            return original(self, message, delay=delay)

        def describe() -> dict[str, Any]:
            options = jobs.present(message.options | {"delay": delay}, without=jobs.TRACE_HEADERS)
            return {"args": message.args, "kwargs": message.kwargs, "queue": message.queue_name, "options": options}

        def send(trace: jobs.Headers) -> Any:
            return original(self, message.copy(options=trace), delay=delay).asdict()

        return type(message)(**jobs.enqueue("dramatiq", message.actor_name, describe, send))


def install(dramatiq: ModuleType) -> None:
    worker = import_module("dramatiq.worker")
    patch(worker.Worker, "start", "stop")(jobs.start_worker)

    @patch(getattr(worker, "WorkerThread", None) or worker._WorkerThread, "process_message")
    def process_message(original: Any, self: Any, message: Any) -> None:
        token = _message.set(message)
        try:
            original(self, message)
        finally:
            _message.reset(token)

    @patch(dramatiq.Actor, "__call__")
    def call(original: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
        active_call = (message := _message.get()) and jobs.begin_job(
            "dramatiq", self.actor_name, lambda: (message.asdict(), hosts.module_of(self.fn)), message.options
        )
        return jobs.run_job(active_call, lambda: original(self, *args, **kwargs))

    @patch(dramatiq.Message, "get_result")
    def get_result(original: Any, self: Any, **options: Any) -> Any:
        return dispatch(lambda: jobs.result_call("get result", self.message_id), lambda: original(self, **options))


def serve(name: str, fields: dict[str, Any]) -> None:
    dramatiq = import_module("dramatiq")
    broker, message = dramatiq.get_broker(), dramatiq.Message(**fields)
    _message.set(message)
    with scopes.muted():
        for middleware in broker.middleware:
            if type(middleware).__name__ in ("AsyncIO", "CurrentMessage"):  # An actor's own code may depend on these.
                middleware.before_worker_boot(broker, None)
                middleware.before_process_message(broker, message)
    broker.get_actor(name)(*message.args, **message.kwargs)
