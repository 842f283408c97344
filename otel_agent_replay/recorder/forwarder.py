"""Sends a store's spools to their endpoint with the OTLP exporters. It runs as a background process, one for each
endpoint, and ends when nothing is left to send."""

import fcntl
import hashlib
import os
import socket
import sys
import time
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

from otel_agent_replay.core import private
from otel_agent_replay.spool import reader
from otel_agent_replay.spool.reader import SpoolReader

# After the last agent has ended. What is still waiting then goes with the next recording, or with `otr forward`.
_GIVE_UP_SECONDS = 15 * 60
_LONGEST_PAUSE_SECONDS = 5.0
_EXPORT_TIMEOUT_SECONDS = 10


@cache
def _sender(endpoint: str) -> Callable[[list[Any]], None]:
    url = urlsplit(endpoint)
    headers = {"authorization": f"Bearer {token}"} if (token := os.environ.get("OTR_TOKEN", "").strip()) else {}
    authority = _private_authority() if url.scheme in ("https", "grpcs") else None
    exporter: Any
    if url.scheme.startswith("grpc"):
        from grpc import ssl_channel_credentials
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        address = url.netloc if url.port else f"{url.netloc}:4317"
        exporter = grpc.OTLPSpanExporter(
            address,
            insecure=url.scheme == "grpc",
            credentials=ssl_channel_credentials(Path(authority).read_bytes().removeprefix(BOM_UTF8))
            if authority
            else None,
            headers=headers,
            timeout=_EXPORT_TIMEOUT_SECONDS,
        )
    else:
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

        if authority:  # `requests` puts this variable before the file that the exporter gives it.
            os.environ["REQUESTS_CA_BUNDLE"] = authority
        address = endpoint.removesuffix("/v1/traces") + "/v1/traces"
        exporter = http.OTLPSpanExporter(
            address, certificate_file=authority, headers=headers, timeout=_EXPORT_TIMEOUT_SECONDS
        )

    def send(spans: list[Any]) -> None:
        if exporter.export(spans).name != "SUCCESS":
            raise ConnectionError("it did not accept the spans")

    return send


def _private_authority() -> str | None:
    """The file of certificates to trust in place of the public ones."""
    if not (path := os.environ.get("OTR_TLS_CA")):
        return None
    import ssl

    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        cause = "it holds no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
        raise OSError(f"OTR_TLS_CA names {path}: {cause}") from None
    return path


def _knock(endpoint: str) -> None:
    """Fail at once where the exporters would retry for seconds, while an agent waits to exit."""
    url = urlsplit(endpoint)
    if not getproxies().keys() & {"http", "https"}:
        port = url.port or {"http": 80, "https": 443}.get(url.scheme, 4317)
        socket.create_connection((url.hostname, port), timeout=1).close()


def waiting_for(home: Path, endpoint: str) -> list[SpoolReader]:
    return [spool for spool in reader.waiting(home) if spool.endpoint == endpoint]


def forward(spool: SpoolReader) -> None:
    """Raises OSError if the endpoint is down or refuses. Nothing is lost then."""
    endpoint, mark = spool.about["endpoint"], spool.folder / "unreachable"
    try:
        if mark.exists() or not _sender.cache_info().currsize:
            _knock(endpoint)
        from otel_agent_replay.recorder.delivery import deliver

        deliver(spool, _sender(endpoint))
    except OSError:
        with suppress(FileNotFoundError):
            mark.touch(mode=0o600)
        raise
    mark.unlink(missing_ok=True)


def _serve(home: Path, endpoint: str) -> bool:
    """True once nothing is waiting; False on giving up."""
    last_hope = failing_since = time.monotonic()
    while spools := waiting_for(home, endpoint):
        now = time.monotonic()
        failures = 0
        for spool in spools:
            try:
                forward(spool)
            except OSError:
                failures += 1
        if not failures:
            failing_since = now
        if not failures or any(spool.is_live() for spool in spools):
            last_hope = now
        elif now - last_hope > _GIVE_UP_SECONDS:
            return False
        pause_until = time.monotonic() + min(0.1 + (now - failing_since) / 10, _LONGEST_PAUSE_SECONDS)
        # A new agent ends the pause, so that it learns at once how the endpoint is.
        while time.monotonic() < pause_until and len(waiting_for(home, endpoint)) <= len(spools):
            time.sleep(0.05)
    return True


def _main(home: Path, endpoint: str) -> None:
    lock_path = home / "spool" / f".forwarder-{hashlib.sha256(endpoint.encode()).hexdigest()[:16]}"
    # Looking again after the lock is released covers an agent that started, and found it held, just before.
    while waiting_for(home, endpoint):
        with private.opened(lock_path) as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            if not _serve(home, endpoint):
                return


if __name__ == "__main__":
    if os.fork() == 0:  # No longer the agent's child, so the agent never waits for it.
        _main(Path(sys.argv[1]), sys.argv[2])
    os._exit(0)
