"""The messages of a call, which mirror the methods of `ActiveCall`."""

import asyncio
from typing import Any

from otel_agent_replay._agent.boundary import END
from otel_agent_replay._agent.hooks.http import messages as http
from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model import values
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.run import HTTP_KINDS
from otel_agent_replay.model.values import Encoded, EncodedError


class Cancelled(EncodedError):
    """The agent aborted the call. The recorder knows a cancellation by this name."""


def begin(session: Session, message: Message, call: Call) -> Message:
    call.span_id = message["id"]
    session.calls[message["id"]] = opened = session.agent.open(call, session.tasks(message))
    return {"performs": opened.active.performs}


@handles("request")
def open_request(session: Session, message: Message, data: bytes) -> Message:
    # The agent's clock and random values are recorded, so a header that a library generates is the same in a replay.
    call = http.request(message["method"], message["url"], message["headers"], data, find_generated=False)
    call.missing = call.missing or message.get("missing", "")
    call.reads_ahead = message.get("reads_ahead", False)
    return begin(session, message, call)


@handles("answer")
@handles("next")
@handles("finish")
async def run_phase(session: Session, message: Message, data: bytes) -> Message:
    """Take a phase's outcome from an agent that performs the call, or else reply with the recorded one."""
    call_id, phase = message["id"], message["type"]
    if call_id not in session.calls:
        return {"end": True}
    active = session.calls[call_id].active
    is_http = active.kind in HTTP_KINDS

    async def outcome() -> Any:
        if "error" in message:
            raise (Cancelled if message.get("cancelled") else EncodedError)(message["error"])
        if message.get("end"):
            return END
        if not is_http:
            return Encoded(message.get("value"))
        return data if phase == "next" else http.head(**message["value"])

    method = {"answer": active.answer_async, "next": active.next_async, "finish": active.finish_async}[phase]
    if "ask" in message and (task := asyncio.current_task()):
        session.waiters[call_id] = task
    try:
        value = await method(outcome)
    except (Exception, asyncio.CancelledError) as error:
        session.end_call(call_id)
        return {"error": values.encode(error)}
    finally:
        session.waiters.pop(call_id, None)
    if is_http and phase == "answer" and call_id in session.calls:
        session.calls[call_id].note_answer()
    if value is END or phase == "finish":
        session.end_call(call_id, complete=True)
    if value is END:
        return {"end": True}
    if "ask" not in message:
        return {}
    reply = {"data": value} if is_http and phase == "next" else {"value": values.encode(value)}
    # A response's end has no turn of its own. Later answers would overtake it while the agent asks for it.
    if is_http and getattr(active, "is_at_end", False):
        session.end_call(call_id, complete=True)
        reply["is_last"] = True
    return reply


@handles("close")
async def close(session: Session, message: Message, data: bytes) -> None:
    if waiter := session.waiters.get(message["id"]):
        waiter.cancel()
        await asyncio.wait([waiter])
    session.end_call(message["id"], complete=message.get("complete", False))


@handles("unhooked")
def unhooked(session: Session, message: Message, data: bytes) -> Message:
    scope = session.scope(message)
    try:
        with scopes.using(scopes.MUTED if message.get("is_background") else scope):
            session.agent.boundary.unhooked_call(message["client"], scope)
    except PermissionError as refusal:
        return {"refused": refusal.strerror}
    return {}
