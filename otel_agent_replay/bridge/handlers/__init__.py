"""What the bridge does with each type of message. Importing this package registers the handlers."""

from otel_agent_replay.bridge.handlers import calls, process, reads, variables

__all__ = ["calls", "process", "reads", "variables"]
