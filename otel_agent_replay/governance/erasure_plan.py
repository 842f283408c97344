"""Planning an erasure: from a user's selection of runs to the traces to erase.

A trace is erased whole or not at all.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.timeparse import parse_time
from otel_agent_replay.spool import erasure
from otel_agent_replay.store import database
from otel_agent_replay.store.database import literal
from otel_agent_replay.store.ledger.control_log import ControlLog, TombstoneSet
from otel_agent_replay.store.ledger.reader import Entry
from otel_agent_replay.store.reader import StoreReader

_PROLOGUES = """
    SELECT DISTINCT trace_id, linked FROM (
        SELECT trace_id, unnest(json_extract_string(links, '$[*].trace_id')) AS linked
        FROM stored.spans WHERE role IN ('entry', 'snapshot') AND links <> '[]'
    ) WHERE linked <> trace_id AND linked IN (SELECT trace_id FROM stored.spans WHERE role = 'prologue')
"""
# Traces that are stored only as history, each with a trace that links to it.
_HISTORY = """
    SELECT DISTINCT trace_id, linked FROM (
        SELECT trace_id, unnest(json_extract_string(links, '$[*].trace_id')) AS linked
        FROM stored.spans WHERE role IN ('entry', 'history') AND links <> '[]'
    ) WHERE linked IN (
        SELECT trace_id FROM stored.spans WHERE role = 'history'
        EXCEPT SELECT trace_id FROM stored.spans WHERE role IN ('entry', 'prologue')
    )
"""
# The processes that are still running, whose later runs will need their prologues.
_LIVE_PROCESSES = """
    SELECT trace_id FROM stored.spans WHERE role = 'prologue'
    EXCEPT SELECT trace_id FROM stored.spans WHERE role IN ('process', 'entry')
"""
_CLUSTERS = "SELECT trace_id, cluster FROM stored.index WHERE part = 'trace' AND cluster IS NOT NULL"
_OLD_TRACES = """
    SELECT trace_id FROM (
        SELECT trace_id, greatest(start_ns, end_ns) AS ns FROM stored.spans UNION ALL
        SELECT trace_id, coalesce(nullif(time_ns, 0), nullif(observed_ns, 0), stored_ns) FROM stored.logs
    ) WHERE trace_id IS NOT NULL GROUP BY trace_id HAVING max(ns) < ?
"""


class RetentionCutoffs(NamedTuple):
    """The times, in UTC, before which a run has expired: one for successful runs and one for the others."""

    default: datetime
    failed: datetime


@dataclass(frozen=True)
class Selection:
    """What a user asks to erase."""

    where: str = "false"  # A condition on `runs`.
    traces: frozenset[str] = frozenset()  # Traces that are in no run.
    orphans_before: datetime | None = None  # Also erase everything older than this that is in no run.


def retention_cutoffs(
    older_than: str | None, failed_older_than: str | None, days: dict[str, float] | None
) -> RetentionCutoffs | None:
    """Return the cutoffs from the command line's ages or from the `retention` setting in `days`, if any."""
    if days is not None:
        if older_than or failed_older_than or "days" not in days:
            raise OtrError(
                "--expired needs `retention = {days = 30, failed_days = 90}` in otr.toml, and no other term."
            )
        older_than, failed_older_than = (
            f"{count:f}d" for count in (days["days"], days.get("failed_days", days["days"]))
        )
    if older_than is None:
        if failed_older_than is not None:
            raise OtrError("--failed-older-than is a longer term beside --older-than. Give both.")
        return None
    return RetentionCutoffs(parse_time(older_than), parse_time(failed_older_than or older_than))


def select_one(
    store_path: Path, reader: StoreReader, control_log: ControlLog, trace_id: str | None, span_id: str | None
) -> Selection:
    """Select a run, or else a trace that is in no run or only in a spool. With no trace id, select the last run."""
    if trace_id is not None and span_id is None:
        prefix = reader.trace_prefix(trace_id)
        stored = reader.find_trace(prefix)
        if not stored and prefix in control_log.tombstones.traces:
            # Already erased, so select the forks that were on hold or came later.
            return Selection(f"forked_from = {literal(prefix)}")
        if not stored and prefix in erasure.waiting_traces(store_path):
            return Selection(traces=frozenset([prefix]))
        if stored and not reader.has_run(stored):
            return Selection(traces=frozenset([stored]))
    return Selection(f"run_id = {literal('-'.join(reader.find_run(trace_id, span_id)))}")


def select_many(conversation: str | None, where: str | None, cutoffs: RetentionCutoffs | None) -> Selection:
    conditions = [] if where is None else [f"({where}\n)"]
    if conversation is not None:
        conditions.append(f"conversation_id = {literal(conversation)}")
    if not cutoffs:
        return Selection(" AND ".join(conditions))
    by_age = f"ended_at < if(status = 'ok', TIMESTAMP '{cutoffs.default}', TIMESTAMP '{cutoffs.failed}')"
    return Selection(" AND ".join([*conditions, by_age]), orphans_before=None if conditions else cutoffs.default)


class SelectedRun(NamedTuple):
    run_id: str
    trace_id: str
    trace_ids: list[str]
    conversation_id: str | None
    forked_from: str | None
    name: str | None
    status: str
    started_at: datetime


@dataclass
class ErasurePlan:
    runs: list[SelectedRun] = field(default_factory=list)
    tombstones: TombstoneSet = field(default_factory=TombstoneSet)
    untraced_logs: int = 0
    # What is kept:
    held: dict[str, str] = field(default_factory=dict)  # Selected traces on hold, with the hold's name.
    shared_runs: list[SelectedRun] = field(default_factory=list)  # Selected runs whose traces other runs need.
    shared_traces: set[str] = field(default_factory=set)  # Selected traces, in no run, that other runs need.
    prologues: set[str] = field(default_factory=set)  # The process traces of erased runs.
    history: set[str] = field(default_factory=set)  # What erased runs may have used of requests that are no runs.


def plan_erasure(
    reader: StoreReader, selection: Selection, holds: dict[str, Entry], whole_traces: bool = False
) -> ErasurePlan:
    """Decide what to erase.

    A selected run that shares a trace with another is kept, unless `whole_traces` erases the other too.
    """
    with database.translate_errors():
        return _Planner(reader, holds).plan(selection, whole_traces)


class _Planner:
    def __init__(self, reader: StoreReader, holds: dict[str, Entry]) -> None:
        self._reader = reader
        rows = reader.sql(f"SELECT {', '.join(SelectedRun._fields)} FROM runs ORDER BY started_at, run_id").fetchall()
        self._runs = {row[0]: SelectedRun(*row) for row in rows}
        self._prologues: dict[str, set[str]] = defaultdict(set)
        for trace_id, linked in reader.sql(_PROLOGUES).fetchall():
            self._prologues[trace_id].add(linked)
        self._history_links: dict[str, set[str]] = defaultdict(set)
        for trace_id, linked in reader.sql(_HISTORY).fetchall():
            self._history_links[trace_id].add(linked)
        self._runs_by_trace: dict[str, list[SelectedRun]] = defaultdict(list)  # By trace, the runs that need it.
        self._forks: dict[str | None, list[SelectedRun]] = defaultdict(list)
        for run in self._runs.values():
            self._forks[run.forked_from].append(run)
            for trace_id in self._traces_needed_by(run):
                self._runs_by_trace[trace_id].append(run)
        self._cluster_of: dict[str, str] = dict(reader.sql(_CLUSTERS).fetchall())
        self._held = self._held_traces(holds)

    def plan(self, selection: Selection, whole_traces: bool) -> ErasurePlan:
        plan = ErasurePlan()
        run_ids = self._column(f"SELECT run_id FROM runs WHERE ({selection.where}\n)")
        sharing_runs = (run for trace_id in selection.traces for run in self._runs_by_trace[trace_id] if whole_traces)
        selected = [*(self._runs[run_id] for run_id in run_ids), *sharing_runs]
        erasable = self._erasable(self._with_forks(list(selected), whole_traces), ErasurePlan())
        # Only the forks of erasable runs are erased with them.
        with_forks = self._with_forks([run for run in selected if run.run_id in erasable], whole_traces)
        erased = self._erasable(with_forks | {run.run_id for run in selected}, plan)
        plan.runs = [run for run in self._runs.values() if run.run_id in erased]
        traces = {trace_id for run in plan.runs for trace_id in run.trace_ids}
        prologues = {trace_id for run in plan.runs for trace_id in self._prologues[run.trace_id]} - traces
        kept_runs = (run for run in self._runs.values() if run.run_id not in erased)
        retained_traces = [trace_id for run in kept_runs for trace_id in run.trace_ids]
        history = self._history_of(traces)
        orphans = self._expired_orphans(selection, plan) - self._duplicate_traces(retained_traces).keys()
        others = self._duplicate_traces(traces).keys() | prologues | orphans | history
        others -= self._history_of(retained_traces)  # It goes with the last run that needs it, or if it is named.
        others -= set(self._column(_LIVE_PROCESSES))
        for trace_id in others | selection.traces:
            if trace_id in self._held:
                if trace_id in selection.traces:
                    plan.held[trace_id] = self._held[trace_id]
            elif all(run.run_id in erased for run in self._runs_by_trace[trace_id]):
                traces.add(trace_id)
        plan.tombstones.traces = traces
        plan.shared_traces = set(selection.traces) - traces - plan.held.keys()
        plan.prologues, plan.history = prologues - traces, history - traces
        return plan

    def _history_of(self, trace_ids: Iterable[str]) -> set[str]:
        history: set[str] = set()
        pending = list(trace_ids)
        while pending:
            new = self._history_links.get(pending.pop(), set()) - history
            history |= new
            pending += new
        return history

    def _traces_needed_by(self, run: SelectedRun) -> set[str]:
        return {*run.trace_ids, *self._prologues[run.trace_id]}

    def _held_traces(self, holds: dict[str, Entry]) -> dict[str, str]:
        """Return the traces that legal holds protect, each with the name of its hold."""
        traces = {member: name for name, hold in holds.items() for member in hold["trace_ids"]}
        conversations = {member: name for name, hold in holds.items() for member in hold["conversations"]}
        held = dict(traces)
        for run in self._runs.values():
            for name in (conversations.get(run.conversation_id), *map(traces.get, run.trace_ids)):
                if name is not None:
                    held |= dict.fromkeys(self._traces_needed_by(run) | self._history_of(run.trace_ids), name)
        return {member: held[original] for member, original in self._duplicate_traces(held).items()} | held

    def _with_forks(self, runs: list[SelectedRun], whole_traces: bool) -> set[str]:
        """Return the ids of these runs and their forks, since a fork holds a copy of its parent's steps."""
        selected: set[str] = set()
        traces: set[str] = set()
        while runs:
            run = runs.pop()
            selected.add(run.run_id)
            for trace_id in set(run.trace_ids) - traces:
                traces.add(trace_id)
                runs += self._forks[trace_id]
                if whole_traces:
                    runs += self._runs_by_trace[trace_id]
        return selected

    def _erasable(self, selected: set[str], plan: ErasurePlan) -> set[str]:
        """Return the selected runs that can be erased, and note in `plan` why the others cannot.

        A run that is kept needs its traces, and so keeps the other runs in them.
        """
        erased = set(selected)
        kept_runs = (run for run in self._runs.values() if run.run_id not in selected)
        needed = [trace_id for run in kept_runs for trace_id in self._traces_needed_by(run)]
        needed += self._held
        seen: set[str] = set()
        while needed:
            if (trace_id := needed.pop()) not in seen:
                seen.add(trace_id)
                for run in self._runs_by_trace[trace_id]:
                    if run.run_id in erased and trace_id in run.trace_ids:
                        erased.remove(run.run_id)
                        needed += self._traces_needed_by(run)
                        if trace_id in self._held:
                            plan.held[run.trace_id] = self._held[trace_id]
                        else:
                            plan.shared_runs.append(run)
        return erased

    def _duplicate_traces(self, traces: Iterable[str]) -> dict[str, str]:
        """Map each trace that is in no run, and only duplicates calls of one of `traces`, to that trace."""
        by_cluster = {self._cluster_of[trace_id]: trace_id for trace_id in traces if trace_id in self._cluster_of}
        return {
            trace_id: by_cluster[cluster]
            for trace_id, cluster in self._cluster_of.items()
            if cluster in by_cluster and not self._runs_by_trace.get(trace_id)
        }

    def _expired_orphans(self, selection: Selection, plan: ErasurePlan) -> set[str]:
        if not selection.orphans_before:
            return set()
        before = min(selection.orphans_before.replace(tzinfo=UTC), datetime.now(UTC))
        before_ns = max(int(before.timestamp() * 1e9), 0)
        (plan.untraced_logs,) = self._column(
            f"SELECT count(*) FROM stored.logs WHERE {database.untraced_logs_before(before_ns)}"
        )
        plan.tombstones.untraced_logs_before_ns = before_ns if plan.untraced_logs else 0
        return set(self._column(_OLD_TRACES, [before_ns]))

    def _column(self, query: str, params: object = None) -> list[Any]:
        return [value for (value,) in self._reader.sql(query, params).fetchall()]
