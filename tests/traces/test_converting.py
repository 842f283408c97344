"""Each capture that is made here becomes the run that the provider saw."""

import base64
import random

import pytest

from otel_agent_replay.analysis import transcript
from otel_agent_replay.model.span import Span
from otel_agent_replay.traces import dialects
from otel_agent_replay.traces.rebuild import rebuild
from tests.support import captures
from tests.traces.capturing.cases import CASES, LACKING

WHOLE = [name for name in CASES if name not in LACKING]


def run_of(name):
    [run] = captures.runs(name)
    return run


def chats(run):
    return [step for step in run.steps if step.kind == "model" and step.exchange.operation != "embeddings"]


def tools(run):
    return [step for step in run.steps if step.kind == "tool"]


def parts(messages, kind):
    return [part for message in messages for part in message["parts"] if part["type"] == kind]


def named(*endings):
    return [name for name in WHOLE if name.endswith(endings)]


def test_the_captures_are_exactly_those_of_the_cases():
    captured = {path.parent.relative_to(captures.FOLDER).as_posix() for path in captures.FOLDER.glob("*/*/truth.json")}
    assert captured == set(CASES)


@pytest.mark.parametrize("name", WHOLE)
def test_the_answers_are_the_providers(name):
    run, truth = run_of(name), captures.truth(name)
    set_up = {span.trace_id for span in captures.load(name)[0] if span.name.startswith("create_agent")}
    assert (run.fidelity, {*run.trace_ids, *set_up}) == ("rebuilt", set(truth["trace_ids"]))
    answered = [step.exchange for step in chats(run) if step.outcome == "ok"]
    for call, true in zip(answered, truth["model_calls"], strict=True):
        reply = call.reply
        assert "".join(part["content"] for part in parts(reply.messages, "text")) == true["text"]
        requested = [(part["name"], part["arguments"]) for part in parts(reply.messages, "tool_call")]
        assert requested == [(tool["name"], tool["arguments"]) for tool in true["tool_calls"]]
        assert reply.usage["input_tokens"] == true["input_tokens"]
        assert reply.usage["output_tokens"] == true["output_tokens"]
        # An instrumentation may keep only one of the two names, which must not pass for the other.
        assert (call.prompt.model, reply.model) != (None, None)
        assert call.prompt.model in (None, true["request_model"], true["request_model"].removeprefix("us.anthropic."))
        assert reply.model in (None, true["response_model"])


@pytest.mark.parametrize("name", [name for name in WHOLE if not CASES[name].crashes])
def test_the_tools_and_the_final_answer_are_the_agents(name):
    run, truth = run_of(name), captures.truth(name)
    assert sorted(step.name for step in tools(run)) == sorted(truth["tool_runs"])
    assert (run.outcome, run.result["answer"]) == ("ok", truth["final_answer"])


@pytest.mark.parametrize("name", CASES)
def test_a_sound_run_is_consistent_unless_it_lacks_content(name):
    verdicts = {transcript.replay(run).verdict for run in captures.runs(name)}
    assert verdicts == {"incomplete" if name in LACKING else "consistent"}


@pytest.mark.parametrize("name", CASES)
def test_order_and_repeats_change_nothing(name):
    spans, logs = captures.load(name)
    assert rebuild(random.Random(0).sample(spans * 2, len(spans) * 2), logs) == captures.runs(name)


@pytest.mark.parametrize(("name", "remedy"), LACKING.items())
def test_missing_content_is_reported_with_its_remedy(name, remedy):
    runs = captures.runs(name)
    assert {run.fidelity for run in runs} == {"missing"}
    for run in runs:
        assert remedy in " ".join([*run.gaps, *(step.fidelity_reason for step in run.steps)])


@pytest.mark.parametrize("name", named("refused", "outage"))
def test_a_failed_call_ends_the_run_with_no_invented_answer(name):
    run = run_of(name)
    assert [step.outcome for step in chats(run)] == ["ok", "error"]
    assert not chats(run)[-1].exchange.reply.messages
    assert (run.outcome, run.result.get("answer")) == ("error", None)


@pytest.mark.parametrize("name", named("own_retries"))
def test_the_agents_own_retries_are_steps_and_repeat_no_tool(name):
    steps = [(step.kind, step.outcome) for step in run_of(name).steps]
    assert steps == [("model", "ok"), ("tool", "ok"), ("model", "error"), ("model", "error"), ("model", "ok")]


@pytest.mark.parametrize("name", named("sdk_retries"))
def test_the_sdks_retries_are_one_step(name):
    assert [step.outcome for step in chats(run_of(name))] == ["ok"] * 3


@pytest.mark.parametrize("name", named("tool_crash"))
def test_a_tool_that_raised_is_an_error(name):
    run = run_of(name)
    assert {step.name: step.outcome for step in tools(run)} == {"lookup_order": "error", "get_policy": "ok"}
    assert run.outcome == "error"


@pytest.mark.parametrize("name", named("handoff"))
def test_a_handoff_changes_the_tools_within_one_run(name):
    first, second, third, fourth = (step.exchange.tools_hash for step in chats(run_of(name)))
    assert first == second != third == fourth


@pytest.mark.parametrize("name", named("image"))
def test_an_image_stays_in_the_prompt(name):
    for step in chats(run_of(name)):
        [image] = parts(step.exchange.prompt.messages, "blob")
        assert base64.b64decode(image["content"]).startswith(b"\x89PNG")


@pytest.mark.parametrize("name", named("decorated", "langgraph"))
def test_the_session_is_the_conversation(name):
    assert run_of(name).conversation_id == "ticket-42"


@pytest.mark.parametrize("name", named("decorated", "langgraph", "bare_tools", "/openai_agents"))
def test_tools_have_their_own_arguments_and_results(name):
    [policy] = (step for step in tools(run_of(name)) if step.name == "get_policy")
    assert policy.function.input == {"topic": "refunds"}
    assert policy.function.output.startswith("Policy on refunds")


@pytest.mark.parametrize("name", named("langchain_rag"))
def test_a_retrieval_has_its_query_and_documents(name):
    run = run_of(name)
    [retrieval] = (step for step in run.steps if step.kind == "retrieval")
    assert retrieval.function.input == {"query": "Can I return a broken lamp?"}
    [instructions, _] = parts(chats(run)[0].exchange.prompt.messages, "text")
    assert [document["content"] for document in retrieval.function.output] == instructions["content"].splitlines()[1:]


def test_langsmiths_project_is_no_conversation():
    span = Span("1" * 32, "1" * 16, None, "chat", 1, 2, attributes={"langsmith.trace.session_id": "project"})
    assert dialects.conversation_of(span) is None
    span.attributes["langsmith.metadata.thread_id"] = "ticket-42"
    assert dialects.conversation_of(span) == "ticket-42"
