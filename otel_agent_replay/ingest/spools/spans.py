"""Turns paired spool records into steps, and those into spans."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from otel_agent_replay.ingest.spools import conventions, outcomes
from otel_agent_replay.model import native
from otel_agent_replay.model.attributes import FIRST_CHUNK
from otel_agent_replay.model.native import Envelope, Role, RunInfo, SetupCall, Wait
from otel_agent_replay.model.records import Begin, End, SpoolMetadata, split_body
from otel_agent_replay.model.run import HTTP_KINDS, RUN, Step, make_payload
from otel_agent_replay.model.span import Link, Span
from otel_agent_replay.redact import placeholders
from otel_agent_replay.spool.reader import PendingBegin, PendingCommand, PendingEnd, PendingNotes

# A command is written as a call, and its record lacks these fields of one.
_CALL_DEFAULTS = {"kind": "agent", "parent": None, "task": "", "setup": False, "reruns": False}


@dataclass(slots=True)
class RunState:
    """What the assembler knows of a run so far. The spool stores these fields by name between batches."""

    begin: PendingBegin | PendingCommand
    trace_is_fixed: bool = False
    steps: int = 0
    notes: list[Sequence[Any]] = field(default_factory=list)
    note_bytes: int = 0
    note_spans: int = 0
    # Why part of it was not recorded, if so.
    loss: str = ""
    redacted: bool = False
    failed: bool = False
    # Whether it counts as a run. A request does once it calls a model or a tool, which a health check never does.
    counts: bool = True
    # The result of a run that stays open for its background tasks.
    provisional_end: End | None = None
    # Whether it has gone on since its last snapshot.
    has_changed: bool = False

    def take_notes(self) -> list[Sequence[Any]]:
        notes, self.notes, self.note_bytes = self.notes, [], 0
        return notes


@dataclass(slots=True)
class CommandState:
    """The same for the recorded command. The dicts about its processes are keyed by pid."""

    id: str = ""
    ended: bool = False
    crash: Any = None
    notes_seen: int = 0
    last_time: int = 0
    provenance: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str | None] = field(default_factory=dict)
    # The command lines of the Python processes that the command itself started.
    pythons: dict[str, list[str]] = field(default_factory=dict)
    forked_from: dict[str, int] = field(default_factory=dict)
    prologues: dict[str, str] = field(default_factory=dict)
    # The trace id and span id of each run that has ended.
    hosted: list[list[str]] = field(default_factory=list)
    acts_between_runs: bool = False
    serves_requests: bool = False
    # For later runs that reuse a connection: each of a process's set-up calls, with the time and its latest answer.
    setup: dict[str, dict[str, tuple[int, SetupCall]]] = field(default_factory=dict)
    # By the id of a background model call's response, whether a step holds its answer.
    background: dict[str, bool] = field(default_factory=dict)


def _derived_id(*parts: object) -> str:
    """Return a deterministic span id, so that ingesting a batch twice is idempotent."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _to_step(begin: PendingBegin, end: End) -> Step:
    kind, body = begin["kind"], begin.get("body", b"")
    pieces = split_body(end["body"], end["cuts"]) if end.get("body") else end.get("items", [])
    payload = make_payload(kind, begin.get("input"), body, end.get("output"), pieces, end.get("sent"))
    step = Step(begin.get("index", RUN), kind, begin["name"], payload, end.get("error"), task=begin["task"])
    step.unfinished = end["unfinished"]
    step.trace_id, step.span_id, step.start_ns = begin["trace"], begin["id"], begin["time"]
    step.reruns, step.effects, step.setup = begin["reruns"], begin.get("effects", False), begin["setup"]
    if missing := begin.get("missing") or end.get("missing"):
        step.fidelity, step.fidelity_reason = "missing", missing
    elif begin.get("redacted") or end.get("redacted"):
        step.fidelity, step.fidelity_reason = "redacted", placeholders.REASON
    return step


def _to_span(role: Role, step: Step, begin: PendingBegin, end: PendingEnd, about: SpoolMetadata) -> Span:
    step.outcome, failure = outcomes.classify(begin, end)
    envelope = Envelope(
        role=role,
        run_id=begin["run"],
        parent_span_id=begin["parent"],
        pid=begin["pid"],
        end_ns=end["time"],
        has_input="input" in begin,
        has_output="output" in end,
        notes=end.get("notes", ()),
        correlation=begin.get("correlation", {}) | end.get("correlation", {}),
        failure=failure,
        attributes=begin["attributes"],
    )
    span = native.write_step(step, envelope)
    span.resource = about["resource"]
    return span


def _has_placeholders(begin: PendingBegin, end: PendingEnd) -> bool:
    """A fork's answers may hold some from its parent's recording. Those for credentials do not count."""
    request = begin["input"] | {"credentials": ()} if begin["kind"] in HTTP_KINDS else begin["input"]
    return bool(placeholders.PATTERN.search(repr([begin | {"input": request}, end | {"notes": ()}])))


def step_span(begin: PendingBegin, end: PendingEnd, about: SpoolMetadata) -> Span:
    if "fork" in about and _has_placeholders(begin, end):
        end = end | {"redacted": True}
    step = _to_step(begin, end)
    if begin.get("is_history"):
        step.span_id = native.history_copy_id(step.span_id)
        return _to_span("history", step, begin | {"run": step.span_id, "parent": None}, end, about)
    span = _to_span("step", step, begin, end, about)
    # The standard attributes show whatever the call returned, even a result that reports a failure.
    step.outcome = end["outcome"]
    conventions.describe(span, step, about["settings"]["weights"])
    if "fork" in about:  # It would make the fork look like a second report of its parent's calls.
        span.attributes.pop("gen_ai.response.id", None)
    elif "first_chunk" in end and span.attributes.get("gen_ai.request.stream"):  # A fork's chunks all come at once.
        span.attributes[FIRST_CHUNK] = (end["first_chunk"] - begin["time"]) / 1e9
    return span


def notes_span(pending: PendingNotes, about: SpoolMetadata) -> Span:
    """Return a span for notes that have piled up with no step to carry them."""
    span_id = _derived_id(pending["id"], pending["number"])
    span = native.write_notes(pending["notes"], pending["trace"], span_id, pending["id"], pending["time"])
    span.resource = about["resource"]
    return span


def root_span(
    role: Role, run: RunState, end: End, command: CommandState, about: SpoolMetadata, **overrides: Any
) -> Span:
    """Return the span of a whole run or command. `overrides` replace fields of its beginning."""
    begin = cast(PendingBegin, {**_CALL_DEFAULTS, "run": run.begin["id"], "attributes": {}, **run.begin, **overrides})
    end = cast(PendingEnd, end) | {"notes": run.take_notes(), "redacted": end.get("redacted") or run.redacted}
    if run.loss:
        end["missing"] = f"part of this run is lost: {run.loss}"
    span = _to_span(role, _to_step(begin, end), begin, end, about)
    provenance = dict(command.provenance)
    if version := about["settings"]["workflow_version"]:
        provenance["workflow_version"] = span.attributes["gen_ai.agent.version"] = version
    if weights := about["settings"]["weights"]:
        provenance["weights"] = weights
    if run.begin["type"] == "command":
        python = next(iter(command.pythons.values())) if len(command.pythons) == 1 else []
        entry = {"kind": "command", **run.begin["entry"], "python_command": python}
    else:
        entry = {"kind": run.begin["entry"], **run.begin.get("start", {})}
    info = RunInfo(about["format"], entry, run.steps, run.note_spans, provenance, command.environment)
    native.write_run_info(span, info)
    if role == "entry":
        conventions.describe_agent(span, begin["name"])
        span.attributes |= about.get("fork", {})
    return span


def prologue_span(host: RunState, first_run: Begin, command: CommandState, about: SpoolMetadata) -> Span:
    """Return the span that marks how much of its command's trace a process had seen before its first run."""
    lineage = [first_run["pid"]]  # The process, and those that it was forked from.
    while (parent := command.forked_from.get(str(lineage[-1]))) and parent not in lineage:
        lineage.append(parent)
    span_id, extent = _derived_id(first_run["id"]), {"processes": lineage, "notes": command.notes_seen}
    end: End = {"type": "end", "id": span_id, "outcome": "ok", "unfinished": None, "time": first_run["time"]}
    return root_span(
        "prologue", host, end, command, about, id=span_id, parent=command.id, name="prologue", input=extent
    )


def snapshot_span(run: RunState, waits: list[PendingBegin], command: CommandState, about: SpoolMetadata) -> Span:
    """Return a span that stands for the root of an open run. `waits` are its open waits for a message."""
    run_id, time = run.begin["id"], command.last_time
    end = run.provisional_end or {"type": "end", "id": run_id, "outcome": "uncertain", "unfinished": "waiting"}
    span = entry_span(run, cast(End, end | {"time": time}), command, about)
    span.span_id, span.parent_span_id = _derived_id(run_id, run.steps, time), run_id
    native.write_snapshot(span, [Wait(wait["index"], wait["id"], wait["parent"], wait["task"]) for wait in waits])
    return span


def entry_span(run: RunState, end: End, command: CommandState, about: SpoolMetadata) -> Span:
    """Return the root span of a function's, a request's or a job's run."""
    begin = cast(PendingBegin, run.begin)
    span = root_span("history" if begin.get("is_history") else "entry", run, end, command, about)
    span.attributes |= begin["attributes"] | end.get("attributes", {})
    trace_id, span_id = begin["prologue"]
    span.links = [Link(trace_id, span_id)]
    if history := end.get("history"):
        native.write_history(span, history["earlier_runs"], history["links"])
    native.write_earlier_setup(span, [call for _, call in command.setup.get(str(begin["pid"]), {}).values()])
    if begin["entry"] == "request":
        conventions.describe_request(span)
    return span
