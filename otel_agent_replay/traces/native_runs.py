"""Builds a `Run` from the spans that we recorded, which hold everything exactly."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import Any

from otel_agent_replay.model import native
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.native import NumberedNote
from otel_agent_replay.model.records import NoteSource, parse_source, payload_parts
from otel_agent_replay.model.run import (
    CLOSED,
    PROLOGUE,
    RECEIVE,
    RETURNED,
    RUN,
    Entry,
    FileChange,
    Function,
    Http,
    Printed,
    Reads,
    Run,
    RunResult,
    Step,
    Turn,
    worst_fidelity,
)
from otel_agent_replay.model.scope import CHILD_PREFIX
from otel_agent_replay.model.span import Span
from otel_agent_replay.model.tree import CHILD_SOCKET, Tree
from otel_agent_replay.providers import wire

# Returns the spans of the trace with this id.
SpansOf = Callable[[str], list[Span]]
_STEP_SOURCES = (NoteSource.FINGERPRINT, NoteSource.DETAILS, NoteSource.TRACKED_FILE)


def build_run(spans_of: SpansOf, trace_id: str, run_id: str) -> Run:
    """Return the run whose root span has the id `run_id`. Whatever is missing from the store is listed in its gaps."""
    return _RunBuilder(spans_of, trace_id, run_id).build()


def build_earlier_run(spans_of: SpansOf, root: Span) -> Run:
    """Return a run without its process's start-up, to be replayed before a later run of that process."""
    run = _RunBuilder(spans_of, root.trace_id, root.span_id, is_earlier=True).build()
    return replace(run, environment={}, provenance={}, sources={}, stdout=[], file_changes=[])  # None is compared.


class _RunSpans:
    """The spans of one run, or of one command that hosted runs."""

    def __init__(self, trace: list[Span], run_id: str) -> None:
        self.spans = [span for span in trace if native.run_id(span) == run_id]
        self.root = native.find_root(self.spans, run_id)
        if self.root and native.role(self.root) == "snapshot":
            stored = {span.span_id for span in self.spans}
            self.spans += [wait for wait in native.read_waits(self.root) if wait.span_id not in stored]

    def notes(self) -> list[NumberedNote]:
        return [note for span in self.spans for note in native.read_notes(span)]


class _RunBuilder:
    def __init__(self, spans_of: SpansOf, trace_id: str, run_id: str, *, is_earlier: bool = False) -> None:
        self._spans_of = spans_of
        self._is_earlier = is_earlier
        self._run = Run(trace_id, span_id=run_id, trace_ids=[trace_id])
        # Step indexes by span id.
        self._indexes = {run_id: RUN}
        self._notes: list[NumberedNote] = []
        self._used_spans: list[Span] = []

    def build(self) -> Run:
        run, trace_id = self._run, self._run.trace_id
        own = _RunSpans(self._spans_of(trace_id), run.span_id)
        if own.root and native.is_from_newer_version(own.root):
            raise OtrError(f"Run {trace_id} was recorded by a newer version of otel-agent-replay. Upgrade to read it.")
        self._add_steps(self._checked_steps(own, own.root, "the run"), in_run=True)
        self._notes += own.notes()
        self._add_hosted_bodies()
        if own.root is None:
            run.outcome = "uncertain"
            run.gaps.append("the run has not ended, or its last span has not reached the store")
        else:
            self._add_root(own.root)
        _add_notes(run, sorted(self._notes), self._indexes)
        fidelities = [step.fidelity for step in run.steps if step.in_run]
        run.fidelity = "missing" if run.gaps else worst_fidelity([*fidelities, run.fidelity])
        run.trusted = all(span.origin == "local" for span in self._used_spans)
        return run

    def _add_hosted_bodies(self) -> None:
        """Add the steps of each entry function that a job or a connection called, which are in runs of their own."""
        for note in [note for note in self._notes if note.source == NoteSource.HOSTED_RUN]:
            if note.owner not in self._indexes:
                continue
            trace_id, run_id = note.value
            hosted = _RunSpans(self._spans_of(trace_id), run_id)
            if hosted.root is None:
                self._run.gaps.append(f"the run {trace_id}, which this one started, is not in the store")
                continue
            self._indexes[run_id] = self._indexes[note.owner]
            known = len(self._run.steps)
            self._add_steps(self._checked_steps(hosted, hosted.root, "a sub-agent"), in_run=False)
            for step in self._run.steps[known:]:
                step.in_run = True
            self._notes += hosted.notes()

    def _next_index(self) -> int:
        return self._run.steps[-1].index + 1 if self._run.steps else 1

    def _checked_steps(self, group: _RunSpans, root: Span | None, label: str) -> list[Span]:
        """Return a group's step spans, and add a gap for each way in which they fall short of what `root` counts."""
        self._used_spans += group.spans
        spans = sorted((span for span in group.spans if native.role(span) == "step"), key=native.step_index)
        if root is None:
            return spans
        gaps, info = self._run.gaps, native.read_run_info(root)
        count = info.step_count
        # Any later steps began after the run's end, in a task that was left running.
        spans = [span for span in spans if native.step_index(span) <= count]
        if len(spans) < count:
            gaps.append(f"{count - len(spans)} of the {count} steps of {label} have not reached the store")
        elif list(map(native.step_index, spans)) != list(range(1, count + 1)):
            gaps.append(f"the steps of {label} are not numbered from 1 to {count}, once each")
        if sum(map(native.is_notes_span, group.spans)) < info.notes_count:
            gaps.append(f"some of what {label} read or printed has not reached the store")
        root_step = native.read_step(root)
        if root_step.fidelity == "missing":
            gaps.append(root_step.fidelity_reason)
        return spans

    def _add_steps(self, spans: list[Span], *, in_run: bool, default_parent: int = RUN) -> None:
        for span in spans:
            index = native.step_index(span) if in_run else self._next_index()
            self._indexes[span.span_id] = index
            parent = self._indexes.get(span.parent_span_id or "", default_parent)
            self._run.steps.append(native.read_step(span, index, parent, in_run=in_run))

    def _add_root(self, root: Span) -> None:
        run, step, info = self._run, native.read_step(root), native.read_run_info(root)
        run.name, run.outcome, run.fidelity = step.name, step.outcome, step.fidelity
        run.format, run.environment, run.provenance = info.format, info.environment, info.provenance
        run.started_at = root.start_ns // 10**6 / 1000
        run.forked_from, run.changes, run.stop = native.read_fork(root)
        if info.entry["kind"] == "command":
            run.entry = Entry(**info.entry, name=run.name)
            run.result = _process_result(step)
            self._add_hosted_runs(root)
        elif self._is_earlier:
            run.entry = Entry(**info.entry, name=run.name, input=step.function.input, whole_process=False)
            self._add_earlier_setup(root)
        else:
            run.result = _call_result(step)
            self._add_host(root, info.entry, step.function.input)
        if run.outcome == "cancelled":  # The server stopped the connection, which nothing does in a replay.
            for wait in [step for step in run.steps if step.name == RECEIVE][-1:]:
                if wait.outcome == "cancelled":
                    wait.outcome, wait.error = "uncertain", None

    def _add_hosted_runs(self, command: Span) -> None:
        """Add the runs that a command hosted as its sub-agents. It is a run because it made calls between them."""
        for link in command.links:
            hosted = _RunSpans(self._spans_of(link.trace_id), link.span_id)
            if hosted.root is None:
                self._run.gaps.append(f"the run {link.trace_id}, which this one started, is not in the store")
                continue
            self._add_steps([hosted.root, *self._checked_steps(hosted, hosted.root, "a sub-agent")], in_run=False)
            self._notes += hosted.notes()

    def _add_host(self, root: Span, start: dict[str, Any], entry_input: Any) -> None:
        """Add the command through which a replay reaches a function or a request, and what it did before the run."""
        run, link = self._run, root.links[0]
        trace = self._spans_of(link.trace_id)
        prologue = next((span for span in trace if span.span_id == link.span_id), None)
        if prologue is None:
            run.gaps.append(f"its prologue, in trace {link.trace_id}, has not reached the store")
            return
        if (host_id := native.run_id(prologue)) is None:
            raise ValueError("its prologue names no run")
        host = _RunSpans(trace, host_id)
        self._indexes[host_id] = PROLOGUE
        fields = native.read_run_info(prologue).entry | start
        run.entry = Entry(**fields, name=run.name, input=entry_input)
        if run.entry.kind == "function" and not run.entry.is_hosted and host.root and _has_hosted_only(host.root, root):
            spans, notes = self._checked_steps(host, host.root, "its prologue"), host.notes()
            run.entry.whole_process = True
            run.result |= _process_result(native.read_step(host.root))
            run.environment |= native.read_run_info(host.root).environment
        else:
            extent = native.read_step(prologue).function.input  # What came before the process's first run.
            spans = self._checked_steps(host, prologue, "its prologue")
            spans = [span for span in spans if native.pid(span) in extent["processes"]]
            # Any worker may get the request in a replay, so the prologue's reads belong to no task.
            notes = [
                note._replace(task="") if note.owner == host_id else note
                for note in host.notes()
                if note.number <= extent["notes"] and note.pid in extent["processes"]
                if note.source not in (NoteSource.TURN, NoteSource.STDOUT)
            ]
            run.entry.whole_process = False
        self._add_steps(spans, in_run=False, default_parent=PROLOGUE)
        self._add_earlier_setup(root)
        self._notes += notes

    def _add_earlier_setup(self, root: Span) -> None:
        steps = self._run.steps
        known = [(step.kind, step.name, payload_parts(step)["input"]) for step in steps if step.setup]
        for call in native.read_earlier_setup(root):
            if (call.kind, call.name, call.input) not in known:
                payload = Function(call.input, call.output, call.items)
                index = self._next_index()
                steps.append(Step(index, call.kind, call.name, payload, parent=PROLOGUE, setup=True, in_run=False))


def _has_ended(step: Step) -> bool:
    return step.outcome in ("ok", "error")


def _has_hosted_only(command: Span, root: Span) -> bool:
    """Whether a command ran to its end and hosted no run but this one."""
    return [link.span_id for link in command.links] == [root.span_id] and _has_ended(native.read_step(command))


def _call_result(root: Step) -> RunResult:
    if not _has_ended(root):
        return {}
    result: RunResult = {"raised": root.error} if root.error else {"returned": root.function.output}
    if root.function.items:
        result["yielded"] = root.function.items
    return result


def _process_result(command: Step) -> RunResult:
    result = RunResult()
    if _has_ended(command):
        if (exit_status := command.function.output["exit_status"]) is not None:
            result["exit_status"] = exit_status
        if command.error is not None:
            result["crashed_with"] = command.error
    return result


def _add_notes(run: Run, notes: list[NumberedNote], indexes: dict[str, int]) -> None:
    """Add what the notes hold to a run: reads, output, file changes, fingerprints, and the order of answers."""
    tree = Tree(run.steps)
    _add_unhooked_to_commands(tree, notes, indexes)
    reads: dict[tuple[int, str, str, str], Reads] = {}
    printed: list[tuple[int, str, str]] = []
    turns: list[Turn] = []
    for _, _, owner, task, source, site, value in notes:
        if (step := indexes.get(owner)) is None:
            continue
        if source == NoteSource.TURN:
            if value in indexes and not task.startswith(CHILD_PREFIX):
                turns.append((indexes[value], "", site) if site else indexes[value])
        elif source == NoteSource.STDOUT:
            printed.append((step, task, value))
        elif source == NoteSource.FILE_CHANGE:
            action, detail, latest_step = value
            run.file_changes.append(FileChange(action, site, detail, step, task, indexes.get(latest_step, RUN)))
        elif source == NoteSource.SOURCES:
            for key, digest in value.items():
                _add_once(run.sources.setdefault(key, []), digest)
        elif source == NoteSource.UNHOOKED:
            _add_unhooked(run, tree, step, site)
        elif source == NoteSource.HOSTED_RUN or (source in _STEP_SOURCES and step in (RUN, PROLOGUE)):
            continue
        elif source == NoteSource.FINGERPRINT:
            tree[step].fingerprint = value
        elif source == NoteSource.DETAILS:
            tree[step].details = value
        elif source == NoteSource.TRACKED_FILE:
            _add_once(tree[step].tracked_files, site)
        else:
            name, incidental = parse_source(source)
            new_reads = Reads(name, site, [], step, task, incidental)
            reads.setdefault((step, task, name, site), new_reads).values.append(value)
            if source == NoteSource.SLEEP and not task.startswith(CHILD_PREFIX):
                turns.append((step, task, site))
    run.reads = list(reads.values())
    run.stdout = [
        Printed("".join(text for *_, text in texts), *printer)
        for printer, texts in groupby(printed, lambda note: note[:2])
    ]
    run.stdout = tree.comparable_output(run.stdout)
    run.order = _enforced_order(turns, tree)


def _add_once(items: list[str], item: str) -> None:
    if item not in items:
        items.append(item)


def _add_unhooked_to_commands(tree: Tree, notes: list[NumberedNote], indexes: dict[str, int]) -> None:
    """Add the unhooked clients that a command used outside its tools. They decide whether it runs again."""
    for _, _, owner, _, source, client, _ in notes:
        if source == NoteSource.UNHOOKED and owner in indexes:
            user = next((step for step in tree.lineage(indexes[owner]) if step.kind != "agent"), None)
            if user and user.kind == "process":
                _add_once(user.unhooked, client)


def _add_unhooked(run: Run, tree: Tree, owner: int, client: str) -> None:
    """Attribute an unhooked client to its skipped step, to the process before the run, or else to the run."""
    commands = (step for step in run.steps if step.kind == "process" and step.parent == owner)
    if client == CHILD_SOCKET and any(map(tree.runs_again, commands)):
        return
    if tree.is_within_skipped(owner):
        _add_once(tree[owner].unhooked, client)
    elif run.entry and not run.entry.whole_process and not (owner == RUN or (owner > RUN and tree[owner].in_run)):
        _add_once(run.entry.unhooked, client)
    else:
        _add_once(run.unhooked, client)


def _enforced_order(turns: list[Turn], tree: Tree) -> list[Turn]:
    """Return the turns that a replay must enforce: the end of each step that it answers, and each stream chunk."""
    remaining = Counter(turns)
    order: list[Turn] = []
    tasks = set()
    for turn in turns:
        remaining[turn] -= 1
        if not isinstance(turn, int) and turn[2] in (CLOSED, RETURNED):
            if _delivery_matters(turn[0], turn[2], order, tree):
                order.append(turn)
            continue
        owner, task = (tree[turn].parent, tree[turn].task) if isinstance(turn, int) else turn[:2]
        if tree.is_within_skipped(owner):
            continue
        if not isinstance(turn, int) or not remaining[turn] or _takes_every_turn(tree[turn]):
            order.append(turn)
            task_path = [*(step.task for step in tree.lineage(owner)), task]
            tasks.add(tuple(filter(None, task_path)))
    return order if len(tasks) > 1 else []


def _delivery_matters(index: int, delivery: str, earlier: list[Turn], tree: Tree) -> bool:
    step = next(tree.lineage(index), None)
    if step is None or step.setup or tree.is_within_skipped(step.parent):
        return False
    return delivery == RETURNED or earlier[-1:] != [index]  # Otherwise the answer's own turn is enough.


def _takes_every_turn(step: Step) -> bool:
    """Whether a step is a stream, or was cancelled: the winner of a race must wait until all have started."""
    if step.outcome == "cancelled":
        return True
    if isinstance(step.payload, Http):
        return not wire.is_one_json_document(step.payload.response_header("content-type"))
    return bool(step.function.items)
