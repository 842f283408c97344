"""The messages about timers and other events that have a turn without being a call's answer. Each counts as a sleep."""

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from otel_agent_replay.bridge.agent import giving
from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.handlers.reads import described
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.engine.decisions import Origin
from otel_agent_replay.model import values
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.model.run import Turn
from otel_agent_replay.model.values import Encoded

if TYPE_CHECKING:
    from otel_agent_replay._agent.player.playback import Playback


@handles("timer")
def start_timer(session: Session, message: Message, data: bytes) -> Message:
    """Reply with the wait's recorded name, and with whether it is `scheduled`, `held` back or `live`."""
    scope = session.scope(message)
    live = Encoded([message["name"], message["ms"]])
    name, recorded_ms = values.encode(session.agent.boundary.read(described("timer", message), scope, lambda: live))
    if name == message["name"] or _is_live(session):
        return {"name": name, "mode": "live"}
    playback = session.agent.playback
    fired = _recorded_events(playback).get((scope.step_index, name))
    if not fired and playback.engine.is_outside_run(Origin(scope.step_index, scope.task, scope.run.is_process)):
        return {"name": name, "mode": "live"}  # A service's start-up is recorded only up to its first request.
    # The recording does not say what a shorter timeout would have cut off, or a longer one have let through.
    is_unknown = message["ms"] > recorded_ms and _has_cancelled_step(playback) if fired else message["ms"] < recorded_ms
    if not (is_unknown and playback.has_code_changed()):
        return {"name": name, "mode": "scheduled" if fired else "held"}
    if fired:
        playback.schedule.skip(fired[1])
    return {"name": name, "mode": "live"}


@handles("has_turn")
def has_turn(session: Session, message: Message, data: bytes) -> Message:
    key = session.scope(message).step_index, message["name"]
    return {"has_turn": key in _recorded_events(session.agent.playback), "is_live": _is_live(session)}


@handles("await_turn")
async def await_turn(session: Session, message: Message, data: bytes) -> Message:
    """Reply once an event is due. Later answers wait until the agent has taken its turn."""
    playback = session.agent.playback
    rank, turn = _recorded_events(playback).get((session.scope(message).step_index, message["name"]), (0, None))
    if turn is not None and (position := playback.schedule.turns.peek(turn)) is not None:
        await playback.schedule.wait_until_due(position)
    return {"rank": rank, "is_live": _is_live(session)}


@handles("take_turn")
async def take_turn(session: Session, message: Message, data: bytes) -> None:
    # An order is enforced only between tasks, and any event may race with any other.
    scope = session.scope(message)
    own_task = replace(scope, task=f"{scope.task}/{message['name']}".lstrip("/"))
    await session.agent.boundary.sleep_async(message["name"], message["ms"] / 1000, own_task, giving(None))


@handles("settle")
async def settle(session: Session, message: Message, data: bytes) -> None:
    """Reply after all the answers that can be given now."""
    await session.agent.playback.schedule.wait_until_due(0)


def _is_live(session: Session) -> bool:
    return session.agent.is_rebuilt or session.agent.playback.engine.on_miss.has_left_recording


def _has_cancelled_step(playback: "Playback") -> bool:
    return any(step.outcome == "cancelled" for step in playback.run.steps)


@lru_cache(maxsize=1)
def _recorded_events(playback: "Playback") -> dict[tuple[int, str], tuple[int, Turn]]:
    """Return each event's rank in time and its turn, by its step and name."""
    sleeps = (reads for reads in playback.run.reads if reads.source == NoteSource.SLEEP)
    return {(reads.step, reads.site): (rank, (reads.step, reads.task, reads.site)) for rank, reads in enumerate(sleeps)}
