"""What `otr replay` and a replay script share: their options, their output and their exit status."""

import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click
from click import option

from otel_agent_replay.cli import reports as formats
from otel_agent_replay.cli import tables
from otel_agent_replay.cli.options import Command, history_option, store_flag
from otel_agent_replay.cli.terminal import print_message, progress_bar
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.report import Report, exit_status_of
from otel_agent_replay.model.text import counted
from otel_agent_replay.service import outputs, report_checks
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.replays import Case, ForkOptions, Replayer, ReplayInput, ReplayOptions

if TYPE_CHECKING:
    from otel_agent_replay.service.experiments import Experiment

_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
# How the agent is started, and who answers its new calls.
_AGENT_OPTIONS = (
    option("--yes", is_flag=True, help="Let a received run start its command, import modules and send a key."),
    option("--tool", "tools", multiple=True, metavar="MOD:FUNC", help="Treat this function as a tool."),
    option("--run-tool", "run_tools", multiple=True, metavar="NAME", help="Run this tool's body, in the sandbox."),
    option(
        "--isolation",
        type=click.Choice(["auto", "kernel", "guard"], case_sensitive=False),
        default="auto",
        help="auto is kernel, unless OTR_ISOLATION says guard. guard alone does not stop all native code.",
    ),
    history_option,
    option("--at-commit", is_flag=True, help="Start the recorded commit's code, in a temporary worktree."),
    option("--stub", "stubs", multiple=True, metavar="NAME=JSON", help="Fork: the result of a call that is new."),
    option("--model", metavar="NAME", help="The live model. Default: the version that answered before."),
    option("--base-url", metavar="URL", help="The live model's base URL, as its SDK would take it."),
)
_REPLAY_OPTIONS = (
    option("--json", "as_json", is_flag=True, help="Print the report, or an experiment's table, as JSON."),
    option("--report", "report_file", type=_FILE, help="Write the report as JSON."),
    option("--junit", "junit_file", type=_FILE, help="Write the report as JUnit XML."),
    *_AGENT_OPTIONS,
    option("--break", "break_at", type=int, metavar="N", help="Open the debugger in the agent's frame at step N."),
    option(
        "--set",
        "sets",
        multiple=True,
        metavar="N.PATH=JSON",
        help="Fork: change a part of step N. =@FILE reads a file.",
    ),
    option("--keep-answers", is_flag=True, help="Fork: a changed model request gets the recorded answer."),
    option("--check", metavar="MOD:FUNC", help="Call this function with the report. An AssertionError exits 1."),
    option("--live-from", type=int, metavar="N", help="Fork: from step N on, ask a real model."),
    option("--repeat", type=click.IntRange(1, 1000), metavar="K", help="Fork each run live K times, and tabulate."),
    option("--jobs", type=click.IntRange(1, 256), metavar="N", help="Runs at a time. Default: one for each core."),
    click.argument("agent_command", metavar="[-- COMMAND...]", nargs=-1),
)


def _adding(options: Sequence[Callable[[Any], Any]]) -> Callable[[Command], Command]:
    def add_options(command: Command) -> Command:
        for add_option in reversed(options):
            command = add_option(command)
        return command

    return add_options


agent_options = _adding(_AGENT_OPTIONS)
replay_options = _adding(_REPLAY_OPTIONS)


def new_replayer(context: Context, options: dict[str, Any], script_directory: Path | None = None) -> Replayer:
    """`options` holds the values of `agent_options`, and the `agent_command` and the `check`."""
    replayer_options = ReplayOptions(
        command=list(options["agent_command"]),
        tools=list(options["tools"]),
        run_tools=list(options["run_tools"]),
        isolation=options["isolation"],
        history=options["history"],
        at_commit=options["at_commit"],
        break_at=options.get("break_at"),
        script_directory=script_directory,
        yes=options["yes"],
        consent=partial(_ask_consent, set()) if sys.stdin and sys.stdin.isatty() else None,
    )
    check = None if options["check"] is None else report_checks.load(options["check"], context.directory)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # As an exception, it stops the agent and cleans up.
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    return Replayer(context, replayer_options, check)


def _ask_consent(allowed: set[str], question: str) -> bool:
    """Ask once for each action. A question's first sentence only names the runs."""
    if (action := question.partition(". ")[2] or question) not in allowed:
        click.echo(question, err=True)
        if click.confirm("Go ahead?", err=True):
            allowed.add(action)
    return action in allowed


class ReplaySession:
    """The replays or forks of one command. `options` holds the values of `replay_options`."""

    def __init__(
        self,
        context: Context,
        options: dict[str, Any],
        script_directory: Path | None = None,
        *,
        update: bool = False,
        has_many_runs: bool = False,
    ) -> None:
        self._options = options
        for file in filter(None, (options["report_file"], options["junit_file"])):
            if not file.absolute().parent.is_dir():
                raise OtrError(f"Cannot write {file}: the directory {file.parent} does not exist. Create it first.")
        live_from = options["live_from"]
        self._from_divergence = update and live_from is None and not options["keep_answers"]
        if self._from_divergence:  # The real step is known only later, and --model and --base-url need one.
            live_from = 1
        asks_for_live = options["model"] or options["base_url"] or options["repeat"]
        if has_many_runs and asks_for_live and live_from is None and not options["keep_answers"]:
            live_from = 1  # The runs number their steps differently, so an experiment need not name one.
        fork = ForkOptions.parse(
            options["sets"],
            options["stubs"],
            live_from,
            options["model"],
            options["base_url"],
            keep_answers=options["keep_answers"],
        )
        self.fork = fork or None
        self.is_live = live_from is not None
        if options["repeat"] and live_from is None:
            raise OtrError("--repeat is for a live fork, since any other ends the same each time. Add --live-from N.")
        if options["break_at"] is not None and (options["repeat"] or options["as_json"]):
            raise OtrError("--break needs the terminal, so it cannot be used with --repeat or --json.")
        self._replayer = new_replayer(context, options, script_directory)

    def replay_one(self, replay_input: ReplayInput) -> NoReturn:
        if self._options["repeat"]:
            experiment = self._experiment([(replay_input.run.trace_id, lambda: replay_input)])
            outcomes = {"outcomes": list(map(asdict, experiment.runs[0].outcomes))}
            self._exit(experiment.reports, experiment.reports[-1].to_json() | outcomes, experiment.to_json())
        report = self._replayer.replay(replay_input, self.fork, quiet=self._options["as_json"])
        self._print_report(report)
        self._exit([report], report.to_json())

    def replay_suite(self, cases: Sequence[Case]) -> NoReturn:
        if self._options["break_at"] is not None:
            raise OtrError("--break takes one run. Name it with --trace-id.")
        if self.is_live:
            experiment = self._experiment(cases)
            self._exit(experiment.reports, [report.to_json() for report in experiment.reports], experiment.to_json())
        by_index: dict[int, Report] = {}
        with progress_bar("Replaying", len(cases)) as advance:
            jobs = self._options["jobs"]
            keeps_behaviour = bool(self.fork or self._options["report_file"] or self._options["as_json"])
            for index, report in self._replayer.replay_suite(cases, self.fork, jobs, keeps_behaviour=keeps_behaviour):
                by_index[index] = report
                advance()
        reports = [by_index[index] for index in sorted(by_index)]
        click.echo(formats.describe_suite(reports), err=True)
        self._exit(reports, [report.to_json() for report in reports])

    def _experiment(self, cases: Sequence[Case]) -> "Experiment":
        from otel_agent_replay.service import experiments

        assert self.fork is not None
        repeat, jobs = self._options["repeat"] or 1, self._options["jobs"]
        keeps_behaviour = bool(self._options["report_file"] or self._options["junit_file"])
        print_message(f"Making {counted(len(cases) * repeat, 'fork')}, live from step {self.fork.live_from}.")
        with progress_bar("Forking", len(cases) * repeat) as advance:
            experiment = experiments.run(
                self._replayer, cases, self.fork, repeat, jobs, advance, keeps_behaviour=keeps_behaviour
            )
        click.echo("\n".join(tables.experiment_lines(experiment, store_flag(self._replayer.context))), err=True)
        return experiment

    def update_script(self, file: Path, replay_inputs: list[ReplayInput], conversation: str | None) -> NoReturn:
        from otel_agent_replay.service import script_updates

        assert self.fork is not None
        has_other_command = bool(self._options["agent_command"])
        updater = script_updates.Updater(self._replayer, self.fork, self._from_divergence, has_other_command)
        update = updater.plan(file, replay_inputs)
        for report in update.reports:
            self._print_report(report)
        script_updates.write(update, conversation)
        click.echo(f"otr: {update.describe()}", err=True)
        if update.refusal or conversation is None:
            self._exit(update.reports, update.reports[-1].to_json())
        self._exit(update.reports, [report.to_json() for report in update.reports])

    def _exit(self, reports: list[Report], report_json: Any, table_json: Any = None) -> NoReturn:
        if self._options["as_json"]:
            click.echo(outputs.strict_json(table_json or report_json))
        if file := self._options["report_file"]:
            outputs.write_text(file, outputs.strict_json(report_json) + "\n")
        if file := self._options["junit_file"]:
            outputs.write_text(file, formats.junit_xml(reports))
        sys.exit(exit_status_of(reports))

    def _print_report(self, report: Report) -> None:
        click.echo(formats.describe(report, store_flag(self._replayer.context)), err=True)
