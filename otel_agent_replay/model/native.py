"""The one mapping between our steps and spans: how payloads and notes are laid out in `agent_replay.*` attributes.

A reader raises `LookupError`, `TypeError` or `ValueError` if a span is damaged. An agent never loads this module.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, cast

from otel_agent_replay.model import attributes as names
from otel_agent_replay.model.records import payload_parts, split_body
from otel_agent_replay.model.run import HTTP_KINDS, RECEIVE, RUN, ForkStop, Function, Kind, Step, make_payload
from otel_agent_replay.model.span import Link, Span

# An `entry` is the root of a run. A `process` is a command that only hosted runs. A `history` span
# is a read, or the root of a request, that is stored only because a later run may depend on it. A `snapshot`
# stands for the root of a run that is still open.
Role = Literal["entry", "snapshot", "step", "prologue", "notes", "process", "history"]

# The attributes that hold JSON content, by the name of the part.
_JSON_PARTS = {
    "input": names.INPUT,
    "output": names.OUTPUT,
    "pieces": names.ITEMS,
    "error": names.ERROR,
    "sent": names.REQUEST_SENT,
    "correlation": names.CORRELATION,
    "changes": names.FORK_CHANGES,
    "stop": names.FORK_STOP,
    "notes": names.NOTES,
    "entry": names.ENTRY,
    "environment": names.ENVIRONMENT,
    "earlier_setup": names.EARLIER_SETUP,
}


@dataclass(slots=True)
class Envelope:
    """What a span holds besides its step."""

    role: Role
    run_id: str
    parent_span_id: str | None
    pid: int
    end_ns: int
    # A step cannot tell a value that is absent from one that is None.
    has_input: bool = True
    has_output: bool = True
    # Each is a `NumberedNote`.
    notes: Sequence[Sequence[Any]] = ()
    correlation: dict[str, str] = field(default_factory=dict)
    # The type and the message of the error, if the span's status is one.
    failure: tuple[str, str] | None = None
    # Standard attributes that a hook gave the step.
    attributes: dict[str, Any] = field(default_factory=dict)


class NumberedNote(NamedTuple):
    """A note as a span carries it. Numbers order the notes of all of a command's processes."""

    number: int
    pid: int
    owner: str
    task: str
    source: str
    site: str
    value: Any


class RunInfo(NamedTuple):
    """What an entry, a prologue or a process span says of its whole run."""

    format: int
    # Fields of `Entry`.
    entry: dict[str, Any]
    step_count: int
    # The number of spans that carry only notes.
    notes_count: int
    provenance: dict[str, Any]
    environment: dict[str, str | None]


class Wait(NamedTuple):
    """A step that is waiting for a WebSocket's next message, and so has no span yet."""

    step: int
    span_id: str
    parent_span_id: str | None
    task: str


class SetupCall(NamedTuple):
    """A call by which an earlier run opened a connection that this run may reuse."""

    kind: Kind
    name: str
    input: Any
    output: Any
    items: list[Any]


_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def to_json(value: Any) -> str:
    """Serialize an attribute's value as readable JSON, which is valid UTF-8 even if it holds a lone surrogate."""
    text = _encode_json(value)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _read_json(span: Span, name: str, default: Any = None) -> Any:
    return json.loads(span.attributes[name]) if name in span.attributes else default


def write_step(step: Step, envelope: Envelope) -> Span:
    """Return the span of a step. The root of a run is written as a step too, without an index or a kind."""
    parts, is_http = payload_parts(step), step.kind in HTTP_KINDS
    attributes = {
        names.ROLE: envelope.role,
        names.RUN_ID: envelope.run_id,
        names.PROCESS: envelope.pid,
        names.STEP_NAME: step.name,
        names.STEP_TASK: step.task or None,
        names.STEP_RERUNS: step.reruns or None,
        names.STEP_EFFECTS: step.effects or None,
        names.REQUEST_SENT: to_json(parts["sent"]) if parts["sent"] else None,
        names.STEP_SETUP: step.setup or None,
        names.STEP_LIBRARY: step.library or None,
        names.OUTCOME: step.outcome,
        names.FIDELITY: step.fidelity,
        names.FIDELITY_REASON: step.fidelity_reason or None,
        names.UNFINISHED: step.unfinished,
        names.INPUT: to_json(parts["input"]) if envelope.has_input else None,
        names.OUTPUT: to_json(parts["output"]) if envelope.has_output else None,
        names.ERROR: to_json(step.error) if step.error else None,
        names.ITEMS: to_json(parts["pieces"]) if parts["pieces"] and not is_http else None,
        names.NOTES: to_json(envelope.notes) if envelope.notes else None,
        names.CORRELATION: to_json(envelope.correlation) if envelope.correlation else None,
        "gen_ai.conversation.id": envelope.correlation.get("conversation_id"),
    }
    span = Span(step.trace_id, step.span_id, envelope.parent_span_id, step.name, step.start_ns, envelope.end_ns)
    span.attributes = {name: value for name, value in attributes.items() if value is not None}
    if envelope.failure:
        span.status = "error"
        span.attributes["error.type"], span.status_message = envelope.failure
    if envelope.role == "step":
        span.attributes |= {names.STEP_INDEX: step.index, names.STEP_KIND: step.kind, **envelope.attributes}
    elif envelope.role == "history":
        span.attributes[names.STEP_KIND] = step.kind
    if parts["body"]:
        span.attributes[names.REQUEST_BODY] = parts["body"]
    if is_http and any(parts["pieces"]):
        span.attributes[names.RESPONSE_BODY] = b"".join(parts["pieces"])
        span.attributes[names.RESPONSE_CUTS] = to_json(list(map(len, parts["pieces"])))
    return span


def read_step(span: Span, index: int = RUN, parent: int = RUN, *, in_run: bool = True) -> Step:
    """Return the step that a span holds. Its place in a run depends on other spans, so the caller gives that."""
    attributes = span.attributes
    kind = attributes.get(names.STEP_KIND, "agent")
    if response_body := attributes.get(names.RESPONSE_BODY):
        pieces = split_body(response_body, _read_json(span, names.RESPONSE_CUTS))
    else:
        pieces = _read_json(span, names.ITEMS, [])
    input, output, sent = (_read_json(span, name) for name in (names.INPUT, names.OUTPUT, names.REQUEST_SENT))
    return Step(
        index=index,
        kind=kind,
        name=attributes[names.STEP_NAME],
        payload=make_payload(kind, input, attributes.get(names.REQUEST_BODY, b""), output, pieces, sent),
        error=_read_json(span, names.ERROR),
        outcome=attributes[names.OUTCOME],
        unfinished=attributes.get(names.UNFINISHED),
        parent=parent,
        task=attributes.get(names.STEP_TASK, ""),
        reruns=attributes.get(names.STEP_RERUNS, False),
        effects=attributes.get(names.STEP_EFFECTS, False),
        call_id=attributes.get("gen_ai.tool.call.id"),
        setup=attributes.get(names.STEP_SETUP, False),
        library=attributes.get(names.STEP_LIBRARY, ""),
        in_run=in_run,
        span_id=span.span_id,
        start_ns=span.start_ns,
        seconds=(span.end_ns - span.start_ns) / 1e9,
        fidelity=attributes[names.FIDELITY],
        fidelity_reason=attributes.get(names.FIDELITY_REASON, ""),
    )


def write_notes(notes: Sequence[Sequence[Any]], trace_id: str, span_id: str, run_id: str, time_ns: int) -> Span:
    """Return a span that carries only notes."""
    attributes = {names.ROLE: "notes", names.RUN_ID: run_id, names.NOTES: to_json(notes)}
    return Span(trace_id, span_id, run_id, "notes", time_ns, time_ns, attributes=attributes)


def read_notes(span: Span) -> list[NumberedNote]:
    return list(map(NumberedNote._make, _read_json(span, names.NOTES, [])))


def is_notes_span(span: Span) -> bool:
    """Whether a span carries only notes, and no size limit has removed them."""
    return role(span) == "notes" and names.NOTES in span.attributes


def write_run_info(span: Span, info: RunInfo) -> None:
    span.attributes |= {
        names.FORMAT: info.format,
        names.ENTRY: to_json(info.entry),
        names.STEP_COUNT: info.step_count,
        names.NOTES_COUNT: info.notes_count,
        names.PROVENANCE: to_json(info.provenance),
        names.ENVIRONMENT: to_json(info.environment),
    }


def read_run_info(span: Span) -> RunInfo:
    return RunInfo(
        format=span.attributes[names.FORMAT],
        entry=_read_json(span, names.ENTRY),
        step_count=span.attributes[names.STEP_COUNT],
        notes_count=span.attributes.get(names.NOTES_COUNT, 0),
        provenance=_read_json(span, names.PROVENANCE),
        environment=_read_json(span, names.ENVIRONMENT),
    )


def write_snapshot(span: Span, waits: list[Wait]) -> None:
    """Make the entry span of a run that has not ended a snapshot."""
    span.attributes |= {names.ROLE: "snapshot", names.WAITS: to_json(waits)}
    span.attributes.pop("error.type", None)
    span.status, span.status_message = "unset", ""


def find_root(trace: Iterable[Span], run_span_id: str) -> Span | None:
    """Return a run's root span, or its latest snapshot while it is open."""
    own = [span for span in trace if run_id(span) == run_span_id]
    snapshots = (span for span in own if role(span) == "snapshot")
    root = next((span for span in own if span.span_id == run_span_id), None)
    return root or max(snapshots, key=lambda span: span.end_ns, default=None)


def read_waits(snapshot: Span) -> list[Span]:
    """Return the spans that a snapshot's waits would have if the process died now."""
    spans = []
    for wait in map(Wait._make, _read_json(snapshot, names.WAITS, [])):
        step = Step(wait.step, "human", RECEIVE, Function({}), outcome="uncertain", unfinished="waiting")
        step.task, step.trace_id, step.span_id = wait.task, snapshot.trace_id, wait.span_id
        step.start_ns = snapshot.end_ns
        envelope = Envelope(
            "step", snapshot.attributes[names.RUN_ID], wait.parent_span_id, pid(snapshot), step.start_ns
        )
        spans.append(replace(write_step(step, envelope), origin=snapshot.origin))
    return spans


def write_earlier_setup(span: Span, calls: Sequence[Sequence[Any]]) -> None:
    """Add the calls, each a `SetupCall`, to an entry span."""
    if calls:
        span.attributes[names.EARLIER_SETUP] = to_json(calls)


def read_earlier_setup(span: Span) -> list[SetupCall]:
    return list(map(SetupCall._make, _read_json(span, names.EARLIER_SETUP, [])))


def write_history(root: Span, earlier_runs: int, links: Sequence[Sequence[str]]) -> None:
    """Link a run to its process's history. Each link has a relation, a trace id and a span id."""
    root.attributes[names.EARLIER_RUNS] = earlier_runs
    root.links += [Link(trace_id, span_id, {names.HISTORY_RELATION: relation}) for relation, trace_id, span_id in links]


def history_links(root: Span) -> list[tuple[str, str, str]]:
    links = (link for link in root.links if names.HISTORY_RELATION in link.attributes)
    return [(link.attributes[names.HISTORY_RELATION], link.trace_id, link.span_id) for link in links]


def earlier_run_count(root: Span) -> int:
    return int(root.attributes.get(names.EARLIER_RUNS, 0))


def history_copy_id(span_id: str) -> str:
    """Return the id of a step's copy as history. It must not displace the step, whose run may be stored too."""
    return hashlib.sha256(f"history {span_id}".encode()).hexdigest()[:16]


def shares_process(earlier: Span, root: Span) -> bool:
    """Whether a span is the root of a run or request in the process of `root`, or in that of a fork's parent."""
    is_root = role(earlier) in ("entry", "history") and run_id(earlier) == earlier.span_id and bool(earlier.links)
    return is_root and (earlier.links[0] == root.links[0] or names.FORK_PARENT in root.attributes)


def read_fork(root: Span) -> tuple[str | None, list[str], ForkStop | None]:
    """Return the trace id of a fork's parent, the options that made the fork, and why it stopped, if it did."""
    parent = root.attributes.get(names.FORK_PARENT)
    if not isinstance(parent, str):
        return None, [], None
    return parent, list(map(str, _read_json(root, names.FORK_CHANGES, []))), _read_json(root, names.FORK_STOP)


def is_stopped_fork(root: Span) -> bool:
    return names.FORK_PARENT in root.attributes and names.FORK_STOP in root.attributes


def write_stop(root: Span, stop: ForkStop) -> None:
    """Mark a fork's root as `cancelled`. To stop is no failure."""
    root.attributes |= {names.FORK_STOP: to_json(stop), names.OUTCOME: "cancelled"}
    root.attributes.pop("error.type", None)
    root.status, root.status_message = "unset", ""


def is_from_newer_version(root: Span) -> bool:
    return bool(root.attributes[names.FORMAT] > names.FORMAT_VERSION)


def role(span: Span) -> Role:
    return cast(Role, span.attributes[names.ROLE])


def run_id(span: Span) -> str | None:
    """Return the span id of the run's root, or None if we did not record this span."""
    return span.attributes.get(names.RUN_ID)


def pid(span: Span) -> int:
    return cast(int, span.attributes[names.PROCESS])


def step_index(span: Span) -> int:
    if not isinstance(index := span.attributes[names.STEP_INDEX], int):
        raise TypeError(f"{names.STEP_INDEX} is not a number")
    return index


def is_http(attributes: Mapping[str, Any]) -> bool:
    return attributes.get(names.STEP_KIND) in HTTP_KINDS


def read_parts(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return all the recorded content in a span's attributes, decoded, by the name of each part that is present."""
    parts = {part: json.loads(attributes[name]) for part, name in _JSON_PARTS.items() if name in attributes}
    if names.STEP_NAME in attributes:
        parts["name"] = attributes[names.STEP_NAME]
    if is_http(attributes):
        cuts = json.loads(attributes.get(names.RESPONSE_CUTS, "[]"))
        parts["body"] = attributes.get(names.REQUEST_BODY, b"")
        parts["pieces"] = split_body(attributes.get(names.RESPONSE_BODY, b""), cuts)
    return parts


def replace_parts(attributes: Mapping[str, Any], parts: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes with an edited result of `read_parts`. A part that has not changed keeps its bytes.

    The extra part `missing` is the reason why some content was removed.
    """
    edited = dict(attributes)
    json_values = {name: parts[part] for part, name in _JSON_PARTS.items() if part in parts}
    if "name" in parts:
        edited[names.STEP_NAME] = parts["name"]
    if is_http(attributes) and names.REQUEST_BODY in attributes:
        edited[names.REQUEST_BODY] = parts["body"]
    if is_http(attributes) and names.RESPONSE_BODY in attributes:
        edited[names.RESPONSE_BODY] = b"".join(parts["pieces"])
        json_values[names.RESPONSE_CUTS] = list(map(len, parts["pieces"]))
    for name, value in json_values.items():
        if name in attributes and value != json.loads(attributes[name]):
            edited[name] = json.dumps(value, separators=(",", ":"))
    if "missing" in parts:
        edited |= {names.FIDELITY: "missing", names.FIDELITY_REASON: parts["missing"]}
    return edited
