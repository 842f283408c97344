"""Restores the recorded version of a project, whose replay shows whether a finding is due to an edit."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from otel_agent_replay.fingerprints import literals, sources
from otel_agent_replay.model.run import Run
from otel_agent_replay.runner.commands import Launch

_SETTINGS_FILES = ("otr.toml", "pyproject.toml", "package.json")


@contextmanager
def restored(run: Run, launch: Launch) -> Iterator[Launch]:
    """Yield the launch in a temporary copy of the files that the run used. One that git lacks is copied as it is."""
    with tempfile.TemporaryDirectory(prefix="otr-", ignore_cleanup_errors=True) as name:
        root = Path(name).resolve()
        for key in {*run.sources, *_SETTINGS_FILES}:
            if (path := sources.path_of(key, launch.root)) != launch.root / key:
                continue
            content = literals.recorded_version(run, launch.root, key)
            if content or path.is_file():
                (root / key).parent.mkdir(parents=True, exist_ok=True)
                (root / key).write_bytes(literals.content_of(path) if content is None else content)
        directory = root / launch.directory.relative_to(launch.root)
        directory.mkdir(parents=True, exist_ok=True)
        for folder in {launch.root, launch.directory}:
            packages, link = folder / "node_modules", root / folder.relative_to(launch.root) / "node_modules"
            if packages.is_dir() and not link.exists():
                link.symlink_to(packages)
        program, *arguments = launch.command
        command = [str(launch.directory / program) if os.sep in program else program, *arguments]
        yield replace(launch, command=command, directory=directory, root=root)
