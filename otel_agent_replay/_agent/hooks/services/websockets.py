"""A WebSocket connection to an ASGI app. The connection is a run, and each message, in or out, is a step."""

from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakKeyDictionary

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.boundary import ActiveCall, Read
from otel_agent_replay._agent.hooks import calls
from otel_agent_replay._agent.hooks.services.requests import InboundRequest, Response
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.connections import OTHER_CONNECTIONS, WERE_OPEN, WERE_SENT_TO
from otel_agent_replay.model.run import RECEIVE, SEND
from otel_agent_replay.model.scope import RunHandle, Scope

# A connection that has reached no model or tool after this many messages is no longer recorded.
_MAX_MESSAGES_BEFORE_AGENT = 2000
Message = dict[str, Any]

# The runs whose connections are open, and what has been noted of them in each other run.
_open: set[RunHandle] = set()
_noted: WeakKeyDictionary[RunHandle, set[str]] = WeakKeyDictionary()


def note_other_connections(scope: Scope, site: str = WERE_OPEN) -> None:
    """Note once that a run could send to other connections, or did. A replay cannot compare what it sends there."""
    if len(_open) > (scope.run in _open) and site not in (noted := _noted.setdefault(scope.run, set())):
        noted.add(site)
        boundary.active().read(Read(OTHER_CONNECTIONS, site, incidental=True), scope, lambda: True)


def recorded_scope(scope: dict[str, Any], request: InboundRequest) -> dict[str, Any]:
    """Turn the scope of a trigger request, which already has the recorded path and headers, into a connection's."""
    protocols = [name.strip() for name in request.header("sec-websocket-protocol").split(",") if name.strip()]
    connection = {"type": "websocket", "subprotocols": protocols, "extensions": {"websocket.http.response": {}}}
    return {name: value for name, value in scope.items() if name != "method"} | connection


async def serve(active_call: ActiveCall, app: Any, scope: dict[str, Any], receive: Any, send: Any) -> None:
    connection = _Connection(active_call, receive, calls.do_nothing if active_call.recorded_call else send)

    async def perform() -> dict[str, Any]:
        await app(scope, connection.receive, connection.send)
        return {"status": connection.status}

    _open.add(run := active_call.body_scope.run)
    try:
        await active_call.finish_async(perform)
    finally:
        _open.discard(run)


class _Connection:
    def __init__(self, active_call: ActiveCall, receive: Any, send: Any) -> None:
        self._active_call, self._receive, self._send = active_call, receive, send
        self._run = active_call.body_scope.run
        self._message_count = 0
        self.status = 403

    async def receive(self) -> Message:
        message: Message = await self._step(lambda _: Call("human", RECEIVE, {}, listens=True), self._receive)
        if (scope := scopes.current()) and scope.run is self._run:  # Others may have connected during the wait.
            note_other_connections(scope)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "websocket.accept":
            self.status = 101
        self.status = message.get("status", self.status)

        async def perform() -> None:
            await self._send(message)

        await self._step(lambda number: Call("state", SEND, {"value": _comparable(message), "number": number}), perform)

    async def _step(self, describe: Callable[[int], Call], perform: Callable[[], Awaitable[Any]]) -> Any:
        self._message_count += 1
        if self._message_count == _MAX_MESSAGES_BEFORE_AGENT and not self._run.is_agent_run:
            self._run.awaits_tasks = False
            self._active_call.close()
        scope = scopes.current()
        if scope is None or scope.run.is_process:
            return await perform()
        if scope.run is not self._run:
            note_other_connections(scope, WERE_SENT_TO)
            return await perform()
        note_other_connections(scope)
        scope.message_count += 1  # It makes a task's messages diverge if they change places.
        return await calls.dispatch_async(
            lambda: describe(scope.message_count), lambda: calls.call_muted_async(perform)
        )


def _comparable(message: Message) -> Message:
    """Return an outgoing message with its headers, if it has any, compared as a response's are."""
    fields = {name: value for name, value in message.items() if value is not None and name != "headers"}
    if headers := message.get("headers"):
        response = Response()
        response.start(0, [(bytes(name).decode("latin-1"), bytes(value).decode("latin-1")) for name, value in headers])
        fields |= {name: value for name, value in response.result().items() if "headers" in name}
    return fields
