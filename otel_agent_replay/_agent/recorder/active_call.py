"""Records one call: its `begin` record is on disk before it is performed, and its `end` record after."""

import functools
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from otel_agent_replay._agent import background_tasks, handover
from otel_agent_replay._agent.boundary import END, ActiveCall, Phase
from otel_agent_replay._agent.hooks import hosts, writes
from otel_agent_replay._agent.recorder import faults
from otel_agent_replay._agent.recorder.items import ItemBuffer, has_blob
from otel_agent_replay._agent.recorder.lingering import LingeringRuns
from otel_agent_replay._agent.recorder.record_writer import RecordWriter
from otel_agent_replay._agent.recorder.turns import TurnTracker
from otel_agent_replay._agent.threads import running_task
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model import values
from otel_agent_replay.model.attributes import ENTRY_CANDIDATE
from otel_agent_replay.model.blob import OUTPUT_LIMIT, Blob
from otel_agent_replay.model.buffer import Buffer
from otel_agent_replay.model.call import BODY_LIMIT, Call
from otel_agent_replay.model.records import Begin, End, NoteSource, new_span_id, new_trace_id
from otel_agent_replay.model.run import (
    AGENT_KINDS,
    HTTP_KINDS,
    RECEIVE,
    UNFINISHED_TASKS,
    WHOLE_PROJECT,
    Outcome,
    SentRequest,
)
from otel_agent_replay.model.scope import RunHandle, Scope
from otel_agent_replay.project import paths, versions
from otel_agent_replay.providers import wire
from otel_agent_replay.redact import placeholders, secret_files, secrets
from otel_agent_replay.spool import frames

if TYPE_CHECKING:
    from otel_agent_replay._agent.recorder.code import CodeTracker
    from otel_agent_replay._agent.recorder.held_reads import HeldReads

Method = TypeVar("Method", bound=Callable[..., None])
_CANCELLATIONS = ("CancelledError", "Cancelled", "KeyboardInterrupt", "GeneratorExit")
_MAX_KNOWN_SETUP_CALLS = 100
_MAX_TOKEN_RESPONSE_BYTES = 64 * 2**10


def _host_span() -> tuple[str, str] | None:
    """Return the trace id and span id of the current span of the agent's own tracing, if there is one."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not hasattr(trace, "get_current_span"):
        return None
    context = trace.get_current_span().get_span_context()
    return (f"{context.trace_id:032x}", f"{context.span_id:016x}") if context and context.is_valid else None


def _suppress_errors(method: Method) -> Method:
    """Keep an error in a method from reaching the agent, and mark the run as incomplete."""

    @functools.wraps(method)
    def guarded(self: "RecordedCall", /, *args: Any, **kwargs: Any) -> None:
        try:
            method(self, *args, **kwargs)
        except Exception as error:
            faults.report(error)
            scope = self.body_scope if self._starts_run else self.scope
            self._writer.mark_incomplete(scope.run.id, "the recorder failed")

    return cast(Method, guarded)


class RecorderState:
    """What the recorder of one process shares with its active calls."""

    def __init__(self, writer: RecordWriter) -> None:
        self.writer = writer
        self.root = Path(writer.spool.about["root"])
        # Whether a function's or a request's run has ended in this process.
        self.has_hosted = False
        # Whether a request or a job has begun, so that the command is no run.
        self.is_service = False
        self._has_looked_for_writes = False
        self.written_setup: set[int] = set()
        self._started_ns = time.time_ns()
        self.reset()

    def reset(self) -> None:
        """Forget the active calls, as a forked child must."""
        vars(self).pop("held_reads", None)
        self.turns = TurnTracker()
        self.active_calls: dict[str, RecordedCall] = {}
        # The jobs and connections that have called a model or a tool since their sources were last noted.
        self.unsettled: set[str] = set()
        self.lingering = LingeringRuns(self._is_busy)

    def _is_busy(self, run: RunHandle) -> bool:
        return any(call.scope.run is run and call.kind in AGENT_KINDS for call in list(self.active_calls.values()))

    @functools.cached_property
    def code(self) -> "CodeTracker":
        from otel_agent_replay._agent.recorder.code import CodeTracker

        code = CodeTracker(self.root, self.writer, self._started_ns, lambda: self.tracked_files)
        if self.writer.spool.about.get("begins_late"):
            code.assume_settings_read()
        return code

    @functools.cached_property
    def held_reads(self) -> "HeldReads":
        with scopes.muted():
            from otel_agent_replay._agent.recorder.held_reads import HeldReads

        return HeldReads(self.writer, self._started_ns)

    def run_ended(self, scope: Scope, *, is_discarded: bool = False) -> None:
        """Note what a run has depended on. The caller writes the notes, unless they are discarded with a page view."""
        with scopes.muted():
            self.writer.flush_with_next(scope.run.id)  # What was printed may hold secrets too.
            if not self.writer.is_deferred(scope.run.id):
                self.writer.redact_late_secrets()
                if secret_files.opened:
                    self.writer.note(scope, NoteSource.CREDENTIALS_FILES, "", sorted(secret_files.opened))
                if secrets.variables_read:
                    self.writer.note(scope, NoteSource.CREDENTIAL_VARIABLES, "", sorted(secrets.variables_read))
                if redacted_values := placeholders.recent_values():
                    self.code.note_literals(scope, redacted_values)

            def is_changed_by_run(name: str, path: str) -> bool:
                return self.held_reads.is_changed_by_run(scope, name, path)

            if not self._has_looked_for_writes and not self.writer.is_deferred(scope.run.id):
                self._has_looked_for_writes = True  # A later run would find what the earlier ones wrote.
                self.code.note_native_writes(scope, is_changed_by_run)
            if is_discarded:
                self.code.forget(scope)
            else:
                self.code.run_ended(scope, is_changed_by_run)
            if "held_reads" in vars(self):
                self.held_reads.run_ended(scope)

    @functools.cached_property
    def tracked_files(self) -> frozenset[str]:
        listed = self.writer.spool.about.get("tracked")  # Listed beforehand for a sandbox, where git cannot run.
        return versions.tracked_files(self.root) if listed is None else frozenset(listed)

    @faults.suppress_errors
    def publish_trace_id(self, run: RunHandle) -> None:
        """Write the run's trace id to the file from which `otr run` reads it."""
        self.has_hosted |= not run.is_process
        with scopes.muted():
            self.writer.spool.set_latest(run.trace_id)


class RecordedCall(ActiveCall):
    def __init__(self, state: RecorderState, call: Call, scope: Scope) -> None:
        super().__init__(call, scope, call.span_id or new_span_id())
        self._state = state
        self._writer = state.writer
        self._is_http = call.kind in HTTP_KINDS
        self._has_turns = call.is_ordered and call.kind != "agent"
        self._call = call
        self._starts_run = call.entry is not None and scope.run.is_process
        self._started_tick = state.turns.tick()
        self._phase: Phase = "waiting"
        self._end = cast(End, {"type": "end", "id": self.id})  # `_write_end` adds the other required fields.
        self._body, self._items = Buffer(), ItemBuffer()
        self._cuts: list[int] = []
        self._fingerprint = ""
        self._is_lingering = False
        self._begin(call)

    @_suppress_errors
    def _begin(self, call: Call) -> None:
        parent: str | None = self.scope.step
        if self._starts_run:
            trace_id, parent = call.remote_parent or _host_span() or (new_trace_id(), None)
            run = RunHandle(self.id, trace_id, trace_id_fixed=parent is not None, is_process=False)
            run.is_agent_run = call.entry == "function"
            run.awaits_tasks, run.hosts_runs = call.is_hosted or not run.is_agent_run, call.hosts_runs
            self._state.is_service |= not run.is_agent_run
            self.body_scope = Scope(run, self.id, correlation=self.scope.correlation)
            self._writer.start_history()
            if not run.is_agent_run:
                self._writer.defer(run.id)
        else:
            run = self.scope.run
            if not run.trace_id_fixed and (host := _host_span()):
                run.trace_id = host[0]
            run.trace_id_fixed = True
            if not run.is_agent_run and call.kind in AGENT_KINDS:
                run.is_agent_run = True
                if handover.received.is_command:  # It may be killed, and note nothing at its end.
                    with scopes.muted():
                        self._state.code.note_project(self.scope)
            if call.kind in AGENT_KINDS:
                self._note_agent_step(call, run)
            elif call.kind == "agent" and run.hosts_runs:
                run.is_agent_run |= self._state.active_calls[run.id]._call.entry == "job"
            elif call.name == RECEIVE and run.id in self._state.unsettled:
                self._state.unsettled.remove(run.id)
                self._state.active_calls[run.id]._write_provisional_end("uncertain", "waiting")
            # Later runs reuse a connection, and need its set-up. A pool repeats that for every page view.
            if run.is_agent_run or (call.setup and _setup_key(call) not in self._state.written_setup):
                self._writer.commit_with_next(run.id)
        record: Begin = {
            "type": "begin",
            "id": self.id,
            "run": run.id,
            "trace": run.trace_id,
            "parent": parent,
            "entry": call.entry if self._starts_run else None,
            "kind": call.kind,
            "name": call.name,
            "task": self.scope.task,
            "input": call.input if self._is_http else self._encode(call.input),
            "attributes": call.attributes,
            "correlation": self.scope.correlation,
            "missing": call.missing,
            "setup": call.setup,
            "reruns": call.rerun and call.kind != "agent",
            "effects": call.effects,
            "time": self._writer.now(),
        }
        if self._starts_run and (call.is_hosted or call.modules):
            record["start"] = {"is_hosted": call.is_hosted, "modules": self._project_files(call.modules or {})}
        if self._writer.write(record, call.spilled_body or call.body, run_id=run.id):
            self._state.active_calls[self.id] = self
            if call.kind == "process" or (call.kind == "http" and "held_reads" in vars(self._state)):
                with scopes.muted():
                    self._state.held_reads.call_started(self.id, call, self.scope)
            if call.details is not None or call.code is not None or call.kind == "process":
                self._note_dependencies(call)
            if running_task() is not None:
                self._note_turn()
        elif self._starts_run:
            self._writer.discard(run.id)
            self._writer.report_overflow("", "runs")
            self.body_scope = scopes.MUTED
        else:
            self._writer.report_overflow(run.id, "steps")

    def _note_agent_step(self, call: Call, run: RunHandle) -> None:
        self._state.lingering.touch(run)
        if run.hosts_runs:
            self._state.unsettled.add(run.id)
        elif run.is_process and call.kind == "model" and (self._state.is_service or hosts.is_called_by_host()):
            function = hosts.entry_candidate()
            if function:
                call.attributes = call.attributes | {ENTRY_CANDIDATE: function}
            faults.warn(
                "a model call belongs to no run, so it cannot be replayed. "
                f"Record with `otr run --entry {function or 'MODULE:FUNCTION'}`."
            )

    def _project_files(self, modules: dict[str, str]) -> dict[str, str]:
        root = self._state.root
        files = {name: file and paths.relative(str(root / file), root) for name, file in modules.items()}
        return {name: "" if file.startswith("/") or "site-packages/" in file else file for name, file in files.items()}

    def _note_dependencies(self, call: Call) -> None:
        with scopes.muted():
            if call.details is not None:
                self._writer.note(self.scope.for_step(self.id), NoteSource.DETAILS, "", values.encode(call.details))
            if call.code is not None:
                self._fingerprint = self._state.code.fingerprint(call)
            elif call.kind == "process" and "use" not in call.input:
                self._state.code.command_started(self.scope, call.input, call.details)
                self._state.code.watch_command(self.scope.for_step(self.id), call.input)
            elif call.kind == "process":
                self._state.code.command_used(self.scope, call.input, call.input)

    def _note_fingerprint(self) -> None:
        with scopes.muted():
            # A body that changes what it can reach may affect other tools, so it has to run whenever they might.
            is_traced = self._call.code and self._fingerprint != WHOLE_PROJECT
            if is_traced and self._fingerprint != self._state.code.fingerprint(self._call):
                self._fingerprint = WHOLE_PROJECT
            self._state.code.note_fingerprint(self.scope, self.id, self._fingerprint)

    def inherit(self, fingerprint: str) -> None:
        """Use the fingerprint of the parent's step from which a fork answers this call."""
        self._fingerprint = fingerprint

    def was_sent_as(self, request: Mapping[str, Any]) -> None:
        """Record the request that a fork sent to the model in place of the agent's own."""
        self._end["sent"] = cast(SentRequest, request)

    def _note_turn(self) -> None:
        if self._has_turns:
            scope, step = self.scope, self.id
            self._state.turns.answered(self._started_tick, lambda: self._writer.note(scope, NoteSource.TURN, "", step))

    @_suppress_errors
    def _on_result(self, phase: Phase, value: Any) -> None:
        if phase == "sending" or self.id not in self._state.active_calls:
            return
        if value is END:
            self.close(complete=True)
            return
        if phase == "waiting":
            self._end["output"] = value if self._is_http else self._encode(value)
            self._phase = "reading"
        elif "missing" in self._end:
            return
        elif not self._is_http:
            if self.kind == "process" and isinstance(value, dict) and "stdin" in value:
                with scopes.muted():
                    self._state.code.command_used(self.scope, self._call.input, value)
            self._items.append(self._encode(value))
            if len(self._items) > OUTPUT_LIMIT:
                self._drop_content(f"its output is over the limit of {OUTPUT_LIMIT // 2**20} MiB")
        elif len(self._body) + len(value) > BODY_LIMIT:
            self._drop_content(f"its response is over the limit of {BODY_LIMIT // 2**20} MiB")
        else:
            self._body.append(value)
            self._cuts.append(len(value))
        self._note_turn()

    def _encode(self, value: Any) -> Any:
        """Return typed JSON in which large fields stay blobs, unless a redaction rule must see them by name."""
        if has_blob(value) and not self._writer.policy.fields:
            value = {name: self._limit_blob(field) if type(field) is Blob else field for name, field in value.items()}
        return values.encode(value)

    def _limit_blob(self, blob: Blob) -> values.Encoded | str:
        if len(blob) <= OUTPUT_LIMIT:
            return values.Encoded(blob)
        self._drop_content(f"its input or output is over the limit of {OUTPUT_LIMIT // 2**20} MiB")
        return ""

    def _drop_content(self, reason: str) -> None:
        """Discard the whole stream, since a replay cannot use a part of one."""
        self._end["missing"] = reason
        self._body, self._cuts, self._items = Buffer(), [], ItemBuffer()

    @_suppress_errors
    def _on_error(self, phase: Phase, error: BaseException) -> None:
        if self.id in self._state.active_calls:
            self._end["error"] = secrets.redact_error(values.encode(error))
            self._note_turn()
            self._write_end("cancelled" if type(error).__name__ in _CANCELLATIONS else "error", phase)

    @_suppress_errors
    def close(self, *, complete: bool = False) -> None:
        if complete:
            self._write_end("ok", None)
        else:
            self._write_end("ok" if self._phase == "reading" else "cancelled", self._phase)

    def abandon(self) -> None:
        """End the step if it was answered and left unread. Any other stays open, and so becomes `uncertain`."""
        if self._phase == "reading":
            self.close()

    def _write_end(self, outcome: Outcome, unfinished: Phase | None) -> None:
        if self._is_lingering:
            return
        if self._starts_run and (tasks := background_tasks.of(self.body_scope.run)):
            tasks.forget_cancelled()
            if tasks.awaited() and self.id in self._state.active_calls:
                self._linger(tasks, outcome, unfinished)
                return
        self._write_final_end(outcome, unfinished)

    def _linger(self, tasks: background_tasks.BackgroundTasks, outcome: Outcome, unfinished: Phase | None) -> None:
        """End the run after its tasks. Its result is written now, in case the process is killed before that."""
        self._is_lingering = True
        self._note_unfinished_tasks()
        self._write_provisional_end(outcome, unfinished)
        self._state.lingering.add(self.body_scope.run, tasks, lambda: self._write_final_end(outcome, unfinished))

    def _write_provisional_end(self, outcome: Outcome, unfinished: Phase | None) -> None:
        """Write all that is needed to replay this run up to here, while it stays open."""
        self._state.run_ended(self.body_scope)
        end = self._end | {"outcome": outcome, "unfinished": unfinished, "time": self._writer.now()}
        end["provisional"] = True
        if self._writer.history:
            with scopes.muted():
                self._writer.history.end_request(end)
        self._writer.write(end, run_id=self.id)

    def _note_unfinished_tasks(self) -> None:
        tasks = background_tasks.of(self.body_scope.run)
        if tasks and (self._is_lingering or tasks.unfinished()):
            self._writer.note(self.body_scope, UNFINISHED_TASKS, "", list(map(list, tasks.unfinished().items())))

    @_suppress_errors
    def _write_final_end(self, outcome: Outcome, unfinished: Phase | None) -> None:
        if self._state.active_calls.pop(self.id, None) is None:
            return
        body, cuts, items = self._body, self._cuts, self._items
        self._body, self._cuts, self._items = Buffer(), [], ItemBuffer()  # The agent may keep this object alive.
        end = self._end | {"outcome": outcome, "unfinished": unfinished, "time": self._writer.now()}
        if self._fingerprint:
            self._note_fingerprint()
        if self._call.setup and outcome == "ok" and len(self._state.written_setup) < _MAX_KNOWN_SETUP_CALLS:
            self._state.written_setup.add(_setup_key(self._call))
        if self.kind == "process":
            with scopes.muted():
                self._state.held_reads.command_ended(self.id)
                self._state.code.note_opened_files(self.id, has_ended=True)
        if self._starts_run:
            self._note_unfinished_tasks()
            background_tasks.release(self.body_scope.run)
            self._state.unsettled.discard(self.id)
            writes.report_unclosed(self.body_scope.run)
            self._state.run_ended(self.body_scope, is_discarded=self._writer.is_deferred(self.id))
            # A cursor may outlive the run with rows unread, and its query was answered all the same.
            for active_call in list(self._state.active_calls.values()):
                if active_call._call.kind == "db" and active_call.scope.run is self.body_scope.run:
                    active_call.abandon()
            self._state.turns.flush_all()
            self.body_scope.run.ended = True
            end["correlation"] = self.body_scope.correlation
            if self._writer.history:
                with scopes.muted():
                    self._writer.history.end_request(end)
            if self._writer.discard(self.id):
                return
        if self._call.kind == "http" and 0 < len(body) <= _MAX_TOKEN_RESPONSE_BYTES:
            _learn_secrets_in_response(self._call, end["output"], bytes(body))
        elif self._call.kind == "tool":
            _learn_secrets_in_result(self._call, end.get("output"))
        with_content = end | {"cuts": cuts} if self._is_http else end | {"items": items.as_field()}
        run_id = self.id if self._starts_run else self.scope.run.id
        if not self._writer.write(with_content, body, run_id=run_id):
            self._writer.report_overflow(run_id, "answers")
            end |= {"output": None, "error": None, "missing": "the spool was full"}
            self._writer.write(end, run_id=run_id, always=True)
        if self._starts_run and self.body_scope.run.is_agent_run:
            self._state.publish_trace_id(self.body_scope.run)


def _setup_key(call: Call) -> int:
    return hash((call.name, _request_bytes(call)))


def _request_bytes(call: Call) -> bytes:
    return frames.to_json(values.encode(call.input)).encode() + bytes(call.spilled_body or call.body)


def _learn_secrets_in_result(call: Call, result: Any) -> None:
    """Register the credentials that a tool has issued, so that they are redacted wherever they appear."""
    # A tool that runs again in a replay would produce the real value there.
    if not call.rerun and type(result) is dict and len(text := frames.to_json(result)) <= _MAX_TOKEN_RESPONSE_BYTES:
        secrets.learn_issued(text.encode(), lambda: _request_bytes(call))


def _learn_secrets_in_response(call: Call, head: dict[str, Any], body: bytes) -> None:
    """Register the credentials that a response has issued, as a token endpoint's does."""
    with suppress(ValueError):
        body = wire.decompress(body, wire.header(head["headers"], "content-encoding"))
        if len(body) <= _MAX_TOKEN_RESPONSE_BYTES:
            secrets.learn_issued(body, lambda: _request_bytes(call))
