"""Describes a command for the recording, without credentials or machine-specific paths."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from otel_agent_replay._agent import boundary, handover
from otel_agent_replay._agent.hooks.reads import environment as own_environment
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.run import INHERITED
from otel_agent_replay.project import interpreters, paths
from otel_agent_replay.redact import credentials, secrets

# Commands that these modules start are not steps.
# The standard library runs `uname` and `ldconfig` to learn about the machine.
MACHINE_PROBES = ("platform", "ctypes.util", "uuid")
IMPORTING = ("importlib._bootstrap", "_frozen_importlib")
# A development server runs the same program again, and that child is the agent.
RELOADERS = ("werkzeug._reloader", "django.utils.autoreload")
_MAX_NAME_LENGTH = 120
_PLAIN_LINE = r"""(?:[\w ./:,=@+-]|'[^']*'|"[^"$`\\]*")+"""
_root = Path("/")


def starting_module() -> str:
    """Return the name of the module that is starting a command."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module: str = frame.f_globals.get("__name__") or ""
        if module.partition(".")[0] not in ("otel_agent_replay", "os", "subprocess"):
            return module
        frame = frame.f_back
    return ""


def set_root(root: Path) -> None:
    global _root
    _root = root


def portable(text: str) -> str:
    text = text.replace(sys.executable, "python") if sys.executable else text
    return text if _root == _root.parent else re.sub(rf"(?<![\w./-]){re.escape(str(_root))}(?![\w.-])", ".", text)


def words(command: Iterable[Any]) -> list[str]:
    return secrets.redact_command([portable(os.fsdecode(word)) for word in command])


def describe_command(command: Iterable[Any], *, shell: bool, cwd: Any = None, executable: Any = None) -> Call:
    argv = words(command)
    line = " ".join(argv) if shell else shlex.join(argv)
    arguments: dict[str, Any] = {"command": line if shell and len(argv) == 1 else argv}
    if (directory := paths.relative(os.fsdecode(cwd or "."), _root)) != ".":
        arguments["folder"] = directory
    if executable is not None:
        arguments["executable"] = words([executable])[0]
    return Call("process", _shortened(line), arguments, obstacle="it does not start Python directly")


def describe_launch(command: Sequence[Any], environment: Any, *, shell: bool, cwd: Any, executable: Any) -> Call:
    """Like `describe_command`, but a command that goes straight to Python can run again in a replay."""
    call = describe_command(command, shell=shell, cwd=cwd, executable=executable)
    argv = list(map(os.fsdecode, command))
    if shell:  # Only a line that does nothing but start one program.
        argv = shlex.split(argv[0]) if executable is None and re.fullmatch(_PLAIN_LINE, argv[0]) else []
    if argv:
        program, directory = os.fsdecode(executable or argv[0]), os.fsdecode(cwd or ".")
        search_path = [""] if os.sep in program else os.get_exec_path(environment)
        candidates = (os.path.join(directory, entry, program) for entry in search_path)
        path = next((path for path in candidates if os.access(path, os.X_OK)), "")
        if interpreters.loads_hooks(path, argv):
            call.obstacle = ""
    return call


def _shortened(line: str) -> str:
    """Truncate a command line, but not within a word or a number, since half a secret would not be recognised."""
    if len(line) <= _MAX_NAME_LENGTH:
        return line
    return re.sub(r"[\s\d()+-]*\s\S*$|^\S*$", "", line[:_MAX_NAME_LENGTH]) + " ..."


def variables(environment: Mapping[Any, Any] | None) -> dict[str, str | None]:
    passed = {os.fsdecode(name): os.fsdecode(value) for name, value in (environment or {}).items()}
    return {name: credentials.redact_variable(name, portable(value), secrets.redact) for name, value in passed.items()}


def own_variables(environment: Mapping[Any, Any] | None, own: Mapping[str, str] = os.environ) -> dict[str, str | None]:
    """Return the variables that the agent has set for a command, directly or in its `own` environment."""
    passed = os.environ if environment is None else environment
    names = {*set_by_agent(environment, own), *own_environment.set_by_agent}
    return variables({name: value for name, value in passed.items() if os.fsdecode(name) in names} if names else None)


def withheld_variables(environment: Mapping[Any, Any] | None, own_names: Iterable[str] = ()) -> dict[str, None]:
    """Return the inherited variables that a command does not get. Only those of the recording's machine count."""
    inherited = own_environment.inherited_names(own_names)
    name = f"{INHERITED} {handover.received.task}".rstrip()
    recorded = boundary.active().read_env(name, scopes.process_scope(), ",".join(sorted(inherited))) or ""
    passed = set(map(os.fsdecode, os.environb if environment is None else environment))
    return {name: None for name in recorded.split(",") if name in inherited and name not in passed}


def set_by_agent(environment: Mapping[Any, Any] | None, own: Mapping[str, str] = os.environ) -> list[str]:
    """Return the names of the variables that were neither inherited nor merely extended, as PATH often is."""
    passed = ((os.fsdecode(name), os.fsdecode(value)) for name, value in (environment or {}).items())
    return [name for name, value in passed if not _is_inherited(name, value, own) and not _is_pid(name, value)]


def _is_pid(name: str, value: str) -> bool:
    return name.rpartition("_")[2] in ("PID", "PPID") and value.isdigit()


def _is_inherited(name: str, value: str, own: Mapping[str, str]) -> bool:
    inherited = own.get(name)
    if inherited is None or inherited not in value:  # In a replay, the agent may have read the recorded value.
        inherited = boundary.active().read_env(name, scopes.process_scope(), inherited)
    return inherited is not None and inherited in value
