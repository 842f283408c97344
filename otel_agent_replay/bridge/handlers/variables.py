"""The messages about environment variables."""

import json
import linecache
import os
import re
from functools import cache

from otel_agent_replay._agent.hooks.reads import environment
from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.handlers import machine
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.model import callers
from otel_agent_replay.redact import names, secrets

# These too shape what Node's libraries print.
_OUTPUT_VARIABLES = ("CI", "GITHUB_ACTIONS", "NODE_DISABLE_COLORS", "NODE_ENV", "TERM_PROGRAM", "TF_BUILD")
_WORD = re.compile(r"\w\w+")
# The variables that have been copied, and that no module so far has named.
_unnamed: dict[str, str] = {}


@handles("variable")
def read_variable(session: Session, message: Message, data: bytes) -> Message:
    name, live = message["name"], message["value"]
    if not (message["is_own"] or name in _OUTPUT_VARIABLES or environment.matters_to_libraries(name)):
        return {"value": live}
    return {"value": _read(session, message, name, live, is_own=message["is_own"])}


@handles("variables_listed")
def list_variables(session: Session, message: Message, data: bytes) -> Message:
    """Count a copy of the environment as a read of each variable that the project's code names."""
    live: dict[str, str] = json.loads(data)
    words = {word for path in callers.foreign_modules() for word in _words_in(path)}
    named = words & live.keys()
    _unnamed.update((name, value) for name, value in live.items() if name not in named)
    if session.agent.is_rebuilt:  # These get dummies.
        named |= {word for word in words if word.isupper() and "_" in word and names.is_likely(word)}
    return {"values": {name: _read(session, message, name, live.get(name), is_own=True) for name in sorted(named)}}


def read_named_in(session: Session, path: str) -> None:
    """Count the variables that a newly loaded module names as read, if an earlier copy holds them."""
    for name in sorted(_words_in(path) & _unnamed.keys() if _unnamed else ()):
        _read(session, {}, name, _unnamed.pop(name), is_own=True)


@handles("variables_set")
def set_variables(session: Session, message: Message, data: bytes) -> None:
    for name, value in json.loads(data).items():
        secrets.learn_variable(name, value or "")
        if message["is_own"]:
            environment.set_by_agent.add(name)


@handles("recorded_variables")
def recorded_variables(session: Session, message: Message, data: bytes) -> Message:
    """Reply with the values that a replayed process starts with, so that libraries and copies have them too."""
    live: dict[str, str] = json.loads(data)
    recorded = session.agent.playback.run.environment.items()
    return {
        "values": {
            name: value
            for name, value in recorded
            if _WORD.fullmatch(name)
            and name not in machine.FACTS
            and not environment.describes_machine(name, live.get(name))
        }
    }


def with_optional_env_files(command: list[str]) -> list[str]:
    """Return a command that starts without the files of Node's `--env-file`, since a replay has the variables."""
    start = next((at for at, word in enumerate(command) if os.path.basename(word) in ("node", "tsx")), len(command))
    return command[:start] + [re.sub(r"^--env-file(?==|$)", r"\g<0>-if-exists", word) for word in command[start:]]


def _read(session: Session, message: Message, name: str, live: str | None, *, is_own: bool) -> str | None:
    if is_own and names.is_likely(name):
        secrets.variables_read.add(name)
    agent = session.agent
    value = agent.boundary.read_env(name, session.scope(message), live)
    if value is None and is_own and agent.is_rebuilt:
        from otel_agent_replay._agent.player import rebuilt

        return rebuilt.read_unset(agent.playback.journal, name, is_own_code=True)
    return value


@cache
def _words_in(path: str) -> frozenset[str]:
    return frozenset(_WORD.findall("".join(linecache.getlines(path))))
