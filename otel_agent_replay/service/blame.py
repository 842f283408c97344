"""`otr blame`: makes the live forks that the search asks for, within a budget of calls."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypedDict

from otel_agent_replay.analysis import rates
from otel_agent_replay.analysis.blame import CONFIDENCE as CONFIDENCE
from otel_agent_replay.analysis.blame import Ending, Search
from otel_agent_replay.engine.blockers import treatment
from otel_agent_replay.model.charges import Charge
from otel_agent_replay.model.errors import IncompleteError
from otel_agent_replay.model.report import Report
from otel_agent_replay.model.run import Run
from otel_agent_replay.runner.forks.budget import CallBudget
from otel_agent_replay.runner.forks.options import ForkOptions
from otel_agent_replay.service import costs
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.experiments import merged_warnings, why_unfinished
from otel_agent_replay.service.replays import Replayer, ReplayInput

# A fork that loops is ended at this share of the budget, or at this many times the recording's calls if that is more.
_FORK_SHARE = 1 / 6
_FORK_LENGTH = 3


class StepForks(TypedDict):
    """The forks that were live from one step on. `forks` counts only those that ran to their end."""

    step: int
    forks: int
    failures: int
    interval: rates.Interval
    unfinished: int


@dataclass(slots=True)
class Blame:
    # `passes`: the recording passes the check. `unreplayable`: its replay is inconclusive. Neither makes a fork.
    ending: Ending | Literal["passes", "unreplayable"]
    budget: int
    # The offline replay, with the check's result.
    replay: Report
    calls: int = 0
    # What those calls cost. None if that is unknown.
    cost_usd: float | None = 0.0
    steps: list[StepForks] = field(default_factory=list)
    # The step that most likely decided the failure, and that probability. None stands for no one step.
    suspect: int | None = None
    probability: float | None = None
    # Why forks did not finish, and how to carry them on, with the number of forks that each concerns.
    obstacles: Counter[str] = field(default_factory=Counter)
    # Those of the forks that finished.
    warnings: list[str] = field(default_factory=list)

    @property
    def step(self) -> int | None:
        return self.suspect if self.ending == "decided" else None

    def to_json(self) -> dict[str, Any]:
        names = "step", "calls", "cost_usd", "steps", "budget", "ending", "suspect", "probability", "warnings"
        return {name: getattr(self, name) for name in names} | {"obstacles": dict(self.obstacles)}


def candidates(run: Run) -> list[int]:
    """Return the model steps that a fork can start from."""
    chats = (step for step in run.steps if step.is_chat and step.in_run)
    if indexes := [step.index for step in chats if not run.entry or treatment(run, step) != "not reached"]:
        return indexes
    raise IncompleteError("This run asked no model outside its tools, so there is no step to blame.")


def estimate_cost(context: Context, run: Run, fork: ForkOptions, budget: int) -> float | None:
    """Return what the whole budget would cost if its calls were like the run's own, or None if that is unknown."""
    charges = costs.if_made_today(run, fork.model)
    cost = costs.total(context, charges)
    return cost * budget / len(charges) if cost is not None and charges else None


def blame(
    replayer: Replayer,
    replay_input: ReplayInput,
    fork: ForkOptions,
    budget: int,
    jobs: int,
    on_progress: Callable[[int], None],
) -> Blame:
    """Find the model step that decided a run's failure of the replayer's check. `on_progress` gets the calls so far."""
    indexes = candidates(replay_input.run)
    replayer.checked(replayer.recorded_report(replay_input.run))  # A broken check is reported before anything starts.
    with replayer.batches(replay_input, jobs) as replay_batch:
        [replay] = replay_batch([None], False)
        if (has_passed := _has_passed(replay)) is not False:
            return Blame("passes" if has_passed else "unreplayable", budget, replay)
        # A warm interpreter has another hash seed and cannot write files from C, which a few agents notice.
        [warm_replay] = replay_batch([None], True)
        is_warm = (warm_replay.verdict, _has_passed(warm_replay)) == (replay.verdict, False)
        result, search = Blame("budget", budget, replay), Search(len(indexes))
        warnings: list[list[str]] = []
        live_charges: list[Charge] = []
        fork_limit = max(int(budget * _FORK_SHARE), _FORK_LENGTH * len(indexes))
        while isinstance(advice := search.advise(calls_left := budget - result.calls), int):
            # Each fork's calls are set aside beforehand, so forks in parallel cannot overspend.
            count = min(jobs, int(calls_left // search.cost(advice)))
            budgets = [CallBudget(min(fork_limit, calls_left // count)) for _ in range(count)]
            options = replace(fork, live_from=indexes[advice], is_stored=False)
            try:
                reports = replay_batch([replace(options, budget=share) for share in budgets], is_warm)
            finally:  # Also after Ctrl-C, or a check that breaks on a fork: nothing more is sent, and all is counted.
                result.calls += sum(share.close() for share in budgets)
                on_progress(result.calls)
            for report, share in zip(reports, budgets, strict=True):
                live_charges += report.live_charges
                obstacles = _obstacles(report, share)
                search.add(advice, None if obstacles else _has_passed(report), share.spent)
                result.obstacles.update(obstacles)
                warnings += [] if obstacles else [report.warnings]
    result.ending, result.probability = advice.ending, round(advice.probability, 3)
    result.suspect = None if advice.suspect is None else indexes[advice.suspect]
    result.cost_usd = costs.total(replayer.context, live_charges)
    result.warnings = merged_warnings(warnings)
    for index, tally in zip(indexes, search.tallies, strict=True):
        interval = rates.interval(tally.failures, tally.finished)
        counts = StepForks(
            step=index, forks=tally.finished, failures=tally.failures, interval=interval, unfinished=tally.unfinished
        )
        result.steps.append(counts)
    return result


def _has_passed(report: Report) -> bool | None:
    assert report.check is not None
    return {"passed": True, "failed": False}.get(report.check.outcome)


def _obstacles(report: Report, budget: CallBudget) -> list[str]:
    """Return why a fork says nothing of the failure rate, or nothing if it counts."""
    if budget.is_exceeded:
        return ["a fork used up its share of the budget"]
    if report.inconclusive:
        return why_unfinished(report)
    if not budget.spent:
        return ["a fork ended before it asked the live model"]
    return []
