"""An inbound request and its response, in the one form that ASGI and WSGI share."""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from otel_agent_replay._agent.boundary import ActiveCall
from otel_agent_replay._agent.hooks import checks
from otel_agent_replay._agent.hooks.services import trace_context
from otel_agent_replay.model import blob, request_ids, values
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.buffer import Buffer
from otel_agent_replay.model.call import BODY_LIMIT, Call
from otel_agent_replay.model.run import WEBSOCKET
from otel_agent_replay.redact import inbound, names, payloads, secrets

_MAIN_HEADERS = ("content-type", "location")
# Response headers that differ from run to run, or with the server's version.
_NOISY_HEADER = re.compile(
    r"age|connection|content-(length|encoding)|date|etag|expires|keep-alive|last-modified|server|transfer-encoding"
    r"|.*(time|timing|duration|elapsed|latency|trace|rate-?limit|csrf|xsrf|(request|correlation|session)-id).*"
)
_REQUEST_ID_HEADER = re.compile(request_ids.HEADER_PATTERN)
_SECRET_CLAIM = re.compile(r"(?i)pass|secret|token|srf|nonce|hash|verifier|^_?state|^_id$")
_NONCE = re.compile(r"(?<='nonce-)[^']+")
_COOKIE_EXPIRY = re.compile(r"(?i)(?<=expires=)[^;]*")


@dataclass(slots=True)
class InboundRequest:
    method: str
    scheme: str
    port: int | None
    root_path: str
    path: str
    query: str
    headers: list[tuple[str, str]]
    client: str | None
    body: bytes | Buffer

    @classmethod
    def from_call(cls, call: Call) -> "InboundRequest":
        fields = values.decode(call.input)
        body = fields["body"] if isinstance(fields["body"], bytes) else fields["body"].encode()
        # The body may have been edited or redacted since.
        framing = "transfer-encoding", "content-length"
        headers = [(name, value) for name, value in fields["headers"] if name not in framing]
        if body:
            headers.append(("content-length", str(len(body))))
        return cls(**{**fields, "body": body, "headers": headers})

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers if key == name), "")


def is_new_run() -> bool:
    return (scope := scopes.current()) is not None and scope.run.is_process


def begin_run(request: InboundRequest, **known: Any) -> ActiveCall | None:
    """Begin the request's run, which continues the caller's trace and correlation ids.

    `known` has the fields of its `Call` that an agent in another process has settled.
    """
    if (scope := scopes.current()) is None:
        return None
    traceparent, baggage = request.header("traceparent"), request.header("baggage")
    described = (lambda: replace(describe(request), **known)) if known else lambda: describe(request)
    active_call = trace_context.begin_run(described, scope, traceparent, baggage)
    if active_call is not None and active_call.body_scope is not scopes.MUTED:
        if active_call.recorded_call:
            request = InboundRequest.from_call(active_call.recorded_call)
            with scopes.muted():
                describe(request)  # To learn its stand-ins.
        checks.watch(active_call.body_scope.run, request.body)
    return active_call


def describe(request: InboundRequest) -> Call:
    body, is_complete = request.body, len(request.body) <= BODY_LIMIT
    if isinstance(body, bytes):
        body = inbound.redact_body(body, request.header("content-type"))
    fields = {name: getattr(request, name) for name in request.__slots__} | {
        "query": inbound.redact_query(request.query),
        "headers": [[name, inbound.redact_header(name, value)] for name, value in request.headers],
        "body": blob.text_or_bytes(body) if is_complete else "",
    }
    call = Call("agent", f"{request.method} {request.path}", fields, entry="request")
    call.hosts_runs = request.method == WEBSOCKET
    call.attributes = {"http.request.method": request.method, "url.path": request.path}
    call.missing = "" if is_complete else f"its request is over the limit of {BODY_LIMIT // 2**20} MiB"
    return call


def _comparable_cookie(cookie: str) -> str:
    pair, separator, attributes = cookie.partition(";")
    name, _, value = pair.partition("=")
    return (name if names.cookie_holds_secret(name, value) else pair) + separator + _COOKIE_EXPIRY.sub("", attributes)


def _session_contents(cookie: str) -> Iterator[Any]:
    """Yield what a signed cookie holds, without its secrets."""
    for payload in payloads.find(cookie.partition(";")[0].partition("=")[2].strip('"')):
        with suppress(ValueError, RecursionError):
            content = json.loads(payload.text)
            if isinstance(content, dict):
                content = {name: value for name, value in content.items() if not _SECRET_CLAIM.search(name)}
            yield content


def _decompressed(body: Buffer, encoding: str) -> Buffer:
    """Return the decompressed body, or the body unchanged if it cannot be decoded."""
    from otel_agent_replay.providers import compression

    content = Buffer()
    try:
        for chunk in compression.decompress_chunks(body.chunks(), encoding):
            content.append(chunk)
            if len(content) > blob.OUTPUT_LIMIT:
                break
    except ValueError:
        return body
    return content


class Response:
    """A copy of a response, made as it is sent."""

    def __init__(self) -> None:
        self._status = 0
        self._headers: dict[str, str] = {}
        self._cookies: list[str] = []
        self._body = Buffer()
        # The checksum of the part of the body past the size limit, if any.
        self._rest_crc: int | None = None

    def start(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        self._status = status
        pairs = [(name.lower(), value) for name, value in headers]
        self._headers = {name: value for name, value in pairs if name != "set-cookie"}
        self._cookies = [value for name, value in pairs if name == "set-cookie"]
        if (scope := scopes.current()) and not scope.run.is_process:  # They are kept for searches, and not compared.
            for name in filter(_REQUEST_ID_HEADER.fullmatch, self._headers):
                scope.run.attributes[f"http.response.header.{name}"] = [self._headers[name]]

    def add(self, chunk: bytes) -> None:
        remaining = max(BODY_LIMIT - len(self._body), 0)
        self._body.append(memoryview(chunk)[:remaining])
        if len(chunk) > remaining:
            self._rest_crc = zlib.crc32(memoryview(chunk)[remaining:], self._rest_crc or 0)

    def is_complete(self) -> bool:
        """Return whether the body has its declared length, so that the client will not wait for more."""
        return self._headers.get("content-length") == str(len(self._body))

    def result(self) -> dict[str, Any]:
        encoding = self._headers.get("content-encoding")
        body = _decompressed(self._body, encoding) if encoding else self._body  # gzip holds the time of day.
        checks.learn_given_out(self._cookies, self._headers, body)
        headers = {name: secrets.redact_url(self._headers[name]) for name in _MAIN_HEADERS if name in self._headers}
        result = {"status": self._status, "headers": headers, "body": blob.text_or_bytes(body)}
        if other_headers := self._other_headers():
            result["other_headers"] = other_headers
        if sessions := [claims for cookie in self._cookies for claims in _session_contents(cookie)]:
            result["sessions"] = sessions
        if self._rest_crc is not None:
            result["rest_of_body"] = f"crc {self._rest_crc:08x}"
        return result

    def _other_headers(self) -> list[str]:
        """Return the remaining significant headers, without the values of sessions and credentials."""
        lines = [f"sets {_comparable_cookie(cookie)}" for cookie in self._cookies]
        for name, value in self._headers.items():
            if name not in _MAIN_HEADERS and not _NOISY_HEADER.fullmatch(name):
                if not names.holds_secret(name, value):
                    lines.append(f"{name}: {_NONCE.sub('', value)}")
                else:
                    lines.append(f"{name}: {secrets.redact(name, value)}" if names.may_be_data(name) else name)
        return sorted(lines)
