"""Starts the bridge for a command that is not Python."""

import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from otel_agent_replay._agent.recorder import faults, opened_files
from otel_agent_replay._agent.recorder.recording import Recording
from otel_agent_replay.bridge import variables
from otel_agent_replay.project import versions
from otel_agent_replay.project.settings import parse_function_name

if TYPE_CHECKING:
    from otel_agent_replay.runner.proxy import Proxy

# -P keeps the agent's directory off the bridge's import path.
_COMMAND = [sys.executable, "-P", "-m", "otel_agent_replay.bridge"]
# The agent's traffic goes through the proxy, so a bridge that holds one is started again if it dies.
_MAX_STARTS_WITH_PROXY = 5
# A socket's whole path may have about 100 bytes.
_MAX_SOCKET_DIRECTORY_BYTES = 80
_WAKE_SECONDS = 1.0


def replay_command(command: list[str]) -> list[str]:
    return [*_COMMAND, "replay", *command]


@contextmanager
def recording_into(
    recording: Recording, environment: dict[str, str], proxy: "Proxy | None" = None
) -> Iterator[dict[str, str]]:
    """Yield the command's environment. The bridge starts at the first connection, which need not wait for it."""
    with ExitStack() as resources:
        try:
            listener = _listen(resources)
        except OSError as error:
            faults.warn(f"the bridge cannot start, so only Python is recorded: {error.strerror or error}.")
            if proxy:
                resources.callback(proxy.command_ended)
            yield environment
            return
        about = recording.spool.about
        run = about["run"]
        settings: dict[str, object] = {
            "socket": listener.getsockname(),
            "root": about["root"],
            "trace_id": run["trace"],
            "is_replay": False,
        }
        settings |= {"packages": about["settings"]["packages"], "stopwatches": "all"}
        settings["tools"] = list(map(parse_function_name, about["settings"]["tools"]))
        settings["has_entries"] = bool(about["settings"]["entries"])
        if proxy:
            settings["proxy"] = proxy.for_hooks()
        ended, end = socket.socketpair()
        root = Path(about["root"])
        watch = opened_files.OpenedFiles(root, versions.tracked_files(root)).descriptor
        supervisor = threading.Thread(target=_supervise, args=(recording, listener, ended, proxy, watch), daemon=True)
        supervisor.start()
        try:
            yield variables.for_agent(environment, settings, proxy.variables() if proxy else {})
        finally:
            if proxy:
                proxy.command_ended()
            end.close()
            supervisor.join()
            if watch is not None:
                os.close(watch)


def _listen(resources: ExitStack) -> socket.socket:
    parent = None if len(tempfile.gettempdir().encode()) <= _MAX_SOCKET_DIRECTORY_BYTES else "/tmp"
    directory = resources.enter_context(
        tempfile.TemporaryDirectory(prefix="otr-", dir=parent, ignore_cleanup_errors=True)
    )
    address = str(Path(directory, "bridge"))
    return resources.enter_context(socket.create_server(address, family=socket.AF_UNIX, backlog=socket.SOMAXCONN))


def _supervise(
    recording: Recording, listener: socket.socket, ended: socket.socket, proxy: "Proxy | None", watch: int | None
) -> None:
    """Run the bridge once it is needed, until it has written all that the command sent."""
    listeners = [listener, *(proxy.listeners if proxy else ())]
    with ended:
        for _ in range(_MAX_STARTS_WITH_PROXY if proxy else 1):
            if select.select([*listeners, ended], [], [])[0] == [ended] or _run(
                recording, listener, ended, proxy, watch
            ):
                break
            faults.warn("the bridge ended early, so part of this run was not recorded.")
            recording.spool.mark_gap()
    for unserved in listeners:  # So that the agent finds the bridge gone, and does not wait for it.
        unserved.close()


def _run(
    recording: Recording, listener: socket.socket, ended: socket.socket, proxy: "Proxy | None", watch: int | None
) -> bool:
    """Return whether the bridge has finished its work. `watch` has the files that were opened before it started."""
    descriptors = [listener.fileno(), *(proxy.descriptors() if proxy else ())]
    try:
        bridge = subprocess.Popen(
            [*_COMMAND, "record", str(recording.spool.directory), *map(str, descriptors[:2])],
            stdin=ended.fileno(),
            stdout=subprocess.PIPE,
            pass_fds=descriptors if watch is None else [*descriptors, watch],
            env=None if watch is None else os.environ | {opened_files.VARIABLE: str(watch)},
            start_new_session=True,  # It must outlive the agent, also at Ctrl-C.
        )
    except OSError:
        return False
    assert bridge.stdout is not None
    with bridge.stdout:
        while not select.select([bridge.stdout], [], [], _WAKE_SECONDS)[0]:
            bridge.send_signal(signal.SIGCONT)  # If it has been stopped, we would wait for it for ever.
        return bool(bridge.stdout.read())
