"""OTLP over HTTP."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import uvicorn
from google.rpc.status_pb2 import Status
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from otel_agent_replay.receiver import encodings
from otel_agent_replay.receiver.intake import SERVICES, Intake, Service
from otel_agent_replay.receiver.refusals import Malformed, Refusal, Unsupported

_ENCODINGS = {encoding.media_type: encoding for encoding in (encodings.PROTOBUF, encodings.JSON)}


@contextmanager
def serving(intake: Intake, listener: socket.socket, drain_seconds: int) -> Iterator[None]:
    routes = [Route(service.http_path, partial(_export, intake, service), methods=["POST"]) for service in SERVICES]
    config = uvicorn.Config(
        Starlette(routes=[*routes, Route("/healthz", PlainTextResponse("ok\n"), methods=["GET"])]),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=drain_seconds,
    )
    server = uvicorn.Server(config)
    # The socket already listens, so a request that comes before the thread is ready only waits for it.
    thread = threading.Thread(target=server.run, args=([listener],), name="otr-http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


async def _export(intake: Intake, service: Service, request: Request) -> Response:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    encoding = _ENCODINGS.get(media_type, encodings.PROTOBUF)
    compression = request.headers.get("content-encoding", "").strip().lower()
    try:
        intake.authenticate(request.headers.get("authorization", ""))
        if media_type not in _ENCODINGS:
            raise Unsupported(f"The content type must be {' or '.join(_ENCODINGS)}.")
        body = await run_in_threadpool(encodings.decompress, await _body(request), compression)
        return Response(await run_in_threadpool(intake.export, service, body, encoding), media_type=media_type)
    except Refusal as refusal:
        status = Status(code=refusal.grpc_status.value[0], message=str(refusal))
        return Response(encoding.write(status), refusal.http_status, media_type=encoding.media_type)


async def _body(request: Request) -> bytes:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            encodings.check_size(len(body))
    except ClientDisconnect:
        raise Malformed("The body was cut short.") from None
    return bytes(body)
