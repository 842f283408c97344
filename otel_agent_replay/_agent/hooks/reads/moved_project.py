"""Sends file operations, imports and commands from the project's recorded directory to the checkout being replayed.

A recorded answer, such as the output of `git rev-parse --show-toplevel`, names the old directory. That may be gone, or
may hold other code than the checkout.
"""

import builtins
import io
import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from otel_agent_replay._agent.hooks import imports
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import scope as scopes

_WITH_ONE_PATH = "access chdir chmod chown listdir lstat mkdir open remove rmdir scandir stat truncate unlink utime"
_WITH_TWO_PATHS = "link rename replace symlink"
_OWN_PACKAGE = str(Path(__file__).parents[3])

_Move = Callable[[Any], Any]


def install(recorded_root: Path, root: Path) -> None:
    as_path, as_command = movers(recorded_root, root)
    if as_path is not _unchanged:
        _hook_files(as_path)
        _hook_imports(as_path)
        _hook_commands(as_command)


def redirect_imports(checkout: Path, copy: Path) -> None:
    """Import from a temporary copy of the project, although `pip install -e` or PYTHONPATH names the checkout."""
    move, _ = movers(checkout, copy)
    _hook_imports(move)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__") and hasattr(module, "MAPPING"):  # The import hook of setuptools.
            module.MAPPING.update(move(module.MAPPING))


def movers(recorded_root: Path, root: Path) -> tuple[_Move, _Move]:
    """Return the functions that put today's root into a path, and into a command or its environment."""
    # Otherwise a path that belongs to this machine, or to this checkout, would be taken for an old one.
    if recorded_root == recorded_root.parent or recorded_root.is_relative_to(root):
        return _unchanged, _unchanged
    # These are in use today, even if they lie in the old directory.
    home, temporary = os.path.expanduser("~"), os.environ.get("TMPDIR", "/tmp")
    in_use = str(root), _OWN_PACKAGE, home, temporary, sys.prefix, sys.base_prefix
    kept = [directory for directory in map(Path, in_use) if directory.is_relative_to(recorded_root)]
    old = "".join(f"(?!{re.escape(str(directory))}(?![\\w.-]))" for directory in kept) + re.escape(str(recorded_root))
    as_path = partial(_replaced, re.compile(rf"^{old}(?![^/])"), root)
    return as_path, partial(_replaced, re.compile(rf"(?<![\w./-]){old}(?![\w.-])"), root)


def _unchanged(value: Any) -> Any:
    return value


def _replaced(old_root: re.Pattern[str], root: Path, value: Any) -> Any:
    """Return a path, a command or its environment with today's root. It is `value` itself if nothing changes."""
    if type(value) in (list, tuple):
        return type(value)(_replaced(old_root, root, item) for item in value)
    if isinstance(value, Mapping):
        replaced = {name: _replaced(old_root, root, item) for name, item in value.items()}
        return value if replaced == value else replaced
    if not isinstance(value, str | bytes | os.PathLike):
        return value
    text, count = old_root.subn(lambda _: str(root), os.fsdecode(value))
    return value if not count else os.fsencode(text) if isinstance(value, bytes) else text


def _with_paths(move: _Move, count: int, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if scopes.current() is None:
        return original(*args, **kwargs)
    return original(*map(move, args[:count]), *args[count:], **kwargs)


def _with_all_arguments(move: _Move, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if scopes.current() is None:
        return original(*args, **kwargs)
    with scopes.muted():
        args, kwargs = move(args), move(kwargs)
    return original(*args, **kwargs)


def _hook_files(move: _Move) -> None:
    with_one_path = partial(_with_paths, move, 1)
    patch(os, *_WITH_ONE_PATH.split())(with_one_path)
    patch(os, *_WITH_TWO_PATHS.split())(partial(_with_paths, move, 2))
    patch(builtins, "open")(with_one_path)
    io.open = builtins.open
    patch(io, "open_code")(with_one_path)
    imports.after("shutil", lambda shutil: patch(shutil, "rmtree")(with_one_path))


def _hook_imports(move: _Move) -> None:
    def find_in_checkout(directory: str) -> Any:
        """A directory that the checkout lacks may hold installed packages, and stays where it is."""
        with scopes.muted():
            if (today := move(directory)) != directory and os.path.exists(today):
                for hook in sys.path_hooks:
                    with suppress(ImportError):
                        return hook(today)
        raise ImportError

    sys.path_hooks.insert(0, find_in_checkout)
    for directory in [directory for directory in sys.path_importer_cache if move(directory) != directory]:
        del sys.path_importer_cache[directory]
    with_location = partial(_with_paths, move, 2)
    imports.after("importlib.util", lambda util: patch(util, "spec_from_file_location")(with_location))


def _hook_commands(move: _Move) -> None:
    """These are outside the hooks that describe a command, so its step has the new paths too."""
    start = partial(_with_all_arguments, move)
    starters = "create_subprocess_exec", "create_subprocess_shell"
    patch(os, "system", "execv", "execve")(start)
    imports.after("subprocess", lambda subprocess: patch(subprocess.Popen, "__init__")(start))
    imports.after("asyncio", lambda asyncio: patch(asyncio, *starters, is_async=True)(start))
