"""The messages for small external values."""

from typing import Any

from otel_agent_replay._agent.boundary import Read
from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.model import values
from otel_agent_replay.model.values import Encoded, EncodedError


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
    described = Read(message["source"], message["site"], incidental=not is_own, has_call_site=is_own)
    try:
        reply = {"value": values.encode(session.agent.boundary.read(described, session.scope(message), live_outcome))}
    except EncodedError as error:
        reply = {"error": error.value}
    return {} if is_live else reply
