"""Kernel isolation by Landlock and seccomp, which need no program and no privilege. See `runner.supervisor`."""

import os
import sys
from pathlib import Path

from otel_agent_replay.runner.isolation.sandbox import Sandbox, Unavailable
from otel_agent_replay.runner.supervisor import landlock, seccomp

_SUPERVISOR_CODE = """import sys
sys.path.append(sys.argv[1])
from otel_agent_replay.runner.supervisor.main import main
main(sys.argv[2:])"""
_STAYS_OPEN = "Other programs on this machine can connect to the replay's loopback ports."
_WITHOUT_OVERLAYS = " Native code's writes fail, as there are no overlays."


def sandbox(replay_directory: Path, overlays: list[str]) -> Sandbox:
    if not can_supervise():
        raise Unavailable(f"it needs a 64-bit Python on {' or '.join(seccomp.ARCHITECTURES)}")
    try:
        abi = landlock.abi_version()
    except OSError:
        raise Unavailable("this kernel lacks it, or has it switched off") from None
    read_only = prefix(abi, replay_directory)
    stays_open = _STAYS_OPEN if overlays else _STAYS_OPEN + _WITHOUT_OVERLAYS
    with_overlays = [*read_only, *overlays]
    return Sandbox(
        "kernel",
        "Landlock",
        stays_open,
        with_overlays,
        overlays,
        read_only,
        ends_processes=True,
        is_supervised=True,
        sees_native_code=True,
    )


def can_supervise() -> bool:
    return os.uname().machine in seccomp.ARCHITECTURES and sys.maxsize > 2**32


def prefix(abi: int, replay_directory: Path) -> list[str]:
    """Return the supervisor's command. With -I and -S it loads neither the agent's modules nor our hooks."""
    installed_in = Path(__file__).parents[3]
    return [sys.executable, "-I", "-S", "-c", _SUPERVISOR_CODE, str(installed_in), str(abi), str(replay_directory)]
