"""Agent frameworks, each hooked where it calls a tool, so that no decorator is needed."""

from typing import Any

from otel_agent_replay.core.boundary import Call
from otel_agent_replay.hooks.functions import RERUN

ON_IMPORT = (("langchain_core.tools.base", "langchain"),)


def tool_call(
    name: str,
    arguments: Any,
    *,
    call_id: str | None = None,
    description: str | None = None,
    takes_context: bool = False,
) -> Call:
    """A tool that takes the framework's context may change it, so its body runs in a replay."""
    attributes = {"gen_ai.tool.call.id": call_id, "gen_ai.tool.description": description}
    known = {key: str(value) for key, value in attributes.items() if value}
    return Call("tool", name, arguments, attributes=known, rerun=takes_context or name in RERUN)
