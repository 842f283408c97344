"""Checks each request's Host, Origin, token and size, sets the security headers, and signs browsers in and out."""

import ipaddress
import re
import secrets
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.service.access import AccessDenied, Authenticator, bearer_secret
from otel_agent_replay.service.context import Caller
from otel_agent_replay.web import api
from otel_agent_replay.web.rendering import problem_page, render

_SIGN_IN = "/sign-in"
_LOCAL_PATH = re.compile(r"/(?![/\\])[!-~]*")
_UNKNOWN_TOKEN = "That token is not known here. It may have been revoked."
_MAX_BODY_BYTES = 2**20
_MAX_SESSIONS = 10_000
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}


class SecurityMiddleware:
    """Sets `caller` and `body` on the state of each request that it lets through."""

    def __init__(self, authenticator: Authenticator, host_names: Collection[str]) -> None:
        """The pages answer to `host_names`, to loopback, and to the address that the client connected to."""
        self._authenticator = authenticator
        self._host_names = {"localhost", *(name.lower() for name in host_names)}
        # Each token's secret, by session id. A cookie goes to every port of a host, so it must not hold the secret.
        self._sessions: dict[str, str] = {}

    async def __call__(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        request.state.caller = None
        is_static = request.scope["path"].startswith("/static/")
        try:
            self._check_host_and_origin(request)
            if not is_static and request.scope["path"] != _SIGN_IN:
                request.state.caller = await run_in_threadpool(self._authenticate, self._secret(request))
            request.state.body = await _read_body(request)
            response = await call_next(request)
        except (HTTPException, OtrError) as error:
            response = api.refusal(error) if request.scope["path"] == api.PATH else problem_page(request, error)
        response.headers.update(_HEADERS | {"Cache-Control": "no-cache" if is_static else "no-store"})
        return response

    def start_session(self, request: Request, secret: str, response: Response) -> None:
        if self._authenticate(secret).token_name is None:
            raise HTTPException(401, _UNKNOWN_TOKEN)
        session = secrets.token_urlsafe(32)
        self._sessions = dict([*self._sessions.items(), (session, secret)][-_MAX_SESSIONS:])
        is_https = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
        # Lax, so that a link to a run opens from a chat or a ticket. No GET request changes anything.
        response.set_cookie(_cookie_name(request), session, httponly=True, samesite="lax", secure=is_https)

    def end_session(self, request: Request, response: Response) -> None:
        self._sessions.pop(request.cookies.get(_cookie_name(request), ""), None)
        response.delete_cookie(_cookie_name(request))

    def _check_host_and_origin(self, request: Request) -> None:
        """Refuse other sites, which could otherwise read a store by pointing their own name at this machine."""
        host = request.headers.get("host", "").lower()
        if not self._is_allowed_host(host, request.scope["server"][0]):
            raise HTTPException(
                403, "These pages do not answer to that name. Allow it with `otr ui --allow-host NAME`."
            )
        is_link = request.method == "GET" and request.headers.get("sec-fetch-dest") == "document"
        is_cross_site = request.headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link
        if is_cross_site or request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "Another site may not make requests to these pages.")

    def _is_allowed_host(self, host: str, server_address: str) -> bool:
        with suppress(ValueError):
            parts = urlsplit(f"//{host}")
            if parts.netloc == host and parts.username is None and parts.port != 0:
                name = parts.hostname
                return name in (*self._host_names, server_address) or ipaddress.ip_address(name or "").is_loopback
        return False

    def _secret(self, request: Request) -> str | None:
        secret = bearer_secret(request.headers.get("authorization", ""))
        return self._sessions.get(request.cookies.get(_cookie_name(request), "")) if secret is None else secret

    def _authenticate(self, secret: str | None) -> Caller:
        try:
            return self._authenticator.authenticate(secret)
        except AccessDenied as denial:
            if denial.token_name:
                raise HTTPException(
                    403, "That token may not read. These pages need one with the role `read`."
                ) from None
            raise HTTPException(401, _UNKNOWN_TOKEN if secret else "") from None


def _cookie_name(request: Request) -> str:
    return f"otr-{request.scope['server'][1]}"


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    with suppress(ClientDisconnect):
        async for chunk in request.stream():
            body += chunk
            if len(body) > _MAX_BODY_BYTES:
                raise HTTPException(413, f"A request to these pages may hold up to {_MAX_BODY_BYTES // 2**20} MiB.")
    return bytes(body)


def sign_in(request: Request) -> Response:
    if request.method != "POST":
        return RedirectResponse("/", 303)
    form = dict(parse_qsl(request.state.body.decode(errors="replace")))
    back = form["back"] if _LOCAL_PATH.fullmatch(form.get("back", "")) else "/"
    response = RedirectResponse(back, 303)
    try:
        request.app.state.security.start_session(request, form.get("token", "").strip(), response)
    except HTTPException as error:
        return render(request, "sign_in.html", error.status_code, problem=error.detail or _UNKNOWN_TOKEN, back=back)
    return response


def sign_out(request: Request) -> Response:
    response = RedirectResponse("/", 303)
    request.app.state.security.end_session(request, response)
    return response


ROUTES = [Route(_SIGN_IN, sign_in, methods=["GET", "POST"]), Route("/sign-out", sign_out, methods=["POST"])]
