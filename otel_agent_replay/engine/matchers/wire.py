"""The matcher for our own recordings, which hold each call as it was sent."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

from otel_agent_replay.diff import calls
from otel_agent_replay.engine.changed_code import ChangedCode
from otel_agent_replay.engine.decisions import Answer, Decision, IncomingCall, Origin, RunBody, Stop
from otel_agent_replay.engine.earlier_reads import EarlierReads
from otel_agent_replay.engine.matchers import Matcher
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import values
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.model.run import HTTP_KINDS, STALE, Http, Step
from otel_agent_replay.model.tree import FUNCTION_KINDS
from otel_agent_replay.providers import noise

NormalizedCall = dict[str, Any]


class WireMatcher(Matcher):
    """Matches by content and occurrence, never by position. A step is found only from inside its parent, and once.

    Only transport noise, the machine's directories and redacted values may differ: the recording holds all the rest.
    """

    covers_process = True

    def __init__(self, plan: ReplayPlan, changed_code: ChangedCode, directories: dict[str, str]) -> None:
        super().__init__(plan.run, directories)
        self._run_tools = plan.run_tools
        self._edited = plan.fork.changed_answers if plan.fork else []
        self._code = changed_code
        self._absent_variables = plan.absent_variables
        self._tree = changed_code.tree
        requests = [step.payload.request for step in plan.run.steps if isinstance(step.payload, Http)]
        self._as_recorded = noise.as_recorded_in(requests)
        self._unused_children: defaultdict[int, dict[int, Step]] = defaultdict(dict)
        # Stacks of equal steps, by parent and fingerprint, and by those and task. Deques would be far larger.
        self._equal: defaultdict[tuple[int, bytes], list[Step]] = defaultdict(list)
        self._equal_in_task: defaultdict[tuple[int, bytes, str], list[Step]] = defaultdict(list)
        self._setup_steps: dict[bytes, Step] = {}
        self._earlier = EarlierReads(plan.run.steps)
        # The bridge names a Node agent's tasks by timing, so its equal calls are matched in the order that they start.
        has_own_tasks = plan.run.provenance.get("runtime") != "node"
        for step in (step for step in plan.run.steps if not step.is_earlier):
            key = calls.fingerprint(calls.normalize_step(step))
            self._unused_children[step.parent][step.index] = step
            self._equal[step.parent, key].append(step)
            if has_own_tasks:
                self._equal_in_task[step.parent, key, step.task].append(step)
            if step.setup and (step.outcome == "ok" or key not in self._setup_steps):
                self._setup_steps[key] = step
        for stack in chain(self._equal.values(), self._equal_in_task.values()):
            stack.reverse()  # The earliest is on top.

    def find(self, call: IncomingCall) -> Step | None:
        """Among equal calls, each task gets the answer that it got in the recording."""
        parent, task, _ = call.origin
        normalized = self._normalize(call)
        key = calls.fingerprint(normalized)
        if key in self._earlier.steps and self._earlier.ends_earlier_read(call) and not self._is_due(call):
            return None
        for candidates in (self._equal_in_task.get((parent, key, task)), self._equal.get((parent, key))):
            while candidates:
                if candidates[-1].index not in self.used:
                    return candidates[-1]
                candidates.pop()
        # A set-up call is made any number of times, and would be compared with every other step each time.
        if key in self._setup_steps or key in self._earlier.steps:
            return None
        return self.find_unequal(call, normalized)

    def _is_due(self, call: IncomingCall) -> bool:
        """Return whether the next step that the call's task made in the recording has the call's name."""
        due = next((step for step in self.unused_children(call.origin) if not step.setup), None)
        return due is not None and (due.task, due.name) == (call.origin.task, call.name)

    def find_unequal(self, call: IncomingCall, normalized: NormalizedCall) -> Step | None:
        """Return a step for a call that equals none."""
        return self._first_fitting(self.unused_children(call.origin), normalized)

    def unused_children(self, origin: Origin) -> Iterable[Step]:
        """Return the unused steps inside a call's parent, those of its own task first."""
        unused = self._unused_children[origin.parent].values()
        same_task = (step for step in unused if step.task == origin.task)
        return chain(same_task, (step for step in unused if step.task != origin.task))

    def use(self, step: Step) -> None:
        super().use(step)
        self._unused_children[step.parent].pop(step.index, None)

    def was_recorded(self, call: IncomingCall) -> bool:
        return (call.origin.parent, calls.fingerprint(self._normalize(call))) in self._equal

    def _normalize(self, call: IncomingCall) -> NormalizedCall:
        call_input = call.input
        if call.kind in HTTP_KINDS:
            call_input = self.relocation.in_json(self._as_recorded(call_input))
        elif self.relocation.has_moved:
            call_input = self.relocation.in_json(call_input)
        return calls.normalize_call(call.kind, call.name, call_input, self.relocation.in_bytes(call.body))

    def _first_fitting(self, steps: Iterable[Step], normalized: NormalizedCall) -> Step | None:
        """Return the first step that equals the call apart from redacted values."""
        for step in steps:
            is_same_kind = ("url" if step.kind in HTTP_KINDS else step.kind) in normalized
            if is_same_kind and self.placeholders.fit(calls.normalize_step(step), normalized):
                return step
        return None

    def _find_setup(self, normalized: NormalizedCall) -> Step | None:
        equal = self._setup_steps.get(calls.fingerprint(normalized))
        return equal or self._first_fitting(self._setup_steps.values(), normalized)

    def _find_earlier(self, call: IncomingCall, normalized: NormalizedCall) -> Step | None:
        if not self._earlier.may_answer(call):
            return None
        equal = self._earlier.steps.get(calls.fingerprint(normalized))
        return equal or self._first_fitting(reversed(self._earlier.steps.values()), normalized)

    def replay(self, call: IncomingCall, step: Step) -> Decision:
        self._earlier.note_answer(call, step)
        if reason := _why_unanswerable(step, call):
            return Stop(events.Incomplete(step.index, reason), step)
        if step.kind == "process" and self._tree.runs_again(step):
            return self._rerun_command(call, step)
        if self._tree.runs_again(step):
            return RunBody("checked", step.index, step, [events.Matched(step.index, ran=True)])
        is_edited = step.index in self._edited
        status = None if call.code is None or is_edited else self._code.status(step, call)
        obstacle = self._code.obstacle(step, call) if status == "changed" else ""
        findings = self._compare_details(step, call)
        is_outdated = status == "changed" and not obstacle
        if status == "unchanged" and (upgrade := self._code.upgrade(step, call)):
            findings.append(upgrade)
            is_outdated = not upgrade.obstacle
        # A fork may have answered for a tool that would otherwise run.
        is_requested = step.name in self._run_tools or (call.rerun and not is_edited and not self.run.forked_from)
        if (is_requested and step.kind in FUNCTION_KINDS) or is_outdated:
            return RunBody("checked_in_turn", step.index, step, [*findings, events.Matched(step.index, ran=True)])
        skipped = list(self._tree.descendants(step.index))
        findings.append(events.Matched(step.index, [child.index for child in skipped]))
        if status is None:
            return Answer(step, step, findings, skipped)
        findings.append(events.BodySkipped(step.index, status, obstacle))
        findings += self._code.unchecked(step, call) if status == "unchanged" else ()
        return Answer(step, step, findings, skipped, STALE if obstacle else step.fingerprint)

    def _rerun_command(self, call: IncomingCall, step: Step) -> Decision:
        if call.obstacle:
            reason = f"step {step.index} ({step.name}) asked a model, and cannot run again here: {call.obstacle}"
            return Stop(events.Incomplete(step.index, reason), step)
        matched = events.Matched(step.index, [use.index for use in self._tree.uses_of(step)], ran=True)
        return RunBody("command", step.index, step, [*self._compare_details(step, call), matched])

    def _compare_details(self, step: Step, call: IncomingCall) -> list[events.Event]:
        recorded = step.payload.request.get("credentials") if isinstance(step.payload, Http) else None
        if recorded is not None and (sent := call.input.get("credentials", [])) != recorded:
            return [events.CredentialsDiffer(step.index, sent)]
        if step.details is None:
            return []
        details = self.relocation.in_json(call.details or {})
        if call.kind == "process" and isinstance(step.details, dict):  # What this machine lacks is still withheld.
            details = {name: None for name in self._absent_variables if step.details.get(name, "") is None} | details
        # Whether a child process's variable counts as set or as inherited also depends on the machine's environment.
        if details != step.details and (call.kind == "db" or self._code.has_project_changed()):
            return [events.DetailsDiffer(step.index, details)]
        return []

    def miss(self, call: IncomingCall) -> Decision:
        """The verdict finds the nearest step, since only it knows which steps other processes have used."""
        normalized = self._normalize(call)
        if step := self._find_setup(normalized):
            return Answer(step, events=[events.SetupMatched(step.index)])
        if (step := self._find_earlier(call, normalized)) and step.fidelity != "missing":
            self._earlier.note_answer(call, step)
            return Answer(step, events=[events.EarlierReadUsed(step.index)])
        missed = events.Missed(call.kind, call.name, normalized, call.origin.parent, call.origin.task)
        blocked = [events.Blocked("network", call.target)] if call.kind in HTTP_KINDS else []
        return Stop(missed, events=blocked, only_refuses=call.kind == "process")


def _why_unanswerable(step: Step, call: IncomingCall) -> str:
    if step.fidelity == "missing" or call.missing:
        return f"step {step.index} was not recorded whole: {step.fidelity_reason or call.missing}"
    if step.kind == "db" and values.has_opaque([step.function.output, step.function.items]):
        return f"step {step.index} gave a value of a type that could not be recorded"
    return ""
