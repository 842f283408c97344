"""The checks of `otr doctor`: finds out by trial what would be captured and isolated on this machine."""

import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from otel_agent_replay._agent import hooks
from otel_agent_replay._agent.hooks import native
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.project import paths, versions
from otel_agent_replay.runner import isolation
from otel_agent_replay.spool import reader

# Clients without a hook that are written in Python, so that the guard sees them connect.
_OTHER_CLIENTS = ("aiokafka", "asyncmy", "cassandra", "kafka", "paho", "pg8000", "pika", "websocket", "websockets")
# These reach the network only when they are given a URL.
_MOSTLY_LOCAL = {"polars", "pyarrow"}
_PROBE_CODE = """
import importlib, importlib.util, json, sys

def has(name):
    try:
        return importlib.util.find_spec(name) is not None
    except ImportError:
        return False

def loads(name):
    try:
        return bool(importlib.import_module(name))
    except Exception:
        return False

hooked, others = json.loads(sys.argv[1])
installed = {name: [loads(module) for module in modules] for name, modules in hooked.items() if has(name)}
print("\\n" + json.dumps([sys.version.split()[0], installed, list(filter(has, others))]))
"""


@dataclass(slots=True)
class Diagnosis:
    topic: str
    is_fine: bool
    name: str
    detail: str = ""


def examine(python: str, store_path: Path) -> list[Diagnosis]:
    return [*_check_libraries(python), *_check_isolation(), *_check_project(store_path)]


def _library_of(module: str) -> str:
    return ".".join(module.split(".")[: 2 if module.startswith("google.") else 1])


def _check_libraries(python: str) -> list[Diagnosis]:
    hooked: dict[str, list[str]] = {}
    for module in hooks.watched_modules():
        if (library := _library_of(module)) not in sys.stdlib_module_names:
            hooked.setdefault(library, []).append(module)
    unhooked_clients = sorted({*map(_library_of, native.CLIENTS), *_OTHER_CLIENTS} - hooked.keys() - _MOSTLY_LOCAL)
    with tempfile.TemporaryDirectory(prefix="otr-") as store:
        otr = [sys.executable, "-m", "otel_agent_replay", "run", "--store", store, "--endpoint", " ", "--"]
        command = [*otr, python, "-c", _PROBE_CODE, json.dumps([hooked, unhooked_clients])]
        probe = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if probe.returncode or "cannot be recorded" in probe.stderr:
        raise OtrError(f"{python} cannot be examined. {probe.stderr.strip().splitlines()[-1].removeprefix('otr: ')}")
    version, installed, unhooked = json.loads(probe.stdout.splitlines()[-1])
    lines = re.findall(r"^otr: warning: the hook for (.*)", probe.stderr, re.MULTILINE)
    hook_failures = {_library_of(line.split()[0]): line.partition(": ")[2] for line in lines}
    standard = "HTTP, sqlite3, commands, stdin, files, clock, random, uuid, environment, threads and processes"
    diagnoses = [Diagnosis("captured", True, f"Python {version}", standard)]
    for library, loaded in sorted(installed.items()):
        if hook_failures.get(library) or not any(loaded):
            problem = hook_failures.get(library) or "none of the modules that otr hooks can be imported"
            detail = f"its hook does not fit this version: {problem}"
            diagnoses.append(Diagnosis("not captured", False, library, detail))
        else:
            diagnoses.append(Diagnosis("captured", True, library))
    advice = "a replay blocks it; make the functions that use it tools"
    return diagnoses + [Diagnosis("not captured", False, library, advice) for library in unhooked]


def _check_isolation() -> list[Diagnosis]:
    with tempfile.TemporaryDirectory(prefix="otr-") as directory:
        outcomes = dict(isolation.survey([paths.find_root(Path.cwd())], Path(directory).resolve()))
    working = [outcome for outcome in outcomes.values() if isinstance(outcome, isolation.Sandbox)]
    diagnoses = [
        Diagnosis(
            "isolation", True, "guard", "for Python only: writes go to scratch copies; sockets and commands are refused"
        )
    ]
    for name, outcome in outcomes.items():
        if isinstance(outcome, isolation.Sandbox):
            writes = "are discarded" if outcome.overlays else "fail"
            diagnoses.append(Diagnosis("isolation", True, name, f"passes the probe; native code's writes {writes}"))
        else:
            diagnoses.append(Diagnosis("isolation", False, name, str(outcome)))
    if not working:
        return [
            *diagnoses,
            Diagnosis(
                "isolation",
                False,
                "kernel",
                "unavailable, so a replay needs --isolation guard, and only Python can be replayed",
            ),
        ]
    return [
        *diagnoses,
        Diagnosis("isolation", True, "kernel", f"by {working[0].mechanism}: no network and no lasting writes"),
        Diagnosis("isolation", False, "open", working[0].stays_open),
    ]


def _check_project(store_path: Path) -> list[Diagnosis]:
    commit = versions.checkout(paths.find_root(Path.cwd())).get("commit")
    git = "no commit is recorded, and every file but source code is replayed from the recording"
    if commit:
        git = f"at {commit[:12]}; tracked files are read afresh"
    waiting = [spool for spool in reader.waiting(store_path) if spool.about["endpoint"] and not spool.is_live()]
    store = str(store_path)
    if waiting:
        store += f": {len(waiting)} recordings wait for their endpoint; `otr forward` sends them"
    return [Diagnosis("project", bool(commit), "git", git), Diagnosis("project", not waiting, "store", store)]
