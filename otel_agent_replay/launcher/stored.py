"""Runs out of a store."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from otel_agent_replay.converter.runs import to_run
from otel_agent_replay.core.errors import OtrError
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


def trace_ids_of(reader: Reader, trace_id: str | None, span_id: str | None = None) -> list[str]:
    """Every trace that the run is read from, such as its prologue's. Its own comes first."""
    trace_id, span_id = reader.find_run(trace_id, span_id)
    read = {trace_id: None}
    with suppress(OtrError):  # A run that cannot be read can still be handed on.
        to_run(lambda wanted: read.setdefault(wanted) or reader.spans(wanted), trace_id, span_id)
    return list(read)


@contextmanager
def using(home: Path, trace_id: str | None, span_id: str | None = None) -> Iterator[Run]:
    """A received run may hold any JSON in any place, which shows only when it is used."""
    run = load(home, trace_id, span_id)
    try:
        yield run
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        if run.trusted:
            raise
        raise OtrError(
            f"The received run {run.trace_id} is damaged: {error!r}. `otr sql` shows its spans as they came."
        ) from None
