"""What replay scripts import. `otr script` writes them; docs/scripts.md describes them."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any

import click

from otel_agent_replay.cli import reports, terminal
from otel_agent_replay.cli.options import context_option
from otel_agent_replay.cli.replay_session import ReplaySession, replay_options
from otel_agent_replay.model.errors import NoConsent, OtrError, ReplayFailed
from otel_agent_replay.model.history import History, HistoryChoice
from otel_agent_replay.model.loop import Loop
from otel_agent_replay.model.report import Report
from otel_agent_replay.model.validation import validate_run
from otel_agent_replay.service import scripts
from otel_agent_replay.service.context import Caller, Context
from otel_agent_replay.service.replays import Assignments, ForkOptions, Replayer, ReplayInput, ReplayOptions
from otel_agent_replay.service.scripts import (
    Each,
    Error,
    Last,
    Model,
    Object,
    Split,
    Stream,
    Text,
    Typed,
    assistant,
    call,
    instructions,
    response,
    system,
    tool,
    user,
)

__all__ = [
    "Conversation",
    "Each",
    "Error",
    "Last",
    "Model",
    "Object",
    "Script",
    "Split",
    "Stream",
    "Text",
    "Transcript",
    "Typed",
    "assistant",
    "call",
    "instructions",
    "response",
    "system",
    "tool",
    "user",
]


class _Replayable:
    """Makes the runs in a script's file a test, and a command."""

    _file: Path
    _conversation: str | None = None

    def _replay_inputs(self) -> list[ReplayInput]:
        raise NotImplementedError

    def check(self, command: Sequence[str] = (), *, tools: Sequence[str] = ()) -> None:
        """Replay, and fail as a test does unless all matches. `command` and `tools` are `-- COMMAND` and `--tool`."""
        __tracebackhide__ = True
        for replay_input in self._replay_inputs():
            report = self._replay(replay_input, ReplayOptions(list(command), list(tools)))
            description = click.unstyle(reports.describe(report))
            if report.exit_status:
                raise ReplayFailed(description)
            click.echo(description, err=True)

    def _replay(self, replay_input: ReplayInput, options: ReplayOptions, fork: ForkOptions | None = None) -> Report:
        context = Context(Caller("script"), os.devnull, Path.cwd())  # It uses no store, so $OTR_STORE must not matter.
        try:
            return Replayer(context, replace(options, script_directory=self._file.parent)).replay(replay_input, fork)
        except NoConsent as refusal:
            raise NoConsent(f"{refusal} As a test: read {self._file.name}, then delete `received=True`.") from None

    def main(self) -> None:
        """Replay, with the options and the exit status of `otr replay`."""

        @click.command(help="Replay the runs in this file.")
        @click.option("--update", is_flag=True, help="Fork live from where it diverges, and write that into this file.")
        @context_option(Caller("script"))
        @replay_options
        def command(update: bool, context: Context, **options: Any) -> None:
            with terminal.reporting_errors():
                replay_inputs = self._replay_inputs()
                session = ReplaySession(context, options, self._file.parent, update=update)
                if update:
                    session.update_script(self._file, replay_inputs, self._conversation)
                if self._conversation is None:
                    session.replay_one(replay_inputs[0])
                session.replay_suite([(each.run.trace_id, partial(ReplayInput, *each)) for each in replay_inputs])

        command()


class _SingleRun(_Replayable, scripts.BaseBuilder):
    _loop: Loop | None = None
    _history: History | None = None

    def __init__(
        self,
        *,
        format: int,
        trace_id: str,
        name: str,
        received: bool = False,
        forked_from: str | None = None,
        recorded_with: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(_calling_script(), format, trace_id, name, recorded_with or {})
        self._run.trusted = not received
        self._run.forked_from = forked_from

    def replay(
        self,
        *,
        command: Sequence[str] = (),
        tools: Sequence[str] = (),
        run_tools: Sequence[str] = (),
        history: HistoryChoice = "auto",
        keep_answers: bool = False,
        set: Assignments = (),
        stub: Assignments = (),
        live_from: int | None = None,
        model: str | None = None,
        base_url: str | None = None,
    ) -> Report:
        """Replay or fork, as `otr.replay` does, and return the report for a test to assert on. Nothing is stored."""
        fork = ForkOptions.parse(set, stub, live_from, model, base_url, keep_answers=keep_answers, is_stored=False)
        options = ReplayOptions(list(command), list(tools), list(run_tools), history=history)
        report = self._replay(self._replay_inputs()[0], options, fork or None)
        click.echo(click.unstyle(reports.describe(report)), err=True)
        return report

    def _replay_inputs(self) -> list[ReplayInput]:
        if self._loop is None and (self._run.entry is None or not self._run.entry.command):
            raise OtrError(f"{self._file} does not say how the run starts. Add run.starts(command=[...]).")
        if not self._run.trusted:
            validate_run(self._run)
        return [ReplayInput(self._run, self._loop, self._history and replace(self._history))]


class Script(_SingleRun, scripts.ScriptBuilder):
    """A run that otr recorded, with the command that starts it."""

    def after(self, *earlier: "Script", of: int = 0) -> None:
        """State the runs to replay first. Its process had started `of` runs before it."""
        self._history = History([script._run for script in earlier], of)
        self._run.trusted &= all(script._run.trusted for script in earlier)


class Transcript(_SingleRun, scripts.TranscriptBuilder):
    """A run that another instrumentation reported, with the loop that was rebuilt from it."""

    _loop: Loop


class Conversation(_Replayable):
    """The runs of one conversation, in order."""

    def __init__(self, conversation_id: str) -> None:
        self._file = _calling_script()
        self._conversation = conversation_id
        self._runs: list[_SingleRun] = []

    def add(self, run: Script | Transcript) -> None:
        self._runs.append(run)

    def _replay_inputs(self) -> list[ReplayInput]:
        return [replay_input for run in self._runs for replay_input in run._replay_inputs()]


def _calling_script() -> Path:
    """Return the path of the script that is calling a constructor. If it is the main program, handle its errors."""
    script_globals = sys._getframe(2).f_globals
    if script_globals.get("__name__") == "__main__":
        sys.excepthook = _exit_as_bad_input
    return Path(script_globals.get("__file__", "script.py")).absolute()


def _exit_as_bad_input(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """Report a mistake in the script with status 2. Python's own status for it, 1, would read as a divergence."""
    if isinstance(error, OtrError):
        terminal.print_message(str(error))
    else:
        sys.__excepthook__(kind, error, traceback)
    sys.exit(2)
