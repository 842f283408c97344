"""The matcher for the earlier runs that are replayed before the chosen one."""

from collections import Counter
from dataclasses import replace
from typing import Any

from otel_agent_replay.engine.changed_code import ChangedCode
from otel_agent_replay.engine.decisions import Answer, Decision, IncomingCall, RunBody, Stop
from otel_agent_replay.engine.matchers import STRUCTURAL_KINDS
from otel_agent_replay.engine.matchers.wire import WireMatcher
from otel_agent_replay.model.history import added_columns_of
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.model.run import WHOLE_PROJECT, Step
from otel_agent_replay.model.tree import FUNCTION_KINDS


class EarlierRunMatcher(WireMatcher):
    """Gives an earlier run its recorded answers, whatever today's code asks, so that it leaves the recorded state."""

    is_lenient = True
    has_just_failed = True  # No pause is needed.

    def __init__(self, plan: ReplayPlan, changed_code: ChangedCode, directories: dict[str, str]) -> None:
        super().__init__(plan, changed_code, directories)
        self._added_columns = added_columns_of(plan.run)
        self._widened: Counter[int] = Counter()

    def find_unequal(self, call: IncomingCall, normalized: dict[str, Any]) -> Step | None:
        if self._with_added_columns(call, Counter()):
            return None
        steps = (step for step in self.unused_children(call.origin) if step.kind == call.kind and not step.setup)
        namesakes = (step for step in steps if step.name == call.name or call.kind == "model")
        return super().find_unequal(call, normalized) or next(namesakes, None)

    def replay(self, call: IncomingCall, step: Step) -> Decision:
        """Run a tool only if it may change memory, whether or not its code has changed."""
        may_change_memory = step.fingerprint == WHOLE_PROJECT and call.code is not None and step.kind != "human"
        if (
            may_change_memory
            and step.outcome == "ok"
            and not step.function.items
            and not self._code.obstacle(step, call)
        ):
            return RunBody("checked" if self._tree.runs_again(step) else "checked_in_turn", step.index, step)
        return super().replay(replace(call, code=None), step)

    def miss(self, call: IncomingCall) -> Decision:
        if call.kind in (*STRUCTURAL_KINDS, *FUNCTION_KINDS):
            return RunBody("unchecked", call.origin.parent)
        decision = super().miss(call)
        return (isinstance(decision, Stop) and self._with_added_columns(call, self._widened)) or decision

    def _with_added_columns(self, call: IncomingCall, taken: Counter[int]) -> Answer | None:
        """Answer a query with the columns that it lists today, since the chosen run may find its rows in a cache."""
        if not self._added_columns:
            return None
        from otel_agent_replay.engine.forks import added_columns, stubs

        stub = self._added_columns.get(stubs.name_of(call.name, stubs.statement_of(call)))
        if stub is None or not (source := added_columns.take_source(call, self, taken)):
            return None
        try:
            return Answer(stubs.as_step(call, stub, self.run.steps, source))
        except stubs.InvalidStub:
            return None
