"""The time zone and the locale, which a runtime reads once, when it starts."""

import os

from otel_agent_replay._agent.boundary import Read
from otel_agent_replay._agent.hooks.reads import machine
from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.model.run import Run


def _locale() -> str:
    return next(filter(None, map(os.environ.get, ("LC_ALL", "LC_MESSAGES", "LANG"))), "C")


# By the variable that sets it, each fact's source and how it is found.
FACTS = {"TZ": ("time zone", machine.time_zone), "LC_ALL": ("locale", _locale)}


@handles("machine")
def read_facts(session: Session, message: Message, data: bytes) -> None:
    for source, find in FACTS.values():
        session.agent.boundary.read(Read(source, "", incidental=True), session.scope(message), find)


def recorded_facts(run: Run) -> dict[str, str]:
    """Return the variables that give a replayed process those facts of the recording that differ here."""
    recorded = {reads.source: reads.values[0] for reads in run.reads if not reads.site}
    wanted = {variable: (recorded.get(source), find()) for variable, (source, find) in FACTS.items()}
    return {variable: value for variable, (value, live) in wanted.items() if isinstance(value, str) and value != live}
