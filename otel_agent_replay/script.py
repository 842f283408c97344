"""What replay scripts import. `otr script` writes them; docs/scripts.md describes them."""

import sys
from pathlib import Path
from types import TracebackType
from typing import Any

import click

from otel_agent_replay.cli import replaying, terminal, verdicts
from otel_agent_replay.converter.script.bodies import Each, Last, Split, Stream
from otel_agent_replay.converter.script.building import Builder, Error, Object, Typed
from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.launcher.replay import Options, replay

__all__ = ["Each", "Error", "Last", "Object", "Script", "Split", "Stream", "Typed"]


class Script(Builder):
    def __init__(self, *, format: int, trace_id: str, name: str, recorded_with: dict[str, Any] | None = None) -> None:
        script = sys._getframe(1).f_globals
        if script.get("__name__") == "__main__":
            sys.excepthook = _explain
        super().__init__(
            Path(script.get("__file__", "script.py")).absolute(), format, trace_id, name, recorded_with or {}
        )

    def check(self) -> None:
        """Replay, and fail as a test does unless the run is identical."""
        __tracebackhide__ = True
        report = replay(self._checked_run(), Options(near=self._file.parent))
        if report.exit_status:
            raise AssertionError(click.unstyle(verdicts.describe(report)))

    def main(self) -> None:
        """Replay, with the options and the exit status of `otr replay`."""

        @click.command(help=f"Replay the run of {self._run.name} that this file holds.")
        @replaying.replay_options
        def command(**given: Any) -> None:
            with terminal.reporting_errors():
                replaying.replay_and_exit(self._checked_run(), given, self._file.parent)

        command()

    def _checked_run(self) -> Any:
        if self._run.entry is None or not self._run.entry.command:
            raise OtrError(f"{self._file} does not say how the run starts. Add run.starts(command=[...]).")
        return self._run


def _explain(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """A mistake in the script is bad input. Python's own status for it, 1, would read as a divergence."""
    if isinstance(error, OtrError):
        terminal.say(str(error))
    else:
        sys.__excepthook__(kind, error, traceback)
    sys.exit(2)
