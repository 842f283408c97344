"""Commands that the agent starts, each of which is a `process` step."""

import os
import shlex
from functools import partial
from pathlib import Path
from typing import Any

from otel_agent_replay._agent import handover
from otel_agent_replay._agent.hooks.calls import report_unsupported
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.processes import execs, naming, signals
from otel_agent_replay.model import callers


def install_system(root: Path) -> None:
    """Hook `os.system` and signals, and report the functions of `os` that start a command which is no step."""
    naming.set_root(root)
    execs.install()
    signals.install()

    @patch(os, "posix_spawn", "posix_spawnp", "spawnv", "spawnve", "spawnvp", "spawnvpe")
    def spawn(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if callers.caller()[0] is callers.Code.OWN:
            report_unsupported(f"os.{original.__name__}")
        return original(*args, **kwargs)

    @patch(os, "system")
    def system(original: Any, command: Any) -> Any:
        from otel_agent_replay._agent.hooks.processes.launch import INHERITED, Launch

        describe = partial(naming.describe_launch, [command], None, shell=True, cwd=None, executable=None)
        if (launch := Launch.begin(describe, None, INHERITED, INHERITED, INHERITED)) is None:
            return original(command)
        statuses = []

        def perform(environment: Any) -> int:
            line = os.fsdecode(command)
            if launch.stdout != INHERITED:
                # A daemon that inherited the descriptor would keep the agent's stdout open, so avoid that if possible.
                directory = os.path.realpath("/proc/self/fd") if os.access("/proc/self/fd", os.R_OK) else "/dev/fd"
                os.set_inheritable(launch.stdout, directory == "/dev/fd")
                merge_stderr = "" if launch.stderr == INHERITED else " 2>&1"
                line = f"exec >{directory}/{launch.stdout}{merge_stderr}; {line}"
            statuses.append(original(_exports(environment or {}) + line))
            return 0

        return launch.apply_exit(launch.start(perform).use("wait", lambda: launch.exit_fields(statuses[0])))


def _exports(environment: dict[str, str]) -> str:
    """Return the shell code that passes on a handover, since `os.system` takes no environment."""
    if handover.VARIABLE not in environment:
        return ""
    names = (name for name, value in environment.items() if os.environ.get(name) != value and name != handover.VARIABLE)
    return f"export {' '.join(f'{name}={shlex.quote(environment[name])}' for name in (handover.VARIABLE, *names))}; "
