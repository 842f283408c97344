"""The boundary of a fork: records what the player answers, so that the fork is a recording like any other."""

from collections.abc import Awaitable, Callable, Iterator, Set
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from otel_agent_replay._agent.boundary import END, ActiveCall, Boundary, Phase, Read
from otel_agent_replay._agent.player.active_calls import Answered, EntryCall, Live, Parked
from otel_agent_replay._agent.player.player import Player
from otel_agent_replay._agent.recorder.active_call import RecordedCall
from otel_agent_replay._agent.recorder.recorder import Recorder
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.checks import Check
from otel_agent_replay.model.journal import Acknowledged
from otel_agent_replay.model.run import Delivery, FileChange
from otel_agent_replay.model.scope import Scope
from otel_agent_replay.model.values import Encoded
from otel_agent_replay.project import versions
from otel_agent_replay.spool.writer import SpoolWriter

T = TypeVar("T")


class Tee(Boundary):
    """Both sides share each scope: the recorder goes by its `step`, and the player by its `step_index`."""

    def __init__(
        self,
        player: Player,
        spool: str,
        stale_files: list[str],
        *,
        is_child: bool,
        runtime: tuple[str, dict[str, str]] | None = None,
    ) -> None:
        versions.can_run_git = False
        recorder = Recorder(SpoolWriter(Path(spool)), is_child=is_child, on_exit=None, runtime=runtime)
        self._player = player
        self._recorder = recorder
        self._run = player.playback.run
        # The player's id of each call, by the recorder's, which is the one that hooks see.
        self._played_ids: dict[str, str] = {}
        self._files = {reads.site for reads in self._run.reads if reads.source in ("file", "status")}
        self.process = replace(recorder.process, step_index=player.process.step_index)
        if self._run.sources:
            recorder.inherit_sources(self._run.sources, stale_files)
        player.playback.before_stopping = lambda: recorder.before_exit(None)

    def open(self, call: Call, scope: Scope) -> ActiveCall:
        played = self._player.open(call, replace(scope))  # A copy, to keep the player's id out of `latest_step`.
        if isinstance(played, Parked):
            return played
        to_record = replace(call, remote_parent=None)  # A fork is a trace of its own.
        if played.recorded_call:
            to_record.name, to_record.input = played.recorded_call.name, Encoded(played.recorded_call.input)
        if isinstance(played, EntryCall) and (entry := self._run.entry):
            to_record.is_hosted, to_record.modules = entry.is_hosted, entry.modules
            to_record.hosts_runs = False
        if not played.performs:
            to_record.rerun = False
        answer = played.decision if isinstance(played, Answered) else None
        if answer and call.kind == "tool" and any(isinstance(event, Acknowledged) for event in answer.events):
            to_record.effects = True
        if answer and answer.fingerprint is not None:
            to_record.code = None
        recorded = self._recorder.record(to_record, scope)
        if answer:
            if answer.fingerprint is not None:
                recorded.inherit(answer.fingerprint)
            self._recorder.copy_skipped_body(recorded, self._run, answer.content, list(answer.skipped))
        self._played_ids[recorded.id] = played.id
        return _TeedCall(call, scope, played, recorded)

    def read(self, read: Read, scope: Scope, perform: Callable[[], T]) -> T:
        # What the parent's recording answers is input to the fork too.
        to_record = replace(read, path="", if_changed=False) if read.path and read.site in self._files else read
        return self._recorder.read(to_record, scope, lambda: self._player.read(read, scope, perform))

    async def read_async(self, read: Read, scope: Scope, perform: Callable[[], Awaitable[T]]) -> T:
        return await self._recorder.read_async(read, scope, lambda: self._player.read_async(read, scope, perform))

    def read_env(self, name: str, scope: Scope, value: str | None) -> str | None:
        return self._recorder.read_env(name, scope, self._player.read_env(name, scope, value))

    def trace_id(self, scope: Scope) -> str | None:
        return self._player.trace_id(scope)

    def check(self, check: Check, scope: Scope) -> str:
        return self._recorder.check(check._replace(outcome=self._player.check(check, scope)), scope)

    def sleep(self, site: str, seconds: float, scope: Scope, perform: Callable[[], None]) -> None:
        self._recorder.sleep(site, seconds, scope, lambda: self._player.sleep(site, seconds, scope, perform))

    async def sleep_async(
        self, site: str, seconds: float, scope: Scope, perform: Callable[[], Awaitable[object]]
    ) -> None:
        await self._recorder.sleep_async(
            site, seconds, scope, lambda: self._player.sleep_async(site, seconds, scope, perform)
        )

    async def deliver(self, step: str, delivery: Delivery, scope: Scope) -> None:
        await self._player.deliver(self._played_ids.get(step, ""), delivery, scope)
        await self._recorder.deliver(step, delivery, scope)

    def deliver_job(self, future: Any, job: Any, step: Callable[[], str], scope: Scope) -> Any:
        delayed = self._player.deliver_job(future, job, lambda: self._played_ids.get(step(), ""), scope)
        return self._recorder.deliver_job(delayed, job, step, scope)

    def print(self, data: bytes, scope: Scope, write: Callable[[bytes], object]) -> None:
        self._recorder.print(data, scope, lambda data: self._player.print(data, scope, write))

    def file_changed(self, change: FileChange, latest_step: str, scope: Scope) -> None:
        self._recorder.file_changed(change, latest_step, scope)

    def earlier_runs(self, entry_kind: str) -> Iterator[None]:
        return self._player.earlier_runs(entry_kind)

    def code_loaded(self, path: str, scope: Scope) -> None:
        self._recorder.code_loaded(path, scope)

    def instrument_called(self) -> None:
        self._player.instrument_called()

    def unhooked_call(self, client: str, scope: Scope) -> None:
        self._player.unhooked_call(client, scope)

    def worker_starting(self) -> None:
        self._player.worker_starting()

    def recorded_servers(self) -> Set[str]:
        return self._player.recorded_servers()

    def task_ended(self) -> None:
        self._player.task_ended()
        self._recorder.task_ended()

    def after_fork(self) -> None:
        self._player.after_fork()
        self._recorder.after_fork()

    def warn(self, message: str) -> None:
        self._player.warn(message)

    def before_exec(self) -> None:
        self._player.before_exec()
        self._recorder.before_exec()

    def before_exit(self, status: int | None) -> None:
        self._player.before_exit(status)
        self._recorder.before_exit(status)


class _TeedCall(ActiveCall):
    """Tells the recorder of each result first, since the player may end the process on it."""

    def __init__(self, call: Call, scope: Scope, played: ActiveCall, recorded: RecordedCall) -> None:
        super().__init__(call, scope, recorded.id)
        self._played = played
        self._recorded = recorded
        self._is_command = call.kind == "process"
        # A command's recorded use, whose standard input `verify` is about to give as it is today.
        self._held_use: dict[str, Any] | None = None
        self.performs = played.performs
        self.recorded_call = played.recorded_call
        self.rerun_command = played.rerun_command
        self.body_scope = recorded.body_scope
        if self.body_scope is not scopes.MUTED:
            self.body_scope.step_index = played.body_scope.step_index
            if isinstance(played, EntryCall):  # The run's background tasks are counted in the recorder's scope.
                played.body_scope = self.body_scope

    def _on_result(self, phase: Phase, value: Any) -> None:
        self._recorded._on_result(phase, value)
        self._played._on_result(phase, value)

    def _on_error(self, phase: Phase, error: BaseException) -> None:
        self._recorded._on_error(phase, error)
        self._played._on_error(phase, error)

    def _replay_phase(self, phase: Phase) -> Any:
        try:
            return self._record(phase, self._played._replay_phase(phase))
        except BaseException as error:
            self._recorded._on_error(phase, error)
            raise

    async def _replay_phase_async(self, phase: Phase) -> Any:
        try:
            return self._record(phase, await self._played._replay_phase_async(phase))
        except BaseException as error:
            self._recorded._on_error(phase, error)
            raise

    def _record(self, phase: Phase, value: Any) -> Any:
        if isinstance(self._played, Live) and value is not END:
            self._recorded.was_sent_as(self._played.sent)
        if self._is_command and phase == "reading" and isinstance(value, dict):
            self._held_use = value
        else:
            self._recorded._on_result(phase, value)
        return value

    def _record_held_use(self, **sent: Any) -> None:
        if (use := self._held_use) is not None:
            self._held_use = None
            self._recorded._on_result("reading", use | sent)

    def verify(self, field: str, recorded: Any, actual: Any) -> None:
        if field == "stdin":
            self._record_held_use(**({} if actual == recorded else {field: actual}))
        self._played.verify(field, recorded, actual)

    def close(self, *, complete: bool = False) -> None:
        self._record_held_use()
        self._recorded.close(complete=complete)
        self._played.close(complete=complete)
