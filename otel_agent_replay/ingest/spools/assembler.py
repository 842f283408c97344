"""Pairs a spool's records into spans: numbers the steps, samples whole runs, and closes what dead processes left.

Its state between batches is a list of records, which the spool stores for it.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import Any, cast

from otel_agent_replay._agent.recorder import faults
from otel_agent_replay.ingest.spools import background, outcomes, provisional, spans
from otel_agent_replay.ingest.spools.spans import CommandState, RunState
from otel_agent_replay.model import attributes as names
from otel_agent_replay.model.native import NumberedNote, SetupCall
from otel_agent_replay.model.records import (
    Begin,
    End,
    Lost,
    Notes,
    NoteSource,
    Process,
    Record,
    SpoolMetadata,
    is_sampled,
)
from otel_agent_replay.model.run import AGENT_KINDS, RECEIVE, WEBSOCKET, Outcome
from otel_agent_replay.model.span import Link, Span
from otel_agent_replay.spool.frames import GAP
from otel_agent_replay.spool.reader import Carried, Pending, PendingBegin, PendingCommand, PendingEnd, PendingNotes

# A command that hosted more runs than this is a service, and is never replayed as a whole.
_MAX_HOSTED_RUNS = 100
_MAX_SETUP_CALLS = 200
_MAX_NOTE_BYTES = 4 * 2**20
# The exit status of a command that died without an `exit` record.
_KILLED = -1
_encode_json = json.JSONEncoder(check_circular=False).encode


class Assembler:
    def __init__(self, about: SpoolMetadata, carried: Iterable[Carried]) -> None:
        self._about = about
        self._command = CommandState()
        self._runs: dict[str, RunState] = {}
        self._open: dict[str, PendingBegin] = {}
        # Steps of runs outside the sample, held until it is known whether the run failed or was slow.
        self._held: dict[str, list[Pending]] = {}
        self._originals = provisional.Originals()
        self._is_over = False
        for record in carried:
            if record["type"] == "state":
                self._command = CommandState(**record["command"])
                self._runs = {key: RunState(**run) for key, run in record["runs"].items()}
            elif record.get("has_copy"):
                self._originals.restore(record)
            elif "held_for" in record:
                self._held.setdefault(record["held_for"], []).append(record)
            elif record["type"] == "begin":
                self._open[record["id"]] = record

    def carry(self) -> Iterator[Carried]:
        """Yield the records from which the next batch's assembler continues."""
        runs = {key: asdict(run) for key, run in self._runs.items()}
        yield {"type": "state", "command": asdict(self._command), "runs": runs}
        yield from self._open.values()
        for records in self._held.values():
            yield from records
        yield from self._originals.records()

    def assemble(self, records: Iterable[Record], alive: set[int] | None) -> Iterator[Span]:
        """Yield the spans that these records complete. `alive` holds the live pids, or is None if more records wait."""
        self._is_over = alive == set()
        for record in records:
            self._command.last_time = max(self._command.last_time, cast(int, record.get("time", 0)))
            yield from self._skip_damage(self._add_record(record))
        if alive is not None:
            yield from self._skip_damage(self._close_dead_processes(alive))
        yield from self._skip_damage(self._publish_open_runs())
        yield from self._skip_damage(self._publish_copies())

    def _publish_copies(self) -> Iterator[Span]:
        """Yield a span for each new step of an open run: a provisional one, or the final one if that is the same."""
        for records, is_provisional in self._originals.copies():
            for span in self._to_spans(records):
                span.attributes |= {names.PROVISIONAL: True} if is_provisional else {}
                yield span

    def _release(self, run_id: str) -> Iterator[Span]:
        """Yield the final spans of all that is kept back of a run."""
        return self._to_spans([*self._held.pop(run_id, []), *self._originals.take(run_id)])

    def _publish_open_runs(self) -> Iterator[Span]:
        """Yield what is held of each open connection or lingering run that will be kept, and a snapshot of it."""
        waits: dict[str, list[PendingBegin]] = {}
        for begin in self._open.values():
            if begin["name"] == RECEIVE:
                waits.setdefault(begin["run"], []).append(begin)
        for run_id, run in self._runs.items():
            is_connection = run.begin["name"].startswith(f"{WEBSOCKET} ")
            if not (run.has_changed and run.counts and (is_connection or run.provisional_end)):
                continue
            if self._is_sampled(run) or run.failed or self._is_slow(run, self._command.last_time):
                run.has_changed = False
                if run_id in waits or run.provisional_end:  # It can be replayed up to here.
                    yield from self._release(run_id)
                else:
                    yield from self._to_spans(self._held.pop(run_id, []))
                yield spans.snapshot_span(run, waits.get(run_id, []), self._command, self._about)

    def _skip_damage(self, new_spans: Iterator[Span]) -> Iterator[Span]:
        """Mark the open runs as incomplete if a record is malformed. Raising would block the spool for good."""
        try:
            yield from new_spans
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
            faults.warn("a waiting recording is damaged, and only its readable part is ingested.")
            self._add_loss(GAP)

    def _add_loss(self, record: Lost) -> None:
        for run_id, run in self._runs.items():
            if record["run"] in (None, run_id):
                run.loss = run.loss or record["cause"]

    def _add_record(self, record: Record) -> Iterator[Span]:
        command, pid = self._command, str(record["pid"])
        match record["type"]:
            case "command":
                command.id = record["id"]
                self._runs[command.id] = RunState(cast(PendingCommand, _without_body(record)))
            case "checkout":
                command.provenance.update(record["facts"])
            case "process" if "forked_from" in record:
                command.forked_from[pid] = record["forked_from"]
                self._inherit_setup(record)
                if len(command.prologues) > 1:
                    command.prologues.pop(pid, None)  # A worker that forks for each job comes to reuse pids.
            case "process":
                command.setup.pop(pid, None)  # It may have the pid of an earlier process.
                if "command" in record:
                    command.pythons.setdefault(pid, record["command"])  # A launcher comes before what it execs.
                    command.provenance["packages"] = record["packages"]
                elif "runtime" in record:
                    command.provenance |= {"runtime": record["runtime"], "packages": record["packages"]}
            case "crash":
                command.crash = record["error"]
                self._runs[command.id].redacted |= record.get("redacted", False)
            case "lost":
                self._add_loss(record)
            case "notes":
                yield from self._add_notes(record)
            case "begin" if record["entry"]:
                yield from self._begin_run(record)
            case "begin" if record.get("is_history"):
                self._open[record["id"]] = cast(PendingBegin, record | {"run": ""})
            case "begin":
                self._begin_step(cast(PendingBegin, record))
            case "end" if record["id"] in self._open:
                yield from self._end_step(cast(PendingEnd, record))
            case "end" if record["id"] in self._runs and record.get("provisional"):
                run = self._runs[record["id"]]
                run.provisional_end, run.has_changed = cast(End, _without_body(record)), True
            case "end" if record["id"] in self._runs:
                yield from self._end_run(record)
            case "exit":
                yield from self._end_command(record["time"], record["status"], stopped=record["stopped"])

    def _add_notes(self, record: Notes) -> Iterator[Span]:
        command = self._command
        is_serving = len(command.hosted) > _MAX_HOSTED_RUNS and str(record["pid"]) in command.prologues
        for run_id, owner, task, source, site, value in record["notes"]:
            # A client made for an early run serves later ones, so every run gets every variable read so far.
            if source == NoteSource.ENV:
                command.environment[site] = value
                continue
            if (run := self._runs.get(run_id)) is None or (run_id == command.id and is_serving):
                continue
            command.notes_seen += 1
            run.notes.append(NumberedNote(command.notes_seen, record["pid"], owner, task, source, site, value))
            run.note_bytes += len(_encode_json([owner, task, source, site, value]))
            run.redacted |= run_id in record.get("redacted", ())
            if run.note_bytes > _MAX_NOTE_BYTES:
                run.trace_is_fixed = True
                run.note_spans += 1
                pending = {**run.begin, "type": "notes", "number": command.notes_seen, "notes": run.take_notes()}
                yield from self._emit_or_hold(run_id, [cast(PendingNotes, pending)])

    def _begin_step(self, record: PendingBegin) -> None:
        if record["run"] not in self._runs:  # A task has outlived its run.
            record["run"] = record["parent"] = self._command.id
        run = self._runs[record["run"]]
        if not run.trace_is_fixed:
            run.begin["trace"], run.trace_is_fixed = record["trace"], True
        run.steps += 1
        run.has_changed = True
        run.counts |= record["kind"] in AGENT_KINDS or (record["kind"] == "agent" and run.begin.get("entry") == "job")
        run.begin["correlation"] = record["correlation"] | run.begin.get("correlation", {})
        if record["run"] == self._command.id and record["kind"] in AGENT_KINDS:
            self._command.acts_between_runs |= str(record["pid"]) in self._command.prologues
        self._open[record["id"]] = record | {"trace": run.begin["trace"], "index": run.steps}

    def _end_step(self, end: PendingEnd) -> Iterator[Span]:
        begin = self._open.pop(end["id"])
        if background.fetches_answer(begin, end, self._command.background):
            begin["kind"] = "model"
        if run := self._runs.get(begin["run"]):
            end["notes"], run.has_changed = run.take_notes(), True
            if not run.failed and self._about["settings"]["sample_rate"] < 1:
                run.failed = outcomes.classify(begin, end).failure is not None
        # A tool that relays its call to an MCP server fails if its last request did, whatever the tool returns.
        if begin["name"] == "mcp tools/call" and (tool := self._open.get(begin["parent"] or "")):
            tool["relayed_failure"] = outcomes.classify(begin, end).failure
        if begin["setup"] and end["outcome"] == "ok":
            self._remember_setup(begin, end)
        if not begin.get("unsampled"):
            yield from self._emit_or_hold(begin["run"], [begin, end])

    def _remember_setup(self, begin: Begin, end: End) -> None:
        setup = self._command.setup.setdefault(str(begin["pid"]), {})
        key = _encode_json([begin["kind"], begin["name"], begin["input"]])
        setup.pop(key, None)  # So that it moves to the end.
        call = SetupCall(begin["kind"], begin["name"], begin["input"], end.get("output"), end.get("items", []))
        setup[key] = end["time"], call
        if len(setup) > _MAX_SETUP_CALLS:
            del setup[next(iter(setup))]

    def _inherit_setup(self, child: Process) -> None:
        """The parent's later calls may be ahead of the child's first record."""
        setup, forked_at = self._command.setup, child.get("forked_at", 0)
        parents = setup.get(str(child["forked_from"]), {})
        setup[str(child["pid"])] = {key: (time, call) for key, (time, call) in parents.items() if time < forked_at}

    def _emit_or_hold(self, run_id: str, records: list[Pending]) -> Iterator[Span]:
        """Yield the spans of these records, or hold them until their run is known to be stored, or has ended."""
        run = self._runs.get(run_id)
        is_host = run_id == self._command.id and (self._command.prologues or self._command.ended)
        if run and not is_host and not (run.counts and self._is_sampled(run)):
            for record in records:
                record["held_for"] = run_id
            self._held.setdefault(run_id, []).extend(records)
        elif run and not is_host and not self._is_over:
            yield from self._to_spans(self._originals.add(run_id, records))
        else:
            yield from self._to_spans(records)

    def _to_spans(self, records: Iterable[Pending]) -> Iterator[Span]:
        remaining = iter(records)
        for record in remaining:
            if record["type"] == "begin":  # Its end follows it.
                yield spans.step_span(record, cast(PendingEnd, next(remaining)), self._about)
            elif record["type"] == "notes":
                yield spans.notes_span(record, self._about)

    def _is_sampled(self, run: RunState) -> bool:
        return is_sampled(run.begin["trace"], self._about["settings"]["sample_rate"])

    def _is_slow(self, run: RunState, time: int) -> bool:
        return bool(time - run.begin["time"] >= self._about["settings"]["slow_seconds"] * 1e9)

    def _should_keep(self, run: RunState, end: End) -> bool:
        is_slow = self._is_slow(run, end["time"])
        return self._is_sampled(run) or is_slow or run.failed or outcomes.classify(run.begin, end).outcome != "ok"

    def _begin_run(self, record: Begin) -> Iterator[Span]:
        command, host, pid = self._command, self._runs[self._command.id], str(record["pid"])
        if pid not in command.prologues:
            host.trace_is_fixed = True
            prologue = spans.prologue_span(host, record, command, self._about)
            command.prologues[pid] = prologue.span_id
            yield from self._release(command.id)
            yield prologue
        begin = cast(PendingBegin, _without_body(record) | {"prologue": [host.begin["trace"], command.prologues[pid]]})
        is_request = record["entry"] != "function"
        command.serves_requests |= is_request or record.get("start", {}).get("is_hosted", False)
        run = RunState(
            begin, trace_is_fixed=record["parent"] is not None, redacted=host.redacted, counts=not is_request
        )
        self._runs[record["id"]] = run

    def _end_run(self, end: End) -> Iterator[Span]:
        run, held = self._runs.pop(end["id"]), self._held.pop(end["id"], [])
        yield from self._release(end["id"])
        is_history = run.begin.get("is_history")
        if len(self._command.hosted) <= _MAX_HOSTED_RUNS and not is_history:
            self._command.hosted.append([run.begin["trace"], end["id"]])
        if is_history or (run.counts and self._should_keep(run, end)):
            yield from self._to_spans(held)
            yield spans.entry_span(run, end, self._command, self._about)
        else:
            for begin in self._open.values():
                begin["unsampled"] = begin.get("unsampled") or begin["run"] == end["id"]

    def _end_command(self, time: int, status: int | None, *, stopped: bool) -> Iterator[Span]:
        command, run = self._command, self._runs[self._command.id]
        # Steps and runs of the process that has just ended would otherwise close after the command.
        yield from self._close_abandoned(lambda begin: str(begin["pid"]) in command.pythons)
        command.ended = True
        end: End = {
            "type": "end",
            "id": command.id,
            "output": {"exit_status": status},
            "error": command.crash,
            "outcome": _exit_outcome(status, stopped=stopped),
            "unfinished": None,
            "time": time,
        }
        held = self._held.pop(command.id, [])
        yield from self._release(command.id)
        if command.prologues or self._should_keep(run, end):
            is_service = command.serves_requests or len(command.hosted) > _MAX_HOSTED_RUNS
            is_run = not command.prologues or (command.acts_between_runs and not is_service)
            yield from self._to_spans(held)
            span = spans.root_span("entry" if is_run else "process", run, end, command, self._about)
            if not is_service:
                span.links = [Link(trace_id, span_id) for trace_id, span_id in command.hosted]
            yield span

    def _close_dead_processes(self, alive: set[int]) -> Iterator[Span]:
        yield from self._close_abandoned(lambda begin: begin["pid"] not in alive)
        for pid in self._command.setup.keys() - set(map(str, alive)):
            del self._command.setup[pid]
        if self._command.id and not self._command.ended and not alive:
            yield from self._end_command(self._command.last_time, _KILLED, stopped=False)

    def _close_abandoned(self, is_dead: Callable[[PendingBegin | PendingCommand], bool]) -> Iterator[Span]:
        """End the open steps and runs of dead processes as `uncertain`. In a fork, none can have had an effect."""
        outcome: Outcome = "cancelled" if "fork" in self._about else "uncertain"

        def cut_short(begin: PendingBegin | PendingCommand) -> PendingEnd:
            time = max(self._command.last_time, begin["time"])
            return {"type": "end", "id": begin["id"], "outcome": outcome, "unfinished": "waiting", "time": time}

        for begin in [begin for begin in self._open.values() if is_dead(begin)]:
            yield from self._end_step(cut_short(begin))
        for run in [run for key, run in self._runs.items() if key != self._command.id and is_dead(run.begin)]:
            yield from self._end_run((run.provisional_end or cut_short(run.begin)) | {"time": self._command.last_time})


def _exit_outcome(status: int | None, *, stopped: bool) -> Outcome:
    if stopped:
        return "cancelled"
    if not status:
        return "ok"
    return "uncertain" if status < 0 else "error"


def _without_body(record: Record) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key != "body"}
