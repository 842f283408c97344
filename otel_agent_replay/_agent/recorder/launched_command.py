"""Finds the command that a launcher starts, for a warning at the end of its recording.

Any of a recording's processes may be the agent, so they share a file. It names the latest command, until a model or
tool call leaves it empty for good.
"""

from contextlib import suppress

from otel_agent_replay._agent import handover
from otel_agent_replay._agent.recorder import faults
from otel_agent_replay._agent.recorder.record_writer import RecordWriter
from otel_agent_replay.engine import launchers
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.text import printable
from otel_agent_replay.spool.writer import SpoolWriter

_FILE = "launched"


class LaunchedCommand:
    def __init__(self, writer: RecordWriter) -> None:
        self._writer, self._file = writer, writer.spool.directory / _FILE
        # A replay does not run a Python that is behind a wrapper, so its calls do not count.
        self._is_settled = handover.received.is_wrapped

    def note(self, call: Call) -> None:
        if self._is_settled or call.is_captured:
            return
        with scopes.muted(), suppress(OSError):
            if launchers.is_agents_work(call.kind, call.body):
                self._write("")
            elif not handover.received.is_command and launchers.may_start_agent(call.kind, call.input):
                is_emptied = self._file.exists() and not self._file.stat().st_size
                self._write("" if is_emptied else printable(self._writer.redact_name(call.name)))

    def _write(self, command: str) -> None:
        self._is_settled = not command
        self._file.touch(mode=0o600)
        self._file.write_text(command, "utf-8", "replace")


def warn(spool: SpoolWriter) -> None:
    with suppress(OSError):
        if command := (spool.directory / _FILE).read_text("utf-8", "replace"):
            faults.warn(f"no replay of this run can pass: {launchers.describe(command)}.")
