"""Pairing a model's tool calls with their results, and with the steps that ran them."""

import random

import pytest

from otel_agent_replay.providers import parts
from otel_agent_replay.traces.tool_calls import FunctionStep, ToolCalls


def asks(*calls):
    return parts.message("assistant", [parts.tool_call(*call) for call in calls])


def answers(call_id, result, **fields):
    return parts.message("tool", [parts.tool_response(call_id, result) | fields])


def says(role):
    return parts.message(role, [parts.text("Hello.")])


def paired(replies, prompts, *steps):
    calls = ToolCalls()
    for step, reply in replies.items():
        calls.add_reply(step, [reply])
    for step, prompt in prompts.items():
        calls.add_prompt(step, prompt)
    calls.add_steps(FunctionStep(*step) for step in steps)
    return calls


def results(calls):
    return [(call.name, call.result, call.result_step) for call in calls.derived()]


def test_parallel_calls_are_answered_by_id_in_any_order_and_one_may_have_no_result():
    reply = asks(("a", "look", {"n": 1}), ("b", "look", {"n": 2}), ("c", "send", {}))
    calls = paired({1: reply}, {2: [reply, answers("b", "two", is_error=True), answers("a", '{"one": 1}')]})

    assert results(calls) == [("look", {"one": 1}, 2), ("look", "two", 2), ("send", None, None)]
    assert [call.outcome for call in calls.calls] == ["ok", "error", "uncertain"]


def test_without_ids_a_result_goes_by_name_and_then_by_order():
    reply = asks((None, "look", {"n": 1}), (None, "send", {}), (None, "look", {"n": 2}))
    prompt = [reply, answers(None, "sent", name="send"), answers(None, "one"), answers(None, "two")]

    assert [result for _, result, _ in results(paired({1: reply}, {2: prompt}))] == ["one", "sent", "two"]


@pytest.mark.parametrize("window", [100, 2], ids=["whole history", "trimmed"])
@pytest.mark.parametrize("call_id", [None, "call_0"])
def test_equal_calls_of_a_polling_loop_each_get_their_own_result(call_id, window):
    reply = asks((call_id, "poll", {}))
    history, prompts = [reply, answers(call_id, "from an earlier run")], {}
    for step in range(1, 7):
        prompts[step] = history[-window:]
        history = [*history, reply, answers(call_id, f"after {step}")]
    shuffled = dict(random.Random(1).sample(list(prompts.items()), 6))

    calls = paired(dict.fromkeys(range(1, 6), reply), shuffled)

    assert results(calls) == [("poll", f"after {step}", step + 1) for step in range(1, 6)]


@pytest.mark.parametrize(
    ("call_id", "prompt"),
    [
        ("a", [answers("a", "found")]),
        ("a", [asks(("a", "look", {"n": 1})), answers("a", "found"), says("assistant"), says("user")]),
        (None, [asks(("made up", "look", {"n": 1})), answers("made up", "found")]),
        ("a", [asks((None, "look", {"n": 1})), answers(None, "found")]),
        ("a", [answers("a", [{"type": "text", "text": "found"}])]),
        ("a", [answers("a", {"result": "found"})]),
    ],
    ids=["server's history", "mid-prompt", "id added", "id dropped", "text block", "wrapped"],
)
def test_a_result_is_found(call_id, prompt):
    calls = paired({1: asks((call_id, "look", {"n": 1}))}, {2: [says("user")], 3: prompt, 4: prompt})

    assert results(calls) == [("look", "found", 3)]


@pytest.mark.parametrize(
    "step",
    [
        (2, "a", "other", {}, None),
        (2, None, "shop_look", {"n": 1, "default": 2}, None),
        (2, None, "look", {"n": 1}, None),
        (2, None, "run_tool", {"name": "shop_look", "arguments": "{}"}, None),
        (2, None, "look", {"number": 1}, {"total": 5}),
    ],
    ids=["id", "name", "arguments", "dispatcher", "result"],
)
def test_a_call_that_a_step_ran_is_not_derived(step):
    reply = asks(("a", "shop_look", {"n": 1}), ("b", "send", {}))
    calls = paired({1: reply}, {3: [reply, answers("a", '{"total": 5}'), answers("b", "sent")]}, step)

    assert [call.step for call in calls.calls] == [2, None]


def test_a_step_runs_only_a_call_that_is_waiting():
    first, second = asks(("a", "look", {"n": 1})), asks(("b", "look", {"n": 2}), ("c", "look", {"n": 3}))
    steps = [(1, None, "look", {"n": 1}, None), (4, None, "look", {"n": 1}, None), (6, None, "look", {"n": 3}, None)]

    calls = paired({2: first, 5: second}, {3: [first, answers("a", "denied")]}, *steps)

    assert [call.step for call in calls.calls] == [None, None, 6]


def test_a_frameworks_final_answer_is_no_tool():
    assert paired({1: asks(("a", "final_result", {"text": "Done."}))}, {}).derived() == []


def test_conversations_side_by_side_keep_their_results_though_the_server_repeats_its_ids():
    paris, rome = (asks(("call_0", "weather", {"city": city})) for city in ("Paris", "Rome"))
    calls = paired({1: paris, 2: rome}, {3: [paris, answers("call_0", "rain")], 4: [rome, answers("call_0", "sun")]})

    assert results(calls) == [("weather", "rain", 3), ("weather", "sun", 4)]


def test_a_result_that_repeats_its_arguments_goes_by_them_and_keeps_all_its_fields():
    reply, document = asks((None, "look", {"n": 1}), (None, "look", {"n": 2})), [{"text": "two", "title": "Two"}]
    prompt = [reply, answers(None, document, arguments={"n": 2}), answers(None, [{"text": "one"}], arguments={"n": 1})]

    assert [result for _, result, _ in results(paired({1: reply}, {2: prompt}))] == ["one", document]
