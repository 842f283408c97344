"""The HTTP server of the pages."""

import socket
import threading
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.service.access import Authenticator
from otel_agent_replay.service.context import Caller, Context
from otel_agent_replay.service.explorer import Explorer
from otel_agent_replay.web import api, security
from otel_agent_replay.web.pages import compare, run, runs, sql
from otel_agent_replay.web.rendering import compile_templates, problem_page

DEFAULT_PORT = 4319
ROUTES = [route for module in (runs, run, compare, sql, api, security) for route in module.ROUTES]
_REFRESH_SECONDS = 1
_DRAIN_SECONDS = 2


@contextmanager
def serving(
    context: Context,
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    allowed_hosts: Collection[str] = (),
) -> Iterator[str]:
    """Serve on background threads until the block ends, and yield the base URL."""
    context = context.for_caller(Caller("web"))
    authenticator = Authenticator(context)
    listen_config = authenticator.listen_config(host, tls_cert, tls_key)
    if allowed_hosts and not authenticator.requires_token():
        raise OtrError("--allow-host is for other machines, so a token is required. Make one with `otr token create`.")
    host_names = [host, *allowed_hosts]
    if not listen_config.is_loopback:
        host_names.append(socket.gethostname())
    with listen_config.listen(port, "--port") as listener, closing(Explorer(context)) as explorer:
        explorer.open_store()
        config = uvicorn.Config(
            _application(explorer, security.SecurityMiddleware(authenticator, host_names)),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
            ssl_certfile=tls_cert,
            ssl_keyfile=tls_key,
        )
        server = uvicorn.Server(config)
        stopping = threading.Event()
        threads = [
            threading.Thread(target=server.run, args=([listener],), name="otr-pages", daemon=True),
            threading.Thread(target=_keep_refreshing, args=(explorer, stopping), name="otr-spools", daemon=True),
        ]
        for thread in threads:
            thread.start()
        try:
            yield listen_config.url("http", listener.getsockname()[1])
        finally:
            server.should_exit = True
            stopping.set()
            for thread in threads:
                thread.join()


def _application(explorer: Explorer, middleware: security.SecurityMiddleware) -> Starlette:
    application = Starlette(
        routes=[*ROUTES, Mount("/static", StaticFiles(packages=[(str(__package__), "static")]))],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=middleware)],
        exception_handlers={HTTPException: problem_page, OtrError: problem_page},
    )
    application.state.explorer = explorer
    application.state.security = middleware
    return application


def _keep_refreshing(explorer: Explorer, stopping: threading.Event) -> None:
    compile_templates()
    while not stopping.wait(_REFRESH_SECONDS):
        explorer.refresh()
