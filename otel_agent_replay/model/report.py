"""The report on a replay or a fork."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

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


@dataclass(slots=True)
class Report:
    """The verdict on a replay or a fork, and the reasons for it."""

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
    warnings: list[str] = field(default_factory=list)
    # What differs between the recording and today, each as {"recorded": ..., "today": ...}.
    changed: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Files that were served from the recording, and are different or gone today.
    files_changed: list[str] = field(default_factory=list)
    # A sentence on what the sandbox did not prevent.
    stays_open: str = ""

    @property
    def exit_status(self) -> int:
        return {"diverged": 1, "incomplete": 3}.get(self.verdict, 0)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def exit_status_of(reports: list[Report]) -> int:
    """Return the exit status for several reports. A divergence takes precedence over an incomplete recording."""
    return min({report.exit_status for report in reports} - {0}, default=0)
