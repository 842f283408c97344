"""Chooses the sandbox for a replay. The guard inside the agent is in force whichever it is."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Literal, get_args

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.runner.isolation import bubblewrap, landlock, probe, seatbelt
from otel_agent_replay.runner.isolation.sandbox import Sandbox, Unavailable

__all__ = ["IsolationChoice", "NoIsolation", "Sandbox", "Unavailable", "choose", "read_only", "survey"]

IsolationChoice = Literal["auto", "kernel", "guard"]
# Makes a sandbox from the replay's directory and the directories to overlay.
_Mechanism = Callable[[Path, list[str]], Sandbox]

_GUARD_STAYS_OPEN = "Native code that otr does not know can still reach the network and write files."
# What `auto` stands for, where there is no flag to give, as under pytest.
_VARIABLE = "OTR_ISOLATION"


class NoIsolation(OtrError):
    """No replay can start with the isolation that was asked for."""


def choose(choice: IsolationChoice, writable: list[Path], replay_directory: Path) -> Sandbox:
    """Return the best sandbox that passes the probe. `replay_directory` is empty, and only writes to it are real."""
    default = os.environ.get(_VARIABLE, "").strip().lower() or "auto"
    level = default if choice == "auto" else choice
    if level not in get_args(IsolationChoice):
        raise NoIsolation(f"{_VARIABLE} is {level!r}. Set it to auto, kernel or guard.")
    if level == "guard":
        return Sandbox("guard", "guard", _GUARD_STAYS_OPEN)
    problems = []
    for name, outcome in survey(writable, replay_directory):
        if isinstance(outcome, Sandbox):
            return outcome
        problems.append(f"{name}: {outcome}")
    raise NoIsolation(
        f"Kernel isolation is unavailable ({'; '.join(problems)}), so nothing was started. To replay a Python agent "
        "with the guard alone, under which native code can have real side effects, pass --isolation guard or set "
        f"{_VARIABLE}=guard. Any other agent needs bubblewrap or Landlock."
    )


def read_only(sandbox: Sandbox, replay_directory: Path) -> Sandbox:
    """Return the same sandbox with its overlays read-only, after probing it too."""
    stricter = replace(sandbox, prefix=sandbox.read_only_prefix, overlays=[])
    if sandbox.overlays:
        try:
            probe.check(stricter, replay_directory)
        except Unavailable as problem:
            raise NoIsolation(f"Kernel isolation is unavailable ({sandbox.mechanism}: {problem}).") from None
    return stricter


def survey(writable: list[Path], replay_directory: Path) -> Iterator[tuple[str, Sandbox | Unavailable]]:
    """Probe this system's mechanisms, best first, and yield each one's sandbox or the reason why it has none."""
    mechanisms: dict[str, list[_Mechanism]] = {"sandbox-exec": [seatbelt.sandbox]}
    overlays: list[str] = []
    if sys.platform == "linux":
        mechanisms = {"bubblewrap": [bubblewrap.sandbox, bubblewrap.unsupervised], "Landlock": [landlock.sandbox]}
        overlays = _overlay_directories([*writable, Path(tempfile.gettempdir())])
    for name, variants in mechanisms.items():
        for mechanism, directories in product(variants, [overlays, []] if overlays else [overlays]):
            if isinstance(outcome := _probe(mechanism, replay_directory, directories), Sandbox):
                break
        yield name, outcome


def _probe(mechanism: _Mechanism, replay_directory: Path, overlays: list[str]) -> Sandbox | Unavailable:
    try:
        sandbox = mechanism(replay_directory, overlays)
        probe.check(sandbox, replay_directory)
    except Unavailable as problem:
        return problem
    return sandbox


def _overlay_directories(directories: list[Path]) -> list[str]:
    """Return the outermost of the directories that have no mount beneath them, which an overlay would hide."""
    mount_table = Path("/proc/self/mounts").read_text(errors="surrogateescape").splitlines()
    mounts = [Path(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), line.split()[1])) for line in mount_table]
    resolved = {directory.resolve() for directory in directories}
    without_mounts = {directory for directory in resolved if not any(directory in mount.parents for mount in mounts)}
    return sorted(str(directory) for directory in without_mounts if not without_mounts & set(directory.parents))
