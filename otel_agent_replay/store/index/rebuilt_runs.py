"""Index rows for the runs that `rebuild` reconstructs from other instrumentations' traces."""

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from otel_agent_replay.model import charges, values
from otel_agent_replay.model.charges import Charge
from otel_agent_replay.model.messages import Exchange
from otel_agent_replay.model.run import Run, Step
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.store.database import Row
from otel_agent_replay.traces import genai_fast_path, span_facts
from otel_agent_replay.traces.dialects import fields
from otel_agent_replay.traces.rebuild import join_keys, rebuild

_MAX_LABEL_LENGTH = 256
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class Trace:
    spans: list[Span] = field(default_factory=list)
    logs: list[LogRecord] = field(default_factory=list)


def trace_keys(trace: Trace) -> list[str]:
    try:
        return [_storable_text(key) for key in join_keys(trace.spans, trace.logs)]
    except Exception:  # Anyone can send a span, and one that we cannot read must not stop the store's queries.
        _log.debug("Cannot read the keys of a trace.", exc_info=True)
        return []


def cluster_rows(cluster: list[Trace], recorded_responses: set[str]) -> list[Row]:
    """Return the run and step rows of a cluster, without the calls that our own recordings already have."""
    spans = [span for trace in cluster for span in trace.spans]
    spans_by_trace = {trace.spans[0].trace_id: trace.spans for trace in cluster if trace.spans}
    try:
        runs = rebuild(spans, [log for trace in cluster for log in trace.logs])
        return [
            storable_row(row) for run in runs for row in _run_and_step_rows(run, spans_by_trace, recorded_responses)
        ]
    except Exception:  # As above. `otr show` reports the error.
        _log.debug("Cannot rebuild the traces %s.", list(spans_by_trace), exc_info=True)
        unreadable = (
            Run(trace_id, first.name, first.span_id, [trace_id], outcome="uncertain", fidelity="missing")
            for trace_id, (first, *_) in spans_by_trace.items()
        )
        return [storable_row(row) for run in unreadable for row in _run_and_step_rows(run, spans_by_trace, set())]


def _run_and_step_rows(run: Run, spans_by_trace: dict[str, list[Span]], recorded_responses: set[str]) -> Iterator[Row]:
    responses = {step.exchange.reply.id for step in run.steps if step.exchange} - {None}
    if responses and responses <= recorded_responses:
        return
    steps = [step for step in run.steps if not (step.exchange and step.exchange.reply.id in recorded_responses)]
    shared = {"run_id": f"{run.trace_id}-{run.span_id}", "reading": "rebuilt"}
    spans = [span for trace_id in run.trace_ids for span in spans_by_trace[trace_id]]
    spans_by_id = {(span.trace_id, span.span_id): span for span in spans}
    billed_calls = []
    for step in steps:
        row = shared | _step_row(run, step)
        if step.exchange:
            span = spans_by_id[step.trace_id, step.span_id]
            charge = charges.for_exchange(step.exchange, span_facts.host(span), step.start_ns)
            if run.forked_from and not span_facts.is_live(span):
                charge = charge._replace(model=None)
            billed_calls.append(storable_row({"span_id": step.span_id, **charge._asdict()}))
            row |= _charge_columns(charge) | {"first_chunk_ms": span_facts.first_chunk_ms(span)}
        yield row
    yield shared | _run_row(run, steps, spans) | {"billed_calls": billed_calls or None}


def _run_row(run: Run, steps: list[Step], spans: list[Span]) -> Row:
    root = next(span for span in spans if span.span_id == run.span_id)
    calls = [step.exchange for step in steps if step.exchange and step.exchange.operation != "embeddings"]
    labels = {
        key: value
        for source in (root.resource, *(span.attributes for span in reversed(spans)), root.attributes)
        for key, value in source.items()
        if type(value) is int or (type(value) is str and len(value) <= _MAX_LABEL_LENGTH)
    }
    return {
        "part": "run",
        "trace_id": run.trace_id,
        "span_id": run.span_id,
        "trace_ids": run.trace_ids,
        "complete": not run.is_running,
        "name": run.name,
        "service": fields.text(root.resource, "service.name"),
        "conversation_id": run.conversation_id,
        "labels": as_json(labels),
        "start_ns": min(span.start_ns for span in spans),
        "end_ns": max(span.end_ns for span in spans),
        "outcome": "running" if run.is_running else run.outcome,
        "fidelity": run.fidelity,
        "steps": len(steps),
        "failed_steps": sum(step.outcome == "error" for step in steps),
        "unread_spans": len(run.unread_spans),
        "input_tokens": _total_usage(calls, "input_tokens"),
        "output_tokens": _total_usage(calls, "output_tokens"),
        "error": _error(run, steps, root, spans),
        "commit": span_facts.commit(root),
        "origin": "local" if all(span.origin == "local" for span in spans) else "received",
    }


def _error(run: Run, steps: list[Step], root: Span, spans: list[Span]) -> str | None:
    """Return the error of the root span, or of the last failed call where that ended the run."""
    if run.is_running or run.outcome != "error":
        return None
    failed = [step.span_id for step in steps if step.error]
    ended_by = root.span_id if root.status == "error" or not failed else failed[-1]
    return span_facts.error_text(next((span for span in spans if span.span_id == ended_by), root))


def _step_row(run: Run, step: Step) -> Row:
    row = {
        "part": "step",
        "trace_id": step.trace_id or run.trace_id,
        "span_id": step.span_id or None,
        "step_index": step.index,
        "kind": step.kind,
        "name": step.name,
        "outcome": step.outcome,
        "fidelity": step.fidelity,
        "start_ns": step.start_ns,
        "end_ns": step.start_ns + round(step.seconds * 1e9),
        "call_id": step.call_id,
    }
    if step.exchange:
        return row | _model_call_columns(step.exchange)
    if step.kind == "tool":
        return row | {
            "input": as_json(values.plain(step.function.input)),
            "output": as_json(values.plain(step.function.output)),
        }
    return row


def _model_call_columns(call: Exchange) -> Row:
    prompt, reply = call.prompt, call.reply
    return {
        "operation": call.operation,
        "provider": call.provider or None,
        "request_model": prompt.model,
        "response_model": reply.model,
        "response_id": reply.id,
        "prompt_hash": call.prompt_hash,
        "output_text": genai_fast_path.output_text(reply.messages),
        "system_instructions": as_json(prompt.system_instructions or None),
        "tool_definitions": as_json(prompt.tools or None),
        "input": as_json(prompt.messages or None),
        "output": as_json(reply.messages or None),
    }


def _charge_columns(charge: Charge) -> Row:
    columns = charge._asdict()
    return {"billed_model": columns.pop("model")} | columns


def _total_usage(calls: list[Exchange], name: str) -> int | None:
    counts = [call.reply.usage[name] for call in calls if name in call.reply.usage]
    return sum(counts) if counts else None


def as_json(value: Any) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=repr)


def storable_row(row: Row) -> Row:
    """Drop or escape what Parquet cannot hold: integers beyond 64 bits, and unpaired surrogates."""
    return {
        column: _storable_text(value) if type(value) is str else value
        for column, value in row.items()
        if type(value) is not int or abs(value) < 2**63
    }


def _storable_text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
