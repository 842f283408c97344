"""Runs an agent in a copy of its project if the sandbox has no overlays, since it could otherwise write nothing."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from otel_agent_replay.bridge.proxy import snapshots
from otel_agent_replay.bridge.proxy.snapshots import Snapshot
from otel_agent_replay.model.plan import ReplayPlan

# A larger project stays where it is, and the agent's writes are refused.
_MAX_BYTES = 256 * 2**20


def enter_if_needed(plan: ReplayPlan, directory: Path) -> None:
    """Point the plan, this process and its variables at copies in the replay's directory."""
    if plan.overlays:
        return
    original, temporary = Snapshot.of(Path(plan.root), os.environ), directory / "tmp"
    outside = {name: path for name, path in original.outside.items() if snapshots.is_temporary(path)}
    temporary.mkdir()
    os.environ["TMPDIR"] = str(temporary)
    changed = {change.path for change in plan.run.file_changes}
    for name in changed & outside.keys():
        os.environ[name[1:]] = copy = str(temporary / name[1:])
        with suppress(FileNotFoundError):
            shutil.copy2(outside[name], copy)
    if changed and sum(size for _, size in original.take(is_quick=False).versions.values()) <= _MAX_BYTES:
        root, project = Path(plan.root), directory / "project"
        _copy(root, project)
        os.chdir(project / Path.cwd().relative_to(root))
        for name, value in os.environ.items():
            if Path(value).is_relative_to(root) and os.pathsep not in value:
                os.environ[name] = str(project / Path(value).relative_to(root))
        plan.root = str(project)


def _copy(source: Path, target: Path) -> None:
    """Packages, caches and build output are linked to, and so stay read-only."""
    target.mkdir()
    for entry in source.iterdir():
        with suppress(OSError):
            if entry.is_symlink():
                (target / entry.name).symlink_to(entry.readlink())
            elif entry.is_file():
                shutil.copy2(entry, target / entry.name)
            elif entry.is_dir() and not snapshots.is_ignored(f"{entry.name}/") and entry not in target.parents:
                _copy(entry, target / entry.name)
            else:
                (target / entry.name).symlink_to(entry)
