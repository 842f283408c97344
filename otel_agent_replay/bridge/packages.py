"""Lists the npm packages that a program can import."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path


def installed(directory: Path) -> dict[str, str]:
    """Return the version of each package, by name, or its versions if others have copies of their own."""
    versions: defaultdict[str, set[str]] = defaultdict(set)
    seen: set[str] = set()
    for parent in (directory, *directory.parents):
        nearer = set(versions)  # The nearest one counts, as it does for Node.
        for name, version in _packages_in(parent / "node_modules", seen):
            if name not in nearer:
                versions[name].add(version)
    return {name: ", ".join(sorted(found)) for name, found in versions.items()}


def _packages_in(modules: Path, seen: set[str]) -> Iterator[tuple[str, str]]:
    if not os.path.isdir(modules) or (real_path := os.path.realpath(modules)) in seen:
        return
    seen.add(real_path)
    for manifest in chain(modules.glob("[!.@]*/package.json"), modules.glob("@*/*/package.json")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            fields = json.loads(manifest.read_bytes())
            if "os" not in fields:  # A binary for one platform, whose version follows that of the package that uses it.
                yield manifest.parent.relative_to(modules).as_posix(), str(fields["version"])
        yield from _packages_in(manifest.with_name("node_modules"), seen)
    for nested in modules.glob(".pnpm/*/node_modules"):
        yield from _packages_in(nested, seen)
