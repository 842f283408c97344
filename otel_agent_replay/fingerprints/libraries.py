"""The installed libraries that a run's tools may have used, and those of them that have another version today."""

import sys
from collections.abc import Iterable, Set
from functools import cached_property
from typing import Any

from otel_agent_replay.fingerprints import sources
from otel_agent_replay.model import callers
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.model.run import Run
from otel_agent_replay.project.distributions import Distributions

# By a library's name, its recorded version and today's. One that is not installed has None.
Versions = dict[str, list[str | None]]

_OUR_PACKAGE = __name__.partition(".")[0]


def describe(installed: Distributions, imports: Iterable[str]) -> dict[str, str]:
    """Return the value of a `LIBRARIES` note. It needs no metadata to be read, which is left to the replay."""
    loaded = {name.partition(".")[0] for name in callers.libraries_loaded()} - sys.stdlib_module_names - {_OUR_PACKAGE}
    return {
        "installed": " ".join(f"{name}-{version}" for name, version in sorted(installed.versions.items())),
        "loaded": " ".join(sorted(loaded)),
        "imported": " ".join(sorted(loaded.intersection(name.partition(".")[0] for name in imports))),
    }


def noted_in(run: Run) -> list[dict[str, Any]]:
    """Return the values of a run's `LIBRARIES` notes. Each of its processes may have had another environment."""
    values = (value for reads in run.reads if reads.source == NoteSource.LIBRARIES for value in reads.values)
    return [value for value in values if isinstance(value, dict)]


class RecordedLibraries:
    """Compares a run's libraries with those of this process."""

    def __init__(self, run: Run) -> None:
        self._notes = noted_in(run)

    def has_differences(self) -> bool:
        return bool(self._notes and (self._with_other_version or self._missing))

    def differences(self, packages: Iterable[str] | None) -> Versions:
        """Return the libraries that differ among these packages and their requirements, or among all for None."""
        differing = self._with_other_version | self._missing
        if packages is None:
            return differing
        reached = {*packages, *self._installed.reached_from(packages)}
        return {name: versions for name, versions in differing.items() if name in reached}

    def related(self, packages: Set[str], imports: Set[str]) -> set[str]:
        """Return these packages, and those of the imports which require them or which they require."""
        installed = self._installed
        reached = installed.reached_from(packages)
        providers = {name for package in packages for name in installed.providers_of(package)}
        return set(packages) | {
            other
            for other in imports - sys.stdlib_module_names - {_OUR_PACKAGE}
            if reached.intersection(installed.providers_of(other)) or providers & installed.reached_from([other])
        }

    @cached_property
    def _installed(self) -> Distributions:
        return Distributions()

    @cached_property
    def _with_other_version(self) -> Versions:
        """Only a library that the recorded process had loaded can have been used."""
        recorded, loaded = self._words("installed"), self._words("loaded")
        by_name = {name: version for name, _, version in (word.rpartition("-") for word in sorted(recorded))}
        return {
            name: [by_name.get(name), version]
            for name, version in sorted(self._installed.versions.items())
            if f"{name}-{version}" not in recorded and not loaded.isdisjoint(self._installed.packages_of(name))
        }

    @cached_property
    def _missing(self) -> Versions:
        absent = (name for name in self._words("imported") if name not in sys.modules and not sources.find_module(name))
        return {name: ["installed", None] for name in sorted(absent)}

    def _words(self, field: str) -> set[str]:
        return {word for note in self._notes for word in str(note.get(field, "")).split()}
