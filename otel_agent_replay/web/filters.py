"""Which runs a list shows, between its URL and SQL."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from urllib.parse import urlencode

from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.core.moments import moment
from otel_agent_replay.store import database, ids
from otel_agent_replay.store.database import literal
from otel_agent_replay.store.reader import Reader

_LONGEST_SEARCH = 200
_SHORTEST_ID = 8
_SEARCHED = ("system_instructions", "input_messages", "output_messages", "arguments", "result", "query", "documents")


@dataclass(frozen=True)
class Filters:
    q: str = ""
    since: str = ""
    until: str = ""
    service: str = ""
    status: str = ""
    model: str = ""
    fidelity: str = ""
    conversation: str = ""
    finding: str = ""

    @classmethod
    def of(cls, given: Mapping[str, str]) -> "Filters":
        filters = cls(**{field.name: given.get(field.name, "").replace("\0", "") for field in fields(cls)})
        return replace(filters, q=filters.q.strip())

    def __bool__(self) -> bool:
        return self != Filters()

    def url(self, **changes: object) -> str:
        query = urlencode({name: value for name, value in (asdict(self) | changes).items() if value}, safe=":")
        return f"/?{query}" if query else "/"

    def described(self) -> str | None:
        """For the audit view. What was searched for may be a person's name, so it is left out."""
        return " and ".join(f"{name} = ?" for name, value in asdict(self).items() if value) or None

    def condition(self) -> str:
        """On `runs`. The search and the finding are not in it."""
        equal = {
            "service": self.service,
            "status": self.status,
            "fidelity": self.fidelity,
            "conversation_id": self.conversation,
        }
        conditions = [f"{column} = {literal(value)}" for column, value in equal.items() if value]
        bounds = {">=": self.since, "<": self.until}
        conditions += [f"started_at {sign} '{moment(bound)}'" for sign, bound in bounds.items() if bound]
        if self.model:
            is_model = f"{literal(self.model)} IN (request_model, response_model)"
            conditions.append(f"run_id IN (SELECT run_id FROM model_calls WHERE {is_model})")
        return " AND ".join(conditions) or "true"


def among(column: str, hex_ids: Iterable[str]) -> str:
    """One text, since DuckDB plans a list of thousands slowly."""
    return f"{column} IN (SELECT unnest(string_split({literal(','.join(hex_ids))}, ',')))"


def search(reader: Reader, text: str, condition: str) -> dict[str, int | None]:
    """By `run_id`, the first step that holds the text. A trace id finds its runs, and so does a run's name."""
    if len(text) > _LONGEST_SEARCH:
        raise OtrError(f"A search takes up to {_LONGEST_SEARCH} characters. Give a part of the text.")
    if len(text) >= _SHORTEST_ID and (found := runs_of_trace(reader, text)):
        return found
    pattern = literal("(?i)" + "".join(map(_spellings, text)))

    def is_in(*columns: str) -> str:
        return " OR ".join(f"regexp_matches({column}, {pattern})" for column in columns)

    chosen = f"SELECT unnest(trace_ids) FROM runs WHERE {condition}"
    return _pairs(reader, f"SELECT run_id, NULL FROM runs WHERE {is_in('name', 'conversation_id')}") | _pairs(
        reader,
        f'SELECT run_id, min("index") FROM stored.steps '
        f"WHERE trace_id IN ({chosen}) AND ({is_in(*_SEARCHED)}) GROUP BY run_id",
    )


def runs_of_trace(reader: Reader, given: str) -> dict[str, int | None]:
    try:
        prefix = ids.trace_prefix(given)
    except OtrError:
        return {}
    is_member = f"len(list_filter(trace_ids, lambda member: starts_with(member, '{prefix}'))) > 0"
    return _pairs(reader, f"SELECT run_id, NULL FROM runs WHERE {is_member}")


def _spellings(character: str) -> str:
    """As it stands, or as JSON escapes it. A tool's JSON inside a prompt's JSON is escaped twice."""
    escapes = {json.dumps(form)[1:-1] for form in (character, character.lower(), character.upper())}
    spelled = [re.escape(escape).replace(r"\\", r"\\+") for escape in sorted(escapes) if escape.startswith("\\")]
    plain = f"\\x{{{ord(character):x}}}"
    return f"(?:{'|'.join([plain, *spelled])})" if spelled else plain


def _pairs(reader: Reader, query: str) -> dict[str, int | None]:
    with database.explaining_errors():
        return dict(reader.sql(query).fetchall())
