"""The report on a replay or a fork."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from otel_agent_replay.model.errors import IncompleteError
from otel_agent_replay.model.run import Run

_STALE = "unknown, since it was recorded for other values"

if TYPE_CHECKING:
    from otel_agent_replay.model.charges import Charge

Verdict = Literal["identical", "consistent", "forked", "stopped", "diverged", "incomplete"]


@dataclass(slots=True)
class Divergence:
    """A difference from the recording, or something that it lacks.

    `expected` and `actual` hold the whole values of the fields that differ, by path.
    """

    step: int | None
    reason: str
    expected: Any = None
    actual: Any = None


class ValueDifference(Divergence):
    """A call, a file or a result that is there as recorded, with other values. These may prove to be volatile."""

    __slots__ = ()


class OrderDifference(Divergence):
    """Two recorded actions, of which one is an effect, that have swapped places."""

    __slots__ = ()


class HiddenEffects(IncompleteError):
    """A report was asked for effects that a stub has hidden."""


@dataclass(slots=True)
class ReportedStep:
    """A call of today's code, with the plain values that `otr show --json` gives."""

    # None for a change to a file, and for a tool call that only a model's messages show.
    index: int | None
    kind: str
    name: str
    input: Any
    output: Any = None
    error: Any = None


@dataclass(slots=True)
class Behaviour:
    """What today's code did, in order."""

    tool_calls: list[ReportedStep] = field(default_factory=list)
    model_calls: list[ReportedStep] = field(default_factory=list)
    effects: list[ReportedStep] = field(default_factory=list)
    stdout: str = ""
    result: Any = None


@dataclass(slots=True)
class CheckResult:
    name: str
    # `undecided` if the report is inconclusive, so that the check was not called.
    outcome: Literal["passed", "failed", "undecided"]
    message: str = ""


@dataclass(slots=True)
class Report:
    """The verdict on a replay or a fork, the reasons for it, and what today's code did.

    If the report is `inconclusive`, asking what the code did raises `OtrError`, so that no test passes vacuously.
    """

    trace_id: str
    mode: Literal["code", "transcript"] = "code"
    verdict: Verdict = field(kw_only=True)
    isolation: Literal["kernel", "guard"] | None = None
    steps_matched: int = 0
    steps_recorded: int = 0
    divergences: list[Divergence] = field(default_factory=list)
    # The tools whose recorded result was returned without running their body.
    not_run: list[str] = field(default_factory=list)
    # The fields that differ from replay to replay, such as a nonce or a duration. Each has a `step` and a `path`.
    volatile: list[dict[str, Any]] = field(default_factory=list)
    # What was used of the process's history. Each has a `kind` (run or read), a `name` and a `trace_id`.
    history: list[dict[str, str]] = field(default_factory=list)
    # Each has a `kind` (write, process or network) and a `target`.
    blocked: list[dict[str, str]] = field(default_factory=list)
    fork_trace_id: str | None = None
    live_calls: int = 0
    # What the live calls are billed for.
    live_charges: list["Charge"] = field(default_factory=list, repr=False, compare=False)
    warnings: list[str] = field(default_factory=list)
    # What differs between the recording and today, each as {"recorded": ..., "today": ...}.
    changed: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Files that were served from the recording, and are different or gone today.
    files_changed: list[str] = field(default_factory=list)
    # A sentence on what the sandbox did not prevent.
    stays_open: str = ""
    # The recorded model steps whose answers a fork gave to changed requests.
    kept_answers: list[int] = field(default_factory=list)
    # Why the report does not show all that today's code would do, such as that the fork stopped. Empty if it does.
    inconclusive: str = ""
    # Why `effects` alone is incomplete: a stub has answered for a tool that may write. Empty if none has.
    hidden_effects: str = ""
    # The fields of acknowledgements that hold data which was recorded for other values. `effects` withholds them.
    stale_fields: list[str] = field(default_factory=list)
    # For a fork that stopped: the flag that would carry it on, quoted for a shell.
    next_flag: str = ""
    check: CheckResult | None = None
    # What today's code did, as a run. A fork's is its redacted recording, stored or not. A replay's is not redacted.
    replayed: Run | None = field(default=None, repr=False, compare=False)
    # Returns the same as plain values, as far as the replay got. It is a function because most replays never need it.
    behaviour: Callable[[], Behaviour] = field(default=Behaviour, repr=False, compare=False)

    def tool_calls(self, name: str | None = None) -> list[ReportedStep]:
        """Return the calls of all tools and retrievers, or of the one with this name."""
        return [step for step in self._whole_behaviour().tool_calls if name in (None, step.name)]

    def model_calls(self) -> list[ReportedStep]:
        return list(self._whole_behaviour().model_calls)

    @property
    def effects(self) -> list[ReportedStep]:
        """The steps and the file changes that would have changed the world."""
        behaviour = self._whole_behaviour()
        if self.hidden_effects:
            raise HiddenEffects(f"This fork does not show all effects: {self.hidden_effects}.")
        return [replace(effect, output=self._without_stale(effect.output)) for effect in behaviour.effects]

    def _without_stale(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: _STALE if key in self.stale_fields else self._without_stale(value[key]) for key in value}
        return list(map(self._without_stale, value)) if isinstance(value, list) else value

    @property
    def stdout(self) -> str:
        return self._whole_behaviour().stdout

    @property
    def result(self) -> Any:
        """What the entry function returned, or a request's response with its `status`, `headers` and `body`."""
        return self._whole_behaviour().result

    def _whole_behaviour(self) -> Behaviour:
        __tracebackhide__ = True
        if self.inconclusive:
            reason = f"This replay ({self.verdict}) does not show all that today's code does: {self.inconclusive}."
            remedy = f" To carry it on, give the option {self.next_flag}" if self.next_flag else ""
            raise IncompleteError(reason + remedy)
        return self.behaviour()

    @property
    def exit_status(self) -> int:
        statuses = {"diverged": 1, "failed": 1, "incomplete": 3, "undecided": 3}
        return statuses.get(self.verdict) or statuses.get(self.check.outcome if self.check else "", 0)

    def to_json(self) -> dict[str, Any]:
        """Return the report as JSON. Prompts are left out, since each repeats the conversation."""
        fields = asdict(replace(self, replayed=None))
        del fields["replayed"], fields["live_charges"], fields["behaviour"]
        behaviour = self.behaviour()
        answers = [replace(step, input=None) for step in behaviour.model_calls]
        return fields | asdict(replace(behaviour, model_calls=answers))


def exit_status_of(reports: list[Report]) -> int:
    """Return the exit status for several reports. A divergence takes precedence over an incomplete recording."""
    return min({report.exit_status for report in reports} - {0}, default=0)
