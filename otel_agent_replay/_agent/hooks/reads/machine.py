"""Facts that agents put into prompts: the time zone, the host's names, the user and the project's directory."""

import os
import re
import sys
import time
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.boundary import Read
from otel_agent_replay._agent.hooks import imports
from otel_agent_replay._agent.hooks.patching import is_called_by_agent, patch
from otel_agent_replay._agent.hooks.reads import read_value
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.run import ENVIRONMENT_DIRECTORY, HOME_DIRECTORY, PROCESS_ID, PROJECT_DIRECTORY
from otel_agent_replay.project import paths

# Where the project is, and where it was when it was recorded.
_roots: list[Path] = []
# The same for HOME.
_homes: list[str] = []
# The user's directories, innermost first, each with the name that it has on every machine.
_user_directories: list[tuple[str, str]] = []
_DIRECTORY_VARIABLES = {
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
    "TMPDIR": "/tmp",
}

_FACTS = {
    "os": ("cpu_count", "getlogin"),
    "getpass": ("getuser",),
    "multiprocessing": ("cpu_count",),
    "platform": ("machine", "node", "platform", "python_version", "release", "system", "version"),
    "shutil": ("which",),
    "socket": ("getfqdn", "gethostname"),
}
_ZONE_FILE = "/etc/localtime"


def install(root: Path) -> None:
    for name in _FACTS:
        imports.after(name, _hook_facts)

    @patch(os, "getpid")
    def getpid(original: Any) -> Any:
        pid = original()
        shown = read_value("os.getpid", original) if is_called_by_agent() else pid
        return pid if shown == pid else _Pid(pid, shown)

    scope = scopes.process_scope()
    boundary.active().read(Read("time zone", "", incidental=True, restore=_restore_zone), scope, time_zone)
    boundary.active().read(Read(PROCESS_ID, "", incidental=True), scope, os.getpid)
    recorded = {
        source: boundary.active().read(Read(source, "", incidental=True), scope, partial(str, directory))
        for source, directory in directories(root).items()
    }
    set_directories(root, recorded)
    if _roots[1] != root:
        from otel_agent_replay._agent.hooks.reads import moved_project

        moved_project.install(_roots[1], root)


def set_directories(root: Path, recorded: dict[str, str]) -> None:
    """Say where the project is, and what `directories` returned in the recording."""
    _roots[:] = root, Path(recorded[PROJECT_DIRECTORY])
    _homes[:] = os.path.expanduser("~"), recorded[HOME_DIRECTORY]
    named = {os.environ.get(variable, ""): name for variable, name in _DIRECTORY_VARIABLES.items()}
    # The agent's own code gets the recorded HOME, and may pass it to a library.
    named |= dict.fromkeys((recorded[HOME_DIRECTORY], os.path.expanduser("~")), "~")
    usable = ((str(Path(path)), name) for path, name in named.items() if path.strip(os.sep))
    _user_directories[:] = sorted(usable, key=lambda pair: -len(pair[0]))


def directories(root: Path) -> dict[str, str]:
    """Return the directories whose paths differ from machine to machine, by the source of their reads."""
    return {PROJECT_DIRECTORY: str(root), HOME_DIRECTORY: os.path.expanduser("~"), ENVIRONMENT_DIRECTORY: sys.prefix}


def from_project_root(path: str) -> str:
    """Make a path in the project relative. A recorded value may still name the project's location when recorded."""
    for root in _roots:
        if not os.path.isabs(name := paths.relative(path, root)):
            return name
    return os.path.abspath(path)


def portable(path: str) -> str:
    """Like `from_project_root`, but a path in one of the user's directories starts with `~` or `/tmp`."""
    name = from_project_root(path)
    for directory, short_name in _user_directories:
        if f"{name}/".startswith(f"{directory}/"):
            return short_name + name.removeprefix(directory)
    return name


def with_todays_home(text: str) -> str:
    """Move the paths in a recorded text from the recorded HOME to this machine's."""
    today, recorded = _homes
    if today == recorded or not recorded.strip(os.sep):
        return text
    return re.sub(rf"(?<![\w./-]){re.escape(recorded)}(?![\w.-])", lambda _: today, text)


def _hook_facts(module: ModuleType) -> None:
    for name in _FACTS[module.__name__]:
        patch(module, name)(partial(_read_fact, f"{module.__name__}.{name}"))


def _read_fact(source: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not is_called_by_agent():
        return original(*args, **kwargs)
    return read_value(" ".join([source, *map(str, args[:1])]), lambda: original(*args, **kwargs))


class _Pid(int):
    """A pid that prints as the recorded one. Its value is the live one, so that no signal reaches another process."""

    shown: int

    def __new__(cls, pid: int, shown: int | None = None) -> Self:
        self = super().__new__(cls, pid)
        self.shown = shown or pid
        return self

    def __repr__(self) -> str:
        return repr(self.shown)

    def __format__(self, specification: str) -> str:
        return format(self.shown, specification)


def time_zone() -> str:
    """Return the time zone as a value for TZ: its name, or else the rule at the end of the zone file."""
    if (configured := os.environ.get("TZ")) is not None:
        return configured
    try:
        name = os.path.realpath(_ZONE_FILE).partition("/zoneinfo/")[2]
        return name or Path(_ZONE_FILE).read_bytes().split(b"\n")[-2].decode()
    except (OSError, IndexError, ValueError):
        return "UTC"


def _restore_zone(zone: str) -> bool:
    if zone != time_zone() and hasattr(time, "tzset"):
        os.environ["TZ"] = zone
        time.tzset()
    return False
