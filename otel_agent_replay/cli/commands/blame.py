import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from otel_agent_replay.cli import reports, tables
from otel_agent_replay.cli.options import json_option, run_options, select_run, store_flag, store_option
from otel_agent_replay.cli.replay_session import agent_options, new_replayer
from otel_agent_replay.cli.terminal import print_message, progress_bar
from otel_agent_replay.model.errors import IncompleteError
from otel_agent_replay.model.text import counted, dollars, one_line
from otel_agent_replay.service import blame, replays
from otel_agent_replay.service.blame import Blame
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.outputs import strict_json
from otel_agent_replay.service.preview import preview_step
from otel_agent_replay.service.replays import ForkOptions, ReplayInput
from otel_agent_replay.service.runs import RunView

_MAX_OBSTACLES = 6
_PROGRESS_SECONDS = 10


@click.command("blame")
@click.argument("words", metavar="[RUN] [-- COMMAND...]", nargs=-1)
@run_options
@click.option("--check", metavar="MOD:FUNC", required=True, help="A function of the report, which the run fails.")
@click.option(
    "--budget", type=click.IntRange(1), default=300, metavar="CALLS", help="The most live calls. Default: 300."
)
@click.option("--jobs", type=click.IntRange(1, 256), default=2, metavar="N", help="Forks at a time. Default: 2.")
@agent_options
@json_option
@store_option
def command(words: tuple[str, ...], budget: int, jobs: int, as_json: bool, context: Context, **options: Any) -> None:
    """Find the model step that decided a run's failure, by live forks.

    RUN is a trace id, in place of --trace-id. The forks are not stored.

    Exits 0 if it names a step, and 3 if the evidence does not decide.
    """
    if words and not (options["trace_id"] or options["last"]):
        options["trace_id"], words = words[0], words[1:]
    options["agent_command"] = words
    fork = ForkOptions.parse((), options["stubs"], 1, options["model"], options["base_url"])
    replayer = new_replayer(context, options)
    replay_input = replays.load_run(context, select_run(dict(options)), fork)
    step_count = len(blame.candidates(replay_input.run))
    estimate = blame.estimate_cost(context, replay_input.run, fork, budget)
    cost = "Their cost is unknown." if estimate is None else f"All of them would cost about {dollars(estimate)}."
    print_message(
        f"The budget is {counted(budget, 'live call')}, to search {counted(step_count, 'model step')}. {cost}"
    )
    with _progress(budget) as show_progress:
        result = blame.blame(replayer, replay_input, fork, budget, jobs, show_progress)
    lines = "\n".join(_lines(result, context, replay_input, options))
    click.echo(lines, err=as_json)
    if as_json:
        click.echo(strict_json(result.to_json()))
    sys.exit(0 if result.step else IncompleteError.exit_status)


@contextmanager
def _progress(budget: int) -> Iterator[Callable[[int], None]]:
    """Show the calls spent: on a bar, or now and then on a line where there is no terminal."""
    spent, shown_at = 0, time.monotonic()

    def show(calls: int) -> None:
        nonlocal spent, shown_at
        advance(spent := calls)
        if not sys.stderr.isatty() and time.monotonic() - shown_at > _PROGRESS_SECONDS:
            shown_at = time.monotonic()
            print_message(_spent_line(spent, budget))

    try:
        with progress_bar("Budget spent", budget) as advance:
            yield show
    except BaseException:
        print_message(_spent_line(spent, budget))
        raise


def _spent_line(calls: int, budget: int) -> str:
    return f"Spent {calls:,} of {counted(budget, 'live call')}."


def _lines(result: Blame, context: Context, replay_input: ReplayInput, options: dict[str, Any]) -> Iterator[str]:
    yield from tables.blame_table(result.steps, result.step)
    yield f"{_spent_line(result.calls, result.budget)} Cost: {dollars(result.cost_usd)}."
    yield from tables.warning_lines(result.warnings)
    if result.obstacles:
        yield "Forks that did not finish count as neither passes nor failures:"
    yield from (f"  {count:>3} × {one_line(text)}" for text, count in result.obstacles.most_common(_MAX_OBSTACLES))
    if result.step is None:
        yield f"\n{reports.coloured('undecided')}: {_why_undecided(result, options)}"
        return
    view = RunView(context, replay_input.run)
    step = view.step_to_json(view.steps[result.step])
    heading = click.style(f"Step {result.step} decided the failure", bold=True)
    yield f"\n{heading}, with a probability of at least {blame.CONFIDENCE:.0%}. Its answer was:"
    yield f"  {tables.shortened(preview_step(step))}"
    run = ["--trace-id", replay_input.run.trace_id[:12], *_flags(options, "span_id"), *store_flag(context)]
    # A fix to the prompt changes the earlier requests too.
    fork = ["--live-from", str(result.step), "--keep-answers", "--repeat", "10", *_fork_flags(options, context)]
    yield f"See what the model was given:  {_command('show', *run, '--step', str(result.step))}"
    yield f"Trace those values:            {_command('why', *run, '--step', str(result.step))}"
    yield f"Try a fix:                     {_command('replay', *run, *fork)}"


def _why_undecided(result: Blame, options: dict[str, Any]) -> str:
    match result.ending:
        case "passes":
            return f"the recording passes {one_line(options['check'])} with today's code, so there is nothing to blame."
        case "unreplayable":
            return f"the run must replay to its end before it can be forked.\n{reports.describe(result.replay)}"
        case "unfinished":
            return "too many forks did not finish. Remove the causes above, and try again."
        case "no_cause" if all(step["failures"] >= 0.75 * step["forks"] for step in result.steps):
            return (
                "the run fails whichever step it is forked from. Look in the prompt, the tools or the code, "
                "since no one answer of the model decided it."
            )
        case "no_cause":
            return "no one step decided the failure. Several made it more likely."
    is_likely = result.suspect and (result.probability or 0) >= 0.5
    suspicion = f" Step {result.suspect} is the likeliest, at {result.probability:.0%}." if is_likely else ""
    return f"the budget is too small for the evidence to single out a step.{suspicion} Raise it with --budget."


def _fork_flags(options: dict[str, Any], context: Context) -> list[str]:
    flags = _flags(options, "check", "model", "base_url", "isolation", "history")
    for name, flag in (("stubs", "--stub"), ("tools", "--tool"), ("run_tools", "--run-tool")):
        flags += [word for value in options[name] for word in (flag, value)]
    command = ["--", *options["agent_command"]] if options["agent_command"] else []
    return replays.redact_flags(flags, context.policy) + command


def _flags(options: dict[str, Any], *names: str) -> list[str]:
    given = [name for name in names if options[name] not in (None, "auto")]
    return [word for name in given for word in (f"--{name.replace('_', '-')}", options[name])]


def _command(*words: str) -> str:
    return one_line(shlex.join(["otr", *words]))
