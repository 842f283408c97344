"""The project's root. Paths are recorded relative to it, so that a run from a server replays in a checkout."""

import os
import re
from pathlib import Path

_HOUSEKEEPING = (
    r"(?i)(?<![a-z])(py)?caches?(?![a-z])|\.(log(\.[\d-]+)?|lock|pid|pipe|pyc|sock)$"
    r"|(^|/)(logs|(site|dist)-packages|\.git|\.otr)(/|$)|(^|/)\.coverage"
)


def find_root(start: Path) -> Path:
    """Return the top of the git checkout, or else `start` itself."""
    return next((directory for directory in (start, *start.parents) if (directory / ".git").exists()), start)


def relative(path: str, root: Path) -> str:
    """Return a path inside the project relative to `root`, and any other as an absolute path."""
    path, top = os.path.abspath(path), str(root).rstrip(os.sep)
    return "." if path == top else path.removeprefix(top + os.sep)


def is_housekeeping(name: str) -> bool:
    """Return whether a path that a library writes, as `relative` gives it, is that of a cache, log, lock or socket."""
    return re.search(_HOUSEKEEPING, name) is not None


def is_user_state(name: str) -> bool:
    """Return whether a path is outside the project and hidden, like `~/.config`, where libraries keep their state."""
    return os.path.isabs(name) and "/." in name


def is_private(name: str) -> bool:
    """Return whether a path is a library's own business, as far as its name can tell."""
    return is_housekeeping(name) or is_user_state(name)


def portable(command: list[str], root: Path) -> list[str]:
    """Return the command with its absolute paths into the project made relative to the working directory."""
    prefix = f"{root}{os.sep}"

    def relativize(word: str) -> str:
        return os.path.relpath(word) if word.startswith(prefix) and os.path.exists(word) else word

    program, *arguments = command
    if (moved := relativize(program)) != program:
        program = os.path.join(".", moved)
    return [program, *map(relativize, arguments)]
