"""Holds the spool while any of a process's runs is at work."""

import os
from pathlib import Path

from otel_agent_replay.model.records import Begin, Record
from otel_agent_replay.model.run import RECEIVE
from otel_agent_replay.spool import holds


class OpenRuns:
    def __init__(self, directory: Path) -> None:
        self._directory, self._pid = directory, os.getpid()
        self._open: set[str] = set()
        # Those that have a record in the spool, and are not waiting for their caller.
        self._busy: set[str] = set()
        self._is_host = False

    def begin(self, record: Begin, run_id: str, *, is_deferred: bool) -> None:
        """Call before the record is written."""
        if record["entry"]:
            self._open.add(run_id)
        if record["name"] == RECEIVE:
            self._release(run_id)
        elif run_id in self._open and not is_deferred:
            if not self._busy:
                holds.add(self._directory, self._pid)
            self._busy.add(run_id)
            if not self._is_host:  # A service's own run never ends.
                self._is_host = True
                holds.remove(self._directory, holds.COMMAND)

    def written(self, record: Record, *, is_lost: bool) -> None:
        """Call once the record is written, and its secrets are redacted from the earlier ones."""
        if record["type"] == "end" and record.get("provisional"):
            self._release(record["id"])
        elif record["type"] == "end" or (record["type"] == "begin" and is_lost):
            self.close(record["id"])

    def close(self, run_id: str) -> None:
        self._open.discard(run_id)
        self._release(run_id)

    def _release(self, run_id: str) -> None:
        if run_id in self._busy:
            self._busy.remove(run_id)
            if not self._busy:
                holds.remove(self._directory, self._pid)
