"""The matcher for another instrumentation's trace, which holds messages and tools' results, and no bytes."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from otel_agent_replay.diff import prompts
from otel_agent_replay.engine.decisions import Answer, Decision, IncomingCall, RunBody, Stop
from otel_agent_replay.engine.matchers import HANDOFF, STRUCTURAL_KINDS, Matcher, model_steps
from otel_agent_replay.engine.matchers.model_steps import ModelRequest, ModelSteps, exchange_of
from otel_agent_replay.engine.matchers.tool_steps import ToolSteps, parameters_of
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import values
from otel_agent_replay.model.messages import Prompt, Reply
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.model.run import Step
from otel_agent_replay.model.tree import Tree
from otel_agent_replay.providers import failures, responses

_TOOL_KINDS = ("tool", "retrieval")
# With these statements SQLite would write beside its scratch copy.
_OPENS_OTHER_FILES = re.compile(r"\battach\b|\bvacuum\b.*\binto\b", re.IGNORECASE | re.DOTALL)
_STAND_INS = "the trace lacks vectors, so the agent got stand-ins. Its searches are answered from the trace."

# Each call is first looked up and then decided on, and need only be parsed once.
_parse_request = lru_cache(maxsize=1)(model_steps.parse_request)


class SemanticMatcher(Matcher):
    """Compares only what the trace holds, in any API's form. What the trace lacks is reported as unverifiable."""

    def __init__(self, plan: ReplayPlan, named_tools: set[str]) -> None:
        """`named_tools` are the functions that the user has declared to be tools."""
        super().__init__(plan.run)
        steps = plan.run.steps
        self._run_tools = plan.run_tools
        self._named_tools = named_tools
        self._tree = Tree(steps)
        self._models = ModelSteps(steps, self.placeholders)
        self._tools = ToolSteps(steps, self.placeholders, plan.fork.changed_answers if plan.fork else ())
        self._has_tool_spans = any(step.kind == "tool" and step.span_id for step in steps)

    def find(self, call: IncomingCall) -> Step | None:
        if request := _parse_request(call):
            return self._models.find(request)
        return self._tools.find(call) if call.kind in _TOOL_KINDS else None

    def use(self, step: Step) -> None:
        super().use(step)
        self._models.unused.pop(step.index, None)
        self._tools.unused.pop(step.index, None)

    def replay(self, call: IncomingCall, step: Step) -> Decision:
        request = _parse_request(call)
        return self._replay_model(request, step) if request else self._replay_tool(call, step)

    def miss(self, call: IncomingCall) -> Decision:
        if request := _parse_request(call):
            return self._miss_model(request, call.name)
        return self._miss_tool(call) if call.kind in _TOOL_KINDS else _decide_untraced(call)

    def bypassed_tools(self) -> list[str]:
        return self._tools.bypassed()

    def may_substitute(self, call: IncomingCall) -> bool:
        if request := _parse_request(call):
            return not request.is_embeddings
        return call.kind in ("http", "db") or (call.kind in _TOOL_KINDS and not self._must_run(call))

    def next_chat(self, call: IncomingCall) -> Step | None:
        return next((step for step in self._models.unused.values() if step.is_chat), None)

    def miss_in_fork(self, call: IncomingCall) -> Stop | None:
        """A live model may ask for any tool, and an unknown one must not run."""
        return _unknown_tool(call) if call.kind == "tool" and not self._tools.nearest(call) else None

    def _replay_model(self, request: ModelRequest, step: Step) -> Answer | Stop:
        if request.is_retry and (failed := self._models.take_retry(request)):
            return self._respond(request, failed)
        reply = exchange_of(step).reply
        if reply.error:
            self._models.allow_retries(step)
        self._tools.note_requests(_called_tools(reply))
        recorded = self._models.recorded_prompt(step, request)
        doubts = [] if request.is_embeddings else list(_unverifiable_parts(step, recorded, request.prompt))
        decision = self._respond(request, step)
        return decision._replace(step=step, events=[events.Matched(step.index), *doubts, *decision.events])

    def _miss_model(self, request: ModelRequest, name: str) -> Answer | Stop:
        if request.is_retry is not False and (failed := self._models.take_retry(request)):
            return self._respond(request, failed)
        if request.is_embeddings and self._tools.has_searches:
            return self._respond(request, None)
        step = self._models.nearest(request)
        if step is None and request.is_embeddings:
            return _no_vectors(None)
        if step is None:
            return Stop(events.Mismatched("unknown", "model", name))
        expected, actual = self._models.differences(step, request)
        paths = expected.keys() | actual.keys()
        if paths and self._tools.bypassed() and all(".response" in path for path in paths):
            return Stop(events.Mismatched("tool_ran", step.kind, step.name, step.index, expected, actual))
        return _near_miss(step, expected, actual)

    def _respond(self, request: ModelRequest, step: Step | None) -> Answer | Stop:
        """Write the step's reply in the form of the request's API. Only embeddings can do without a step."""
        reply = exchange_of(step).reply if step else Reply()
        warnings = []
        if request.is_embeddings and not reply.error:
            vectors = model_steps.recorded_vectors(step, request) if step else []
            if not vectors:
                if not self._tools.has_searches:
                    return _no_vectors(step)
                vectors = model_steps.stand_in_vectors(request)
                warnings.append(events.Warned(_STAND_INS))
            reply = replace(reply, vectors=vectors)
        self.has_just_failed = bool(reply.error)
        message = values.describe_error(step.error)[1] if step and step.error else ""
        if reply.error and (connection_error := failures.unanswered(reply.error, message)):
            return Answer(connection_error)
        return Answer(responses.respond(request.url, request.body, reply, message), events=warnings)

    def _must_run(self, call: IncomingCall) -> bool:
        return call.name in self._run_tools or call.always_runs or (call.rerun and bool(HANDOFF.match(call.name)))

    def _replay_tool(self, call: IncomingCall, step: Step) -> Answer | RunBody:
        self._tools.note_answered(step)
        if self._must_run(call) or step.name in self._run_tools or self._tree.runs_again(step):
            return RunBody("unchecked", call.origin.parent, step, [events.Matched(step.index, ran=True)])
        skipped = list(self._tree.descendants(step.index))
        for child in skipped:
            self.use(child)
        matched = events.Matched(step.index, [child.index for child in skipped])
        return Answer(self._tools.result(step), step, [matched], skipped)

    def _miss_tool(self, call: IncomingCall) -> RunBody | Stop:
        if self._must_run(call):
            return RunBody("unchecked", call.origin.parent)
        if nearest := self._tools.nearest(call):
            return _near_miss(*nearest)
        if call.kind == "tool" and self._has_tool_spans and call.name not in self._named_tools:
            return _unknown_tool(call)
        findings: list[events.Event] = []
        if call.kind == "tool" and call.name not in self._tools.requested:
            reason = f"no span and no model's answer shows whether the recorded run called {call.name}"
            findings.append(events.Unverifiable(None, reason))
        findings.append(events.Warned(f"the trace does not know {call.name}, so its body runs in the sandbox."))
        return RunBody("unchecked", call.origin.parent, events=findings)


def _decide_untraced(call: IncomingCall) -> RunBody | Stop:
    """Decide on a kind of call that no trace holds. It runs if it stays inside the sandbox."""
    if call.kind in STRUCTURAL_KINDS or call.rerun:
        return RunBody("unchecked", call.origin.parent)
    database = call.attributes.get("db.system.name")
    if database == "langgraph":  # The database beneath it, if it has one, decides.
        return RunBody("transparent", call.origin.parent)
    if database == "sqlite" and not _OPENS_OTHER_FILES.search(call.attributes.get("db.query.text", "")):
        return RunBody("unchecked", call.origin.parent)
    needed = "input for the agent" if call.kind == "human" else f"answer to {call.target}"
    reason = events.Incomplete(None, f"the trace holds no {needed}: it knows only model calls and tools")
    if call.kind == "human":
        return Stop(reason)
    return Stop(reason, events=[events.Blocked("process" if call.kind == "process" else "network", call.target)])


def _unverifiable_parts(step: Step, recorded: Prompt, prompt: Prompt) -> Iterator[events.Event]:
    """Check the parts of a matched request that the trace's prompt lacks, as far as its reply tells of them."""
    reply = exchange_of(step).reply
    unrecorded = prompts.unrecorded_parts(recorded, prompt)
    for part in unrecorded:
        if part != prompts.TOOL_DEFINITIONS:  # Several instrumentations never record these.
            reason = f"the trace lacks the request's {part}, which may be new or not captured"
            yield events.Unverifiable(step.index, reason)
    if not recorded.model and prompt.model and reply.model and not prompts.may_have_answered(reply.model, prompt.model):
        reason = f"the agent asks for {prompt.model}, and the trace says only that {reply.model} answered"
        yield events.Unverifiable(step.index, reason)
    if prompts.TOOL_DEFINITIONS in unrecorded:
        yield events.Warned(
            "the trace lacks the tool definitions of a request, so only the names that were called count."
        )
        offered = {tool.get("name") for tool in prompt.tools}
        for name in sorted(set(_called_tools(reply)) - offered - {None}):
            reason = f"the recorded answer calls the tool {name}, which the request does not offer"
            yield events.Unverifiable(step.index, reason)


def _called_tools(reply: Reply) -> list[str]:
    return [part["name"] for message in reply.messages for part in message["parts"] if part["type"] == "tool_call"]


def _near_miss(nearest: Step, expected: dict[str, Any], actual: dict[str, Any]) -> Stop:
    if not (expected or actual):
        return Stop(events.Mismatched("used_up", nearest.kind, nearest.name, nearest.index))
    return Stop(events.Mismatched("differs", nearest.kind, nearest.name, nearest.index, expected, actual))


def _unknown_tool(call: IncomingCall) -> Stop:
    return Stop(events.Mismatched("unknown", call.kind, call.name, actual={"arguments": parameters_of(call)}))


def _no_vectors(step: Step | None) -> Stop:
    reason = "the trace holds no vectors for the agent's embeddings call"
    return Stop(events.Incomplete(step.index if step else None, reason))
