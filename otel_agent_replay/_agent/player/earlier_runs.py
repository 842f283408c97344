"""Replays the earlier runs of the process, so that the chosen run finds in memory what they had left there."""

import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn, TypeVar, cast

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.boundary import ActiveCall, Boundary, Read
from otel_agent_replay._agent.guard import Guard
from otel_agent_replay._agent.hooks.reads import clock, machine
from otel_agent_replay._agent.player import active_calls
from otel_agent_replay._agent.player.playback import Playback
from otel_agent_replay._agent.player.player import Player
from otel_agent_replay._agent.player.schedule import IdleTimer
from otel_agent_replay._agent.replay_files import PROGRESS, Journal
from otel_agent_replay.engine import issued_ids
from otel_agent_replay.engine.decisions import RunBody, Wait
from otel_agent_replay.engine.matchers import Matcher
from otel_agent_replay.engine.matchers.earlier_runs import EarlierRunMatcher
from otel_agent_replay.model import entropy, history
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.model.run import Step
from otel_agent_replay.model.scope import Scope
from otel_agent_replay.redact import secrets

T = TypeVar("T")
_STUCK_SECONDS = 3.0


def each(
    plan: ReplayPlan, journal: Journal, guard: Guard, player_type: type["EarlierRunPlayer"] | None = None
) -> Iterator[None]:
    """Yield once for each earlier run. Meanwhile, the hook's next entry call is replaced by that run's."""
    host, silent_journal = boundary.active(), _SilentJournal(journal)
    journal.write(events.EarlierRunsStarted())
    with scopes.muted():
        progress = os.open(journal.directory / PROGRESS, os.O_WRONLY | os.O_CREAT, 0o600)
        offset = plan.earlier_runs[0].started_at - time.monotonic()

    def move_clocks_to(started_at: float) -> None:
        """What had expired between the recorded runs must expire here too."""
        with scopes.muted():
            clock.recorded_time.start_at(started_at)
            clock.recorded_time.skip_at_least(started_at - offset - time.monotonic())

    try:
        for run, ids in zip(plan.earlier_runs, issued_ids.candidates([*plan.earlier_runs, plan.run]), strict=False):
            entropy.issued_ids = ids
            move_clocks_to(run.started_at)
            with scopes.muted():
                stubbed = history.with_added_columns(run, plan.fork.stubs.items()) if plan.fork else run
                own_plan = replace(plan, run=stubbed, earlier_runs=[], break_at=None, fork=None, probe=None)
                player = (player_type or EarlierRunPlayer)(own_plan, silent_journal, guard, host)
                os.write(progress, b".")
            boundary.switch_to(player)
            with scopes.using(player.process):
                yield
            secrets.presented.known = {}  # A signature that it made with a dummy key is none of a later request's.
    finally:
        entropy.issued_ids = []
        boundary.switch_to(host)
        os.close(progress)
    move_clocks_to(plan.run.started_at)


class _SilentJournal(Journal):
    """An earlier run is not judged."""

    def __init__(self, journal: Journal) -> None:
        self.directory = journal.directory

    def write(self, event: events.Event) -> None:
        pass

    def write_once(self, event: events.Event) -> None:
        pass


class EarlierPlayback(Playback):
    max_settle_seconds = 0.1

    def stop(self, reason: events.Event | None) -> NoReturn:
        """Fail the call alone, since the chosen run may not depend on the rest of this one."""
        raise ConnectionError("otr: an earlier run's recording has no answer to this call")

    def end_run(self) -> None:
        pass


class _Rerun(active_calls.RerunInTurn):
    """Runs a tool's body, and returns its recorded result. A new one would look like a divergence of the chosen run."""

    def __init__(self, playback: Playback, step: Step, call: Call, scope: Scope) -> None:
        super().__init__(playback, step, call, scope)
        self._recorded = partial(playback.decode, step.function.output)

    def finish(self, perform: Callable[[], T]) -> T:
        with suppress(Exception):
            super().finish(perform)
        return cast(T, self._recorded())

    async def finish_async(self, perform: Callable[[], Awaitable[T]]) -> T:
        with suppress(Exception):
            await super().finish_async(perform)
        return cast(T, self._recorded())


class EarlierRunPlayer(Player):
    """Plays one earlier run. What the process does meanwhile in the background goes to the `host`."""

    playback_type = EarlierPlayback

    def __init__(self, plan: ReplayPlan, journal: Journal, guard: Guard, host: Boundary) -> None:
        super().__init__(plan, journal, guard, is_child=False)
        self._host = host
        self._entry_call: ActiveCall | None = None
        self._idle_timer = IdleTimer()

    def is_earlier_run_open(self) -> bool:
        if self._entry_call is None:
            return False
        run = self._entry_call.body_scope.run
        run.ended |= self._idle_timer.exceeds(_STUCK_SECONDS)  # What its tasks do next is not the chosen run's.
        return not run.ended

    def _create_matcher(self) -> Matcher:
        return EarlierRunMatcher(self._plan, self._code, machine.directories(Path(self._plan.root)))

    def _is_background(self, scope: Scope) -> bool:
        return scope.run.is_process and scope.run is not self.process.run

    def open(self, call: Call, scope: Scope) -> ActiveCall:
        if not self._is_background(scope):
            return super().open(call, scope)
        if call.entry:  # A second trigger must not start the chosen run yet.
            return active_calls.Parked(
                self.playback, Wait(events.EntryReached(), is_excused_by_entry=True), call, scope
            )
        return self._host.open(call, scope)

    def _run_body(self, decision: RunBody, call: Call, scope: Scope) -> ActiveCall:
        if decision.mode == "checked_in_turn" and decision.step and not call.rerun and decision.step.outcome == "ok":
            return _Rerun(self.playback, decision.step, call, scope)
        active_call = super()._run_body(decision, call, scope)
        if isinstance(active_call, active_calls.EntryCall):
            self._entry_call = active_call
        return active_call

    def read(self, read: Read, scope: Scope, perform: Callable[[], T]) -> T:
        return (self._host.read if self._is_background(scope) else super().read)(read, scope, perform)

    def sleep(self, site: str, seconds: float, scope: Scope, perform: Callable[[], None]) -> None:
        (self._host.sleep if self._is_background(scope) else super().sleep)(site, seconds, scope, perform)

    async def sleep_async(
        self, site: str, seconds: float, scope: Scope, perform: Callable[[], Awaitable[object]]
    ) -> None:
        sleep = self._host.sleep_async if self._is_background(scope) else super().sleep_async
        await sleep(site, seconds, scope, perform)

    def read_env(self, name: str, scope: Scope, value: str | None) -> str | None:
        return self._host.read_env(name, scopes.process_scope(), value)

    def print(self, data: bytes, scope: Scope, write: Callable[[bytes], object]) -> None:
        if self._is_background(scope):
            self._host.print(data, scope, write)

    def before_exit(self, status: int | None) -> None:
        self._host.before_exit(status)
