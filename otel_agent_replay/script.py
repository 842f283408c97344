"""What replay scripts import. `otr script` writes them; docs/scripts.md describes them."""

import sys
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

import click

from otel_agent_replay.cli import replaying, terminal, verdicts
from otel_agent_replay.converter.script.bodies import Each, Last, Split, Stream
from otel_agent_replay.converter.script.building import Builder, Error, Lines, Object, Typed
from otel_agent_replay.converter.script.speech import (
    Model,
    Text,
    assistant,
    call,
    instructions,
    response,
    system,
    tool,
    user,
)
from otel_agent_replay.converter.script.transcript_building import TranscriptBuilder
from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.core.loop import Loop
from otel_agent_replay.core.run import Run
from otel_agent_replay.launcher.replay import Options

__all__ = [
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


class _Runnable(Lines):
    _loop: Loop | None = None

    def __init__(self, *, format: int, trace_id: str, name: str, recorded_with: dict[str, Any] | None = None) -> None:
        script = sys._getframe(1).f_globals
        if script.get("__name__") == "__main__":
            sys.excepthook = _explain
        super().__init__(
            Path(script.get("__file__", "script.py")).absolute(), format, trace_id, name, recorded_with or {}
        )

    def check(self, command: Sequence[str] = (), *, tools: Sequence[str] = ()) -> None:
        """Replay, and fail as a test does unless all matches. `command` and `tools` are `-- COMMAND` and `--tool`."""
        __tracebackhide__ = True
        options = Options(list(command), list(tools), near=self._file.parent)
        report = replaying.replay_either(self._checked_run(), options, self._loop)
        if report.exit_status:
            raise AssertionError(click.unstyle(verdicts.describe(report)))

    def main(self) -> None:
        """Replay, with the options and the exit status of `otr replay`."""

        @click.command(help=f"Replay the run of {self._run.name} that this file holds.")
        @replaying.replay_options
        def command(**given: Any) -> None:
            with terminal.reporting_errors():
                replaying.replay_and_exit(self._checked_run(), given, self._file.parent, self._loop)

        command()

    def _checked_run(self) -> Run:
        if self._loop is None and (self._run.entry is None or not self._run.entry.command):
            raise OtrError(f"{self._file} does not say how the run starts. Add run.starts(command=[...]).")
        return self._run


class Script(_Runnable, Builder):
    """A run that we recorded, with the command that starts it."""


class Transcript(_Runnable, TranscriptBuilder):
    """A run that another instrumentation reported, with the loop that was rebuilt from it."""

    _loop: Loop


def _explain(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """A mistake in the script is bad input. Python's own status for it, 1, would read as a divergence."""
    if isinstance(error, OtrError):
        terminal.say(str(error))
    else:
        sys.__excepthook__(kind, error, traceback)
    sys.exit(2)
