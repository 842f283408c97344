"""Links each run of a service to the earlier reads and turns that it may have found in the process's memory.

Page views and runs outside the sample are not stored, but fill caches too. So their records stay in memory, within
a limit, and are written only once a stored run links to them. All of this works on records that are already redacted.
"""

import threading
from collections.abc import Callable, Iterator

from otel_agent_replay._agent.recorder import faults
from otel_agent_replay._agent.recorder.history.conversations import Conversations
from otel_agent_replay._agent.recorder.history.reads import ReadIndex
from otel_agent_replay._agent.recorder.history.requests import Request
from otel_agent_replay.model.records import End, HistoryLinks, Note, Record, is_sampled
from otel_agent_replay.model.run import AGENT_KINDS
from otel_agent_replay.spool import frames
from otel_agent_replay.spool.frames import Frame


class ProcessHistory:
    def __init__(
        self, settings: dict[str, float], write: Callable[[Record, bytes], object], write_note: Callable[[Note], None]
    ) -> None:
        self._settings, self._write, self._write_note = settings, write, write_note
        self._lock = threading.RLock()
        self._requests: dict[str, Request] = {}
        self._reads = ReadIndex()
        self._conversations = Conversations()
        self._run_count = 0

    def add_note(self, note: Note) -> None:
        if request := self._requests.get(note.run):
            request.add_note(note)

    @faults.suppress_errors
    def add_record(self, record: Record, frame: Frame, run_id: str) -> None:
        with self._lock:
            if record["type"] == "begin" and record["entry"]:
                self._requests[run_id] = Request(record, frame, self._run_count)
                self._count_if_run(self._requests[run_id], record["entry"] == "function")
            elif (request := self._requests.get(run_id)) is None:
                return
            elif record["type"] == "begin":
                request.begin_step(record, frame)
                self._count_if_run(request, record["kind"] in AGENT_KINDS)
            elif record["type"] == "end" and not record.get("provisional"):
                if begin_frame := request.lookups.pop(record["id"], None):
                    self._reads.add(request, record, begin_frame, frame)
                request.end_step(record, frame)

    def _count_if_run(self, request: Request, is_run: bool) -> None:
        self._run_count += is_run and not request.is_run
        request.is_run |= is_run
        request.is_stored = request.is_run and is_sampled(request.trace_id, self._settings["sample_rate"])

    @faults.suppress_errors
    def end_request(self, end: End) -> None:
        """Add a run's links to its `end` record, and write whatever they name that is not stored."""
        with self._lock:
            if (request := self._requests.get(end["id"])) is None:
                return
            if has_ended := not end.get("provisional"):
                self._requests.pop(request.id).end(end)
            if request.is_run or request.may_change_state:
                request.reads = self._reads.relevant_to(request)
                request.earlier = self._conversations.add(request, end)
            if request.is_run:
                end["history"] = _links(request)
            is_slow = end["time"] - request.start_ns >= self._settings["slow_seconds"] * 1e9
            is_kept = request.is_run and (request.is_stored or request.has_failed or is_slow)
            unstored = list(_take_unstored(request)) if is_kept and self._settings["history"] else []
            if has_ended:
                request.release()
        # Not under the lock, which a finalizer may want while its thread holds the writer's.
        for item in unstored:
            if isinstance(item, Note):
                self._write_note(item)
            else:
                self._write(*item)


def _take_unstored(run: Request) -> Iterator[tuple[Record, bytes] | Note]:
    """Yield the records and notes of all that a run links to and that is not stored, which then counts as stored."""
    pending, requests = [run], list[Request]()
    while pending:
        request = pending.pop()
        for read, _ in request.reads:
            if read.frames and not read.request.is_stored:
                (begin, request_body), end = map(frames.parse, read.frames)
                read.frames = ()
                yield from ((begin | {"is_history": True}, request_body), end)
        # Sampling would keep whole conversations if a shared id were enough to store a run.
        for earlier, relation in request.earlier:
            is_needed = relation == "turn" or not earlier.is_run
            if is_needed and earlier.has_copy and earlier.frames and not earlier.is_stored:
                earlier.is_stored = True
                pending.append(earlier)
                requests.append(earlier)
    for request in requests:
        yield from _records_of(request)
        request.release()


def _records_of(request: Request) -> Iterator[tuple[Record, bytes] | Note]:
    for record, body in map(frames.parse, request.frames):
        yield record | {"is_history": True} if record.get("entry") else record, body
    yield from request.notes
    end: End = {"type": "end", "id": request.id, "outcome": "ok", "unfinished": None, "time": request.end_ns}
    yield end | {"history": _links(request)}, b""


def _links(request: Request) -> HistoryLinks:
    links = [(relation, read.request.trace_id, read.span_id) for read, relation in request.reads]
    links += [(relation, earlier.trace_id, earlier.id) for earlier, relation in request.earlier]
    return {"earlier_runs": request.earlier_runs, "links": links}
