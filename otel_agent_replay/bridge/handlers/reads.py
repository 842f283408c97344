"""The messages for small external values."""

from functools import partial
from typing import Any

from otel_agent_replay._agent.boundary import Read
from otel_agent_replay._agent.hooks.reads import randomness
from otel_agent_replay.bridge import returned_entropy
from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.model import callers, entropy, values
from otel_agent_replay.model.run import ENTROPY
from otel_agent_replay.model.values import Encoded


def site_of(message: Message) -> str:
    """Return the name under which a message's call site is recorded."""
    site: str = message["site"]
    return callers.foreign_call_site(site, message["line"]) if "line" in message else site


def described(source: str, place: Message) -> Read:
    is_own = place.get("is_own", False)
    return Read(source, site_of(place), incidental=not is_own, has_call_site=is_own)


@handles("reads")
def record_reads(session: Session, message: Message, data: bytes) -> None:
    """Take the values of many reads in a recording, grouped by their source and place."""
    for group in message["groups"]:
        read, scope = described(group["source"], group), session.scope(group)
        for value in group["values"]:
            session.agent.boundary.read(read, scope, partial(_as_live, value))


def _as_live(value: Any) -> Any:
    return Encoded(value) if isinstance(value, dict | list) else value


@handles("read")
def read_value(session: Session, message: Message, data: bytes) -> Message:
    """Take the live value of a read. The reply is empty if that stands, and otherwise has the recorded one."""
    is_live = False

    def live_value() -> Any:
        nonlocal is_live
        is_live = True
        return _as_live(message["value"])

    value = session.agent.boundary.read(described(message["source"], message), session.scope(message), live_value)
    return {} if is_live else {"value": values.encode(value)}


@handles("entropy")
def draw_entropy(session: Session, message: Message, data: bytes) -> Message:
    """Note where entropy is drawn, and none of it. The reply has the bytes to use instead, if there are any."""
    entropy.is_used = True
    size, read = message["size"], described(ENTROPY, message)
    seed = session.agent.boundary.read(read, session.scope(message), lambda: None)
    substitute = returned_entropy.draw(session.agent, read.site, size, data) or randomness.seeded_bytes(
        values.encode(seed), size
    )
    if message.get("is_own"):
        substitute = entropy.take_issued(size) or substitute
        entropy.note(substitute or data)
    return {"data": substitute}
