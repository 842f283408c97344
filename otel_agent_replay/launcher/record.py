"""Starts a command under the recorder, and stays out of its way."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from otel_agent_replay import _startup
from otel_agent_replay.core import home as homes
from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.launcher import commands, signals
from otel_agent_replay.project.settings import Settings
from otel_agent_replay.recorder.recording import Recording
from otel_agent_replay.store import layout


@dataclass(slots=True)
class Recorded:
    status: int  # Negative for a signal.
    trace_id: str
    saw_python: bool
    delivered: bool


def record(
    command: list[str], home: Path, settings: Settings, endpoint: str | None, stdout: IO[Any] | None = None
) -> Recorded:
    if shutil.which(command[0]) is None:
        remedy = f"Run it as `python {command[0]}`." if command[0].endswith(".py") else "Check its spelling and PATH."
        raise OtrError(f"The command {command[0]} was not found, or is not executable. {remedy}")
    commands.refuse_unhookable(command)
    if not homes.bucket_of(home):  # An outage must not keep the agent from starting.
        layout.check_version(home)
    seed = os.environ.get("PYTHONHASHSEED", "")
    seed = seed if seed.isdigit() else str(int.from_bytes(os.urandom(3)) + 1)
    recording = Recording(home, command, settings, endpoint, seed)
    environment = _startup.child_environment(dict(os.environ))
    environment |= {_startup.SPOOL_VARIABLE: str(recording.spool.folder), "PYTHONHASHSEED": seed}
    with signals.passed_on() as pass_on_to:
        try:
            agent = subprocess.Popen(command, env=environment, stdout=stdout, close_fds=False)
        except OSError as error:
            recording.discard()
            raise OtrError(f"Cannot start {command[0]}: {error.strerror}. Check that it is a program.") from None
        pass_on_to(agent)
        recording.settle_in()
        status = agent.wait()
    trace_id = recording.latest_trace_id()
    recording.end(status)
    delivered = not endpoint or recording.await_delivery()
    recording.spool.close()
    return Recorded(status, trace_id or recording.trace_id, trace_id is not None, delivered)
