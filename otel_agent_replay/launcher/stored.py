"""Runs out of a store."""

from pathlib import Path

from otel_agent_replay.converter.runs import to_run
from otel_agent_replay.core.run import Run
from otel_agent_replay.receiver.spools import take_in
from otel_agent_replay.store.reader import Reader


def open_store(home: Path) -> Reader:
    reader = Reader(home)
    take_in(home)
    return reader


def load(home: Path, trace_id: str | None, span_id: str | None = None) -> Run:
    """With no trace id, the run that ended last."""
    reader = open_store(home)
    return to_run(reader.spans, *reader.find_run(trace_id, span_id))
