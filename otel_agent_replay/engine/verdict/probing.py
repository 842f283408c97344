"""Decides which probes a mismatch needs, and which of its differences they excuse."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from otel_agent_replay.diff import tokens
from otel_agent_replay.engine.verdict import Attempt, volatile
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.plan import ProbePlan
from otel_agent_replay.model.records import NoteSource, payload_parts
from otel_agent_replay.model.run import PROCESS_ID, Run

StartProbe = Callable[[ProbePlan], Attempt]

# The most probes for changed code. By then, a character of an id is unlikely to have been the same in all by chance.
_MAX_PROBES = 8
# A digest of binary content would hide a real change beside a nonce.
_DIGEST = "sha256"
# The result of any other step may be the work of the agent's own code.
_ANSWERING_KINDS = ("model", "http", "db", "human")


def explain(first: Attempt, start: StartProbe, seed: str) -> Attempt:
    """Return a probe, judged without its volatile values, or else `first`."""
    probes = [start(ProbePlan(seed))]
    excused = _find_volatile(first, probes, start, seed)
    return first if excused is None else _conclude(first, probes, excused)


def way_past(first: Attempt, start: StartProbe, seed: str) -> tuple[ProbePlan, list[dict[str, Any]]] | None:
    """Return the plan with which another start gets past the volatile value at which `first` stopped, and those fields.

    Returns None if it stopped for another reason. This is for a fork or a debugger, which must see each real change.
    """
    probes = [start(ProbePlan(seed))]
    stopped_at, probed = (_places(volatile.differing_fields(each.report.divergences)) for each in (first, probes[0]))
    # Probes are offline, so what they do not repeat of a live fork may be the model's doing. Else it is a duration.
    durations = stopped_at - probed
    if (durations and first.report.live_calls) or (excused := _find_volatile(first, probes, start, seed)) is None:
        return None
    if not stopped_at <= durations | _places(excused):
        return None
    known: defaultdict[int, set[str]] = defaultdict(set)
    for probe in probes:
        for field, texts in volatile.differing_fields(probe.report.divergences).items():
            if field in excused and field.step:
                known[field.step].update(token[0] for token in tokens.align(texts) or ())
    plan = ProbePlan(f"{seed}past", volatile={step: sorted(texts) for step, texts in known.items()})
    return plan, _as_json(durations | _places(excused))


def _places(fields: Iterable[volatile.Field]) -> set[tuple[int | None, str]]:
    return {(field.step, field.path) for field in fields}


def _as_json(places: set[tuple[int | None, str]]) -> list[dict[str, Any]]:
    ordered = sorted(places, key=lambda place: (not place[0], place[0] or 0, place[1]))
    return [{"step": step, "path": path} for step, path in ordered]


def _find_volatile(first: Attempt, probes: list[Attempt], start: StartProbe, seed: str) -> set[volatile.Field] | None:
    """Add as many probes to the first as are needed. Returns None if no value can be excused."""
    if volatile.is_repeated(first.report, probes[0].report):
        return None
    if first.facts.is_unchanged and probes[0].facts.is_unchanged:
        findings = _probe_unchanged_code(probes, start, seed)
    elif new_source := next((event for event in probes[0].journal if isinstance(event, events.NewSource)), None):
        first.report.warnings.append(
            f"no value counts as volatile, since {new_source.site} now draws on {new_source.source}."
        )
        return None
    else:
        findings = _probe_changed_code(first, probes, start, seed)
    return findings.volatile


def _conclude(first: Attempt, probes: list[Attempt], excused: set[volatile.Field]) -> Attempt:
    for probe in probes:
        probe.excuse(excused)
    failed = next((probe for probe in probes if probe.report.exit_status), None)
    # A difference that only the first replay had is a duration, since probes get the recorded ones.
    first_fields = volatile.differing_fields(first.report.divergences)
    probed = _places(excused)
    durations = {field: texts for field, texts in first_fields.items() if (field.step, field.path) not in probed}
    if not failed and not all(tokens.differ_in_numerals(*texts) for texts in durations.values()):
        return first
    result = failed or probes[0]
    dates = {(field["step"], field["path"]) for field in result.report.volatile}
    result.report.volatile = _as_json(dates | (probed if failed else probed | _places(durations)))
    if result.report.verdict == "identical":
        result.report.verdict = "consistent"
    return result


def _probe_unchanged_code(probes: list[Attempt], start: StartProbe, seed: str) -> volatile.Findings:
    probes.append(start(ProbePlan(f"{seed}1")))
    findings = volatile.in_unchanged_code([probe.report for probe in probes])
    if findings.is_undecided:  # A library may have got the same wrong readings of a stopwatch in both.
        probes.append(start(ProbePlan(f"{seed}2", has_recorded_durations=False)))
        findings = volatile.in_unchanged_code([probe.report for probe in probes])
    return findings


def _probe_changed_code(first: Attempt, probes: list[Attempt], start: StartProbe, seed: str) -> volatile.Findings:
    run = first.run
    received = _received_tokens(run)
    pids = {str(pid) for reads in run.reads if reads.source in (PROCESS_ID, "os.getpid") for pid in reads.values}
    unverified = set()

    def was_given(token: str) -> bool:
        was_constant = token in received or first.facts.was_constant(token)
        if was_constant is None:
            unverified.add(token)
        return was_constant is not False

    probes.append(start(ProbePlan(seed)))
    findings = volatile.Findings(is_undecided=True)
    while findings.is_undecided and len(probes) < _MAX_PROBES:
        probes.append(start(ProbePlan(f"{seed}{len(probes)}")))
        findings = volatile.in_changed_code([probe.report for probe in probes], pids, was_given)
    texts = volatile.differing_fields(probes[0].report.divergences)
    findings.volatile -= {field for field, (recorded, _) in texts.items() if _DIGEST in field.path + recorded}
    if unverified:
        warning = (
            f"{min(unverified)} may have been a constant in the recorded code, so it does not count as volatile. "
            "Replay with the recording's redaction key, or record on a clean commit."
        )
        for attempt in (first, *probes):
            attempt.journal.append(events.Warned(warning))
        first.report.warnings.append(warning)
    return findings


def _received_tokens(run: Run) -> set[str]:
    """Return the tokens that the agent got from its command, its variables, a file or an answer before it sent them."""
    files = [reads.values for reads in run.reads if reads.source == NoteSource.FILE and not reads.incidental]
    received = tokens.all_in(_as_text([run.environment, run.entry and [run.entry.command, run.entry.input], files]))
    sent: set[str] = set()
    for step in run.steps:
        parts = payload_parts(step)
        sent |= tokens.all_in(_as_text([parts["input"], parts["body"]]))
        if step.kind in _ANSWERING_KINDS:
            received |= tokens.all_in(_as_text([parts["output"], parts["pieces"]])) - sent
    return received


def _as_text(value: object) -> str:
    """Return the text in a payload without escapes, which would join the next word."""
    return re.sub(r"\\+[nrt]", " ", repr(value))
