"""The messages about the commands that an agent starts."""

import errno
import json
import os

from otel_agent_replay._agent.hooks.processes import naming
from otel_agent_replay._agent.hooks.processes.command import Fields
from otel_agent_replay.bridge.command import Command
from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.model.values import EncodedError

_REFUSED = {"errno": errno.EACCES}
# Those that are running, by id.
_commands: dict[str, Command] = {}


@handles("command")
def open_command(session: Session, message: Message, data: bytes) -> Message:
    agent = session.agent
    naming.set_root(agent.root)
    words, directory = agent.files.moved_command(message["words"]), agent.files.absolute(message["directory"])
    call = naming.describe_command(words, shell=message["shell"], cwd=directory, executable=message.get("executable"))
    call.input |= message["streams"]
    passed, inherited = json.loads(data)
    passed = agent.files.moved_command(passed)
    call.details = naming.own_variables(passed, inherited) | naming.withheld_variables(passed, set(inherited))
    call.missing, call.started_ns = message["missing"], message["started_ms"] * 10**6
    if _end_all not in agent.process.at_end:
        agent.process.at_end.append(_end_all)
    try:
        _commands[message["id"]] = Command(agent, call, session.tasks(message))
    except PermissionError:
        return _REFUSED
    return {}


@handles("command_started")
async def start(session: Session, message: Message, data: bytes) -> Message:
    """Take the child's `pid` or an `errno`, or reply with the recorded one. The bytes are a waiting agent's input."""
    command = _commands[message["id"]]

    async def outcome() -> Fields:
        if "pid" not in message:
            number = message.get("errno", errno.EACCES)
            raise OSError(number, os.strerror(number))
        return {"pid": message["pid"]}

    try:
        pid = await command.start(outcome, is_concurrent=not message["waits"])
    except (OSError, EncodedError) as error:
        del _commands[message["id"]]
        return {"errno": error.errno if isinstance(error, OSError) else error.value["value"][0]}
    if message["waits"]:
        await command.give_input(data)
    return {"pid": pid}


@handles("command_use")
async def use(session: Session, message: Message, data: bytes) -> Message:
    command, tasks = _commands[message["id"]], session.tasks(message)
    answer = message.get("answer", {})
    try:
        step, answer = await command.use(message["sent"], data, answer, tasks, message["started_ms"] * 10**6)
    except PermissionError:
        return {"answer": _REFUSED}
    return {"step": step, "answer": answer}


@handles("command_event")
async def record_event(session: Session, message: Message, data: bytes) -> None:
    await _commands[message["id"]].record(message["event"], data)


@handles("command_next")
async def replay_event(session: Session, message: Message, data: bytes) -> Message:
    replayed = await _commands[message["id"]].replay(message.get("step"))
    return {"event": replayed[0], "data": replayed[1]} if replayed else {}


@handles("command_ended")
def end(session: Session, message: Message, data: bytes) -> None:
    _commands.pop(message["id"]).end()


def _end_all() -> None:
    for command in _commands.values():
        command.end()
