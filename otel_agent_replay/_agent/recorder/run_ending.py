"""Ends a run: provisionally while it waits or its tasks are at work, and then for good."""

from collections.abc import Callable

from otel_agent_replay._agent import background_tasks
from otel_agent_replay._agent.hooks import writes
from otel_agent_replay._agent.recorder.state import RecorderState
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.records import End
from otel_agent_replay.model.run import UNFINISHED_TASKS
from otel_agent_replay.model.scope import Scope


class RunEnding:
    def __init__(self, state: RecorderState, scope: Scope) -> None:
        """`scope` is that of the run's body."""
        self._state, self._writer = state, state.writer
        self._scope, self._run = scope, scope.run
        self._is_lingering = False

    def end_after_tasks(self, end: End, write_final_end: Callable[[], None]) -> None:
        """Call `write_final_end` once no task is awaited. Until then `end` stands in, in case the process is killed."""
        if self._is_lingering:
            return
        if tasks := background_tasks.of(self._run):
            tasks.forget_cancelled()
        if not (tasks and tasks.awaited()):
            write_final_end()
            return
        self._is_lingering = True
        self._note_unfinished_tasks()
        self.write_provisional(end)
        self._state.lingering.add(self._run, tasks, write_final_end)

    def write_provisional(self, end: End) -> None:
        """Write all that is needed to replay the run up to here, while it stays open."""
        self._state.run_ended(self._scope)
        end["provisional"] = True
        self._complete(end)
        self._writer.write(end, run_id=self._run.id)

    def finish(self, end: End) -> None:
        """Note what the run leaves behind, and complete its final `end` record, which the caller writes."""
        state, run = self._state, self._run
        self._note_unfinished_tasks()
        background_tasks.release(run)
        state.unsettled.discard(run.id)
        writes.report_unclosed(run)
        state.run_ended(self._scope, is_discarded=self._writer.is_deferred(run.id))
        # A cursor may outlive the run with rows unread, and its query was answered all the same.
        for active_call in list(state.active_calls.values()):
            if active_call.kind == "db" and active_call.scope.run is run:
                active_call.abandon()
        state.turns.flush_all()
        run.ended = True
        end["correlation"] = self._scope.correlation
        self._complete(end)

    def _note_unfinished_tasks(self) -> None:
        tasks = background_tasks.of(self._run)
        if tasks and (self._is_lingering or tasks.unfinished()):
            self._writer.note(self._scope, UNFINISHED_TASKS, "", list(map(list, tasks.unfinished().items())))

    def _complete(self, end: End) -> None:
        """Add the run's attributes, and its links to the process's history."""
        if self._run.attributes:
            end["attributes"] = self._run.attributes
        if self._writer.history:
            with scopes.muted():
                self._writer.history.end_request(end)
