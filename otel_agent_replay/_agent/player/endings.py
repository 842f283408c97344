"""Ends the replay of a run that outlives its response, or whose connection was still open."""

import threading
import time
from collections.abc import Callable
from typing import NoReturn

from otel_agent_replay._agent import background_tasks
from otel_agent_replay._agent.player.playback import Playback
from otel_agent_replay._agent.player.schedule import IdleTimer
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.scope import RunHandle

_POLL_SECONDS = 0.01
# How long the process must be idle before it is ended: with every step matched, and with some still due.
_SETTLED_SECONDS = 0.3
_STUCK_SECONDS = 3.0


def after_background_tasks(playback: Playback, run: RunHandle, end: Callable[[], None]) -> None:
    """Call `end` once the run's tasks have got as far as they did in the recording."""
    if (tasks := background_tasks.of(run)) is None or playback.run.format < 2:
        end()
        return
    tasks.forget_cancelled()
    if not tasks.unfinished():
        end()
        return

    def wait_and_end() -> None:
        while not all(map(playback.was_unfinished, tasks.awaited())):
            time.sleep(_POLL_SECONDS)
        if tasks.unfinished():
            _wait_until_idle(playback)
        for name in (name for name, was_awaited in playback.unfinished_tasks.items() if was_awaited):
            playback.warn(f"the task {name} had not ended when the recording did, and was compared up to there.")
        end()

    _start(wait_and_end)


async def at_last_message(playback: Playback) -> NoReturn:
    """Wait for a message that the recording does not have, and end the replay once the rest of the run has."""
    import asyncio

    def wait_and_stop() -> None:
        _wait_until_idle(playback)
        playback.warn("the connection had not closed when the recording ended, and was replayed to its last message.")
        playback.stop(None)

    _start(wait_and_stop)
    while True:
        await asyncio.Event().wait()


def _wait_until_idle(playback: Playback) -> None:
    due = {step.index for step in playback.run.steps if step.in_run and not step.setup}
    timer, matched, matched_at = IdleTimer(), -1, 0.0
    while True:
        with playback.engine_lock:
            used = playback.engine.matcher.used
            if len(used) != matched:
                matched, due, matched_at = len(used), due.difference(used), time.monotonic()
                timer.reset()
        if timer.exceeds(_STUCK_SECONDS if due else _SETTLED_SECONDS):
            return
        if not due and time.monotonic() - matched_at >= playback.max_settle_seconds:
            return
        time.sleep(5 * _POLL_SECONDS)


def _start(function: Callable[[], None]) -> None:
    def run() -> None:
        with scopes.muted():
            function()

    with scopes.muted():
        threading.Thread(target=run, name="otr-ending", daemon=True).start()
