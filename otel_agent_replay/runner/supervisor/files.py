"""Decides the calls that change files.

Landlock denies most of these by itself, but it reports nothing, and it does not cover modes, owners, times, extended
attributes or, before Linux 6.2, truncation.
"""

import errno
import os
from _collections_abc import Callable

from otel_agent_replay.model.supervision import DISCARDED, GUARDED
from otel_agent_replay.runner.supervisor.seccomp import EQUALS, FAIL, HAS_BITS, NOTIFY, Refusal, Rule, Syscall

_SHARED_MEMORY = "/dev/shm"
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx")
_OUTPUTS = ("/proc/self/fd/1", "/proc/self/fd/2")
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW = -100, 0x100, 0x400
_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR = 0x40086602, 0x401C5820

# What a call does to a path. WRITE creates it or changes it.
_CREATE, _CHANGE, _REMOVE, _WRITE = "create", "change", "remove", "write"
_FOLLOW, _NO_FOLLOW = True, False
# For each path of a call: the effect, the positions of its descriptor and of its name, and how a last link is treated.
_PATHS_BY_FAMILY: dict[str, list[tuple[str, int | None, int | None, bool]]] = {
    "open creat": [(_WRITE, None, 0, _FOLLOW)],
    "openat": [(_WRITE, 0, 1, _FOLLOW)],
    "mkdir mknod": [(_CREATE, None, 0, _NO_FOLLOW)],
    "mkdirat mknodat": [(_CREATE, 0, 1, _NO_FOLLOW)],
    "symlink": [(_CREATE, None, 1, _NO_FOLLOW)],
    "symlinkat": [(_CREATE, 1, 2, _NO_FOLLOW)],
    "link": [(_CHANGE, None, 0, _NO_FOLLOW), (_CREATE, None, 1, _NO_FOLLOW)],
    "linkat": [(_CHANGE, 0, 1, _NO_FOLLOW), (_CREATE, 2, 3, _NO_FOLLOW)],
    "rmdir unlink": [(_REMOVE, None, 0, _NO_FOLLOW)],
    "unlinkat": [(_REMOVE, 0, 1, _NO_FOLLOW)],
    "rename": [(_CHANGE, None, 0, _NO_FOLLOW), (_WRITE, None, 1, _NO_FOLLOW)],
    "renameat renameat2": [(_CHANGE, 0, 1, _NO_FOLLOW), (_WRITE, 2, 3, _NO_FOLLOW)],
    "truncate chmod chown utime utimes setxattr removexattr": [(_CHANGE, None, 0, _FOLLOW)],
    "lchown lsetxattr lremovexattr": [(_CHANGE, None, 0, _NO_FOLLOW)],
    "fchmod fchown fsetxattr fremovexattr": [(_CHANGE, 0, None, _FOLLOW)],
    "fchmodat fchownat futimesat utimensat": [(_CHANGE, 0, 1, _FOLLOW)],
}
_PATHS = {name: paths for family, paths in _PATHS_BY_FAMILY.items() for name in family.split()}
_OPEN_FLAGS = {"open": 1, "openat": 2}
# The position of a call's flags, and the flag that reverses how it treats a link in its first path.
_LINK_FLAGS = {
    "open": (1, os.O_NOFOLLOW),
    "openat": (2, os.O_NOFOLLOW),
    "linkat": (4, _AT_SYMLINK_FOLLOW),
    "fchownat": (4, _AT_SYMLINK_NOFOLLOW),
    "utimensat": (3, _AT_SYMLINK_NOFOLLOW),
}

RULES: list[Rule] = [
    *((name, NOTIFY, (position, HAS_BITS, _WRITE_FLAGS)) for name, position in _OPEN_FLAGS.items()),
    *((name, NOTIFY, None) for name in _PATHS if name not in _OPEN_FLAGS),
    # Callers of these fall back to the older calls.
    *((name, FAIL + errno.ENOSYS, None) for name in ("openat2", "fchmodat2")),
    # `chattr` needs only a descriptor that is open for reading.
    *(("ioctl", FAIL + errno.EPERM, (1, EQUALS, request)) for request in (_FS_IOC_SETFLAGS, _FS_IOC_FSSETXATTR)),
]


class FilePolicy:
    def __init__(self, replay_directory: str, overlays: list[str], log: Callable[[str, str], None]) -> None:
        self._log = log
        self._replay_directory = replay_directory
        self._disposable = [replay_directory, *overlays]
        # Files and terminals that /dev/stdout and /dev/stderr lead to. A pipe has no path, and needs no rule.
        self._outputs = [link for link in _OUTPUTS if os.path.exists(link) and os.readlink(link).startswith("/")]
        # In a container, /dev/ptmx is a link.
        self._streams = set(map(os.path.realpath, (*_DEVICES, *self._outputs)))
        self._shared_memory = os.path.realpath(_SHARED_MEMORY)
        # Semaphores and shared memory are files in a machine-wide directory. These are the command's own.
        self._shared_entries: set[str] = set()

    def writable(self) -> list[str]:
        """Return the paths that Landlock must leave open. `decide` narrows the last two."""
        return [*self._disposable, *_DEVICES, *self._outputs, self._shared_memory, "/dev/pts"]

    def is_disposable(self, path: str) -> bool:
        """Return whether a write to this path is discarded after the replay."""
        return any(_is_within(path, directory) for directory in self._disposable)

    def is_in_replay_directory(self, path: str) -> bool:
        return _is_within(path, self._replay_directory)

    def decide(self, call: Syscall) -> None:
        flags = call.integer(_OPEN_FLAGS[call.name]) if call.name in _OPEN_FLAGS else None
        for number, (effect, descriptor, name, follow) in enumerate(_PATHS[call.name]):
            if number == 0 and call.name in _LINK_FLAGS:
                position, flag = _LINK_FLAGS[call.name]
                follow ^= bool(call.arguments[position] & flag)
            base = _AT_FDCWD if descriptor is None else call.integer(descriptor)
            text = "" if name is None else call.text(name)
            path = resolve(call.pid, text, base, follow)
            if call.name in ("open", "openat", "creat") and path in self._streams:
                continue
            if self.is_disposable(path):
                is_native = text and not text.startswith(GUARDED) and not self.is_in_replay_directory(path)
                if is_native and not call.name.startswith("mkdir") and not os.path.isdir(path):
                    self._log(DISCARDED, path)
                continue
            if flags is not None and flags & os.O_TMPFILE == os.O_TMPFILE:
                self._open_anonymous_file(call, flags)
                return
            self._check(path, effect if flags is None else _effect_of_open(flags))
        call.allow()

    def _check(self, path: str, effect: str) -> None:
        """Raise `Refusal`, unless the call changes nothing or only the command's own shared memory."""
        if path.startswith("/proc/") and not os.path.lexists(path):
            return  # A descriptor's link to a pipe or a socket, which has no path.
        exists = os.path.lexists(path)
        if (effect == _CREATE and exists) or (effect in (_CHANGE, _REMOVE) and not exists):
            return  # The kernel fails it, with the error that the caller expects.
        if path != self._shared_memory and _is_within(path, self._shared_memory):
            entry = path.removeprefix(f"{self._shared_memory}/").partition("/")[0]
            entry_path = f"{self._shared_memory}/{entry}"
            if path == entry_path and not exists:
                self._shared_entries.add(entry_path)
            if entry_path in self._shared_entries:
                if path == entry_path and effect == _REMOVE and not os.path.isdir(entry_path):
                    self._shared_entries.remove(entry_path)
                return
        # Libraries name their threads through /proc, which is not worth reporting.
        raise Refusal(errno.EACCES, "write", "" if path.startswith("/proc/") else path)

    def _open_anonymous_file(self, call: Syscall, flags: int) -> None:
        """Open an unnamed file in the replay's directory instead, since C's `tmpfile` ignores TMPDIR."""
        descriptor = os.open(self._replay_directory, flags, 0o600)
        try:
            call.return_descriptor(descriptor, flags & os.O_CLOEXEC)
        finally:
            os.close(descriptor)

    def remove_shared_memory(self) -> None:
        """Remove what the command left there. A replay that stops early runs no clean-up of its own."""
        for path in filter(os.path.lexists, list(self._shared_entries)):
            if os.path.isdir(path) and not os.path.islink(path):
                import shutil

                shutil.rmtree(path, ignore_errors=True)
            else:
                os.unlink(path)


def resolve(pid: int, name: str, descriptor: int = _AT_FDCWD, follow: bool = True) -> str:
    """Return the real path of `name` for a process, relative to one of its descriptors or its working directory."""
    process = f"/proc/{pid}"
    path = os.path.join(f"{process}/cwd" if descriptor == _AT_FDCWD else f"{process}/fd/{descriptor}", name)
    for alias, target in (("/proc/self", ""), ("/proc/thread-self", ""), ("/dev/fd", "/fd")):
        if _is_within(path, alias):
            path = process + target + path.removeprefix(alias)
    if follow and path in ("/dev/stdout", "/dev/stderr"):
        path = f"{process}/fd/{1 if path == '/dev/stdout' else 2}"
    directory, last = os.path.split(path)
    if follow or last in ("", ".", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(directory), last)


def _effect_of_open(flags: int) -> str:
    if not flags & os.O_CREAT:
        return _CHANGE
    return _CREATE if flags & os.O_EXCL else _WRITE


def _is_within(path: str, directory: str) -> bool:
    return f"{path}/".startswith(f"{directory.rstrip('/')}/")
