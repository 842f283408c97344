"""Chooses and validates the command that a replay starts, and its working directory."""

import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.project import paths
from otel_agent_replay.project.interpreters import (
    interpreter_arguments,
    is_interpreter,
    is_python_script,
    unhookable_flags,
)

if TYPE_CHECKING:
    from otel_agent_replay.model.run import Entry

NOT_FOUND_REMEDY = "Run this from the agent's project, or give the command to start after `--`."


@dataclass(slots=True)
class Launch:
    """A command to start, its working directory, and the root of its project."""

    command: list[str]
    directory: Path
    root: Path
    # The bridge holds the player, and starts the command.
    is_bridged: bool = False
    # The user's checkout, if `root` is a temporary copy of the project.
    checkout: Path | None = None

    @property
    def is_python(self) -> bool:
        """Whether the program is Python, so that the guard is in force from its start."""
        return is_python(self.command[0], self.directory)

    @property
    def program(self) -> list[str]:
        """The command without the arguments that the agent's code gets."""
        if not is_interpreter(self.command[0]):
            return self.command[:1]
        # The shortest prefix that names the same script or module.
        prefixes = (self.command[:length] for length in range(1, len(self.command) + 1))
        arguments = interpreter_arguments(self.command)
        return next(prefix for prefix in prefixes if interpreter_arguments(prefix) == arguments)

    @property
    def module(self) -> str | None:
        """The module that `python -m` runs, if the command has that form."""
        _, option, target = interpreter_arguments(self.command)
        return target if option == "-m" and is_interpreter(self.command[0]) else None


def _locate(program: str, directory: Path) -> str | None:
    return shutil.which(directory / program if os.sep in program else program)


def is_python(program: str, directory: Path) -> bool:
    """Return whether the program is an interpreter, or a script that one runs."""
    return is_interpreter(program) or is_python_script(_locate(program, directory) or "")


def is_node(program: str) -> bool:
    """Return whether the program is Node, or one of the usual launchers of a Node program."""
    return os.path.basename(program) in ("node", "nodejs", "npm", "npx", "pnpm", "tsx", "yarn")


def refuse_unhookable(command: list[str]) -> None:
    """Raise `OtrError` if the command has a flag with which Python would not load the hooks."""
    if is_interpreter(command[0]) and (unhookable := unhookable_flags(command)):
        raise OtrError(f"With -{unhookable[0]}, Python does not load otr's hooks. Leave that flag out.")


def choose(entry: "Entry", user_command: list[str], working_directory: Path, script_directory: Path | None) -> Launch:
    """Return the user's command, or else the recorded one, in the first of the two directories that has its code."""
    if user_command:
        return _validated(Launch(list(user_command), working_directory, _project_root(working_directory, entry.folder)))
    first_error = None
    for candidate in filter(None, (working_directory, script_directory)):
        root = _project_root(candidate, entry.folder)
        directory = root / entry.folder if (root / entry.folder).is_dir() else candidate
        # A wrapper such as `uv run` or a shell script would run unguarded, so the Python that it started is preferred.
        is_wrapped = entry.python_command and not is_python(entry.command[0], directory)
        program, *arguments = entry.python_command if is_wrapped else entry.command
        if _locate(program, directory) is None:
            name = os.path.basename(program)
            search_path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
            program = sys.executable if is_interpreter(name) else shutil.which(name, path=search_path) or program
        try:
            return _validated(Launch([program, *arguments], directory, root))
        except OtrError as error:
            first_error = first_error or error
    assert first_error is not None
    raise first_error


def _project_root(directory: Path, recorded_directory: str) -> Path:
    """Return the project's root. In a copy without `.git`, it is found from the recorded directory's name."""
    root = paths.find_root(directory)
    parts = Path(recorded_directory).parts
    if parts and not (root / recorded_directory).is_dir() and directory.parts[-len(parts) :] == parts:
        return directory.parents[len(parts) - 1]
    return root


def _validated(launch: Launch) -> Launch:
    command = launch.command
    if _locate(command[0], launch.directory) is None:
        if is_node(command[0]):
            raise OtrError(f"The command {command[0]} was not found. Install Node 22.15 or later, and put it on PATH.")
        raise OtrError(f"The command {command[0]} was not found. {NOT_FOUND_REMEDY}")
    refuse_unhookable(command)
    if is_interpreter(command[0]):
        _, option, target = interpreter_arguments(command)
        if not option and target == "-":
            raise OtrError(f"`{shlex.join(command)}` read its code from stdin. Give a script to start after `--`.")
        if not option and not (launch.directory / target).exists():
            raise OtrError(f"The agent's code, {target}, is not in {launch.directory}. {NOT_FOUND_REMEDY}")
    return launch
