"""Finds the boundary. A new library is one module with an `install` function, and one line in `_ON_IMPORT`."""

from functools import partial
from importlib import import_module
from pathlib import Path

from otel_agent_replay.core import boundary
from otel_agent_replay.core import scope as scopes
from otel_agent_replay.hooks import imports, named, patching

# For what every program has.
_ALWAYS = (
    "reads.clock",
    "reads.environment",
    "exits",
    "sleep",
    "stdout",
    "tasks.threads",
)
# A module, and the hook that is installed once the agent has imported it.
_ON_IMPORT = (
    ("http.client", "http.stdlib"),
    ("httpx", "http.httpx"),
    ("httpx2", "http.httpx"),
    ("urllib3.connectionpool", "http.urllib3"),
    ("random", "reads.randomness"),
    ("tempfile", "reads.temporary_names"),
    ("uuid", "reads.uuids"),
    ("socket", "unhooked"),
    ("asyncio", "tasks.asyncio"),
    ("uvloop", "tasks.asyncio:install_uvloop"),
    ("concurrent.futures", "tasks.futures"),
    ("concurrent.futures.thread", "tasks.futures:install_threads"),
    ("langchain_core.tools.base", "frameworks.langchain"),
)


def install(root: Path, tools: list[str], entries: list[str]) -> None:
    """`tools` and `entries` are `MODULE:FUNCTION` names, which stand in for the decorators."""
    with scopes.entered(scopes.MUTED):
        for hook in _ALWAYS:
            _install(hook, hook)
        _install("reads.files", "files", root)
        for module, hook in _ON_IMPORT:
            imports.after(module, partial(_install, hook, module))
        named.install(tools, entries)
        patching.rebind_imported_names()


def _install(hook: str, name: str, *arguments: object) -> None:
    module, _, function = hook.partition(":")
    try:
        with scopes.entered(scopes.MUTED):
            getattr(import_module(f"{__name__}.{module}"), function or "install")(*arguments)
    except Exception as error:
        boundary.active().warn(f"the hook for {name} does not fit the installed version, so it is left out: {error!r}")
