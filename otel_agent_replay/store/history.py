"""Searches the store for what a process had done before one of its runs. `root` is that run's root span."""

import re
from collections.abc import Iterable

from otel_agent_replay.model import attributes
from otel_agent_replay.model.span import Span
from otel_agent_replay.store import database
from otel_agent_replay.store.database import literal
from otel_agent_replay.store.reader import StoreReader

_INPUT = f"stored.attribute(attributes, texts, {literal(attributes.INPUT)})"
_MAX_STEPS = 20


def earlier_runs(reader: StoreReader, root: Span, limit: int | None) -> list[tuple[str, str]]:
    """Return the trace id and span id of the latest runs."""
    return _latest(reader, _in_process(root), limit)


def earlier_turns(
    reader: StoreReader, root: Span, limit: int, conversation_id: str | None, session_ids: Iterable[str]
) -> list[tuple[str, str]]:
    """Like `earlier_runs`, for those that have this conversation id, or one of the session ids in their input."""
    conditions = [f"conversation_id = {literal(conversation_id)}"] if conversation_id else []
    for value in session_ids:
        pattern = rf'["/=]{re.escape(value)}[\\"/&;]'
        conditions.append(
            f"regexp_matches(coalesce(texts[{literal(attributes.INPUT)}], attributes), {literal(pattern)})"
        )
    return _latest(reader, f"{_in_process(root)} AND ({' OR '.join(conditions)})", limit)


def earlier_steps(reader: StoreReader, root: Span, name: str, words: Iterable[str]) -> list[tuple[str, str]]:
    """Return the latest steps of earlier runs that have this name, and all these ASCII words in their input."""
    patterns = (literal(rf"\b{word}\b") for word in words)
    conditions = [
        f"role = 'step' AND step_name = {literal(name)} AND outcome = 'ok' AND end_ns < {root.start_ns:d}",
        f"run_span_id IN (SELECT span_id FROM stored.spans WHERE {_in_process(root)})",
        *(f"regexp_matches({_INPUT}, {pattern})" for pattern in patterns),
    ]
    return _latest(reader, " AND ".join(conditions), _MAX_STEPS)


def _in_process(root: Span) -> str:
    """A process's runs all link to its prologue."""
    prologue = literal(root.links[0].span_id)
    return f"role IN ('entry', 'history') AND start_ns < {root.start_ns:d} AND contains(links, {prologue})"


def _latest(reader: StoreReader, condition: str, limit: int | None) -> list[tuple[str, str]]:
    query = f"SELECT trace_id, span_id FROM stored.spans WHERE {condition} ORDER BY start_ns DESC"
    with database.translate_errors():
        return reader.sql(query if limit is None else f"{query} LIMIT {limit:d}", all_views=False).fetchall()
