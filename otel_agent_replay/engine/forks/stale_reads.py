"""Finds the recorded reads that a fork's changed writes have put out of date."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

from otel_agent_replay.diff import calls, search
from otel_agent_replay.engine.forks import writes
from otel_agent_replay.model import values
from otel_agent_replay.model.run import Http, Step
from otel_agent_replay.providers import exchange

_API_PREFIX = re.compile(r"|api|rest|v?[\d.]+")


class ChangedWrites:
    def __init__(self) -> None:
        # The first changed write of each table, key, resource or program, and of each value that is no longer sent.
        self._by_subject: dict[tuple[str, str], Step] = {}
        self._by_old_value: dict[tuple[str, str], Step] = {}

    def add(self, write: Step, old_values: Iterable[Any] = ()) -> None:
        self._by_subject.setdefault((write.kind, next(_subjects(write))), write)
        for value in filter(search.is_distinctive, old_values):
            self._by_old_value.setdefault((write.kind, search.normalize(value)), write)

    def before(self, read: Step) -> Step | None:
        """Return an earlier one that is about the same thing as this call, or whose old value is in its answer."""
        if not self._by_subject or read.kind not in ("http", "db", "process") or read.setup:
            return None
        found = [self._by_subject.get((read.kind, subject)) for subject in _subjects(read)]
        held = (search.normalize(value) for _, value in search.scalars(_answer(read)))
        found += [self._by_old_value.get((read.kind, value)) for value in held]
        return next((write for write in found if write and write.index < read.index), None)


def _subjects(step: Step) -> Iterator[str]:
    """Yield what a call is about, and then whatever else a query may join."""
    call = values.plain(calls.normalize_step(step))
    if step.kind == "http":
        url = urlsplit(call["url"])
        yield url.netloc + "/" + next((part for part in url.path.split("/") if not _API_PREFIX.fullmatch(part)), "")
    elif step.kind == "process" and isinstance(call["arguments"], dict):
        yield "".join(writes.command_words(call["arguments"])[:1])
    else:
        yield (step.name.partition(" ")[2] or step.name).lower()
        if isinstance(call["arguments"], dict):
            yield from re.findall(r"\w+", str(call["arguments"].get("sql", "")).lower())


def _answer(step: Step) -> Any:
    if isinstance(step.payload, Http):
        return exchange.response_body(step.payload).decode(errors="replace")
    return values.plain([step.function.output, step.function.items])
