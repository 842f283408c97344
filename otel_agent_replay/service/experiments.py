"""Experiments: live forks of many runs, or many of one, summed up by what changed and by the check."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from otel_agent_replay.analysis import rates
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.report import Behaviour, Report, ReportedStep
from otel_agent_replay.model.tree import Tree
from otel_agent_replay.providers import exchange
from otel_agent_replay.service import costs
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.preview import parse_if_json
from otel_agent_replay.service.replays import Case, ForkOptions, Replayer


@dataclass(slots=True)
class Outcome:
    """Forks of one run that ended alike. The texts are those of the first."""

    verdict: str
    # The check's outcome, if there is a check.
    check: str | None
    # Why the check failed, or why the fork did not finish.
    messages: list[str]
    finished: bool = False
    # The recorded actions that the forks did not take, and the new ones. Of a fork that stopped, the fields of its
    # last call that differ from the recorded one.
    dropped: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    answer: str = ""
    answer_changed: bool = False
    count: int = 0
    fork_trace_ids: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Counts:
    forks: int = 0
    finished: int = 0
    passed: int = 0
    failed: int = 0
    actions_changed: int = 0
    answer_changed: int = 0
    live_calls: int = 0
    # Input and output tokens of whole runs. A recording counts once for each finished fork, so that the two compare.
    recorded_tokens: int = 0
    tokens: int = 0
    # The same in US dollars at today's prices, and then what the live calls really cost. None if any is unknown.
    recorded_run_cost_usd: float | None = 0.0
    run_cost_usd: float | None = 0.0
    cost_usd: float | None = 0.0


@dataclass(slots=True)
class RunResult(Counts):
    trace_id: str = ""
    span_id: str | None = None
    recorded_check: str | None = None
    outcomes: list[Outcome] = field(default_factory=list)


@dataclass(slots=True)
class Experiment:
    runs: list[RunResult]
    # In the order of the runs, then of their repeats.
    reports: list[Report]

    @property
    def totals(self) -> Counts:
        return Counts(**{name: _sum(*(getattr(run, name) for run in self.runs)) for name in asdict(Counts())})

    @property
    def pass_rate(self) -> tuple[float | None, rates.Interval]:
        return rates.pass_rate([True] * run.passed + [False] * run.failed for run in self.runs)

    @property
    def warnings(self) -> list[str]:
        return merged_warnings([report.warnings for report in self.reports if not report.inconclusive])

    def to_json(self) -> dict[str, Any]:
        rate, interval = self.pass_rate
        summary = {"pass_rate": rate, "interval": None if rate is None else interval, "warnings": self.warnings}
        return {"runs": list(map(asdict, self.runs)), "totals": asdict(self.totals)} | summary


@dataclass(slots=True)
class _Summary:
    """What is compared of a run."""

    actions: Counter[str]
    answer: str
    tokens: int
    cost_usd: float | None


def run(
    replayer: Replayer,
    cases: Sequence[Case],
    fork: ForkOptions,
    repeat: int,
    jobs: int | None,
    on_done: Callable[[], None],
    *,
    keeps_behaviour: bool = True,
) -> Experiment:
    """Fork each run `repeat` times. A run whose first fork is incomplete, as when a key is refused, gets no more."""
    results = [RunResult(trace_id=trace_id) for trace_id, _ in cases]
    recorded = [_summarize_recording(replayer, case, result) for case, result in zip(cases, results, strict=True)]
    reports: list[list[Report]] = [[] for _ in cases]

    def fork_each(positions: list[int]) -> Iterator[tuple[int, Report]]:
        if len(positions) == len(cases) == 1:  # Here bad options are an error, and not just one run's verdict.
            return iter([(0, replayer.replay(cases[0][1](), fork, quiet=True))])
        forks = replayer.replay_suite([cases[position] for position in positions], fork, jobs)
        return ((positions[index], report) for index, report in forks)

    def count_forks(positions: list[int]) -> None:
        for position, report in fork_each(positions):
            _count(replayer.context, results[position], recorded[position], report)
            if not keeps_behaviour:
                report.replayed, report.behaviour = None, Behaviour
            reports[position].append(report)
            on_done()

    count_forks(list(range(len(cases))))
    repeatable = [position for position, [first] in enumerate(reports) if first.verdict != "incomplete"]
    count_forks([position for position in repeatable for _ in range(repeat - 1)])
    for result in results:
        result.outcomes.sort(key=lambda outcome: -outcome.count)
    return Experiment(results, [report for of_run in reports for report in of_run])


def _summarize_recording(replayer: Replayer, case: Case, result: RunResult) -> _Summary:
    try:
        recording = case[1]().run
    except OtrError:  # Its fork reports that.
        return _Summary(Counter(), "", 0, None)
    report = replayer.checked(replayer.recorded_report(recording))
    result.span_id, result.recorded_check = recording.span_id, report.check.outcome if report.check else None
    return _summarize(replayer.context, report)


def _summarize(context: Context, report: Report) -> _Summary:
    """A run's actions are its tool calls, and its effects outside tools: a stub hides what a tool would have done."""
    assert report.replayed is not None
    steps, behaviour = report.replayed.steps, report.behaviour()
    tree = Tree(steps)
    effects = [
        effect
        for effect in behaviour.effects
        if effect.index and all(outer.kind != "tool" for outer in tree.lineage(effect.index))
    ]
    replies = [chat.reply for step in steps if step.is_chat and step.in_run and (chat := exchange.read(step))]
    last_parts = next((reply.messages[0]["parts"] for reply in reversed(replies) if reply.messages), [])
    return _Summary(
        Counter(map(_action_text, behaviour.tool_calls + effects)),
        "".join(str(part["content"]) for part in last_parts if part["type"] == "text").strip(),
        sum(reply.usage.get(name, 0) for reply in replies for name in ("input_tokens", "output_tokens")),
        costs.total(context, costs.if_made_today(report.replayed)),
    )


def _sum(*amounts: Any) -> Any:
    return None if None in amounts else round(sum(amounts), 12)


def _action_text(action: ReportedStep) -> str:
    sent = parse_if_json(action.input)
    if action.kind == "http":
        sent = {name: sent[name] for name in ("body", "url")}
    return _with_json(action.name, sent)


def _field_texts(fields: dict[str, Any] | None) -> list[str]:
    return [_with_json(path, value) for path, value in (fields or {}).items()]


def _with_json(name: str, value: Any) -> str:
    return f"{name} {json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)}"


def _count(context: Context, result: RunResult, recorded: _Summary, report: Report) -> None:
    check = report.check
    new = Outcome(report.verdict, check.outcome if check else None, [check.message] if check and check.message else [])
    if report.inconclusive:
        new.messages = why_unfinished(report)
        for stop in report.divergences[:1]:
            new.dropped, new.added = _field_texts(stop.expected), _field_texts(stop.actual)
    else:
        summary = _summarize(context, report)
        new.finished, new.answer, new.answer_changed = True, summary.answer, summary.answer != recorded.answer
        new.dropped = list((recorded.actions - summary.actions).elements())
        new.added = list((summary.actions - recorded.actions).elements())
        result.recorded_tokens += recorded.tokens
        result.tokens += summary.tokens
        result.recorded_run_cost_usd = _sum(result.recorded_run_cost_usd, recorded.cost_usd)
        result.run_cost_usd = _sum(result.run_cost_usd, summary.cost_usd)
    result.forks += 1
    result.finished += new.finished
    result.passed += new.check == "passed"
    result.failed += new.check == "failed"
    result.actions_changed += new.finished and bool(new.dropped or new.added)
    result.answer_changed += new.answer_changed
    result.live_calls += report.live_calls
    result.cost_usd = _sum(result.cost_usd, costs.total(context, report.live_charges))
    outcome = next((other for other in result.outcomes if _group_key(other) == _group_key(new)), new)
    if outcome is new:
        result.outcomes.append(new)
    outcome.count += 1
    outcome.fork_trace_ids += filter(None, [report.fork_trace_id])


def merged_warnings(by_fork: list[list[str]]) -> list[str]:
    """Return each warning of the finished forks once. A stub counts as unused only if none of them needed it."""
    counts = Counter(text for warnings in by_fork for text in dict.fromkeys(warnings))
    return [text for text, count in counts.items() if count == len(by_fork) or not text.startswith("the stub of")]


def why_unfinished(report: Report) -> list[str]:
    remedy = [f"To carry on, add: {report.next_flag}"] if report.next_flag else []
    return [report.inconclusive, *remedy, *report.warnings]


def _group_key(outcome: Outcome) -> tuple[Any, ...]:
    """Forks end alike if they change the same actions. An answer's wording counts only where nothing else tells."""
    if not outcome.finished:
        return outcome.verdict, outcome.messages[0]
    changes = sorted(outcome.dropped), sorted(outcome.added)
    answer = outcome.answer_changed if outcome.check or any(changes) else outcome.answer
    return outcome.check, changes, answer
