"""Starts the delivery process, which empties a store's spools: the forwarder for an endpoint, or else the drainer.

It is detached, so it outlives a crash or an outage. A lock allows only one of each.
"""

import fcntl
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from otel_agent_replay._agent.recorder import faults
from otel_agent_replay.model.records import SpoolMetadata
from otel_agent_replay.project import secure_files
from otel_agent_replay.spool.writer import SpoolWriter

# The agent has priority. A much lower one would let a busy machine's spool fill up.
_DETACH_SCRIPT = "import os, sys; os.nice(5); os.fork() or os.execv(sys.argv[1], sys.argv[1:])"
_CHECK_SECONDS = 5
# A shorter run with a small spool starts no drainer: the next command that reads the store ingests it.
_LONG_RUN_SECONDS = 10 * 60
_monotonic = time.monotonic  # Without our hook, which is installed later.


def drain_threshold(about: SpoolMetadata) -> float:
    """Return the size in bytes at which a spool is emptied without delay."""
    return float(about["settings"]["spool_limit_mb"] * 2**20 / 4)


def start(python: str, store_path: Path, endpoint: str | None, environment: Mapping[str, str]) -> None:
    import subprocess

    package = "otel_agent_replay.ingest.spools"
    arguments = [f"{package}.forwarder", endpoint] if endpoint else [f"{package}.drainer"]
    subprocess.run(
        [python, "-I", "-S", "-c", _DETACH_SCRIPT, python, "-P", "-m", *arguments, str(store_path)],
        env={name: value for name, value in environment.items() if name != "OTR_SPOOL"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _lock_path(store_path: Path, endpoint: str | None) -> Path:
    import hashlib

    name = f".forwarder-{hashlib.sha256(endpoint.encode()).hexdigest()[:16]}" if endpoint else ".drainer"
    return store_path / "spool" / name


@contextmanager
def try_lock(store_path: Path, endpoint: str | None) -> Iterator[bool]:
    """Hold the delivery process's lock. Yield False if another process has it."""
    with secure_files.create(_lock_path(store_path, endpoint)) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield False
        else:
            yield True


class DeliverySupervisor:
    """Keeps the delivery process running, from inside an agent that is long-lived or has a large spool."""

    def __init__(self, spool: SpoolWriter) -> None:
        self._spool = spool
        self._threshold = drain_threshold(spool.about)
        self._environment = dict(os.environ)  # Before the agent can point it at another bucket or proxy.
        self._started_at = self._checked_at = _monotonic()
        self._was_large = False

    @faults.suppress_errors
    def check(self) -> None:
        """Print the delivery process's warnings, and start it if it is due. Cheap enough to call after each record."""
        now, is_large = _monotonic(), self._spool.used >= self._threshold
        if now - self._checked_at < _CHECK_SECONDS and (self._was_large or not is_large):
            return
        self._checked_at, self._was_large = now, is_large
        about, store_path = self._spool.about, self._spool.directory.parent.parent
        if "fork" in about:  # A fork runs in a sandbox, and the runner ingests its spool.
            return
        from otel_agent_replay.spool import reader, warnings

        for message in warnings.take(store_path):
            faults.warn(message)
        is_due = is_large or now - self._started_at > _LONG_RUN_SECONDS
        if is_due and not reader.is_locked(_lock_path(store_path, about["endpoint"])):
            start(about["python"], store_path, about["endpoint"], self._environment)
