"""What `otr replay` and a replay script share: their options, their output and their exit status."""

import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import click
from click import option

from otel_agent_replay.cli import reports as formats
from otel_agent_replay.cli.options import Command, history_option
from otel_agent_replay.cli.terminal import progress_bar
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.report import Report, exit_status_of
from otel_agent_replay.service import outputs, report_checks
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.replays import Case, ForkOptions, Replayer, ReplayInput, ReplayOptions

_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_OPTIONS = (
    option("--report", "report_file", type=_FILE, help="Write the report as JSON."),
    option("--junit", "junit_file", type=_FILE, help="Write the report as JUnit XML."),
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
    option("--break", "break_at", type=int, metavar="N", help="Open the debugger in the agent's frame at step N."),
    option(
        "--set",
        "sets",
        multiple=True,
        metavar="N.PATH=JSON",
        help="Fork: change a part of step N. =@FILE reads a file.",
    ),
    option("--stub", "stubs", multiple=True, metavar="NAME=JSON", help="Fork: a tool's result for a new call."),
    option("--keep-answers", is_flag=True, help="Fork: a changed model request gets the recorded answer."),
    option("--check", metavar="MOD:FUNC", help="Call this function with the report. An AssertionError exits 1."),
    option("--live-from", type=int, metavar="N", help="Fork: from step N on, ask a real model."),
    option("--model", metavar="NAME", help="The live model. Default: the version that answered before."),
    option("--base-url", metavar="URL", help="The live model's base URL, as its SDK would take it."),
    option("--repeat", type=click.IntRange(1, 1000), metavar="K", help="Make a live fork K times, and tally."),
    option("--jobs", type=click.IntRange(1, 256), metavar="N", help="Runs at a time. Default: one for each core."),
    click.argument("agent_command", metavar="[-- COMMAND...]", nargs=-1),
)


def replay_options(command: Command) -> Command:
    for add_option in reversed(_OPTIONS):
        command = add_option(command)
    return command


def _ask_consent(question: str) -> bool:
    click.echo(question, err=True)
    return click.confirm("Go ahead?", err=True)


class ReplaySession:
    """The replays or forks of one command. `options` holds the values of `replay_options`."""

    def __init__(
        self, context: Context, options: dict[str, Any], script_directory: Path | None = None, *, update: bool = False
    ) -> None:
        self._options = options
        for file in filter(None, (options["report_file"], options["junit_file"])):
            if not file.absolute().parent.is_dir():
                raise OtrError(f"Cannot write {file}: the directory {file.parent} does not exist. Create it first.")
        live_from = options["live_from"]
        self._from_divergence = update and live_from is None and not options["keep_answers"]
        if self._from_divergence:  # The real step is known only later, and --model and --base-url need one.
            live_from = 1
        fork = ForkOptions.parse(
            options["sets"],
            options["stubs"],
            live_from,
            options["model"],
            options["base_url"],
            keep_answers=options["keep_answers"],
        )
        self.fork = fork or None
        if options["repeat"] and live_from is None:
            raise OtrError("--repeat is for a live fork, since any other ends the same each time. Add --live-from N.")
        replayer_options = ReplayOptions(
            command=list(options["agent_command"]),
            tools=list(options["tools"]),
            run_tools=list(options["run_tools"]),
            isolation=options["isolation"],
            history=options["history"],
            break_at=options["break_at"],
            script_directory=script_directory,
            yes=options["yes"],
            consent=_ask_consent if sys.stdin and sys.stdin.isatty() else None,
        )
        check = None if options["check"] is None else report_checks.load(options["check"], context.directory)
        self._replayer = Replayer(context, replayer_options, check)
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:  # As an exception, it stops the agent and cleans up.
                signal.signal(number, lambda number, _: sys.exit(128 + number))

    def replay_one(self, replay_input: ReplayInput) -> NoReturn:
        if self.fork and (count := self._options["repeat"]):
            with progress_bar("Forking", count) as advance:
                reports, outcomes = self._replayer.repeat_fork(replay_input, self.fork, count, advance)
            _print_report(reports[-1])
            click.echo(formats.describe_forks(outcomes), err=True)
            self._exit(reports, reports[-1].to_json() | {"outcomes": outcomes})
        report = self._replayer.replay(replay_input, self.fork)
        _print_report(report)
        self._exit([report], report.to_json())

    def replay_suite(self, cases: Sequence[Case]) -> NoReturn:
        if self._options["repeat"] or self._options["break_at"] is not None:
            raise OtrError("--repeat and --break take one run. Name it with --trace-id.")
        by_index: dict[int, Report] = {}
        with progress_bar("Replaying", len(cases)) as advance:
            jobs, keeps_behaviour = self._options["jobs"], bool(self.fork or self._options["report_file"])
            for index, report in self._replayer.replay_suite(cases, self.fork, jobs, keeps_behaviour=keeps_behaviour):
                by_index[index] = report
                advance()
        reports = [by_index[index] for index in sorted(by_index)]
        click.echo(formats.describe_suite(reports), err=True)
        self._exit(reports, [report.to_json() for report in reports])

    def update_script(self, file: Path, replay_inputs: list[ReplayInput], conversation: str | None) -> NoReturn:
        from otel_agent_replay.service import script_updates

        assert self.fork is not None
        has_other_command = bool(self._options["agent_command"])
        updater = script_updates.Updater(self._replayer, self.fork, self._from_divergence, has_other_command)
        update = updater.plan(file, replay_inputs)
        for report in update.reports:
            _print_report(report)
        script_updates.write(update, conversation)
        click.echo(f"otr: {update.describe()}", err=True)
        if update.refusal or conversation is None:
            self._exit(update.reports, update.reports[-1].to_json())
        self._exit(update.reports, [report.to_json() for report in update.reports])

    def _exit(self, reports: list[Report], report_json: Any) -> NoReturn:
        if file := self._options["report_file"]:
            outputs.write_text(file, outputs.strict_json(report_json) + "\n")
        if file := self._options["junit_file"]:
            outputs.write_text(file, formats.junit_xml(reports))
        sys.exit(exit_status_of(reports))


def _print_report(report: Report) -> None:
    click.echo(formats.describe(report), err=True)
