"""What a verdict rests on: the mode, the facts that the runner gathered, and what the journal's events show."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar

from otel_agent_replay.diff import fields, results
from otel_agent_replay.engine import misses
from otel_agent_replay.engine.verdict.comparer import Comparer
from otel_agent_replay.engine.verdict.volatile import Field
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.history import History
from otel_agent_replay.model.journal import Event
from otel_agent_replay.model.plan import ForkPlan
from otel_agent_replay.model.report import Divergence, ValueDifference
from otel_agent_replay.model.run import Entry, FileChange, Run, Step
from otel_agent_replay.model.tree import Tree

E = TypeVar("E", bound=Event)

MAKE_IT_A_TOOL = "Make the function that uses it a tool, and record again"
_EXPLANATIONS = events.Blocked | events.Warned | events.ToolsBypassed | events.CodeChanged | events.SourcesLoaded


class Mode(Enum):
    # The agent's code, against a run that otr recorded.
    CODE = auto()
    CODE_FORK = auto()
    # The agent's code, against a run rebuilt from another instrumentation's trace.
    REBUILT = auto()
    REBUILT_FORK = auto()
    # No code: a loop inferred from such a trace.
    TRANSCRIPT = auto()
    TRANSCRIPT_FORK = auto()

    @property
    def is_fork(self) -> bool:
        return self in (Mode.CODE_FORK, Mode.REBUILT_FORK, Mode.TRANSCRIPT_FORK)

    @property
    def is_rebuilt(self) -> bool:
        return self in (Mode.REBUILT, Mode.REBUILT_FORK)

    @property
    def is_transcript(self) -> bool:
        return self in (Mode.TRANSCRIPT, Mode.TRANSCRIPT_FORK)


@dataclass(slots=True)
class Facts:
    """What the verdict needs besides the events. The runner gathers it, since it takes I/O."""

    exit_status: int = 0
    # Each changed file that a recorded command names, with the first such step.
    stale_files: dict[str, Step] = field(default_factory=dict)
    # The files that git did not track and that differ from their recorded content, each with why it is no input.
    edited_files: dict[str, str] = field(default_factory=dict)
    # Files that the run changed, and that are now in neither of its versions.
    edited_again: Sequence[str] = ()
    # The recorded commit, if it is needed to tell whether a command's files have changed, and the checkout lacks it.
    missing_commit: str = ""
    # New files that the recorded directory listings hid from the agent, and deleted ones that they still show.
    new_files: Sequence[str] = ()
    deleted_files: Sequence[str] = ()
    # (dotenv file, name) for each recorded variable to which the file now gives another value.
    edited_variables: Sequence[tuple[str, str]] = ()
    # Files that native code may have written during the recording, and that the replay did not write.
    unseen_changes: Sequence[str] = ()
    # The variables that recorded commands could inherit, and that this machine lacks.
    absent_variables: Set[str] = frozenset()
    # The edits of a fork of the agent's code.
    fork: ForkPlan = field(default_factory=ForkPlan)
    # The earlier runs of its process that were replayed first, and what the store has and lacks of them.
    earlier_runs: Sequence[Run] = ()
    history: History = field(default_factory=History)
    # Whether the sandbox reported native code's writes.
    sees_native_writes: bool = False
    # Whether the replay was a probe, and the fields that probes have shown to be volatile.
    is_probe: bool = False
    volatile: Set[Field] = frozenset()
    # Whether the project, the command's arguments and the installed packages are the recorded ones.
    is_unchanged: bool = False
    # The recorded paths of the project, of HOME and of the environment, by today's, where they differ.
    moved_directories: dict[str, str] = field(default_factory=dict)
    # The rest are functions because they are slow to find out and seldom needed.
    # Whether the code that ran is exactly the recorded, clean commit.
    is_recorded_commit: Callable[[], bool] = lambda: False
    # Whether a file that declares the project's dependencies has been edited.
    have_requirements_changed: Callable[[], bool] = bool
    # Those of the given UUIDs that are written in the project. The default excuses none as generated.
    ids_in_source: Callable[[set[str]], set[str]] = lambda ids: ids
    # By mark, the redacted values that were written in the recorded code: the mark under our key, or "" if unknown.
    recorded_literals: Callable[[], dict[str, str]] = dict
    # If the project's code can sign, a file whose edit is more than cosmetic, and otherwise "".
    edit_that_may_sign: Callable[[], str] = str
    # A file that has to do with keys and has been edited, or "".
    edit_that_may_change_key: Callable[[], str] = str
    # A file whose edit may drop a comparison with one of these variables or headers, or with a key in the code.
    edit_that_may_drop_guard: Callable[[set[str]], str] = lambda _: ""
    # A file whose edit may keep one of these native libraries from being called or, with True, give it other values.
    edit_that_may_drop_call: Callable[[set[str], bool], str] = lambda *_: ""
    # A file whose edit may change what goes to other runs' connections. The argument says whether anything went there.
    edit_that_may_change_broadcast: Callable[[bool], str] = lambda _: ""
    # A file whose edit may change what code outside a tool gives libraries. For the sets, see `LibrariesUnchecked`.
    edit_that_may_reconfigure: Callable[[str, set[str], set[str]], str] = lambda *_: ""
    # A file whose edit may change what runs share in memory, or "". The argument is `History.sharing_digest`.
    edit_that_may_share_state: Callable[[str], str] = lambda _: ""
    # The objects that runs may share since the edit.
    newly_shared: Callable[[], list[str]] = list
    # Whether a token was written in the recorded code, or None if that cannot be known.
    was_constant: Callable[[str], bool | None] = lambda _: None
    # The lines that the edits added or removed, as far as git shows.
    edited_lines: Callable[[], str] = str
    # Those of the given variables that an edit names.
    variables_in_edits: Callable[[set[str]], list[str]] = lambda _: []


def events_that_count(journal: Iterable[Event], mode: Mode) -> Iterator[Event]:
    """Yield the events up to the one that stops the replay, and after it only those that explain it.

    The agent's other threads and processes run on for a moment, and what they find then is only a consequence.
    Nothing is dropped from a transcript's events, or from the reasons why a replay could not start.
    """
    can_stop = is_stopped = is_earlier = False
    for event in journal:
        if isinstance(event, events.EarlierRunsStarted | events.EntryReached):
            is_earlier = isinstance(event, events.EarlierRunsStarted)
        if is_earlier and isinstance(event, events.Blocked | events.NativeAccess):
            continue
        if not is_stopped or isinstance(event, _EXPLANATIONS):
            yield event
        if isinstance(event, events.Started):
            can_stop = not mode.is_transcript
        elif can_stop and _stops_replay(event):
            is_stopped = True


def _stops_replay(event: Event) -> bool:
    if isinstance(event, events.Missed):
        return event.kind != "process"
    if isinstance(event, events.ValuesDiffer):
        return event.stops
    stops = events.Mismatched | events.Diverged | events.StaleRead | events.Incomplete | events.WentIdle
    return isinstance(event, stops)


def _ends_between_messages(run: Run) -> bool:
    """Return whether a run is a connection that was only waiting for its next message when the recording ended."""
    interrupted = [step for step in run.steps if step.in_run and step.outcome == "uncertain"]
    return bool(interrupted) and all(step.awaits_message for step in interrupted)


class Evidence:
    """The state of one judgement. `add` collects what the events show, and the checks then add their findings."""

    def __init__(self, run: Run, mode: Mode, facts: Facts) -> None:
        self.run = run
        self.mode = mode
        self.facts = facts
        self.entry = run.entry or Entry()
        self.tree = Tree(run.steps)
        self.comparer = Comparer(run, facts.ids_in_source)
        self.has_recorded_end = bool(run.result) or run.outcome in ("ok", "error") or _ends_between_messages(run)

        # Findings. A divergence is the agent's doing, and a gap is something that the recording cannot show.
        self.divergences: list[Divergence] = []
        self.gaps: list[Divergence] = []
        self.warnings: list[str] = []
        # Whether a replay without findings is `identical`, rather than `consistent`.
        self.is_proved = False
        # By reason, the first step at which something could not be verified. These are gaps unless the run diverged.
        self.unverifiable: dict[str, int | None] = {}
        self.changed_hashes: dict[str, dict[str, Any]] = {}

        # The replay's course.
        self._events: defaultdict[type[Event], list[Any]] = defaultdict(list)
        self.has_entered = self.entry.kind == "command"
        self.is_stopped = False

        # Steps. `matched` is in the replay's order, and `used` also counts the steps inside skipped bodies.
        self.matched: list[Step] = []
        self.used: Counter[int] = Counter()
        self.acknowledged: set[int] = set()
        self.ran: set[int] = set()
        self.results: dict[int, dict[str, Any]] = {}
        # The tools that no hook intercepted, each with its MODULE:FUNCTION if that was found.
        self.bypassed_tools: dict[str, str | None] = {}

        # Input and output.
        self.file_changes: list[FileChange] = []
        self.opened_before_recording: list[str] | None = None

    def add(self, event: Event) -> None:
        self._events[type(event)].append(event)
        self.is_stopped |= _stops_replay(event)
        match event:
            case events.Matched():
                self.matched.append(self.tree[event.step])
                self.used.update([event.step, *event.skipped])
                if event.ran:
                    self.ran.add(event.step)
            case events.Acknowledged():
                self.acknowledged.add(event.step)
            case events.BodyEnded():
                self.results[event.step] = event.result
            case events.FileChanged():
                self.file_changes.append(FileChange(**event.fields()))
            case events.EntryReached():
                self.has_entered = True
            case events.Instrumented() if self.opened_before_recording is None:
                self.opened_before_recording = event.open_files
                self.file_changes.clear()
            case events.Missed():
                self._add_miss(event)
            case events.Mismatched():
                self.add(misses.describe(event))
            case events.Diverged():
                self.divergences.append(Divergence(**event.fields()))
            case events.StaleRead():
                read, write = self.tree[event.step], self.tree[event.write]
                cause = f"step {write.index} ({write.name}) is not written as recorded"
                self.divergences.append(Divergence(read.index, f"the answer of {read.name} is out of date: {cause}"))
            case events.ValuesDiffer():
                reason = f"the {event.part} of step {event.step} differs from the recording"
                self.divergences.append(ValueDifference(event.step, reason, event.expected, event.actual))
            case events.WentIdle():
                self._add_idleness(event)
            case events.Incomplete():
                self.gaps.append(Divergence(**event.fields()))
            case events.Unverifiable():
                self.unverifiable.setdefault(event.reason, event.step)
            case events.Blocked(refused=True):
                self._add_refusal(event)
            case events.Warned() if event.message not in self.warnings:
                self.warnings.append(event.message)
            case events.IdGenerated():
                self.comparer.own_ids.add(event.id)
            case events.PlaceholdersAssumed():
                self.comparer.placeholders.assumed |= event.values
            case events.ToolsBypassed():
                self.bypassed_tools = dict.fromkeys(event.names) | event.functions

    def of_type(self, event_type: type[E]) -> list[E]:
        """Return the events of one type, in order."""
        return self._events[event_type]

    def has_ended_early(self) -> bool:
        """Return whether the replay stopped or met a gap, so that the way it ended says nothing."""
        return self.is_stopped or bool(self.gaps)

    def is_judged(self, step: Step) -> bool:
        """Return whether the step counts. Those around the run, such as start-up, do only if it had its own process."""
        return step.in_run or self.entry.whole_process

    def unused_steps(self) -> list[Step]:
        steps = filter(self.is_judged, self.run.steps)
        return [step for step in steps if step.index not in self.used and not step.setup]

    def skipped_tools(self) -> list[str]:
        """Return the names of the tools that were answered without running their bodies."""
        if self.mode.is_rebuilt:
            steps = [step for step in self.matched if step.kind == "tool" and step.index not in self.ran]
        else:
            steps = [self.tree[body.step] for body in self.of_type(events.BodySkipped)]
        return list(dict.fromkeys(step.name for step in steps))

    def compare(self, step: int | None, reason: str, expected: dict[str, Any], actual: dict[str, Any]) -> None:
        """Add a divergence unless the two sides fit."""
        if not self.comparer.fits(expected, actual):
            differences = fields.differences(results.comparable(expected), results.comparable(actual))
            self.divergences.append(ValueDifference(step, reason, *differences))

    def _add_refusal(self, refusal: events.Blocked) -> None:
        if self.mode.is_rebuilt:
            reason = f"the trace holds no answer to the agent's {refusal.kind} access: {refusal.target}"
            self.gaps.append(Divergence(None, reason))
            return
        has_unhooked = self.run.unhooked or self.entry.unhooked or any(step.unhooked for step in self.run.steps)
        if refusal.kind == "network" and has_unhooked:
            reason = f"blocked: {refusal.target} is a client that otr does not hook, so its answers were never recorded"
            self.gaps.append(Divergence(None, f"{reason}. {MAKE_IT_A_TOOL}"))
        else:
            reason = f"blocked: the agent tried {refusal.kind} access that the recording cannot answer"
            self.divergences.append(Divergence(None, reason, None, {refusal.kind: refusal.target}))

    def _add_idleness(self, idle: events.WentIdle) -> None:
        due = next(iter(self.unused_steps()), None) if self.has_entered else None
        awaited = f"step {due.index} ({due.name})" if due else "its end" if self.has_entered else self.entry.name
        or_entry = "" if "runtime" in self.run.provenance else ", or the one that handles it an entry (`--entry`)"
        reason = (
            f"the agent was idle for {idle.seconds:g} s before it reached {awaited}. It may be waiting for input that "
            f"was not recorded: make the function that gets it a tool (`otr run --tool MODULE:FUNCTION`){or_entry}. "
            "To wait longer, set idle_seconds in otr.toml"
        )
        self.gaps.append(Divergence(due.index if due else None, reason))

    def _add_miss(self, miss: events.Missed) -> None:
        if not self.mode.is_fork and not self.has_recorded_end and not self.unused_steps():
            self.gaps.append(Divergence(None, f"the recording ends before {miss.name}: the run was cut short"))
            return
        if self.gaps:  # The miss follows from what the recording lacks.
            return
        replaced = {live.step for live in self.of_type(events.WentLive) if live.step is not None}
        divergence = misses.explain(self.run, miss, self.used.keys() | replaced | self.acknowledged)
        nearest = None if divergence.step is None else self.tree[divergence.step]
        if nearest and nearest.fidelity == "missing":
            reason = f"step {nearest.index} was not recorded whole: {nearest.fidelity_reason}"
            self.gaps.append(Divergence(nearest.index, reason))
            return
        if divergence.expected and divergence.actual:
            unexplained = self.comparer.placeholders.trial().drop_explained(divergence.expected, divergence.actual)
            if any(unexplained):
                divergence.expected, divergence.actual = unexplained
        if self.facts.is_probe:  # The probe has stopped here, so no value can excuse it.
            divergence = Divergence(divergence.step, divergence.reason, divergence.expected, divergence.actual)
        self.divergences.append(divergence)
        if nearest:
            self.changed_hashes |= misses.changed_hashes(nearest, miss)
