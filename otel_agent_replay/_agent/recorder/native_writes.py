"""Finds the native libraries that the project uses, and the files that they may have written."""

import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

from otel_agent_replay._agent import hooks
from otel_agent_replay._agent.hooks import native
from otel_agent_replay.fingerprints import languages
from otel_agent_replay.project import paths, versions
from otel_agent_replay.project.distributions import Distributions

# The search delays the agent's exit, so it ends early in a large checkout.
_MAX_ENTRIES = 5000
_MAX_FILES = 100
_SQLITE_COMPANIONS = ("-wal", "-shm", "-journal")
_FOREIGN_INTERFACES = ("ctypes", "cffi")
# Their native code computes or parses, and leaves it to Python to open files.
_WRITE_THROUGH_PYTHON = frozenset(
    """
    Crypto Cryptodome PIL aiohttp asyncpg bcrypt black brotli bson cbor2 charset_normalizer cryptography fastavro
    frozenlist gevent google greenlet hiredis httptools jiter lz4 markupsafe matplotlib msgpack msgspec multidict nacl
    numpy orjson ormsgpack pandas propcache psutil psycopg pydantic pydantic_core pymongo rapidfuzz redis regex rpds
    ruamel scipy simplejson sklearn sqlalchemy tiktoken tomli tornado ujson uuid_utils watchfiles websockets wrapt
    xxhash yaml yarl zstandard
    """.split()
)

# The native code that an agent of another runtime has loaded. No hook sees it, not even if it is SQLite.
foreign_libraries: set[str] = set()


def native_libraries(imports: Iterable[str]) -> set[str]:
    """Return the modules' packages that call C or have a native extension, and whose writers are not listed."""
    packages = _packages(imports) - _packages(native.WRITERS)
    libraries = packages.intersection(_FOREIGN_INTERFACES)
    packages -= sys.stdlib_module_names
    for name, module in list(sys.modules.items()):
        if (package := name.partition(".")[0]) in packages and package not in libraries:
            # A package may only wrap an extension that lies beside it.
            members = list(_namespace(module).values()) if name == package else []
            is_alias = not str(_namespace(module).get("__name__")).startswith(package)  # As in `requests.packages`.
            if (_is_extension(module) and not is_alias) or (
                members and _is_installed(module) and any(map(_is_native, members))
            ):
                libraries.add(package)
    return libraries


def loaded_unknown() -> set[str]:
    """Return the loaded packages whose native code may write files, whoever imported them."""
    modules = list(sys.modules.items())
    extensions = (name for name, module in modules if _is_extension(module) and _is_installed(module))
    ctypes_users = (name for name in list(native.ctypes_users) if _is_installed(sys.modules.get(name)))
    return (_packages([*extensions, *ctypes_users]) - _known()) | native.indirect_writers | foreign_libraries


def depending_on(natives: Set[str], imports: Iterable[str]) -> set[str]:
    """Return the modules' packages that are or require one of the native ones, other than through a known library."""
    known = _known()
    loaded = (name for name in imports if _is_installed(sys.modules.get(name))) if natives else ()
    if not (packages := _packages(loaded) - known):
        return set()
    installed = Distributions()

    def is_followed(distribution: str) -> bool:
        own = installed.packages_of(distribution)
        return known.isdisjoint(own) and any(name in sys.modules for name in own)

    provided = {name: map(installed.packages_of, installed.reached_from([name], is_followed)) for name in packages}
    return {name for name in packages if not natives.isdisjoint({name}.union(*provided[name]))}


def _known() -> set[str]:
    """Return the packages whose writes are hooked or listed, or that make none."""
    listed = _packages([*native.WRITERS, *native.CLIENTS, *hooks.watched_modules(), __name__])
    return (listed - native.indirect_writers) | _WRITE_THROUGH_PYTHON | versions.SDKS


def unknown(libraries: set[str]) -> list[str]:
    """Return the libraries that may write files, as far as we know."""
    return sorted(libraries - _packages(native.CLIENTS) - _WRITE_THROUGH_PYTHON) if libraries else []


def _packages(modules: Iterable[str]) -> set[str]:
    return {name.partition(".")[0] for name in modules}


def _namespace(module: object) -> dict[str, Any]:
    # Not `vars`: that would load a lazy module.
    return object.__getattribute__(module, "__dict__") if type(module) is ModuleType else {}


def _is_extension(module: object) -> bool:
    return str(_namespace(module).get("__file__")).endswith(".so")


def _is_installed(module: object) -> bool:
    return "-packages/" in str(_namespace(module).get("__file__"))


def _is_native(value: object) -> bool:
    is_shared_library = type(value).__name__ in ("CDLL", "FFI", "FFILibrary")
    return is_shared_library or (_is_extension(value) and _is_installed(value))


def changed_since(root: Path, time_ns: int) -> list[str]:
    """Return the changed files, except logs, caches, a hooked SQLite's, and those that the agent's output goes to."""
    outputs = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            outputs.add(os.fstat(descriptor).st_ino)
    changed = []
    for entry in islice(_entries(root), _MAX_ENTRIES):
        with suppress(OSError):
            if entry.is_file(follow_symlinks=False) and entry.stat().st_mtime_ns > time_ns:
                name = paths.relative(entry.path, root)
                is_hooked = not foreign_libraries and _is_sqlite(entry.path)
                if not (entry.inode() in outputs or paths.is_housekeeping(name) or is_hooked):
                    changed.append(name)
    return changed[:_MAX_FILES]


def _entries(root: Path) -> Iterator[os.DirEntry[str]]:
    """Yield the entries that are nearest to the root first."""
    directories = deque([str(root)])
    while directories:
        with suppress(OSError), os.scandir(directories.popleft()) as entries:
            for entry in entries:
                if entry.name[0] != "." and entry.name not in languages.NOT_SEARCHED:
                    yield entry
                    if entry.is_dir(follow_symlinks=False):
                        directories.append(entry.path)


def _is_sqlite(path: str) -> bool:
    with open(path, "rb") as file:
        return path.endswith(_SQLITE_COMPANIONS) or file.read(13) == b"SQLite format"
