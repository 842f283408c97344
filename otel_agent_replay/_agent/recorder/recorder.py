"""The boundary that performs every call and read, and records it."""

import codecs
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from otel_agent_replay._agent import handover
from otel_agent_replay._agent.boundary import ActiveCall, Boundary, Read
from otel_agent_replay._agent.hooks import hosts
from otel_agent_replay._agent.recorder import faults, hosted_call
from otel_agent_replay._agent.recorder.active_call import RecordedCall, fix_trace_id
from otel_agent_replay._agent.recorder.background import DeliverySupervisor
from otel_agent_replay._agent.recorder.faults import suppress_errors
from otel_agent_replay._agent.recorder.record_writer import RecordWriter
from otel_agent_replay._agent.recorder.state import RecorderState
from otel_agent_replay.model import blob, values
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.buffer import BLOCK_BYTES
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.records import Begin, End, NoteSource, Process, format_source, new_span_id, payload_parts
from otel_agent_replay.model.run import HTTP_KINDS, RETURNED, Delivery, FileChange, Run, Step
from otel_agent_replay.model.scope import RunHandle, Scope
from otel_agent_replay.model.tree import CHILD_SOCKET, WRAPPED_VARIABLE, WRAPPER
from otel_agent_replay.project import paths, versions
from otel_agent_replay.redact import secrets
from otel_agent_replay.spool.writer import SpoolWriter

T = TypeVar("T")
_OUTSIDE_PROJECT = ("/", "~/", "site-packages/", ".git/")


class Recorder(Boundary):
    def __init__(
        self,
        spool: SpoolWriter,
        *,
        is_child: bool,
        on_exit: Callable[[int | None], None] | None,
        runtime: tuple[str, dict[str, str]] | None = None,
    ) -> None:
        """`runtime` is the name and the packages of an agent that is recorded from outside."""
        self.writer = RecordWriter(spool, DeliverySupervisor(spool).check)
        self._state = RecorderState(self.writer, is_outside=runtime is not None)
        os.register_at_fork(before=self._before_fork)
        self.root = self._state.root
        run = spool.about["run"]
        self.process = Scope(RunHandle(run["id"], run["trace"]), run["id"], scopes.CHILD_PREFIX if is_child else "")
        self._on_exit = on_exit
        self._pid, self._forked_at = os.getpid(), 0
        self._is_child = is_child
        self._print_lock = threading.RLock()
        self._variables: dict[str, str | None] = {}
        if handover.received.is_command:  # Most commands never ask a model, and their stderr is the agent's input.
            self.writer.defer(handover.received.run_id, always=True)
            faults.silence()
            if handover.received.is_wrapped:
                command = Scope(RunHandle(handover.received.run_id), handover.received.step)
                self.writer.note(command, NoteSource.UNHOOKED, WRAPPER, None)
        else:
            self._write_process_record(runtime)
        if not is_child:
            self._state.publish_trace_id(self.process.run)

    @suppress_errors
    def _write_process_record(self, runtime: tuple[str, dict[str, str]] | None) -> None:
        record: Process = {"type": "process", "packages": runtime[1] if runtime else versions.installed()}
        if runtime:
            record["runtime"] = runtime[0]
        elif not self._is_child:
            words = paths.portable([sys.executable, *sys.orig_argv[1:]], self.root)
            record["command"] = secrets.redact_command(words, secrets.from_environment)
        self.writer.write(record, always=True)
        self.writer.policy.validate()

    @suppress_errors
    def _before_fork(self) -> None:
        """The child may continue a deferred request, and its runs need what this process has read so far."""
        self._forked_at = self.writer.now()
        self.writer.flush("")
        self.writer.commit()

    @suppress_errors
    def after_fork(self) -> None:
        parent_pid, self._pid = self._pid, os.getpid()
        self._state.reset()
        self._state.written_setup.clear()
        self._on_exit = None
        self._is_child = True
        self._print_lock = threading.RLock()
        self.writer.reset()
        self.writer.spool.after_fork()
        self.writer.write({"type": "process", "forked_from": parent_pid, "forked_at": self._forked_at}, always=True)

    def open(self, call: Call, scope: Scope) -> ActiveCall:
        if call.entry and scope.run.hosts_runs and hosted_call.is_own_run(call, scope):
            self._state.turns.flush()
            return hosted_call.HostedCall(self._state, call, scope)
        return self.record(call, scope)

    def record(self, call: Call, scope: Scope) -> RecordedCall:
        self._state.turns.flush()
        return RecordedCall(self._state, call, scope)

    def inherit_sources(self, digests: dict[str, list[str]], stale_files: list[str]) -> None:
        """Make a fork depend on its parent's source files. The stale ones keep their old digest."""
        self._state.code.inherit(digests, stale_files)

    def copy_skipped_body(self, recorded: RecordedCall, parent: Run, step: Step, descendants: list[Step]) -> None:
        """Record what a step's body did in a fork's parent, so that the fork keeps its parent's step numbers."""
        span_ids = {step.index: recorded.id}
        if step.fingerprint:
            self._state.code.inherit_libraries(parent)

        def note(index: int, task: str, source: str, site: str, value: Any) -> None:
            if index in span_ids:
                self.writer.note(Scope(recorded.scope.run, span_ids[index], task), source, site, value)

        for child in descendants:
            span_ids[child.index] = new_span_id()
            self._copy_step(child, span_ids[child.index], span_ids[child.parent], recorded.scope)
            if child.fingerprint:
                note(child.index, "", NoteSource.FINGERPRINT, "", child.fingerprint)
            if child.details is not None:
                note(child.index, "", NoteSource.DETAILS, "", child.details)
        for owner in (step, *descendants):
            for path in owner.tracked_files:
                note(owner.index, "", NoteSource.TRACKED_FILE, path, None)
            for client in owner.unhooked:
                note(owner.index, "", NoteSource.UNHOOKED, client, None)
        for change in parent.file_changes:
            value = [change.action, change.detail, span_ids.get(change.after, "")]
            note(change.step, change.task, NoteSource.FILE_CHANGE, change.path, value)
        for printed in parent.stdout:
            note(printed.step, printed.task, NoteSource.STDOUT, "", printed.text)
        for reads in parent.reads:
            if reads.step in span_ids:
                source = format_source(reads.source, incidental=reads.incidental)
                for value in reads.values:
                    note(reads.step, reads.task, source, reads.site, value)

    def _copy_step(self, step: Step, span_id: str, parent_id: str, scope: Scope) -> None:
        parts = payload_parts(step)
        begin: Begin = {
            "type": "begin",
            "kind": step.kind,
            "name": step.name,
            "task": step.task,
            "input": parts["input"],
            "setup": step.setup,
            "reruns": step.reruns,
            "id": span_id,
            "run": scope.run.id,
            "trace": scope.run.trace_id,
            "parent": parent_id,
            "entry": None,
            "attributes": {},
            "correlation": scope.correlation,
            "time": self.writer.now(),
        }
        self.writer.write(begin, parts["body"])
        end: End = {
            "type": "end",
            "id": span_id,
            "output": parts["output"],
            "error": step.error,
            "outcome": step.outcome,
            "unfinished": step.unfinished,
            "time": self.writer.now(),
        }
        if step.kind in HTTP_KINDS:
            self.writer.write(end | {"cuts": list(map(len, parts["pieces"]))}, b"".join(parts["pieces"]))
        else:
            self.writer.write(end | {"items": parts["pieces"]})

    def read(self, read: Read, scope: Scope, perform: Callable[[], T]) -> T:
        with scopes.muted():
            try:
                value = perform()
            except Exception as error:
                self._note_read(read, scope, error)
                raise
            self._note_read(read, scope, value)
            return value

    async def read_async(self, read: Read, scope: Scope, perform: Callable[[], Awaitable[T]]) -> T:
        value = await perform()
        self._note_read(read, scope, value)
        return value

    @suppress_errors
    def _note_read(self, read: Read, scope: Scope, value: Any) -> None:
        # A file that git tracks is code, unless the run changes it. A replay reads code afresh, so that edits diverge.
        is_in_project = bool(read.path) and not read.site.startswith(_OUTSIDE_PROJECT)
        is_tracked = is_in_project and read.site in self._state.tracked_files
        # A change that succeeds has the value None.
        if not (read.if_changed or (is_tracked and (read.source in (NoteSource.FILE, "status") or value is None))):
            encoded = value if type(value) is blob.Blob else values.encode(value)
            self.writer.note(scope, format_source(read.source, incidental=read.incidental), read.site, encoded)
            return
        held = self._state.held_reads
        held.add(read, scope, value, is_code=is_tracked or read.site.endswith((".py", ".pyi", ".ipynb")))
        if is_tracked and read.source == NoteSource.FILE and not held.was_replaced(scope, read.site):
            self._state.code.tracked_file_read(scope, read.site)
        elif is_tracked and read.source == "status" and scope.tool:  # No digest: it may be walking a whole tree.
            self.writer.note(scope, NoteSource.TRACKED_FILE, read.site, None)

    @suppress_errors
    def code_loaded(self, path: str, scope: Scope) -> None:
        with scopes.muted():
            self._state.code.code_loaded(scope, path)

    @suppress_errors
    def expect_late_commands(self) -> None:
        with scopes.muted():
            self._state.code.watch_for_late_commands()

    def trace_id(self, scope: Scope) -> str | None:
        run = scope.run
        if run.is_process:
            expects_runs = hosts.expects_runs() or self.writer.spool.about["settings"]["entries"]
            if self._state.is_service or self._state.has_hosted or (expects_runs and not run.trace_id_fixed):
                return None
        fix_trace_id(run)
        return run.trace_id

    def read_env(self, name: str, scope: Scope, value: str | None) -> str | None:
        if self._variables.get(name, ...) != value:
            self._variables[name] = value
            self._note_variable(scope, name, value)
        return value

    @suppress_errors
    def _note_variable(self, scope: Scope, name: str, value: str | None) -> None:
        is_allowed = not self.writer.policy.allow.isdisjoint((name, value))
        source = WRAPPED_VARIABLE if handover.received.is_wrapped else NoteSource.ENV
        self.writer.note(scope, source, name, value if is_allowed else secrets.redact_variable(name, value))

    @suppress_errors
    def _note(self, scope: Scope, source: str, site: str, value: Any) -> None:
        self.writer.note(scope, source, site, value)
        if handover.received.is_command:  # Its parent may kill it once it has what it wants.
            self.writer.flush("")

    def sleep(self, site: str, seconds: float, scope: Scope, perform: Callable[[], None]) -> None:
        self._state.turns.flush()
        started_tick = self._state.turns.tick()
        perform()
        self._note_sleep(site, seconds, scope, started_tick)

    async def sleep_async(
        self, site: str, seconds: float, scope: Scope, perform: Callable[[], Awaitable[object]]
    ) -> None:
        started_tick = self._state.turns.tick()
        await perform()
        self._note_sleep(site, seconds, scope, started_tick)

    def _note_sleep(self, site: str, seconds: float, scope: Scope, started_tick: int) -> None:
        rounded = round(float(seconds), 3)
        self._state.turns.answered(started_tick, lambda: self._note(scope, NoteSource.SLEEP, site, rounded))

    async def deliver(self, step: str, delivery: Delivery, scope: Scope) -> None:
        self._note(scope, NoteSource.TURN, delivery, step)

    def deliver_job(self, future: Any, job: Any, step: Callable[[], str], scope: Scope) -> Any:
        def note(_: object) -> None:
            if step() and not future.cancelled():
                self._note(scope, NoteSource.TURN, RETURNED, step())

        future.add_done_callback(note)
        return future

    def print(self, data: bytes, scope: Scope, write: Callable[[bytes], object]) -> None:
        self._state.turns.flush()
        with self._print_lock:  # Keeps the notes of concurrent threads in the order of their output.
            if len(data) <= BLOCK_BYTES:
                self._note(scope, NoteSource.STDOUT, "", data.decode(errors="surrogateescape"))
            else:
                for text in codecs.iterdecode(blob.chunks_of(data), "utf-8", "surrogateescape"):
                    self._note(scope, NoteSource.STDOUT, "", text)
            write(data)

    @suppress_errors
    def file_changed(self, change: FileChange, latest_step: str, scope: Scope) -> None:
        self._note(scope, NoteSource.FILE_CHANGE, change.path, [change.action, change.detail, latest_step])

    def unhooked_call(self, client: str, scope: Scope) -> None:
        self._note(scope, NoteSource.UNHOOKED, client, None)
        if client == CHILD_SOCKET:  # Whether it matters depends on what the child goes on to do.
            return
        if scope.tool:
            self.warn(
                f"{client} is not recorded, so a replay that has to run the tool {scope.tool} will be incomplete."
            )
        else:
            self.warn(
                f"{client} is not recorded, so a replay will block it. "
                "Make the function that uses it a tool, as with --tool, and its result is replayed instead."
            )

    @suppress_errors
    def expect_result(self, run: RunHandle, result: Callable[[], Any]) -> None:
        if run.is_agent_run and run.id:
            end: End = {"type": "end", "id": run.id, "outcome": "ok", "unfinished": None, "time": self.writer.now()}
            self.writer.write(end | {"output": values.encode(result()), "provisional": True}, run_id=run.id)

    @suppress_errors
    def before_handoff(self, scope: Scope) -> None:
        self.writer.commit(scope.run.id)

    @suppress_errors
    def task_ended(self) -> None:
        self._state.turns.flush()
        if self._is_child:  # A pool may end its workers without notice.
            self.writer.flush()

    def warn(self, message: str) -> None:
        faults.warn(message)

    def before_exec(self) -> None:
        on_exit, self._on_exit = self._on_exit, None
        self.before_exit(None)
        self._on_exit = on_exit

    @suppress_errors
    def before_exit(self, status: int | None) -> None:
        self._state.lingering.end_all()
        for active_call in list(self._state.active_calls.values()):
            active_call.abandon()
        self._state.turns.flush_all()
        self._state.run_ended(self.process)
        self.writer.flush()
        if not self._is_child:
            if (error := getattr(sys, "last_value", None)) is not None:
                encoded = secrets.redact_error(values.encode(error))
                self.writer.write({"type": "crash", "error": encoded}, always=True)
            if self.process.run.trace_id_fixed and not self._state.has_hosted:
                self._state.publish_trace_id(self.process.run)
        if dropped := ", ".join(f"{count} {category}" for category, count in self.writer.dropped.items()):
            self.warn(f"a full spool cost {dropped}.")
        if on_exit := self._on_exit:
            self._on_exit = None
            with scopes.muted():
                on_exit(status)
