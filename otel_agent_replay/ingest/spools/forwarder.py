"""Sends a store's spools to their OTLP endpoint. One background process for each endpoint runs until all is sent."""

import functools
import math
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import getproxies

from otel_agent_replay._agent.recorder import background
from otel_agent_replay.ingest.spools import oversize
from otel_agent_replay.model import attributes as names
from otel_agent_replay.model.span import Span
from otel_agent_replay.project import secure_files
from otel_agent_replay.spool import reader, warnings
from otel_agent_replay.spool.reader import SpoolReader

if TYPE_CHECKING:
    from otel_agent_replay.ingest.spools.exporters import Export

# After the last agent has ended. What is still waiting then goes with the next recording, or with `otr forward`.
_GIVE_UP_SECONDS = 15 * 60
_MAX_PAUSE_SECONDS = 5.0
_MAX_THROTTLE_SECONDS = 60 * 60
# An agent that is about to exit waits out a busy endpoint's delay up to this long.
_SHORT_DELAY_SECONDS = 2


class Forwarder:
    def __init__(self, store_path: Path, endpoint: str) -> None:
        self._store_path, self._endpoint = store_path, endpoint
        self._export: Export | None = None
        self._throttled_until = -math.inf
        self._failure = ""
        # By spool, the spans not to resend if a batch fails halfway. Otherwise a rate limit could stall it for good.
        self._acknowledged: dict[Path, set[tuple[str, bool]]] = {}

    def waiting(self) -> list[SpoolReader]:
        return reader.waiting_for(self._store_path, self._endpoint)

    def forward(self, spool: SpoolReader) -> None:
        """Send a whole spool. Raise `OSError` if the endpoint does not acknowledge it; the spool is then kept."""
        unreachable = spool.directory / "unreachable"  # Tells an exiting agent not to wait, and why.
        try:
            if time.monotonic() < self._throttled_until:
                raise ConnectionError(self._failure)
            if self._export is None or self._failure:
                _check_listening(self._endpoint)
            self._deliver(spool)
        except OSError as error:
            self._failure = error.strerror or str(error)
            if not 0 < self._throttled_until - time.monotonic() <= _SHORT_DELAY_SECONDS:
                with suppress(OSError):
                    secure_files.write(unreachable, self._failure.encode(errors="replace"))
            raise
        self._failure = ""
        unreachable.unlink(missing_ok=True)

    def _deliver(self, spool: SpoolReader) -> None:
        from otel_agent_replay.ingest import provisional_spans
        from otel_agent_replay.ingest.spools import delivery, exporters

        export = self._export = self._export or exporters.connect(self._endpoint)
        acknowledged = self._acknowledged.setdefault(spool.directory, set())
        warn = functools.partial(warnings.add, self._store_path)

        def send(spans: list[Span]) -> None:
            provisional_spans.wrap(request := delivery.encode(spans))
            partial = export(request).partial_success
            acknowledged.update(map(_copy_id, spans))
            if spans and partial.rejected_spans:  # OTLP forbids sending these again.
                traces = ", ".join(dict.fromkeys(span.trace_id for span in spans))
                warn(
                    f"{self._endpoint} rejected {partial.rejected_spans} of {len(spans)} spans: "
                    f"{partial.error_message or 'it gave no reason'}. These runs may be incomplete: {traces}"
                )
            elif spans and partial.error_message:
                warn(f"{self._endpoint} accepted the spans, with a warning: {partial.error_message}")

        def send_unacknowledged(spans: list[Span]) -> None:
            if rest := [span for span in spans if _copy_id(span) not in acknowledged]:
                oversize.send_split(rest, send, warn)

        try:
            delivery.deliver(spool, send_unacknowledged)
        except exporters.Retryable as error:
            self._throttled_until = time.monotonic() + min(max(error.delay, 0.1), _MAX_THROTTLE_SECONDS)
            raise
        del self._acknowledged[spool.directory]

    def serve(self) -> bool:
        """Forward with retries. Return True once nothing is waiting, or False on giving up."""
        last_active = failing_since = time.monotonic()
        while spools := self.waiting():
            now = time.monotonic()
            failures = 0
            for spool in spools:
                try:
                    self.forward(spool)
                except OSError:
                    failures += 1
            if not failures:
                failing_since = now
            if not failures or any(spool.is_live() for spool in spools):
                last_active = now
            elif now - max(last_active, self._throttled_until) > _GIVE_UP_SECONDS:
                return False
            pause_until = time.monotonic() + min(0.1 + (now - failing_since) / 10, _MAX_PAUSE_SECONDS)
            # A new agent ends the pause, so that it learns the endpoint's state at once.
            while time.monotonic() < pause_until and len(self.waiting()) <= len(spools):
                time.sleep(0.05)
        return True


def _copy_id(span: Span) -> tuple[str, bool]:
    return span.span_id, names.PROVISIONAL in span.attributes


def _check_listening(endpoint: str) -> None:
    """Fail within a second if the endpoint is down, since an agent may be waiting to exit."""
    url = urlsplit(endpoint)
    if not getproxies().keys() & {"http", "https"}:
        port = url.port or {"http": 80, "https": 443}.get(url.scheme, 4317)
        socket.create_connection((url.hostname, port), timeout=1).close()


def _main(endpoint: str, store_path: Path) -> None:
    forwarder = Forwarder(store_path, endpoint)
    # Check again after releasing the lock: an agent may have started just before, and found the lock held.
    while forwarder.waiting():
        with background.try_lock(store_path, endpoint) as has_lock:
            if not has_lock or not forwarder.serve():
                return


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]))
