"""The search for runs by a text or an id, which the web pages and `otr ls --search` share."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from otel_agent_replay.model import attributes as names
from otel_agent_replay.model import request_ids
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.records import NoteSource
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.repository import fetch_rows, open_store
from otel_agent_replay.service.selection import RunFilter
from otel_agent_replay.store import database
from otel_agent_replay.store.database import literal
from otel_agent_replay.store.reader import StoreReader

SEARCH_SECONDS = 1.5
RUNS_PER_PERIOD = 2000
_MAX_SEARCH_LENGTH = 200
_MIN_ID_LENGTH = 4
# A shorter text that starts a trace id may as well be a word or a number, and is searched for as both.
_CERTAIN_ID_LENGTH = 8

# The keys of the GenAI conventions' messages and documents, and the values that only name a role or a type.
_STRUCTURE = (
    r'"(?:role|type|finish_reason|modality)":\s*"[a-z_]*"'
    r'|"(?:parts|content|id|name|arguments|response|mime_type|uri|score)":'
)
_STRUCTURED_COLUMNS = ("system_instructions", "input_messages", "output_messages", "documents")
_PLAIN_COLUMNS = ("arguments", "result", "query", "response_id")
_JSON_STRING = r'"((?:[^"\\]|\\.)*)"'
_PRINTED = f'"{NoteSource.STDOUT}","",{_JSON_STRING}'
_REQUEST_ID = rf'(?i)"(?:{request_ids.HEADER_PATTERN})"[,:]\s*\[?{_JSON_STRING}'
_EXCEPTION = rf'"exception\.(?:type|message)":\s*{_JSON_STRING}'


@dataclass(frozen=True)
class TextMatches:
    # By `run_id`, the first step that holds the text. None if the run holds it elsewhere, as in its id or name.
    steps: dict[str, int | None]
    # How many runs were searched, if the search stopped before the oldest.
    only_newest: int | None = None


@dataclass(frozen=True)
class Period:
    """Some runs that are adjacent in time, with SQL that reads few other files than theirs."""

    run_count: int
    # Each is a FROM and a WHERE clause.
    steps: str
    spans: str


def narrow_filter(context: Context, run_filter: RunFilter, text: str) -> RunFilter:
    """Return a filter for those of its runs that hold the text. This reveals no content, and is not audited."""
    matches = find_text(open_store(context), text, run_filter.to_sql(), thorough=True)
    return replace(run_filter, where=f"({run_filter.where or 'true'}\n) AND {in_ids('run_id', matches.steps)}")


def find_text(reader: StoreReader, text: str, condition: str, *, thorough: bool) -> TextMatches:
    """Search the runs that meet the condition, newest first. Unless `thorough`, stop after `SEARCH_SECONDS`."""
    if len(text) > _MAX_SEARCH_LENGTH:
        raise OtrError(f"A search takes up to {_MAX_SEARCH_LENGTH} characters. Give a part of the text.")
    first_steps: dict[str, int | None] = dict.fromkeys(
        runs_in_trace(reader, text) if len(text) >= _MIN_ID_LENGTH else ()
    )
    if first_steps and len(text) >= _CERTAIN_ID_LENGTH:
        return TextMatches(first_steps)
    pattern = literal("(?i)" + "".join(map(_character_pattern, text)))
    deadline = time.monotonic() + SEARCH_SECONDS
    searched = 0
    by_name = f"SELECT run_id FROM runs WHERE {_matches_any(pattern, 'name', 'conversation_id')}"
    first_steps |= {row["run_id"]: None for row in fetch_rows(reader, by_name)}
    for period in periods(reader, condition):
        if searched and not thorough and time.monotonic() > deadline:
            return TextMatches(first_steps, searched)
        first_steps |= {row["run_id"]: row["step"] for row in fetch_rows(reader, _search_query(pattern, period))}
        searched += period.run_count
    return TextMatches(first_steps)


def runs_in_trace(reader: StoreReader, text: str) -> list[str]:
    """Return each `run_id` in the traces whose id starts with `text`. Empty if it is not an id."""
    try:
        prefix = reader.trace_prefix(text)
    except OtrError:
        return []
    is_member = f"len(list_filter(trace_ids, lambda member: starts_with(member, '{prefix}'))) > 0"
    return [row["run_id"] for row in fetch_rows(reader, f"SELECT run_id FROM runs WHERE {is_member}")]


def in_ids(column: str, hex_ids: Iterable[str]) -> str:
    """Return an IN condition. The ids are passed as one string, since DuckDB plans a list of thousands slowly."""
    return f"{column} IN (SELECT unnest(string_split({literal(','.join(hex_ids))}, ',')))"


def periods(reader: StoreReader, condition: str) -> Iterator[Period]:
    """Split the matching runs by time, newest first."""
    query = f"""
        SELECT
            count(*) AS runs,
            string_agg(array_to_string(trace_ids, ','), ',') AS traces,
            min(start_ns) AS first_ns,
            max(greatest(start_ns, end_ns)) AS last_ns
        FROM (
            SELECT run_id, trace_ids, start_ns, end_ns,
                (row_number() OVER (ORDER BY start_ns DESC) - 1) // {RUNS_PER_PERIOD} AS period
            FROM stored.index WHERE part = 'run'
        )
        WHERE run_id IN (SELECT run_id FROM runs WHERE ({condition}\n)) GROUP BY period ORDER BY period
    """
    for period in fetch_rows(reader, query):
        in_period = f"BETWEEN {period['first_ns']} AND {period['last_ns']}"
        in_traces = database.in_condition("trace_id", period["traces"].split(","))
        steps = f"FROM stored.steps WHERE (span_start_ns {in_period} OR span_start_ns IS NULL) AND {in_traces}"
        yield Period(period["runs"], steps, f"FROM stored.spans WHERE start_ns {in_period} AND {in_traces}")


def _search_query(pattern: str, period: Period) -> str:
    """Return the SQL for each run of a period that holds the text, and its first step that does."""

    def attribute(name: str) -> str:
        return f"stored.attribute(attributes, texts, '{name}')"

    def strings(source: str, regex: str, separator: str = "chr(10)") -> str:
        return f"array_to_string(regexp_extract_all({source}, {literal(regex)}, 1), {separator})"

    in_content = " OR ".join(
        # Removing the structure is slow, so that waits for a match.
        f"if({_matches_any(pattern, column)}, "
        f"regexp_matches(regexp_replace({column}, {literal(_STRUCTURE)}, '', 'g'), {pattern}), false)"
        for column in _STRUCTURED_COLUMNS
    )
    headers = ", ".join(["attributes", *map(attribute, (names.INPUT, names.OUTPUT, names.CORRELATION))])
    ids, printed = strings(f"concat({headers})", _REQUEST_ID), strings(attribute(names.NOTES), _PRINTED, "''")
    error_body = f"try(decode(blobs['{names.RESPONSE_BODY}']))"
    errors = "status_message", attribute("error.type"), strings("events", _EXCEPTION), error_body
    place = f"trace_id, {attribute(names.RUN_ID)} AS run_span_id"
    return f"""
        WITH matching_spans AS (
            -- A span carries the text that was printed before it, which need not be its own.
            SELECT {place}, if({_matches_any(pattern, ids)}, step_index, NULL) AS step
            {period.spans} AND ({_matches_any(pattern, ids, printed)})
            UNION ALL
            SELECT {place}, step_index {period.spans} AND status_code = 2 AND ({_matches_any(pattern, *errors)})
        )
        SELECT run_id, min(step) AS step FROM (
            SELECT run_id, "index" AS step {period.steps} AND ({in_content} OR {_matches_any(pattern, *_PLAIN_COLUMNS)})
            UNION ALL
            SELECT run_id, step
            FROM matching_spans JOIN (SELECT run_id, span_id, unnest(trace_ids) AS trace_id FROM runs) USING (trace_id)
            WHERE coalesce(run_span_id = span_id, true)
        ) GROUP BY run_id
    """


def _matches_any(pattern: str, *expressions: str) -> str:
    return " OR ".join(f"regexp_matches({expression}, {pattern})" for expression in expressions)


def _character_pattern(character: str) -> str:
    """Return a regex for a character, plain or JSON-escaped. A tool's JSON inside a prompt's JSON is escaped twice."""
    escapes = {json.dumps(variant)[1:-1] for variant in (character, character.lower(), character.upper())}
    escaped = [re.escape(escape).replace(r"\\", r"\\+") for escape in sorted(escapes) if escape.startswith("\\")]
    plain = f"\\x{{{ord(character):x}}}"
    return f"(?:{'|'.join([plain, *escaped])})" if escaped else plain
