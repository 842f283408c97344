"""The calls in progress of a replay. Each class carries out one kind of the engine's decisions."""

import json
import threading
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple, NoReturn, TypeVar

from otel_agent_replay._agent.boundary import END, ActiveCall, Phase
from otel_agent_replay._agent.hooks import writes
from otel_agent_replay._agent.player import endings, schedule
from otel_agent_replay._agent.player.playback import Playback
from otel_agent_replay._agent.replay_files import SOCKET
from otel_agent_replay._agent.threads import running_task
from otel_agent_replay.engine.decisions import Answer, RunBody, Wait
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model import values
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.run import RUN, Http, Step
from otel_agent_replay.model.scope import RunHandle, Scope

T = TypeVar("T")
_PARKED_POLL_SECONDS = 0.1
_PARKED_TIMEOUT_SECONDS = 5.0
_CANCELLED = object()
_UNCERTAIN = object()
_UNREAD = object()


class _Raise(NamedTuple):
    error: BaseException


class ReplayedCall(ActiveCall):
    """The base class. By itself it runs the call's body unchecked, so only later calls can show a difference."""

    def __init__(self, call: Call, scope: Scope, index: int) -> None:
        """`index` is the call's recorded step, or that of its caller if it has none."""
        super().__init__(call, scope, str(index))
        if self.body_scope is not scopes.MUTED:
            self.body_scope.step_index = index

    def _on_result(self, phase: Phase, value: Any) -> None:
        pass

    def _on_error(self, phase: Phase, error: BaseException) -> None:
        pass

    def close(self, *, complete: bool = False) -> None:
        pass


class Answered(ReplayedCall):
    """Plays back a recorded step, each part of it in its turn."""

    performs = False

    def __init__(self, playback: Playback, decision: Answer, call: Call, scope: Scope) -> None:
        step: Step = decision.content
        super().__init__(call, scope, step.index)
        self.decision = decision
        self._step = step
        self._playback = playback
        self._schedule = playback.schedule
        self._is_closed = False
        self._reads_ahead = call.reads_ahead
        if isinstance(step.payload, Http):
            self._output, pieces = step.payload.response, step.payload.chunks
        else:
            self._output, pieces = step.function.output, step.function.items
        self._pieces = iter(pieces)
        # A step's parts are its start, its answer, each piece and its error. Its n turns go to the last n parts.
        has_answer = step.unfinished not in ("sending", "waiting")
        self._parts_left = 1 + has_answer + len(pieces) + (step.error is not None)
        while self._schedule.turns.remaining(step.index) > self._parts_left:
            self._schedule.mark_passed(self._schedule.turns.take(step.index) or 0)
        if (start := self._next_position()) is not None:
            self._schedule.mark_passed(start)

    @property
    def is_at_end(self) -> bool:
        """Whether all of a complete answer has been delivered, so that only its end is left."""
        return self._parts_left == 0 and self._step.unfinished is None

    def _next_position(self) -> int | None:
        self._parts_left -= 1
        turns, index = self._schedule.turns, self._step.index
        return turns.take(index) if turns.remaining(index) > self._parts_left else None

    def _decode(self, recorded: Any) -> Any:
        return recorded if isinstance(self._step.payload, Http) else self._playback.decode(recorded, self._step.index)

    def _decode_error(self) -> _Raise:
        return _Raise(self._playback.decode(self._step.error, self._step.index))

    def _next_part(self, phase: Phase) -> tuple[Any, int | None]:
        """Return what happens next, and the position in the recorded order at which it may."""
        step = self._step
        if phase == "reading" and (piece := next(self._pieces, END)) is not END:
            return self._decode(piece), self._next_position()
        stops_here = step.unfinished == phase or (step.unfinished == "sending" and phase == "waiting")
        if not stops_here or self._is_closed:
            return (self._decode(self._output), self._next_position()) if phase == "waiting" else (END, None)
        if step.outcome == "uncertain":
            return _UNCERTAIN, self._schedule.turns.end
        if step.error is None:
            return _UNREAD, None
        return _CANCELLED if step.outcome == "cancelled" else self._decode_error(), self._next_position()

    def _replay_phase(self, phase: Phase) -> Any:
        part, position = self._next_part(phase)
        if position is not None:
            self._schedule.wait(position)
        if part is _CANCELLED:  # By a signal, such as Ctrl-C.
            part = self._decode_error()
        return self._deliver(part)

    async def _replay_phase_async(self, phase: Phase) -> Any:
        part, position = self._next_part(phase)
        try:
            with scopes.muted():
                if self._step.awaits_message:
                    await endings.at_last_message(self._playback)
                if position is not None:
                    await self._schedule.wait_async(position)
                elif phase == "waiting":
                    await schedule.yield_once()
                if part is _CANCELLED:
                    await self._await_cancellation()
                if self._reads_ahead and (part is _UNREAD or part is _UNCERTAIN):
                    await schedule.wait_until_idle()  # The agent may yet close the call, or exit.
        except BaseException:
            self.close()
            raise
        return self._deliver(part)

    async def _await_cancellation(self) -> NoReturn:
        await schedule.fast_forward_until_cancelled(self._playback.seconds_until_end_of(self._step) + 1)
        index = self._step.index
        if self._playback.run.outcome == "uncertain":
            self._playback.stop(events.Incomplete(index, f"the recording ends here: step {index} was interrupted"))
        reason = f"step {index} was cancelled when it was recorded, and nothing cancels it now"
        self._playback.stop(events.Diverged(index, reason))

    def _deliver(self, part: Any) -> Any:
        if part is _UNCERTAIN:
            self._stop_at_uncertain_outcome()
        if part is _UNREAD:
            reason = f"the agent read more of step {self._step.index} than it did when recorded"
            self._playback.stop(events.Diverged(self._step.index, reason))
        if isinstance(part, _Raise):
            self.close()
            raise part.error
        return part

    def _stop_at_uncertain_outcome(self) -> NoReturn:
        if threading.current_thread().daemon and self._playback.run.outcome != "uncertain":
            threading.Event().wait()  # The program ended without waiting for this thread, and will again.
        reason = (
            f"step {self._step.index} ({self._step.name}) started, and its outcome is uncertain. "
            "If you find out how it ended, say so with `otr reconcile`"
        )
        self._playback.stop(events.Incomplete(self._step.index, reason))

    def close(self, *, complete: bool = False) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._schedule.skip(self._step.index)

    def verify(self, field: str, recorded: Any, actual: Any) -> None:
        recorded, actual = values.encode(recorded), values.encode(actual)
        with scopes.muted(), self._playback.engine_lock:
            findings = self._playback.engine.verify(self._step.index, field, recorded, actual)
        self._playback.report(findings)
        if findings and isinstance(findings[-1], events.ValuesDiffer) and findings[-1].stops:
            self._playback.stop(None)


class Immediate(ReplayedCall):
    """Returns an answer, or raises an exception, that has no turn to wait for."""

    performs = False

    def __init__(self, call: Call, scope: Scope, answer: Any, pieces: Iterable[Any] = ()) -> None:
        super().__init__(call, scope, scope.step_index)
        self._answer = answer
        self._pieces = iter(pieces)

    def _replay_phase(self, phase: Phase) -> Any:
        if phase != "waiting":
            return next(self._pieces, END) if phase == "reading" else None
        if isinstance(self._answer, BaseException):
            raise self._answer
        return self._answer

    async def _replay_phase_async(self, phase: Phase) -> Any:
        if phase == "waiting":
            await schedule.yield_once()
        return self._replay_phase(phase)


class Rerun(ReplayedCall):
    """Runs a body against its recorded children, and writes how it ended to the journal for the verdict to compare."""

    def __init__(self, playback: Playback, index: int, call: Call, scope: Scope) -> None:
        super().__init__(call, scope, index)
        self._playback = playback
        self._index = index
        # None once the call has ended.
        self._result: dict[str, Any] | None = {}

    def _on_result(self, phase: Phase, value: Any) -> None:
        if value is END:
            self.close()
        elif self._result is not None and phase == "waiting":
            self._result["returned"] = self._playback.encode(value)
        elif self._result is not None and phase == "reading":
            self._result.setdefault("yielded", []).append(self._playback.encode(value))

    def _on_error(self, phase: Phase, error: BaseException) -> None:
        if self._result is not None:
            self._result.pop("returned", None)
            self._result["raised"] = self._playback.encode_error(error)
        self.close()

    def close(self, *, complete: bool = False) -> None:
        if (result := self._result) is not None:
            self._result = None
            self._playback.journal.write(events.BodyEnded(self._index, result))
            self._on_end()

    def _on_end(self) -> None:
        self._playback.schedule.settle()


class RerunInTurn(Rerun):
    """Runs a body that the recorded order assumes to be skipped. Its result waits for the recorded one's turn."""

    def __init__(self, playback: Playback, step: Step, call: Call, scope: Scope) -> None:
        super().__init__(playback, step.index, call, scope)
        self._schedule = playback.schedule
        self._position = None
        if self._schedule.turns.remaining(step.index) == 1 and not step.function.items and step.outcome != "cancelled":
            self._position = self._schedule.turns.take(step.index)
        else:
            self._schedule.skip(step.index)

    def finish(self, perform: Callable[[], T]) -> T:
        def perform_and_wait() -> T:
            value = perform()
            if self._position is not None:
                with scopes.muted():
                    self._schedule.wait(self._position)
            return value

        return super().finish(perform_and_wait)

    async def finish_async(self, perform: Callable[[], Awaitable[T]]) -> T:
        async def perform_and_wait() -> T:
            value = await perform()
            if self._position is not None:
                with scopes.muted():
                    await self._schedule.wait_async(self._position)
            return value

        return await super().finish_async(perform_and_wait)

    def _on_end(self) -> None:
        self._schedule.skip(self._index)


class RerunCommand(ReplayedCall):
    """Runs a Python command, whose own player checks what it does. Its exit is compared, and waits for its turn."""

    def __init__(self, playback: Playback, decision: RunBody, call: Call, scope: Scope) -> None:
        assert decision.step is not None
        step = decision.step
        super().__init__(call, scope, step.index)
        self.rerun_command = step.index
        self._playback, self._schedule = playback, playback.schedule
        statuses = [item["status"] for item in step.function.items if isinstance(item, dict) and "status" in item]
        self._status = statuses[0] if statuses else -1
        for event in decision.events:
            for use in event.skipped if isinstance(event, events.Matched) else ():
                self._schedule.skip(use)
        positions = list(self._schedule.turns.take_all(step.index))
        self._exit_position = positions.pop() if positions and statuses else None
        self._schedule.mark_passed(*positions)

    def _on_result(self, phase: Phase, value: Any) -> None:
        status = value.get("status", -1) if isinstance(value, dict) else -1
        # Whether a signal arrives before the command has ended is a matter of timing.
        if status != self._status and min(status, self._status) >= 0:
            reason = f"step {self.id} ran again, and ended differently"
            self._playback.stop(events.Diverged(int(self.id), reason, {"status": self._status}, {"status": status}))

    def _position_of(self, value: Any) -> int | None:
        return self._exit_position if isinstance(value, dict) and "status" in value else None

    def next(self, perform: Callable[[], T]) -> T:
        value = super().next(perform)
        if (position := self._position_of(value)) is not None:
            with scopes.muted():
                self._schedule.wait(position)
        return value

    async def next_async(self, perform: Callable[[], Awaitable[T]]) -> T:
        value = await super().next_async(perform)
        if (position := self._position_of(value)) is not None:
            with scopes.muted():
                await self._schedule.wait_async(position)
        return value


class EntryCall(Rerun):
    """Runs the run's entry function, request or job."""

    def __init__(self, playback: Playback, call: Call, scope: Scope) -> None:
        super().__init__(playback, RUN, call, scope)
        entry = playback.run.entry
        run = RunHandle(is_process=False, awaits_tasks=bool(entry and (entry.is_hosted or entry.kind == "request")))
        self.body_scope = Scope(run, str(RUN), correlation=scope.correlation)

    def _on_end(self) -> None:
        endings.after_background_tasks(self._playback, self.body_scope.run, self._end_run)

    def _end_run(self) -> None:
        writes.report_unclosed(self.body_scope.run)
        self.body_scope.run.ended = True
        self._playback.end_run()


class Parked(ReplayedCall):
    """Never returns."""

    performs = False

    def __init__(self, playback: Playback, decision: Wait, call: Call, scope: Scope) -> None:
        super().__init__(call, scope, scope.step_index)
        self._playback = playback
        self._decision = decision
        self._idle_timer = schedule.IdleTimer()

    def _stop_if_stuck(self) -> None:
        is_excused = self._decision.is_excused_by_entry and self._playback.engine.has_entered
        if not is_excused and self._idle_timer.exceeds(_PARKED_TIMEOUT_SECONDS):
            self._playback.stop(self._decision.reason)

    def _replay_phase(self, phase: Phase) -> NoReturn:
        while True:
            threading.Event().wait(_PARKED_POLL_SECONDS)
            self._stop_if_stuck()

    async def _replay_phase_async(self, phase: Phase) -> NoReturn:
        import asyncio

        with scopes.muted():
            while True:
                await asyncio.sleep(_PARKED_POLL_SECONDS)
                self._stop_if_stuck()


class Live(Immediate):
    """Has the runner make a fork's model call, since only the runner has the network and the API key."""

    def __init__(self, playback: Playback, replaced: Step | None, call: Call, scope: Scope) -> None:
        super().__init__(call, scope, None)
        self._playback = playback
        self._index = replaced.index if replaced else None
        self._request = {**call.input, "body": call.body.decode("latin-1"), "step": self._index}
        # What the runner really sent, after the fork's changes.
        self.sent: Any = {}

    def _send_to_runner(self) -> Any:
        with scopes.muted():
            import socket

            with socket.socket(socket.AF_UNIX) as runner:
                runner.settimeout(None)
                runner.connect(str(self._playback.journal.directory / SOCKET))
                runner.sendall(json.dumps(self._request).encode() + b"\n")
                response = json.load(runner.makefile("rb"))
        if "failure" in response:
            self._playback.stop(events.Incomplete(self._index, response["failure"]))
        self.sent = response["sent"]
        self._pieces = (chunk.encode("latin-1") for chunk in response["pieces"])
        return response["head"]

    def _replay_phase(self, phase: Phase) -> Any:
        return self._send_to_runner() if phase == "waiting" else super()._replay_phase(phase)

    async def _replay_phase_async(self, phase: Phase) -> Any:
        if phase != "waiting" or running_task() is None:
            return self._replay_phase(phase)
        import asyncio

        with scopes.muted():
            return await asyncio.to_thread(self._send_to_runner)
