"""The two ways to choose runs: one by its ids, or many by a filter."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from otel_agent_replay.model.timeparse import parse_time


class RunId(NamedTuple):
    """One run. Either id may be a prefix. With no trace id, it is the run that ended last."""

    trace_id: str | None = None
    span_id: str | None = None

    @classmethod
    def parse(cls, text: str) -> "RunId":
        """Parse TRACE_ID or TRACE_ID:SPAN_ID. Another tool's trace id may have a colon of its own."""
        return cls(*re.split(":(?=[0-9A-Fa-f]{1,16}$)", text))


@dataclass(frozen=True)
class RunFilter:
    """The runs that meet every condition that is not None."""

    where: str | None = None  # SQL on the view `runs`.
    since: str | None = None  # An age such as 2h, or an ISO time.
    until: str | None = None
    service: str | None = None
    status: str | None = None
    conversation: str | None = None
    fidelity: str | None = None
    model: str | None = None
    include_forks: bool = True

    def to_sql(self) -> str:
        """Return a condition on the view `runs`."""
        from otel_agent_replay.store.database import literal

        conditions = [self.where] if self.where else []
        for operator, bound in ((">=", self.since), ("<", self.until)):
            if bound is not None:
                conditions.append(f"started_at {operator} '{parse_time(bound)}'")
        columns = {
            "service": self.service,
            "status": self.status,
            "conversation_id": self.conversation,
            "fidelity": self.fidelity,
        }
        conditions += [f"{column} = {literal(value)}" for column, value in columns.items() if value is not None]
        if self.model is not None:
            is_model = f"{literal(self.model)} IN (request_model, response_model)"
            conditions.append(f"run_id IN (SELECT run_id FROM model_calls WHERE {is_model})")
        if not self.include_forks:
            conditions.append("forked_from IS NULL")
        # The line break ends any comment in `where`.
        return " AND ".join(f"({condition}\n)" for condition in conditions) or "true"
