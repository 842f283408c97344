"""A process's history: the earlier requests whose traces in memory, such as a cache, a run may depend on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model.run import AGENT_KINDS, RUN, Reads, Run
from otel_agent_replay.model.values import Encoded

# How a run relates to what it links to. `read`: a call whose answer it may have found in a cache. `possible read`: one
# whose key it was not seen to receive as such, so that it may be another customer's. `turn`: a run whose message it
# sent again. `conversation`: any other run or request with the same conversation or session id.
Relation = Literal["read", "possible read", "turn", "conversation"]
READ_RELATIONS = ("read", "possible read")
HistoryChoice = Literal["auto", "none", "all"]
# The recorder remembers this many earlier runs. A conversation that began before them is looked up in the store.
REMEMBERED_RUNS = 10_000

# The source of a read that holds the values of the columns that a query has gained. Its site is the query's name.
ADDED_COLUMNS = "added columns"

_SESSION = "session|conversation|conv|thread|chat|dialog"
_SESSION_FIELD = lazy_regex.pattern(rf"(?i)(^|[-_.])(({_SESSION})[-_.]?(id|key|hash)?|sid)$")
_SESSION_PATH = lazy_regex.pattern(rf"(?i)/(?:{_SESSION})(?:s/([^/]+)|/([^/]*\d[^/]*))")
_MAX_PARSED_LENGTH = 2**16
_MAX_ID_LENGTH = 1024


@dataclass(slots=True)
class History:
    """The earlier runs that are at hand for a replay. Earlier reads are steps of the run itself."""

    # The run's conversation, oldest first.
    runs: list[Run] = field(default_factory=list)
    # How many runs its process had started before it.
    count: int = 0
    # Whether the store lacks a run whose message it sent again, or a read that it may have used.
    lacks_turn: bool = False
    lacks_read: bool = False
    # The same for a possible read, which most exports lack.
    lacks_possible_read: bool = False
    # What replays have shown: that it lacks other earlier runs, and that a divergence has nothing to do with them.
    lacks_runs: bool = False
    is_independent: bool = False
    # In a script, a digest of the recorded code that decides what runs share in memory, if git may lack that code.
    sharing_digest: str = ""
    # Returns the conversation and up to this many of the latest earlier runs, or all for None. A script has no others.
    load_more: Callable[[int | None], list[Run]] | None = None
    # Given a call's name and its normalized form, adds an equal earlier read to the run if the store has one.
    look_up_read: Callable[[str, dict[str, Any]], bool] | None = None

    def count_beyond(self, runs: Sequence[Run]) -> int:
        """Return how many earlier runs are not among these, some of which may be requests that are no runs."""
        requests = (run for run in runs if run.entry and run.entry.kind == "request")
        others = sum(not any(step.in_run and step.kind in AGENT_KINDS for step in run.steps) for run in requests)
        return self.count - len(runs) + others


def added_columns_of(run: Run) -> dict[str, dict[str, Any]]:
    """Return the values of the columns that an earlier run's queries have gained, by the query's name."""
    notes = ((reads.site, value) for reads in run.reads if reads.source == ADDED_COLUMNS for value in reads.values)
    return {name: columns for name, columns in notes if isinstance(columns, dict)}


def with_added_columns(run: Run, stubs: Iterable[tuple[str, Any]]) -> Run:
    """Return an earlier run with a note of each stub that gives new columns to one of its queries."""
    added, queries = added_columns_of(run), {step.name for step in run.steps if step.kind == "db"}
    for name, stub in stubs:
        if name in queries and isinstance(stub, dict):
            added[name] = added.get(name, {}) | stub
    notes = [
        Reads(source=ADDED_COLUMNS, site=name, values=[columns], step=RUN, task="") for name, columns in added.items()
    ]
    return replace(run, reads=[*(reads for reads in run.reads if reads.source != ADDED_COLUMNS), *notes])


def fields_of(entry_kind: str, entry_input: Any) -> Iterator[tuple[str, str]]:
    """Yield the names and the values, as text, of a function's arguments or of a request's query and body."""
    if entry_kind != "request":
        yield from _leaves(entry_input, "")
        return
    if query := entry_input.get("query"):
        yield from _form_fields(query)
    yield from fields_of_body(entry_input.get("body"))


def fields_of_body(body: Any) -> Iterator[tuple[str, str]]:
    import json

    if isinstance(body, str) and body:
        try:
            yield from _leaves(json.loads(body[:_MAX_PARSED_LENGTH]), "")
        except (ValueError, RecursionError):
            yield from _form_fields(body[:_MAX_PARSED_LENGTH]) or [("", body[:_MAX_PARSED_LENGTH])]


def _form_fields(text: str) -> list[tuple[str, str]]:
    from urllib.parse import parse_qsl

    return parse_qsl(text)


def _leaves(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Encoded):
        yield from _leaves(value.value, name)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, name)
    elif isinstance(value, str) or type(value) is int:
        yield name, str(value)


def session_ids(entry_kind: str, entry_input: Any, fields: list[tuple[str, str]]) -> set[str]:
    """Return the values by which a call or a request names its session. `fields` are its `fields_of`."""
    ids = set()
    if entry_kind == "request":
        headers = [(name, value) for name, value in entry_input.get("headers", ())]
        cookies = (
            pair.strip().partition("=") for name, line in headers if name == "cookie" for pair in line.split(";")
        )
        fields = [*fields, *headers, *((name, value) for name, _, value in cookies)]
        ids = {match[1] or match[2] for match in _SESSION_PATH.finditer(entry_input.get("path", ""))}
    return ids | {value for name, value in fields if 0 < len(value) <= _MAX_ID_LENGTH and _SESSION_FIELD.search(name)}
