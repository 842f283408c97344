"""Keeps a replay's servers and telemetry away from the real network."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks import imports
from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay.model import scope as scopes

# Each signal's module, its exporter, and the names that the SDK's versions have for the result of an export.
_OTLP = (
    ("trace_exporter", "OTLPSpanExporter", ("SpanExportResult",)),
    ("_log_exporter", "OTLPLogExporter", ("LogRecordExportResult", "LogExportResult")),
    ("metric_exporter", "OTLPMetricExporter", ("MetricExportResult",)),
)


def confine_listeners(directory: Path, ports: list[int], on_bound: Callable[[Any, Any], None]) -> None:
    """Bind servers to one of `ports`, or to any free one, on the loopback interface.

    The real server may hold the usual port, and real clients must not reach a replay. `on_bound` is called with each
    of the agent's sockets and the address that it asked for.
    """

    def move_listeners(socket: ModuleType) -> None:
        @patch(socket.socket, "bind")
        def bind(original: Any, self: Any, address: Any) -> None:
            is_named = self.family == socket.AF_UNIX and address
            if self.family in (socket.AF_INET, socket.AF_INET6):
                host = "127.0.0.1" if self.family == socket.AF_INET else "::1"
                _bind_first_free(lambda port: original(self, (host, port)), ports or [0])
            elif is_named and not os.fsdecode(address).startswith((str(directory), "\0")):
                original(self, str(directory / hashlib.sha256(os.fsencode(address)).hexdigest()[:12]))
            else:
                original(self, address)
            if scopes.current() is not None:  # A muted one is a hook's own, such as the stand-in for a database.
                on_bound(self, address)

    def move_temporary_directory(process: ModuleType) -> None:
        """Move the directory in which multiprocessing keeps the sockets between its processes."""
        process.current_process()._config["tempdir"] = str(directory)

    imports.after("socket", move_listeners)
    imports.after("multiprocessing.process", move_temporary_directory)


def _bind_first_free(bind: Callable[[int], None], ports: list[int]) -> None:
    for port in ports[:-1]:
        with suppress(OSError):
            return bind(port)
    return bind(ports[-1])


def silence_exporters(directory: Path, on_dropped: Callable[[], None]) -> None:
    """Drop the agent's OTLP exports, which must neither reach the production backend nor delay its exit."""

    def drop_exports(exporter: str, results: tuple[str, ...], module: ModuleType) -> None:
        result = next((vars(module)[name] for name in results if name in vars(module)), None)
        if result is not None and hasattr(module, exporter):

            @patch(getattr(module, exporter), "export")
            def export(*_: Any, **__: Any) -> Any:
                on_dropped()
                return result.SUCCESS

    def redirect_channels(grpc: ModuleType) -> None:
        """Point every channel at a missing socket, since gRPC connects from C. The agent's own channels are refused."""

        @patch(grpc, "insecure_channel", "secure_channel")
        def channel(original: Any, target: str, *args: Any, **kwargs: Any) -> Any:
            return original(f"unix:{directory}/nowhere", *args, **kwargs)

    for transport in ("grpc", "http"):
        for module, exporter, results in _OTLP:
            name = f"opentelemetry.exporter.otlp.proto.{transport}.{module}"
            imports.after(name, partial(drop_exports, exporter, results))
    for name in ("grpc", "grpc.aio"):
        imports.after(name, redirect_channels)
