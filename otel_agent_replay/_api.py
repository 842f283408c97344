"""The Python API for queries and replays."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.report import Report
from otel_agent_replay.service import queries, replays
from otel_agent_replay.service.context import Caller, Context
from otel_agent_replay.service.selection import RunId

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation


def _context(store: str | os.PathLike[str] | None) -> Context:
    return Context(Caller("python"), store, Path.cwd())


class Store:
    """The store at `path`, or else at `$OTR_STORE`, or else at `./.otr`."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        with scopes.muted():  # The caller may be an agent that is being recorded.
            self._store_name = _context(path).store_name

    def sql(self, query: str, params: Sequence[object] | Mapping[str, object] | None = None) -> "DuckDBPyRelation":
        """Return a DuckDB relation over the views, with all that has been recorded. `params` fill `?` or `$name`."""
        with scopes.muted():
            return queries.sql(_context(self._store_name), query, params).relation


def replay(
    trace_id: str,
    *,
    span_id: str | None = None,
    store: str | os.PathLike[str] | None = None,
    command: Sequence[str] = (),
    tools: Sequence[str] = (),
    run_tools: Sequence[str] = (),
    isolation: Literal["auto", "kernel", "guard"] = "auto",
    history: Literal["auto", "none", "all"] = "auto",
    yes: bool = False,
    keep_answers: bool = False,
    set: replays.Assignments = (),
    stub: replays.Assignments = (),
    live_from: int | None = None,
    model: str | None = None,
    base_url: str | None = None,
) -> Report:
    """Replay a run as `otr replay --trace-id` does, with the same options. Bad input raises `OtrError`.

    `set` and `stub` take dicts, such as `{"2.output.status": "lost"}`. A fork that is made here is not stored.
    """
    with scopes.muted():
        fork = replays.ForkOptions.parse(
            set, stub, live_from, model, base_url, keep_answers=keep_answers, is_stored=False
        )
        context = _context(store)
        options = replays.ReplayOptions(
            list(command), list(tools), list(run_tools), isolation, history=history, yes=yes
        )
        replay_input = replays.load_run(context, RunId(trace_id, span_id), fork)
        return replays.Replayer(context, options).replay(replay_input, fork or None)
