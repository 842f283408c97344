"""The files of an agent in another process: what they are called in a run, and where a replay keeps them."""

import os
from pathlib import Path

from otel_agent_replay._agent.guard.scratch import Scratch
from otel_agent_replay._agent.hooks.reads import file_kinds, machine, moved_project
from otel_agent_replay._agent.hooks.reads.file_access import Access
from otel_agent_replay._agent.hooks.reads.file_kinds import Kind
from otel_agent_replay.fingerprints.file_roles import NODE_MODULE_SUFFIXES
from otel_agent_replay.model.callers import Code
from otel_agent_replay.model.run import BY_LIBRARY, PROJECT_DIRECTORY
from otel_agent_replay.model.scope import Scope
from otel_agent_replay.project import paths

# A file's author is "" for the agent's own code, a package's name, or None for work that is no part of the run.
Author = str | None

# These keep data where they are told to, so a path says nothing of whose it is.
_STORES = ("atomically", "conf", "configstore", "lowdb", "steno", "stubborn-fs", "write-file-atomic")
# These are the author only if their caller has left the stack, and it may have been the agent.
_WRAPPERS = ("fs-extra", "graceful-fs", "jsonfile")


class ProjectFiles:
    def __init__(self, root: Path, recorded_directories: dict[str, str], scratch: Scratch | None) -> None:
        """A replay has a `scratch` layer, to which the bridge's own file functions are redirected too."""
        self.root, self.scratch = root, scratch
        machine.set_directories(root, recorded_directories)
        self.moved_path, self.moved_command = moved_project.movers(Path(recorded_directories[PROJECT_DIRECTORY]), root)

    def absolute(self, path: str) -> str:
        """Return today's path for one that the agent used, which may be in the project's recorded directory."""
        return str(self.moved_path(self.scratch.apparent(path) if self.scratch else path))

    def access(self, path: str, author: Author, scope: Scope) -> Access | None:
        """Return the access to a path, or None if its state is not recorded."""
        if author is None or _is_installed(path):
            return None
        name = paths.relative(path, self.root)
        if (kind_and_name := file_kinds.classify(path, Code.LIBRARY if author else Code.OWN, name)) is None:
            return None
        # Restoring a module would hide an edit to it.
        if path.endswith(NODE_MODULE_SUFFIXES) and (author or not os.path.isabs(name)):
            return None if os.path.isabs(name) else Access(scope, path, Kind.SOURCE, name, bool(author))
        return Access(scope, path, *kind_and_name, bool(author))

    def name(self, path: str) -> str:
        """Return the name under which a change is compared, which is the same on every machine."""
        return machine.portable(path) if machine.portable(path).startswith("/tmp/") else machine.from_project_root(path)

    def action_prefix(self, path: str, author: Author) -> str | None:
        """Return "" for the agent's own change, `BY_LIBRARY` for a library's, and None for housekeeping."""
        if not author:
            return author
        name = machine.from_project_root(path)
        is_private = paths.is_housekeeping(name) if author in _WRAPPERS else paths.is_private(name)
        return None if _is_installed(path) or (is_private and author not in _STORES) else BY_LIBRARY


def _is_installed(path: str) -> bool:
    return "/node_modules/" in f"{path}/"
