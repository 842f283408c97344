"""A WSGI app whose requests are runs."""

import io
import sys
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.boundary import ActiveCall
from otel_agent_replay._agent.hooks import earlier_runs
from otel_agent_replay._agent.hooks.http import read_ahead
from otel_agent_replay._agent.hooks.services import requests
from otel_agent_replay._agent.hooks.services.requests import InboundRequest, Response
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.buffer import BLOCK_BYTES, Buffer
from otel_agent_replay.model.call import BODY_LIMIT

_UNPREFIXED = ("CONTENT_TYPE", "CONTENT_LENGTH")


class _ChunkReader(io.RawIOBase):
    """A request body as a file: the part that was read ahead, and then the rest."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._unread = chunks, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or next(self._chunks, b"")
        data, self._unread = unread[: len(buffer)], unread[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)


def _read_body(environ: dict[str, Any]) -> bytes | Buffer:
    length = environ.get("CONTENT_LENGTH") or ""
    if not length.isdigit() and not environ.get("wsgi.input_terminated"):
        return b""
    body, chunks = read_ahead.read(_blocks(environ["wsgi.input"], int(length) if length.isdigit() else sys.maxsize))
    is_small = isinstance(body, bytes) and len(body) <= BODY_LIMIT
    environ["wsgi.input"] = io.BytesIO(bytes(body)) if is_small else io.BufferedReader(_ChunkReader(chunks))
    return body


def _blocks(stream: Any, length: int) -> Iterator[bytes]:
    while length > 0 and (block := stream.read(min(length, BLOCK_BYTES))):
        length -= len(block)
        yield block


def _request_from_environ(environ: dict[str, Any]) -> InboundRequest:
    names = [key for key, value in environ.items() if key.startswith("HTTP_") or (key in _UNPREFIXED and value)]
    port = str(environ.get("SERVER_PORT", ""))
    return InboundRequest(
        method=environ["REQUEST_METHOD"],
        scheme=environ["wsgi.url_scheme"],
        port=int(port) if port.isdigit() else None,
        root_path=environ.get("SCRIPT_NAME", ""),
        path=quote(environ.get("PATH_INFO", ""), encoding="latin-1"),
        query=environ.get("QUERY_STRING", ""),
        headers=[(key.removeprefix("HTTP_").replace("_", "-").lower(), environ[key]) for key in names],
        client=environ.get("REMOTE_ADDR"),
        body=_read_body(environ),
    )


def _environ_from_request(request: InboundRequest, live: dict[str, Any]) -> dict[str, Any]:
    unchanged = {key: value for key, value in live.items() if not key.startswith(("HTTP_", "CONTENT_"))}
    keys = {name.upper().replace("-", "_"): value for name, value in request.headers}
    return {
        **unchanged,
        **{key if key in _UNPREFIXED else f"HTTP_{key}": value for key, value in keys.items()},
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": request.root_path,
        "PATH_INFO": unquote(request.path, encoding="latin-1"),
        "QUERY_STRING": request.query,
        "REMOTE_ADDR": request.client or "",
        "wsgi.url_scheme": request.scheme,
        "wsgi.input": io.BytesIO(bytes(request.body)),
    }


class App:
    def __init__(self, app: Any) -> None:
        self.app = app

    def __getattr__(self, name: str) -> Any:
        return getattr(self.app, name)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Any:
        earlier_runs.serve("request", lambda: earlier_runs.exhaust(self(dict(environ), lambda *_: len)))
        if not requests.is_new_run() or (active_call := requests.begin_run(_request_from_environ(environ))) is None:
            return self.app(environ, start_response)
        if active_call.recorded_call:
            environ = _environ_from_request(InboundRequest.from_call(active_call.recorded_call), environ)
        response = Response()

        def start_and_copy(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            response.start(int(status.split()[0]), headers)
            write = start_response(status, headers, *error)

            def write_and_copy(chunk: bytes) -> None:
                response.add(chunk)
                write(chunk)

            return write_and_copy

        return _Body(active_call, response, _run_in_step(active_call, lambda: self.app(environ, start_and_copy)))


def _run_in_step(active_call: ActiveCall, work: Any) -> Any:
    """Run part of the request's work inside its step. Only an error ends the step."""
    results = []
    active_call.send(lambda: results.append(work()))
    return results[0]


class _Body:
    """A response body. The run continues while the server iterates over it, and ends when the server closes it."""

    def __init__(self, active_call: ActiveCall, response: Response, chunks: Any) -> None:
        self._active_call, self._response, self._chunks = active_call, response, chunks
        self._is_complete = False

    def __iter__(self) -> Iterator[bytes]:
        chunks = _run_in_step(self._active_call, lambda: iter(self._chunks))
        while (chunk := _run_in_step(self._active_call, lambda: next(chunks, None))) is not None:
            self._response.add(chunk)
            if chunk and self._response.is_complete():  # A client that has its answer may stop the server at once.
                with scopes.using(scope := self._active_call.body_scope):
                    boundary.active().expect_result(scope.run, self._response.result)
            yield chunk
        self._is_complete = True

    def close(self) -> None:
        try:
            with scopes.using(self._active_call.body_scope):
                getattr(self._chunks, "close", lambda: None)()
        finally:
            if self._is_complete:
                self._active_call.finish(self._response.result)
            else:
                self._active_call.close()
