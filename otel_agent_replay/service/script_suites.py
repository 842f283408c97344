"""Writes a suite: a directory with one replay script for each run."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.history import HistoryChoice
from otel_agent_replay.model.run import Run
from otel_agent_replay.service import repository, scripts
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.selection import RunFilter
from otel_agent_replay.service.suite_loader import open_batching_reader

_MAX_NAME_LENGTH = 40


class SuiteEntry(NamedTuple):
    # `kept`: its file exists with other content. `failed`: no script can replay it.
    outcome: Literal["written", "unchanged", "kept", "failed"]
    # The file, or why there is none.
    detail: str
    received_commands: Sequence[list[str]] = ()


class SuiteWriter:
    def __init__(self, context: Context, run_filter: RunFilter, directory: Path) -> None:
        if directory.suffix == ".py" or directory.is_file():
            raise OtrError(f"--where writes a script for each run, so -o must name a directory, not {directory}.")
        self._context, self._directory = context, directory
        self._reader = open_batching_reader(context)
        self.run_ids = repository.find_runs(self._reader, run_filter)

    def write(self, *, trust: bool, redact: Sequence[str], earlier: HistoryChoice) -> Iterator[SuiteEntry]:
        """Write each run's script, unless its file exists: it may have been edited or updated."""
        redaction = scripts.Redaction(self._context, redact)
        self._context.audit("script", trace_ids=[trace_id for trace_id, _ in self.run_ids])
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OtrError(f"Cannot create {self._directory}: {error.strerror}. Give -o another directory.") from None
        self._reader.plan_batches(self.run_ids)
        names: set[str] = set()
        for ids in self.run_ids:
            try:
                run = self._reader.load(ids)
                script = scripts.render_stored(
                    self._reader, [run], None, redaction, earlier, self._context.directory, trust=trust
                )
            except OtrError as error:
                yield SuiteEntry("failed", str(error))
                continue
            name = _file_name(run, 8, 4)
            names.add(name := _file_name(run, 32, 16) if name in names else name)
            file = self._directory / name
            if file.exists() and not scripts.is_saved(script, file, allow_missing=True):
                yield SuiteEntry("kept", str(file))
            elif scripts.is_saved(script, file):
                yield SuiteEntry("unchanged", str(file))
            else:
                scripts.save(script, file)
                yield SuiteEntry("written", str(file), script.received_commands)


def _file_name(run: Run, trace_digits: int, span_digits: int) -> str:
    """Return a name that Python can import, and that does not depend on which other runs were chosen."""
    words = (
        f"{run.name.removesuffix('.py')[:_MAX_NAME_LENGTH]} {run.trace_id[:trace_digits]} {run.span_id[:span_digits]}"
    )
    return "_".join(["test", *re.findall(r"[a-z0-9]+", words.lower())]) + ".py"
