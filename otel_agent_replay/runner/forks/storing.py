"""Storage of a fork as a new run."""

import json
import time
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from otel_agent_replay.ingest.spools import conventions
from otel_agent_replay.model import attributes as names
from otel_agent_replay.model import native, values
from otel_agent_replay.model.records import new_span_id, new_trace_id
from otel_agent_replay.model.report import Divergence, Report
from otel_agent_replay.model.run import ForkStop, Run, Step
from otel_agent_replay.model.span import Span
from otel_agent_replay.redact import divergences, otlp
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.runner.forks.edits import EditedRun


def attributes(edited: EditedRun, policy: Policy) -> dict[str, str]:
    changes = json.dumps(Redactor(policy).value(edited.fork_options.as_flags()))
    return {names.FORK_PARENT: edited.run.trace_id, names.FORK_CHANGES: changes}


def mark_if_stopped(root: Span, report: Report, policy: Policy) -> None:
    """Note on a fork's root why it did not run to its end, with the request that had no answer."""
    if report.verdict == "forked":
        return
    first = next(iter(report.divergences), Divergence(None, f"it is {report.verdict}"))
    expected, actual = (
        side if isinstance(side, dict) else {} if side is None else {"value": side}
        for side in (first.expected, first.actual)
    )
    stop = ForkStop(step=first.step, reason=first.reason, expected=expected, actual=actual)
    native.write_stop(root, divergences.redact_stop(Redactor(policy), stop))


def resource(parent: Run) -> dict[str, str]:
    return {"service.name": parent.service or parent.name.removesuffix(".py")}


def store(spans: list[Span], store_path: Path, policy: Policy, *, is_trusted: bool) -> None:
    """Redact and store a fork. That of a received run holds its command, variables and URLs, so it is untrusted."""
    from otel_agent_replay.ingest.spools.delivery import encode
    from otel_agent_replay.store.writer import StoreWriter

    request = encode(spans)
    otlp.redact(Redactor(policy), request)  # The sandbox knows none of the real secrets.
    with StoreWriter(store_path) as writer:
        writer.append(request, "local" if is_trusted else "received")


def transcript_spans(
    edited: EditedRun, steps: list[Step], live_positions: set[int], policy: Policy, report: Report
) -> list[Span]:
    """Return a transcript's fork as spans in the GenAI conventions, the root first.

    A fork of the agent's code is recorded through a spool instead, since it has exact requests and an entry.
    """
    parent, trace_id, start_ns = edited.run, new_trace_id(), time.time_ns()
    root = Span(trace_id, new_span_id(), None, "", start_ns, start_ns + len(steps) + 1, resource=resource(parent))
    conventions.describe_agent(root, parent.name)
    root.name = parent.name
    root.attributes |= attributes(edited, policy)
    mark_if_stopped(root, report, policy)
    if parent.conversation_id:
        root.attributes["gen_ai.conversation.id"] = parent.conversation_id
    spans = [root]
    for position, step in enumerate(_with_new_call_ids(steps)):
        if step.kind == "agent":
            continue
        time_ns = start_ns + position + 1
        span = Span(trace_id, new_span_id(), root.span_id, step.name, time_ns, time_ns, resource=resource(parent))
        conventions.describe(span, step, {})
        span.attributes.pop("gen_ai.response.id", None)
        if position in live_positions:
            span.attributes[names.STEP_LIVE] = True
        if step.call_id:
            span.attributes["gen_ai.tool.call.id"] = step.call_id
        if step.error:
            span.status = "error"
            span.attributes["error.type"], span.status_message = values.describe_error(step.error)
        spans.append(span)
    return spans


def _with_new_call_ids(steps: list[Step]) -> list[Step]:
    """Copy the steps with new tool call ids. Traces that share an id are joined, and a fork must stay apart."""
    steps = deepcopy(steps)
    exchanges = [step.exchange for step in steps if step.exchange]
    messages = [message for exchange in exchanges for message in exchange.prompt.messages + exchange.reply.messages]
    parts = [part for message in messages for part in message["parts"] if isinstance(part.get("id"), str)]
    old_ids = {part["id"] for part in parts if part.get("type") == "tool_call"} | {step.call_id for step in steps}
    new_ids = {old: f"call_{new_trace_id()[:24]}" for old in old_ids if old}
    for part in parts:
        part["id"] = new_ids.get(part["id"], part["id"])
    return [replace(step, call_id=new_ids.get(step.call_id)) for step in steps]
