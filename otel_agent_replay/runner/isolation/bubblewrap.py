"""Kernel isolation by namespaces, which bubblewrap sets up."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from otel_agent_replay.runner.isolation import landlock
from otel_agent_replay.runner.isolation.sandbox import Sandbox, Unavailable
from otel_agent_replay.runner.supervisor import IN_BUBBLEWRAP

_NAMESPACES = ("--unshare-net", "--unshare-pid", "--unshare-ipc", "--die-with-parent")
_STAYS_OPEN = "The agent can read whatever you can."
_UNSUPERVISED = "Native code can reach Unix sockets outside /run, and what it attempts is not reported."
_WITHOUT_OVERLAYS = " Native code's writes fail, as there are no overlays."


def sandbox(replay_directory: Path, overlays: list[str]) -> Sandbox:
    """Return the sandbox with the supervisor inside. Namespaces block native code, but do not say what it tried."""
    if not landlock.can_supervise():
        raise Unavailable("the supervisor does not run on this architecture")
    plain, supervisor = unsupervised(replay_directory, overlays), landlock.prefix(IN_BUBBLEWRAP, replay_directory)
    return replace(
        plain,
        stays_open=plain.stays_open.replace(_UNSUPERVISED, _STAYS_OPEN),
        prefix=[*plain.prefix, *supervisor, *overlays],
        read_only_prefix=[*plain.read_only_prefix, *supervisor],
        sees_native_code=True,
    )


def unsupervised(replay_directory: Path, overlays: list[str]) -> Sandbox:
    if (program := shutil.which("bwrap")) is None:
        raise Unavailable("bwrap is not on PATH")
    prefix = [program, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", *_NAMESPACES]
    if os.path.isdir("/run"):
        prefix += ["--tmpfs", "/run"]
    for directory in overlays:
        prefix += ["--overlay-src", directory, "--tmp-overlay", directory]
    prefix += ["--bind", str(replay_directory), str(replay_directory)]
    read_only = [*prefix, *(word for directory in overlays for word in ("--remount-ro", directory))]
    stays_open = _UNSUPERVISED if overlays else _UNSUPERVISED + _WITHOUT_OVERLAYS
    return Sandbox("kernel", "bubblewrap", stays_open, prefix, overlays, read_only, ends_processes=True)
