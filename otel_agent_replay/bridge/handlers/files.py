"""The messages about the state of files.

A recorded agent makes each operation itself, and reports its outcome. For a replayed one the bridge makes it in the
scratch layer, and replies with the recorded outcome if there is one.
"""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from otel_agent_replay._agent.hooks.reads import file_kinds, machine
from otel_agent_replay._agent.hooks.reads.file_access import Access, blocks_of, may_hold_public_key
from otel_agent_replay._agent.hooks.reads.file_kinds import Kind
from otel_agent_replay.bridge.agent import giving
from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.fingerprints.file_roles import NODE_MODULE_SUFFIXES
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model import values
from otel_agent_replay.model.values import Encoded, EncodedError
from otel_agent_replay.project import paths
from otel_agent_replay.redact import secret_files

# The position of the mode in a status, whose fields are in libuv's order.
_MODE = 1
# libuv's numbers for the entries that are neither files nor directories.
_ENTRY_TYPES = {stat.S_IFLNK: 3, stat.S_IFIFO: 4, stat.S_IFSOCK: 5, stat.S_IFCHR: 6, stat.S_IFBLK: 7}


class _Operation:
    """One operation on a path. Each public method handles the messages that name it, and returns the reply's value."""

    def __init__(self, session: Session, message: Message, data: bytes) -> None:
        self._message, self._data = message, data
        self._boundary, self._files = session.agent.boundary, session.agent.files
        self._scope, self._author = session.scope(message), message["author"]
        self._path = self._files.absolute(message["path"])
        self._access = self._access_to(self._path)

    def _access_to(self, path: str) -> Access | None:
        return self._files.access(path, self._author, self._scope)

    def _outcome(self, perform: Callable[[], Any], field: str = "value") -> Any:
        """Return what a recorded agent has reported, or else perform the operation."""
        if self._files.scratch:
            return perform()
        if "errno" in self._message:
            raise OSError(self._message["errno"], os.strerror(self._message["errno"]))
        return self._message.get(field)

    def _read(self, source: str, perform: Callable[[], Any], restore: Callable[[Any], bool] | None = None) -> Any:
        if self._access is None:
            return self._outcome(perform)
        return _plain(self._access.read(source, partial(self._outcome, perform), _with_plain_value(restore)))

    def _change(self, action: str, perform: Callable[[], Any], prepare: Callable[[], Any] | None = None) -> None:
        if self._access is None:
            self._outcome(perform)
        else:
            self._access.change(action, partial(self._outcome, perform), prepare)

    def _location(self, *, to_write: bool = False, keep: bool = True) -> str:
        """Return the path that the agent is to open."""
        if (scratch := self._files.scratch) is None:
            return self._path
        with scratch.passthrough():
            return scratch.to_write(self._path, keep=keep) if to_write else scratch.to_read(self._path)

    def read(self) -> str:
        access, root = self._access, self._files.root
        name = paths.relative(self._path, root)
        if not self._path.endswith(NODE_MODULE_SUFFIXES):
            with scopes.using(self._scope):
                secret_files.learn(self._path, root)
        if access is None:
            if self._author == "" and may_hold_public_key(self._path):
                key = Access(self._scope, self._path, Kind.INPUT, name, incidental=False)
                key.read("file", key.public_key, _with_plain_value(key.restore_public_key))
        elif not access.was_written_by_agent:
            if access.kind is not Kind.INPUT and file_kinds.is_project_file(self._path, name):
                self._boundary.code_loaded(name, self._scope)
            access.read("file", partial(self._snapshot, access), _with_plain_value(access.restore_content))
        return self._location()

    def _snapshot(self, access: Access) -> Any:
        if self._files.scratch:
            return access.snapshot()
        version = self._outcome(lambda: None)
        if access.kind is Kind.INPUT and self._message["is_importing"]:
            file_kinds.read_by_imports.add(access.name)
        # The agent sends an old file only once.
        blocks = [self._data] if self._data or not (version and version[1]) else blocks_of(self._path)
        return version and access.content_to_record(int(version[0]), version[1], blocks)

    def write(self, flags: int) -> str:
        locate = partial(self._location, to_write=True, keep=not flags & os.O_TRUNC)

        def check() -> None:
            if flags & os.O_EXCL and os.path.lexists(self._path):
                raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
            locate()

        self._change("write", check, partial(os.remove, self._path) if flags & os.O_EXCL else None)
        if self._access and flags & (os.O_TRUNC | os.O_EXCL):
            self._scope.run.files_written.add(self._access.key)
        return locate()

    def status(self, follows_links: bool) -> list[int]:
        def restore(recorded: list[int]) -> bool:
            if stat.S_ISDIR(recorded[_MODE]) and not os.path.isdir(self._path):
                with suppress(OSError):
                    os.makedirs(self._path)
            return False

        status: list[int] = self._read("status", partial(_status, self._path, follows_links), restore)
        return status

    def access(self, mode: int) -> None:
        def check() -> None:
            os.stat(self._path)
            if not os.access(self._path, mode):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))

        self._read(f"access {mode}", check)

    def enter(self) -> str:
        """Return the location of a directory that the agent has found to exist, and is changing to."""
        if not os.path.lexists(self._path):
            os.makedirs(self._path)
        return self._location()

    def listing(self) -> list[str]:
        names: list[str] = self._read("listing", lambda: sorted(os.listdir(self._path)))
        return names

    def entries(self) -> tuple[list[str], dict[str, int]]:
        """Return the names, in which a directory's ends with a slash, and the types of the special files."""

        def scan() -> dict[str, int]:
            names = sorted(os.listdir(self._path))
            return {name: stat.S_IFMT(os.lstat(os.path.join(self._path, name)).st_mode) for name in names}

        def special_types() -> dict[str, int]:
            with suppress(OSError):
                return {name: _ENTRY_TYPES[kind] for name, kind in scan().items() if kind in _ENTRY_TYPES}
            return {}

        names = self._read("entries", lambda: [name + "/" * stat.S_ISDIR(kind) for name, kind in scan().items()])
        if self._access is None:
            return names, self._outcome(special_types, "types")
        incidental = replace(self._access, incidental=True)
        return names, _plain(incidental.read("entry types", partial(self._outcome, special_types, "types")))

    def readlink(self) -> str:
        return str(self._files.moved_path(self._read("readlink", partial(os.readlink, self._path))))

    def realpath(self) -> str:
        return str(self._files.moved_path(self._read("realpath", partial(os.path.realpath, self._path, strict=True))))

    def mkdir(self, mode: int) -> None:
        self._change("mkdir", partial(os.mkdir, self._path, mode))

    def makedirs(self, mode: int) -> int:
        """Return how many directories were missing."""

        def make() -> int:
            missing, path = 0, self._path
            while not os.path.exists(path):
                missing, path = missing + 1, os.path.dirname(path)
            os.makedirs(self._path, mode, exist_ok=True)
            return missing

        return int(self._read("makedirs", make, lambda _: _try(make)))

    def mkdtemp(self) -> str:
        """Return the random end of the directory's name. The path ends with a placeholder for it."""
        prefix = self._path.removesuffix("XXXXXX")

        def make() -> str:
            return tempfile.mkdtemp("", *reversed(os.path.split(prefix))).removeprefix(prefix)

        if self._access:  # The name cannot be recorded only if the run changes it, since it is never created.
            self._access = replace(self._access, kind=Kind.INPUT, name=machine.portable(self._path))
        return str(self._read("mkdtemp", make, lambda suffix: _try(partial(os.makedirs, prefix + suffix, 0o700))))

    def change(self, action: str, *arguments: Any) -> None:
        functions: dict[str, Callable[..., Any]] = {
            "remove": os.remove,
            "rmdir": os.rmdir,
            "rmtree": _remove_tree,
            "chmod": os.chmod,
            "chown": os.chown,
            "utime": lambda path, *times: os.utime(path, times),
        }
        self._change(action, partial(functions[action], self._path, *arguments))
        if self._access:
            self._scope.run.files_written.discard(self._access.key)

    def rename(self, origin: str) -> None:
        origin = self._files.absolute(origin)
        self._change("rename", partial(os.rename, origin, self._path), partial(shutil.rmtree, self._path))
        if self._access and (source := self._access_to(origin)):
            source.note_moved_to(self._access)

    def link(self, origin: str, is_symbolic: bool) -> None:
        link = partial(os.symlink if is_symbolic else os.link, self._files.absolute(origin), self._path)
        self._change("link", link, partial(os.remove, self._path))


@handles("file")
def operate(session: Session, message: Message, data: bytes) -> Message:
    guard, operation = session.agent.guard, _Operation(session, message, data)
    is_cache = message["author"] is None and paths.is_housekeeping(message["path"])  # As a loader keeps.
    try:
        with guard.unlisted(True) if guard and is_cache else nullcontext():
            return {"value": getattr(operation, message["operation"])(*message["arguments"])}
    except OSError as error:
        return {"errno": error.errno or errno.EIO}
    except EncodedError as error:
        return {"errno": error.value["value"][0]}


@handles("file_done")
async def complete(session: Session, message: Message, data: bytes) -> None:
    """Record or await the turn of an asynchronous operation's end, as for a sleep."""
    files, scope = session.agent.files, session.scope(message)
    site = f"{message['operation']} {files.name(files.absolute(message['path']))} #{message['slot']}"
    await session.agent.boundary.sleep_async(site, 0, replace(scope, task="files"), giving(None))


def _remove_tree(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def _status(path: str, follows_links: bool) -> list[int]:
    status = os.stat(path, follow_symlinks=follows_links)
    fields = "dev", "mode", "nlink", "uid", "gid", "rdev", "blksize", "ino", "size", "blocks"
    times = status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns, status.st_ctime_ns
    return [*(getattr(status, f"st_{name}") for name in fields), *(part for ns in times for part in divmod(ns, 10**9))]


def _plain(value: Any) -> Any:
    """The player leaves a recorded value as typed JSON."""
    return values.decode(value.value) if isinstance(value, Encoded) else value


def _with_plain_value(restore: Callable[[Any], bool] | None) -> Callable[[Any], bool] | None:
    return restore and (lambda value: restore(_plain(value)))


def _try(action: Callable[[], object]) -> bool:
    with suppress(OSError):
        action()
    return False
