"""The wording of every miss. The verdict calls this outside the agent."""

import json
from collections.abc import Set
from typing import Any

from otel_agent_replay.diff import calls, fields
from otel_agent_replay.model.journal import Diverged, Incomplete, Mismatched, Missed
from otel_agent_replay.model.report import Divergence, ValueDifference
from otel_agent_replay.model.run import HTTP_KINDS, Http, HttpRequest, Run, Step
from otel_agent_replay.providers import exchange

_MAX_CANDIDATES = 200
_REASONS = {
    "unknown": "never recorded: the {kind} call {name}",
    "used_up": "used up: this call ({name}) was answered, and the agent made it again",
    "differs": "never recorded: the agent's call differs from the nearest one, step {step} ({name})",
    "tool_ran": "a tool's own body ran, and gave another result than in the trace",
    "prompt_edited": "the prompt of step {step} is changed, so no answer fits it",
}


def describe(miss: Mismatched) -> Diverged | Incomplete:
    """Put a miss into words. A tool that ran by itself shows a gap in the trace, and no change in the agent."""
    finding = Incomplete if miss.cause == "tool_ran" else Diverged
    return finding(miss.step, _REASONS[miss.cause].format(**miss.fields()), miss.expected, miss.actual)


def used_up(step: Step, recorded: int) -> Divergence:
    times = "once" if recorded == 1 else f"{recorded} times"
    reason = f"used up: this call ({step.name}) was recorded {times}, and the agent made it again"
    return Divergence(step.index, reason, {"calls": recorded}, {"calls": recorded + 1})


def unused(step: Step) -> Divergence:
    reason = f"unused: step {step.index} ({step.name}) was recorded, and the agent never made it"
    return Divergence(step.index, reason, {step.kind: step.name}, None)


def explain(run: Run, miss: Missed, used: Set[int]) -> Divergence:
    """Find the step of our own recording that is nearest to a missed call, and say how they differ."""
    call = miss.call
    kinds = HTTP_KINDS if miss.kind in HTTP_KINDS else (miss.kind,)
    candidates = [step for step in run.steps if step.kind in kinds and not step.is_earlier]
    key = calls.fingerprint(call)
    if equal := [step for step in candidates if calls.fingerprint(calls.normalize_step(step)) == key]:
        if under_same_parent := [step for step in equal if step.parent == miss.parent]:
            return used_up(under_same_parent[-1], len(under_same_parent))
        reason = f"never recorded here: this call ({miss.name}) was step {equal[0].index}, inside another step"
        return Divergence(equal[0].index, reason, None, call)
    if not candidates:
        return Divergence(None, _REASONS["unknown"].format(kind=miss.kind, name=miss.name), None, call)

    def rank(step: Step) -> tuple[bool, ...]:
        return step.kind != miss.kind, step.parent != miss.parent, step.index in used

    def distance(step: Step) -> tuple[Any, ...]:
        expected, actual = fields.differences(calls.normalize_step(step), call)
        paths = expected.keys() | actual.keys()
        return bool(paths & {"url", step.kind}), *rank(step), len(paths), step.task != miss.task

    nearest = min(sorted(candidates, key=rank)[:_MAX_CANDIDATES], key=distance)
    reason = _REASONS["differs"].format(step=nearest.index, name=nearest.name)
    return ValueDifference(nearest.index, reason, *fields.differences(calls.normalize_step(nearest), call))


def changed_hashes(step: Step, miss: Missed) -> dict[str, dict[str, Any]]:
    """Return the hashes of the system prompt and of the tool set, where they differ from the recorded ones."""
    if step.kind != "model" or step.exchange or miss.kind != "model":
        return {}
    request = HttpRequest(method="POST", url=miss.call["url"], headers={})
    recorded_exchange = exchange.parse(Http(step.http.request, step.http.body))
    actual_exchange = exchange.parse(Http(request, json.dumps(miss.call.get("body")).encode()))
    pairs = {
        name: (getattr(recorded_exchange, name, None), getattr(actual_exchange, name, None))
        for name in ("prompt_hash", "tools_hash")
    }
    return {name: {"recorded": old, "today": new} for name, (old, new) in pairs.items() if old != new}
