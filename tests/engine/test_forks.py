"""The fork policy, under each matcher."""

import pytest

from otel_agent_replay.model import journal as events
from otel_agent_replay.model.plan import ForkPlan
from tests.engine.recordings import (
    chat,
    decide,
    post,
    recorded,
    semantic_engine,
    tool,
    traced_chat,
    traced_tool,
    wire_engine,
)

LOOKUP = tool("lookup", {"order": 1})
OTHER_LOOKUP = tool("lookup", {"order": 2})


@pytest.fixture(params=["wire", "semantic"])
def fork(request):
    """Return a function that forks the run: 1 chat, 2 lookup, 3 chat."""

    def make_engine(**fields):
        if request.param == "wire":
            return wire_engine(chat("First."), LOOKUP, chat("Second."), fork=ForkPlan(**fields))
        steps = traced_chat("First."), traced_tool("lookup", LOOKUP.input), traced_chat("Second.")
        return semantic_engine(*steps, fork=ForkPlan(**fields))

    return make_engine


def test_it_replays_up_to_the_live_step_and_then_asks_the_model(fork):
    engine = fork(live_from=3)

    assert decide(engine, chat("First."), LOOKUP) == ["Answer 1", "Answer 2"]
    assert not engine.on_miss.has_left_recording
    assert decide(engine, chat("Second."), chat("Third.")) == ["GoLive 3", "GoLive"]
    assert engine.on_miss.has_left_recording


def test_a_changed_prompt_goes_live_only_from_the_chosen_step(fork):
    assert decide(fork(live_from=3), chat("Other."), chat("First."), chat("Other.")) == ["Stop", "Answer 1", "GoLive 3"]
    assert decide(fork(), chat("First."), chat("Second."), chat("Third.")) == ["Answer 1", "Answer 3", "Stop"]


def test_an_edited_prompt_never_gets_the_recorded_answer(fork):
    edit = {"input": "First."}, {"input": "Other."}

    miss = fork(changed_prompts={1: edit}).decide(chat("First.")).reason

    assert (miss.cause, miss.step, miss.expected, miss.actual) == ("prompt_edited", 1, *edit)
    assert decide(fork(changed_prompts={1: edit}, live_from=1), chat("First.")) == ["GoLive 1"]


def test_a_stub_answers_only_what_was_not_recorded(fork):
    engine = fork(stubs={"lookup": "lost"})

    assert decide(engine, LOOKUP) == ["Answer 2"]
    assert engine.decide(OTHER_LOOKUP) == ("lost", None, [events.Stubbed("lookup", is_tool=True)])


def test_tools_and_requests_never_go_live(fork):
    engine = fork(live_from=1)

    assert decide(engine, chat("Other."), OTHER_LOOKUP, tool("refund"), post({})) == ["GoLive 1", *["Stop"] * 3]


def test_a_recorded_call_is_found_inside_another_step():
    steps = tool("triage", kind="agent"), tool("lookup", parent=1)

    assert decide(wire_engine(*steps, fork=ForkPlan()), tool("lookup")) == ["Answer 2"]


def test_an_agent_with_other_arguments_runs_against_its_namesakes_children():
    engine = wire_engine(tool("triage", {"n": 1}, kind="agent"), tool("lookup", parent=1), fork=ForkPlan())

    assert engine.decide(tool("triage", {"n": 2}, kind="agent"))[:2] == ("unchecked", 1)
    assert engine.on_miss.has_left_recording


def test_an_edited_answer_is_given_even_if_the_tools_code_has_changed():
    step = recorded(tool("refund"), fingerprint="old")
    engine = wire_engine(step, has_changed=True, has_kernel_isolation=True, fork=ForkPlan(changed_answers=[1]))

    assert decide(engine, tool("refund", code="new", rerun=True)) == ["Answer 1"]


def test_no_warning_follows_once_the_recording_is_left():
    engine = semantic_engine(traced_chat("First."), fork=ForkPlan(live_from=1))
    search = tool("search", kind="retrieval")

    assert [type(event) for event in engine.decide(search).events] == [events.Warned]
    engine.decide(chat("First."))
    assert engine.decide(search).events == []
