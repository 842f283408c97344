"""The registry of hooks, and their installation.

A hook is named as `module:function`, relative to this package; the function defaults to `install`. To support another
library, write a module with an `install(library)` function and add a line to `_ON_IMPORT`.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Literal

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.hooks import imports, named_functions, patching
from otel_agent_replay.model import scope as scopes

# Whose readings of the monotonic clocks are hooked: nobody's, those of the agent's own code, or libraries' too.
# `live` records and replays none, but lets a replay move the clocks ahead.
Stopwatches = Literal["none", "live", "own", "all"]

# The hooks that every program needs, in the order of installation.
_ALWAYS = (
    "reads.clock",
    "reads.environment",
    "reads.encodings",
    "stdout:install_terminal",
    "exits",
    "native",
    "profilers",
    "tasks.waits:install_sleep",
    "stdin",
    "stdout",
    "tasks:install_threads",
    "tasks.waits",
)
# Each part of a framework has its own hook, so that one that no longer fits leaves the others working.
FRAMEWORK_HOOKS = (
    ("agents.run", "frameworks.openai_agents:install_runs"),
    ("agents.run_internal.run_loop", "frameworks.openai_agents:install_turns"),
    ("agents.tool", "frameworks.openai_agents"),
    ("anthropic.lib.tools._beta_runner", "frameworks.anthropic"),
    ("google.adk.agents.base_agent", "frameworks.google_adk:install_agents"),
    ("google.adk.flows.llm_flows.tools._caller", "frameworks.google_adk:install_classes"),
    ("google.adk.tools.function_tool", "frameworks.google_adk"),
    ("google.genai._extra_utils", "frameworks.google_genai"),
    ("langchain_core.retrievers", "frameworks.langchain:install_retrievers"),
    ("langchain_core.tools.base", "frameworks.langchain"),
    ("langgraph.config", "frameworks.langgraph:install_context"),
    ("langgraph.pregel", "frameworks.langgraph"),
    ("langgraph.pregel._runner", "frameworks.langgraph:install_nodes"),
    ("langgraph.types", "frameworks.langgraph:install_interrupts"),
    ("llama_index.core.agent.workflow", "frameworks.llama_index:install_agents"),
    ("llama_index.core.base.base_retriever", "frameworks.llama_index:install_retrievers"),
    ("llama_index.core.tools.function_tool", "frameworks.llama_index"),
    ("pydantic_ai.agent", "frameworks.pydantic_ai:install_agents"),
    ("pydantic_ai.toolsets.function", "frameworks.pydantic_ai"),
    ("smolagents.agents", "frameworks.smolagents:install_agents"),
    ("smolagents.monitoring", "frameworks.smolagents:install_timing"),
    ("smolagents.tools", "frameworks.smolagents"),
    ("strands.agent.agent", "frameworks.strands:install_agents"),
    ("strands.tools.decorator", "frameworks.strands"),
    ("strands.tools.tools", "frameworks.strands:install_modules"),
    ("workflows.context.context", "frameworks.llama_index:install_contexts"),
)
# Each framework's package, by a module that all its releases import. A project may have an `agents` of its own.
FRAMEWORK_PACKAGES = {
    "agents.function_schema": "agents",
    "google.adk.agents": "google.adk",
    "google.genai.client": "google.genai",
    "langchain_core.runnables": "langchain_core",
    "langgraph.pregel": "langgraph",
    "llama_index.core.tools": "llama_index.core",
    "pydantic_ai.agent": "pydantic_ai",
    "smolagents.models": "smolagents",
    "strands.models": "strands",
}
# A module, and the hook that is installed once the agent has imported it.
_ON_IMPORT = (
    ("random", "reads.randomness"),
    ("tempfile", "reads.randomness:install_tempfile"),
    ("traceback", "reads.tracebacks"),
    ("uuid", "reads.randomness:install_uuid"),
    ("_lsprof", "profilers:install_cprofile"),
    ("getpass", "stdin:install_getpass"),
    ("socket", "sockets"),
    ("trio._core", "sockets:install_trio"),
    ("uvloop", "sockets.uvloop"),
    ("asyncio", "tasks.asyncio"),
    ("asyncio", "tasks.waits:install_asyncio"),
    ("anyio.to_thread", "tasks.asyncio:install_anyio"),
    ("uvloop", "tasks.asyncio:install_uvloop"),
    ("concurrent.futures", "tasks.futures"),
    ("concurrent.futures.thread", "tasks.futures:install_threads"),
    ("concurrent.futures.process", "tasks.processes:install_executor"),
    ("multiprocessing.pool", "tasks.processes:install_pool"),
    ("multiprocessing.pool", "tasks.waits:install_pool"),
    ("multiprocessing.process", "tasks.processes"),
    ("multiprocessing.spawn", "tasks.processes:install_spawn"),
    ("multiprocessing.queues", "tasks.queues:install_for_processes"),
    ("asyncio.queues", "tasks.queues"),
    ("queue", "tasks.queues"),
    ("queue", "tasks.waits:install_queue"),
    ("numpy.random.bit_generator", "reads.randomness:install_numpy"),
    ("pydantic_settings", "reads.environment:install_pydantic_settings"),
    ("daphne.server", "services:install_daphne"),
    ("gunicorn.workers.base", "services:install_gunicorn"),
    ("hypercorn.app_wrappers", "services:install_hypercorn"),
    ("uvicorn.config", "services:install_uvicorn"),
    ("waitress.server", "services:install_waitress"),
    ("werkzeug.serving", "services:install_werkzeug"),
    ("wsgiref.handlers", "services:install_wsgiref"),
    ("socket", "hosts:install_socket"),
    ("streamlit.runtime.scriptrunner.script_runner", "services.streamlit"),
    ("django.contrib.sessions.backends.base", "services.django"),
    ("celery.app.base", "jobs.celery:install_app"),
    ("celery.app.task", "jobs.celery:install_task"),
    ("celery.app.trace", "jobs.celery:install_tracer"),
    ("celery.backends.asynchronous", "jobs.celery:install_subscriptions"),
    ("celery.backends.base", "jobs.celery:install_backend"),
    ("celery.result", "jobs.celery:install_results"),
    ("celery.worker.worker", "jobs.celery:install_worker"),
    ("arq.connections", "jobs.arq"),
    ("arq.worker", "jobs.arq:install_worker"),
    ("dramatiq", "jobs.dramatiq"),
    ("dramatiq.brokers.rabbitmq", "jobs.dramatiq:install_broker"),
    ("dramatiq.brokers.redis", "jobs.dramatiq:install_broker"),
    ("huey.api", "jobs.huey"),
    ("huey.consumer", "jobs.huey:install_worker"),
    ("rq.job", "jobs.rq:install_job"),
    ("rq.queue", "jobs.rq:install_queue"),
    ("rq.worker", "jobs.rq:install_worker"),
    ("sqlite3", "databases.sqlite"),
    ("aiosqlite", "databases.sqlite:install_aiosqlite"),
    ("psycopg", "databases.psycopg"),
    ("psycopg2", "databases.psycopg2"),
    ("asyncpg", "databases.asyncpg"),
    ("pymysql.connections", "databases.mysql"),
    ("aiomysql.connection", "databases.mysql:install_asyncio"),
    ("pymongo", "databases.pymongo"),
    ("bson.objectid", "reads.randomness:install_object_ids"),
    ("redis.client", "databases.redis"),
    ("redis.asyncio.client", "databases.redis:install_asyncio"),
    ("chromadb.api.rust", "databases.vector_stores"),
    ("faiss", "databases.vector_stores"),
    ("lancedb.db", "databases.vector_stores"),
    ("lancedb.table", "databases.vector_stores"),
    ("qdrant_client.local.async_qdrant_local", "databases.vector_stores"),
    ("qdrant_client.local.qdrant_local", "databases.vector_stores"),
    ("langgraph.checkpoint.base", "databases.langgraph"),
    ("langgraph.checkpoint.base.id", "databases.langgraph:install_ids"),
    ("langgraph.store.base", "databases.langgraph:install_store"),
    ("langgraph.store.base.batch", "databases.langgraph:install_batching"),
    ("asyncpg.pool", "databases.statements:install_setup_marker"),
    ("django.db.backends.mysql.base", "databases.statements:install_setup_marker"),
    ("django.db.backends.mysql.features", "databases.statements:install_setup_marker"),
    ("django.db.backends.postgresql.base", "databases.statements:install_setup_marker"),
    ("psycopg_pool", "databases.statements:install_setup_marker"),
    ("sqlalchemy.engine.default", "databases.statements:install_setup_marker"),
    ("sqlalchemy.pool.base", "databases.statements:install_setup_marker"),
    *FRAMEWORK_HOOKS,
    *((module, "frameworks.compat:check_version") for module in FRAMEWORK_PACKAGES),
    ("aiohttp", "http.aiohttp"),
    ("botocore.auth", "http.botocore:install_signing"),
    ("botocore.configprovider", "http.botocore:install_region"),
    ("botocore.credentials", "http.botocore"),
    ("hmac", "signing"),
    ("jwt.api_jws", "signing:install_pyjwt"),
    ("hmac", "checks"),
    ("secrets", "checks"),
    ("cryptography.hazmat.bindings._rust", "checks:install_public_keys"),
    ("django.utils.crypto", "checks:install_django"),
    ("itsdangerous.signer", "checks:install_itsdangerous"),
    ("jose.backends.cryptography_backend", "checks:install_jose"),
    ("base64", "keys:install_base64"),
    ("cryptography.hazmat.primitives.serialization", "keys:install_private_keys"),
    ("http.client", "http.stdlib"),
    ("httpx", "http.httpx"),
    ("httpx2", "http.httpx"),
    ("urllib3.connectionpool", "http.urllib3"),
    ("mcp.client.stdio", "mcp:install_transports"),
    ("mcp.client.sse", "mcp:install_transports"),
    ("mcp.client.streamable_http", "mcp:install_transports"),
    ("mcp.client.websocket", "mcp:install_transports"),
    ("mcp.shared.jsonrpc_dispatcher", "mcp:install_dispatcher"),
    ("mcp.client.session", "mcp:install_callbacks"),
    ("mcp.client.session", "mcp:install_version_1"),
    ("subprocess", "processes.popen"),
    ("ptyprocess.ptyprocess", "processes.terminals"),
    ("zmq.sugar.socket", "processes.zmq"),
    ("ipykernel.iostream", "notebook"),
    ("jupyter_client.session", "notebook:install_display"),
    ("asyncio", "processes.asyncio"),
    ("uvloop", "processes.asyncio:install_uvloop"),
)


def watched_modules() -> list[str]:
    return [module for module, _ in _ON_IMPORT]


def install(root: Path, tools: list[str], entries: list[str], stopwatches: Stopwatches) -> None:
    """Install all hooks. `tools` and `entries` are `MODULE:FUNCTION` names to wrap as the decorators would."""
    with scopes.muted():
        for hook in _ALWAYS:
            _install(hook, hook)
        if stopwatches != "none":
            _install("reads.clock:install_stopwatches", "monotonic clocks", stopwatches)
        _install("reads.files", "files", root)
        _install("writes.operations", "file changes")
        _install("processes:install_system", "commands", root)
        _install("reads.machine", "the machine", root)
        for module, hook in _ON_IMPORT:
            imports.after(module, partial(_install, hook, module))
        named_functions.install(tools, entries)
        patching.rebind_imported_names()


def resolve(hook: str) -> Callable[..., None]:
    """Import a hook's module, and return the function that installs the hook."""
    module, _, function = hook.partition(":")
    installer: Callable[..., None] = getattr(import_module(f"{__name__}.{module}"), function or "install")
    return installer


def _install(hook: str, name: str, *arguments: object) -> None:
    try:
        with scopes.muted():
            resolve(hook)(*arguments)
    except Exception as error:
        boundary.active().warn(f"the hook for {name} does not fit the installed version, so it is left out: {error!r}")
