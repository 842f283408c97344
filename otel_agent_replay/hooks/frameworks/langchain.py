"""LangChain's tools, hooked beneath its validation and callbacks, which therefore run in a replay too."""

import inspect
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from otel_agent_replay.core.boundary import Call
from otel_agent_replay.hooks.calls import cross, cross_async
from otel_agent_replay.hooks.frameworks import tool_call
from otel_agent_replay.hooks.patching import patch

# What LangChain itself passes to a tool's body.
_PLUMBING = ("run_manager", "callbacks", "config")

_call_id: ContextVar[str | None] = ContextVar("otr_tool_call_id", default=None)
_hooked: set[Any] = set()


def _describe(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    declared = list(tool.args)
    given = {**dict(zip(declared, args, strict=False)), **kwargs}
    if len(args) > len(declared):
        given["args"] = list(args[len(declared) :])
    arguments = {name: value for name, value in given.items() if name in declared or name not in _PLUMBING}
    visible = tool._filter_injected_args(arguments) if hasattr(tool, "_filter_injected_args") else arguments
    takes_context = bool(arguments.keys() - visible.keys() - {"tool_call_id"})
    return tool_call(
        tool.name, visible, call_id=_call_id.get(), description=tool.description, takes_context=takes_context
    )


def _run(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    return cross(lambda: _describe(tool, args, kwargs), lambda: original(tool, *args, **kwargs))


async def _arun(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    return await cross_async(lambda: _describe(tool, args, kwargs), lambda: original(tool, *args, **kwargs))


def install(tools: ModuleType) -> None:
    def hook_class(cls: type) -> None:
        """Each subclass has a body of its own. The base's `_arun` only calls `_run`, and is known by identity."""
        for name, hook in (("_run", _run), ("_arun", _arun)):
            owner = next(base for base in cls.__mro__ if name in vars(base))
            if owner is not tools.BaseTool and (owner, name) not in _hooked and inspect.isfunction(vars(owner)[name]):
                _hooked.add((owner, name))
                patch(owner, name)(hook)

    @patch(tools.BaseTool, "run")
    def run(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        hook_class(type(self))
        token = _call_id.set(kwargs.get("tool_call_id"))
        try:
            return original(self, *args, **kwargs)
        finally:
            _call_id.reset(token)

    @patch(tools.BaseTool, "arun")
    async def arun(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        hook_class(type(self))
        _call_id.set(kwargs.get("tool_call_id"))
        return await original(self, *args, **kwargs)
