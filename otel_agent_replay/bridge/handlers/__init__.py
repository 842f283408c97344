"""What the bridge does with each type of message. Importing this package registers the handlers."""

from otel_agent_replay.bridge.handlers import calls, files, process, reads, variables, writes

__all__ = ["calls", "files", "process", "reads", "variables", "writes"]
