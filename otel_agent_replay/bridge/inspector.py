"""The engine's `CodeInspector` for an agent of another runtime. Any of its tools may reach any module or package."""

from functools import cached_property

from otel_agent_replay._agent.player.inspector import PythonInspector
from otel_agent_replay.fingerprints.libraries import Versions
from otel_agent_replay.model.call import Call


class BridgeInspector(PythonInspector):
    # Today's versions, which are set when the agent first reaches the bridge.
    packages: dict[str, str]

    def other_libraries(self, code: Call, fingerprint: str) -> Versions:
        return self._differences

    @cached_property
    def _differences(self) -> Versions:
        """A package that is gone may be one that nothing loads, so it does not keep a body from running."""
        recorded, runtime = self._run.provenance.get("packages", {}), self._run.provenance.get("runtime")
        today = {name: self.packages.get(name, "absent") for name in recorded if name != runtime}
        return {name: [recorded[name], version] for name, version in sorted(today.items()) if version != recorded[name]}
