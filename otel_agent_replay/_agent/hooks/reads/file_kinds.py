"""Decides how the state of a path is recorded: always, only if the run changes it, or never."""

import os
import re
import sys
from enum import Enum, auto

from otel_agent_replay._agent.hooks.reads import machine
from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.callers import Code
from otel_agent_replay.redact import secret_files


class Kind(Enum):
    # What the agent reads, and what a library such as pandas reads for it in the project.
    INPUT = auto()
    # Python code, a library's own files and git's. These are input only if the run changes them.
    STATE = auto()
    # A file among the installed packages. Its content is never recorded, but a library may download it.
    INSTALLED = auto()
    # A module that another runtime may load. It is input only if the run changes it.
    SOURCE = auto()


_SYSTEM_DIRECTORIES = ("/dev/", "/proc/", "/sys/")
_MACHINE_DIRECTORIES = (
    *("/bin/", "/etc/", "/lib/", "/run/", "/usr/bin/", "/usr/lib/", "/usr/share/", "/var/run/"),
    os.path.dirname(os.__file__) + os.sep,
)
# Git's settings may hold a token, and its packs hold every file that it ever tracked.
_NEVER_RECORDED = re.compile(r"\.(pyc|so)$|/\.otr(/|$)|/\.git/(.*/)?(config|objects/pack)")
_PACKAGES = re.compile(r"/(site|dist)-packages(/|$)")
# Libraries keep logins in formats of their own, which redaction may not recognise.
_LOGIN = lazy_regex.pattern(
    r"(?i)(?<![a-z])((access|refresh|api|msal)?(token|key)s?(cache|ring|store|chain)?|o?auth|secrets?|cred(ential)?s?"
    r"|cookies?|passw(or)?ds?|logins?|sso)(?![a-z])|/\.cache(-[^/]*)?$(?<!~/\.cache)|/\.(azure|docker)/|/gcloud/"
    r"|[/.](session(.?id)?|jwt|bearer)(\.txt)?$"
)

# The inputs that a module read while it was imported, as it would its settings.
read_by_imports: set[str] = set()


def classify(path: str, code: Code, project_name: str) -> tuple[Kind, str] | None:
    """Return the kind and the recorded name of an absolute path. `project_name` is as `paths.relative` gives it."""
    if path.startswith(_SYSTEM_DIRECTORIES) or "\0" in path or _NEVER_RECORDED.search(path):
        return None
    is_python, is_library, is_outside = path.endswith((".py", ".pyi")), code is Code.LIBRARY, project_name[0] == os.sep
    if packages := _PACKAGES.search(path):
        is_data = is_library and not is_python and not secret_files.holds_credentials(path)
        return (Kind.INSTALLED, f"site-packages/{path[packages.end() :]}") if is_data else None
    if secret_files.holds_credentials(path):
        return None
    if (is_python and (is_library or _is_importable(path))) or (is_library and _is_notebook_being_run(path)):
        return None if is_outside else (Kind.STATE, project_name)
    if "/.git/" in f"{path}/":
        return Kind.STATE, machine.portable(path)
    if not is_library or not (is_outside or "/." in f"/{project_name}"):
        return Kind.INPUT, project_name
    name = machine.portable(path)
    if (is_outside and path.startswith(_MACHINE_DIRECTORIES)) or is_named_as_login(name):
        return None
    return Kind.STATE, name


def is_named_as_login(name: str) -> bool:
    return bool(_LOGIN.search(f"/{name}"))


def is_project_file(path: str, project_name: str) -> bool:
    """Return whether a file may be one of the project's sources."""
    is_foreign = os.path.isabs(project_name) or "/.git/" in path or _PACKAGES.search(path)
    return not (is_foreign or _NEVER_RECORDED.search(path) or secret_files.holds_credentials(path))


def _is_notebook_being_run(path: str) -> bool:
    return path.endswith(".ipynb") and path in map(os.path.abspath, sys.orig_argv)


def _is_importable(path: str) -> bool:
    """Return whether a Python file can be imported. Any other is data, such as what a coding agent works on."""
    with scopes.muted():
        for directory in map(os.path.abspath, sys.path):
            top, inside, _ = path.removeprefix(directory + os.sep).partition(os.sep)
            init_file = os.path.join(directory, top, "__init__.py")
            if top and (not inside or top in sys.modules or os.path.exists(init_file)):
                return True
    return False
