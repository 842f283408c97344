"""A sandbox, as each mechanism of isolation describes it to the runner."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(slots=True)
class Sandbox:
    level: Literal["kernel", "guard"]
    mechanism: str
    # A sentence for the report, on what the sandbox does not prevent.
    stays_open: str
    # The arguments that go before `-- COMMAND`.
    prefix: list[str] = field(default_factory=list)
    # Directories in which native code can write, and whose changes the kernel discards.
    overlays: list[str] = field(default_factory=list)
    # The prefix with which those directories are read-only instead.
    read_only_prefix: list[str] = field(default_factory=list)
    # Whether every process inside ends with the prefix's program.
    ends_processes: bool = False
    # Whether that program needs SIGTERM to clean up, rather than SIGKILL.
    is_supervised: bool = False
    # Whether the supervisor runs inside, and so reports what native code attempts.
    sees_native_code: bool = False
    # If there are any, the only loopback ports on which the agent can reach its own servers.
    ports: list[int] = field(default_factory=list)

    def wrap(self, command: list[str]) -> list[str]:
        return [*self.prefix, "--", *command] if self.prefix else command


class Unavailable(Exception):
    """A mechanism does not work here. The message says why."""
