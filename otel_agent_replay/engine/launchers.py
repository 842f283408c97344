"""Launchers: programs that call no model or tool, and start a command that may be the agent.

A replay skips that command, so a pass would vouch for code that never ran.
"""

from typing import Any

from otel_agent_replay.model.run import AGENT_KINDS, Step
from otel_agent_replay.providers import wire


def is_agents_work(kind: str, body: bytes) -> bool:
    return kind in AGENT_KINDS or wire.names_model(body)


def may_start_agent(kind: str, step_input: Any) -> bool:
    if kind != "process" or not isinstance(step_input, dict) or "command" not in step_input or "use" in step_input:
        return False
    from otel_agent_replay.fingerprints import commands  # Most agents never need it.

    return not commands.only_runs_utilities(step_input)


def reads_output(step: Step) -> bool:
    """Return whether the program takes a command's stdout as data in this step."""
    uses = [step.function.input, *(step.function.items or ())] if step.kind == "process" else []
    return any(isinstance(use, dict) and ("stdout" in use or use.get("use") == "read stdout") for use in uses)


def describe(command: str) -> str:
    return (
        f"it calls no model or tool itself, and starts `{command}`, which a replay skips. "
        "If that is the agent, give `otr run` that command"
    )
