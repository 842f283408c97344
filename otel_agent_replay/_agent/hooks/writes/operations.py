"""Hooks the standard library's functions that change files."""

import builtins
import io
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.hooks import imports, native
from otel_agent_replay._agent.hooks.patching import is_called_by_agent, patch
from otel_agent_replay._agent.hooks.reads import machine
from otel_agent_replay._agent.hooks.writes import authors, file_of
from otel_agent_replay.model import callers
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.callers import Code
from otel_agent_replay.model.run import BY_LIBRARY, LIBRARY_STATE, NATIVE_WRITE, FileChange
from otel_agent_replay.model.scope import Scope
from otel_agent_replay.project import paths
from otel_agent_replay.redact import secret_files

if TYPE_CHECKING:
    from otel_agent_replay._agent.hooks.writes.open_files import OpenFile

_KEYWORDS = ("path", "src", "dst", "mode", "length", "times", "ns", "uid", "gid", "user", "group")
_ACTIONS = {
    "unlink": "remove",
    "rmdir": "remove",
    "rmtree": "remove",
    "replace": "rename",
    "move": "rename",
    "lchown": "chown",
}
# `tempfile` cleans up whenever the collector gets to it, and `shutil` copies modes and times that vary by checkout.
_INCIDENTAL = ("tempfile", "shutil")
_DEFAULT_MODE = 0o777

_is_within_operation: ContextVar[bool] = ContextVar("otr_file_operation", default=False)
_by_descriptor: dict[int, "OpenFile"] = {}


def install() -> None:
    def track(action: str, path: Any) -> "OpenFile | None":
        if (author := _author_of(path)) is None:
            return None
        scope, prefix = author
        from otel_agent_replay._agent.hooks.writes.open_files import OpenFile

        absolute = os.path.abspath(os.fsdecode(path))
        stand_in = authors.stand_in(absolute) if prefix else None
        keeps_content = not (stand_in or secret_files.holds_credentials(absolute))
        name = _portable_name(absolute, prefix)
        return OpenFile(action, name, absolute, scope, prefix=prefix, keeps_content=keeps_content, stand_in=stand_in)

    @patch(builtins, "open")
    def open_(original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        opened = original(file, mode, *args, **kwargs)
        if not set(mode) & set("wax+"):
            return opened
        options = dict(zip(("buffering", "encoding", "errors", "newline", "closefd", "opener"), args, strict=False))
        options |= kwargs
        tracked = _by_descriptor.pop(opened.fileno(), None) if isinstance(file, int) or options.get("opener") else None
        if tracked is None and not callers.is_called_from(("tempfile",)):
            tracked = track(_action_of_mode(mode), file)
        if tracked is None:
            return opened
        from otel_agent_replay._agent.hooks.writes import open_files

        with scopes.muted():
            return open_files.watch(opened, tracked, options.get("buffering", -1), options.get("newline"))

    io.open = builtins.open

    @patch(os, "open")
    def open_descriptor(original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        descriptor = original(path, flags, *args, **kwargs)
        _by_descriptor.pop(descriptor, None)
        if flags & (os.O_WRONLY | os.O_RDWR) and kwargs.get("dir_fd") is None and not _is_anonymous():
            tracked = track(_action_of_flags(flags), path)
            if tracked:
                _by_descriptor[descriptor] = tracked
                tracked.on_descriptor(descriptor, os.fstat(descriptor).st_size)
                mode = args[0] if args else kwargs.get("mode")
                if mode is not None and flags & os.O_CREAT and is_called_by_agent():
                    tracked.on_operation("chmod", int(mode))
        elif flags & (os.O_WRONLY | os.O_RDWR) and kwargs.get("dir_fd") is not None and is_called_by_agent():
            _report_in_open_directory("open", path)
        return descriptor

    @patch(os, "write")
    def write(original: Any, descriptor: int, data: Any, /) -> Any:
        count = original(descriptor, data)
        if count and (tracked := _by_descriptor.get(descriptor)):
            tracked.on_write(memoryview(data).cast("B")[:count], count)
        return count

    @patch(os, "pwrite")
    def write_at(original: Any, descriptor: int, data: Any, offset: int, /) -> Any:
        count = original(descriptor, data, offset)
        if count and (tracked := file_of(descriptor)):
            tracked.on_operation("seek", [int(offset), os.SEEK_SET])
            tracked.on_write(memoryview(data).cast("B")[:count], count)
        return count

    @patch(os, "lseek")
    def seek(original: Any, descriptor: int, offset: int, whence: int, /) -> Any:
        position = original(descriptor, offset, whence)
        if tracked := _by_descriptor.get(descriptor):
            tracked.on_seek(offset, whence)
        return position

    @patch(os, "fchmod", "ftruncate")
    def change_open_file(original: Any, /, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        if len(args) == 2 and (tracked := file_of(args[0])):
            tracked.on_operation(original.__name__.removeprefix("f"), int(args[1]))

    @patch(os, "close")
    def close(original: Any, fd: int) -> None:
        tracked = _by_descriptor.pop(fd, None)
        original(fd)
        if tracked:
            tracked.on_close()

    def operation(detail_of: Callable[[list[Any]], Any], original: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Report the attempt, even if it fails, since the outcome differs between machines."""
        arguments = [*args, *(kwargs[key] for key in _KEYWORDS if key in kwargs)]
        is_by_descriptor = any(value is not None for key, value in kwargs.items() if key.endswith("dir_fd"))
        if arguments and not is_by_descriptor:
            _report(_ACTIONS.get(original.__name__, original.__name__), arguments, detail_of)
        elif arguments and is_called_by_agent():
            _report_in_open_directory(_ACTIONS.get(original.__name__, original.__name__), arguments[0])
        token = _is_within_operation.set(True)
        try:
            return original(*args, **kwargs)
        finally:
            _is_within_operation.reset(token)

    without_detail = partial(operation, lambda _: None)
    with_target = partial(operation, lambda rest: _portable_name(rest[0]) if rest and _is_path(rest[0]) else None)
    with_number = partial(operation, lambda rest: int(rest[0]) if rest and isinstance(rest[0], int) else None)
    patch(os, "remove", "unlink", "rmdir")(without_detail)
    patch(os, "utime", "chown", "lchown")(partial(operation, repr))
    patch(os, *(name for name in ("setxattr", "removexattr") if hasattr(os, name)))(partial(operation, repr))
    patch(os, "rename", "replace", "link", "symlink")(with_target)
    patch(os, "mkfifo")(with_number)
    patch(os, "chmod", "truncate")(with_number)

    @patch(os, "mkdir")
    def mkdir(original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        original(path, *args, **kwargs)
        if _is_path(path) and scopes.current() is not None and kwargs.get("dir_fd") is None:
            authors.note_if_temporary(os.path.abspath(os.fsdecode(path)))
            if callers.caller()[0] is Code.OWN and not paths.is_housekeeping(_portable_name(path)):
                mode = int(args[0] if args else kwargs.get("mode", _DEFAULT_MODE))
                _report("mkdir", [path], lambda _: None if mode == _DEFAULT_MODE else mode)

    replaced_masks: list[int] = []

    @patch(os, "umask")
    def umask(original: Any, mask: int, /) -> Any:
        """Report the mask, which decides new files' modes, unless it restores the machine's own."""
        if is_called_by_agent() and (scope := scopes.current()) and [mask] != replaced_masks:
            boundary.active().file_changed(FileChange("umask", ".", int(mask)), scope.latest_step, scope)
        replaced_masks[:] = [original(mask)]
        return replaced_masks[0]

    def hook_shutil(shutil: ModuleType) -> None:
        patch(shutil, "rmtree")(without_detail)
        patch(shutil, "move")(with_target)
        patch(shutil, "chown")(partial(operation, repr))

        @patch(shutil, "copymode", "copystat")
        def copy_mode(original: Any, src: Any, dst: Any, **kwargs: Any) -> None:
            """Report where the mode comes from, since its value varies by checkout."""
            if is_called_by_agent() and _is_path(src):
                _report("copymode", [dst], lambda _: _portable_name(src))
            original(src, dst, **kwargs)

    imports.after("shutil", hook_shutil)

    def native_write(library: str, destination: Any) -> None:
        scope, prefix = _author_of(destination if _is_path(destination) else library) or (None, "")
        if scope and not prefix:  # A library's own are left to the sandbox, which sees their paths.
            name = _portable_name(destination) if _is_path(destination) else library
            change = FileChange(NATIVE_WRITE, name, library)
            boundary.active().file_changed(change, scope.latest_step, scope)
        elif scopes.current():
            native.indirect_writers.add(library)

    native.intercept(native.WRITERS, native_write)


def _report(action: str, arguments: list[Any], detail_of: Callable[[list[Any]], Any]) -> None:
    path, *rest = arguments
    author = _author_of(path)
    target_author = _author_of(rest[0]) if action == "rename" and rest else None
    if not (author or target_author) or callers.is_called_from(_INCIDENTAL):
        return
    changes = [(author, action, path, detail_of(rest))]
    # A library's file may come from a temporary one, whose name differs in every run. Only the outcome counts.
    if target_author and (author is None or author[1] == BY_LIBRARY):
        from otel_agent_replay._agent.hooks.writes import open_files

        target = os.path.abspath(os.fsdecode(rest[0]))
        is_secret = secret_files.holds_credentials(target)
        content = authors.stand_in(target) or (None if is_secret else open_files.content_of(os.fsdecode(path)))
        changes = [(author, "remove", path, None), ((target_author[0], BY_LIBRARY), "write", rest[0], content)]
    for made_by, kind, file, detail in changes:
        if made_by:
            scope, prefix = made_by
            change = FileChange(prefix + kind, _portable_name(file, prefix), detail)
            boundary.active().file_changed(change, scope.latest_step, scope)


def _report_in_open_directory(action: str, name: Any) -> None:
    """Report a change that is made through a `dir_fd`, whose directory has no portable name."""
    if _is_path(name):
        _report(action, [os.path.join("<directory>", os.fsdecode(name))], lambda _: None)


def _action_of_mode(mode: str) -> str:
    if "a" in mode:
        return "append"
    return "update" if "r" in mode else "write"


def _action_of_flags(flags: int) -> str:
    if flags & os.O_APPEND:
        return "append"
    return "write" if flags & (os.O_CREAT | os.O_TRUNC) else "update"


def _is_path(value: Any) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _portable_name(path: Any, prefix: str = "") -> str:
    """Return a machine-independent path: relative to the project, or with `/tmp` for the temporary directory."""
    name = machine.from_project_root(os.fsdecode(path))
    if prefix == BY_LIBRARY and paths.is_user_state(name):  # A library finds today's HOME.
        name = machine.portable(name)
    temporary = getattr(sys.modules.get("tempfile"), "tempdir", None)
    if isinstance(temporary, str) and name.startswith(temporary + os.sep):
        return "/tmp" + name.removeprefix(temporary)
    return name


def _is_anonymous() -> bool:
    """Return whether a `TemporaryFile` is being opened. It has no name by which it could be read later."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and callers.code_of(frame) is Code.TRANSPARENT:
        if frame.f_code.co_name == "TemporaryFile":
            return True
        frame = frame.f_back
    return False


def _author_of(path: Any) -> tuple[Scope, str] | None:
    """Return the scope that is changing a file and the prefix of its action, or None if that is not recorded.

    A change to a library's state is noted here, since nothing more is kept of it.
    """
    if (scope := scopes.current()) is None or not _is_path(path) or _is_within_operation.get():
        return None
    prefix = authors.action_prefix(os.path.abspath(os.fsdecode(path)))
    if prefix == LIBRARY_STATE:
        change = FileChange(LIBRARY_STATE, _portable_name(path, BY_LIBRARY), authors.called_names())
        boundary.active().file_changed(change, scope.latest_step, scope)
        return None
    return None if prefix is None else (scope, prefix)
