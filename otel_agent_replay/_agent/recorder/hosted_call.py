"""Records an entry function that is called inside a job or a connection: as a step there, and as a run of its own."""

from dataclasses import replace
from typing import Any

from otel_agent_replay._agent.boundary import ActiveCall, Phase
from otel_agent_replay._agent.recorder.active_call import RecordedCall
from otel_agent_replay._agent.recorder.state import RecorderState
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model import values
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.model.scope import Scope


def is_own_run(call: Call, scope: Scope) -> bool:
    """Return whether this call can be replayed without the run that makes it. Otherwise it is only a sub-agent."""
    if call.entry != "function" or not call.modules or scope.tool:
        return False
    with scopes.muted():
        return not values.has_opaque(values.encode(call.input))


class HostedCall(ActiveCall):
    """The body's steps are stored once, in the function's run. A note on the step names that run."""

    def __init__(self, state: RecorderState, call: Call, scope: Scope) -> None:
        step = RecordedCall(state, call, scope)
        run = RecordedCall(state, call, replace(scopes.process_scope(), correlation=scope.correlation))
        super().__init__(call, scope, step.id)
        self._calls = run, step
        self.body_scope = run.body_scope
        state.writer.note(step.body_scope, NoteSource.HOSTED_RUN, "", [run.body_scope.run.trace_id, run.id])
        run.body_scope.run.trace_id_fixed = True

    def _on_result(self, phase: Phase, value: Any) -> None:
        for call in self._calls:
            call._on_result(phase, value)

    def _on_error(self, phase: Phase, error: BaseException) -> None:
        for call in self._calls:
            call._on_error(phase, error)

    def close(self, *, complete: bool = False) -> None:
        for call in self._calls:
            call.close(complete=complete)
