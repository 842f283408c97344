"""The messages about standard input."""

import re

from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.handlers import calls
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.model.call import Call
from otel_agent_replay.redact import placeholders, secrets

_TYPED_PASSWORD = "TYPED_PASSWORD"
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[\d;]*[~A-Z]")
_ERASED = re.compile(r"[^\b\x7f]?[\b\x7f]")


@handles("input")
async def read_input(session: Session, message: Message, data: bytes) -> Message:
    """Record or replay the piece as a step of its own. One that starts with a `secret` gets a placeholder for it."""
    if secret := message.get("secret"):
        secret = _ESCAPE_SEQUENCE.sub("", secret)
        while _ERASED.search(secret):
            secret = _ERASED.sub("", secret, count=1)
        secrets.learn_variable(_TYPED_PASSWORD, secret)
        message["value"] = placeholders.make(_TYPED_PASSWORD, secret) + message["value"]
    calls.begin(session, message, Call("human", "stdin", {}, listens=True))
    reply = await calls.run_phase(session, message | {"type": "finish"}, b"")
    return reply | {"is_secret": _TYPED_PASSWORD in str(reply.get("value"))}


@handles("next_input")
def peek_input(session: Session, message: Message, data: bytes) -> Message:
    """Reply with the line that is being typed, whose step comes only after its last key."""
    playback, parent = session.agent.playback, session.scope(message).step_index
    unused = (step for step in playback.run.steps if step.index not in playback.engine.matcher.used)
    lines = (step for step in unused if (step.kind, step.name, step.parent) == ("human", "stdin", parent))
    return {"value": next((step.function.output for step in lines), None)}
