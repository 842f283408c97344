"""What `otr doctor` says of Node: whether the preload works on it, and which installed clients it cannot record."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from otel_agent_replay.bridge import packages
from otel_agent_replay.runner.doctor import Diagnosis

_BUILT_IN = "fetch, undici, http, served requests, commands, stdin, files, clock, timers, random and environment"
# These speak other protocols than HTTP/1.
_UNHOOKED_CLIENTS = """
    @grpc/grpc-js @prisma/client amqplib better-sqlite3 ioredis kafkajs mongodb mqtt mysql mysql2 nats nodemailer pg
    postgres redis sqlite3 tedious ws
""".split()


def examine(directory: Path) -> list[Diagnosis]:
    if (node := shutil.which("node")) is None:
        has_project = (directory / "package.json").exists()
        return [Diagnosis("not captured", False, "Node", "node is not on PATH")] if has_project else []
    with tempfile.TemporaryDirectory(prefix="otr-") as store:
        otr = [sys.executable, "-m", "otel_agent_replay", "run", "--store", store, "--endpoint", " ", "--"]
        command = [*otr, node, "-p", "process.versions.node"]
        probe = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    name = f"Node {probe.stdout.strip()}".strip()
    if probe.returncode or "otr: warning: " in probe.stderr:
        problem = probe.stderr.partition("otr: warning: ")[2] or probe.stderr.strip() or "it does not start"
        return [Diagnosis("not captured", False, name, problem.splitlines()[0].rpartition("recorded: ")[2])]
    advice = "a replay blocks it; use it only inside tools"
    unhooked = sorted(packages.installed(directory).keys() & _UNHOOKED_CLIENTS)
    return [
        Diagnosis("captured", True, name, _BUILT_IN),
        *(Diagnosis("not captured", False, f"{client} (npm)", advice) for client in unhooked),
    ]
