"""Loads from the store what a run's process had done before it."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from otel_agent_replay.model import attributes, native
from otel_agent_replay.model import history as histories
from otel_agent_replay.model.errors import UNREADABLE, OtrError, RemoteError
from otel_agent_replay.model.history import History, HistoryChoice
from otel_agent_replay.model.run import Run
from otel_agent_replay.model.span import Span
from otel_agent_replay.model.validation import validate_run
from otel_agent_replay.service import repository
from otel_agent_replay.service.selection import RunId
from otel_agent_replay.store import history as stored_history
from otel_agent_replay.store import rows
from otel_agent_replay.store.database import Row
from otel_agent_replay.store.reader import StoreReader
from otel_agent_replay.traces.history import HistoryLoader, SpanId

_MAX_LOOKED_UP_TURNS = 100
# The words of a call by which the store is searched for it. JSON and URLs escape none of their characters.
_WORD = re.compile(r"(?<![^ /:-])[A-Za-z0-9]+(?![^ /:-])")
_MAX_WORDS = 4


def load(reader: StoreReader, run: Run, export: HistoryChoice | None = None) -> History:
    """Add its earlier reads to a run, and return its conversation. For a script, `export` chooses what it carries."""
    return _load(reader, run, export)[0]


def rows_of(reader: StoreReader, run_id: RunId, choice: HistoryChoice) -> list[Row]:
    """Return the stored spans that `load` uses. A run that cannot be loaded has none, and can still be exported."""
    try:
        used = _load(reader, repository.read(reader, *reader.find_run(*run_id)), choice)[1]
    except RemoteError:
        raise
    except OtrError:
        return []
    candidates = reader.rows("spans", {trace_id for trace_id, _ in used}) if used else []
    return [row for row in candidates if (row["trace_id"], row["span_id"]) in used]


def detached(spans: list[Row]) -> list[Row]:
    """Return the spans, with each step whose run is not among them as a copy. It would look like an unfinished run."""
    roots = {row["span_id"] for row in spans}
    return [row if row["run_span_id"] in roots or row["role"] != "step" else _as_copy(row) for row in spans]


def _as_copy(row: Row) -> Row:
    span_id = native.history_copy_id(row["span_id"])
    fields = json.loads(row["attributes"]) | {attributes.ROLE: "history", attributes.RUN_ID: span_id}
    fields.pop(attributes.NOTES, None)  # They are of the whole run.
    texts = {name: text for name, text in (row["texts"] or {}).items() if name != attributes.NOTES}
    return row | {"span_id": span_id, "parent_span_id": None, "attributes": json.dumps(fields), "texts": texts}


def _load(reader: StoreReader, run: Run, export: HistoryChoice | None) -> tuple[History, set[SpanId]]:
    if run.entry is None or run.entry.whole_process or run.gaps:
        return History(), set()

    def fetch(trace_ids: set[str]) -> Iterable[Span]:
        if len(trace_ids) == 1:  # A suite's reader has the run's own trace at hand.
            return reader.spans(*trace_ids)
        return map(rows.to_span, reader.rows("spans", trace_ids))

    def load_more(limit: int | None) -> list[Run]:
        with _reporting_damage(run):
            earlier = stored_history.earlier_runs(reader, loader.root, limit)
            return _validated(loader.runs([*earlier, *((turn.trace_id, turn.span_id) for turn in history.runs)]))

    def look_up_read(name: str, call: dict[str, Any]) -> bool:
        values = (value for _, value in histories.fields_of("function", call.get("arguments") or call.get("query")))
        words = sorted({word for value in values for word in _WORD.findall(value)}, key=str.isalpha)[:_MAX_WORDS]
        with _reporting_damage(run):
            is_found = loader.add_equal_read(stored_history.earlier_steps(reader, loader.root, name, words), call)
        _validated([run])
        return is_found

    with _reporting_damage(run):
        loader = HistoryLoader(fetch, run, is_for_export=export in ("auto", "none"))
        history = History(count=native.earlier_run_count(loader.root))
        if export != "none":
            history.runs, history.lacks_turn = loader.conversation(_forgotten_turns(reader, run, loader.root))
        lacking = loader.add_reads(run, loader.root)
        history.lacks_read, history.lacks_possible_read = "read" in lacking, "possible read" in lacking
    _validated([run, *history.runs])
    history.load_more, history.look_up_read = load_more, look_up_read
    if export == "all":
        history.runs = load_more(None)
    return history, loader.used


def _forgotten_turns(reader: StoreReader, run: Run, root: Span) -> list[SpanId]:
    """Look the conversation up by its ids, if the process may have had it for longer than the recorder remembers."""
    assert run.entry is not None
    if native.earlier_run_count(root) <= histories.REMEMBERED_RUNS:
        return []
    kind, entry_input = run.entry.kind, run.entry.input
    ids = histories.session_ids(kind, entry_input, list(histories.fields_of(kind, entry_input)))
    conversation_id = root.attributes.get("gen_ai.conversation.id")
    if not ids and not conversation_id:
        return []
    return stored_history.earlier_turns(reader, root, _MAX_LOOKED_UP_TURNS, conversation_id, ids)


def _validated(runs: list[Run]) -> list[Run]:
    for run in runs:
        if not run.trusted:
            validate_run(run)
    return runs


@contextmanager
def _reporting_damage(run: Run) -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        raise OtrError(f"The history of run {run.trace_id} is damaged: {error!r}.") from None
