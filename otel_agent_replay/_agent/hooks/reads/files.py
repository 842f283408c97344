"""Files and directories as the agent found them: contents, status, listings, and whether a change succeeded.

In a replay, the `restore` functions below run against the guard's scratch copies, never the real files.
"""

import builtins
import io
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.hooks import imports
from otel_agent_replay._agent.hooks.patching import is_called_by_agent, patch
from otel_agent_replay._agent.hooks.reads import file_kinds, machine
from otel_agent_replay._agent.hooks.reads.file_access import Access, may_hold_public_key
from otel_agent_replay._agent.hooks.reads.file_kinds import Kind
from otel_agent_replay._agent.hooks.reads.listing import Listing, Watched
from otel_agent_replay.model import callers
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.callers import Code
from otel_agent_replay.project import paths
from otel_agent_replay.redact import secret_files

# These read code only to show it, as in a traceback.
_SOURCE_VIEWERS = ("linecache", "tokenize")
_STAT_FIELDS = ("st_mode", "st_ino", "st_dev", "st_nlink", "st_uid", "st_gid", "st_size")


def _external_access(path: Any, root: Path, options: dict[str, Any]) -> Access | None:
    """Return the access to `path`, or None if it is not to be recorded."""
    if (scope := scopes.current()) is None or not isinstance(path, str | bytes | os.PathLike):
        return None
    code, _ = callers.caller()
    if code is Code.HOUSEKEEPING or any(value is not None for key, value in options.items() if key.endswith("dir_fd")):
        return None
    absolute = os.path.abspath(os.fsdecode(path))
    if (kind_and_name := file_kinds.classify(absolute, code, paths.relative(absolute, root))) is None:
        return None
    return Access(scope, absolute, *kind_and_name, code is Code.LIBRARY)


def _read_content(access: Access) -> None:
    if access.kind is Kind.INPUT and callers.is_importing():
        file_kinds.read_by_imports.add(access.name)
    access.read("file", access.snapshot, access.restore_content)


def _read_public_key(path: Any, root: Path) -> None:
    if (scope := scopes.current()) is None or not isinstance(path, str | os.PathLike):
        return
    absolute = os.path.abspath(os.fsdecode(path))
    if may_hold_public_key(absolute) and callers.caller()[0] is Code.OWN:
        access = Access(scope, absolute, Kind.INPUT, paths.relative(absolute, root), incidental=False)
        access.read("file", access.public_key, access.restore_public_key)


def _remove_tree(path: Any) -> None:
    import shutil

    shutil.rmtree(path)


def _note_code(path: Any, root: Path) -> None:
    """Report that a project file is being read without its content being recorded."""
    if (scope := scopes.current()) is None or not isinstance(path, str | bytes | os.PathLike):
        return
    absolute = os.path.abspath(os.fsdecode(path))
    name = paths.relative(absolute, root)
    if file_kinds.is_project_file(absolute, name):
        boundary.active().code_loaded(name, scope)


def _note_plug_in(path: Any) -> None:
    """Name code that is loaded from the user's settings. It is not recorded, so another machine needs its own."""
    scope = scopes.current()
    if scope is None or not isinstance(path, str) or "-packages/" in path or path.startswith(sys.base_prefix):
        return
    if (name := machine.portable(path)).startswith("~/."):
        Access(scope, path, Kind.STATE, name, incidental=True).read("plug-in", lambda: None)


def _hook_loaders(root: Path) -> None:
    """Hook the functions that load a plug-in or a resource without `open`, and leave nothing in `sys.modules`."""

    def module_from_spec(original: Any, spec: Any) -> Any:
        _note_code(spec.origin, root)
        _note_plug_in(spec.origin)
        return original(spec)

    def get_data(original: Any, package: str, resource: str) -> Any:
        data = original(package, resource)
        if file := getattr(sys.modules.get(package), "__file__", None):
            _note_code(os.path.join(os.path.dirname(file), resource), root)
        return data

    @patch(io, "open_code")
    def open_code(original: Any, path: str) -> Any:
        _note_code(path, root)
        return original(path)

    imports.after("importlib.util", lambda util: patch(util, "module_from_spec")(module_from_spec))
    imports.after("pkgutil", lambda pkgutil: patch(pkgutil, "get_data")(get_data))


def install(root: Path) -> None:
    _hook_loaders(root)

    @patch(builtins, "open")
    def open_(original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        def perform() -> Any:
            return original(file, mode, *args, **kwargs)

        secret_files.learn(file, root)
        access = None if kwargs.get("opener") or not isinstance(mode, str) else _external_access(file, root, {})
        is_code = access is None or (access.kind is Kind.STATE and access.path.endswith((".py", ".ipynb")))
        if is_code and "r" in str(mode) and not callers.is_called_from(_SOURCE_VIEWERS):
            _note_code(file, root)
        if access is None:
            if mode in ("r", "rb", "rt"):
                _read_public_key(file, root)
            return perform()
        if ("r" in mode or ("a" in mode and "+" in mode)) and not access.was_written_by_agent:
            with suppress(FileNotFoundError if "a" in mode else ()):  # type: ignore[arg-type]
                _read_content(access)
        if "r" in mode:
            return perform()
        opened = access.change("write", perform, (lambda: os.remove(file)) if "x" in mode else None)
        if "a" not in mode:
            access.scope.run.files_written.add(access.key)
        return perform() if opened is None else opened

    io.open = builtins.open

    @patch(os, "open")
    def open_descriptor(original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        is_read = not flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        if not (is_read or flags & os.O_EXCL) or (access := _external_access(path, root, kwargs)) is None:
            return original(path, flags, *args, **kwargs)
        if is_read:
            if (access.kind is Kind.STATE or is_called_by_agent()) and not access.was_written_by_agent:
                _read_content(access)
            return original(path, flags, *args, **kwargs)
        opened = access.change("write", lambda: original(path, flags, *args, **kwargs), lambda: os.remove(path))
        access.scope.run.files_written.add(access.key)
        return original(path, flags, *args, **kwargs) if opened is None else opened

    @patch(os, "mkdir", "rmdir", "remove", "unlink", "chmod", "chown", "truncate", "utime")
    def change(original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        if (access := _external_access(path, root, kwargs)) is None:
            return original(path, *args, **kwargs)  # type: ignore[no-any-return]
        access.change(original.__name__.replace("unlink", "remove"), lambda: original(path, *args, **kwargs))
        return access.scope.run.files_written.discard(access.key)

    # Hooked as a whole, since it works with directory descriptors, which reveal no paths.
    imports.after("shutil", lambda shutil: patch(shutil, "rmtree")(change))

    @patch(os, "link", "symlink")
    def link(original: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
        if (access := _external_access(dst, root, kwargs)) is None:
            return original(src, dst, *args, **kwargs)
        return access.change("link", lambda: original(src, dst, *args, **kwargs), lambda: os.remove(dst))

    @patch(os, "rename", "replace")
    def move(original: Any, src: Any, dst: Any, **kwargs: Any) -> None:
        source, target = _external_access(src, root, kwargs), _external_access(dst, root, kwargs)
        if source is None or target is None:
            return original(src, dst, **kwargs)  # type: ignore[no-any-return]
        target.change("rename", lambda: original(src, dst, **kwargs), lambda: _remove_tree(dst))
        return source.note_moved_to(target)

    @patch(os, "stat", "lstat")
    def status(original: Any, path: Any, **kwargs: Any) -> Any:
        if (access := _external_access(path, root, kwargs)) is None:
            return original(path, **kwargs)
        live = []

        def read_status() -> list[int]:
            result = original(path, **kwargs)
            live.append(result)
            return [*(getattr(result, name) for name in _STAT_FIELDS), result.st_mtime_ns, result.st_ctime_ns]

        def restore(recorded: list[int]) -> bool:
            if stat.S_ISDIR(recorded[0]) and not os.path.isdir(path):
                with suppress(OSError):
                    os.makedirs(path)
            return False

        *fields, modified, changed = access.read("status", read_status, restore)
        if live:
            return live[0]
        times = modified, modified, changed
        floats = (t // 10**9 + 1e-9 * (t % 10**9) for t in times)  # As CPython does it. A division rounds otherwise.
        return os.stat_result((*fields, *(t // 10**9 for t in times), *floats, *times, 4096, 0, 0))

    @patch(os, "access")
    def check_access(original: Any, path: Any, mode: int, **kwargs: Any) -> Any:
        if not is_called_by_agent() or (access := _external_access(path, root, kwargs)) is None:
            return original(path, mode, **kwargs)
        return access.read(f"access {mode}", lambda: original(path, mode, **kwargs))

    @patch(os, "listdir")
    def listdir(original: Any, path: Any = ".") -> Any:
        access = _external_access(path, root, {})
        return original(path) if access is None else access.read("listing", lambda: original(path))

    @patch(os, "scandir")
    def scandir(original: Any, path: Any = ".") -> Any:
        if isinstance(path, bytes) or (access := _external_access(path, root, {})) is None:
            return original(path)
        live: list[os.DirEntry[str]] = []

        def scan() -> list[str]:
            with original(path) as entries:
                live.extend(entries)
            return [f"{entry.name}/" if entry.is_dir() else entry.name for entry in live]

        names = access.read("entries", scan)
        return Listing(map(Watched, live)) if live else Listing.from_names(os.fspath(path), names)

    # From Python 3.13, pathlib's `glob` holds its own references to these.
    if globber := getattr(sys.modules.get("glob"), "_StringGlobber", None):
        globber.lstat = os.lstat
        if sys.version_info < (3, 14):
            globber.scandir = os.scandir
