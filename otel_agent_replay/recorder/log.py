"""What one process writes to the spool: redacted, in order, and within the spool's limit."""

import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from otel_agent_replay.core import scope as scopes
from otel_agent_replay.core.scope import Scope
from otel_agent_replay.recorder import faults, redacting
from otel_agent_replay.recorder.printing import Lines
from otel_agent_replay.redact import steps
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.spool import frames
from otel_agent_replay.spool.writer import SpoolWriter

_MOST_PENDING_NOTES = 256


class Log:
    def __init__(self, spool: SpoolWriter, warn: Callable[[str], None]) -> None:
        self.spool = spool
        self._warn = warn
        self.policy = Policy.of(spool.about["settings"]["redact"], spool.about["root"])
        self._redactor = Redactor(self.policy)
        self.reset()

    def reset(self) -> None:
        """Start afresh, as a forked child must: what is pending is its parent's to write."""
        self.dropped: Counter[str] = Counter()
        self._marked: set[str] = set()
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._writing = self._is_failing = False
        self._frames: deque[bytes] = deque()
        self._notes: deque[list[Any]] = deque()
        self._lines = Lines()
        self._last_time = 0

    def now(self) -> int:
        """Never the same twice, so that times order steps."""
        with self._lock, scopes.entered(scopes.MUTED):
            self._last_time = max(time.time_ns(), self._last_time + 1)
            return self._last_time

    def note(self, scope: Scope, source: str, site: str, value: Any) -> None:
        """Reads are too many for a write each. They go with the next record."""
        self._notes.append([scope.run.id, scope.step, scope.task, source, site, value])
        if len(self._notes) >= _MOST_PENDING_NOTES or source == "file":
            self._flush_notes()

    def write(self, record: dict[str, Any], body: bytes = b"", *, always: bool = False) -> bool:
        """False if the spool or its disk has no room for it. `always` is for small records that close a step."""
        with scopes.entered(scopes.MUTED):
            record, body = redacting.clean(self._redactor, record, body)
            with self._lock:
                self._queue_notes(record["id"] if record["type"] == "end" else "")
                is_queued = self._queue(record, body, always=always)
                return self._drain() and is_queued

    def flush(self) -> None:
        """Unfinished lines of output too."""
        self._flush_notes(None)

    def _flush_notes(self, ended_run: str | None = "") -> None:
        with self._lock, scopes.entered(scopes.MUTED):
            self._queue_notes(ended_run)
            self._drain()

    def lose(self, run_id: str, what: str) -> None:
        """Something did not fit the spool."""
        if self._is_failing:  # The disk is to blame, and that has been said.
            return
        self.dropped[what] += 1
        self._warn(
            f"the spool in {self.spool.folder.parent} is full, so runs are being dropped or cut short. "
            "Take it in with `otr ls`, bring the endpoint back, or raise spool_limit_mb."
        )
        self.mark(run_id, "the spool was full")

    def mark(self, run_id: str, cause: str) -> None:
        """So that the run's replay says what it lacks."""
        if run_id and run_id not in self._marked:
            self._marked.add(run_id)
            self._queue({"type": "lost", "run": run_id, "cause": cause}, b"", always=True)

    def _queue_notes(self, ended_run: str | None) -> None:
        notes = self._lines.passing([self._notes.popleft() for _ in range(len(self._notes))])
        if not (notes := notes + self._lines.release(ended_run)):
            return
        try:
            clean = steps.notes(self._redactor, notes)
        except Exception as error:  # What cannot be redacted is not kept.
            faults.report(error)
            for run_id in {note[0] for note in notes}:
                self.mark(run_id, "the recorder failed")
            return
        redacted = list({old[0] for old, new in zip(notes, clean, strict=True) if old != new})
        if not self._queue({"type": "notes", "notes": clean, "redacted": redacted}, b"", always=False):
            for run_id in {note[0] for note in notes}:
                self.lose(run_id, "reads")

    def _queue(self, record: dict[str, Any], body: bytes, *, always: bool) -> bool:
        record["pid"] = self._pid
        text = frames.to_json(record).encode()
        if not always and not self.spool.has_room(len(text) + len(body)):
            return False
        self._frames.append(frames.frame(text, body))
        return True

    def _drain(self) -> bool:
        # A finalizer or a signal handler may record in the middle of a write. The outer call writes for both.
        if self._writing:
            return True
        self._writing = True
        try:
            while self._frames:
                self.spool.append(b"".join([self._frames.popleft() for _ in range(len(self._frames))]))
            self._is_failing = False
        except OSError as error:
            self._is_failing = True
            self._warn(f"part of this run was not recorded: cannot write to {self.spool.folder}: {error.strerror}.")
            self.spool.mark_gap()
            self._queue(dict(frames.GAP), b"", always=True)
        finally:
            self._writing = False
        return not self._is_failing
