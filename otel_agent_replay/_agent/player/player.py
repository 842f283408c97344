"""The player: the boundary of a replay, which asks the engine about each call and carries out its decision."""

import os
import sys
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Set
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from otel_agent_replay._agent import handover
from otel_agent_replay._agent.boundary import SERVER, ActiveCall, Boundary, Read
from otel_agent_replay._agent.guard import Guard
from otel_agent_replay._agent.hooks import functions, writes
from otel_agent_replay._agent.hooks.reads import machine
from otel_agent_replay._agent.player import active_calls, hostless, request_trigger, schedule
from otel_agent_replay._agent.player.inspector import PythonInspector
from otel_agent_replay._agent.player.playback import Playback
from otel_agent_replay._agent.replay_files import Journal
from otel_agent_replay.engine import checks
from otel_agent_replay.engine.changed_code import ChangedCode
from otel_agent_replay.engine.decisions import Answer, GoLive, IncomingCall, Origin, RunBody, Stop, Stub, Wait
from otel_agent_replay.engine.engine import Engine
from otel_agent_replay.engine.matchers import Matcher
from otel_agent_replay.engine.matchers.wire import WireMatcher
from otel_agent_replay.engine.policies import ForkPolicy, StopPolicy
from otel_agent_replay.engine.reads import ReadLive
from otel_agent_replay.model import callers, values
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.checks import Check
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.model.run import (
    ENTROPY,
    HTTP_KINDS,
    LIBRARY_FILE,
    NATIVE_WRITE,
    PROLOGUE,
    RUN,
    Delivery,
    FileChange,
    Step,
)
from otel_agent_replay.model.scope import RunHandle, Scope
from otel_agent_replay.project.settings import step_names

T = TypeVar("T")


class Player(Boundary):
    playback_type = Playback
    inspector_type = PythonInspector

    def __init__(self, plan: ReplayPlan, journal: Journal, guard: Guard, *, is_child: bool) -> None:
        assert plan.run.entry is not None
        self._plan = plan
        self._entry = plan.run.entry
        self._journal = journal
        self._guard = guard
        self._is_child = is_child
        self.pending_earlier_runs: Iterator[None] = iter(())
        self._library_files = {reads.site for reads in plan.run.reads if reads.source == LIBRARY_FILE}
        self._draw_counts: Counter[tuple[int, str, str]] = Counter()
        self.inspector = self.inspector_type(plan)
        self._code = ChangedCode(plan, self.inspector)
        on_miss = ForkPolicy(plan.fork) if plan.fork else StopPolicy()
        self._engine = Engine(plan.run, self._create_matcher(), on_miss, callers.loaded_call_sites)
        self.playback = self.playback_type(plan, self._engine, journal, is_child=is_child)
        self.playback.has_code_changed = self._code.has_project_changed
        self.host_bypass = hostless.HostBypass(plan, self.playback)
        if is_child and (self._entry.whole_process or handover.received.is_command):
            self.playback.drop_order()
        self.playback.schedule.mark_passed(*range(handover.received.turns_passed))
        index = RUN if self._engine.has_entered else PROLOGUE
        self.process = Scope(RunHandle(), str(index), scopes.CHILD_PREFIX if is_child else "", step_index=index)
        if plan.is_rebuilt:
            from otel_agent_replay._agent.player import rebuilt

            self.playback.locate_functions = rebuilt.locate_functions
        if not plan.may_import:
            values.distrust(self._stop_for_consent)

    def _create_matcher(self) -> Matcher:
        if not self._plan.is_rebuilt:
            directories = machine.directories(Path(self._plan.root))
            if self._plan.fork:
                from otel_agent_replay.engine.matchers.forking import ForkingMatcher

                return ForkingMatcher(self._plan, self._code, directories)
            if not self._plan.probe:
                return WireMatcher(self._plan, self._code, directories)
            from otel_agent_replay.engine.matchers.lenient import LenientMatcher

            return LenientMatcher(self._plan, self._code, directories)
        from otel_agent_replay.engine.matchers.semantic import SemanticMatcher

        return SemanticMatcher(self._plan, step_names(self._entry.tools))

    def _stop_for_consent(self, reason: str) -> NoReturn:
        self.playback.stop(events.Incomplete(None, f"{reason}. The run was received, so that needs --yes."))

    def open(self, call: Call, scope: Scope) -> ActiveCall:
        if call.is_embedded and (self._plan.is_rebuilt or self._plan.run.format < 2):
            return active_calls.ReplayedCall(call, scope, scope.step_index)
        playback = self.playback
        playback.schedule.settle()
        with scopes.muted():
            incoming = _as_plain_data(call, scope)  # Not under the lock, since it may run the agent's code.
            if scope.task and playback.was_unfinished(scope.task):
                incoming.is_daemon_listener = True
            with playback.engine_lock:
                decision = self._engine.decide(incoming)
        if self._engine.on_miss.has_left_recording:
            playback.schedule.skip_all()
        if isinstance(decision, Answer) and isinstance(decision.content, Step) and decision.content.is_earlier:
            call.setup = True  # Like a connection's set-up, it has no place in the run's order.
        if decision.step and decision.step.index == self._plan.break_at:
            self._enter_debugger(decision.step, call)
        playback.report(decision.events)
        match decision:
            case Answer(content=Step() as step, skipped=skipped):
                for child in skipped:
                    playback.schedule.skip(child.index)
                if decision.step:
                    playback.output.print_recorded([step.index, *(child.index for child in skipped)])
                return active_calls.Answered(playback, decision, call, scope)
            case Answer() | Stub():
                with scopes.muted():
                    from otel_agent_replay._agent.player import rebuilt

                    return rebuilt.answer(playback, decision, call, scope)
            case RunBody():
                return self._run_body(decision, call, scope)
            case GoLive(step):
                return active_calls.Live(playback, step, call, scope)
            case Wait():
                return active_calls.Parked(playback, decision, call, scope)
            case Stop(reason, only_refuses=True):
                self._journal.write(reason)
                return self._guard.refuse(call.kind, call.name)
            case Stop(reason):
                return playback.stop(reason)

    def earlier_runs(self, entry_kind: str) -> Iterator[None]:
        if entry_kind != self._entry.kind:
            return iter(())
        runs, self.pending_earlier_runs = self.pending_earlier_runs, iter(())
        return runs

    def _run_body(self, decision: RunBody, call: Call, scope: Scope) -> ActiveCall:
        if decision.mode == "checked":
            self.playback.schedule.skip(decision.parent)
            return active_calls.Rerun(self.playback, decision.parent, call, scope)
        if decision.mode == "command":
            return active_calls.RerunCommand(self.playback, decision, call, scope)
        if decision.mode == "checked_in_turn":
            assert decision.step is not None
            return active_calls.RerunInTurn(self.playback, decision.step, call, scope)
        if decision.mode in ("entry", "recorded_entry"):
            entry_call = active_calls.EntryCall(self.playback, call, scope)
            if decision.mode == "recorded_entry":
                entry_call.recorded_call = Call("agent", self._entry.name, self._entry.input)
            return entry_call
        unchecked = active_calls.ReplayedCall(call, scope, decision.parent)
        if decision.mode == "transparent":
            unchecked.body_scope = scope
        return unchecked

    def _enter_debugger(self, step: Step, call: Call) -> None:
        from otel_agent_replay._agent.player import debugger

        self.playback.output.release_all()
        with scopes.muted(), schedule.IdleTimer.paused():
            if not debugger.stop_at(step, call):
                self.playback.stop(events.Incomplete(step.index, "the debugger was quit"))

    def read(self, read: Read, scope: Scope, perform: Callable[[], T]) -> T:
        with scopes.muted():
            decision = self._engine.decide_read(
                read.source, read.site, _origin(scope), incidental=read.incidental, has_call_site=read.has_call_site
            )
            if isinstance(decision, ReadLive):
                if not self._engine.on_miss.has_left_recording:
                    for event in decision.events:
                        self._journal.write_once(event)
                if read.path and read.site in self._library_files:
                    size = os.path.getsize(read.path) if os.path.exists(read.path) else None
                    self._journal.write_once(events.LibraryFileSought(read.site, size, len(self._engine.matcher.used)))
                value = perform()
                if read.source == "uuid" and not read.incidental:
                    self._journal.write(events.IdGenerated(str(value)))
                return value
            is_seeded = read.source == ENTROPY and self._plan.probe
            value = self._next_seed(read, scope, decision.task) if is_seeded else self.playback.decode(decision.value)
            if isinstance(value, BaseException):
                raise value
            if read.restore is not None:
                with self._guard.unlisted(read.source in ("file", "status")):
                    if read.restore(value):
                        self._journal.write_once(events.InputFileDiffers(read.site))
            return value

    def _next_seed(self, read: Read, scope: Scope, recorded_task: str) -> Any:
        """Return a seed for a recorded draw, which is the same in each probe that has this one's seed."""
        assert self._plan.probe is not None
        place = scope.step_index, recorded_task, read.site
        self._draw_counts[place] += 1
        return repr((self._plan.probe.seed, place, self._draw_counts[place]))

    async def read_async(self, read: Read, scope: Scope, perform: Callable[[], Awaitable[T]]) -> T:
        decision = self._engine.decide_read(read.source, read.site, _origin(scope))
        value: T = await perform() if isinstance(decision, ReadLive) else self.playback.decode(decision.value)
        return value

    def trace_id(self, scope: Scope) -> str | None:
        return None if self._engine.is_outside_run(_origin(scope)) else self._plan.run.trace_id

    def read_env(self, name: str, scope: Scope, value: str | None) -> str | None:
        value = self._plan.run.environment.get(name, value)
        if self._plan.is_rebuilt:
            from otel_agent_replay._agent.player import rebuilt

            return rebuilt.read_env(self._journal, name, value)
        return value

    def check(self, check: Check, scope: Scope) -> str:
        if (passed := checks.decide(check, self._recorded_checks.get(scope.step_index, []))) is None:
            return ""
        self._journal.write(passed)
        return Check._make(passed.check).outcome

    @cached_property
    def _recorded_checks(self) -> dict[int, list[Check]]:
        return checks.recorded_checks(self._plan.run)

    def sleep(self, site: str, seconds: float, scope: Scope, perform: Callable[[], None]) -> None:
        order = self.playback.schedule
        order.settle()
        decision = self._engine.decide_sleep(site, _origin(scope))
        if isinstance(decision, ReadLive):
            perform()
        elif decision.turn and (position := order.turns.take(decision.turn)) is not None:
            order.wait(position)

    async def sleep_async(
        self, site: str, seconds: float, scope: Scope, perform: Callable[[], Awaitable[object]]
    ) -> None:
        order = self.playback.schedule
        decision = self._engine.decide_sleep(site, _origin(scope))
        if isinstance(decision, ReadLive):
            await perform()
        elif decision.turn and (position := order.turns.take(decision.turn)) is not None:
            # Only a sleep of the recorded length is known to be the one that completed.
            is_recorded_sleep = decision.recorded_seconds == round(float(seconds), 3)
            try:
                await (order.wait_shielded(position) if is_recorded_sleep else order.wait_async(position))
            finally:
                order.mark_passed(position)
        else:
            await schedule.yield_once()

    async def deliver(self, step: str, delivery: Delivery, scope: Scope) -> None:
        await self.playback.schedule.deliver(_index(step), delivery)

    def deliver_job(self, future: Any, job: Any, step: Callable[[], str], scope: Scope) -> Any:
        if not self._plan.run.order:
            return future
        return self.playback.schedule.deliver_job(future, job, lambda: _index(step()))

    def print(self, data: bytes, scope: Scope, write: Callable[[bytes], object]) -> None:
        self.playback.schedule.settle()
        if self._engine.is_outside_run(_origin(scope)):
            write(data)
        elif handover.received.is_command:  # Its parent reads this, wherever it was meant to go.
            text = self._engine.matcher.relocation.in_bytes(data).decode(errors="surrogateescape")
            self._journal.write(
                events.StdoutWritten(text, scope.step_index, scope.task, handover.received.is_stdout_captured)
            )
            write(data)
        else:
            self.playback.output.print(self._engine.matcher.relocation.in_bytes(data), (scope.step_index, scope.task))

    def file_changed(self, change: FileChange, latest_step: str, scope: Scope) -> None:
        if self._engine.is_outside_run(_origin(scope)):
            return
        with scopes.muted():
            detail = self.playback.encode(change.detail)
            position = scope.step_index, scope.task, _index(latest_step)
            self._journal.write(events.FileChanged(change.action, change.path, detail, *position))
            if change.action == NATIVE_WRITE:
                self._journal.write_once(events.NativeAccess("writer", change.detail))

    def instrument_called(self) -> None:
        if self._entry.begins_late and not self._is_child:
            self._journal.write(events.Instrumented(writes.unclosed_names()))

    def unhooked_call(self, client: str, scope: Scope) -> None:
        self.host_bypass.before_unhooked_call(client)
        self._guard.refuse("network", client)

    def worker_starting(self) -> None:
        self.host_bypass.before_worker()

    def recorded_servers(self) -> Set[str]:
        return self._servers

    @cached_property
    def _servers(self) -> Set[str]:
        return {reads.site for reads in self._plan.run.reads if reads.source == SERVER}

    def socket_bound(self, listener: Any, requested_address: Any) -> None:
        if self._plan.is_rebuilt:
            from otel_agent_replay._agent.player import rebuilt

            rebuilt.stop_if_only_serving(self.playback, listener)
        else:
            self.host_bypass.before_serving()
            request_trigger.start(listener, requested_address, self._entry)

    def task_ended(self) -> None:
        self.playback.schedule.settle()

    def after_fork(self) -> None:
        self._is_child = True
        self.playback.engine_lock = threading.RLock()
        if self._engine.has_entered or self._entry.whole_process:
            self.playback.drop_order()

    def warn(self, message: str) -> None:
        self.playback.warn(message)

    def before_exec(self) -> None:
        handover.received = handover.received._replace(turns_passed=self.playback.schedule.turns.head)
        self.playback.report_end()

    def before_exit(self, status: int | None) -> None:
        self.playback.report_end()
        if not self._is_child and (error := getattr(sys, "last_value", None)) is not None:
            self._journal.write(events.Crashed(self.playback.encode_error(error)))


def _origin(scope: Scope) -> Origin:
    return Origin(scope.step_index, scope.task, scope.run.is_process)


def _index(step_id: str) -> int:
    """Return the index in a replayed call's id, which is empty before a task's first call."""
    return int(step_id or RUN)


def _as_plain_data(call: Call, scope: Scope) -> IncomingCall:
    return IncomingCall(
        call.kind,
        call.name,
        call.input if call.kind in HTTP_KINDS else values.encode(call.input),
        call.body,
        _origin(scope),
        call.attributes,
        details=values.encode(call.details),
        missing=call.missing,
        entry=call.entry,
        rerun=call.rerun,
        always_runs=call.name in functions.RERUN,
        is_daemon_listener=call.listens and threading.current_thread().daemon,
        code=None if call.code is None else call,
        obstacle=call.obstacle,
    )
