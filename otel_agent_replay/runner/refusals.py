"""Checks that edited code still refuses a request whose credentials are wrong, which the recorded one cannot show."""

import base64
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from otel_agent_replay.engine.checks import recorded_checks
from otel_agent_replay.engine.verdict import Attempt
from otel_agent_replay.model.checks import CHECK
from otel_agent_replay.model.effects import kind_of
from otel_agent_replay.model.journal import BodyEnded, CheckPassed, Diverged, Matched, Missed, Unverifiable
from otel_agent_replay.model.run import RUN, Run
from otel_agent_replay.redact import placeholders

# Each costs a start of the agent.
_MAX_CREDENTIALS = 8
# A replay gives these checks their recorded outcome, whatever the request holds.
_NOT_REPEATED = ("verification", "comparison")
_COOKIE = "cookie header"


def check(
    run: Run, passed: Attempt, start: Callable[[Run], Attempt], start_recorded_code: Callable[[Run], Attempt | None]
) -> None:
    """Replay with each credential wrong in turn. Fail `passed` if that gets further than with the recorded code."""
    for name, refused in islice(_with_a_wrong_credential(run), _MAX_CREDENTIALS):
        if not (progress := _progress(run, edited := start(refused))):
            continue
        if control := start_recorded_code(refused):
            if further := [what for what in progress if what not in _progress(run, control)]:
                reason = f"with a wrong {name}, the request now reaches {further[0]}. The recorded code refused it"
                return _fail(passed, Diverged(None, reason))
        # A service often ignores a session cookie that fails its check.
        elif name != _COOKIE and _is_served_despite_failure(run, edited, passed):
            reason = f"the code has changed, and serves the request with a wrong {name}, although its check fails"
            return _fail(passed, Unverifiable(None, reason))
    return None


def _fail(attempt: Attempt, finding: Diverged | Unverifiable) -> None:
    attempt.journal.append(finding)
    attempt.judge_again()


def _with_a_wrong_credential(run: Run) -> Iterator[tuple[str, Run]]:
    """Yield what is wrong, and the run with that change."""
    if (entry := run.entry) is None or entry.kind != "request" or not isinstance(request := entry.input, dict):
        return
    if any(check.method in _NOT_REPEATED for checks in recorded_checks(run).values() for check in checks):
        reads = [
            replace(reads, values=[value for value in reads.values if _is_repeated(value)])
            if reads.source == CHECK
            else reads
            for reads in run.reads
        ]
        yield "signature or token", replace(run, reads=reads)
    for position, (name, value) in enumerate(request["headers"]):
        if (wrong := _wrong_header(value)) != value:
            headers = [*request["headers"][:position], [name, wrong], *request["headers"][position + 1 :]]
            yield f"{name} header", replace(run, entry=replace(entry, input=request | {"headers": headers}))
    if (wrong := placeholders.altered(request["query"])) != request["query"]:
        yield "key in its query", replace(run, entry=replace(entry, input=request | {"query": wrong}))


def _is_repeated(check: Any) -> bool:
    return not (isinstance(check, list) and check and check[0] in _NOT_REPEATED)


def _wrong_header(value: str) -> str:
    scheme, _, credentials = value.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            wrong = placeholders.altered(base64.b64decode(credentials).decode())
            return f"{scheme} {base64.b64encode(wrong.encode()).decode()}"
    return placeholders.altered(value)


def _progress(run: Run, attempt: Attempt) -> list[str]:
    """Return the recorded calls that the attempt made, except lookups, and a response with the recorded status."""
    steps = (step for step in run.steps if step.in_run and not step.setup)
    names = {step.index: step.name for step in steps if step.kind in ("model", "tool") or kind_of(step)}
    reached = []
    for event in attempt.journal:
        if isinstance(event, Matched):
            reached += [names[index] for index in (event.step, *event.skipped) if index in names]
        elif isinstance(event, Missed) and event.name in names.values():
            reached.append(event.name)
        elif isinstance(event, BodyEnded) and event.step == RUN and _status(event.result) == _status(run.result):
            reached.append(f"a response with status {_status(run.result)}")
    return list(dict.fromkeys(reached))


def _status(result: Mapping[str, Any]) -> Any:
    return response.get("status") if isinstance(response := result.get("returned"), dict) else None


def _is_served_despite_failure(run: Run, attempt: Attempt, passed: Attempt) -> bool:
    is_served = _status(run.result) in range(200, 300) and set(_progress(run, attempt)) >= set(_progress(run, passed))
    return is_served and _count_checks(attempt) < _count_checks(passed)


def _count_checks(attempt: Attempt) -> int:
    return sum(isinstance(event, CheckPassed) and event.check[0] != "signature" for event in attempt.journal)
