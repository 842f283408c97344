"""What the bridge does with each type of message. Importing this package registers the handlers."""

from otel_agent_replay.bridge.handlers import (
    calls,
    checks,
    commands,
    files,
    frameworks,
    machine,
    process,
    reads,
    services,
    stdin,
    timers,
    variables,
    writes,
)

__all__ = [
    "calls",
    "checks",
    "commands",
    "files",
    "frameworks",
    "machine",
    "process",
    "reads",
    "services",
    "stdin",
    "timers",
    "variables",
    "writes",
]
