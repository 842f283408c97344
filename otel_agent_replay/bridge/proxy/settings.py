"""What the runner tells the proxy of a recording. The bridge asks for each by a line, and gets a line of JSON."""

from typing import Any, TypedDict

# The source of the reads that say how to start the agent again.
SURROUNDINGS = "proxy"


class Settings(TypedDict):
    command: list[str]
    # The pid of the command's parent.
    runner: int
    # The key of the certificate authority, and the file of certificates that the agent trusts.
    secret: int
    bundle: str
    # The descriptors of the proxy's socket, of Java's and of each stand-in's, and the servers that those stand in for.
    listeners: list[int]
    servers: list[str]
    # The variables that name a stand-in.
    redirected: list[str]
    # The descriptor of a pipe that ends with the last of the command's processes.
    lifeline: int


class Ending(TypedDict):
    # Its bytes, as Latin-1.
    stdout: str
    stdin: str
    # The lines and columns, if stdout is a terminal.
    terminal: list[int] | None
    # The fields of the `Snapshot` from the command's start.
    snapshot: dict[str, Any]
