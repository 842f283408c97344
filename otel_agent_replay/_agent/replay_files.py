"""The files through which the runner and a replayed agent communicate: a plan goes in, and a journal comes out."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from otel_agent_replay.model import journal, plan
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.journal import Event
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.redact import secrets

if TYPE_CHECKING:
    from otel_agent_replay.redact.redactor import Redactor

# The environment variable that names the directory of these files.
VARIABLE = "OTR_REPLAY"
# The Unix socket on which the runner takes a fork's live calls.
SOCKET = "live"
# The file to which the player adds a byte for each earlier run that it starts.
PROGRESS = "progress"
# The fields of events that hold what the agent did today, and that a report may quote.
_QUOTING_FIELDS = frozenset("actual call detail details error name reason result target text".split())
_write = os.write  # The original, since the hooks on it would slow every step.


def save_plan(directory: Path, replay_plan: ReplayPlan) -> None:
    (directory / "plan").write_bytes(plan.encode(replay_plan))


def load_plan(directory: Path) -> ReplayPlan:
    return plan.decode((directory / "plan").read_bytes())


class Journal:
    """Appends each event with one unbuffered write, so that it survives however the agent ends."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._descriptor = os.open(directory / "journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._stop_descriptor = os.open(directory / "stop", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._written_once: set[bytes] = set()

    def write(self, event: Event) -> None:
        _write(self._descriptor, _encode(event))

    def write_once(self, event: Event) -> None:
        """Write the event, unless this method has already written an equal one."""
        line = _encode(event)
        if line not in self._written_once:
            self._written_once.add(line)
            _write(self._descriptor, line)

    def ask_to_stop(self) -> None:
        """Ask the runner to end all of the agent's processes."""
        os.write(self._stop_descriptor, b".")

    def close(self) -> None:
        os.close(self._descriptor)
        os.close(self._stop_descriptor)


def _encode(event: Event) -> bytes:
    """Redact the secrets of the credentials files that the agent has read. The runner, which reports, knows none."""
    if secrets.from_environment.known and (names := _QUOTING_FIELDS.intersection(event.field_names)):
        with scopes.muted():
            fields = event.fields()
            event = type(event)(**fields | {name: _redactor().value(fields[name]) for name in names})
    return journal.encode(event)


@cache
def _redactor() -> "Redactor":
    from otel_agent_replay.redact.policy import Policy
    from otel_agent_replay.redact.redactor import Redactor

    return Redactor(Policy(secrets=False), remembers=False)


def is_stop_asked(directory: Path) -> bool:
    stop_file = directory / "stop"
    return stop_file.exists() and stop_file.stat().st_size > 0


def has_match_after(directory: Path, offset: int) -> tuple[bool, int]:
    """Return whether the journal reports a matched step beyond this offset, and the offset of its end."""
    with suppress(FileNotFoundError), (directory / "journal").open("rb") as file:
        file.seek(offset)
        matches = sum(line.startswith(b'{"event": "matched"') for line in file)
        return matches > 0, file.tell()
    return False, offset


def read_journal(directory: Path) -> Iterator[Event]:
    """Yield the events in order. A last line that was cut short by a kill is ignored."""
    if (directory / "journal").exists():
        with (directory / "journal").open("rb") as lines:
            yield from (journal.decode(line) for line in lines if line.endswith(b"\n"))
