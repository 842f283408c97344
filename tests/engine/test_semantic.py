"""The engine on another instrumentation's trace, stopping at the first miss."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_agent_replay.engine import misses
from otel_agent_replay.engine.decisions import Origin
from otel_agent_replay.engine.matchers.tool_steps import ToolResult
from otel_agent_replay.engine.reads import ReadLive, SkipSleep
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.messages import Reply
from otel_agent_replay.providers import parts
from tests.engine.recordings import chat, decide, post, semantic_engine, tool, traced_chat, traced_tool

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=20)
texts = st.sampled_from(["Hi.", "hi.", "Hi", "Hi. ", "Refund 30.", "Refund 31."])
ASKS_FOR_LOOKUP = Reply(messages=[parts.message("assistant", [parts.tool_call("call_1", "lookup", {})])])


@seeded
@given(st.lists(texts, min_size=1, max_size=4).flatmap(lambda texts: st.tuples(st.just(texts), st.permutations(texts))))
def test_each_prompt_gets_its_own_reply_exactly_once_in_any_order(orders):
    prompts, shuffled = orders
    engine = semantic_engine(*map(traced_chat, prompts))

    for text in shuffled:
        _, chunks = engine.decide(chat(text)).content
        assert json.loads(b"".join(chunks))["choices"][0]["message"]["content"] == f"Re: {text}"
    assert {engine.decide(chat(text)).reason.cause for text in prompts} == {"used_up"}


@seeded
@given(st.lists(texts, min_size=2, max_size=2, unique=True))
def test_a_changed_text_never_matches(pair):
    old, new = pair
    engine = semantic_engine(traced_chat(old), traced_tool("say", {"text": old}))

    for call, path in ((chat(new), "messages[0].content"), (tool("say", {"text": new}), "arguments.text")):
        miss = engine.decide(call).reason
        assert (miss.cause, miss.expected, miss.actual) == ("differs", {path: old}, {path: new})


def test_what_the_trace_lacks_is_unverifiable():
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi."}]

    answer = semantic_engine(traced_chat("Hi.")).decide(chat("", messages=messages))

    assert [type(event) for event in answer.events] == [events.Matched, events.Unverifiable]


def test_a_retry_gets_the_failure_again_without_the_pause():
    engine = semantic_engine(traced_chat("Hi.", Reply(error="429")), traced_chat("Hi."))
    first, retry = (chat("Hi.", {"x-stainless-retry-count": count}) for count in "01")

    assert decide(engine, first, retry) == ["Answer 1", "Answer"]
    assert engine.decide_sleep("backoff", Origin()) == SkipSleep()
    assert decide(engine, first) == ["Answer 2"]
    assert engine.decide_sleep("backoff", Origin()) == ReadLive()


def test_the_call_id_decides_between_equal_tool_calls():
    engine = semantic_engine(*(traced_tool("draw", {"n": 1}, name, call_id=name) for name in "ab"))

    answer = engine.decide(tool("draw", {"n": "1", "default": True}, attributes={"gen_ai.tool.call.id": "b"}))

    assert answer.content == ToolResult("b")


def test_an_unknown_tool_stops_unless_the_user_named_it():
    engine = semantic_engine(traced_tool("lookup", {}), named_tools=["log"])

    assert engine.decide(tool("refund")).reason == events.Mismatched(
        "unknown", "tool", "refund", actual={"arguments": {}}
    )
    assert [type(event) for event in engine.decide(tool("log")).events] == [events.Unverifiable, events.Warned]


def test_another_result_of_a_tool_that_no_hook_saw_is_a_gap_in_the_trace():
    second = traced_chat("Hi.")
    result = parts.message("tool", [parts.tool_response("call_1", "shipped")])
    second.exchange.prompt.messages += [*ASKS_FOR_LOOKUP.messages, result]
    engine = semantic_engine(traced_chat("Hi.", ASKS_FOR_LOOKUP), traced_tool("lookup", {}), second)
    engine.decide(chat("Hi."))

    call = {"id": "call_1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
    history = [{"role": "user", "content": "Hi."}, {"role": "assistant", "tool_calls": [call]}]
    stop = engine.decide(chat("", messages=[*history, {"role": "tool", "tool_call_id": "call_1", "content": "lost"}]))

    assert engine.matcher.bypassed_tools() == ["lookup"]
    assert isinstance(misses.describe(stop.reason), events.Incomplete)


@pytest.mark.parametrize(
    ("system", "query", "decision"),
    [("sqlite", "SELECT 1", "RunBody"), ("sqlite", "ATTACH 'b.db' AS b", "Stop"), ("postgresql", "SELECT 1", "Stop")],
)
def test_only_a_query_that_stays_in_the_sandbox_runs(system, query, decision):
    call = tool("query", kind="db", attributes={"db.system.name": system, "db.query.text": query})

    assert decide(semantic_engine(), call) == [decision]


def test_a_request_that_no_trace_holds_is_blocked():
    stop = semantic_engine().decide(post({}))

    assert isinstance(stop.reason, events.Incomplete)
    assert stop.events == [events.Blocked("network", "POST https://shop.test/orders")]


def test_reads_are_live_without_a_warning():
    assert semantic_engine().decide_read("time.time", "agent:main#1", Origin()) == ReadLive()
