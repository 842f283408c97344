"""The messages that open the steps of a framework's tools and agents."""

from functools import partial

from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.handlers.calls import begin
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.values import Encoded


@handles("body")
def open_body(session: Session, message: Message, data: bytes) -> Message:
    """The reply says whether a skipped body streamed, which the agent cannot tell without running it."""
    fields = {name: message[name] for name in ("attributes", "rerun") if name in message}
    call = Call(message["kind"], message["name"], Encoded(message.get("input")), **fields)
    # With no fingerprint of its own, a tool counts as changed whenever the project has.
    call.code = () if message["kind"] == "tool" else None
    reply = begin(session, message, call)
    body = session.calls[message["id"]].body.scope
    if message["kind"] == "agent":
        _end_with_caller(session, message)
    if conversation := message.get("conversation_id"):
        body.correlation = {"conversation_id": conversation} | body.correlation
    # A stub's answer, or one from another instrumentation's trace, has no step of its own.
    if reply["performs"] or body.step_index == session.scope(message).step_index:
        return reply
    step = session.agent.recorded_steps[body.step_index]
    return reply | {"streams": bool(step.function.items) or step.unfinished == "reading"}


def _end_with_caller(session: Session, message: Message) -> None:
    """An agent whose stream is left unread never ends by itself."""
    at_end, end = session.tasks(message).at_end, partial(session.end_call, message["id"])
    at_end.append(end)
    session.calls[message["id"]].body.at_end.append(lambda: at_end.remove(end) if end in at_end else None)
