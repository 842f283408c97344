"""What replay scripts import. `otr script` writes them; docs/scripts.md describes them."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, ClassVar

import click

from otel_agent_replay.cli import reports, terminal
from otel_agent_replay.cli.options import context_option
from otel_agent_replay.cli.replay_session import ReplaySession, replay_options
from otel_agent_replay.model.errors import NoConsent, OtrError, ReplayFailed
from otel_agent_replay.model.history import HistoryChoice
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

_UPDATE_HELP = "Fork from where it diverges, and write that into this file. It is live, except with --keep-answers."


class _SuiteFork:
    """The fork that pytest's options ask of every script's test. It is written only with `update`."""

    active: ClassVar["_SuiteFork | None"] = None

    def __init__(
        self, *, update: bool, keep_answers: bool, stub: list[str], model: str | None, base_url: str | None
    ) -> None:
        self.update = update
        self.is_live = update and not keep_answers
        if (model or base_url) and not self.is_live:
            raise OtrError("--otr-model and --otr-base-url are for --otr-update without --otr-keep-answers.")
        live_from = 1 if self.is_live else None
        self.options = ForkOptions.parse(
            (), stub, live_from, model, base_url, keep_answers=keep_answers, is_stored=False
        )
        # What the tests have accepted or refused, until pytest takes it.
        self.messages: list[str] = []


class _Replayable:
    """Makes the runs in a script's file a test, and a command."""

    _file: Path
    _conversation: str | None = None
    # What an update in this process has written, which later tests then replay.
    _updated: ReplayInput | None = None

    def _parts(self) -> "Sequence[_SingleRun]":
        raise NotImplementedError

    def _replay_inputs(self) -> list[ReplayInput]:
        return [part._updated or part._replay_input() for part in self._parts()]

    def check(self, command: Sequence[str] = (), *, tools: Sequence[str] = ()) -> None:
        """Replay, and fail as a test does unless all matches. `command` and `tools` are `-- COMMAND` and `--tool`."""
        __tracebackhide__ = True
        with self._replayer(ReplayOptions(list(command), list(tools))) as replayer:
            if _SuiteFork.active:
                self._check_fork(replayer, _SuiteFork.active)
                return
            for replay_input in self._replay_inputs():
                report = replayer.replay(replay_input)
                if report.exit_status:
                    raise ReplayFailed(_describe(report))
                click.echo(_describe(report), err=True)

    def _check_fork(self, replayer: Replayer, fork: _SuiteFork) -> None:
        from otel_agent_replay.service import script_updates

        __tracebackhide__ = True
        update = script_updates.Updater(replayer, fork.options, fork.is_live).plan(self._file, self._replay_inputs())
        if fork.update:
            script_updates.write(update, self._conversation)
            for part, replay_input in zip(self._parts(), update.replay_inputs, strict=True):
                part._updated = replay_input
        if update.accepted or update.refusal:
            fork.messages.append(update.describe(is_written=fork.update))
        if update.refusal:
            report = update.reports[-1]
            report.next_flag = re.sub(r"^--(?=stub|keep-answers)", "--otr-", report.next_flag)
            raise ReplayFailed(f"{_describe(report)}\n{update.describe()}")
        click.echo("\n".join(map(_describe, update.reports)), err=True)

    @contextmanager
    def _replayer(self, options: ReplayOptions) -> Iterator[Replayer]:
        context = Context(Caller("script"), os.devnull, Path.cwd())  # It uses no store, so $OTR_STORE must not matter.
        try:
            yield Replayer(context, replace(options, script_directory=self._file.parent))
        except NoConsent as refusal:
            raise NoConsent(f"{refusal} As a test: read {self._file.name}, then delete `received=True`.") from None

    def main(self) -> None:
        """Replay, with the options and the exit status of `otr replay`."""

        @click.command(help="Replay the runs in this file.")
        @click.option("--update", is_flag=True, help=_UPDATE_HELP)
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
    def __init__(
        self,
        *,
        format: int,
        trace_id: str,
        name: str,
        received: bool = False,
        redact: Sequence[str] = (),
        bookkeeping: str = "",
        forked_from: str | None = None,
        recorded_with: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(_calling_script(), format, trace_id, name, recorded_with or {})
        self._run.trusted = not received
        self._run.forked_from = forked_from
        self._run.redacted_with = [redact] if isinstance(redact, str) else list(redact)
        self._bookkeeping = bookkeeping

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
        with self._replayer(options) as replayer:
            report = replayer.replay(self._replay_inputs()[0], fork or None)
        click.echo(_describe(report), err=True)
        return report

    def _parts(self) -> "Sequence[_SingleRun]":
        return [self]

    def _replay_input(self) -> ReplayInput:
        raise NotImplementedError


class Script(_SingleRun, scripts.ScriptBuilder):
    """A run that otr recorded, with the command that starts it. `bookkeeping` names a file beside the script."""

    def _replay_input(self) -> ReplayInput:
        run, history = self._build(self._bookkeeping)
        if run.entry is None or not run.entry.command:
            raise OtrError(f"{self._file} does not say how the run starts. Add run.starts(command=[...]).")
        if not run.trusted:
            validate_run(run)
        return ReplayInput(run, history=history)


class Transcript(_SingleRun, scripts.TranscriptBuilder):
    """A run that another instrumentation reported, with the loop that was rebuilt from it."""

    def _replay_input(self) -> ReplayInput:
        if not self._run.trusted:
            validate_run(self._run)
        return ReplayInput(self._run, self._loop)


class Conversation(_Replayable):
    """The runs of one conversation, in order."""

    def __init__(self, conversation_id: str) -> None:
        self._file = _calling_script()
        self._conversation = conversation_id
        self._runs: list[_SingleRun] = []

    def add(self, run: Script | Transcript) -> None:
        self._runs.append(run)

    def _parts(self) -> Sequence[_SingleRun]:
        return self._runs


def _describe(report: Report) -> str:
    return click.unstyle(reports.describe(report))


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
