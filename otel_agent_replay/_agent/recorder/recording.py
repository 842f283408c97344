"""Begins and ends one recording. `otr run` does this outside the agent, and `instrument()` inside it."""

import os
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote, urlsplit

from otel_agent_replay._agent.recorder import background, faults, launched_command
from otel_agent_replay._agent.recorder.record_writer import RecordWriter
from otel_agent_replay.model.attributes import FORMAT_VERSION
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.records import Record, SpoolMetadata, new_span_id, new_trace_id
from otel_agent_replay.project import paths, versions
from otel_agent_replay.project.settings import Settings
from otel_agent_replay.redact import credentials, secrets
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.spool import frames, writer

_DELIVERY_TIMEOUT_SECONDS = 5.0


class UnwritableStore(OtrError):
    """The store is full or read-only. An agent then runs without being recorded."""


def resolve_endpoint(option: str | None) -> str | None:
    """Return the validated endpoint from the option or from `OTR_ENDPOINT`, or None if neither is set."""
    endpoint = (option or os.environ.get("OTR_ENDPOINT") or "").strip().rstrip("/")
    if not endpoint:
        return None
    try:
        parts = urlsplit(endpoint)
        is_valid = parts.scheme in ("http", "https", "grpc", "grpcs") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or "@" in endpoint:
        raise OtrError(
            f"The endpoint {credentials.redact_url(endpoint)} cannot be used. Give one such as "
            "http://localhost:4318 or grpc://localhost:4317 (or https, grpcs), with any token in OTR_TOKEN."
        )
    return parts.geturl()


def _command_name(command: list[str]) -> str:
    """Return the script or module that a command runs, or else its program."""
    for before, word in zip(["", *command], command, strict=False):
        if before == "-m" or word.endswith(".py"):
            return os.path.basename(word)
    return os.path.basename(command[0])


def _resource_attributes(name: str, redactor: Redactor) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "").split(","))
    attributes = {key.strip(): unquote(value.strip()) for key, equals, value in pairs if equals}
    service = os.environ.get("OTEL_SERVICE_NAME") or attributes.get("service.name") or name.removesuffix(".py")
    return {**redactor.value(attributes), "service.name": service}


class Recording:
    def __init__(
        self,
        store_path: Path,
        command: list[str],
        settings: Settings,
        endpoint: str | None,
        hash_seed: str | None,
        *,
        location: tuple[Path, Path] | None = None,
        extra_about: dict[str, Any] | None = None,
        begins_late: bool = False,
    ) -> None:
        """Create the spool and write its `command` record.

        `location` is the project's root and the command's working directory. `extra_about` goes into `about.json`.
        `begins_late` says that the program is already running.
        """
        self.store_path, self.endpoint = store_path, endpoint
        self._root, working_directory = location or (paths.find_root(Path.cwd()), Path.cwd())
        span_id, trace_id = new_span_id(), new_trace_id()
        self.trace_id = trace_id
        name = _command_name(command)
        secrets.learn_environment(os.environ)
        redactor = Redactor(Policy.from_table(settings.redact, self._root).validate())
        about: SpoolMetadata = {
            "format": FORMAT_VERSION,
            "root": str(self._root),
            "endpoint": endpoint,
            "python": sys.executable,  # It has this package's dependencies, which the agent's may lack.
            "settings": asdict(settings) | {"webhook": ""},  # Its address is often a credential.
            "resource": _resource_attributes(name, redactor),
            "run": {"id": span_id, "trace": trace_id},
            "begins_late": begins_late,
        }
        about.update(cast(SpoolMetadata, extra_about or {}))
        try:
            self.spool = writer.create(store_path, about)
        except OSError as error:
            message = f"Cannot record into {store_path}: {error.strerror}. Choose another with --store."
            raise UnwritableStore(message) from None
        except OtrError as error:
            raise UnwritableStore(str(error)) from None
        self._writer = RecordWriter(self.spool)
        entry = {
            "command": secrets.redact_command(paths.portable(command, self._root)),
            "folder": paths.relative(str(working_directory), self._root),
            "tools": settings.tools,
            "entries": settings.entries,
            "packages": settings.packages,
            "stopwatches": settings.stopwatches,
            "hash_seed": hash_seed,
            **({"begins_late": True} if begins_late else {}),
        }
        now = self._writer.now()
        self._write({"type": "command", "id": span_id, "trace": trace_id, "name": name, "entry": entry, "time": now})

    def _write(self, record: Record) -> None:
        self._writer.write(record, always=True)

    @faults.suppress_errors
    def finish_startup(self) -> None:
        """Do the slower part of the start, which may run concurrently with the agent."""
        self._write({"type": "checkout", "facts": versions.checkout(self._root), "time": self._writer.now()})
        if self.endpoint:
            background.start(sys.executable, self.store_path, self.endpoint, os.environ)

    def latest_trace_id(self) -> str | None:
        """Return the trace id of the latest run, or None if neither a hooked process nor the proxy has joined."""
        latest = self.spool.directory / "latest"
        if not latest.exists():
            return None
        written = latest.read_text(encoding="ascii")
        return written if len(written) == len(self.trace_id) else self.trace_id  # A full disk may have cut it short.

    @faults.suppress_errors
    def mark_incomplete(self, cause: str) -> None:
        self._write({"type": "lost", "run": self.spool.about["run"]["id"], "cause": cause})

    def discard(self) -> None:
        shutil.rmtree(self.spool.directory)

    @faults.suppress_errors
    def end(self, status: int | None, *, stopped: bool = False) -> None:
        """Write the `exit` record. `status` is negative for a signal, and None if it is not known."""
        launched_command.warn(self.spool)
        if self.spool.has_gap():
            self._write(frames.GAP | {"time": self._writer.now()})
        self._write({"type": "exit", "status": status, "stopped": stopped, "time": self._writer.now()})

    def await_delivery(self) -> bool:
        """Wait briefly for the forwarder, since a container stops with its agent. Return whether all was sent."""
        from otel_agent_replay.spool import warnings

        is_delivered = not self.endpoint or self._wait_for_forwarder()
        for message in warnings.take(self.store_path):
            faults.warn(message)
        return is_delivered

    def delivery_failure(self) -> str:
        """Return why the endpoint has not accepted the spans, or "" if that is not known."""
        with suppress(OSError):
            return (self.spool.directory / "unreachable").read_text(encoding="utf-8", errors="replace")
        return ""

    def _wait_for_forwarder(self) -> bool:
        """Return whether the spool was emptied in time. Return at once if the endpoint is known to be down."""
        deadline = time.monotonic() + _DELIVERY_TIMEOUT_SECONDS
        directory = self.spool.directory
        while time.monotonic() < deadline and not (directory / "unreachable").exists():
            if not (directory / "current").exists() and not any(directory.glob("*.sealed")):
                return True
            if self._has_endpoint_timed_out():
                break
            time.sleep(0.01)
        with suppress(OSError):
            (directory / "overdue").touch(mode=0o600)
        return False

    def _has_endpoint_timed_out(self) -> bool:
        """Whether an earlier recording waited for this endpoint in vain, so that this one need not wait again."""
        from otel_agent_replay.spool import reader

        return any(self.spool.directory.parent.glob("*/overdue")) and any(
            (spool.directory / "overdue").exists() for spool in reader.waiting_for(self.store_path, self.endpoint)
        )
