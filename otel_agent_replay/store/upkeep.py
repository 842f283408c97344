"""Compaction and indexing beside a receiver."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from otel_agent_replay.store.writer import Writer


@contextmanager
def in_background(home: Path, writer: Writer) -> Iterator[None]:
    yield
