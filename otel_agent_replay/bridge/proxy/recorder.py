"""Records the proxy's traffic, once it is known that the command is the agent and not a wrapper around one.

The evidence is who calls a model. Until then the traffic is kept in memory, with its times.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import psutil

from otel_agent_replay import providers
from otel_agent_replay._agent.boundary import END
from otel_agent_replay._agent.hooks.http import messages
from otel_agent_replay._agent.recorder import faults
from otel_agent_replay._agent.recorder.recorder import Recorder
from otel_agent_replay.bridge.agent import Agent, OpenCall, Runtime
from otel_agent_replay.bridge.proxy.server import Request
from otel_agent_replay.model.call import BODY_LIMIT
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.providers import wire
from otel_agent_replay.spool import takeover
from otel_agent_replay.spool.writer import SpoolWriter

Action = Callable[[Agent, Recorder], object]

_MAX_BACKLOG_BYTES = 128 * 2**20
# Roughly what an action costs besides its content.
_ACTION_BYTES = 1024


class ProxyRecorder:
    def __init__(self, spool: SpoolWriter, runner_pid: int, describe: Callable[[], Runtime]) -> None:
        self._spool, self._runner_pid, self._describe = spool, runner_pid, describe
        self._active: tuple[Agent, Recorder] | None = None
        self._backlog: list[tuple[int, Action]] = []
        self._backlog_bytes = 0
        # Traffic is only passed on: the agent is a hooked process, or the recording is over.
        self.is_off = False

    @property
    def has_begun(self) -> bool:
        return self._active is not None

    def report_fault(self, error: Exception) -> None:
        faults.report(error)
        self._spool.mark_gap()

    def begin(self, request: Request, pid: int) -> "Exchange":
        if not (self.has_begun or self.is_off) and _asks_model(request):
            # A gateway that the wrapper has started asks on behalf of a hooked process, which is waiting for it.
            self.is_off = not self._is_command(pid) and takeover.is_model_call_open(self._spool.directory)
            if not self.is_off:
                self._take_over()
        exchange = Exchange(self)
        self.do(lambda agent, _: exchange.start(agent.open(request.as_call())), len(request.body))
        return exchange

    def miss(self, traffic: str, *, is_urgent: bool = False) -> None:
        """Note traffic that is not recorded. Unless it `is_urgent`, that of a wrapper is not worth a warning."""
        warning = f"the proxy cannot record {traffic}, so a replay of this run will not pass."
        if is_urgent:
            faults.warn(f"{traffic} has failed. Its next connections are passed on, and are not recorded.")
        self.do(lambda _, recorder: recorder.writer.note(recorder.process, NoteSource.UNHOOKED, traffic, None))
        self.do(lambda *_: faults.warn(warning))

    def conclude(self) -> None:
        """Decide for a command that has ended with no model call here: it is the agent if no hook has seen a call."""
        if self._backlog_bytes and not (self.has_begun or self.is_off or takeover.has_steps(self._spool.directory)):
            self._take_over()

    def do(self, action: Action, size: int = 0) -> None:
        """Perform an action on the recording, now or once it begins. Its failure never reaches the agent."""
        if self.is_off:
            return
        if self._active:
            try:
                action(*self._active)
            except Exception as error:
                self.report_fault(error)
            return
        self._backlog_bytes += size + _ACTION_BYTES
        if self._backlog_bytes <= _MAX_BACKLOG_BYTES:
            self._backlog.append((time.time_ns(), action))

    def _is_command(self, pid: int) -> bool:
        with suppress(psutil.Error):
            return psutil.Process(pid).ppid() == self._runner_pid
        return False

    def _take_over(self) -> None:
        try:
            runtime = self._describe()
            takeover.mark(self._spool.directory, self._runner_pid, self._spool.about["run"])
            recorder = Recorder(self._spool, is_child=False, on_exit=None, runtime=(runtime.name, runtime.packages))
            recorder.writer.pid = self._runner_pid
            self._active = Agent(recorder, recorder.process, recorder.root, runtime), recorder
        except Exception as error:
            self.is_off = True
            return self.report_fault(error)
        for moment, action in self._backlog:
            recorder.writer.clock = moment.__int__
            self.do(action)
        recorder.writer.clock, self._backlog = time.time_ns, []
        if self._backlog_bytes > _MAX_BACKLOG_BYTES:
            cause = f"over {_MAX_BACKLOG_BYTES // 2**20} MiB came through the proxy before the first model call"
            recorder.writer.mark_incomplete(recorder.process.run.id, cause)
        return None


class Exchange:
    """Records one request's response. With no recorder, it does nothing."""

    def __init__(self, recorder: ProxyRecorder | None) -> None:
        self._recorder = recorder
        self._call: OpenCall | None = None
        self._is_answered = False
        self._size = 0

    def start(self, call: OpenCall) -> None:
        self._call = call

    def answer(self, head: dict[str, Any]) -> None:
        self._is_answered = True
        self._do(lambda call: call.active.answer(lambda: messages.head(**head)))

    def add(self, chunk: bytes) -> None:
        if self._size <= BODY_LIMIT:  # The chunk that passes the limit makes the recorder drop them all.
            self._size += len(chunk)
            self._do(lambda call: call.active.next(lambda: chunk), len(chunk))

    def end(self) -> None:
        self._do(lambda call: call.active.next(lambda: END))
        self.abandon()

    def abandon(self) -> None:
        self._do(OpenCall.close)

    def fail(self, error: Exception) -> None:
        def raise_error() -> NoReturn:
            raise ConnectionError(str(error) or type(error).__name__)

        def record(call: OpenCall) -> None:
            with suppress(ConnectionError):
                (call.active.next if self._is_answered else call.active.answer)(raise_error)

        self._do(record)
        self.abandon()

    def _do(self, action: Callable[[OpenCall], object], size: int = 0) -> None:
        if self._recorder:
            self._recorder.do(lambda *_: self._call and action(self._call), size)


def _asks_model(request: Request) -> bool:
    """An API that is not known counts if the request names a model."""
    is_known = providers.identify(request.method, request.url) is not None
    return is_known or (request.method == "POST" and wire.names_model(request.body))
