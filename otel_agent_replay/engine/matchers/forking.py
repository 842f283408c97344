"""The matcher of a fork of our own recording, which also finds the step that a changed call replaces."""

from dataclasses import replace
from functools import cached_property

from otel_agent_replay import providers
from otel_agent_replay.engine.changed_code import ChangedCode
from otel_agent_replay.engine.decisions import Answer, Decision, IncomingCall, RunBody, Stop
from otel_agent_replay.engine.forks import acknowledgements, stubs, writes
from otel_agent_replay.engine.matchers import HANDOFF, STRUCTURAL_KINDS
from otel_agent_replay.engine.matchers.lenient import LenientMatcher
from otel_agent_replay.engine.matchers.model_steps import parse_request
from otel_agent_replay.model import effects
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.plan import ForkPlan, ReplayPlan
from otel_agent_replay.model.run import BY_LIBRARY, Step
from otel_agent_replay.model.tree import FUNCTION_KINDS
from otel_agent_replay.providers import exchange, responses


class ForkingMatcher(LenientMatcher):
    def __init__(self, plan: ReplayPlan, changed_code: ChangedCode, directories: dict[str, str]) -> None:
        super().__init__(plan, changed_code, directories)
        self._acknowledgements = acknowledgements.Acknowledgements(plan.run, plan.fork or ForkPlan(), self.used)

    def replay(self, call: IncomingCall, step: Step) -> Decision:
        """Refresh an answer that is out of date, or else stop. Stop too if a skipped body's answer was made of one."""
        decision = super().replay(call, step)
        if not isinstance(decision, Answer):
            return decision
        for event in decision.events:
            if isinstance(event, events.DetailsDiffer):
                self._acknowledgements.checkpoints.add(step, event.details)
        for read in (step, *decision.skipped):
            if write := self._acknowledgements.write_that_outdates(read):
                if read is step and (result := self._acknowledgements.refreshed(decision.content)):
                    return decision._replace(content=replace(step, payload=result))
                return Stop(events.StaleRead(step.index, write.index), step)
        return decision

    def acknowledges_input(self, step: int) -> bool:
        return self._acknowledgements.accepts_input(self._tree[step])

    def may_substitute(self, call: IncomingCall) -> bool:
        normalized = self._normalize(call)
        if call.missing or self._find_setup(normalized) or self._find_earlier(call, normalized):
            return False
        return call.kind != "model" or parse_request(call) is not None

    def is_chat(self, call: IncomingCall) -> bool:
        request = parse_request(call)
        return request is not None and not request.is_embeddings

    def next_chat(self, call: IncomingCall) -> Step | None:
        chats = (step for step in self._unused_of_kind(call) if step.is_chat)
        return next((step for step in chats if not self._tree.is_within_skipped(step.parent)), None)

    def replaced_model_step(self, call: IncomingCall) -> Step | None:
        is_chat = self.is_chat(call)
        steps = (step for step in self.unused_children(call.origin) if step.kind == "model" and not step.setup)
        step = next((step for step in steps if step.is_chat == is_chat), None)
        step = step or (self.next_chat(call) if is_chat else None)
        return step and _in_form_of(call, step)

    def find_anywhere(self, call: IncomingCall) -> Step | None:
        if call.kind not in (*FUNCTION_KINDS, *STRUCTURAL_KINDS):
            return None
        return self._first_fitting(self._unused_namesakes(call), self._normalize(call))

    def miss_in_fork(self, call: IncomingCall) -> Decision | None:
        if stubs.is_transaction_control(call):
            return Answer(stubs.as_step(call, None, self.run.steps))
        if call.kind not in (*FUNCTION_KINDS, *STRUCTURAL_KINDS):
            return self._acknowledgements.answer(self._normalize(call), call.origin)
        namesakes = self._unused_namesakes(call)
        if not self._always_runs(call):
            return self._repeat_writing_tool(call, namesakes) if call.kind == "tool" else None
        if not namesakes or call.kind in ("state", "decision"):
            return RunBody("unchecked", call.origin.parent)
        return self._run_in_place_of(namesakes[0])

    def _always_runs(self, call: IncomingCall) -> bool:
        """Return whether the call only steers the agent, is a sub-agent, or is named by `--run-tool`."""
        is_sub_agent = any(step.name == call.name and self._tree.asks_a_model(step) for step in self.run.steps)
        is_steering = call.rerun and (call.kind == "human" or bool(HANDOFF.match(call.name)))
        return call.kind in STRUCTURAL_KINDS or is_sub_agent or is_steering or call.name in self._run_tools

    def _run_in_place_of(self, step: Step) -> RunBody:
        """The body finds the children of the step that it replaces."""
        self.use(step)
        return RunBody("unchecked", step.index)

    def _repeat_writing_tool(self, call: IncomingCall, unused: list[Step]) -> Decision | None:
        """Run a tool that wrote with other arguments, so that its own writes are seen. Else acknowledge it whole."""
        used = [
            step for step in self.run.steps if step.index in self.used and (step.kind, step.name) == ("tool", call.name)
        ]
        for step in (*unused, *reversed(used)):
            inner = list(self._tree.descendants(step.index))
            is_seen_to_write = any(map(effects.kind_of, inner)) or any(
                other.index in self._file_writers for other in (step, *inner)
            )
            can_run = call.code is not None and not self._code.obstacle(step, call)
            if can_run and (step.effects or is_seen_to_write):
                return self._run_in_place_of(step)
            is_write = step.effects or (call.code is None and writes.is_named_like_a_write(call.name))
            is_opaque = not (inner or is_seen_to_write or self._tree.runs_again(step))
            is_stale = call.code is not None and self._code.status(step, call) == "changed"
            if is_write and is_opaque and not is_stale and acknowledgements.has_succeeded(step):
                answer = self._acknowledgements.answer_from(step, self._normalize(call))
                return answer and answer._replace(step=step, fingerprint=step.fingerprint)
        return None

    @cached_property
    def _file_writers(self) -> set[int]:
        return {change.step for change in self.run.file_changes if not change.action.startswith(BY_LIBRARY)}

    def _unused_of_kind(self, call: IncomingCall) -> list[Step]:
        """Return the unused steps of the call's kind, those of its own parent and task first."""
        unused = (step for step in self.run.steps if step.kind == call.kind and step.index not in self.used)
        return sorted(unused, key=lambda step: (step.parent != call.origin.parent, step.task != call.origin.task))

    def _unused_namesakes(self, call: IncomingCall) -> list[Step]:
        return [step for step in self._unused_of_kind(call) if step.name == call.name]


def _in_form_of(call: IncomingCall, step: Step) -> Step | None:
    """Return a model step with its answer as today's request needs it: in that API, and streamed or not."""
    request, recorded = parse_request(call), exchange.parse(step.http)
    if request is None or recorded is None or step.outcome != "ok":
        return step
    if request.is_embeddings and len(request.prompt.messages) != len(recorded.prompt.messages):
        return None
    sides = (request.url, request.prompt), (step.http.request["url"], recorded.prompt)
    if (
        len({(providers.identify("POST", url), bool(prompt.parameters.get("request.stream"))) for url, prompt in sides})
        == 1
    ):
        return step
    head, chunks = responses.respond(request.url, request.body, recorded.reply)
    return replace(step, payload=replace(step.http, response=head, chunks=chunks), unfinished=None)
