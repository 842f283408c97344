"""What the bridge does with each type of message. Importing this package registers the handlers."""

from otel_agent_replay.bridge.handlers import (
    calls,
    commands,
    files,
    machine,
    process,
    reads,
    stdin,
    timers,
    variables,
    writes,
)

__all__ = ["calls", "commands", "files", "machine", "process", "reads", "stdin", "timers", "variables", "writes"]
