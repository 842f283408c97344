"""The two loopback servers of a capture: a provider that fails as told, and a sink for OTLP."""

import gzip
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

from tests.support.provider import Provider
from tests.support.provider.handler import Handler

ERRORS = {
    400: {"message": "The prompt is too long.", "type": "invalid_request_error", "code": "context_length_exceeded"},
    429: {"message": "Too many requests.", "type": "requests", "code": "rate_limit_exceeded"},
    500: {"message": "The server had an error.", "type": "server_error", "code": None},
}


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class FaultyProvider(Provider):
    def __init__(self, faults):
        """`faults` gives a status by the number of a model request, from 1, or by a path of the shop."""
        super().__init__()
        self.RequestHandlerClass = _FaultyHandler
        self.faults, self.model_statuses = faults, []


class _FaultyHandler(Handler):
    def do_GET(self):
        if self.path not in self.server.faults:
            return super().do_GET()
        return self.send_head(self.server.faults[self.path], {"Content-Length": 0})

    def do_POST(self):
        if self.path != "/refunds" and not self.path.endswith("/embeddings"):
            status = self.server.faults.get(len(self.server.model_statuses) + 1, 200)
            self.server.model_statuses.append(status)
            if status != 200:
                self.read_body()
                return self.send_json({"error": ERRORS[status]}, status)
        return super().do_POST()


class Sink(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _SinkHandler)
        self.url, self.bodies = f"http://127.0.0.1:{self.server_port}", {"traces": [], "logs": []}


class _SinkHandler(Handler):
    def do_POST(self):
        body, bodies = self.read_body(), self.server.bodies.get(self.path.rpartition("/v1/")[2])
        if bodies is not None:
            bodies.append(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        self.send_head(404 if bodies is None else 200, {"Content-Type": "application/x-protobuf", "Content-Length": 0})

    do_GET = do_PUT = do_PATCH = do_POST
