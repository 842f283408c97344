"""Finds and loads runs, for the rest of the service. A received run is validated here, before anything uses it."""

import json
from contextlib import suppress
from dataclasses import replace

from otel_agent_replay.ingest.spools.local import ingest_spools
from otel_agent_replay.model import values
from otel_agent_replay.model.attributes import RECONCILIATION
from otel_agent_replay.model.errors import IncompleteError, OtrError, RemoteError
from otel_agent_replay.model.run import Reconciliation, Run, Step, order_without, worst_fidelity
from otel_agent_replay.model.span import Span
from otel_agent_replay.model.tree import Tree
from otel_agent_replay.model.validation import validate_run
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.selection import RunFilter, RunId
from otel_agent_replay.store import database, rows
from otel_agent_replay.store.database import Row
from otel_agent_replay.store.reader import StoreReader
from otel_agent_replay.traces.runs import to_rebuilt_run, to_run


def new_reader(context: Context, *, frozen: bool = True) -> StoreReader:
    if context.is_remote:
        from otel_agent_replay.service.remote_reader import RemoteReader

        return RemoteReader(context.remote())
    return StoreReader(
        context.store_path, context.settings.correlation_attributes, prices=context.settings.prices, frozen=frozen
    )


def open_store(context: Context, run_id: RunId | RunFilter | None = None) -> StoreReader:
    """Ingest the waiting spools, and return a reader of one snapshot of the store.

    For a remote store, it is a reader of the local store if `run_id` names a fork that is kept there.
    """
    reader = new_reader(context)
    ingest(context)
    if context.is_remote and isinstance(run_id, RunId) and run_id.trace_id and context.local_store_path.is_dir():
        with suppress(OtrError):  # The server's own answer says more.
            local = StoreReader(
                context.local_store_path,
                context.settings.correlation_attributes,
                prices=context.settings.prices,
                frozen=True,
            )
            prefix = local.trace_prefix(run_id.trace_id)
            is_fork = f"starts_with(trace_id, {database.literal(prefix)}) AND forked_from IS NOT NULL"
            if local.find_runs(is_fork) and not reader.has_run(prefix):
                return local
    return reader


def ingest(context: Context) -> None:
    """Ingest the waiting spools. A server does that itself."""
    if not context.is_remote:
        ingest_spools(context.store_path)


def fetch_rows(reader: StoreReader, query: str, params: object = None) -> list[Row]:
    with database.translate_errors():
        return database.fetch_rows(reader.sql(query, params))


def load(context: Context, run_id: RunId) -> Run:
    reader = open_store(context, run_id)
    return read(reader, *reader.find_run(*run_id))


def read(reader: StoreReader, trace_id: str, span_id: str) -> Run:
    """Load the run that has these full ids. Raises `InvalidRunError` if it was received and is damaged."""
    run = _assemble(reader, trace_id, span_id)
    if not run.trusted:
        validate_run(run)
    if any(step.outcome == "uncertain" for step in run.steps):
        _apply_reconciliations(reader, run)
    run.conversation_id, run.service = reader.run_labels(trace_id, span_id)
    return run


def find_runs(reader: StoreReader, selection: RunId | RunFilter) -> list[tuple[str, str]]:
    """Return each run's trace id and span id. No match is an error, or a suite would pass with nothing tested."""
    if isinstance(selection, RunId):
        return [reader.find_run(*selection)]
    if runs := reader.find_runs(selection.to_sql()):
        return runs
    raise OtrError("No run matches. `otr ls` lists the runs." if reader.find_runs("true") else reader.explain_empty())


def trace_ids_of(reader: StoreReader, run_id: RunId) -> list[str]:
    """Return every trace that the run is read from, such as its prologue's. Its own comes first."""
    try:
        trace_id, span_id = reader.find_run(*run_id)
    except IncompleteError:  # The trace is in no run.
        return [str(reader.find_trace(str(run_id.trace_id)))]
    trace_ids = [trace_id]

    def read_spans(needed_trace_id: str) -> list[Span]:
        trace_ids.append(needed_trace_id)
        return reader.spans(needed_trace_id)

    try:
        if reader.traces_to_rebuild(trace_id):
            trace_ids += _assemble(reader, trace_id, span_id).trace_ids
        else:
            to_run(read_spans, trace_id, span_id)
    except RemoteError:
        raise
    except OtrError:  # A damaged run can still be exported.
        pass
    return list(dict.fromkeys(trace_ids))


def reconciled_step(step: Step, finding: Reconciliation) -> Step:
    """Return an uncertain step as it would be if it had ended as the finding says."""
    from otel_agent_replay.runner.forks.edits import with_answer

    if "error" in finding:
        error_class = ConnectionError if step.kind in ("model", "http") else RuntimeError
        ended = replace(step, error=values.encode(error_class(finding["error"])), outcome="error", unfinished="waiting")
    else:
        ended = with_answer(step, ["body"] if step.kind == "http" else [], finding["result"])
    reason = f"{finding['by']} reconciled it: {finding['why']}"
    return replace(ended, reconciled=finding, fidelity="rebuilt", fidelity_reason=reason)


def _assemble(reader: StoreReader, trace_id: str, span_id: str) -> Run:
    if trace_ids := reader.traces_to_rebuild(trace_id):
        spans = [rows.to_span(row) for row in reader.rows("spans", trace_ids)]
        logs = [rows.to_log(row) for row in reader.rows("logs", trace_ids)]
        return to_rebuilt_run(spans, logs, trace_id, span_id)
    return to_run(reader.spans, trace_id, span_id)


def _apply_reconciliations(reader: StoreReader, run: Run) -> None:
    """Apply each step's latest finding. Only those that were made in this store count."""
    logs = (rows.to_log(row) for row in reader.rows("logs", run.trace_ids) if row["origin"] == "local")
    findings = {log.span_id: json.loads(log.body) for log in logs if log.event_name == RECONCILIATION}
    for position, step in enumerate(run.steps):
        if step.span_id in findings and step.outcome == "uncertain":
            run.steps[position] = reconciled_step(step, findings[step.span_id])
            run.fidelity = worst_fidelity([run.fidelity, "rebuilt"])
    # The order ends where the process died, and a body that was cut short cannot run to its end.
    tree = Tree(run.steps)
    stale = {child.index for step in run.steps if step.reconciled for child in tree.descendants(step.index)}
    run.order = order_without(run.order, stale)
