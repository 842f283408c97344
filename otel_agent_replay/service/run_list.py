"""The queries behind a browsable list of runs: pages, totals, a histogram, excerpts and related runs."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.run import Run
from otel_agent_replay.model.text import truncate
from otel_agent_replay.model.timeparse import parse_time
from otel_agent_replay.service.repository import fetch_rows
from otel_agent_replay.service.search import TextMatches, find_text, in_ids, periods, runs_in_trace
from otel_agent_replay.service.selection import RunFilter
from otel_agent_replay.store.database import Row, literal
from otel_agent_replay.store.reader import StoreReader

PAGE_SIZE = 50
EXCERPT_LENGTH = 20_000
_SORT_KEYS = {
    "started": "started_at",
    "name": "lower(name)",
    "status": "status",
    "steps": "steps",
    "tokens": "input_tokens::HUGEINT + coalesce(output_tokens, 0)",
    "cost": "cost_usd",
    "time": "duration_ms",
}
_MAX_RELATED_RUNS = 200
_COUNTS = "count(*) AS runs, count(*) FILTER (status = 'error') AS failed"
_MAX_BARS = 60
# Without `since`, the histogram ends at the newest run, and spans between these two times.
_MIN_PERIOD = timedelta(minutes=30)
_MAX_PERIOD = timedelta(days=30)
_DAY = 86_400
_BAR_SECONDS = (1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, _DAY, 7 * _DAY, 30 * _DAY)
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class RunSearch:
    """A search as a form gives it. An empty field matches every run."""

    q: str = ""  # A text, a request id or the start of a trace id.
    since: str = ""
    until: str = ""
    service: str = ""
    status: str = ""
    model: str = ""
    fidelity: str = ""
    conversation: str = ""
    finding: str = ""  # The name of a rule of `otr check`.
    thorough: str = ""  # If set, the text search goes on to the oldest run, however long that takes.
    forks: str = ""  # If set, forks are listed too.
    sort: str = ""  # A column, after a minus for descending order. By default, the newest run is first.

    def describe(self) -> str | None:
        """Return the fields in use, for the audit log. Their values may be personal data, so they are left out."""
        return " and ".join(f"{name} = ?" for name, value in asdict(self).items() if value) or None

    def order_by(self) -> str:
        sort = self.sort or "-started"
        if (key := _SORT_KEYS.get(sort.removeprefix("-"))) is None:
            raise OtrError(f"Runs can be sorted by {', '.join(_SORT_KEYS)}.")
        return f"{key} {'DESC' if sort.startswith('-') else 'ASC'} NULLS LAST, started_at DESC, run_id"

    def to_filter(self) -> RunFilter:
        names = ("since", "until", "service", "status", "model", "fidelity", "conversation")
        conditions: dict[str, Any] = {name: getattr(self, name) or None for name in names}
        return RunFilter(**conditions)


@dataclass(frozen=True)
class Bar:
    since: datetime
    until: datetime
    runs: int
    failed: int


@dataclass(frozen=True)
class RunPage:
    number: int
    offset: int
    runs: list[Row]
    # The rest is about all matching runs, not just this page's.
    totals: Row
    histogram: list[Bar]
    finding_counts: dict[str, int]
    matches: TextMatches


def fetch_page(
    reader: StoreReader,
    cached: Callable[[Hashable, Callable[[StoreReader], Any]], Any],
    search: RunSearch,
    flagged: dict[str, set[str]],
    number: int,
) -> RunPage:
    """Return one page of a search. `flagged` holds the trace ids with findings, by rule."""
    condition = replace(search.to_filter(), model=None).to_sql()
    matches = TextMatches({})
    if search.model:  # This scans every model call, so it is done once for all queries and pages.
        by_model = RunFilter(model=search.model)
        run_ids = cached(by_model, partial(_select_ids, column="run_id", condition=by_model.to_sql()))
        condition += f" AND {in_ids('run_id', run_ids)}"
    if search.q:
        find = partial(find_text, text=search.q, condition=condition, thorough=bool(search.thorough))
        matches = cached(replace(search, finding="", forks="", sort=""), find)
        condition += f" AND {in_ids('run_id', matches.steps)}"
    # A fork that is asked for by its id is always listed.
    named = in_ids("run_id", runs_in_trace(reader, search.q)) if search.q else "false"
    is_shown = "true" if search.forks else f"(forked_from IS NULL OR {named})"
    trace_ids = set(_select_ids(reader, "trace_id", f"{condition} AND {is_shown}")) if flagged else set()
    finding_counts = {rule: count for rule, ids in flagged.items() if (count := len(ids & trace_ids))}
    if search.finding:
        condition += f" AND {in_ids('trace_id', flagged.get(search.finding, ()))}"
    source = f"FROM runs WHERE {condition} AND {is_shown}"
    totals_query = f"""
        SELECT {_COUNTS}, max(started_at) AS last, median(duration_ms) AS median_ms,
            (SELECT count(*) FROM runs WHERE NOT {is_shown} AND {condition}) AS hidden_forks,
            sum(input_tokens::HUGEINT + coalesce(output_tokens, 0)) AS tokens,
            sum(cost_usd) AS cost_usd, count(*) - count(cost_usd) AS unpriced
        {source}
    """
    (totals,) = fetch_rows(reader, totals_query)
    number = min(number, max(totals["runs"] - 1, 0) // PAGE_SIZE + 1)
    offset = (number - 1) * PAGE_SIZE
    runs = fetch_rows(reader, f"{source} ORDER BY {search.order_by()} LIMIT {PAGE_SIZE} OFFSET {offset}")
    histogram = _histogram(reader, source, search, totals["last"]) if runs else []
    return RunPage(number, offset, _with_ids(reader, runs), totals, histogram, finding_counts, matches)


def related_runs(reader: StoreReader, run: Run, trace_id: str, span_id: str) -> dict[str, list[Row]]:
    """Return rows of `runs` in time order, by their relation to this run. Of a large group, only the nearest."""
    is_own = f"trace_id = {literal(trace_id)} AND span_id = {literal(span_id)}"
    hosted = _literals(step.span_id for step in run.steps if step.kind == "agent" and not step.in_run)
    relations = {
        "own": is_own,
        "parent": f"trace_id = {_literals([run.forked_from])}",
        "forks": f"forked_from = {literal(trace_id)}",
        "agents": f"trace_id = {literal(trace_id)} OR span_id IN ({hosted})",
        "conversation": f"forked_from IS NULL AND conversation_id = {_literals([run.conversation_id])}",
    }
    cases = " ".join(f"WHEN {condition} THEN '{name}'" for name, condition in relations.items())
    distance = f"abs(epoch(started_at) - (SELECT epoch(min(started_at)) FROM runs WHERE {is_own}))"
    query = f"""
        FROM (SELECT *, CASE {cases} END AS relation FROM runs) WHERE relation IS NOT NULL
        QUALIFY row_number() OVER (PARTITION BY relation ORDER BY {distance}) <= {_MAX_RELATED_RUNS}
        ORDER BY started_at, run_id
    """
    rows = _with_ids(reader, fetch_rows(reader, query))
    return {name: [row for row in rows if row["relation"] == name] for name in relations}


def excerpts(reader: StoreReader, run_ids: list[str]) -> dict[str, Row]:
    """Return, by `run_id`, the user's last words at the run's first model call, and the last answer in words."""
    by_run: dict[str, Row] = {}
    for period in periods(reader, f"run_id IN ({_literals(run_ids)})"):
        query = f"""
            WITH calls AS (
                SELECT
                    run_id,
                    stored.as_json(arg_min(input_messages, "index")) AS prompt,
                    arg_max(left(nullif(output_text, ''), {EXCERPT_LENGTH + 1}), "index") AS answer
                {period.steps} AND kind = 'model' AND operation IS DISTINCT FROM 'embeddings' GROUP BY run_id
            ), questions AS (
                SELECT *, flatten([
                    json_extract(message, '$.parts[*]')
                    FOR message IN json_extract(prompt, '$[*]') IF (message->>'role') = 'user'
                ]) AS parts
                FROM calls
            )
            SELECT run_id, answer, left(
                [(part->>'content') FOR part IN parts IF (part->>'type') = 'text'][-1], {EXCERPT_LENGTH + 1}
            ) AS question
            FROM questions
        """
        for row in fetch_rows(reader, query):
            run_id = row.pop("run_id")
            by_run[run_id] = {name: text and truncate(text, EXCERPT_LENGTH) for name, text in row.items()}
    return by_run


def _literals(texts: Iterable[str | None]) -> str:
    """Return the texts that are not empty as a SQL list."""
    return ", ".join(literal(text) for text in texts if text) or "NULL"


def _select_ids(reader: StoreReader, column: str, condition: str) -> list[str]:
    (row,) = fetch_rows(reader, f"SELECT string_agg({column}, ',') AS ids FROM runs WHERE {condition}")
    return (row["ids"] or "").split(",")


def _with_ids(reader: StoreReader, runs: list[Row]) -> list[Row]:
    """Add `id` to each row: its trace id, followed by its span id if the trace holds several runs."""
    query = f"""
        SELECT member FROM (SELECT unnest(trace_ids) AS member FROM runs)
        WHERE member IN ({_literals(run["trace_id"] for run in runs)}) GROUP BY member HAVING count(*) > 1
    """
    shared = {row["member"] for row in fetch_rows(reader, query)}
    for run in runs:
        run["id"] = f"{run['trace_id']}:{run['span_id']}" if run["trace_id"] in shared else run["trace_id"]
    return runs


def _histogram(reader: StoreReader, source: str, search: RunSearch, last: datetime) -> list[Bar]:
    if search.since:
        first = max(parse_time(search.since), _EPOCH)
        last = max(last, datetime.now(UTC).replace(tzinfo=None))
        if search.until:
            last = min(last, parse_time(search.until) - timedelta.resolution)
    else:
        (recent,) = fetch_rows(
            reader, f"SELECT min(started_at) AS first {source} AND started_at > '{last - _MAX_PERIOD}'"
        )
        first = min(recent["first"], last - _MIN_PERIOD)
    min_seconds = (last - first).total_seconds() / _MAX_BARS
    seconds = next((seconds for seconds in _BAR_SECONDS if seconds >= min_seconds), int(min_seconds) + 1)
    query = f"SELECT floor(epoch(started_at) / {seconds})::BIGINT AS bucket, {_COUNTS} {source} GROUP BY bucket"
    counts = {row["bucket"]: (row["runs"], row["failed"]) for row in fetch_rows(reader, query)}
    width = timedelta(seconds=seconds)
    return [
        Bar(_EPOCH + bucket * width, _EPOCH + (bucket + 1) * width, *counts.get(bucket, (0, 0)))
        for bucket in range((first - _EPOCH) // width, (last - _EPOCH) // width + 1)
    ]
