"""A copy-on-write layer: reads fall through to the real files, and changes go to a scratch directory.

Its state is all on disk, so the agent's processes share it.
"""

import errno
import hashlib
import os
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os.path import dirname, isdir, lexists
from pathlib import Path

from otel_agent_replay.model import scope as scopes

_HARMLESS = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/zero", "/dev/fd/1", "/dev/fd/2")

# Precedes a path in an overlay. It changes nothing, but the sandbox's supervisor can then tell Python's changes,
# which a replay compares, from those of native code.
_GUARDED = "/././."
# The user's own TMPDIR, for the agent's child processes, which inherit ours in its place.
_ORIGINAL_TMPDIR = "OTR_TMPDIR"


def _error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


class Scratch:
    def __init__(self, directory: str, overlays: list[str], on_write: Callable[[str], None]) -> None:
        self._directory = os.path.realpath(directory)
        self._files, self._removed = f"{self._directory}/files", f"{self._directory}/removed"
        self._overlays = tuple(f"{overlay.rstrip('/')}/" for overlay in overlays)
        self._on_write = on_write
        self._local = threading.local()

    @property
    def is_passthrough(self) -> bool:
        """Whether the file functions are not redirected on this thread, because the layer itself is using them."""
        return getattr(self._local, "passthrough", False)

    @contextmanager
    def passthrough(self, is_passthrough: bool = True) -> Iterator[None]:
        previous, self._local.passthrough = self.is_passthrough, is_passthrough
        try:
            yield
        finally:
            self._local.passthrough = previous

    def is_disposable(self, path: str) -> bool:
        """Return whether a write to `path` leaves no trace after the replay."""
        with self.passthrough(), scopes.muted():
            disposable = f"{self._directory}/", *self._overlays
            return path in _HARMLESS or f"{os.path.realpath(path)}/".startswith(disposable)

    def apparent(self, path: str) -> str:
        """Return the path by which the agent knows a scratch copy."""
        return path.removeprefix(self._files) or "/"

    def _resolve(self, path: str, follow: bool) -> str:
        path = self.apparent(os.path.abspath(path))
        if follow:
            return os.path.realpath(path)
        return os.path.join(os.path.realpath(dirname(path)), os.path.basename(path))

    def _tombstone(self, path: str) -> str:
        return f"{self._removed}/{hashlib.sha256(os.fsencode(path)).hexdigest()}"

    def _is_visible(self, path: str) -> bool:
        """Return whether the real file exists, and neither it nor a parent directory has been removed in the layer."""
        ancestor = path
        while isdir(self._removed) and ancestor != "/":
            if lexists(self._tombstone(ancestor)):
                return False
            ancestor = dirname(ancestor)
        return lexists(path)

    def _find(self, path: str) -> str:
        copy = self._files + path
        is_replaced = lexists(copy) and not (isdir(copy) and isdir(path))
        return path if not is_replaced and self._is_visible(path) else copy

    def to_read(self, path: str, follow: bool = True) -> str:
        """Return the path at which to read `path`: its scratch copy if there is one."""
        if not isdir(self._files) or path.startswith(("/dev/", "/proc/")):
            return path
        location = self._find(real := self._resolve(path, follow))
        return path if location == real and not os.getcwd().startswith(self._files) else location

    def copy_of(self, path: str) -> str | None:
        """Return the scratch copy of a file or a directory, if it has one. The hooks do not see this lookup."""
        with self.passthrough(), scopes.muted():
            if not isdir(self._files):
                return None
            return copy if lexists(copy := self._files + self._resolve(path, True)) else None

    def to_write(self, path: str, *, keep: bool = True, follow: bool = True) -> str:
        """Return the path at which to change `path`. With `keep`, its current content is copied there first."""
        if path in _HARMLESS or (real := self._resolve(path, follow)).startswith(f"{self._directory}/"):
            return path
        self._on_write(real)
        if real.startswith(self._overlays):
            return _GUARDED + real
        if not isdir(self._find(dirname(real))):
            raise _error(errno.ENOENT, path)
        copy = self._files + real
        os.makedirs(dirname(copy), exist_ok=True)
        if not lexists(copy) and self._is_visible(real) and (keep or isdir(real)):
            _copy(real, copy)
        return copy

    def list_directory(self, path: str) -> list[str] | None:
        """Return a directory's entries, or None if the layer has not changed it."""
        if not isdir(self._files) or not isdir(copy := self._files + (real := self._resolve(path, True))):
            return None
        real_names = os.listdir(real) if self._is_visible(real) else []
        visible = [name for name in real_names if not lexists(self._tombstone(os.path.join(real, name)))]
        return list(dict.fromkeys([*visible, *os.listdir(copy)]))

    def remove(self, path: str, operation: Callable[[str], None]) -> None:
        target = self.to_write(path, keep=False, follow=False)
        if target.startswith(self._files):
            if isdir(target) and self.list_directory(path):
                raise _error(errno.ENOTEMPTY, path)
            if not lexists(target) and self._is_visible(self.apparent(target)):
                open(target, "xb").close()
        operation(target)
        self._mark_removed(target)

    def move(self, source: str, destination: str, operation: Callable[[str, str], None]) -> None:
        origin = self._copy_tree(source)
        target = self.to_write(destination, keep=False, follow=False)
        try:
            operation(origin, target)
        except OSError as error:
            if error.errno != errno.EXDEV:  # An overlay cannot rename a directory of its lower layer.
                raise
            import shutil

            if isdir(target):
                os.rmdir(target)
            shutil.move(origin, target)
        self._mark_removed(origin)
        self._mark_removed(target)

    def _copy_tree(self, path: str) -> str:
        copy = self.to_write(path, follow=False)
        if copy.startswith(self._files) and isdir(copy) and not os.path.islink(copy):
            for name in self.list_directory(path) or ():
                self._copy_tree(os.path.join(path, name))
        return copy

    def _mark_removed(self, copy: str) -> None:
        if copy.startswith(self._files):
            os.makedirs(self._removed, exist_ok=True)
            open(self._tombstone(self.apparent(copy)), "wb").close()


def _copy(real: str, copy: str) -> None:
    mode = os.lstat(real).st_mode
    if stat.S_ISDIR(mode):
        os.mkdir(copy)
    elif stat.S_ISLNK(mode):
        os.symlink(os.path.realpath(real), copy)
    elif stat.S_ISREG(mode):
        import shutil

        shutil.copy2(real, copy)


def redirect_tmpdir(directory: Path) -> None:
    """Give native code a writable temporary directory.

    Only C's `getenv` sees the change. `os.environ` keeps its value, so Python's paths match the recorded ones.
    """
    private = directory / "tmp"
    private.mkdir(exist_ok=True)
    if os.environ.get("TMPDIR") == str(private):
        del os.environ["TMPDIR"]
        if original := os.environ.get(_ORIGINAL_TMPDIR):
            os.environ["TMPDIR"] = original
    os.putenv(_ORIGINAL_TMPDIR, os.environ.get("TMPDIR", ""))
    os.putenv("TMPDIR", private)
