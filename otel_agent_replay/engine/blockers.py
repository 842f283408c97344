"""Whether a run can be replayed, and how far. Replays, forks, scripts and the web pages all ask here.

A blocker is an `Incomplete` event, so `judge` turns a list of them into a report.
"""

from typing import Literal

from otel_agent_replay.model.journal import Incomplete
from otel_agent_replay.model.run import Run, Step
from otel_agent_replay.model.tree import Tree

# What a replay does at a step.
Treatment = Literal["not reached", "uncertain", "missing", "compared", "run again", "answered"]


def replay_blockers(run: Run, *, with_code: bool = False, is_fork: bool = False) -> list[Incomplete]:
    """Return why a run cannot be replayed, or nothing if it can.

    A run with no entry is replayed as a transcript, unless the caller supplies the agent's command: `with_code`.
    """
    gaps = [Incomplete(None, gap) for gap in run.gaps]
    if run.entry is not None:
        return gaps
    if with_code and not any(step.exchange for step in run.steps):
        return gaps or [Incomplete(None, "the trace holds no model call for an agent to make again")]
    # A fork of the agent's code may never reach what is missing. `fork_blockers` has checked what it must reach.
    return [] if with_code and is_fork else _transcript_blockers(run)


def fork_blockers(run: Run, live_from: int | None) -> list[Incomplete]:
    """Return why a fork cannot reach its first live step, so that no model is paid for it."""
    blockers = [Incomplete(None, gap) for gap in run.gaps]
    for step in run.steps:
        is_needed = step.in_run and step.index < (live_from or 0) and step.kind != "agent"
        if is_needed and _lacks_answer(step):
            cause = step.fidelity_reason if step.fidelity == "missing" else "It started, and no end was recorded."
            remedy = f"Give it one with --set {step.index}.output=JSON"
            blockers.append(Incomplete(step.index, f"{step.name} has no recorded result. {cause} {remedy}"))
    return blockers


def first_unanswerable_step(run: Run) -> Step | None:
    """Return the step at which a replay would stop for lack of an answer."""
    tree = Tree(run.steps)
    for step in run.steps:
        if (
            step.in_run
            and _lacks_answer(step)
            and not tree.is_within_skipped(step.parent)
            and not tree.runs_again(step)
        ):
            return step
    return None


def treatment(run: Run, step: Step) -> Treatment:
    tree = Tree(run.steps)
    if tree.is_within_skipped(step.parent):
        return "not reached"
    if step.outcome == "uncertain" and step.kind != "agent":
        return "uncertain"
    if step.fidelity == "missing":
        return "missing"
    if run.entry and step.kind in ("state", "decision"):
        return "compared"
    return "run again" if run.entry and tree.runs_again(step) else "answered"


def _lacks_answer(step: Step) -> bool:
    return step.fidelity == "missing" or (step.outcome == "uncertain" and not step.awaits_message)


def _transcript_blockers(run: Run) -> list[Incomplete]:
    """A transcript needs every step. Steps that lack the same thing are named together."""
    steps_by_reason: dict[str, list[Step]] = {}
    for step in filter(_lacks_answer, run.steps):
        if step.fidelity == "missing":
            reason = step.fidelity_reason or "its content was not recorded"
        else:
            reason = "it started, and no end was recorded"
        steps_by_reason.setdefault(reason, []).append(step)
    blockers = [Incomplete(None, gap) for gap in run.gaps if not any(reason in gap for reason in steps_by_reason)]
    for reason, (first, *others) in steps_by_reason.items():
        name = first.name
        if others:
            noun = "steps" if len(others) > 1 else "step"
            name += f" (also {noun} {', '.join(str(step.index) for step in others)})"
        blockers.append(Incomplete(first.index, f"{name}: {reason}"))
    if not blockers and not any(step.exchange and step.exchange.prompt.messages for step in run.steps):
        blockers.append(Incomplete(None, "the trace holds no model call with messages, so there is no loop to rebuild"))
    return blockers
