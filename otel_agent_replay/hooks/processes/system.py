"""`os.system`."""

import os
from pathlib import Path
from typing import Any

from otel_agent_replay.hooks.patching import patch
from otel_agent_replay.hooks.processes import naming


def install(root: Path) -> None:
    naming.set_root(root)

    @patch(os, "system")
    def system(original: Any, command: Any) -> Any:
        from otel_agent_replay.hooks.processes.launch import INHERITED, Launch

        launch = Launch.begin(lambda: naming.call_of([command], shell=True), None, INHERITED, INHERITED, INHERITED)
        if launch is None:
            return original(command)
        statuses = []

        def perform(_: Any) -> int:
            line = os.fsdecode(command)
            if launch.stdout != INHERITED:
                os.set_inheritable(launch.stdout, True)
                line = f"exec >/dev/fd/{launch.stdout}{'' if launch.stderr == INHERITED else ' 2>&1'}; {line}"
            statuses.append(original(line))
            return 0

        return launch.ended(launch.start(perform).use("wait", lambda: launch.ending(statuses[0])))
