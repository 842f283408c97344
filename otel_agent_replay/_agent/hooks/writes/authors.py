"""Decides on whose behalf a file is changed: the agent's, or a library's that only keeps a cache or a log."""

import inspect
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

from otel_agent_replay._agent.hooks.reads import file_kinds, machine
from otel_agent_replay.model import callers, lazy_regex
from otel_agent_replay.model.callers import Code
from otel_agent_replay.model.run import BY_LIBRARY, LIBRARY_STATE, WRITTEN_BY
from otel_agent_replay.project import paths
from otel_agent_replay.redact import secret_files

_NOT_FILES = ("/dev/", "/proc/", "/sys/")
# These only run a function on another thread, as `aiofiles` and `asyncio.to_thread` have them do.
_THREAD_POOLS = ("concurrent.futures.", "threading", "anyio.", "trio.")
_IMPORTING = ("importlib._bootstrap", "_frozen_importlib")
_MAX_TEMPORARY_PATHS = 10_000
# The name of a library's function whose purpose is to change what is stored.
_STORING = lazy_regex.pattern(
    r"(?i)(?<![a-z])a?(add|append|clear|commit|create|del|delete|dump|flush|forget|insert|login|logout|persist|pop|put"
    r"|register|remember|remove|reset|save|set|store|sync|unset|update|upsert|write)(item|attr|value|default)?(?![a-z])"
)
_WRAPPER = lazy_regex.pattern(r"wrap|inner|decorat")

# The latest files and directories that libraries made through `tempfile`, in order.
_temporary_paths: dict[str, None] = {}


def action_prefix(path: str) -> str | None:
    """Return "" if the agent named this file, `BY_LIBRARY` if a library did, and None if it is housekeeping.

    Return `LIBRARY_STATE` for a hidden file that a library may change either for the agent or for itself.
    """
    code, frame = callers.caller()
    if path.startswith(_NOT_FILES) or callers.is_logging():
        return None
    if code is Code.HOUSEKEEPING:  # What dotenv reads is housekeeping, but `set_key` changes the file that it is given.
        calls = _calls_from_agent(frame) if callers.is_called_from(("dotenv.",)) else []
        return BY_LIBRARY if calls and path in _paths_among(_arguments(calls[0])) else None
    if code is Code.OWN or str(frame.f_globals.get("__name__")).startswith(_THREAD_POOLS):
        return ""
    calls = _calls_from_agent(frame)
    arguments = _arguments(calls[0]) if calls else []
    if not _paths_among(arguments).isdisjoint((path, os.path.splitext(path)[0])):  # A suffix may have been added.
        return ""
    name = machine.from_project_root(path)
    if paths.is_housekeeping(name) or callers.is_called_from(_IMPORTING) or callers.is_telemetry():
        return None
    note_if_temporary(path)
    lineage = {path, *map(str, Path(path).parents[:-1])}
    # The temporary directory itself has another mode in a sandbox, which a library may then correct.
    is_temporary_directory = path == getattr(sys.modules.get("tempfile"), "tempdir", None)
    if is_temporary_directory or any(place in _temporary_paths for place in lineage):
        return None
    if paths.is_user_state(name):
        # An object may have been given its directory earlier.
        held = (value for argument in arguments for value in _attributes(argument))
        is_asked_for = _STORING.search(_function_name(calls)) or lineage & _paths_among([*arguments, *held])
        return BY_LIBRARY if is_asked_for else LIBRARY_STATE if calls else None
    return BY_LIBRARY


def stand_in(path: str) -> dict[str, str] | None:
    """Return what is recorded in place of the content, if a library is writing a file that may hold a login."""
    calls = _calls_from_agent(callers.caller()[1])
    names = machine.portable(path), _function_name(calls)
    is_hidden = paths.is_user_state(machine.from_project_root(path))
    if secret_files.holds_credentials(path) or (is_hidden and any(map(file_kinds.is_named_as_login, names))):
        return {WRITTEN_BY: str(calls[0].f_globals.get("__name__")).partition(".")[0]} if calls else None
    return None


def called_names() -> list[str]:
    """Return the library that the agent's code is calling, and the function, which another library may export."""
    calls = [call for call in _calls_from_agent(callers.caller()[1]) if callers.code_of(call) is Code.LIBRARY]
    names = (name for call in calls[:1] for name in (str(call.f_globals.get("__name__")), _function_name(calls)))
    return [name.partition(".")[0] for name in names if not name.startswith("__")]


def note_if_temporary(path: str) -> None:
    """Remember a path that a library is making through `tempfile`."""
    if callers.is_called_from(("tempfile",)) and callers.caller()[0] is Code.LIBRARY:
        _temporary_paths[path] = None
        if len(_temporary_paths) > _MAX_TEMPORARY_PATHS:
            _temporary_paths.pop(next(iter(_temporary_paths)), None)


def _calls_from_agent(frame: FrameType | None) -> list[FrameType]:
    """Return the frames from the one that the agent's code called to this one, or none if that is no caller."""
    frames = []
    while frame is not None and callers.code_of(frame) is not Code.OWN:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1] if frame else []


def _function_name(calls: list[FrameType]) -> str:
    return next((name for call in calls if not _WRAPPER.search(name := call.f_code.co_name)), "")


def _arguments(frame: FrameType) -> list[object]:
    """Return the arguments of a call, as in `table.to_csv(path)`."""
    names, varargs, keywords, variables = inspect.getargvalues(frame)
    arguments = [variables.get(name) for name in names]
    if type(extra := variables.get(varargs or "")) is tuple:
        arguments += extra
    if type(options := variables.get(keywords or "")) is dict:
        arguments += options.values()
    return arguments


def _attributes(value: object) -> list[object]:
    try:  # Not `vars`, which may run the object's own code.
        return list(object.__getattribute__(value, "__dict__").values())
    except AttributeError:
        return []


def _paths_among(values: Iterable[object]) -> set[str]:
    return {os.path.abspath(value) for value in values if isinstance(value, str | Path)}
