"""What `otr replay` and a replay script share: their options, and what becomes of the reports."""

import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from otel_agent_replay.cli import junit, verdicts
from otel_agent_replay.cli.options import Command
from otel_agent_replay.cli.terminal import printable, strict_json
from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.core.loop import Loop
from otel_agent_replay.core.run import Run
from otel_agent_replay.launcher import transcript
from otel_agent_replay.launcher.replay import Options, replay
from otel_agent_replay.launcher.report import Report

_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)
_OPTIONS = (
    click.option("--report", "report_file", type=_FILE, help="Write the report as JSON."),
    click.option("--junit", "junit_file", type=_FILE, help="Write the report as JUnit XML."),
    click.option("--yes", is_flag=True, help="Start a received run's command without asking."),
    click.option("--tool", "tools", multiple=True, metavar="MOD:FUNC", help="Treat this function as a tool."),
    click.option(
        "--run-tool", "run_tools", multiple=True, metavar="NAME", help="Run this tool's body, in the sandbox."
    ),
    click.option(
        "--isolation",
        type=click.Choice(["auto", "kernel", "guard"], case_sensitive=False),
        default="auto",
        help="auto is kernel where bubblewrap works, and guard elsewhere.",
    ),
    click.argument("words", metavar="[-- COMMAND...]", nargs=-1),
)


def replay_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def _ask(question: str) -> bool:
    click.echo(printable(question), err=True)
    return click.confirm("Start it?", err=True)


def replay_either(run: Run, options: Options, loop: Loop | None = None) -> Report:
    """The agent's code if there is any to start, and else the loop of its transcript."""
    if run.entry or options.command:
        return replay(run, options)
    if options.tools or options.run_tools:
        raise OtrError("--tool and --run-tool are for the agent's code. Give its command after `--`.")
    return transcript.replay(run, loop)


def replay_and_exit(run: Run, given: dict[str, Any], near: Path | None = None, loop: Loop | None = None) -> NoReturn:
    files = {given["report_file"]: _as_json, given["junit_file"]: junit.document}
    for file in filter(None, files):
        if not file.absolute().parent.is_dir():
            raise OtrError(f"Cannot write {file}: the folder {file.parent} does not exist. Create it first.")
    consent = (lambda _: True) if given["yes"] else _ask if sys.stdin and sys.stdin.isatty() else None
    options = Options(
        list(given["words"]), list(given["tools"]), list(given["run_tools"]), given["isolation"], consent, near
    )
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # As an exception, it stops the agent and clears up.
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    report = replay_either(run, options, loop)
    click.echo(verdicts.describe(report), err=True)
    for file, render in files.items():
        if file:
            file.write_text(render(report), encoding="utf-8")
    sys.exit(report.exit_status)


def _as_json(report: Report) -> str:
    return strict_json(report.to_json()) + "\n"
