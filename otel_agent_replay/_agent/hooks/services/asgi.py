"""An ASGI app whose requests are runs."""

import asyncio
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

from otel_agent_replay._agent.hooks import earlier_runs
from otel_agent_replay._agent.hooks.calls import do_nothing
from otel_agent_replay._agent.hooks.http.read_ahead import ReadAhead
from otel_agent_replay._agent.hooks.services import requests, websockets
from otel_agent_replay._agent.hooks.services.requests import InboundRequest, Response
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.buffer import Buffer
from otel_agent_replay.model.run import WEBSOCKET


def _decode_headers(headers: Any) -> list[tuple[str, str]]:
    return [(bytes(name).decode("latin-1").lower(), bytes(value).decode("latin-1")) for name, value in headers]


async def _read_body(receive: Any) -> tuple[bytes | Buffer, Iterator[dict[str, Any]]]:
    """Read the body up to just past the size limit. Return it, and its messages for the app to receive."""
    body, messages = ReadAhead(), list[dict[str, Any]]()
    while not messages or (messages[-1].get("more_body") and not body.is_full):
        message = await receive()
        body.add(bytes(message.get("body", b"")))
        messages.append(message | {"body": b""} if "body" in message else message)
    pairs = zip(messages, body.chunks(), strict=True)
    return body.content, (message | {"body": chunk} if chunk else message for message, chunk in pairs)


def _request_from_scope(scope: dict[str, Any], body: bytes | Buffer) -> InboundRequest:
    return InboundRequest(
        method=scope.get("method", WEBSOCKET),
        scheme=scope.get("scheme", "http"),
        port=(scope.get("server") or (None, None))[1],
        root_path=scope.get("root_path", ""),
        path=(scope.get("raw_path") or quote(scope["path"]).encode()).decode("latin-1"),
        query=scope.get("query_string", b"").decode("latin-1"),
        headers=_decode_headers(scope["headers"]),
        client=(scope.get("client") or (None,))[0],
        body=body,
    )


def _scope_from_request(request: InboundRequest) -> dict[str, Any]:
    return {
        "method": request.method,
        "scheme": request.scheme,
        "root_path": request.root_path,
        "path": unquote(request.path),
        "raw_path": request.path.encode("latin-1"),
        "query_string": request.query.encode("latin-1"),
        "headers": [(name.encode("latin-1"), value.encode("latin-1")) for name, value in request.headers],
        "client": (request.client, 0) if request.client else None,
    }


def _copy_of(scope: dict[str, Any]) -> dict[str, Any]:
    return {name: value.copy() if isinstance(value, dict) else value for name, value in scope.items()}


async def _empty_body() -> dict[str, Any]:
    return {"type": "http.request"}


class App:
    def __init__(self, app: Any) -> None:
        self.app = app

    def __getattr__(self, name: str) -> Any:
        return getattr(self.app, name)

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] not in ("http", "websocket") or not requests.is_new_run():
            await self.app(scope, receive, send)
            return
        await earlier_runs.serve_async("request", lambda: self(_copy_of(scope), _empty_body, do_nothing))
        body, unread = await _read_body(receive) if scope["type"] == "http" else (b"", iter(()))
        response = Response()
        active_call = requests.begin_run(_request_from_scope(scope, body))
        if active_call and active_call.recorded_call:
            request = InboundRequest.from_call(active_call.recorded_call)
            scope, unread = scope | _scope_from_request(request), iter([{"type": "http.request", "body": request.body}])
            receive = asyncio.Event().wait  # The recorded client never disconnects.
            if request.method == WEBSOCKET:
                scope = websockets.recorded_scope(scope, request)
        if active_call and scope["type"] == "websocket":
            await websockets.serve(active_call, self.app, scope, receive, send)
            return

        async def receive_again() -> Any:
            return next(unread, None) or await receive()

        async def send_and_copy(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                response.start(int(message["status"]), _decode_headers(message.get("headers", ())))
            response.add(message.get("body", b""))
            await send(message)

        async def serve() -> dict[str, Any]:
            if own_scope := scopes.current():
                websockets.note_other_connections(own_scope)
            await self.app(scope, receive_again, send_and_copy)
            return response.result()

        await (serve() if active_call is None else active_call.finish_async(serve))
