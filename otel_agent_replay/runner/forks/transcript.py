"""The driver of a fork without the agent's code.

It follows the inferred loop while the replies are the recorded ones. After that, a plain tool loop stands in for the
agent: it answers each call in a reply, appends the results, and asks the model again.
"""

from dataclasses import replace
from pathlib import Path

from otel_agent_replay.analysis import transcript
from otel_agent_replay.analysis.transcript import driver, recipes
from otel_agent_replay.diff import messages
from otel_agent_replay.engine.blockers import replay_blockers
from otel_agent_replay.engine.decisions import Answer, Decision, GoLive, IncomingCall, Stop, Stub
from otel_agent_replay.engine.engine import Engine
from otel_agent_replay.engine.matchers.transcript import TranscriptMatcher
from otel_agent_replay.engine.policies import ForkPolicy
from otel_agent_replay.engine.verdict import Mode, judge
from otel_agent_replay.model import values
from otel_agent_replay.model.journal import Diverged, Event, Incomplete, Started, Warned
from otel_agent_replay.model.loop import Loop
from otel_agent_replay.model.messages import Exchange, Message, Part, Prompt, parts_of
from otel_agent_replay.model.report import Report
from otel_agent_replay.model.run import Function, Run, Step
from otel_agent_replay.providers import parts, replies
from otel_agent_replay.redact import runs as run_redaction
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.runner.forks import storing
from otel_agent_replay.runner.forks.edits import EditedRun
from otel_agent_replay.runner.forks.models import LiveFailure, LiveModels
from otel_agent_replay.traces.runs import to_rebuilt_run

_MAX_LIVE_CALLS = 50


def fork(
    parent: Run, edited: EditedRun, loop: Loop | None, models: LiveModels | None, store_path: Path, policy: Policy
) -> Report:
    checked = edited.run
    if models:  # A live model can stand in for steps whose content is missing.
        checked = replace(checked, steps=[replace(step, fidelity="rebuilt") for step in checked.steps])
    if blockers := replay_blockers(checked):
        return judge(Run(parent.trace_id), blockers, Mode.TRANSCRIPT_FORK)
    # The loop is inferred from the steps as they were before the edits.
    fork = _TranscriptFork(edited, loop or transcript.plan(parent), models)
    report = judge(edited.run, fork.run(), Mode.TRANSCRIPT_FORK)
    if fork.steps:
        spans = storing.transcript_spans(edited, fork.steps, fork.live_positions, policy, report)
        if edited.fork_options.is_stored:
            storing.store(spans, store_path, policy, is_trusted=False)
            report.fork_trace_id = spans[0].trace_id
        report.replayed = to_rebuilt_run(spans, [], spans[0].trace_id, spans[0].span_id)
        run_redaction.redact(Redactor(policy), [report.replayed])
    return report


class _Stopped(Exception):
    def __init__(self, reason: Event) -> None:
        self.reason = reason


class _TranscriptFork:
    def __init__(self, edited: EditedRun, loop: Loop, models: LiveModels | None) -> None:
        # The steps of the new run.
        self.steps: list[Step] = []
        # The positions in `steps` of the calls that a live model answered.
        self.live_positions: set[int] = set()
        self._edited, self._loop, self._models = edited, loop, models
        self._engine = Engine(edited.run, TranscriptMatcher(edited.run, loop), ForkPolicy(edited.plan))
        self._chats = [step for step in edited.run.steps if step.is_chat]
        self._events: list[Event] = [Started()]
        self._live_calls = 0

    def run(self) -> list[Event]:
        try:
            self._follow_inferred_loop()
        except _Stopped as stopped:
            self._events.append(stopped.reason)
        return [*self._events, *map(Warned, self._models.warnings if self._models else [])]

    def _follow_inferred_loop(self) -> None:
        answers: recipes.Answers = {}
        # A fork may go live only after the last recorded chat, so that reply is left to the tool loop too.
        last_chat = self._chats[-1] if self._models and self._chats else None
        for step in self._edited.run.steps:
            call = driver.build_call(step, self._loop, answers)
            decision = self._engine.decide(call)
            if isinstance(decision, Stop):
                raise _Stopped(decision.reason)
            is_edited_chat = step.is_chat and step.index in self._edited.plan.changed_answers
            if isinstance(decision, GoLive) or is_edited_chat or step is last_chat:
                self._run_tool_loop(step, call.input, decision)
                return
            self._events += decision.events
            self.steps.append(step)
            answers[step.index] = recipes.answer_of(step)

    def _run_tool_loop(self, first: Step, prompt: Prompt, decision: Decision) -> None:
        """Run from `first` until a reply calls no tool. What it takes from the recording does not count as matched."""
        if first.exchange is None:
            raise _Stopped(Diverged(first.index, "it has no answer"))
        later_chats = (step.index for step in self._chats if step.index > first.index)
        while True:
            match decision:
                case GoLive():
                    exchange = self._ask_live(first.exchange, prompt, decision)
                    self.live_positions.add(len(self.steps))
                    is_recorded = False
                case Answer(content=Step(index=index, exchange=Exchange() as exchange)):
                    is_recorded = index not in self._edited.plan.changed_answers
                case _:
                    assert isinstance(decision, Stop)
                    raise _Stopped(decision.reason)
            self.steps.append(Step(0, "model", exchange.name, exchange))
            reply = replies.answers(exchange.reply)[0]
            if not (calls := parts_of([reply], "tool_call")):
                return
            results = parts.message("tool", [self._call_tool(call, is_recorded) for call in calls])
            history = [*prompt.messages, Message(role="assistant", parts=reply["parts"]), results]
            prompt = replace(prompt, messages=history)
            next_call = IncomingCall("model", first.name, prompt, expected_step=next(later_chats, None))
            decision = self._engine.decide(next_call)

    def _call_tool(self, call: Part, is_recorded: bool) -> Part:
        """Return the response to a tool call. If a recorded reply's call has none, the recording is incomplete."""
        match self._engine.decide(IncomingCall("tool", call["name"], call)):
            case Answer(content=recorded):
                step = replace(recorded, call_id=call["id"])
            case Stub(value=result, events=events):
                self._events += events
                arguments = values.encode(messages.normalize_arguments(call.get("arguments")))
                step = Step(0, "tool", call["name"], Function(arguments, values.encode(result)), call_id=call["id"])
            case stop:
                assert isinstance(stop, Stop)
                raise _Stopped(Incomplete(**stop.reason.fields()) if is_recorded else stop.reason)
        self.steps.append(step)
        return parts.tool_response(call["id"], values.plain(step.error or step.function.output))

    def _ask_live(self, recorded: Exchange, prompt: Prompt, decision: GoLive) -> Exchange:
        assert self._models is not None
        if self._live_calls >= _MAX_LIVE_CALLS:
            raise _Stopped(Diverged(None, f"the model has not finished after {_MAX_LIVE_CALLS} live calls"))
        self._live_calls += 1
        self._events += decision.events
        index = decision.step.index if decision.step else None
        try:
            return self._models.ask_prompt(recorded, prompt, index)
        except LiveFailure as failure:
            raise _Stopped(Incomplete(index, str(failure))) from None
