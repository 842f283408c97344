"""What takes a look at every step: the findings of `otr check`, and the models in use. No page waits long for it."""

import threading
import time
from dataclasses import dataclass, field

from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.store import checks, database
from otel_agent_replay.store.database import Row
from otel_agent_replay.web.source import Moment, Source

_WAIT_SECONDS = 0.15
# On a store that keeps changing, it rests this many times as long as it has worked.
_REST = 10
_MODELS = """
    SELECT DISTINCT unnest([request_model, response_model]) AS model
    FROM (SELECT DISTINCT request_model, response_model FROM model_calls) ORDER BY model LIMIT 500
"""


@dataclass(frozen=True)
class Survey:
    # Of the store's moment that it describes. None until the first one is done.
    number: int | None = None
    models: list[str] = field(default_factory=list)
    findings: dict[str, list[Row]] = field(default_factory=dict)  # By trace.
    traces: dict[str, set[str]] = field(default_factory=dict)  # By rule.
    problems: list[str] = field(default_factory=list)


class Surveyor:
    def __init__(self, source: Source, own_rules: dict[str, str]) -> None:
        self._source, self._rules = source, checks.rules(own_rules)
        self._latest, self._rests_until = Survey(), 0.0
        self._lock = threading.Lock()
        self._worker: threading.Thread | None = None

    def latest(self) -> Survey:
        """It may be behind the store. If so, the next one is begun."""
        moment = self._source.now()
        with self._lock:
            is_busy = self._worker is not None and self._worker.is_alive()
            if is_busy or moment.number == self._latest.number or time.monotonic() < self._rests_until:
                return self._latest
            self._worker = worker = threading.Thread(target=self._make, args=(moment,), name="otr-survey", daemon=True)
            worker.start()
        worker.join(_WAIT_SECONDS)
        return self._latest

    def _make(self, moment: Moment) -> None:
        began, survey = time.monotonic(), Survey(moment.number)
        try:
            with database.explaining_errors():
                survey.models.extend(model for (model,) in moment.reader.sql(_MODELS).fetchall() if model)
        except OtrError as error:
            survey.problems.append(str(error))
        for name, rule in self._rules.items():
            try:
                for finding in checks.findings(moment.reader, name, rule):
                    survey.findings.setdefault(finding["trace_id"], []).append(finding)
                    survey.traces.setdefault(name, set()).add(finding["trace_id"])
            except OtrError as error:
                survey.problems.append(str(error))
        self._latest, self._rests_until = survey, time.monotonic() + _REST * (time.monotonic() - began)
