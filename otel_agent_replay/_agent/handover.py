"""What a process passes to a Python that continues its run: a command that it starts, or the program that it execs."""

import json
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from otel_agent_replay.model.scope import Scope

VARIABLE = "OTR_HANDOVER"
# What a command that is not Python needs to reach the bridge, as JSON.
BRIDGE_VARIABLE = "OTR_BRIDGE"
SITE_DIRECTORY = os.path.join(os.path.dirname(__file__), "startup", "site")
# With these, and `SITE_DIRECTORY` on its path, a Python joins a recording or a replay.
_JOINING_VARIABLES = ("OTR_SPOOL", "OTR_FIRST_PROCESS", "OTR_REPLAY")


class Handover(NamedTuple):
    # The new process's scope.
    run_id: str = ""
    trace_id: str = ""
    step: str = ""
    step_index: int = 0
    task: str = ""
    correlation: Mapping[str, str] = {}
    # It is the command of a `process` step, not the run's own process.
    is_command: bool = False
    # What the parent supplies is no external input, since a replay runs the parent too.
    is_stdin_from_parent: bool = False
    variables_from_parent: tuple[str, ...] = ()
    # What it prints goes to its parent or to a file, and not to the run's stdout.
    is_stdout_captured: bool = False
    # A shell or a launcher is between it and its parent. A replay runs neither, since it cannot check what they do.
    is_wrapped: bool = False
    # When the run's first process started.
    started_ns: int = time.time_ns()
    # In a replay, how far the program before an exec got in the recorded order.
    turns_passed: int = 0


# What this process was given.
received = Handover()
_joining: dict[str, str] = {}


def receive() -> bool:
    """Take this process's handover from the environment, and return whether there was one."""
    global received
    if text := os.environ.pop(VARIABLE, None):
        received = Handover(*json.loads(text))
    return bool(text)


def enter(process: Scope) -> None:
    """Move this process's scope to where its handover says."""
    _joining.update({name: os.environ[name] for name in _JOINING_VARIABLES if name in os.environ})
    if not received.task:
        return
    process.step, process.step_index, process.task = received.step, received.step_index, received.task
    process.correlation = dict(received.correlation)
    run = process.run
    run.id, run.trace_id, run.trace_id_fixed = received.run_id, received.trace_id, True
    if received.is_command:
        run.is_process = run.is_agent_run = False


def environment(variables: Mapping[Any, Any], scope: Scope, base: Handover) -> dict[str, str]:
    """Return `variables` with those that make a Python continue in `scope`."""
    passed = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
    if seed := os.environ.get("PYTHONHASHSEED"):
        passed.setdefault("PYTHONHASHSEED", seed)
    if replay_directory():  # Its start-up code runs before its guard.
        passed["PYTHONDONTWRITEBYTECODE"] = "1"
    path = [entry for entry in passed.get("PYTHONPATH", "").split(os.pathsep) if entry and entry != SITE_DIRECTORY]
    position = scope.run.id, scope.run.trace_id, scope.step, scope.step_index, scope.task, scope.correlation
    handover = json.dumps([*position, *base[len(position) :]])
    return passed | _joining | {"PYTHONPATH": os.pathsep.join([SITE_DIRECTORY, *path]), VARIABLE: handover}


def replay_directory() -> str | None:
    return _joining.get("OTR_REPLAY")


def is_proxied() -> bool:
    """Return whether this process is a tool of an agent that the proxy is recording."""
    proxy = json.loads(os.environ.get(BRIDGE_VARIABLE) or "{}").get("proxy")
    return bool(proxy) and os.path.exists(proxy["marker"])


def leave_bridge() -> None:
    """Undo all that leads to the bridge. A Python that a wrapper starts records itself, and its commands."""
    if not (text := os.environ.pop(BRIDGE_VARIABLE, None)):
        return
    settings = json.loads(text)
    for name, (ours, users) in settings["restore"].items():
        if users is None and os.environ.get(name) == ours:
            del os.environ[name]
        elif name in os.environ:
            os.environ[name] = os.environ[name].replace(ours, users or "")
    if proxy := settings.get("proxy"):
        _leave_proxy(proxy["addresses"], *proxy["stdout"])


def _leave_proxy(real_addresses: dict[str, str], relayed: list[int], shown: list[int]) -> None:
    for stand_in, real in real_addresses.items():  # A wrapper may have copied one.
        os.environ.update(
            {name: value.replace(stand_in, real) for name, value in os.environ.items() if stand_in in value}
        )
        for words in (sys.argv, sys.orig_argv):
            words[:] = [word.replace(stand_in, real) for word in words]
    # Where stdout and stderr share a file, the relay could change their order. A one-liner is a shell agent's helper.
    with suppress(OSError):
        files = [[status.st_dev, status.st_ino] for status in map(os.fstat, (1, 2))]
        if files == [relayed, shown] and sys.argv[:1] != ["-c"]:
            os.dup2(2, 1)
