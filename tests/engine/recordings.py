"""Small recordings, the calls that repeat them, and engines for them."""

import json
from dataclasses import dataclass, replace

from otel_agent_replay.engine.changed_code import ChangedCode
from otel_agent_replay.engine.decisions import IncomingCall, Origin
from otel_agent_replay.engine.engine import Engine
from otel_agent_replay.engine.matchers.forking import ForkingMatcher
from otel_agent_replay.engine.matchers.semantic import SemanticMatcher
from otel_agent_replay.engine.matchers.wire import WireMatcher
from otel_agent_replay.engine.policies import ForkPolicy, StopPolicy
from otel_agent_replay.model.messages import Exchange, Prompt, Reply
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.model.run import PROJECT_DIRECTORY, Entry, Function, Run, Step, make_payload
from otel_agent_replay.providers import parts


@dataclass
class Runtime:
    """The `CodeInspector` of an agent whose tools have their fingerprints for code."""

    has_changed: bool = False

    def have_modules_changed(self):
        return self.has_changed

    def compare(self, code, fingerprint):
        return code == fingerprint, True

    def configuration(self, code):
        return [], []

    def other_libraries(self, code, fingerprint):
        return {}


def tool(name, arguments=None, *, parent=0, task="", kind="tool", **fields):
    return IncomingCall(kind, name, arguments or {}, origin=Origin(parent, task), **fields)


def post(body, url="https://shop.test/orders", headers=None, *, kind="http", parent=0):
    request = {"method": "POST", "url": url, "headers": headers or {}, "credentials": []}
    return IncomingCall(kind, "POST", request, json.dumps(body).encode(), Origin(parent))


def chat(text, headers=None, **fields):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}], **fields}
    return post(body, "https://api.openai.com/v1/chat/completions", headers, kind="model")


def recorded(call, **fields):
    """Return the step that our recorder makes of a call."""
    payload = make_payload(call.kind, call.input, call.body, None, [])
    return Step(0, call.kind, call.name, payload, parent=call.origin.parent, task=call.origin.task, **fields)


def traced_chat(text, reply=None, **fields):
    """Return the step that another instrumentation makes of `chat(text)`."""
    prompt = Prompt("gpt-4o-mini", [parts.message("user", [parts.text(text)])])
    reply = reply or Reply(messages=[parts.message("assistant", [parts.text(f"Re: {text}")])])
    return Step(0, "model", "chat", Exchange("chat", "openai", prompt, reply), **fields)


def traced_tool(name, arguments, output=None, **fields):
    return Step(0, "tool", name, Function(arguments, output), span_id="ab" * 8, **fields)


def plan_of(steps, entry=None, reads=(), **fields):
    steps = [recorded(step) if isinstance(step, IncomingCall) else step for step in steps]
    numbered = [replace(step, index=index) for index, step in enumerate(steps, 1)]
    return ReplayPlan(Run("ab" * 16, entry=entry or Entry(), steps=numbered, reads=list(reads)), "/project", **fields)


def wire_engine(*steps, has_changed=False, call_sites=(), **fields):
    plan = plan_of(steps, **fields)
    matcher_type = ForkingMatcher if plan.fork else WireMatcher
    matcher = matcher_type(plan, ChangedCode(plan, Runtime(has_changed)), {PROJECT_DIRECTORY: plan.root})
    return Engine(plan.run, matcher, policy_of(plan), lambda: set(call_sites))


def semantic_engine(*steps, named_tools=(), **fields):
    plan = plan_of(steps, is_rebuilt=True, **fields)
    return Engine(plan.run, SemanticMatcher(plan, set(named_tools)), policy_of(plan))


def policy_of(plan):
    return ForkPolicy(plan.fork) if plan.fork else StopPolicy()


def decide(engine, *calls):
    """Return each decision's type with the step that it uses up, as in `Answer 2` or `Stop`."""
    decisions = map(engine.decide, calls)
    return [
        f"{type(decision).__name__} {decision.step.index if decision.step else ''}".strip() for decision in decisions
    ]
