"""Writes one process's records and notes to the spool: redacted, in order, and within the spool's size limit."""

import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from otel_agent_replay._agent.recorder import faults, large_records
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.blob import Blob
from otel_agent_replay.model.buffer import MEMORY_BYTES, Buffer
from otel_agent_replay.model.records import Note, NoteSource, Record
from otel_agent_replay.model.scope import Scope
from otel_agent_replay.redact import steps
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.spool import frames
from otel_agent_replay.spool.frames import Frame
from otel_agent_replay.spool.writer import SpoolWriter

if TYPE_CHECKING:
    from otel_agent_replay._agent.recorder.history import ProcessHistory

_MAX_PENDING_NOTES = 256
_MAX_DEFERRED_BYTES = 8 * 2**20
_MAX_BUFFERED_NOTES = 2048
_MAX_BUFFERED_LENGTH = 256 * 2**10

_time_ns = time.time_ns  # Without our hook, which is installed later.


class RecordWriter:
    def __init__(self, spool: SpoolWriter, supervise: Callable[[], None] = lambda: None) -> None:
        """`supervise` is called after each write, with no lock held."""
        self.spool = spool
        self._supervise = supervise
        self.clock = _time_ns
        self.policy = Policy.from_table(spool.about["settings"]["redact"], spool.about["root"])
        self._redactor = Redactor(self.policy)
        self._searched_secrets = self._redactor.finder.known_secrets()
        self._searched_early: set[str] = set()
        if "fork" not in spool.about:
            Buffer.spill_directory = str(spool.directory)
        self.reset()

    def reset(self) -> None:
        """Forget everything pending. A forked child calls this, since its parent will write those records."""
        self.dropped: Counter[str] = Counter()
        self._incomplete_runs: set[str] = set()
        self.pid = os.getpid()
        self._lock = threading.RLock()
        self._large_lock = threading.RLock()  # Bounds peak memory to one large record at a time.
        self._writing = self._is_failing = False
        self._frames: deque[Frame] = deque()
        self._notes: deque[Note] = deque()
        self._printed_length = 0
        self._line_buffer = _LineBuffer()
        self._last_time = 0
        # The frames of requests that have not yet turned out to be runs.
        self._deferred: dict[str, list[Frame]] = {}
        self._deferred_bytes = 0
        self._has_seen_request = False
        self.history: ProcessHistory | None = None

    def start_history(self) -> None:
        """Keep the process's history from here on. A fork's is that of its parent."""
        if self.history is None and "fork" not in self.spool.about:
            with scopes.muted():
                from otel_agent_replay._agent.recorder.history import ProcessHistory

            history = ProcessHistory(self.spool.about["settings"], self.write, self._notes.append)
            with self._lock:
                self.history = self.history or history

    def now(self) -> int:
        """Return the time in nanoseconds. It strictly increases, so that times order steps."""
        with self._lock:
            self._last_time = max(self.clock(), self._last_time + 1)
            return self._last_time

    def note(self, scope: Scope, source: str, site: str, value: Any) -> None:
        """Add a note, to be written with the next record."""
        note = Note(scope.run.id, scope.step, scope.task, source, site, value)
        if type(value) is Blob:
            self._write_large_note(note)
            return
        self._notes.append(note)
        if self.history:
            self.history.add_note(note)
        if source == NoteSource.STDOUT:
            self._printed_length += len(value)
        if len(self._notes) >= _MAX_PENDING_NOTES or source == NoteSource.FILE or self._printed_length > MEMORY_BYTES:
            self.flush("")

    def _write_large_note(self, note: Note) -> None:
        with scopes.muted():
            try:
                with self._large_lock:
                    frame = frames.frame(large_records.serialize_note(self._redactor, note, self.pid))
            except (OSError, ValueError) as error:
                faults.report(error)
                frame = None
            with self._lock:
                self._queue_notes("")
                if frame is None:
                    self.mark_incomplete(note.run, "a file that it read could not be recorded")
                elif not self._queue(frame, note.run):
                    self.report_overflow(note.run, "reads")
                self._write_queued()
            self._supervise()

    def write(self, record: Record, body: bytes | Buffer = b"", *, run_id: str = "", always: bool = False) -> bool:
        """Write a record and the notes before it. Return False if the spool or its disk is full.

        `always` ignores the spool's size limit. It is for small records that close a step or a run.
        """
        with scopes.muted():
            frame = self._redacted_frame(record, body)
            if self._redactor.finder.has_learned_secret():  # Before the record is written, since it may end its run.
                self._redact_new_secrets()
                frame = self._redacted_frame(record, body)
            if self.history and run_id:
                self.history.add_record(record, frame, run_id)
            with self._lock:
                self._queue_notes(record["id"] if record["type"] == "end" else "")
                is_queued = self._queue(frame, run_id, always=always)
                # Other runs' notes can wait for the next record that is not deferred.
                is_written = (run_id in self._deferred or self._write_queued()) and is_queued
                if self._redactor.finder.has_learned_secret():  # From the notes.
                    self._redact_new_secrets()
            self._supervise()
            return is_written

    def _redacted_frame(self, record: Record, body: bytes | Buffer) -> Frame:
        record["pid"] = self.pid
        if record["type"] != "begin" and record["type"] != "end":
            return self._frame(*steps.redact_record(self._redactor, record, b""))
        try:
            if large_records.is_large(record, body):
                with self._large_lock:
                    return frames.frame(*large_records.serialize(self._redactor, record, body))
            body = bytes(body)
        except OSError as error:
            self._warn_of_disk_error(error)
            record, body = large_records.without_content(record, "its content could not be written"), b""
        except ValueError as error:  # Content that cannot be redacted is never stored.
            record, body = large_records.without_content(record, str(error)), b""
        return self._frame(*steps.redact_record(self._redactor, record, body))

    def redact_name(self, name: str) -> str:
        return steps.redact_name(self._redactor, name)

    def _frame(self, record: Record, body: bytes = b"") -> Frame:
        record["pid"] = self.pid
        return frames.frame(frames.to_json(record).encode(), body)

    def defer(self, run_id: str, *, always: bool = False) -> None:
        """Keep a request's records in memory until `commit`, since most requests never become runs.

        Unless `always`, a process's first request is written at once, because it marks the end of the prologue.
        """
        with self._lock:
            if always or self._has_seen_request:
                self._deferred[run_id] = []
            self._has_seen_request = True

    def is_deferred(self, run_id: str) -> bool:
        return run_id in self._deferred

    def commit(self, run_id: str | None = None) -> None:
        """Write the deferred records of one request, or of all, and stop deferring."""
        if self._deferred:
            with self._lock, scopes.muted():
                for deferred_id in list(self._deferred) if run_id is None else [run_id]:
                    self._frames.extend(self._take_deferred(deferred_id))
                self._write_queued()

    def commit_with_next(self, run_id: str) -> None:
        """Like `commit`, for a caller that is about to write a record. One write then does for both."""
        if run_id in self._deferred:
            with self._lock:
                self._frames.extend(self._take_deferred(run_id))

    def discard(self, run_id: str) -> bool:
        """Drop the deferred records of a request that has ended. Return False if it was not deferred."""
        if run_id not in self._deferred:
            return False
        with self._lock, scopes.muted():
            self._queue_notes(run_id)
            is_deferred = run_id in self._deferred
            self._take_deferred(run_id)
            self._write_queued()
            return is_deferred

    def _take_deferred(self, run_id: str) -> list[Frame]:
        deferred = self._deferred.pop(run_id, [])
        self._deferred_bytes -= sum(map(_memory_bytes, deferred))
        return deferred

    def flush(self, ended_run: str | None = None) -> None:
        """Write the pending notes. `ended_run` is as in `_queue_notes`."""
        with scopes.muted():
            with self._lock:
                self._queue_notes(ended_run)
                self._write_queued()
            self._supervise()

    def flush_with_next(self, ended_run: str) -> None:
        """Like `flush`, for a caller that is about to write a record."""
        with scopes.muted(), self._lock:
            self._queue_notes(ended_run)

    def redact_late_secrets(self) -> None:
        """Redact the secrets that were identified since the last call from the records that are already written."""
        with self._lock:
            searched, self._searched_secrets = self._searched_secrets, self._redactor.finder.known_secrets()
            self._rewrite(list(self._searched_secrets - searched), {})

    def _redact_new_secrets(self) -> None:
        """Like `redact_late_secrets`, which must still search whatever is deferred now."""
        with self._lock:
            known = self._redactor.finder.known_secrets()
            self._rewrite(list(known - self._searched_secrets - self._searched_early), {})
            self._searched_early = known
            if not (self._deferred or self._writing or self._notes):
                self._searched_secrets = known

    def replace_in_notes(self, replacements: dict[str, str]) -> None:
        """Replace these strings in the notes so far."""
        if replacements:
            self.flush("")
            self._rewrite(list(replacements), replacements)

    def _rewrite(self, late: list[str], replacements: dict[str, str]) -> None:
        with self._lock:
            if self._writing or not late:
                return
            self._write_queued()
            self._writing = True
            try:
                from otel_agent_replay._agent.recorder import late_secrets

                late_secrets.redact(self.spool.directory, self._redactor, late, replacements)
                if not replacements and self.spool.has_been_read():
                    self._queue(self._frame(late_secrets.describe(self._redactor, late)), always=True)
            except Exception as error:
                faults.report(error)
            finally:
                self._writing = False
            self._write_queued()

    def report_overflow(self, run_id: str, category: str) -> None:
        """Count and warn of something that did not fit the spool, and mark its run as incomplete."""
        if self._is_failing:  # The cause is a disk error, which was already reported.
            return
        self.dropped[category] += 1
        faults.warn(
            f"the spool in {self.spool.directory.parent} is full, so runs are being dropped or cut short. "
            "Check that its endpoint or its store takes them, or raise spool_limit_mb."
        )
        self.mark_incomplete(run_id, "the spool was full")

    def mark_incomplete(self, run_id: str, cause: str) -> None:
        """Queue a `lost` record, so that a replay of the run reports what is missing."""
        if run_id and run_id not in self._incomplete_runs:
            self._incomplete_runs.add(run_id)
            self._queue(self._frame({"type": "lost", "run": run_id, "cause": cause}), run_id, always=True)

    def _queue_notes(self, ended_run: str | None) -> None:
        """Redact and queue the pending notes, with the unfinished lines of `ended_run`: "" for none, None for all."""
        if not (self._notes or self._line_buffer.buffered):
            return
        self._printed_length = 0
        notes: list[Note] = []
        while self._notes:
            note = self._notes.popleft()
            notes += self._line_buffer.add(note) if note.source == NoteSource.STDOUT else [note]
        if ended_run != "" and self._line_buffer.buffered:
            notes += self._line_buffer.release(ended_run)
        if not notes:
            return
        try:
            redacted_notes = steps.redact_notes(self._redactor, notes)
        except Exception as error:  # Content that cannot be redacted is never stored.
            faults.report(error)
            for run_id in {note.run for note in notes}:
                self.mark_incomplete(run_id, "the recorder failed")
            return
        redacted_runs = list({old.run for old, new in zip(notes, redacted_notes, strict=True) if old is not new})
        for deferred_run, group in self._group_by_deferred_run(redacted_notes).items():
            if not self._queue(self._frame({"type": "notes", "notes": group, "redacted": redacted_runs}), deferred_run):
                for run_id in {note.run for note in group}:
                    self.report_overflow(run_id, "reads")

    def _group_by_deferred_run(self, notes: list[Note]) -> dict[str, list[Note]]:
        """Group notes by the deferred request that they must wait with. The others are under the empty id."""
        if not self._deferred:
            return {"": notes}
        groups: dict[str, list[Note]] = {}
        for note in notes:
            # A variable that one request has read belongs to all later runs.
            is_deferred = note.run in self._deferred and note.source != NoteSource.ENV
            groups.setdefault(note.run if is_deferred else "", []).append(note)
        return groups

    def _queue(self, frame: Frame, run_id: str = "", *, always: bool = False) -> bool:
        if not always and not self.spool.has_room(sum(map(len, frame))):
            return False
        if run_id not in self._deferred:
            self._frames.append(frame)
            return True
        self._deferred[run_id].append(frame)
        self._deferred_bytes += _memory_bytes(frame)
        if self._deferred_bytes > _MAX_DEFERRED_BYTES:
            self._frames.extend(self._take_deferred(run_id))
        return True

    def _write_queued(self) -> bool:
        # A finalizer or a signal handler may record in the middle of a write. The outer call writes for both.
        if self._writing:
            return True
        self._writing = True
        try:
            while self._frames:
                self.spool.append([part for _ in range(len(self._frames)) for part in self._frames.popleft()])
            self._is_failing = False
        except OSError as error:
            self._is_failing = True
            self._warn_of_disk_error(error)
            self.spool.mark_gap()
            self._queue(self._frame(frames.GAP.copy()), always=True)
        finally:
            self._writing = False
        return not self._is_failing

    def _warn_of_disk_error(self, error: OSError) -> None:
        faults.warn(f"part of this run was not recorded: cannot write to {self.spool.directory}: {error.strerror}.")


def _memory_bytes(frame: Frame) -> int:
    if (size := sum(map(len, frame))) <= MEMORY_BYTES:
        return size
    return sum(min(len(part), MEMORY_BYTES) if isinstance(part, Buffer) else len(part) for part in frame)


class _LineBuffer:
    """Holds printed text until its line ends, since a secret printed in pieces can only be detected whole."""

    def __init__(self) -> None:
        self.buffered: dict[str, list[Note]] = {}
        self._buffered_length: dict[str, int] = {}
        # By run, whether each task is in the middle of a line, and whether a private key is being printed.
        self._unfinished: dict[str, dict[str, bool]] = {}

    def add(self, note: Note) -> list[Note]:
        """Return the notes that are ready. A run's output is released together, and so keeps its order."""
        return [ready for part in _split_after_last_line(note) for ready in self._add_output(part)]

    def _add_output(self, note: Note) -> list[Note]:
        run, text = note.run, note.value
        ready = self.release(run) if self._is_full(run, between_words=text[:1].isspace()) else []
        self.buffered.setdefault(run, []).append(note)
        self._buffered_length[run] = self._buffered_length.get(run, 0) + len(text)
        unfinished = self._unfinished.setdefault(run, {})
        unfinished[note.task] = not text.endswith("\n")
        if "PRIVATE KEY-----" in text:
            unfinished["a private key"] = "-----END" not in text
        if not any(unfinished.values()):
            ready += self.release(run)
        return ready

    def _is_full(self, run: str, *, between_words: bool) -> bool:
        """Whether to release a run's output early. The limits are higher inside a word, which may be a secret."""
        max_notes = _MAX_BUFFERED_NOTES if between_words else 4 * _MAX_BUFFERED_NOTES
        max_length = _MAX_BUFFERED_LENGTH if between_words else 2 * _MAX_BUFFERED_LENGTH
        return len(self.buffered.get(run, ())) > max_notes or self._buffered_length.get(run, 0) > max_length

    def release(self, run: str | None = None) -> list[Note]:
        """Remove and return the buffered notes of one run, or of all."""
        released = []
        for run_id in list(self.buffered) if run is None else [run]:
            self._unfinished.pop(run_id, None)
            self._buffered_length.pop(run_id, None)
            released += self.buffered.pop(run_id, [])
        return released


def _split_after_last_line(note: Note) -> list[Note]:
    """Split a large block of output after its last newline. Blocks seldom end with one, and would all be held."""
    text = note.value
    if len(text) < 1024:
        return [note]
    end = text.rfind("\n") + 1
    if end in (0, len(text)):
        return [note]
    return [note._replace(value=text[:end]), note._replace(value=text[end:])]
