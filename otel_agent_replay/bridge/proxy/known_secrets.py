"""Learns the secrets that an agent without hooks may have loaded, since nothing shows which files it opens."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

from otel_agent_replay._agent.replay_files import Journal
from otel_agent_replay.bridge.proxy.snapshots import Snapshot
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.run import Http, Run
from otel_agent_replay.redact import credentials, names, placeholders, secret_files, secrets

# The agent's first request waits for this.
_MAX_LISTED, _MAX_READ = 5000, 200
_EXAMPLES = (".example", ".sample", ".template")
# A token, and a password, which may hold other signs.
_WORDS = re.compile(r"[\w+/~-][\w+/~.-]{4,}[\w+/~-]=*", re.ASCII), re.compile(r"""[^\s"'\\]{5,}[^\s"'\\,.;]""")
_ESCAPED_SPACE = re.compile(r"\\[nrt]")
# How much of the text before a recorded placeholder marks its position.
_CONTEXT_LENGTH = 8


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


def learn_from_variables(variables: dict[str, str]) -> None:
    """Learn from a client's variables, which a script or a secrets manager may have exported since the start."""
    for name, value in variables.items():
        _learn_once(name, value)


_learn_once = lru_cache(maxsize=4096)(secrets.learn_variable)


class ReplayedSecrets:
    """Tells the runner of the secrets that a replayed agent has fetched again, since the report may quote them.

    A replay may stop before the call that would identify one. So the recording's placeholders identify them too: by
    their marks, and by their positions if the secret has been rotated or the redaction key is another.
    """

    def __init__(self, run: Run, journal: Journal) -> None:
        self._journal = journal
        self._kinds: dict[str, str] = {}
        self._contexts: set[str] = set()
        self._seen: set[str] = set()
        for text in map(_with_spaces, _sent_in(run)):
            for found in placeholders.PATTERN.finditer(text):
                self._kinds[found["mark"]] = found["kind"]
                self._contexts.add(_context(found))

    def note(self, *texts: str) -> None:
        """Report what has been learned so far, and what is in these texts."""
        tables = secrets.from_environment, secrets.sent, secrets.short_passwords
        found = {entry for table in tables for entry in table.known.values()}
        for text in map(_with_spaces, texts if self._kinds else ()):
            found.update(self._identify(text))
        for kind, value in found:
            self._journal.write_once(events.SecretFound(kind, value))

    def _identify(self, text: str) -> Iterator[tuple[str, str]]:
        for word in (word for pattern in _WORDS for word in pattern.finditer(text)):
            if credentials.PLACEHOLDER in (value := word[0]):
                continue
            if value not in self._seen and (kind := self._kinds.get(placeholders.mark_of(value))):
                yield kind, value
            elif _context(word) in self._contexts and names.is_random(value):
                yield "secret", value
            self._seen.add(value)


def _sent_in(run: Run) -> Iterator[str]:
    for http in (step.payload for step in run.steps if isinstance(step.payload, Http)):
        yield from (http.request["url"], *http.request["headers"].values(), *http.request.get("credentials", ()))
        yield http.body.decode("latin-1")
    yield "".join(write.text for write in run.stdout)
    yield from (str(change.detail) for change in run.file_changes)


def _with_spaces(text: str) -> str:
    return _ESCAPED_SPACE.sub(" ", text)


def _context(found: re.Match[str]) -> str:
    return found.string[max(found.start() - _CONTEXT_LENGTH, 0) : found.start()]
