"""The messages about the checks of a caller's credentials. Their keys and signatures are described, never stored."""

from base64 import b64decode

from otel_agent_replay._agent.hooks import checks, keys
from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.model import scope as scopes


@handles("signature")
def sign(session: Session, message: Message, data: bytes) -> Message:
    with scopes.using(session.scope(message)):
        return {"data": checks.signed(b64decode(message["digest"]), b64decode(message["secret"]), data)}


@handles("comparison")
def compare(session: Session, message: Message, data: bytes) -> Message:
    with scopes.using(session.scope(message)):
        return {"has_passed": checks.compared(data, b64decode(message["other"]), message["has_passed"])}


@handles("verification")
def verify(session: Session, message: Message, data: bytes) -> Message:
    key = (
        b64decode(message["secret"]) if "secret" in message else keys.der_fingerprint(b64decode(message["public_key"]))
    )
    with scopes.using(session.scope(message)):
        return {"has_passed": checks.verified(key, message["algorithm"], data, message["has_passed"])}
