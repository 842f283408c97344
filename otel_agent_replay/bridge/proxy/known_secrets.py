"""Learns the secrets that an agent without hooks may have loaded, since nothing shows which files it opens."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil

from otel_agent_replay.bridge.proxy.snapshots import Snapshot
from otel_agent_replay.redact import secret_files, secrets

# The agent's first request waits for this.
_MAX_LISTED, _MAX_READ = 5000, 200
_EXAMPLES = (".example", ".sample", ".template")


def learn_from_files(command: list[str], directory: Path, root: Path) -> None:
    """Learn from the credentials and settings files in the project, and those that the command or a variable names."""
    project = Snapshot.of(root, os.environ)
    named = [os.path.normpath(directory / word.rpartition("=")[2]) for word in command]
    # Some dotenv loaders search upwards.
    nearest = [str(parent / ".env") for parent in (directory, *directory.parents)]
    listed = (project.path(name) for name, _ in islice(project.files(), _MAX_LISTED))
    found = [
        path
        for path in dict.fromkeys((*named, *nearest, *listed))
        if (secret_files.holds_credentials(path) or secret_files.scanner_for(path)) and not path.endswith(_EXAMPLES)
    ]
    for path in sorted(found, key=secret_files.holds_credentials, reverse=True)[:_MAX_READ]:
        secret_files.learn_content(path, root)


def learn_from_process(process: psutil.Process) -> None:
    """Learn from a client's variables, which a script or a secrets manager may have exported since the start."""
    with suppress(psutil.Error, OSError):
        secrets.learn_environment(process.environ())
