"""Lists the npm packages that a program can import."""

import json
from contextlib import suppress
from itertools import chain
from pathlib import Path


def installed(directory: Path) -> dict[str, str]:
    """Return the version of each package, by name. The one nearest to the directory counts, as it does for Node."""
    versions: dict[str, str] = {}
    for parent in (directory, *directory.parents):
        modules = parent / "node_modules"
        for manifest in chain(modules.glob("[!.@]*/package.json"), modules.glob("@*/*/package.json")):
            with suppress(OSError, ValueError, KeyError, TypeError):
                version = str(json.loads(manifest.read_bytes())["version"])
                versions.setdefault(manifest.parent.relative_to(modules).as_posix(), version)
    return versions
