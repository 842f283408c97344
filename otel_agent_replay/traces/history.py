"""Follows a run's links to its process's history, and builds the earlier runs and reads that they name."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from otel_agent_replay.diff import calls
from otel_agent_replay.model import native
from otel_agent_replay.model.history import READ_RELATIONS
from otel_agent_replay.model.progress import ProgressLines
from otel_agent_replay.model.run import PROLOGUE, Run, Step
from otel_agent_replay.model.span import Span
from otel_agent_replay.traces import native_runs, quoted_reads

# A trace id and a span id.
SpanId = tuple[str, str]
# Of a chain of turns. `--history all` has no limit.
_MAX_TURNS = 1_000
_BATCH_RUNS = 1_000


class HistoryLoader:
    def __init__(self, fetch: Callable[[set[str]], Iterable[Span]], run: Run, *, is_for_export: bool) -> None:
        """`fetch` returns the spans of some traces. An export gets only those possible reads that a run quotes."""
        self._fetch, self._run, self._is_for_export = fetch, run, is_for_export
        self._traces: dict[str, list[Span]] = {}
        self._spans: dict[SpanId, Span] = {}
        # The ids of the spans of the earlier runs and reads that were built.
        self.used: set[SpanId] = set()
        self._load([run.trace_id])
        if (root := native.find_root(self._traces[run.trace_id], run.span_id)) is None:
            raise LookupError(f"run {run.trace_id} has no root span")
        self.root = root

    def _load(self, trace_ids: Iterable[str]) -> None:
        if new := set(trace_ids) - self._traces.keys():
            self._traces |= {trace_id: [] for trace_id in new}
            for span in self._fetch(new):
                self._traces[span.trace_id].append(span)
                self._spans[span.trace_id, span.span_id] = span

    def _spans_of(self, trace_id: str) -> list[Span]:
        self._load([trace_id])
        return self._traces[trace_id]

    def _find(self, span_id: SpanId) -> Span | None:
        """Anyone who reaches the receiver can store a span, so a local run takes only local ones."""
        span = self._spans.get(span_id) or self._spans.get((span_id[0], native.history_copy_id(span_id[1])))
        is_usable = span and native.run_id(span) and (span.origin == "local" or not self._run.trusted)
        return span if is_usable and span and span.start_ns < self.root.end_ns else None

    def conversation(self, others: Iterable[SpanId]) -> tuple[list[Run], bool]:
        """Return the runs of its conversation, with `others`, and whether a turn that it depends on is missing."""
        members = set(others)
        turns, followed = [self.root], {(self.root.trace_id, self.root.span_id)}
        while turns and len(members) < _MAX_TURNS:
            links = [link for turn in turns for link in native.history_links(turn)]
            self._load(trace_id for _, trace_id, _ in links)
            members |= {(trace_id, span_id) for relation, trace_id, span_id in links if relation not in READ_RELATIONS}
            new = {(trace_id, span_id) for relation, trace_id, span_id in links if relation == "turn"} - followed
            followed |= new
            turns = [span for span in map(self._find, new) if span]
        runs = self.runs(members)
        return runs, len(followed - {(run.trace_id, run.span_id) for run in runs}) > 1

    def runs(self, span_ids: Iterable[SpanId]) -> list[Run]:
        """Return those of these runs that are stored whole, oldest first."""
        # In the given order, which is by time for a long history, so that a batch is in few of the store's files.
        wanted = [each for each in dict.fromkeys(span_ids) if each != (self.root.trace_id, self.root.span_id)]
        progress = ProgressLines("loading earlier runs", len(wanted))
        runs: list[tuple[int, Run]] = []
        for start in range(0, len(wanted), _BATCH_RUNS):
            batch = wanted[start : start + _BATCH_RUNS]
            runs += self._build(batch)
            progress.update(start + len(batch))
        return [run for _, run in sorted(runs, key=lambda each: each[0])]

    def _build(self, span_ids: list[SpanId]) -> Iterator[tuple[int, Run]]:
        """Yield the start time and the run of each that can be replayed."""
        self._load(trace_id for trace_id, _ in span_ids)
        roots = [span for span in map(self._find, span_ids) if span and native.shares_process(span, self.root)]
        self._load(trace_id for root in roots for trace_id, _ in _linked_reads(root))
        for root in roots:
            run = native_runs.build_earlier_run(self._spans_of, root)
            # A function that a job or a connection has called is replayed as a part of that, or without it.
            is_same_kind = run.entry and self._run.entry and run.entry.kind == self._run.entry.kind
            if is_same_kind and not run.gaps and (run.trusted or not self._run.trusted):
                self.add_reads(run, root)
                spans = (span for span in self._traces[root.trace_id] if native.run_id(span) == root.span_id)
                self.used.update((span.trace_id, span.span_id) for span in spans)
                yield root.start_ns, run

    def add_reads(self, run: Run, root: Span) -> set[str]:
        """Add the reads that a run links to as steps beside it. Return the relations of those that are not stored."""
        linked = _linked_reads(root)
        self._load(trace_id for trace_id, _ in linked)
        found = [(span, relation) for span_id, relation in linked.items() if (span := self._find(span_id))]
        reads = [(_as_step(span), relation) for span, relation in sorted(found, key=lambda each: each[0].end_ns)]
        for step in quoted_reads.select(run, reads) if self._is_for_export else (step for step, _ in reads):
            self._add_read(run, step)
        return {relation for span_id, relation in linked.items() if not self._find(span_id)}

    def add_equal_read(self, candidates: list[SpanId], call: dict[str, Any]) -> bool:
        """Add the first of these steps that equals a normalized call. Return False if none does, or the run has it."""
        self._load(trace_id for trace_id, _ in candidates)
        for span in filter(None, map(self._find, candidates)):
            if calls.normalize_step(native.read_step(span)) == call:
                is_new = (span.trace_id, span.span_id) not in {
                    (step.trace_id, step.span_id) for step in self._run.steps
                }
                if is_new:
                    self._add_read(self._run, _as_step(span))
                return is_new
        return False

    def _add_read(self, run: Run, step: Step) -> None:
        step.index = run.steps[-1].index + 1 if run.steps else 1
        run.steps.append(step)
        self.used.add((step.trace_id, step.span_id))


def _linked_reads(root: Span) -> dict[SpanId, str]:
    links = native.history_links(root)
    return {(trace_id, span_id): relation for relation, trace_id, span_id in links if relation in READ_RELATIONS}


def _as_step(span: Span) -> Step:
    step = native.read_step(span, 1, PROLOGUE, in_run=False)
    step.is_earlier, step.trace_id, step.task = True, span.trace_id, ""
    return step
