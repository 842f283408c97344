"""The project's source files: the modules that the agent has loaded, and the tracked files that it has used.

A file is keyed by its path from the project's root, and a module that lies elsewhere by `import NAME`. Its digest
is that of its bytes, followed for Python by `/` and that of its syntax tree. Whoever knew the rest of
a file could test guesses of a password against those, so a file that holds one gets a keyed digest.
"""

import hashlib
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from otel_agent_replay.fingerprints import syntax
from otel_agent_replay.model import callers
from otel_agent_replay.project import paths
from otel_agent_replay.redact import placeholders

Digests = Mapping[str, Sequence[str]]

_IMPORT = "import "
_FOREIGN_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".json")
_ABSENT = "absent"
_KEYED = "keyed:"
# It matches no file, since the code that ran is no longer on disk.
_EDITED_WHILE_RUNNING = "edited while running"
# Parsing delays the agent's first tool call, so modules beyond this many bytes get no syntax digest.
_PARSE_LIMIT = 2**20


@dataclass(slots=True, eq=False, repr=False)
class LoadedModule:
    key: str
    path: str
    namespace: dict[str, Any]
    digest: str
    parsed: syntax.Module | None


class LoadedModules:
    """The project's modules in this process. Each is read and parsed once."""

    def __init__(self, root: Path, started_ns: int) -> None:
        self._root, self._started_ns = root, started_ns
        self._by_path: dict[str, LoadedModule] = {}
        self._modules_seen = 0
        self._parse_budget = _PARSE_LIMIT

    def by_path(self) -> dict[str, LoadedModule]:
        count = callers.module_count()
        if count != self._modules_seen:
            newly_loaded = {
                path: self._load(name, path, namespace)
                for name, path, namespace in callers.own_modules()
                if path not in self._by_path
            }
            self._by_path = self._by_path | newly_loaded  # A new dict, since other threads may be reading.
            self._modules_seen = count
        return self._by_path

    def _load(self, name: str, path: str, namespace: dict[str, Any]) -> LoadedModule:
        key = module_key(name, path, self._root)
        try:
            source = Path(path).read_bytes()
            if os.stat(path).st_ctime_ns > self._started_ns:
                return LoadedModule(key, path, namespace, _EDITED_WHILE_RUNNING, None)
        except OSError:
            return LoadedModule(key, path, namespace, _EDITED_WHILE_RUNNING, None)
        self._parse_budget -= len(source)
        parsed = syntax.parse(source) if self._parse_budget >= 0 and namespace else None
        digest = f"{syntax.digest(source)}/{parsed.digest}" if parsed else syntax.digest(source)
        return LoadedModule(key, path, namespace, digest, parsed)


def module_key(name: str, path: str, root: Path) -> str:
    relative = paths.relative(path, root)
    if name == path:  # Another runtime's module, which is imported by its path.
        return _IMPORT + os.path.relpath(path, root) if os.path.isabs(relative) else relative
    if os.path.isabs(relative) or "-packages/" in relative:
        return _IMPORT + ("__main__" if name == "__mp_main__" else name)
    return relative


def path_of(key: str, root: Path) -> Path:
    """Return where a recorded file is today. A trace can point only at the project's files and at modules."""
    if key.startswith(f"{_IMPORT}../"):
        return root / key.removeprefix(_IMPORT) if key.endswith(_FOREIGN_SUFFIXES) else root
    if key.startswith(_IMPORT):
        return Path(find_module(key.removeprefix(_IMPORT)))
    return root if os.path.isabs(key) or ".." in key.split("/") else root / key


def digest_file(path: Path) -> str:
    digest = _digest_of_bytes(path)
    parsed = parse_file(path) if path.suffix == ".py" else None
    return f"{digest}/{parsed.digest}" if parsed else digest


def keyed(digest: str, mtime_ns: int = 0) -> str:
    """Return a digest that only the redaction key can check, with the time at which its file was written."""
    if not all(len(part) == syntax.DIGEST_LENGTH for part in digest.split("/")):
        return digest
    marks = "/".join(map(placeholders.mark_of, digest.split("/")))
    # A build may give the same whole second to every version of a file.
    return f"{_KEYED}{marks}@{mtime_ns:x}" if mtime_ns % 10**9 else f"{_KEYED}{marks}"


def is_keyed(digest: str) -> bool:
    return digest.startswith(_KEYED)


def needs_other_key(digests: Sequence[str]) -> bool:
    """Return whether the digests were made with a redaction key that this machine lacks."""
    marks = [digest.removeprefix(_KEYED) for digest in digests if is_keyed(digest)]
    return bool(marks and placeholders.key_for_replay()) and not any(map(placeholders.has_our_key, marks))


def is_untouched(path: Path, digests: Sequence[str]) -> bool:
    """Return whether a file has the time that a keyed digest gives it."""
    with suppress(OSError, ValueError):
        return any(digest.endswith(f"@{os.stat(path).st_mtime_ns:x}") for digest in digests)
    return False


def is_part(current: str, digests: Sequence[str], position: int = 0) -> bool:
    """Return whether `current` is the first part of one of the digests, that of the bytes, or else the second."""
    for digest in digests:
        needs_key = is_keyed(digest) and placeholders.key_for_replay()
        parts = digest.removeprefix(_KEYED).partition("@")[0].split("/")
        if (placeholders.mark_of(current) if needs_key else current) in parts[position : position + 1]:
            return True
    return False


def parse_file(path: Path) -> syntax.Module | None:
    try:
        return syntax.parse(path.read_bytes()) if path.stat().st_size <= _PARSE_LIMIT else None
    except OSError:
        return None


def changed_files(recorded: Digests, root: Path) -> list[str]:
    """Return the recorded files in the project's directory that differ today."""
    return [key for key in recorded if not key.startswith(_IMPORT) and not _matches(path_of(key, root), recorded[key])]


def have_modules_changed(recorded: Digests, root: Path) -> bool:
    """Return whether a module is loaded that the recording lacks, or one outside the project differs."""
    for name, path, _ in callers.own_modules():
        if module_key(name, path, root) not in recorded and _IMPORT + name not in recorded:
            return True
    return not all(_matches(path_of(key, root), recorded[key]) for key in recorded if key.startswith(_IMPORT))


def find_module(name: str) -> str:
    """Return the file of a module, or "" if there is none, without importing it or its packages."""
    if isinstance(loaded := getattr(sys.modules.get(name), "__file__", None), str):
        return loaded
    package, *submodules = name.split(".")
    specs = (finder.find_spec(package, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    spec = next(filter(None, specs), None)
    for part in submodules:
        if spec is not None:
            spec = PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if spec is None:
        return ""
    if spec.has_location:
        return spec.origin or ""
    return next(iter(spec.submodule_search_locations or ()), "")  # A namespace package.


def _matches(path: Path, digests: Sequence[str]) -> bool:
    """Return whether the file has the bytes, or else the syntax tree, of one of the digests."""
    current = _digest_of_bytes(path)
    if is_part(current, digests) or (needs_other_key(digests) and is_untouched(path, digests)):
        return True
    parsed = parse_file(path) if current != _ABSENT and any("/" in digest for digest in digests) else None
    return parsed is not None and is_part(parsed.digest, digests, 1)


def has_content(path: Path, content: bytes) -> bool:
    """Return whether the file has these bytes, or else their syntax tree."""
    parsed = syntax.parse(content) if path.suffix == ".py" else None
    return _matches(path, [f"{syntax.digest(content)}/{parsed.digest}" if parsed else syntax.digest(content)])


def _digest_of_bytes(path: Path) -> str:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[: syntax.DIGEST_LENGTH]
    return _ABSENT
