"""The installed distributions: their versions, their packages, and what they require.

`importlib.metadata` is not used, since importing it would slow every start.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import cached_property

_METADATA_SUFFIXES = (".dist-info", ".egg-info")
_REQUIREMENT = r"(?m)^Requires-Dist: *([\w.-]+)(.*)"
_FOR_DEVELOPERS = r"""extra *== *["'](dev|doc|test|lint|typing|mypy|check|bench|cover)"""
_TOP_LEVEL_NAME = r"(?m)^(\w+)(?:/|\.py,|\.[\w.-]*so,|$)"


def _normalize(name: str) -> str:
    return name.lower().replace("_", "-").replace(".", "-")


class Distributions:
    """Those on `sys.path`, by normalized name. Their files are read only when a question needs them."""

    def __init__(self) -> None:
        self.versions: dict[str, str] = {}
        self._directories: dict[str, str] = {}
        self._packages: dict[str, frozenset[str]] = {}
        self._requirements: dict[str, frozenset[str]] = {}
        for directory in filter(os.path.isdir, sys.path):
            for entry in os.listdir(directory):
                if entry.endswith(_METADATA_SUFFIXES):
                    name, _, version = entry.rpartition(".")[0].partition("-")
                    self.versions.setdefault(_normalize(name), version.partition("-")[0])
                    self._directories.setdefault(_normalize(name), os.path.join(directory, entry))

    def packages_of(self, name: str) -> frozenset[str]:
        """Return the top-level packages and modules that a distribution installs."""
        if name not in self._packages:
            listing = self._read(name, "RECORD") or self._read(name, "top_level.txt") or name.replace("-", "_")
            self._packages[name] = frozenset(re.findall(_TOP_LEVEL_NAME, listing))
        return self._packages[name]

    def reached_from(self, packages: Iterable[str], is_followed: Callable[[str], bool] = lambda _: True) -> set[str]:
        """Return the distributions of these packages, and all that they require, also if that is not installed.

        Optional requirements count, except those for a library's own developers.
        """
        reached: set[str] = set()
        pending = [name for package in packages for name in self.providers_of(package)]
        while pending:
            if (name := pending.pop()) not in reached and is_followed(name):
                reached.add(name)
                pending += self._requirements_of(name)
        return reached

    def providers_of(self, package: str) -> list[str]:
        if (name := _normalize(package)) in self.versions and package in self.packages_of(name):
            # Plug-ins such as `llama-index-llms-openai` extend the package that they are named after.
            namesakes = (other for other in self.versions if f"{other}-".startswith(f"{name}-"))
            return [other for other in namesakes if package in self.packages_of(other)]
        return self._by_package.get(package, [])

    @cached_property
    def _by_package(self) -> dict[str, list[str]]:
        providers: dict[str, list[str]] = {}
        for name in self.versions:
            for package in self.packages_of(name):
                providers.setdefault(package, []).append(name)
        return providers

    def _requirements_of(self, name: str) -> frozenset[str]:
        if name not in self._requirements:
            lines = re.findall(_REQUIREMENT, self._read(name, "METADATA") or self._read(name, "PKG-INFO"))
            required = (other for other, condition in lines if not re.search(_FOR_DEVELOPERS, condition))
            self._requirements[name] = frozenset(map(_normalize, required))
        return self._requirements[name]

    def _read(self, name: str, file: str) -> str:
        try:
            with open(os.path.join(self._directories[name], file), encoding="utf-8", errors="replace") as stream:
                return stream.read()
        except (KeyError, OSError):
            return ""
