"""The project's root. Paths are recorded relative to it, so that a run from a server replays in a checkout."""

import os
from pathlib import Path


def find_root(start: Path) -> Path:
    """The top of the git checkout, or else the folder itself."""
    return next((folder for folder in (start, *start.parents) if (folder / ".git").exists()), start)


def relative(path: str, root: Path) -> str:
    """A path inside the project, from its root. Any other stays absolute."""
    path, top = os.path.abspath(path), str(root).rstrip(os.sep)
    return "." if path == top else path.removeprefix(top + os.sep)


def portable(command: list[str], root: Path) -> list[str]:
    """A command whose absolute paths into the project are relative to the present folder instead."""
    inside = f"{root}{os.sep}"

    def word_from_here(word: str) -> str:
        return os.path.relpath(word) if word.startswith(inside) and os.path.exists(word) else word

    program, *arguments = command
    if (moved := word_from_here(program)) != program:
        program = os.path.join(".", moved)
    return [program, *map(word_from_here, arguments)]
