"""The messages about what an agent does to files, which a replay compares."""

import os
from collections import OrderedDict
from typing import Any

from otel_agent_replay._agent.hooks.writes import open_files
from otel_agent_replay._agent.hooks.writes.open_files import OpenFile
from otel_agent_replay._agent.recorder import native_writes
from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.session import Session, handles
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.run import BY_LIBRARY, FileChange
from otel_agent_replay.project import paths
from otel_agent_replay.redact import secret_files

_MAX_DRAFTS = 32
# By session and the agent's number for the file, with whether a library is writing it.
_open: dict[tuple[Session, int], tuple[OpenFile, bool]] = {}
# By path, what libraries have written lately. By the time that we hear of a rename, the file has gone.
_drafts: OrderedDict[str, open_files.Content] = OrderedDict()


@handles("write_open")
def open_file(session: Session, message: Message, data: bytes) -> None:
    files, flags = session.agent.files, message["flags"]
    path = files.absolute(message["path"])
    if (prefix := files.action_prefix(path, message["author"])) is None:
        return
    action = "append" if flags & os.O_APPEND else "write" if flags & (os.O_CREAT | os.O_TRUNC) else "update"
    keeps_content = not secret_files.holds_credentials(path)
    file = OpenFile(action, files.name(path), path, session.scope(message), prefix=prefix, keeps_content=keeps_content)
    _open[session, message["file"]] = file, bool(prefix)


@handles("write")
def write(session: Session, message: Message, data: bytes) -> None:
    """Take an `action` such as a seek, or else written bytes."""
    if opened := _open.get((session, message["file"])):
        with scopes.using(session.scope(message)):
            if "action" in message:
                opened[0].on_operation(message["action"], message["detail"])
            else:
                opened[0].on_write(data, len(data))


@handles("write_close")
def close_file(session: Session, message: Message, data: bytes) -> None:
    if opened := _open.pop((session, message["file"]), None):
        file, is_by_library = opened
        content = file.on_remote_close()
        if is_by_library:
            _drafts[file.path] = content
            if len(_drafts) > _MAX_DRAFTS:
                _drafts.popitem(last=False)


@handles("native_code")
def note_native_code(session: Session, message: Message, data: bytes) -> None:
    native_writes.foreign_libraries.add(message["name"])


@handles("change")
def change(session: Session, message: Message, data: bytes) -> None:
    files, scope, action = session.agent.files, session.scope(message), message["action"]

    def report(action: str, path: str, detail: Any) -> None:
        if (prefix := files.action_prefix(path, message["author"])) is not None:
            change = FileChange(prefix + action, files.name(path), detail)
            session.agent.boundary.file_changed(change, scope.latest_step, scope)

    path, target = files.absolute(message["path"]), files.absolute(message["target"]) if "target" in message else ""
    if action == "rename" and files.action_prefix(target, message["author"]) == BY_LIBRARY:
        # A library's file may come from a temporary one, whose name differs in every run. Only the outcome counts.
        draft = _drafts.pop(path, None)
        content = draft.summary() if draft else {"from": files.name(path)}
        report("remove", path, None)
        report("write", target, None if secret_files.holds_credentials(target) else content)
    elif action != "mkdir" or not (message["author"] or paths.is_housekeeping(files.name(path))):
        report(action, path, files.name(target) if target else message.get("detail"))
