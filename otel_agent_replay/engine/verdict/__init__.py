"""Turns the events of a replay or a fork into its report. No I/O is done here, and an agent never loads this."""

from collections.abc import Callable, Iterable, Set
from dataclasses import replace

from otel_agent_replay.engine.verdict import (
    credentials,
    forks,
    hints,
    history,
    libraries,
    library_files,
    proxied,
    rebuilt,
    recorded,
    replayed,
    volatile,
)
from otel_agent_replay.engine.verdict.evidence import Evidence, Facts, Mode, events_that_count
from otel_agent_replay.model.journal import AnswerKept, Blocked, DateMapped, Event, InputFileDiffers, Started, WentLive
from otel_agent_replay.model.report import Divergence, Report, Verdict
from otel_agent_replay.model.run import Run

__all__ = ["Attempt", "Facts", "Mode", "events_that_count", "judge"]


def judge(run: Run, events: Iterable[Event], mode: Mode, facts: Facts | None = None) -> Report:
    """Return the report on a replay of `run`. One that never started is incomplete, in every mode."""
    evidence = Evidence(run, mode, facts or Facts())
    for event in events_that_count(events, mode):
        evidence.add(event)
    if evidence.of_type(Started):
        for check in _CHECKS[mode]:
            check(evidence)
    elif not evidence.gaps:
        evidence.gaps.append(Divergence(None, "the replay did not start"))
    if not evidence.divergences:
        evidence.gaps += [Divergence(step, reason) for reason, step in evidence.unverifiable.items()]

    verdict = _verdict(evidence)
    if verdict == "forked":
        forks.warn_of_what_was_unused(evidence)
    if verdict in ("forked", "stopped"):
        forks.warn_of_unused_stubs(evidence)
    gaps, divergences = evidence.gaps, evidence.divergences
    blocked = dict.fromkeys((event.kind, event.target) for event in evidence.of_type(Blocked))
    matched = _count_matched(evidence)
    recorded_steps = sum(step.in_run or mode.is_transcript for step in run.steps)
    return Report(
        run.trace_id,
        "transcript" if mode.is_transcript else "code",
        verdict=verdict,
        steps_matched=matched,
        # A replay passes only if each step that it left out was optional, such as opening a second connection.
        steps_recorded=matched if mode is Mode.CODE and verdict in ("identical", "consistent") else recorded_steps,
        divergences=divergences + gaps if mode in (Mode.CODE, Mode.CODE_FORK) else gaps + divergences,
        not_run=evidence.skipped_tools(),
        volatile=[date.fields() for date in evidence.of_type(DateMapped)],
        history=history.used(evidence),
        blocked=[{"kind": kind, "target": target} for kind, target in blocked],
        live_calls=len(evidence.of_type(WentLive)),
        warnings=evidence.warnings,
        changed=evidence.changed_hashes | libraries.changed_versions(evidence),
        files_changed=list(dict.fromkeys(file.path for file in evidence.of_type(InputFileDiffers))),
        kept_answers=[kept.step for kept in evidence.of_type(AnswerKept)],
        next_flag=forks.next_flag(evidence) if verdict == "stopped" else "",
        inconclusive=replayed.why_inconclusive(evidence),
        hidden_effects=forks.hidden_effects(evidence),
        stale_fields=forks.stale_fields(evidence),
        replayed=None if mode.is_fork else replayed.as_run(evidence),
    )


class Attempt:
    """One start of the agent, and its report. It can be judged again once more is known."""

    def __init__(self, run: Run, journal: list[Event], mode: Mode, facts: Facts) -> None:
        self.run, self.journal, self.facts = run, journal, facts
        self._mode = mode
        self.report = judge(run, journal, mode, facts)

    def excuse(self, fields: Set[volatile.Field]) -> None:
        """Judge it without these fields."""
        self.facts = replace(self.facts, volatile=fields)
        self.judge_again()

    def judge_again(self) -> None:
        """Renew the report from the facts. What the runner has added to it stays."""
        old = self.report
        self.report = judge(self.run, self.journal, self._mode, self.facts)
        self.report.isolation, self.report.stays_open, self.report.changed = old.isolation, old.stays_open, old.changed


def _verdict(evidence: Evidence) -> Verdict:
    mode = evidence.mode
    # A gap outranks a divergence, except against our own recording, where a divergence is certain.
    if evidence.gaps and not (evidence.divergences and mode is Mode.CODE):
        return "incomplete"
    if mode.is_fork:
        return "stopped" if evidence.divergences else "forked"
    if evidence.divergences:
        return "diverged"
    return "identical" if evidence.is_proved else "consistent"


def _count_matched(evidence: Evidence) -> int:
    if evidence.mode.is_transcript:
        return len(evidence.matched)
    if evidence.mode.is_rebuilt:
        return len(evidence.run.steps) - len(rebuilt.unaccounted_steps(evidence))
    return sum(evidence.tree[index].in_run for index in evidence.used.keys() | evidence.acknowledged)


def _excuse_volatile_fields(evidence: Evidence) -> None:
    if evidence.facts.volatile:
        evidence.divergences = volatile.without(evidence.divergences, evidence.facts.volatile)


def _check_transcript_ending(evidence: Evidence) -> None:
    """Check that every step was matched, unless the transcript's driver has already reported a finding."""
    if evidence.divergences or evidence.gaps:
        return
    for step in evidence.run.steps:
        if step.index not in evidence.used:
            evidence.gaps.append(Divergence(step.index, f"the replay ended before step {step.index} ({step.name})"))
            return


# The checks run in this order, once all the events are read.
_CHECKS: dict[Mode, list[Callable[[Evidence], None]]] = {
    Mode.CODE: [
        recorded.check_steps_used_twice,
        recorded.check_rerun_results,
        library_files.excuse_cached_downloads,
        recorded.check_ending,
        recorded.check_hosted_arguments,
        _excuse_volatile_fields,
        library_files.explain_failure,
        history.explain_failure,
        credentials.check,
        recorded.check_unseen_behaviour,
        recorded.check_agent_ran,
        recorded.check_proof,
        history.check_proof,
        proxied.check,
        hints.add,
    ],
    Mode.CODE_FORK: [
        recorded.check_steps_used_twice,
        forks.check_ending,
        recorded.check_hosted_arguments,
        forks.check_dropped_writes,
        forks.warn_of_stale_results,
        proxied.check,
    ],
    Mode.REBUILT: [recorded.check_steps_used_twice, rebuilt.check_ending, rebuilt.report_tools],
    Mode.REBUILT_FORK: [recorded.check_steps_used_twice, forks.check_ending, rebuilt.report_tools],
    Mode.TRANSCRIPT: [_check_transcript_ending],
    Mode.TRANSCRIPT_FORK: [],
}
