"""The messages for small external values."""

from typing import Any

from otel_agent_replay._agent.boundary import Read
from otel_agent_replay._agent.hooks.reads import randomness
from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.model import callers, entropy, values
from otel_agent_replay.model.run import ENTROPY
from otel_agent_replay.model.values import Encoded, EncodedError


def site_of(message: Message) -> str:
    """Return the name under which a message's call site is recorded."""
    site: str = message["site"]
    return callers.foreign_call_site(site, message["line"]) if "line" in message else site


@handles("read")
def read(session: Session, message: Message, data: bytes) -> Message:
    """Take the live outcome of a read. The reply is empty if that stands, and otherwise has the recorded one."""
    is_live = False

    def live_outcome() -> Any:
        nonlocal is_live
        is_live = True
        if "error" in message:
            raise EncodedError(message["error"])
        return Encoded(message["value"])

    is_own = message.get("is_own", False)
    described = Read(message["source"], site_of(message), incidental=not is_own, has_call_site=is_own)
    try:
        reply = {"value": values.encode(session.agent.boundary.read(described, session.scope(message), live_outcome))}
    except EncodedError as error:
        reply = {"error": error.value}
    return {} if is_live else reply


@handles("entropy")
def draw_entropy(session: Session, message: Message, data: bytes) -> Message:
    """Note where entropy is drawn, and none of it. The reply has the bytes to use instead, if there are any."""
    entropy.is_used = True
    is_own, size = message.get("is_own", False), message["size"]
    described = Read(ENTROPY, site_of(message), incidental=not is_own, has_call_site=is_own)
    seed = session.agent.boundary.read(described, session.scope(message), lambda: Encoded(None))
    substitute = randomness.seeded_bytes(values.encode(seed), size)
    if is_own:
        substitute = entropy.take_issued(size) or substitute
        entropy.note(substitute or data)
    return {"data": substitute}
