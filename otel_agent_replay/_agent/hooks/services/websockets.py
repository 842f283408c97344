"""A WebSocket connection to an ASGI app. The connection is a run, and each message, in or out, is a step."""

from collections.abc import Awaitable, Callable
from typing import Any

from otel_agent_replay._agent.boundary import ActiveCall
from otel_agent_replay._agent.hooks import calls
from otel_agent_replay._agent.hooks.services.requests import InboundRequest, Response
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.run import RECEIVE, SEND

# A connection that has reached no model or tool after this many messages is no longer recorded.
_MAX_MESSAGES_BEFORE_AGENT = 2000
Message = dict[str, Any]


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

    await active_call.finish_async(perform)


class _Connection:
    def __init__(self, active_call: ActiveCall, receive: Any, send: Any) -> None:
        self._active_call, self._receive, self._send = active_call, receive, send
        self._run = active_call.body_scope.run
        self._message_count = 0
        self.status = 403

    async def receive(self) -> Message:
        message: Message = await self._step(lambda _: Call("human", RECEIVE, {}, listens=True), self._receive)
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
        # Another run may send on this connection, as a broadcast does. A replay of either run lacks the other.
        if scope is None or scope.run is not self._run:
            return await perform()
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
