"""arq. Its messages have no headers, so a job does not join the trace of the run that sent it."""

import functools
import pkgutil
from importlib import import_module
from types import ModuleType
from typing import Any

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.hooks import hosts, jobs, tasks
from otel_agent_replay._agent.hooks.calls import call_muted_async
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import scope as scopes

# What the worker puts in a job's context. The rest comes from the agent's `on_startup`.
_JOB_CONTEXT = ("job_id", "job_try", "enqueue_time", "score")


def install(connections: ModuleType) -> None:
    @patch(connections.ArqRedis, "enqueue_job")
    async def enqueue_job(original: Any, self: Any, function: str, *args: Any, **kwargs: Any) -> Any:
        queue = kwargs.get("_queue_name") or self.default_queue_name

        async def send(_: jobs.Headers) -> str | None:
            job = await original(self, function, *args, **kwargs)
            return job.job_id if job else None

        job_id = await jobs.enqueue_async(
            "arq", function, lambda: {"args": args, "kwargs": kwargs, "queue": queue}, send
        )
        return job_id and connections.Job(job_id, redis=self, _queue_name=queue, _deserializer=self.job_deserializer)


def install_worker(workers: ModuleType) -> None:
    @patch(workers.Worker, "main")
    async def main(original: Any, self: Any) -> None:
        if scopes.current():
            boundary.active().worker_starting()
        if not vars(self).get("_otr_is_hooked"):
            self._otr_is_hooked, on_startup = True, self.on_startup
            for function in self.functions.values():
                function.coroutine = functools.partial(_run, function.name, function.coroutine, on_startup)
            self.on_startup = on_startup and functools.partial(_start_up, on_startup)
        tasks.mark_as_worker()
        await call_muted_async(original, self)

    patch(workers.Worker, "close")(call_muted_async)


async def _start_up(on_startup: Any, context: dict[str, Any]) -> None:
    with scopes.using(scopes.process_scope()):
        await on_startup(context)


async def _run(name: str, function: Any, on_startup: Any, context: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    def describe() -> tuple[dict[str, Any], dict[str, str]]:
        names = [item and f"{item.__module__}:{item.__qualname__}" for item in (function, on_startup)]
        server = context["redis"].connection_pool.connection_kwargs
        message = {
            "args": args,
            "kwargs": kwargs,
            "functions": names,
            "context": {key: context[key] for key in _JOB_CONTEXT},
            "server": jobs.present({key: server.get(key) for key in ("host", "port", "db")}),
        }
        return message, hosts.module_of(on_startup) | hosts.module_of(function)

    active_call = jobs.begin_job("arq", name, describe, {})
    perform = functools.partial(function, context, *args, **kwargs)
    return await (perform() if active_call is None else active_call.finish_async(perform))


async def serve(name: str, message: dict[str, Any]) -> None:
    function, on_startup = (item and pkgutil.resolve_name(item) for item in message["functions"])
    context = {"redis": import_module("arq.connections").ArqRedis(**message["server"])}
    if on_startup:
        await on_startup(context)
    await _run(name, function, on_startup, context | message["context"], *message["args"], **message["kwargs"])
