"""The route by which `--store https://…` reads the store."""

import json

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.service.remote_client import LENGTH_HEADER, PATH, VERSION, VERSION_HEADER
from otel_agent_replay.web.rendering import explorer_of

__all__ = ["PATH"]

_USES = ("show", "diff", "export", "script", "replay", "fork", "tail", "check")


def read_store(request: Request) -> Response:
    try:
        return _response(_answer(request))
    except OtrError as error:
        return refusal(error)


def refusal(error: HTTPException | OtrError) -> Response:
    status, message = (error.status_code, error.detail) if isinstance(error, HTTPException) else (400, str(error))
    return _response(message.encode(errors="backslashreplace"), status)


def _answer(request: Request) -> bytes:
    if request.headers.get(VERSION_HEADER) != VERSION:
        raise OtrError(f"This address is for `otr --store` of version {VERSION}.")
    try:
        body = json.loads(request.state.body)
    except (ValueError, RecursionError):
        raise OtrError("The request is not JSON.") from None
    explorer, caller = explorer_of(request), request.state.caller
    match body:
        case {"operation": "query", "query": str(query), "result_format": "arrow" | "table", "session": str(session)}:
            return explorer.remote_query(caller, session[:32], query, body.get("params"), body["result_format"])
        case {"operation": "ledger_lengths"}:
            return json.dumps(explorer.ledger_lengths()).encode()
        case {"operation": "audit", "action": action, "trace_ids": list(trace_ids)} if action in _USES:
            explorer.audit_remote_use(caller, action, trace_ids)
            return b""
    raise OtrError("A remote store can only be read, and this request is not one of its reads.")


def _response(content: bytes, status: int = 200) -> Response:
    headers = {VERSION_HEADER: VERSION, LENGTH_HEADER: str(len(content))}
    return Response(content, status, headers, media_type="application/octet-stream")


ROUTES = [Route(PATH, read_store, methods=["POST"])]
