"""The signals that the agent sends by pid: to a command that it started, or to any other process."""

import os
from contextlib import suppress
from typing import Any

from otel_agent_replay._agent.hooks.calls import dispatch
from otel_agent_replay._agent.hooks.patching import is_called_by_agent, patch
from otel_agent_replay._agent.hooks.processes import naming


def install() -> None:
    @patch(os, "kill", "killpg", "getpgid")
    def signal_by_pid(original: Any, pid: int, *args: Any) -> Any:
        """Never signal a recorded pid in a replay, where it may belong to another process."""
        from otel_agent_replay._agent.hooks.processes.command import by_pid

        number = args[0] if args else 0
        if command := by_pid.get(abs(pid)):
            command.note_signal(number)
            return command.observe(original.__name__, lambda: original(pid, *args), None if args else pid)
        if not (number and is_called_by_agent()) or _is_related(abs(pid)):
            return original(pid, *args)
        words = ["kill", f"-{int(number)}", str(-pid if original.__name__ == "killpg" else pid)]
        dispatch(lambda: naming.describe_command(words, shell=False), lambda: original(pid, *args) or {})
        return None


def _is_related(pid: int) -> bool:
    """Return whether it is this process, its group, its parent or a child. A replay has its own, with other pids."""
    with suppress(OSError, AttributeError):
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    return pid in (0, os.getpid(), os.getpgrp(), os.getppid())
