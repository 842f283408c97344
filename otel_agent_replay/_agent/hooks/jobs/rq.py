"""RQ. Reading a job's state or result needs no hook here, since it is ordinary Redis traffic."""

import json
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks import hosts, jobs, tasks
from otel_agent_replay._agent.hooks.calls import dispatch
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import scope as scopes

# A field of the job's hash. `meta` belongs to the application, which may show it to its users.
_TRACE_FIELD = "otr_trace"
_OPTIONS = (
    "timeout", "result_ttl", "failure_ttl", "ttl", "meta", "retries_left", "retry_intervals", "repeats_left",
    "repeat_intervals", "group_id", "rate_limit_key", "_id", "_dependency_ids", "_success_callback_name",
    "_failure_callback_name", "_stopped_callback_name",
)  # fmt: skip
# What a job's function may read from `get_current_job()`.
_STATE = (*_OPTIONS, "origin", "description", "number_of_retries", "created_at", "enqueued_at", "started_at")


def _message(job: Any, fields: tuple[str, ...]) -> dict[str, Any]:
    options = jobs.present({name: getattr(job, name, None) for name in fields})
    return {"args": list(job.args), "kwargs": job.kwargs, **jobs.present({"self": job.instance}), "options": options}


def install_queue(queues: ModuleType) -> None:
    def send(original: Any, queue: Any, job: Any, *args: Any, **options: Any) -> Any:
        # The caller's own pipeline is recorded when it is executed, and a synchronous queue runs the job in place.
        if options.get("pipeline") is not None or not queue.is_async:
            return original(queue, job, *args, **options)

        def describe() -> dict[str, Any]:
            placement = jobs.present({"at": args, **options})
            return _message(job, _OPTIONS) | {"queue": queue.name, "placement": placement}

        def perform(trace: jobs.Headers) -> dict[str, Any]:
            job._otr_trace = trace
            original(queue, job, *args, **options)
            return {"id": job.id, "status": job.get_status(refresh=False), "enqueued_at": job.enqueued_at}

        sent = jobs.enqueue("rq", job.func_name, describe, perform)
        job._id, job._status, job.enqueued_at = sent["id"], sent.get("status"), sent.get("enqueued_at")
        job.origin = queue.name
        return job

    patch(queues.Queue, "enqueue_job", "schedule_job")(send)

    @patch(queues.Queue, "enqueue_many")
    def enqueue_many(original: Any, self: Any, job_datas: Any, pipeline: Any = None, **options: Any) -> Any:
        if scopes.current() is None or pipeline is not None or not self.is_async:
            return original(self, job_datas, pipeline, **options)
        wanted, live = list(job_datas), list[Any]()

        def create(data: Any) -> Any:
            fields = {name: value for name, value in data._asdict().items() if name != "at_front"}
            return self.create_job(**fields, **options)

        def perform(_: jobs.Headers) -> list[Any]:
            live.extend(original(self, wanted, **options))
            return [job.id for job in live]

        def describe() -> dict[str, Any]:
            described = [{"function": job.func_name, **_message(job, _OPTIONS)} for job in map(create, wanted)]
            return {"jobs": described, "queue": self.name}

        ids = jobs.enqueue("rq", "many", describe, perform)
        with scopes.muted():
            return live or [create(data._replace(job_id=job_id)) for data, job_id in zip(wanted, ids, strict=False)]

    @patch(queues.Queue, "get_redis_server_version")
    def server_version(original: Any, self: Any) -> Any:
        """Always a step, since a call that a replay does not make may have cached it."""
        return dispatch(lambda: jobs.result_call("get server version", None, setup=True), lambda: original(self))


def install_job(module: ModuleType) -> None:
    @patch(module.Job, "to_dict")
    def to_dict(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        trace = getattr(self, "_otr_trace", None) if scopes.current() is None else None
        return original(self, *args, **kwargs) | ({_TRACE_FIELD: json.dumps(trace)} if trace else {})

    @patch(module.Job, "restore")
    def restore(original: Any, self: Any, raw_data: Any) -> Any:
        with suppress(ValueError, TypeError):
            self._otr_trace = dict(json.loads(raw_data.get(_TRACE_FIELD.encode(), "{}")))
        return original(self, raw_data)

    @patch(module.Job, "perform")
    def perform(original: Any, self: Any) -> Any:
        if not tasks.is_in_worker():
            return original(self)
        function = jobs.as_startup(lambda: self.func)  # This imports its module.

        def describe() -> tuple[dict[str, Any], dict[str, str]]:
            connection = self.connection.connection_pool.connection_kwargs
            server = jobs.present({name: connection.get(name) for name in ("host", "port", "path", "db")})
            return _message(self, _STATE) | {"server": server}, hosts.module_of(function)

        active_call = jobs.begin_job("rq", self.func_name, describe, getattr(self, "_otr_trace", {}))
        return jobs.run_job(active_call, lambda: original(self))


def install_worker(workers: ModuleType) -> None:
    patch(getattr(workers, "BaseWorker", workers.Worker), "__init__", "work")(jobs.start_worker)


def serve(name: str, message: dict[str, Any]) -> None:
    server = message["server"]
    with scopes.muted():
        connection = import_module("redis").Redis(unix_socket_path=server.pop("path", None), **server)
        job = import_module("rq.job").Job.create(name, message["args"], message["kwargs"], connection=connection)
    vars(job).update(message["options"], _instance=message.get("self"))
    job.perform()
