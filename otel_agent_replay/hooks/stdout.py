"""What the agent prints is part of its result, and what a tool printed is printed again when its body is skipped."""

import io
import sys
from typing import Any

from otel_agent_replay.core import boundary, callers
from otel_agent_replay.core import scope as scopes

# Their lines carry times that no replay repeats.
_LOGGERS = ("logging", "loguru.", "structlog.", "opentelemetry.")


def install() -> None:
    stream = sys.__stdout__
    if not isinstance(stream, io.TextIOWrapper):
        return
    # Each write then reaches the buffer at once, in the scope that made it. The buffer still buffers.
    stream.reconfigure(write_through=True)
    write: Any = stream.buffer.write

    def hooked(data: Any) -> int:
        if (scope := scopes.current()) is None or callers.within(_LOGGERS):
            return int(write(data) or 0)
        boundary.active().print(data := bytes(data), scope, write)
        return len(data)

    stream.buffer.write = hooked  # type: ignore[method-assign]
