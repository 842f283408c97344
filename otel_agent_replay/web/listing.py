"""Rows of `runs`, for lists and links."""

from collections.abc import Iterable

from otel_agent_replay.store import database
from otel_agent_replay.store.database import Row, literal
from otel_agent_replay.store.reader import Reader

_EXCERPT = 300


def fetch(reader: Reader, query: str) -> list[Row]:
    with database.explaining_errors():
        return database.fetch(reader.sql(query))


def listed(texts: Iterable[str | None]) -> str:
    return ", ".join(literal(text) for text in texts if text) or "NULL"


def with_ids(reader: Reader, runs: list[Row]) -> list[Row]:
    """Adds each run's shortest full `id`: its trace's, with its span's where the trace holds several runs."""
    members = "SELECT unnest(trace_ids) AS member FROM runs"
    chosen = f"member IN ({listed(run['trace_id'] for run in runs)})"
    found = fetch(reader, f"SELECT member FROM ({members}) WHERE {chosen} GROUP BY member HAVING count(*) > 1")
    shared = {row["member"] for row in found}
    return [run | {"id": run["trace_id"] + f":{run['span_id']}" * (run["trace_id"] in shared)} for run in runs]


def excerpts(reader: Reader, trace_ids: list[str]) -> dict[str, dict[str, str | None]]:
    """By `run_id`: what the user had last said at the run's first model call, and the last answer in words."""
    calls = f"FROM model_calls WHERE {database.among('trace_id', trace_ids)}"
    query = f"""
        WITH calls AS (
            SELECT
                run_id,
                arg_min(input_messages, "index") AS prompt,
                arg_max(left(nullif(output_text, ''), {_EXCERPT}), "index") AS answer
            {calls} GROUP BY run_id
        ), asked AS (
            SELECT *, [
                json_extract(said, '$.parts[*]') FOR said IN json_extract(prompt, '$[*]') IF (said->>'role') = 'user'
            ] AS parts
            FROM calls
        )
        SELECT run_id, answer, left(
            [(part->>'content') FOR part IN flatten(parts) IF (part->>'type') = 'text'][-1], {_EXCERPT}
        ) AS question
        FROM asked
    """
    return {row.pop("run_id"): row for row in fetch(reader, query)}
