"""Restores the recorded version of a project in a temporary directory. Nothing is written to the user's checkout.

It is what `--at-commit` starts, and the control whose replay shows whether a finding is due to an edit.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from otel_agent_replay.fingerprints import literals, sources
from otel_agent_replay.model.errors import IncompleteError, OtrError
from otel_agent_replay.model.journal import Event, Incomplete, SourcesLoaded
from otel_agent_replay.model.run import Entry, Run
from otel_agent_replay.project import paths, versions
from otel_agent_replay.runner import commands
from otel_agent_replay.runner.commands import Launch

_SETTINGS_FILES = ("otr.toml", "pyproject.toml", "package.json")
_SUBMODULE_MODE = "160000"


@contextmanager
def restored(run: Run, launch: Launch) -> Iterator[Launch]:
    """Yield the launch in a copy of the files that the run used. One that git lacks is copied as it is."""
    with _copy_of(run, launch.root, launch.directory.relative_to(launch.root)) as root:
        program, *arguments = launch.command
        command = [str(launch.directory / program) if os.sep in program else program, *arguments]
        directory = root / launch.directory.relative_to(launch.root)
        yield replace(launch, command=command, directory=directory, root=root, checkout=launch.checkout or launch.root)


@contextmanager
def at_commit(
    run: Run, entry: Entry, user_command: list[str], directory: Path, script_directory: Path | None
) -> Iterator[Launch]:
    """Like `commands.choose`, in a worktree of the recorded commit."""
    if not re.fullmatch("[0-9a-f]{7,64}", commit := str(run.provenance.get("commit") or "")):
        raise IncompleteError(f"Run {run.trace_id} names no commit: it was not recorded in a git checkout.")
    candidates = filter(None, (directory, script_directory))
    if not (start := next((path for path in candidates if versions.resolve(commit, paths.find_root(path))), None)):
        raise OtrError(
            f"{paths.find_root(directory)} does not have the recorded commit. Run this in a clone of the agent's "
            f"repository, after `git fetch origin {commit}`."
        )
    checkout = paths.find_root(start)
    with _copy_of(run, checkout, start.relative_to(checkout), commit) as root:
        command = [re.sub(f"^{re.escape(str(checkout))}(?=/|$)", lambda _: str(root), word) for word in user_command]
        yield replace(commands.choose(entry, command, root / start.relative_to(checkout), None), checkout=checkout)


def stray_imports(launch: Launch, journal: list[Event]) -> list[Event]:
    """Object if an agent that was to run in a copy has loaded today's code after all, as through a symbolic link."""
    if launch.checkout is None or not (launch.root / ".git").exists():
        return []
    loaded = (file for event in journal if isinstance(event, SourcesLoaded) for file in event.files)
    checkout = launch.checkout.resolve()
    strays = {paths.relative(os.path.realpath(file), checkout) for file in loaded} & versions.tracked_files(checkout)
    reason = "was loaded from your checkout, not from the recorded commit. Check that commit out, and replay there"
    return [Incomplete(None, f"{min(strays)} {reason}")] if strays else []


@contextmanager
def _copy_of(run: Run, project: Path, folder: Path, commit: str = "") -> Iterator[Path]:
    """Yield a directory with the commit's files, if one is given, and the recorded versions that can still be found."""
    with tempfile.TemporaryDirectory(prefix="otr-", ignore_cleanup_errors=True) as name:
        root = Path(name).resolve()
        if commit:
            _check_out(project, commit, root)
        for key in {*run.sources, *_SETTINGS_FILES}:
            path, target = sources.path_of(key, project), root / key
            if path != project / key or not target.resolve().is_relative_to(root):
                continue
            content = literals.recorded_version(run, project, key)
            if content or (path.is_file() and not commit):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(literals.content_of(path) if content is None else content)
        (root / folder).mkdir(parents=True, exist_ok=True)
        recorded_folder = Path(run.entry.folder if run.entry else "")
        for each in {folder, *folder.parents, recorded_folder, *recorded_folder.parents}:
            if (root / each).is_dir() and (root / each).resolve().is_relative_to(root):
                _link_packages(project / each, root / each)
        yield root


def _link_packages(source: Path, target: Path) -> None:
    """Link `node_modules` and virtual environments, which no commit has."""
    for packages in (source / "node_modules", *(file.parent for file in source.glob("*/pyvenv.cfg"))):
        if packages.is_dir() and not os.path.lexists(target / packages.name):
            (target / packages.name).symlink_to(packages)


def _check_out(repository: Path, commit: str, target: Path) -> None:
    """Make a repository that borrows the user's objects. `git worktree` would write to theirs, and run its hooks."""
    query = "rev-parse", "--show-object-format", "--git-path", "objects", "--git-path", "shallow"
    object_format, objects, shallow = _git(repository, *query).splitlines()
    _git(target, "init", "--template=", f"--object-format={object_format}")
    (target / ".git/objects/info/alternates").write_bytes(os.fsencode(repository / objects))
    if (repository / shallow).is_file():
        shutil.copy(repository / shallow, target / ".git")
    _git(target, "checkout", "--detach", commit, "--")
    for file, about in versions.objects_at(commit, target).items():
        mode, _, object_id = about.split()
        if mode == _SUBMODULE_MODE and versions.resolve(object_id, repository / file):
            _check_out(repository / file, object_id, target / file)


def _git(directory: Path, *arguments: str) -> str:
    # In a git hook, variables such as GIT_INDEX_FILE point at the user's checkout.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(("GIT_CONFIG_", "GIT_EXEC_"))
    }
    command = ["git", "-c", f"core.hooksPath={os.devnull}", "-C", str(directory), *arguments]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode or b"error: " in done.stderr:  # A checkout that lacks a file's content may still exit 0.
        raise OtrError(f"Cannot check out the recorded commit: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout)
