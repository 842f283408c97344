"""Records one call: its `begin` record is on disk before it is performed, and its `end` record after."""

import functools
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar, cast

from otel_agent_replay._agent import handover
from otel_agent_replay._agent.boundary import END, ActiveCall, Phase
from otel_agent_replay._agent.hooks import hosts
from otel_agent_replay._agent.recorder import faults
from otel_agent_replay._agent.recorder.items import ItemBuffer, has_blob
from otel_agent_replay._agent.recorder.run_ending import RunEnding
from otel_agent_replay._agent.recorder.state import RecorderState
from otel_agent_replay._agent.row_batch import RowBatch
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
    WHOLE_PROJECT,
    Outcome,
    SentRequest,
)
from otel_agent_replay.model.scope import RunHandle, Scope
from otel_agent_replay.project import paths
from otel_agent_replay.providers import wire
from otel_agent_replay.redact import secret_stores, secrets
from otel_agent_replay.spool import frames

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


def fix_trace_id(run: RunHandle) -> None:
    """Settle a run's trace id before its first use. It takes that of the agent's own tracing, if there is one."""
    if not run.trace_id_fixed and (host := _host_span()):
        run.trace_id = host[0]
    run.trace_id_fixed = True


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


class RecordedCall(ActiveCall):
    def __init__(self, state: RecorderState, call: Call, scope: Scope) -> None:
        super().__init__(call, scope, call.span_id or new_span_id())
        self._state = state
        self._writer = state.writer
        self._is_http = call.kind in HTTP_KINDS
        self._has_turns = call.is_ordered and call.kind != "agent"
        self._call = call
        self.is_job = call.entry == "job"
        self._starts_run = call.entry is not None and scope.run.is_process
        self._started_tick = state.turns.tick()
        self._phase: Phase = "waiting"
        self._end = cast(End, {"type": "end", "id": self.id})  # `_write_end` adds the other required fields.
        self._body, self._items = Buffer(), ItemBuffer()
        self._cuts: list[int] = []
        self._fingerprint = ""
        self._ending: RunEnding | None = None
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
            self._ending = RunEnding(self._state, self.body_scope)
            self._writer.start_history()
            if not run.is_agent_run:
                self._writer.defer(run.id)
        else:
            run = self.scope.run
            fix_trace_id(run)
            if not run.is_agent_run and call.kind in AGENT_KINDS:
                run.is_agent_run = True
                if handover.received.is_command:  # It may be killed, and note nothing at its end.
                    with scopes.muted():
                        self._state.code.note_project(self.scope)
            if call.kind in AGENT_KINDS:
                self._note_agent_step(call, run)
            elif call.kind == "agent" and run.hosts_runs:
                run.is_agent_run |= self._state.active_calls[run.id].is_job
            elif call.name == RECEIVE and run.id in self._state.unsettled:
                self._state.unsettled.remove(run.id)
                self._state.active_calls[run.id].write_waiting_end()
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
            self._state.launched.note(call)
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
            remedy = f"Record with `otr run --entry {function or 'MODULE:FUNCTION'}`"
            if self._state.is_outside:
                remedy = "A service's runs are its requests, so make the call from one, or from a command of its own"
            faults.warn(f"a model call belongs to no run, so it cannot be replayed. {remedy}.")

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
                self._state.code.watch_command(self.scope.for_step(self.id), call.input, call.started_ns)
            elif call.kind == "process":
                self._state.code.command_used(self.scope, call.input, call.input)
                if call.started_ns:  # The bridge has ended the step that started the command.
                    self._state.code.watch_command(self.scope.for_step(self.id), call.input, call.started_ns)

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

    def _note_turn(self, batch: RowBatch | None = None) -> None:
        if self._has_turns:
            write = functools.partial(self._writer.note, self.scope, NoteSource.TURN, "", self.id)
            self._state.turns.answered(self._started_tick, write, batch)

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
            self._items.append(value if type(value) is RowBatch else self._encode(value))
            self._limit_items()
        elif len(self._body) + len(value) > BODY_LIMIT:
            self._drop_content(f"its response is over the limit of {BODY_LIMIT // 2**20} MiB")
        else:
            if self.kind == "model" and value and "first_chunk" not in self._end:
                self._end["first_chunk"] = self._writer.now()
            self._body.append(value)
            self._cuts.append(len(value))
        self._note_turn(value if type(value) is RowBatch else None)

    def _limit_items(self) -> None:
        if len(self._items) > OUTPUT_LIMIT:
            self._drop_content(f"its output is over the limit of {OUTPUT_LIMIT // 2**20} MiB")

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

    def _end_record(self, outcome: Outcome, unfinished: Phase | None) -> End:
        return self._end | {"outcome": outcome, "unfinished": unfinished, "time": self._writer.now()}

    def write_waiting_end(self) -> None:
        """Make a connection's run replayable up to the message that it now waits for."""
        assert self._ending is not None
        self._ending.write_provisional(self._end_record("uncertain", "waiting"))

    def _write_end(self, outcome: Outcome, unfinished: Phase | None) -> None:
        if self._ending and self.id in self._state.active_calls:
            write_final_end = functools.partial(self._write_final_end, outcome, unfinished)
            self._ending.end_after_tasks(self._end_record(outcome, unfinished), write_final_end)
        else:
            self._write_final_end(outcome, unfinished)

    @_suppress_errors
    def _write_final_end(self, outcome: Outcome, unfinished: Phase | None) -> None:
        if self._state.active_calls.pop(self.id, None) is None:
            return
        if self.kind == "db":  # Its last batch may have grown.
            self._limit_items()
        body, cuts, items = self._body, self._cuts, self._items
        self._body, self._cuts, self._items = Buffer(), [], ItemBuffer()  # The agent may keep this object alive.
        end = self._end_record(outcome, unfinished)
        if self._fingerprint:
            self._note_fingerprint()
        if self._call.setup and outcome == "ok" and len(self._state.written_setup) < _MAX_KNOWN_SETUP_CALLS:
            self._state.written_setup.add(_setup_key(self._call))
        if self.kind == "process":
            with scopes.muted():
                self._state.held_reads.command_ended(self.id)
                self._state.code.note_opened_files(self.id, has_ended=True)
        if self._ending:
            self._ending.finish(end)
            if self._writer.discard(self.id):
                return
        if self._call.kind == "http" and 0 < len(body) <= _MAX_TOKEN_RESPONSE_BYTES:
            _learn_secrets_in_response(self._call, end["output"], bytes(body))
        elif self._call.kind == "process" and 0 < len(items) <= _MAX_TOKEN_RESPONSE_BYTES:
            _learn_secrets_in_output(self._call, items.as_field())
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
    if not call.rerun and type(result) in (dict, str):
        _learn_secrets(call, call.name, result if type(result) is str else frames.to_json(result))


def _learn_secrets_in_output(call: Call, uses: Any) -> None:
    """Register the credentials that a command has printed, as a password manager's does."""
    outputs = (use.get("stdout") for use in uses if type(use) is dict) if type(uses) is list else ()
    if output := "".join(text for text in outputs if type(text) is str):
        command = call.input.get("command", "")
        _learn_secrets(call, " ".join(command) if type(command) is list else str(command), output)


def _learn_secrets(call: Call, subject: str, answer: str) -> None:
    if len(answer) <= _MAX_TOKEN_RESPONSE_BYTES:
        request = functools.partial(_request_bytes, call)
        secret_stores.learn(subject, answer, request)
        if answer.startswith("{") or call.kind == "http":
            secrets.learn_issued(answer, request)


def _learn_secrets_in_response(call: Call, head: dict[str, Any], body: bytes) -> None:
    """Register the credentials that a response has issued, as a token endpoint's does."""
    with suppress(ValueError):
        body = wire.decompress(body, wire.header(head["headers"], "content-encoding"))
        _learn_secrets(call, call.name, body[: _MAX_TOKEN_RESPONSE_BYTES + 1].decode(errors="replace"))
