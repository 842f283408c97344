"""The messages about the requests that an agent serves."""

import asyncio
import contextvars
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.hooks.services import requests
from otel_agent_replay._agent.hooks.services.requests import InboundRequest
from otel_agent_replay.bridge import returned_entropy
from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.handlers.timers import take_turn
from otel_agent_replay.bridge.served_request import ServedRequest
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model import values
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.values import EncodedError

if TYPE_CHECKING:
    from otel_agent_replay._agent.player.playback import Playback

_POLL_SECONDS = 0.005
# A service may go on starting after it has begun to listen. Its next recorded call is waited for this long.
_STARTUP_SECONDS = 1.0
# The player replaces it with a recorded request.
_TRIGGER = InboundRequest("GET", "http", None, "", "/", "", [], None, b"")


class _Feed:
    """Where a replay has got to in the requests that it sends."""

    earlier_runs: Iterator[None] | None = None
    # That of the chosen run.
    playback: "Playback"
    # Holds the scope of the earlier run that is being replayed.
    context = contextvars.Context()


_feed = _Feed()


@handles("inbound")
async def begin_request(session: Session, message: Message, data: bytes) -> None:
    path, _, query = message["target"].partition("?")
    headers = list(zip(map(str.lower, message["headers"][::2]), message["headers"][1::2], strict=True))
    fields = {name: message[name] for name in ("method", "scheme", "port", "client")}
    request = InboundRequest(**fields, root_path="", path=path, query=query, headers=headers, body=data)
    if message.get("is_step"):
        await take_turn(session, message["arrival"], b"")
        stored = _begin_step(session, message, requests.describe(request))
        returned_entropy.record(session.agent, stored.query)
        return
    session.has_served = True
    known = {"span_id": message["id"], "remote_parent": (message["trace_id"], None)}
    if active := requests.begin_run(request, **known, missing=message.get("missing") or session.loss):
        session.calls[message["id"]] = ServedRequest(active)


@handles("next_inbound")
def replay_step(session: Session, message: Message, data: bytes) -> Message:
    """Reply with the next request that a command has served."""
    return _as_sent(_begin_step(session, message, requests.describe(_TRIGGER)))


def _begin_step(session: Session, message: Message, described: Call) -> InboundRequest:
    """Record or replay a request as a command's input, and begin the step whose result is the response."""
    active, scope = session.agent.boundary, session.tasks(message["arrival"]).free_scope()
    arrival = Call("human", "request", {}, listens=True, missing=message.get("missing") or described.missing)
    fields = values.encode(active.open(arrival, scope).finish(lambda: described.input))
    request = InboundRequest.from_call(replace(described, input=fields))
    serving = Call("agent", f"{request.method} {request.path}", {}, span_id=message["id"])
    session.calls[message["id"]] = ServedRequest(active.open(serving, scope))
    return request


@handles("response_head")
def start_response(session: Session, message: Message, data: bytes) -> None:
    if served := _served(session, message):
        lines = (line.partition(":") for line in message["head"].split("\r\n")[1:] if line)
        with scopes.using(served.body.scope):
            served.response.start(message["status"], [(name, value.strip()) for name, _, value in lines])


@handles("response_body")
def add_to_response(session: Session, message: Message, data: bytes) -> None:
    if served := _served(session, message):
        served.response.add(data)


@handles("response_end")
def end_response(session: Session, message: Message, data: bytes) -> None:
    if served := _served(session, message):
        served.respond(EncodedError(message["error"]) if "error" in message else None)
        session.at_end[message["id"]] = served.close


@handles("lingering")
def linger(session: Session, message: Message, data: bytes) -> None:
    if served := _served(session, message):
        served.linger()


@handles("served")
def end_request(session: Session, message: Message, data: bytes) -> None:
    session.at_end.pop(message["id"], None)
    if served := session.calls.pop(message["id"], None):
        served.close(complete=True)


@handles("listening")
def listening(session: Session, message: Message, data: bytes) -> Message:
    entry = session.agent.playback.run.entry
    if entry is None or entry.kind != "request":
        return {"is_service": False}
    return {"is_service": True, "recorded_port": entry.input["port"]}


@handles("next_request")
async def next_request(session: Session, message: Message, data: bytes) -> Message:
    """Begin the next run once the last has ended, and reply with its request as a client would send it."""
    agent = session.agent
    if _feed.earlier_runs is None:
        await _await_startup(session)
        _feed.earlier_runs, _feed.playback = agent.boundary.earlier_runs("request"), agent.playback
    while agent.boundary.is_earlier_run_open():
        await asyncio.sleep(_POLL_SECONDS)
    is_earlier = _feed.context.run(next, _feed.earlier_runs, False) is None
    agent.boundary = boundary.active()
    agent.playback = getattr(agent.boundary, "playback", _feed.playback)
    active = _feed.context.run(requests.begin_run, _TRIGGER)
    assert active is not None
    request = InboundRequest.from_call(active.recorded_call) if active.recorded_call else _TRIGGER
    session.calls[message["id"]] = ServedRequest(active)
    return _as_sent(request) | {"is_earlier": is_earlier}


async def _await_startup(session: Session) -> None:
    playback = session.agent.playback
    due = {step.index for step in playback.run.steps if not (step.in_run or step.is_earlier)}
    deadline = time.monotonic() + _STARTUP_SECONDS
    while time.monotonic() < deadline:
        if matched := due.intersection(playback.engine.matcher.used):
            due, deadline = due - matched, time.monotonic() + _STARTUP_SECONDS
        if not (due or session.calls):
            return
        await asyncio.sleep(_POLL_SECONDS)


def _as_sent(request: InboundRequest) -> Message:
    # A server that is asked to let its client continue does not serve the request as it does the others.
    headers = [f"{name}: {value}" for name, value in request.headers if name != "expect"]
    target = f"{request.path}?{request.query}" if request.query else request.path
    version = "1.1" if request.header("host") else "1.0"
    head = "\r\n".join([f"{request.method} {target} HTTP/{version}", *headers, "", ""])
    data = head.encode("latin-1", "replace") + bytes(request.body)
    return {"scheme": request.scheme, "client": request.client, "port": request.port, "data": data}


def _served(session: Session, message: Message) -> ServedRequest | None:
    call = session.calls.get(message["id"])
    return call if isinstance(call, ServedRequest) else None
