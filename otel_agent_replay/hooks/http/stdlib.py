"""`http.client`, and with it `urllib.request`, `xmlrpc` and httplib2."""

import http.client
import io
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from otel_agent_replay.core import boundary
from otel_agent_replay.core import scope as scopes
from otel_agent_replay.core.boundary import BODY_LIMIT, Crossing, Read
from otel_agent_replay.hooks.calls import begin
from otel_agent_replay.hooks.http import messages, raw_response
from otel_agent_replay.hooks.patching import patch


@dataclass(slots=True)
class _Request:
    """Holds back what the connection is given to send, until the request is whole and can be described."""

    method: str
    url: str
    head: bytes = b""
    headers: list[tuple[str, str]] = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)
    length: int | None = 0
    crossing: Crossing | None = None
    is_sent: bool = False

    def add(self, data: bytes) -> None:
        if self.head:
            self.body += data
            return
        head, _, body = data.partition(b"\r\n\r\n")
        self.head, self.body = head, bytearray(body)
        parsed = http.client.parse_headers(io.BytesIO(head.partition(b"\r\n")[2] + b"\r\n\r\n"))
        self.headers = parsed.items()
        is_chunked = "chunked" in parsed.get("transfer-encoding", "").lower()
        self.length = None if is_chunked else int(parsed.get("content-length", 0))

    @property
    def is_whole(self) -> bool:
        if len(self.body) > BODY_LIMIT:
            return True
        if self.length is None:
            return self.body.endswith(b"0\r\n\r\n") and _unchunked(self.body) is not None
        return len(self.body) >= self.length

    @property
    def content(self) -> bytes:
        return (self.length is None and _unchunked(self.body)) or bytes(self.body)


def _unchunked(body: bytearray) -> bytes | None:
    """None until the last chunk is there."""
    stream = io.BytesIO(body)
    chunks: list[bytes] = []
    while line := stream.readline().partition(b";")[0].strip():
        if not (size := int(line, 16)):
            return b"".join(chunks)
        chunks.append(stream.read(size + 2)[:-2])
    return None


def _url(connection: Any, target: str) -> str:
    if "://" in target.partition("?")[0]:  # Through a proxy.
        return target
    scheme, usual_port = ("https", 443) if hasattr(connection, "_context") else ("http", 80)
    host, port = connection._tunnel_host or connection.host, connection._tunnel_port or connection.port
    host = f"[{host}]" if ":" in host else host
    return f"{scheme}://{host}{'' if port == usual_port else f':{port}'}{target or '/'}"


def _send_held(connection: Any, request: _Request, send: Any) -> None:
    request.is_sent = True
    crossing = request.crossing = begin(
        lambda: messages.request(request.method, request.url, request.headers, request.content)
    )
    added = messages.trace_headers(crossing, dict(request.headers)) if crossing else {}
    lines = [request.head, *(f"{name}: {value}".encode() for name, value in added.items()), b"", bytes(request.body)]

    def perform() -> None:
        send(connection, b"\r\n".join(lines))

    perform() if crossing is None else crossing.send(perform)


def install(client: ModuleType) -> None:
    real_send = client.HTTPConnection.send

    @patch(client.HTTPConnection, "putrequest")
    def putrequest(original: Any, self: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        original(self, method, url, *args, **kwargs)
        self._otr_request = _Request(method, _url(self, url)) if messages.is_recorded() else None

    @patch(client.HTTPConnection, "send")
    def send(original: Any, self: Any, data: Any) -> None:
        request: _Request | None = getattr(self, "_otr_request", None)
        if request is None or request.is_sent:
            original(self, data)
            return
        if hasattr(data, "read"):
            data = data.read()
        try:
            request.add(data.encode("latin-1") if isinstance(data, str) else bytes(memoryview(data)))
        except TypeError:
            request.add(b"".join(data))
        if request.is_whole:
            _send_held(self, request, original)

    @patch(client.HTTPConnection, "getresponse")
    def getresponse(original: Any, self: Any) -> Any:
        request: _Request | None = getattr(self, "_otr_request", None)
        if request and request.head and not request.is_sent:
            _send_held(self, request, real_send)
        self._otr_request, live = None, None
        if request is None or request.crossing is None:
            return original(self)

        def receive() -> dict[str, Any]:
            nonlocal live
            return raw_response.head_of(live := original(self))

        try:
            head = request.crossing.answer(receive)
        finally:
            self._HTTPConnection__state = client._CS_IDLE
        return raw_response.respond(request.crossing, head, live, request.method, self.response_class)

    def connect(original: Any, self: Any) -> None:
        """Some clients connect before they have a request. A replay only says whether that worked."""
        if (scope := scopes.current()) is None or not messages.is_recorded():
            original(self)
        else:
            boundary.active().read(Read("connection", f"{self.host}:{self.port}"), scope, lambda: original(self))

    for connection in {client.HTTPConnection, getattr(client, "HTTPSConnection", client.HTTPConnection)}:
        patch(connection, "connect")(connect)
