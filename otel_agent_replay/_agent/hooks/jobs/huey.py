"""Huey. Its messages have no headers, so a job does not join the trace of the run that sent it."""

from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks import hosts, jobs
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import scope as scopes

_OPTIONS = ("eta", "retries", "retry_delay", "priority", "expires")
# Each task's class and its Huey, by the name of its job.
_tasks: dict[str, tuple[Any, Any]] = {}


def _name(task_class: Any) -> str:
    return f"{task_class.__module__}.{task_class.__name__}"


def _message(task: Any) -> dict[str, Any]:
    options = jobs.present({name: getattr(task, name, None) for name in _OPTIONS})
    return {"args": task.args, "kwargs": task.kwargs, "options": options}


def install(api: ModuleType) -> None:
    @patch(api.TaskWrapper, "create_task")
    def create_task(original: Any, self: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
        task_class = original(self, func, *args, **kwargs)
        _tasks[_name(task_class)] = task_class, self.huey

        @patch(task_class, "execute")
        def execute(original: Any, task: Any) -> Any:
            def describe() -> tuple[dict[str, Any], dict[str, str]]:
                return _message(task) | {"id": task.id}, hosts.module_of(func)

            return jobs.run_job(jobs.begin_job("huey", _name(task_class), describe, {}), lambda: original(task))

        return task_class

    @patch(api.Huey, "enqueue")
    def enqueue(original: Any, self: Any, task: Any) -> Any:
        # Pipelines and groups are recorded as the storage's own traffic.
        is_single = isinstance(task, api.Task) and not (task.on_complete or task.on_error)
        if scopes.current() is None or self.immediate or not is_single:
            return original(self, task)

        def send(_: jobs.Headers) -> Any:
            original(self, task)
            return task.id

        task.id = jobs.enqueue("huey", _name(type(task)), lambda: _message(task) | {"queue": self.name}, send)
        return api.Result(self, task) if self.results else None


def install_worker(consumer: ModuleType) -> None:
    patch(consumer.Consumer, "run")(jobs.start_worker)
    patch(consumer.Worker, "initialize")(jobs.as_startup)


def serve(name: str, message: dict[str, Any]) -> None:
    task_class, huey = _tasks[name]
    for on_startup in huey._startup.values():
        on_startup()
    task_class(message["args"], message["kwargs"], id=message["id"], **message["options"]).execute()
