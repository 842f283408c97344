"""Runs a command under the recorder, passing its streams and signals through."""

import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from otel_agent_replay._agent import startup
from otel_agent_replay._agent.recorder import faults
from otel_agent_replay._agent.recorder.recording import Recording, UnwritableStore
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.project import store_location
from otel_agent_replay.project.settings import Settings
from otel_agent_replay.runner import commands, unhooked_pythons
from otel_agent_replay.store import layout

if TYPE_CHECKING:
    from otel_agent_replay.runner.proxy import Proxy

_ALWAYS_NODE = ("node", "nodejs", "tsx")
_FORWARDED_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


@dataclass(slots=True)
class RecordResult:
    status: int  # Negative for a signal.
    trace_id: str | None = None  # None if the store could not be written.
    is_captured: bool = False  # Whether any process loaded the hooks, or anything came through the proxy.
    delivered: bool = True
    delivery_failure: str = ""


def record(
    command: list[str], store_path: Path, settings: Settings, endpoint: str | None, stdout: IO[Any] | None = None
) -> RecordResult:
    if shutil.which(command[0]) is None:
        remedy = f"Run it as `python {command[0]}`." if command[0].endswith(".py") else "Check its spelling and PATH."
        raise OtrError(f"The command {command[0]} was not found, or is not executable. {remedy}")
    commands.refuse_unhookable(command)
    # Neither a bucket's outage nor an unreadable directory may keep the agent from starting.
    if not store_location.bucket_of(store_path) and os.access(store_path / layout.FORMAT_FILE, os.R_OK):
        layout.check_version(store_path)
    seed = os.environ.get("PYTHONHASHSEED", "")
    seed = seed if seed.isdigit() else str(int.from_bytes(os.urandom(3)) + 1)
    try:
        recording = Recording(store_path, command, settings, endpoint, seed)
    except UnwritableStore as error:
        faults.warn(f"this run is not recorded. {error}")
        return RecordResult(_run(command, dict(os.environ), stdout, nullcontext))
    environment = startup.child_environment(dict(os.environ))
    environment |= {startup.SPOOL_VARIABLE: str(recording.spool.directory), "PYTHONHASHSEED": seed}

    @contextmanager
    def while_running(pid: int) -> Iterator[None]:
        with unhooked_pythons.watching(pid):
            recording.finish_startup()
            yield

    try:
        with _bridge_if_needed(command, recording, environment) as (environment, relay):
            status = _run(command, environment, stdout or relay, while_running)
    except OtrError:
        recording.discard()
        raise
    trace_id = recording.latest_trace_id()
    if trace_id is None:
        recording.mark_incomplete("no process loaded the hooks, and nothing came through the proxy")
    recording.end(status)
    is_lost = trace_id is None and recording.spool.has_gap()
    delivered = recording.await_delivery()
    failure = recording.delivery_failure()
    recording.spool.close()
    if is_lost:
        return RecordResult(status)
    return RecordResult(status, trace_id or recording.trace_id, trace_id is not None, delivered, failure)


@contextmanager
def _bridge_if_needed(
    command: list[str], recording: Recording, environment: dict[str, str]
) -> Iterator[tuple[dict[str, str], int | None]]:
    """Yield the command's environment, and its stdout if that is not ours."""
    if commands.is_python(command[0], Path.cwd()):
        yield environment, None
        return
    from otel_agent_replay.runner import bridge

    proxy = None if os.path.basename(command[0]) in _ALWAYS_NODE else _start_proxy(command, recording)
    with closing(proxy) if proxy else nullcontext(), bridge.recording_into(recording, environment, proxy) as variables:
        yield variables, proxy.output.descriptor if proxy else None


def _start_proxy(command: list[str], recording: Recording) -> "Proxy | None":
    from otel_agent_replay.runner.proxy import Proxy

    try:
        return Proxy(command, recording)
    except OSError as error:
        faults.warn(f"the proxy cannot start, so only Python and Node are recorded: {error.strerror}.")
        return None


def _run(
    command: list[str],
    environment: dict[str, str],
    stdout: IO[Any] | int | None,
    while_running: Callable[[int], AbstractContextManager[object]],
) -> int:
    """Run the agent, and forward our signals to it. Those that come before it has started are queued."""
    pending: list[int] = []
    previous_handlers = {number: signal.getsignal(number) for number in _FORWARDED_SIGNALS}
    for number, handler in previous_handlers.items():
        if handler is not signal.SIG_IGN:  # The agent inherits an ignored signal, as under nohup, but no handler.
            signal.signal(number, lambda number, _: pending.append(number))
    try:
        try:
            agent = subprocess.Popen(command, env=environment, stdout=stdout, close_fds=False)
        except OSError as error:
            raise OtrError(f"Cannot start {command[0]}: {error.strerror}. Check that it is a program.") from None
        for number in _FORWARDED_SIGNALS:
            signal.signal(number, lambda number, _: _forward(agent, number))
        for pending_number in pending:
            agent.send_signal(pending_number)
        with while_running(agent.pid):
            return agent.wait()
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _forward(agent: "subprocess.Popen[bytes]", number: int) -> None:
    # A terminal has sent Ctrl-C to the agent already, and a second one would cut its clean-up short.
    if number not in (signal.SIGINT, signal.SIGQUIT) or not _is_in_foreground():
        agent.send_signal(number)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
