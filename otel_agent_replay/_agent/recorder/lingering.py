"""Keeps a run open after its response, while its background tasks are at work."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from otel_agent_replay._agent.background_tasks import BackgroundTasks
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.scope import RunHandle

# Tasks that call no model or tool for this long are taken for daemons, and their run ends without them.
_QUIET_SECONDS = 30.0
_SWEEP_SECONDS = 1.0
_monotonic, _sleep = time.monotonic, time.sleep  # Without our hooks, which are installed later.


@dataclass(slots=True)
class _Lingering:
    end: Callable[[], None]
    active_at: float


class LingeringRuns:
    def __init__(self, is_busy: Callable[[RunHandle], bool]) -> None:
        """`is_busy` says whether a run is waiting for a model or a tool."""
        self._is_busy = is_busy
        self._runs: dict[RunHandle, _Lingering] = {}
        self._lock = threading.RLock()
        self._is_sweeping = False

    def add(self, run: RunHandle, tasks: BackgroundTasks, end: Callable[[], None]) -> None:
        """Call `end` once, when the tasks have ended or gone quiet."""
        with self._lock, scopes.muted():
            self._runs[run] = _Lingering(end, _monotonic())
            if not self._is_sweeping:
                self._is_sweeping = True
                threading.Thread(target=self._sweep, name="otr-lingering", daemon=True).start()
        tasks.when_done(lambda: self._end(run))

    def touch(self, run: RunHandle) -> None:
        if lingering := self._runs.get(run):
            lingering.active_at = _monotonic()

    def end_all(self) -> None:
        for run in list(self._runs):
            self._end(run)

    def _end(self, run: RunHandle) -> None:
        if lingering := self._runs.pop(run, None):
            with scopes.muted():
                lingering.end()

    def _sweep(self) -> None:
        with scopes.muted():
            while self._is_sweeping:
                _sleep(_SWEEP_SECONDS)
                for run, lingering in list(self._runs.items()):
                    if _monotonic() - lingering.active_at > _QUIET_SECONDS and not self._is_busy(run):
                        self._end(run)
                with self._lock:
                    if not self._runs:
                        self._is_sweeping = False
                        return
