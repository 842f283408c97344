"""What the recorder of one process shares with its active calls."""

import functools
import time
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from otel_agent_replay._agent.recorder import faults
from otel_agent_replay._agent.recorder.launched_command import LaunchedCommand
from otel_agent_replay._agent.recorder.lingering import LingeringRuns
from otel_agent_replay._agent.recorder.record_writer import RecordWriter
from otel_agent_replay._agent.recorder.turns import TurnTracker
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.model.run import (
    AGENT_KINDS,
)
from otel_agent_replay.model.scope import RunHandle, Scope
from otel_agent_replay.project import versions
from otel_agent_replay.redact import placeholders, secret_files, secrets

if TYPE_CHECKING:
    from otel_agent_replay._agent.recorder.code import CodeTracker
    from otel_agent_replay._agent.recorder.held_reads import HeldReads


class OpenCall(Protocol):
    """A recorded call that has begun and not ended."""

    @property
    def scope(self) -> Scope: ...
    @property
    def kind(self) -> str: ...
    @property
    def is_job(self) -> bool: ...
    def abandon(self) -> None: ...
    def write_waiting_end(self) -> None: ...


class RecorderState:
    def __init__(self, writer: RecordWriter, *, is_outside: bool) -> None:
        """With `is_outside`, the agent is another process, which has been running since the spool was made."""
        self.writer, self.is_outside = writer, is_outside
        self.root = Path(writer.spool.about["root"])
        # Whether a function's or a request's run has ended in this process.
        self.has_hosted = False
        # Whether a request or a job has begun, so that the command is no run.
        self.is_service = False
        self._has_looked_for_writes = False
        self.launched = LaunchedCommand(writer)
        self.written_setup: set[int] = set()
        self._started_ns = (writer.spool.directory / "about.json").stat().st_mtime_ns if is_outside else time.time_ns()
        self.reset()

    def reset(self) -> None:
        """Forget the active calls, as a forked child must."""
        vars(self).pop("held_reads", None)
        self.turns = TurnTracker()
        self.active_calls: dict[str, OpenCall] = {}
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
