"""What can be known from outside about the program that a command runs: its files, and the variables that it reads."""

import mmap
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from otel_agent_replay._agent.hooks.reads.environment import describes_machine, matters_to_libraries
from otel_agent_replay.fingerprints import commands, file_roles, languages, sources
from otel_agent_replay.project import paths, versions

# The name under which a run's packages hold the digest of its binary.
BINARY = "program"
_MAX_SOURCES = 2000
_MAGIC_NUMBERS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
# A binary holds many words by chance.
_MIN_NAME_LENGTH = 4
_SHELL_VARIABLES = frozenset("DISPLAY EDITOR HOSTNAME LOGNAME MAIL PAGER SHLVL USER VISUAL".split())


def is_binary(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(4) in _MAGIC_NUMBERS and os.access(path, os.X_OK)
    return False


def source_files(command: list[str], root: Path) -> list[str]:
    """Return the project's files that the command names or runs, and those that it may have been built from."""
    tracked, named = versions.tracked_files(root), {paths.relative(word, root) for word in command}

    def is_source(name: str) -> bool:
        if os.path.isabs(name) or not os.path.isfile(root / name):
            return False
        is_code = commands.is_code(root / name) or name.endswith(".jar") or is_binary(str(root / name))
        return is_code or name in tracked or (name in named and file_roles.is_named_as_prompt_or_settings(name))

    arguments = {"command": command, "folder": paths.relative(".", root)}
    found = commands.named_files(arguments, root, is_source, languages.SourcesByLanguage(root, lambda: tracked))
    return sorted(found, key=lambda name: name not in named)[:_MAX_SOURCES]


def binary_digest(command: list[str], root: Path, *, has_sources: bool) -> dict[str, str]:
    """Return the digest of the command's binary, unless that is an interpreter or a compiler for the sources."""
    path = shutil.which(command[0]) or ""
    is_installed = os.path.isabs(paths.relative(path, root))
    if not is_binary(path) or (is_installed and (has_sources or os.path.basename(path) in ("bash", "env", "sh"))):
        return {}
    return {BINARY: sources.digest_file(Path(path))}


def variables_read(environment: Mapping[str, str], files: list[str]) -> set[str]:
    """Return the variables that configure an SDK, and those whose names are in one of the program's files."""
    candidates = {name for name, value in environment.items() if not describes_machine(name, value)}
    candidates -= {name for name in candidates if name.lower().endswith("_proxy") or name in _SHELL_VARIABLES}
    read = set(filter(matters_to_libraries, candidates))
    sought = {name for name in candidates - read if len(name) >= _MIN_NAME_LENGTH}
    for path in files:
        with (
            suppress(OSError, ValueError),
            open(path, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            read |= {name for name in sought - read if content.find(os.fsencode(name)) >= 0}
    return read
