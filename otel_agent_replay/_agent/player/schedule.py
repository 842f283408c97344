"""Makes threads and asyncio tasks wait for their turns, so that concurrent answers arrive in the recorded order."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from otel_agent_replay._agent.threads import is_waiting, running_task
from otel_agent_replay.engine.turns import TurnOrder
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.run import RETURNED, Delivery, Turn

_POLL_SECONDS = 0.1
_BUSY_POLL_SECONDS = 0.002
# How long an idle process waits for a turn that does not come: for the first such turn, and for later ones.
_FIRST_TIMEOUT_SECONDS = 3.0
_LATER_TIMEOUT_SECONDS = 0.3
# The limit of any wait, even if the process is busy.
_MAX_WAIT_SECONDS = 60.0
# A thread that stays at one instruction for this long is waiting on something that we cannot see.
_MOTIONLESS_SECONDS = 0.25
# How long a uvloop task is given to act on an answer.
_UVLOOP_SETTLE_SECONDS = 0.005
_MAX_LOOP_ROUNDS = 200
_UVLOOP_ROUNDS = 20


class IdleTimer:
    """Measures how long the process has used almost no CPU, to tell a stuck one from one that is slow or starved."""

    cpu_clock = staticmethod(time.process_time)
    _is_paused = False

    def __init__(self) -> None:
        self.reset()

    @classmethod
    @contextmanager
    def paused(cls) -> Iterator[None]:
        """Keep all timers at zero, so that other threads wait for as long as the user is in the debugger."""
        cls._is_paused = True
        try:
            yield
        finally:
            cls._is_paused = False

    def reset(self) -> None:
        self._started = self._idle_since = time.monotonic()
        self._cpu_seconds = self.cpu_clock()

    def ignore_cpu_so_far(self) -> None:
        self._cpu_seconds = self.cpu_clock()

    def exceeds(self, seconds: float) -> bool:
        if self._is_paused:
            self.reset()
        now, cpu_seconds = time.monotonic(), self.cpu_clock()
        if cpu_seconds - self._cpu_seconds > 0.05 * seconds:
            self._idle_since, self._cpu_seconds = now, cpu_seconds
        return now - self._idle_since > seconds or now - self._started > _MAX_WAIT_SECONDS


class Schedule:
    """Releases each answer once it is due and the thread that got the previous one has finished acting on it."""

    def __init__(self, order: list[Turn], on_absent: Callable[[Turn], None]) -> None:
        """`on_absent` is told of each turn that is skipped because it never came."""
        self.turns = TurnOrder(order)
        self._on_absent = on_absent
        self._lock = threading.RLock()
        self._wakers: dict[int, Callable[[], object]] = {}
        # The thread that got the last answer, until it has settled.
        self._busy_thread: int | None = None
        self._idle_timer = IdleTimer()
        self._timeout = _FIRST_TIMEOUT_SECONDS

    def skip(self, turn: Turn) -> None:
        """Let all of a turn's positions pass, so that nothing waits for them."""
        if positions := self.turns.take_all(turn):
            self.mark_passed(*positions)

    def skip_all(self) -> None:
        if self.turns.head < self.turns.end:
            self.mark_passed(*range(self.turns.end))

    def mark_passed(self, *positions: int) -> None:
        with self._lock:
            self.turns.mark_passed(*positions)
            self._idle_timer.reset()
            self._wake_next()

    def settle(self) -> None:
        """Note that this thread has finished acting on its last answer."""
        if self._busy_thread == threading.get_ident():
            self._busy_thread = None
            self._wake_next()

    def _wake_next(self) -> None:
        if wake := self._wakers.get(self.turns.head):
            with suppress(RuntimeError):  # Its event loop has closed.
                wake()

    def wait(self, position: int) -> None:
        woken = threading.Event()
        for seconds in self._pauses(position, woken.set):
            woken.wait(seconds)
            woken.clear()
        self._release(position)

    async def wait_async(self, position: int) -> None:
        if running_task() is None:
            self.wait(position)
            return
        await self.wait_until_due(position)
        self._release(position)

    async def wait_until_due(self, position: int) -> None:
        """Wait for a position's turn, without letting it pass."""
        import asyncio

        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        for seconds in self._pauses(position, lambda: loop.call_soon_threadsafe(woken.set)):
            timer = loop.call_later(seconds, woken.set)
            try:
                await woken.wait()
            finally:
                timer.cancel()
            woken.clear()
        await _let_others_run(loop)

    async def wait_shielded(self, position: int) -> None:
        """Like `wait_async`, but postpone any cancellation until the turn has come.

        This is for a wait that completed in the recording. Its canceller has no real waits now, and may be early.
        """
        import asyncio

        cancellations: list[asyncio.CancelledError] = []
        waiter = None
        while True:  # A loop that is closing cancels a task once more, and anyio does in every round.
            try:
                await (asyncio.shield(waiter) if waiter else self.wait_async(position))
                break
            except asyncio.CancelledError as cancellation:
                cancellations.append(cancellation)
                self._idle_timer.ignore_cpu_so_far()
                if waiter is None or waiter.cancelled():
                    with scopes.muted():
                        waiter = asyncio.create_task(self.wait_async(position))
        for postponed in cancellations:
            task: Any = asyncio.current_task()
            task.uncancel()
            task.cancel(*postponed.args[:1])

    async def deliver(self, step: int, delivery: Delivery) -> None:
        """Delay an answer's arrival at its asyncio task until its turn, even if its connection or thread ends early."""
        if (position := self.turns.take((step, "", delivery))) is None:
            return
        with scopes.muted():
            await self.wait_shielded(position)
        loop = sys.modules["asyncio"].get_running_loop()
        if not hasattr(loop, "_ready"):  # Other threads cannot see that uvloop has gone idle.
            loop.call_later(_UVLOOP_SETTLE_SECONDS, self.settle)

    def deliver_job(self, future: Any, job: Any, last_step: Callable[[], int]) -> Any:
        """Return a future that ends as `future` does, once it is the turn of the job's last step."""
        loop = future.get_loop()
        delayed = loop.create_future()

        def copy_outcome() -> None:
            if delayed.done() or future.cancelled():
                delayed.cancel()
            elif (error := future.exception()) is not None:
                delayed.set_exception(error)
            else:
                delayed.set_result(future.result())

        async def copy_outcome_in_turn() -> None:
            await self.deliver(last_step(), RETURNED)
            copy_outcome()

        def on_end(_: object) -> None:
            if not future.cancelled() and self.turns.remaining((last_step(), "", RETURNED)):
                delayed._otr_waiter = loop.create_task(copy_outcome_in_turn())
            else:
                copy_outcome()

        def on_cancel(_: object) -> None:
            if future.cancel():  # The job may run on, and nothing will take its result.
                job.add_done_callback(lambda _: self.skip((last_step(), "", RETURNED)))

        with scopes.muted():  # The callbacks inherit it.
            future.add_done_callback(on_end)
            delayed.add_done_callback(on_cancel)
        return delayed

    def _release(self, position: int) -> None:
        if position < self.turns.end:
            self._busy_thread = threading.get_ident()
            self.mark_passed(position)

    def _pauses(self, position: int, wake: Callable[[], object]) -> Iterator[float]:
        """Yield how long to pause, again and again, until the answer at this position may be released."""
        self.settle()
        self._wakers[position] = wake
        self._idle_timer.reset()
        try:
            while not self.turns.is_due(position):
                yield _POLL_SECONDS
                self._skip_if_absent(position)
            last_instruction, moved_at = None, 0.0
            while (thread := self._busy_thread) and thread != threading.get_ident() and not is_waiting(thread):
                instruction = _current_instruction(thread)
                if instruction != last_instruction:
                    last_instruction, moved_at = instruction, time.monotonic()
                elif time.monotonic() - moved_at > _MOTIONLESS_SECONDS or self._idle_timer.exceeds(self._timeout):
                    break
                yield _BUSY_POLL_SECONDS
        finally:
            self._wakers.pop(position, None)

    def _skip_if_absent(self, position: int) -> None:
        """Skip the turn that is due if the process has gone idle waiting for it."""
        with self._lock:
            if self.turns.head < position and self._idle_timer.exceeds(self._timeout):
                self._timeout = _LATER_TIMEOUT_SECONDS
                absent = self.turns.due_turn
                self._on_absent(absent)
                self.skip(absent)


def _current_instruction(thread: int) -> tuple[int, int] | None:
    frame = sys._current_frames().get(thread)
    return (id(frame), frame.f_lasti) if frame else None


async def yield_once() -> None:
    """Let other asyncio tasks start, as the real wait would have."""
    if running_task() is not None:
        await sys.modules["asyncio"].sleep(0)


async def wait_until_idle() -> None:
    """Return once the agent has done nothing for a while, and so seems to be waiting for the caller."""
    import asyncio

    idle_timer = IdleTimer()
    while not idle_timer.exceeds(_FIRST_TIMEOUT_SECONDS):
        await asyncio.sleep(_POLL_SECONDS)


async def _let_others_run(loop: Any) -> None:
    """Yield until the event loop has nothing else ready. uvloop does not tell, so it gets a fixed number of rounds."""
    import asyncio

    ready = getattr(loop, "_ready", None)
    for _ in range(_UVLOOP_ROUNDS if ready is None else _MAX_LOOP_ROUNDS):
        if ready is not None and not ready:
            return
        await asyncio.sleep(0)


async def fast_forward_until_cancelled(max_seconds: float) -> None:
    """Move the event loop's clock from timer to timer, so that a timeout fires without the wait.

    Returns only if nothing has cancelled the caller.
    """
    import asyncio

    loop: Any = asyncio.get_running_loop()
    deadline = loop.time() + max_seconds
    await _let_others_run(loop)
    while timers := [timer.when() for timer in getattr(loop, "_scheduled", ()) if not timer.cancelled()]:
        if min(timers) > deadline:
            break
        _advance_clock(loop, min(timers) - loop.time())
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        await _let_others_run(loop)
    # The canceller may be another thread, or a loop whose clock cannot be moved.
    idle_timer = IdleTimer()
    has_real_clock = not hasattr(loop, "_scheduled")
    while not idle_timer.exceeds(_FIRST_TIMEOUT_SECONDS) or (has_real_clock and loop.time() < deadline):
        await asyncio.sleep(0.05)


def _advance_clock(loop: Any, seconds: float) -> None:
    if not hasattr(loop, "_otr_ahead"):
        real_time = loop.time
        loop._otr_ahead = 0.0
        loop.time = lambda: real_time() + loop._otr_ahead
    loop._otr_ahead += max(seconds, 0.0)
