"""The engine's `CodeInspector` for a Python agent. Its methods are called muted, and load what they need."""

import sys
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from otel_agent_replay.model import callers
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.model.run import WHOLE_PROJECT

if TYPE_CHECKING:
    from otel_agent_replay.fingerprints.libraries import RecordedLibraries, Versions
    from otel_agent_replay.fingerprints.sources import LoadedModules
    from otel_agent_replay.fingerprints.tools import ToolFingerprints


class PythonInspector:
    def __init__(self, plan: ReplayPlan) -> None:
        self._run = plan.run
        self._root = Path(plan.root)
        self._module_count = 0
        self._have_changed = False

    def have_modules_changed(self) -> bool:
        module_count = callers.module_count()
        if module_count != self._module_count:
            from otel_agent_replay.fingerprints import sources

            self._have_changed = sources.have_modules_changed(self._run.sources, self._root)
            self._module_count = module_count  # Last, so that no other thread takes the old answer for current.
        return self._have_changed

    def compare(self, code: Call, fingerprint: str) -> tuple[bool, bool]:
        from otel_agent_replay.fingerprints import sources

        today = self._fingerprints.fingerprint(code.code or (), code.input)
        return sources.is_part(today.digest, [fingerprint]), today.is_complete

    def configuration(self, code: Call) -> tuple[list[str], list[str]]:
        today = self._fingerprints.fingerprint(code.code or (), code.input)
        parsed = (module.parsed for module in self._modules.by_path().values() if module.parsed)
        imports = {name.partition(".")[0] for module in parsed for name in module.imports} - {""}
        packages = self._libraries.related(today.configurable, imports) if today.configurable else ()
        return sorted(packages), sorted(today.configured)

    def other_libraries(self, code: Call, fingerprint: str) -> "Versions":
        from otel_agent_replay.fingerprints import sources

        if not self._libraries.has_differences():
            return {}
        if fingerprint == WHOLE_PROJECT:
            return self._libraries.differences(None)
        today = self._fingerprints.fingerprint(code.code or (), code.input)
        # If a constant differs, any library may have computed it.
        return self._libraries.differences(today.libraries if sources.is_part(today.digest, [fingerprint]) else None)

    @cached_property
    def _libraries(self) -> "RecordedLibraries":
        from otel_agent_replay.fingerprints.libraries import RecordedLibraries

        return RecordedLibraries(self._run)

    @cached_property
    def _modules(self) -> "LoadedModules":
        from otel_agent_replay.fingerprints.sources import LoadedModules

        return LoadedModules(self._root, started_ns=sys.maxsize)

    @cached_property
    def _fingerprints(self) -> "ToolFingerprints":
        from otel_agent_replay.fingerprints.tools import ToolFingerprints

        return ToolFingerprints(self._root, self._modules)
