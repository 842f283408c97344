"""The `kernel` level of isolation, by bubblewrap. The guard inside the agent is in force either way."""

import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from otel_agent_replay.core.errors import OtrError

Wanted = Literal["auto", "kernel", "guard"]

_NAMESPACES = ("--unshare-net", "--unshare-pid", "--unshare-ipc", "--die-with-parent")
_GUARD_ALONE = "Code written in C can still reach the network and write files."
_SOCKETS_ELSEWHERE = (
    "Code written in C can still reach Unix sockets outside /run, the project and the temporary folder."
)
_NO_OVERLAY = (
    "This bubblewrap cannot make overlays (0.11 can). Python's writes go to scratch copies, and those of C code "
    "fail. Code written in C can still reach Unix sockets outside /run."
)


@dataclass(slots=True)
class Isolation:
    level: Literal["kernel", "guard"]
    stays_open: str
    prefix: list[str] = field(default_factory=list)
    overlays: list[str] = field(default_factory=list)
    why_not_kernel: str = ""


def choose(wanted: Wanted, writable: list[Path], exchange: Path) -> Isolation:
    """`exchange` is the one folder whose writes are real."""
    if wanted == "guard":
        return Isolation("guard", _GUARD_ALONE)
    problem = "bubblewrap (bwrap) is not on PATH"
    if program := shutil.which("bwrap"):
        for overlays in (_overlays([*writable, Path(tempfile.gettempdir())]), []):
            prefix = _bubblewrap(program, overlays, exchange)
            trial = subprocess.run([*prefix, "true"], capture_output=True, text=True, stdin=subprocess.DEVNULL)
            if trial.returncode == 0:
                return Isolation("kernel", _SOCKETS_ELSEWHERE if overlays else _NO_OVERLAY, prefix, overlays)
            problem = f"bubblewrap does not work here ({trial.stderr.strip()})"
    if wanted == "kernel":
        raise OtrError(f"Kernel isolation cannot be had: {problem}. Install bubblewrap, or use --isolation guard.")
    return Isolation("guard", _GUARD_ALONE, why_not_kernel=problem)


def _overlays(folders: list[Path]) -> list[str]:
    """The outermost of these folders. An overlay would hide a mount beneath it, so such a folder gets none."""
    table = Path("/proc/self/mounts").read_text(errors="surrogateescape").splitlines()
    mounts = [Path(re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), line.split()[1])) for line in table]
    real = {folder.resolve() for folder in folders}
    plain = {folder for folder in real if not any(folder in mount.parents for mount in mounts)}
    return sorted(str(folder) for folder in plain if not plain & set(folder.parents))


def _bubblewrap(program: str, overlays: list[str], exchange: Path) -> list[str]:
    words = [program, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", *_NAMESPACES]
    if os.path.isdir("/run"):
        words += ["--tmpfs", "/run"]
    for folder in overlays:
        words += ["--overlay-src", folder, "--tmp-overlay", folder]
    return [*words, "--bind", str(exchange), str(exchange)]
