"""What today's code did in a replay, and whether that is the whole of what it would do."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

from otel_agent_replay.engine.verdict import recorded
from otel_agent_replay.engine.verdict.evidence import Evidence
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import values
from otel_agent_replay.model.run import AGENT_KINDS, RUN, Printed, Run, RunResult, Step


def as_run(evidence: Evidence) -> Run:
    """Return the steps that a replay made, in its order, with today's results, output and file changes.

    A body that was skipped counts as having done what it did in the recording.
    """
    run, matches = evidence.run, evidence.of_type(events.Matched)
    indexes = dict.fromkeys(index for match in matches for index in (match.step, *match.skipped))
    steps = [_with_result(evidence.tree[index], evidence.results.get(index)) for index in indexes]
    if evidence.mode.is_transcript:
        return replace(run, steps=steps)
    skipped = {index for match in matches if not match.ran for index in (match.step, *match.skipped)}
    printed = (write for write in evidence.of_type(events.StdoutWritten) if not write.is_captured)
    return replace(
        run,
        steps=steps,
        reads=[],
        stdout=[Printed(write.text, write.step, write.task) for write in printed],
        file_changes=[*(change for change in run.file_changes if change.step in skipped), *evidence.file_changes],
        result=cast(RunResult, evidence.results.get(RUN, {})),
    )


def _with_result(step: Step, result: dict[str, Any] | None) -> Step:
    if result is None:
        return step
    payload = replace(step.function, output=result.get("returned"), items=result.get("yielded", []))
    return replace(step, payload=payload, error=result.get("raised"))


def why_inconclusive(evidence: Evidence) -> str:
    """Return why an assertion on what the replay did could pass although today's code would fail it, or ""."""
    findings = [*evidence.gaps, *evidence.divergences]
    is_refused = evidence.of_type(events.Missed) or any(event.refused for event in evidence.of_type(events.Blocked))
    # These calls were answered although they differ, so the recorded steps misstate them.
    is_misstated = any(map(evidence.of_type, (events.ValuesDiffer, events.DetailsDiffer)))
    is_cut_short = evidence.has_ended_early() or is_refused or not evidence.has_entered
    if findings and (is_cut_short or is_misstated or evidence.mode.is_fork or evidence.mode.is_transcript):
        return findings[0].reason
    if evidence.mode.is_fork and (stale := next(recorded.stale_results(evidence), None)):
        return stale.reason
    return _new_failure(evidence) if findings or evidence.mode.is_fork else ""


def _new_failure(evidence: Evidence) -> str:
    result = dict(evidence.results.get(RUN, {}))
    if evidence.entry.whole_process:
        result["exit_status"] = evidence.facts.exit_status
        result["crashed_with"] = next((crash.error for crash in evidence.of_type(events.Crashed)), None)
    has_acted = has_agent_steps(evidence.matched) or bool(evidence.of_type(events.WentLive))
    return new_failure(evidence.run, result, has_acted=has_acted)


def has_agent_steps(steps: Iterable[Step]) -> bool:
    return any(step.in_run and step.kind in AGENT_KINDS for step in steps)


def new_failure(run: Run, result: Mapping[str, Any], *, has_acted: bool) -> str:
    """Describe the failure in today's result, unless the recorded run failed in that way too."""
    # A fix may be meant to refuse the request, but not before the agent has called a model or a tool.
    least_status = 500 if has_acted else 400

    def failure(result: Mapping[str, Any]) -> str:
        if error := result.get("raised") or result.get("crashed_with"):
            return f"the agent raised {values.describe_error(error)[0]}"
        if status := result.get("exit_status"):
            return f"the agent ended with status {status}"
        response = result.get("returned") if run.entry and run.entry.kind == "request" else None
        if isinstance(response, dict) and (response.get("status") or 0) >= least_status:
            return f"the service answered with status {response['status']}"
        return ""

    return "" if failure(result) == failure(run.result) else failure(result)
