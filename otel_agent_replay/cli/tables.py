"""Formats the results of many live forks: an experiment's table, and that of `otr blame`."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from otel_agent_replay.cli.reports import coloured
from otel_agent_replay.model.text import counted, dollars, one_line, truncate

if TYPE_CHECKING:
    from otel_agent_replay.service.blame import StepForks
    from otel_agent_replay.service.experiments import Counts, Experiment, Outcome

_MAX_ITEMS = 5
_MAX_LINE_LENGTH = 160


def experiment_lines(experiment: "Experiment", store_flag: list[str]) -> Iterator[str]:
    runs, totals = experiment.runs, experiment.totals
    has_check = any(report.check for report in experiment.reports)
    rows = [["run", "finished", "actions changed", "answer changed", "tokens", "cost", "recording", "forks passed"]]
    rows += [[run.trace_id[:12], *_cells(run, run.recorded_check or "-")] for run in runs]
    passed_before = sum(run.recorded_check == "passed" for run in runs)
    rows.append(["total", *_cells(totals, f"{passed_before:,} passed")])
    heading, *run_lines, total_line = _aligned([row if has_check else row[:-2] for row in rows])
    size = f"{counted(totals.forks, 'fork')} of {counted(len(runs), 'run')}"
    yield f"otr: {size}, {counted(totals.live_calls, 'live call')} (cost: {dollars(totals.cost_usd)})"
    yield click.style(heading, bold=True)
    runs_in_trace = Counter(run.trace_id for run in runs)
    for run, line in zip(runs, run_lines, strict=True):
        yield line
        run_id = run.trace_id[:12] + (f":{run.span_id}" if runs_in_trace[run.trace_id] > 1 else "")
        for outcome in run.outcomes[:_MAX_ITEMS]:
            yield from _outcome_lines([*store_flag, run_id], outcome)
        if others := run.outcomes[_MAX_ITEMS:]:
            yield f"    and {counted(len(others), 'other outcome')}; --json has them all"
    if len(runs) > 1:
        yield click.style(total_line, bold=True)
    yield from warning_lines(experiment.warnings)
    if has_check:
        yield _pass_rate_line(experiment)


def _cells(counts: "Counts", recorded_check: str) -> list[str]:
    if not counts.finished:
        return [f"0 of {counts.forks:,}", "-", "-", "-", "-", recorded_check, "-"]
    return [
        f"{counts.finished:,} of {counts.forks:,}",
        f"{counts.actions_changed:,}",
        f"{counts.answer_changed:,}",
        f"{counts.recorded_tokens:,} → {counts.tokens:,}",
        f"{dollars(counts.recorded_run_cost_usd)} → {dollars(counts.run_cost_usd)}",
        recorded_check,
        f"{counts.passed:,} of {counts.finished:,}",
    ]


def _outcome_lines(diff_arguments: list[str], outcome: "Outcome") -> Iterator[str]:
    changes = [f"{sign} {action}" for sign, side in (("-", outcome.dropped), ("+", outcome.added)) for action in side]
    if len(changes) > 2 * _MAX_ITEMS:
        changes[2 * _MAX_ITEMS :] = [f"and {len(changes) - 2 * _MAX_ITEMS} more"]
    if outcome.answer_changed:
        changes.append(f"says {outcome.answer or 'nothing'}")
    line = f"    {outcome.count:,} {coloured(outcome.check if outcome.finished and outcome.check else outcome.verdict)}"
    if outcome.finished and not changes:
        yield f"{line}, with no change"
    else:
        command = one_line(shlex.join(["otr", "diff", *diff_arguments]))
        yield line + "".join(f": {command} {fork[:12]}" for fork in outcome.fork_trace_ids[:1])
    yield from (f"      {shortened(change)}" for change in changes)
    yield from (f"      {one_line(message)}" for message in outcome.messages[:_MAX_ITEMS])
    if len(outcome.messages) > _MAX_ITEMS:
        yield f"      and {len(outcome.messages) - _MAX_ITEMS} more"


def _pass_rate_line(experiment: "Experiment") -> str:
    rate, interval = experiment.pass_rate
    if rate is None:
        return "No fork finished, so there is no pass rate."
    totals, run_count = experiment.totals, sum(bool(run.finished) for run in experiment.runs)
    sample = f"{run_count:,} runs" if run_count > 1 else f"{counted(totals.finished, 'fork')} of one run"
    line = click.style(f"Pass rate {rate:.0%}", bold=True) + f", 95% interval {_range(interval)}, from {sample}."
    if 1 < run_count < totals.finished:
        line += " A run's repeats count as one."
    if unfinished := totals.forks - totals.finished:
        line += f" That leaves out {counted(unfinished, 'fork')} that did not finish."
    return line


def blame_table(steps: "Sequence[StepForks]", blamed: int | None) -> Iterator[str]:
    rows = [["live from", "forks", "failures", "rate", "95% interval", "unfinished"]]
    sampled = [step for step in steps if step["forks"] or step["unfinished"]]
    for step in sampled:
        rate = [f"{step['failures'] / step['forks']:.0%}", _range(step["interval"])] if step["forks"] else ["-", "-"]
        rows.append([f"step {step['step']}", str(step["forks"]), str(step["failures"]), *rate, str(step["unfinished"])])
    has_unfinished = any(step["unfinished"] for step in steps)
    heading, *lines = _aligned([row if has_unfinished else row[:-1] for row in rows])
    if lines:
        yield click.style(heading, bold=True)
    for step, line in zip(sampled, lines, strict=True):
        yield click.style(f"{line}  ←", bold=True) if step["step"] == blamed else line


def warning_lines(warnings: list[str]) -> Iterator[str]:
    yield from (f"{click.style('warning:', dim=True)} {one_line(warning)}" for warning in warnings[:_MAX_ITEMS])
    if len(warnings) > _MAX_ITEMS:
        yield f"and {len(warnings) - _MAX_ITEMS} more; --json has them all"


def shortened(text: str) -> str:
    return truncate(one_line(" ".join(text.split())), _MAX_LINE_LENGTH)


def _range(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.0%} to {interval[1]:.0%}"


def _aligned(rows: list[list[str]]) -> list[str]:
    """Return the rows as lines, with the first column to the left and the others to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [one_line("  ".join([label.ljust(first), *map(str.rjust, cells, others)])) for label, *cells in rows]
