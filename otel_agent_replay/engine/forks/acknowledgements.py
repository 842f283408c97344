"""Answers a write that differs from a recorded one only in its values."""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Set
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from otel_agent_replay.diff import calls
from otel_agent_replay.engine.decisions import Answer, Origin
from otel_agent_replay.engine.forks import rows, writes
from otel_agent_replay.engine.forks.checkpoints import ChangedCheckpoints
from otel_agent_replay.engine.forks.contents import Contents
from otel_agent_replay.engine.forks.echoes import Echoes
from otel_agent_replay.engine.forks.stale_reads import ChangedWrites
from otel_agent_replay.engine.forks.uses import Uses
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import values
from otel_agent_replay.model.plan import ForkPlan
from otel_agent_replay.model.run import Function, Http, Run, Step
from otel_agent_replay.providers import exchange
from otel_agent_replay.redact.steps import headers_of_new_body

_MAX_CANDIDATES = 50
# This ends a loop that waits for a write to have another outcome, such as a `DELETE` that finds no more rows.
_MAX_USES = 1000


class Acknowledgements:
    def __init__(self, run: Run, fork: ForkPlan, used: Set[int]) -> None:
        """`used` is the matcher's own set."""
        self._run, self._used, self._edited = run, used, set(fork.changed_answers)
        self._uses, self._changed = Uses(run, fork), ChangedWrites()
        self.checkpoints = ChangedCheckpoints()
        self._times_used: Counter[int] = Counter()
        # By step, the arguments of the write that it has acknowledged, or None if that was one more write.
        self._acknowledged: dict[int, writes.Call | None] = {}
        self._by_form: defaultdict[Hashable, list[Step]] = defaultdict(list)
        self._unused: defaultdict[tuple[Hashable, int], deque[Step]] = defaultdict(deque)
        for step in run.steps:
            if form := _form_of(step):
                self._by_form[form].append(step)
                self._unused[form, step.parent].append(step)

    def answer(self, call: dict[str, Any], origin: Origin) -> Answer | None:
        """Return the acknowledgement for a normalized call. One that is used up serves again, for one more write."""
        if not (form := writes.form(_plain(call))):
            return None
        unused = self._unused[form, origin.parent]
        while unused and unused[0].index in self._used:
            unused.popleft()
        due = (step for step in islice(unused, _MAX_CANDIDATES) if step.index not in self._used)
        candidates = chain(sorted(due, key=lambda step: step.task != origin.task), reversed(self._by_form[form]))
        for step in islice(candidates, _MAX_CANDIDATES):
            if self._times_used[step.index] < _MAX_USES and (answer := self.answer_from(step, call)):
                self._times_used[step.index] += 1
                is_extra = step.index in self._used or step.parent != origin.parent
                self._acknowledged[step.index] = None if is_extra else _plain(call).get("arguments")
                # A step inside another call stays available to that one.
                return answer._replace(step=step if step.parent == origin.parent else None)
        return None

    def answer_from(self, step: Step, call: dict[str, Any]) -> Answer | None:
        """Return this step's answer with today's values, unless it holds data that the agent may use."""
        answer, sent = self._updated(step, _plain(call))
        if answer:
            self._changed.add(step, sent.replaced)
        return answer

    def accepts_input(self, command: Step) -> bool:
        """Return whether a command's recorded answers also stand for other standard input."""
        return may_be_write(command) and bool(self.answer_from(command, calls.normalize_step(command)))

    def write_that_outdates(self, step: Step) -> Step | None:
        """Return an acknowledged write after which the data in this step's answer may be another."""
        if step.index in self._edited or not (write := self._changed.before(step) or self.checkpoints.before(step)):
            return None
        return None if may_be_write(step) and self._updated(step, _plain_step(step))[0] else write

    def refreshed(self, read: Step) -> Function | None:
        """Return the result that an outdated query would give today, if the fork's own writes show it."""
        if read.kind != "db":
            return None
        if not self._changed.before(read):
            return self.checkpoints.refreshed(read)
        return rows.refreshed(read, self._run.steps, self._acknowledged, self._used)

    def _updated(self, step: Step, actual: writes.Call) -> tuple[Answer | None, Echoes]:
        recorded = _plain_step(step)
        sent = Echoes(writes.sent_values(recorded), writes.sent_values(actual), step.name)
        payload: Http | Function | None
        if step.index in self._edited:
            return Answer(step, events=[events.Acknowledged(step.index)]), sent
        if step.kind == "db":
            old, new = recorded["arguments"], actual["arguments"]
            payload = _query_result(step.function, old, new, sent)
            doubtful = ["rowcount"] if "sql" in old and writes.has_other_condition(old, new) else []
            is_used = bool(doubtful) and self._uses.is_read("rowcount")
        else:
            is_creation = isinstance(step.payload, Http) and _status(step.payload) in (201, 202)
            contents = Contents(self._content(step), sent, is_creation=is_creation)
            payload = _response(step.payload, sent) if isinstance(step.payload, Http) else _result(step, sent)
            doubtful = list(dict.fromkeys(field.name for field in contents.data))
            is_used = self._uses.depends_on(step, contents)
        if payload is None or is_used:
            return None, sent
        return Answer(replace(step, payload=payload), events=[events.Acknowledged(step.index, doubtful)]), sent

    def _content(self, step: Step) -> Any:
        """Return what a request, a command or a tool answered, as plain JSON."""
        if isinstance(step.payload, Http):
            return _body(step.payload)[0]
        output, items = values.plain([step.function.output, step.function.items])
        if step.kind != "process":
            return items or output
        streams = {name: "".join(str(use.get(name) or "") for use in items) for name in ("stdout", "stderr")}
        return streams | {"printed text": "".join(part.text for part in self._run.stdout if part.step == step.index)}


def may_be_write(step: Step) -> bool:
    return bool(_form_of(step))


def _form_of(step: Step) -> Hashable:
    is_own_call = step.kind in ("http", "db", "process") and not (step.setup or step.is_earlier)
    return writes.form(_plain_step(step)) if is_own_call and has_succeeded(step) else None


def has_succeeded(step: Step) -> bool:
    """A refusal may have been due to the old values, so it is no answer to new ones."""
    if step.outcome != "ok" or step.fidelity == "missing" or step.error is not None:
        return False
    if isinstance(step.payload, Http):
        return True
    if values.has_opaque([step.function.output, step.function.items]):
        return False
    uses = [step.function.output, *step.function.items] if step.kind == "process" else []
    return not any(isinstance(use, dict) and use.get("status") for use in uses)


def _plain(call: dict[str, Any]) -> writes.Call:
    return call if "url" in call else call | {"arguments": values.plain(call["arguments"])}


def _plain_step(step: Step) -> writes.Call:
    return _plain(calls.normalize_step(step))


def _status(http: Http) -> int:
    return http.response["status"] if http.response else 0


def _body(http: Http) -> tuple[Any, bool]:
    """Return a response's body, and whether it is JSON."""
    content = exchange.response_body(http)
    try:
        return json.loads(content), True
    except (ValueError, RecursionError):
        return content.decode(errors="surrogateescape"), False


def _response(http: Http, sent: Echoes) -> Http | None:
    answer, is_json = _body(http)
    if http.response is None or not 200 <= _status(http) < 300 or writes.reports_failure(answer):
        return None
    if (updated := sent.update(answer)) == answer:
        return http
    content = (json.dumps(updated) if is_json else updated).encode(errors="surrogateescape")
    headers = headers_of_new_body(http.response["headers"], sum(map(len, http.chunks)), len(content), is_decoded=True)
    return replace(http, response=http.response | {"headers": headers}, chunks=[content])


def _query_result(result: Function, recorded: Any, actual: Any, sent: Echoes) -> Function | None:
    if "sql" not in recorded:
        return result
    if not isinstance(result.output, dict):
        return None
    tables = [table for table in result.output.get("results", [result.output]) if "columns" in table or "rows" in table]
    if not tables:
        if writes.has_other_condition(recorded, actual) and _found_no_row(result):
            return None  # As with a refusal, the old values may have been the cause.
        return _with_row_count(result, len(recorded.get("many", ())), len(actual.get("many", ())))
    result = Function(result.input, *json.loads(json.dumps([result.output, result.items])))
    returned = list(rows.with_columns(result))
    cells = [(name, values.plain(cell)) for columns, row in returned for name, cell in zip(columns, row, strict=False)]
    if any(table.get("binary") for table in tables) or not writes.rows_are_acknowledged(recorded, actual, cells, sent):
        return None
    for columns, row in returned:
        row[:] = map(sent.update, row, columns)
    return result


def _found_no_row(result: Function) -> bool:
    tables = result.output.get("results", [result.output])
    return all(table.get("rowcount") == 0 or str(table.get("status")).endswith(" 0") for table in tables)


def _with_row_count(result: Function, recorded_rows: int, rows: int) -> Function:
    """An ORM checks that `executemany` has changed as many rows as it was given."""
    if recorded_rows and result.output.get("rowcount") == recorded_rows:
        return replace(result, output=result.output | {"rowcount": rows})
    return result


def _result(step: Step, sent: Echoes) -> Function:
    function = step.function
    if step.kind != "process":
        return replace(function, output=sent.update(function.output), items=sent.update(function.items))
    streams = [
        {name: sent.update(use[name]) for name in ("stdout", "stderr") if use.get(name)} for use in function.items
    ]
    return replace(function, items=[use | updated for use, updated in zip(function.items, streams, strict=True)])
