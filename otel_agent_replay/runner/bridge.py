"""Starts the bridge for a command that is not Python."""

import select
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from otel_agent_replay._agent.recorder import faults
from otel_agent_replay._agent.recorder.recording import Recording
from otel_agent_replay.bridge import variables

# -P keeps the agent's directory off the bridge's import path.
_COMMAND = [sys.executable, "-P", "-m", "otel_agent_replay.bridge"]


def replay_command(command: list[str]) -> list[str]:
    return [*_COMMAND, "replay", *command]


@contextmanager
def recording_into(recording: Recording, environment: dict[str, str]) -> Iterator[dict[str, str]]:
    """Yield the command's environment. The bridge starts at the first connection, which need not wait for it."""
    with tempfile.TemporaryDirectory(prefix="otr-") as directory, socket.socket(socket.AF_UNIX) as listener:
        address = str(Path(directory, "bridge"))
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        about = recording.spool.about
        run = about["run"]
        settings: dict[str, object] = {
            "socket": address,
            "root": about["root"],
            "trace_id": run["trace"],
            "is_replay": False,
        }
        settings |= {"packages": about["settings"]["packages"], "stopwatches": "all"}
        ended, end = socket.socketpair()
        supervisor = threading.Thread(target=_supervise, args=(recording, listener, ended), daemon=True)
        supervisor.start()
        try:
            yield variables.for_agent(environment, settings)
        finally:
            end.close()
            supervisor.join()


def _supervise(recording: Recording, listener: socket.socket, ended: socket.socket) -> None:
    """Run the bridge once it is needed, until it has written all that the command sent."""
    with ended:
        if listener not in select.select([listener, ended], [], [])[0]:
            return
        try:
            bridge = subprocess.Popen(
                [*_COMMAND, "record", str(recording.spool.directory), str(listener.fileno())],
                stdin=ended.fileno(),
                stdout=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # It must outlive the agent, also at Ctrl-C.
            )
            assert bridge.stdout is not None
            with bridge.stdout:
                has_finished = bool(bridge.stdout.read())
        except OSError:
            has_finished = False
        finally:
            listener.close()  # So that the agent finds the bridge gone, and carries on without it.
    if not has_finished:
        faults.warn("the bridge ended early, so part of this run was not recorded.")
        recording.spool.mark_gap()
