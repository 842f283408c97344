"""The messages about a process: its start, its modules, its output and its end."""

import json
import sys
from pathlib import Path

from otel_agent_replay.bridge import packages
from otel_agent_replay.bridge.agent import Runtime
from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.handlers import variables
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.model import callers
from otel_agent_replay.model.values import EncodedError
from otel_agent_replay.redact import secrets


@handles("hello")
def hello(session: Session, message: Message, data: bytes) -> None:
    secrets.learn_environment(json.loads(data))
    session.pid = message["pid"]
    installed = packages.installed(Path(message["directory"])) | {message["runtime"]: message["version"]}
    session.agent = session.join(Runtime(message["runtime"], message["pid"], installed))
    session.agent.boundary.expect_late_commands()


@handles("module")
def module(session: Session, message: Message, data: bytes) -> None:
    callers.add_foreign_module(message["path"])
    variables.read_named_in(session, message["path"])


@handles("print")
def print_output(session: Session, message: Message, data: bytes) -> None:
    """A recorded agent has written this itself. A replayed one leaves that to the player."""
    session.agent.boundary.print(data, session.scope(message), len)


@handles("warn")
def warn(session: Session, message: Message, data: bytes) -> None:
    session.agent.boundary.warn(message["text"])


class PreloadError(Exception):
    """A fault in the part of the recorder that runs inside the agent."""


@handles("fault")
def fault(session: Session, message: Message, data: bytes) -> None:
    raise PreloadError(message["text"])


@handles("exit")
def exit_process(session: Session, message: Message, data: bytes) -> None:
    if "error" in message:
        sys.last_value = EncodedError(message["error"])  # Where a boundary looks for an uncaught exception.


@handles("relaunch")
def relaunch(session: Session, message: Message, data: bytes) -> None:
    session.has_relaunched = True
