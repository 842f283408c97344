"""The files that an agent without hooks has changed. A replay restores them first, and compares the outcome."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import psutil

from otel_agent_replay._agent.boundary import Read
from otel_agent_replay._agent.hooks.writes.open_files import content_of
from otel_agent_replay.bridge.agent import Agent
from otel_agent_replay.bridge.proxy import program, snapshots
from otel_agent_replay.bridge.proxy.snapshots import Snapshot
from otel_agent_replay.fingerprints import commands, file_roles
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import values
from otel_agent_replay.model.run import BY_LIBRARY, FileChange, Run
from otel_agent_replay.model.supervision import GUARDED
from otel_agent_replay.project import versions
from otel_agent_replay.redact import secret_files

# A file's text before the run, None if it did not exist, or False if that is not known.
Earlier = str | Literal[False] | None
_EARLIER = "file before the run"
# A restored file gets this time, so that any write shows.
_LONG_AGO = 10**9, 10**9


def record(agent: Agent, start: Snapshot) -> list[str]:
    """Record the changes since the command's start, and return the names of the files."""
    names = _without_builds(start, start.changed())
    in_use = _open_for_writing() if names else set()  # Such as the file to which `tee` copies our own output.
    names = [name for name in names if start.path(name) not in in_use]
    for change in _changes(start, {name: _read(agent, name, _earlier(start, name)) for name in names}):
        agent.boundary.file_changed(change, "", agent.process.scope)
    return names


def restore(agent: Agent, run: Run, today: Snapshot) -> tuple[dict[str, Earlier], list[events.Event]]:
    """Put back, in the sandbox, the files that the run changed. Returns them, and what the verdict must know."""
    restored = {reads.site: _read(agent, reads.site, False) for reads in run.reads if reads.source == _EARLIER}
    changes = {change.path: change for change in run.file_changes}
    findings: list[events.Event] = []
    for name, earlier in restored.items():
        path = today.path(name)
        is_ours = name in today.outside or not (os.path.isabs(name) or name.startswith("$") or ".." in name.split("/"))
        if earlier is False or not is_ours or (text := _text_or_none(path)) == earlier:
            continue
        if earlier is not None and text != _later(earlier, changes.get(name)):
            findings += _edited(name, path)
        with suppress(OSError):
            _put_back(GUARDED + path, earlier)
    return restored, findings


def replayed(start: Snapshot, restored: dict[str, Earlier], names: list[str]) -> Iterator[FileChange]:
    """Yield a replay's changes to these files, in the form that the recording has."""
    return _changes(start, {name: restored.get(name) for name in _without_builds(start, names)})


def _changes(start: Snapshot, changed: dict[str, Earlier]) -> Iterator[FileChange]:
    for name, earlier in changed.items():
        path = start.path(name)
        action, detail = ("write", content_of(path)) if os.path.lexists(path) else ("remove", None)
        if earlier is False:  # A replay cannot start from the same content, so only an edit makes this count.
            action = BY_LIBRARY + action
        elif earlier and isinstance(detail, str) and detail.startswith(earlier) and detail != earlier:
            action, detail = "append", detail.removeprefix(earlier)
        yield FileChange(action, name, detail)


def _read(agent: Agent, name: str, live: Earlier) -> Earlier:
    read = Read(_EARLIER, name, incidental=True)
    value = values.encode(agent.boundary.read(read, agent.process.scope, partial(values.Encoded, live)))
    return value if value is None or isinstance(value, str) else False


def _earlier(start: Snapshot, name: str) -> Earlier:
    path, root = start.path(name), Path(start.root)
    # A sandbox has overlays only for the project and the temporary directory.
    is_out_of_reach = name in start.outside and not snapshots.is_temporary(path)
    if is_out_of_reach or secret_files.holds_credentials(path):
        return False
    if name in start.texts:
        return start.texts[name]
    if name not in start.versions and start.is_complete:
        return None
    committed = b"" if name in start.outside else versions.file_at("HEAD", root, name)
    size = start.versions[name][1] if name in start.versions else len(committed)
    with suppress(UnicodeDecodeError):
        if 0 < len(committed) == size <= snapshots.MAX_TEXT_BYTES:
            return committed.decode()
    return False


def _later(earlier: str | None, change: FileChange | None) -> object:
    if change and change.action == "append":
        return f"{earlier}{change.detail}"
    return change and change.detail


def _text_or_none(path: str) -> object:
    return content_of(path) if os.path.lexists(path) else None


def _edited(name: str, path: str) -> Iterator[events.Event]:
    if os.path.lexists(path):
        yield events.InputFileDiffers(name)
        if commands.is_code(Path(path)) or file_roles.is_named_as_prompt_or_settings(name):
            reason = f"{name} has been edited since the run changed it, and the replay read the recorded one"
            yield events.Unverifiable(None, reason)


def _put_back(path: str, text: str | None) -> None:
    if text is None:
        os.unlink(path)
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.write(text)
    os.utime(path, _LONG_AGO)


def _without_builds(start: Snapshot, names: Iterable[str]) -> list[str]:
    """Leave out logs and caches, and programs that the command has compiled."""
    return [name for name in names if not (snapshots.is_ignored(name) or program.is_binary(start.path(name)))]


def _open_for_writing() -> set[str]:
    listed = (process.info["open_files"] or () for process in psutil.process_iter(["open_files"]))
    return {file.path for files in listed for file in files if getattr(file, "mode", "w") != "r"}
