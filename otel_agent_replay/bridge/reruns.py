"""A tool's body that runs again in an agent of another runtime."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from otel_agent_replay._agent.boundary import Phase
from otel_agent_replay._agent.player.active_calls import Rerun
from otel_agent_replay._agent.player.playback import Playback
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.run import Step
from otel_agent_replay.model.scope import Scope

T = TypeVar("T")


class RerunInTurns(Rerun):
    """Holds each part of the body's outcome until its recorded turn, since the socket adds delays of its own."""

    def __init__(self, playback: Playback, step: Step, call: Call, scope: Scope) -> None:
        super().__init__(playback, step.index, call, scope)
        self._schedule = playback.schedule
        # A step's parts are its answer, each piece and its error. Its n turns go to the last n parts.
        self._parts_left = (step.unfinished != "waiting") + len(step.function.items) + (step.error is not None)
        while self._schedule.turns.remaining(step.index) > self._parts_left:
            self._schedule.mark_passed(self._schedule.turns.take(step.index) or 0)

    async def _run_phase_async(self, phase: Phase, perform: Callable[[], Awaitable[T]]) -> T:
        """The agent has already performed the phase, and `perform` only returns or raises its outcome."""
        self._parts_left -= 1
        turns = self._schedule.turns
        if turns.remaining(self._index) > self._parts_left and (position := turns.take(self._index)) is not None:
            await self._schedule.wait_async(position)
        return await super()._run_phase_async(phase, perform)

    def _on_end(self) -> None:
        self._schedule.skip(self._index)
