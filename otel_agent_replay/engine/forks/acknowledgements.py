"""Answers a write that differs from a recorded one only in its values."""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Set
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from otel_agent_replay.diff import calls
from otel_agent_replay.engine.decisions import Answer, Origin
from otel_agent_replay.engine.forks import stubs, writes
from otel_agent_replay.engine.forks.echoes import Echoes
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import values
from otel_agent_replay.model.run import Function, Http, Step
from otel_agent_replay.providers import exchange
from otel_agent_replay.redact.steps import headers_of_new_body

_MAX_CANDIDATES = 50
# This ends a loop that waits for a write to have another outcome, such as a `DELETE` that finds no more rows.
_MAX_USES = 1000


class Acknowledgements:
    def __init__(self, steps: Iterable[Step], used: Set[int], edited: Iterable[int]) -> None:
        """`used` is the matcher's own set. The user has set the answers of the `edited` steps."""
        self._used, self._edited = used, set(edited)
        self._uses: Counter[int] = Counter()
        self._by_form: defaultdict[Hashable, list[Step]] = defaultdict(list)
        self._unused: defaultdict[tuple[Hashable, int], deque[Step]] = defaultdict(deque)
        for step in steps:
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
            if self._uses[step.index] < _MAX_USES and (answer := self.answer_from(step, call)):
                self._uses[step.index] += 1
                # A step inside another call stays available to that one.
                return answer._replace(step=step if step.parent == origin.parent else None)
        return None

    def answer_from(self, step: Step, call: dict[str, Any]) -> Answer | None:
        """Return this step's answer with today's values, unless it holds data."""
        recorded, actual = _plain_step(step), _plain(call)
        sent = Echoes(writes.sent_values(recorded), writes.sent_values(actual))
        payload: Http | Function | None
        if step.index in self._edited:
            return Answer(step, events=[events.Acknowledged(step.index)])
        if isinstance(step.payload, Http):
            payload = _response(step.payload, recorded, sent)
        elif step.kind == "db":
            payload = _query_result(step.function, recorded["arguments"], actual["arguments"], sent)
        else:
            payload = _result(step, sent)
        if payload is None:
            return None
        return Answer(replace(step, payload=payload), events=[events.Acknowledged(step.index, sent.doubtful)])


def may_serve(step: Step) -> bool:
    return bool(_form_of(step))


def is_write(step: Step) -> bool:
    """Return whether a fork would acknowledge this call, which it does for no search."""
    return may_serve(step) and bool(Acknowledgements((), set(), ()).answer_from(step, calls.normalize_step(step)))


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


def _response(http: Http, request: writes.Call, sent: Echoes) -> Http | None:
    if http.response is None:
        return None
    content = exchange.response_body(http)
    try:
        answer, is_json = json.loads(content), True
    except (ValueError, RecursionError):
        answer, is_json = content.decode(errors="surrogateescape"), False
    if not writes.request_is_acknowledged(request, http.response["status"], answer, sent):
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
        if writes.has_other_condition(recorded, actual):
            if _found_no_row(result):  # As with a refusal, the old values may have been the cause.
                return None
            sent.doubtful.append("row count")
        return _with_row_count(result, len(recorded.get("many", ())), len(actual.get("many", ())))
    result = Function(result.input, *json.loads(json.dumps([result.output, result.items])))
    rows = list(_rows(result))
    cells = [(name, values.plain(cell)) for columns, row in rows for name, cell in zip(columns, row, strict=False)]
    if any(table.get("binary") for table in tables) or not writes.rows_are_acknowledged(recorded, actual, cells, sent):
        return None
    for columns, row in rows:
        row[:] = map(sent.update, row, columns)
    return result


def _found_no_row(result: Function) -> bool:
    tables = result.output.get("results", [result.output])
    return all(table.get("rowcount") == 0 or str(table.get("status")).endswith(" 0") for table in tables)


def _rows(result: Function) -> Iterator[tuple[list[str], list[Any]]]:
    for table in result.output.get("results", [result.output]):
        yield from ((table["columns"], row) for row in stubs.rows_of(replace(result, output=table)))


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
