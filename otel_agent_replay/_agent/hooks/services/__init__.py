"""Inbound requests. Each one that reaches a model or a tool is a run, and a replay serves only that one.

The hooks wrap the app where each server loads it, which covers every framework and all its middleware.
"""

from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks import hosts
from otel_agent_replay._agent.hooks.patching import patch


def _asgi(app: Any) -> Any:
    from otel_agent_replay._agent.hooks.services.asgi import App

    return App(app)


def _wsgi(app: Any) -> Any:
    from otel_agent_replay._agent.hooks.services.wsgi import App

    return app if isinstance(app, App) else App(app)


def install_uvicorn(config: ModuleType) -> None:
    @patch(config.Config, "load")
    def load(original: Any, self: Any) -> None:
        hosts.expect_runs()
        original(self)
        self.loaded_app = _asgi(self.loaded_app)


def install_hypercorn(wrappers: ModuleType) -> None:
    for wrapper, wrap in ((wrappers.ASGIWrapper, _asgi), (wrappers.WSGIWrapper, _wsgi)):
        patch(wrapper, "__init__")(lambda original, self, app, *more, wrap=wrap: original(self, wrap(app), *more))


def install_daphne(server: ModuleType) -> None:
    @patch(server.Server, "__init__")
    def init(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        self.application = _asgi(self.application)


def install_gunicorn(base: ModuleType) -> None:
    @patch(base.Worker, "load_wsgi")
    def load_wsgi(original: Any, self: Any) -> None:
        hosts.expect_runs()
        original(self)
        worker_modules = " ".join(cls.__module__ for cls in type(self).__mro__)
        if "uvicorn" not in worker_modules:  # uvicorn's worker has uvicorn's hook.
            self.wsgi = _asgi(self.wsgi) if "asgi" in worker_modules else _wsgi(self.wsgi)


def install_waitress(server: ModuleType) -> None:
    @patch(server.BaseWSGIServer, "__init__")
    def init(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        self.application = _wsgi(self.application)


def install_werkzeug(serving: ModuleType) -> None:
    @patch(serving.BaseWSGIServer, "serve_forever")
    def serve_forever(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        self.app = _wsgi(self.app)
        original(self, *args, **kwargs)


def install_wsgiref(handlers: ModuleType) -> None:
    @patch(handlers.BaseHandler, "run")
    def run(original: Any, self: Any, application: Any) -> None:
        original(self, _wsgi(application))
