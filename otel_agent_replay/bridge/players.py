"""The players of an agent in another process, which rebuilds recorded values itself."""

from typing import Any

from otel_agent_replay._agent.boundary import ActiveCall
from otel_agent_replay._agent.player import earlier_runs
from otel_agent_replay._agent.player.active_calls import Answered, Immediate
from otel_agent_replay._agent.player.playback import Playback
from otel_agent_replay._agent.player.player import Player
from otel_agent_replay.bridge.inspector import BridgeInspector
from otel_agent_replay.bridge.reruns import RerunInTurns
from otel_agent_replay.engine.decisions import RunBody
from otel_agent_replay.model import values
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.run import Step
from otel_agent_replay.model.scope import Scope


class _EncodedPlayback(Playback):
    """Leaves recorded values as typed JSON, since the agent's own runtime rebuilds them."""

    def decode(self, encoded: Any, step: int | None = None) -> Any:
        is_error = isinstance(encoded, dict) and encoded.get(values.TAG) == "error"
        return values.EncodedError(encoded) if is_error else values.Encoded(encoded)


class BridgePlayer(Player):
    playback_type = _EncodedPlayback
    inspector_type = BridgeInspector
    # The recorded step that answers the latest call, if one does.
    latest_step: Step | None = None

    def open(self, call: Call, scope: Scope) -> ActiveCall:
        opened = super().open(call, scope)
        self.latest_step = opened.decision.content if isinstance(opened, Answered) else None
        return opened

    def _run_body(self, decision: RunBody, call: Call, scope: Scope) -> ActiveCall:
        if call.kind == "tool" and decision.step and decision.mode in ("checked", "checked_in_turn"):
            return RerunInTurns(self.playback, decision.step, call, scope)
        return super()._run_body(decision, call, scope)


class _EncodedEarlierPlayback(_EncodedPlayback, earlier_runs.EarlierPlayback):
    pass


class EarlierRunPlayer(earlier_runs.EarlierRunPlayer):
    playback_type = _EncodedEarlierPlayback
    inspector_type = BridgeInspector

    def open(self, call: Call, scope: Scope) -> ActiveCall:
        try:
            return super().open(call, scope)
        except ConnectionError as miss:  # The agent is to get it as the call's answer.
            return Immediate(call, scope, miss)
