"""Checks that edited code still refuses a request whose credentials are wrong, which the recorded one cannot show."""

import base64
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from otel_agent_replay.engine.checks import recorded_checks
from otel_agent_replay.engine.verdict import Attempt
from otel_agent_replay.model import values
from otel_agent_replay.model.checks import CHECK, Check
from otel_agent_replay.model.effects import kind_of
from otel_agent_replay.model.journal import BodyEnded, Diverged, Matched, Missed, Unverifiable
from otel_agent_replay.model.run import RUN, Run
from otel_agent_replay.redact import personal, placeholders

# Each costs a start of the agent.
_MAX_CREDENTIALS = 16
# A replay gives these checks their recorded outcome, whatever the request holds.
_NOT_REPEATED = ("verification", "comparison")


def check(
    run: Run, passed: Attempt, start: Callable[[Run], Attempt], start_recorded_code: Callable[[Run], Attempt | None]
) -> None:
    """Replay with each credential wrong in turn. Fail `passed` if that gets further than with the recorded code."""
    if fault := _find_fault(run, start, start_recorded_code):
        passed.journal.append(fault)
        passed.judge_again()


def _find_fault(
    run: Run, start: Callable[[Run], Attempt], start_recorded_code: Callable[[Run], Attempt | None]
) -> Diverged | Unverifiable | None:
    variants = list(islice(_with_a_wrong_credential(run), _MAX_CREDENTIALS + 1))
    if len(variants) > _MAX_CREDENTIALS:
        reason = f"the code has changed, and the request has over {_MAX_CREDENTIALS} credentials, too many to try"
        return Unverifiable(None, f"{reason}. Record again")
    for name, refused in variants:
        if not (progress := _progress(run, start(refused))):
            continue
        if (control := start_recorded_code(refused)) is None:
            return Unverifiable(
                None,
                f"the code has changed, and with a wrong {name} the request reaches {progress[0]}. The recorded code "
                "could not be restored to see whether it refused that. Commit the code, and record again",
            )
        if further := [what for what in progress if what not in _progress(run, control)]:
            return Diverged(
                None, f"with a wrong {name}, the request now reaches {further[0]}. The recorded code refused it"
            )
    return None


def _with_a_wrong_credential(run: Run) -> Iterator[tuple[str, Run]]:
    """Yield what is wrong, and the run with that change."""
    if (entry := run.entry) is None or entry.kind != "request" or not isinstance(request := entry.input, dict):
        return
    # One at a time, since a check that still counts would hide another whose failure is ignored.
    for failing in (check for checks in recorded_checks(run).values() for check in checks):
        if failing.method in _NOT_REPEATED:
            yield "signature or token", _without_check(run, failing)
    for name, changed in _wrong_fields(request):
        yield name, replace(run, entry=replace(entry, input=request | changed))


def _wrong_fields(request: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    headers = request["headers"]
    for position, (name, value) in enumerate(headers):
        for wrong in _wrong_header_values(value):
            yield f"{name} header", {"headers": [*headers[:position], [name, wrong], *headers[position + 1 :]]}
    for field in ("query", "body"):
        content = values.decode(request.get(field, ""))
        is_binary = isinstance(content, bytes)
        for wrong in _wrong_texts(content.decode("latin-1") if is_binary else content):
            yield f"key in its {field}", {field: values.encode(wrong.encode("latin-1") if is_binary else wrong)}


def _wrong_texts(text: str) -> Iterator[str]:
    return (wrong for kind, wrong in placeholders.alterations(text) if kind not in personal.FINDERS)


def _without_check(run: Run, failing: Check) -> Run:
    reads = [
        replace(reads, values=[value for value in reads.values if value != list(failing)])
        if reads.source == CHECK
        else reads
        for reads in run.reads
    ]
    return replace(run, reads=reads)


def _wrong_header_values(value: str) -> Iterable[str]:
    scheme, _, credentials = value.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            logins = _wrong_texts(base64.b64decode(credentials).decode())
            return [f"{scheme} {base64.b64encode(login.encode()).decode()}" for login in logins]
    return _wrong_texts(value)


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
