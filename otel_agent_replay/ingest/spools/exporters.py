"""OTLP clients for HTTP and gRPC that report why a request failed.

The SDK's exporters do not: they treat a redirect as success, and hide 413, `Retry-After` and partial success.
"""

import os
import re
import time
from codecs import BOM_UTF8
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urljoin, urlsplit

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from otel_agent_replay.ingest.spools.oversize import MaybeTooLarge, TooLarge
from otel_agent_replay.redact import credentials

if TYPE_CHECKING:
    import requests

Export = Callable[[ExportTraceServiceRequest], ExportTraceServiceResponse]

_PATH = "/v1/traces"
_GRPC_METHOD = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_PROTOBUF = "application/x-protobuf"
_RETRYABLE_STATUSES = (429, 502, 503, 504)
_RETRYABLE_CODES = ("CANCELLED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")
# RESOURCE_EXHAUSTED without RetryInfo means "too large", but some servers answer so when they are overloaded.
_OVERLOADED = re.compile(r"\b(rate|quota|memory)", re.IGNORECASE)
_GRPC_OPTIONS = [("grpc.max_reconnect_backoff_ms", 2000)]
_MAX_REDIRECTS = 3
_MAX_RESPONSE_BYTES = 4 * 2**20
_TIMEOUT_SECONDS = 10
_MIN_BYTES_PER_SECOND = 100_000


class Retryable(ConnectionError):
    """The endpoint is busy. `delay` is how many seconds it asked the client to wait, or 0."""

    def __init__(self, message: str, delay: float) -> None:
        super().__init__(message)
        self.delay = delay


def connect(endpoint: str) -> Export:
    """Return a function that makes one attempt, and raises `OSError` unless the answer is OTLP's success."""
    scheme = urlsplit(endpoint).scheme
    token = os.environ.get("OTR_TOKEN", "").strip()
    headers = {"authorization": f"Bearer {token}"} if token else {}
    ca_file = custom_ca_file() if scheme in ("https", "grpcs") else None
    if scheme.startswith("grpc"):
        return _connect_grpc(endpoint, headers, ca_file)
    return _connect_http(endpoint, headers, ca_file)


def custom_ca_file() -> str | None:
    """Return the validated file of certificates to trust in place of the public ones, if one is set."""
    if not (path := os.environ.get("OTR_TLS_CA")):
        return None
    import ssl

    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        cause = "it holds no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise OSError(f"OTR_TLS_CA names {path}: {cause}") from None
    return path


def _timeout(body: bytes) -> float:
    return _TIMEOUT_SECONDS + len(body) / _MIN_BYTES_PER_SECOND


def _connect_http(endpoint: str, headers: dict[str, str], ca_file: str | None) -> Export:
    import requests

    session = requests.Session()
    session.headers.update({"content-type": _PROTOBUF, **headers})

    def export(request: ExportTraceServiceRequest) -> ExportTraceServiceResponse:
        url, body = endpoint.removesuffix(_PATH) + _PATH, request.SerializeToString()
        for _ in range(_MAX_REDIRECTS):
            try:
                with session.post(
                    url, body, timeout=_timeout(body), verify=ca_file or True, allow_redirects=False, stream=True
                ) as response:
                    if not response.is_redirect:
                        return _read_response(response)
            except requests.Timeout:
                raise TimeoutError("it did not answer in time") from None
            except requests.ConnectionError as error:
                raise MaybeTooLarge(f"the connection failed: {error}") from None
            target = urljoin(url, response.headers["location"])
            # The spans and the token stay on the host and port, except for an upgrade from http to https.
            is_same_service = urlsplit(target).path.endswith(_PATH) and not session.should_strip_auth(url, target)
            if response.status_code not in (307, 308) or not is_same_service:
                break
            url = target
        raise ConnectionError(f"it answered {response.status_code}, a redirect to {credentials.redact_url(target)}")

    return export


def _read_response(response: "requests.Response") -> ExportTraceServiceResponse:
    content = bytearray()
    for chunk in response.iter_content(2**16):
        content += chunk
        if len(content) > _MAX_RESPONSE_BYTES:
            break
    status = response.status_code
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if status == 200:
        return _parse_success(bytes(content), media_type)
    detail = _parse_status(bytes(content)).message if media_type == _PROTOBUF else ""
    message = f"it answered {status}" + (f": {detail}" if detail else "")
    if status == 413:
        raise TooLarge(message)
    if status in _RETRYABLE_STATUSES:
        raise Retryable(message, _parse_retry_after(response.headers.get("retry-after", "")))
    raise (MaybeTooLarge if status == 400 else ConnectionError)(message)


def _parse_success(content: bytes, media_type: str) -> ExportTraceServiceResponse:
    """Parse a response with the status 200, which may also be a proxy's login page."""
    try:
        if media_type == _PROTOBUF or (not content and media_type in ("", "application/json")):
            return ExportTraceServiceResponse.FromString(content)
        if media_type == "application/json" and content.lstrip().startswith(b"{"):
            return json_format.Parse(content, ExportTraceServiceResponse())
    except (DecodeError, json_format.ParseError, ValueError):
        pass
    raise ConnectionError(f"it answered 200 with {media_type or 'a body'} that is not an OTLP response")


def _parse_status(content: bytes) -> Status:
    try:
        return Status.FromString(content)
    except DecodeError:
        return Status()


def _parse_retry_after(header: str) -> float:
    """Return the delay in seconds. The header holds seconds or an HTTP date."""
    try:
        return float(header) if header.strip().isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0


def _connect_grpc(endpoint: str, headers: dict[str, str], ca_file: str | None) -> Export:
    import grpc

    url = urlsplit(endpoint)
    address = url.netloc if url.port else f"{url.netloc}:4317"
    if url.scheme == "grpc":
        channel = grpc.insecure_channel(address, _GRPC_OPTIONS)
    else:
        roots = Path(ca_file).read_bytes().removeprefix(BOM_UTF8) if ca_file else None
        channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(roots), _GRPC_OPTIONS)
    call = channel.unary_unary(_GRPC_METHOD, response_deserializer=ExportTraceServiceResponse.FromString)

    def export(request: ExportTraceServiceRequest) -> ExportTraceServiceResponse:
        body = request.SerializeToString()
        try:
            response: ExportTraceServiceResponse = call(body, timeout=_timeout(body), metadata=tuple(headers.items()))
        except grpc.RpcError as error:
            code = error.code().name
            message = f"it answered {code}: {error.details()}"
            delay = _retry_delay(dict(error.trailing_metadata() or ()).get("grpc-status-details-bin", b""))
            if delay is not None or code in _RETRYABLE_CODES:
                raise Retryable(message, delay or 0) from None
            is_too_large = code == "RESOURCE_EXHAUSTED" and not _OVERLOADED.search(message)
            raise (TooLarge if is_too_large else ConnectionError)(message) from None
        return response

    return export


def _retry_delay(status: bytes) -> float | None:
    """Return the seconds in a status's RetryInfo, if it has one."""
    retry = RetryInfo()
    if any(detail.Unpack(retry) for detail in _parse_status(status).details):
        return float(retry.retry_delay.ToNanoseconds() / 1e9)
    return None
