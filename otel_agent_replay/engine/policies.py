"""What to do with a call that has no recorded step: stop, or fork."""

from collections import Counter

from otel_agent_replay.engine.decisions import Answer, Decision, GoLive, IncomingCall, RunBody, Stop, Stub
from otel_agent_replay.engine.matchers import Matcher
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.plan import ForkPlan
from otel_agent_replay.model.run import Step
from otel_agent_replay.model.tree import FUNCTION_KINDS


class StopPolicy:
    """A plain replay, which never leaves the recording. None leaves a decision to the matcher."""

    # Once this is true, the recorded order no longer applies, and unrecorded reads are expected.
    has_left_recording = False

    def override(self, step: Step) -> Decision | None:
        """Decide on a call that matches this step."""
        return None

    def substitute(self, call: IncomingCall, matcher: Matcher) -> Decision | None:
        """Decide on a call that matches no unused step."""
        return None

    def accepts_input(self, step: int, matcher: Matcher) -> bool:
        """Return whether a command's recorded answers stand, although it is given other standard input."""
        return False


class ForkPolicy:
    """Sends model calls to the provider from a chosen step on. Any other call gets a stub or an acknowledgement."""

    def __init__(self, fork: ForkPlan) -> None:
        self.has_left_recording = False
        self._fork = fork
        self._is_live = False
        # How often each recorded query has given its rows to a stub of new columns.
        self._widened: Counter[int] = Counter()

    def override(self, step: Step) -> Decision | None:
        if not (step.is_chat and step.in_run):
            return None
        if self._fork.live_from is not None and step.index >= self._fork.live_from:
            return self._go_live(step)
        if differences := self._fork.changed_prompts.get(step.index):
            return Stop(events.Mismatched("prompt_edited", step.kind, step.name, step.index, *differences), step)
        return None

    def substitute(self, call: IncomingCall, matcher: Matcher) -> Decision | None:
        if not matcher.may_substitute(call):
            return None
        if call.kind == "model":
            return self._substitute_model(call, matcher)
        if step := matcher.find_anywhere(call):
            return matcher.replay(call, step)
        decision = self._stub(call, matcher) or matcher.miss_in_fork(call)
        self.has_left_recording |= isinstance(decision, Answer | RunBody | Stub)
        return decision

    def _stub(self, call: IncomingCall, matcher: Matcher) -> Decision | None:
        from otel_agent_replay.engine.forks import added_columns, stubs  # Only a fork needs them.

        name = stubs.name_of(call.name, stubs.statement_of(call))
        if name not in self._fork.stubs or call.kind not in ("http", "db", *FUNCTION_KINDS):
            return None
        if call.kind in FUNCTION_KINDS:
            return Stub(self._fork.stubs[name], events=[events.Stubbed(name, is_tool=call.kind == "tool")])
        stub = self._fork.stubs[name]
        source = added_columns.take_source(call, matcher, self._widened) if isinstance(stub, dict) else None
        try:
            return Answer(stubs.as_step(call, stub, matcher.run.steps, source), events=[events.Stubbed(name)])
        except stubs.InvalidStub as error:
            return Stop(events.Incomplete(None, f"the stub of {name} does not fit its call: {error}"))

    def accepts_input(self, step: int, matcher: Matcher) -> bool:
        is_write = matcher.acknowledges_input(step)
        self.has_left_recording |= is_write
        return is_write

    def _substitute_model(self, call: IncomingCall, matcher: Matcher) -> Decision | None:
        """Go live, unless the call takes the place of a step that was to be replayed."""
        live_from, replaced = self._fork.live_from, matcher.next_chat(call)
        if live_from is not None and (self._is_live or replaced is None or replaced.index >= live_from):
            return self._go_live(replaced if matcher.is_chat(call) else None)
        if not self._fork.keeps_answers or (step := matcher.replaced_model_step(call)) is None:
            return None
        decision = matcher.replay(call, step)
        if not isinstance(decision, Answer):
            return decision
        self.has_left_recording = True
        return decision._replace(events=[*decision.events, events.AnswerKept(step.index)])

    def _go_live(self, step: Step | None) -> GoLive:
        self._is_live = self.has_left_recording = True
        return GoLive(step, [events.WentLive(step.index if step else None)])


MissPolicy = StopPolicy | ForkPolicy
