"""Where the values of a step's input came from."""

import json

import pytest

from otel_agent_replay.analysis.provenance.origins import Origins
from otel_agent_replay.diff import search
from otel_agent_replay.model.run import Entry, Reads
from otel_agent_replay.script import call, response, system, tool, user
from tests.support import captures, loops


def origins(run, index=None):
    step = run.steps[index - 1 if index else -1]
    return {origin.path: origin for origin in Origins(run).of_input(step)}


def sources(run, index=None):
    return {path: tuple(origin.to_json().values())[2:] for path, origin in origins(run, index).items()}


def refund(result, arguments, *, shown=json.dumps, opening=loops.OPENING):
    """Step 2 returns `result`, the model asks for the refund in step 3, and step 4 makes it."""
    loop, history = loops.Loop(), list(opening)
    lookup = call("lookup_order", {"order_id": "A-1001"}, id="c1")
    history += loop.ask(history, lookup)
    history.append(loop.use(lookup, result, shown))
    issue = call("issue_refund", arguments, id="c2")
    loop.ask(history, issue)
    loop.use(issue, "done")
    return loop


@pytest.mark.parametrize("shown", loops.FORMATS.values(), ids=loops.FORMATS)
def test_each_value_leads_to_the_place_that_first_held_it(shown):
    run = refund(loops.ORDER, {"order_id": "A-1001", "amount": 102.08, "reason": "goodwill"}, shown=shown).run
    assert sources(run) == {
        "input.order_id": (1, "input[1].parts[0].content"),
        "input.amount": (2, "output.total"),
        "input.reason": (3, "output[0].parts[0].arguments.reason"),
    }
    assert [origin.is_from_model for origin in origins(run).values()] == [False, False, True]
    assert [(hop.step, hop.path[:5]) for hop in origins(run)["input.amount"].chain] == [
        (3, "outpu"),
        (3, "input"),
        (2, "outpu"),
    ]


@pytest.mark.parametrize(
    ("held", "value"),
    [
        ("It cost $49.99.", 49.99),
        (49.99, "$49.99"),
        (4999, 4999.0),
        ("4,999.00 EUR", 4999),
        ("49.90", 49.9),
        ('{"lines": "[{\\"price\\": 49.99}]"}', 49.99),
        ('Got {"name": "Zo\\u00eb M\\u00fcller",\\n', "Zoë Müller"),
        ("Write to <ZOE@example.com>.", "zoe@example.com"),
        ("see /parcels/P-77?full", "P-77"),
        ("2027-01-05T10:30:00Z", "2027-01-05"),
        ({"B-2002": "late"}, "B-2002"),
        ("合計は4999円です", 4999),
        ("Balance: -12.5", -12.5),
    ],
)
def test_a_value_is_found_in_another_spelling(held, value):
    assert sources(refund({"data": held}, {"value": value}).run)["input.value"][0] == 2


@pytest.mark.parametrize(
    ("held", "value"),
    [
        ("B-2002", 2002),
        (149.99, 49.99),
        (49.99, 49),
        (49.99, 4999),
        (-12.5, 12.5),
        ("4,999", 999),
        ("v1.2.30", 2.3),
        ("at 10:45", 45),
        ("0042", 42),
        ("undamaged", "damaged"),
        ("bob.smith@example.com", "smith@example.com"),
    ],
)
def test_a_part_of_a_token_is_no_source(held, value):
    origin = origins(refund({"data": held}, {"value": value}).run)["input.value"]
    assert (origin.source.step, origin.is_from_model) == (3, True)


def test_a_common_value_is_traced_only_along_links_and_by_its_name():
    result = {"gift": True, "count": 1, "quantity": 3, "stars": 4, "note": "1 or 4, true"}
    run = refund(result, {"gift": True, "count": 1, "quantity": 3, "priority": 4}).run
    assert [step for step, _ in sources(run).values()] == [3, 3, 2, 3]
    assert not any(origin.is_from_model for origin in origins(run).values())
    loop = refund(result, {})
    loop.step("tool", "log", {"gift": True, "count": 1})
    assert set(sources(loop.run).values()) == {(None, None)}


def test_a_value_that_the_model_never_saw_is_its_own():
    run = refund({"total": 49.99}, {"amount": 49.99}, shown=lambda _: "found").run
    assert origins(run)["input.amount"].summary == "the model came up with it in step 3"


def test_a_history_that_the_provider_keeps_counts_as_seen():
    run = loops.refund(view=loops.VIEWS["kept by the server"])
    assert sources(run, 5)["input.order_id"] == (1, "input[1].parts[0].content")


def test_a_result_leads_to_the_row_inside_its_tool():
    loop = loops.Loop()
    outer = loop.step("tool", "lookup_order", {"id": "A-1001"}, "The total is $49.99")
    loop.step("db", "SELECT orders", {"sql": "select"}, {"columns": ["total"], "rows": [[49.99]]}, parent=outer)
    loop.step("tool", "pay", {"amount": 49.99, "fee": 2.75})
    assert sources(loop.run) == {"input.amount": (2, "output.rows[0][0]"), "input.fee": (None, None)}


def test_a_step_that_had_not_ended_is_no_source():
    loop = loops.Loop()
    loop.step("tool", "slow", {}, {"total": 49.99, "fee": 2.75}, start_ns=10**9, seconds=5)
    loop.step("tool", "quick", {}, {"total": 49.99}, start_ns=2 * 10**9, seconds=1)
    loop.step("tool", "pay", {"amount": 49.99, "fee": 2.75}, start_ns=4 * 10**9, seconds=9)
    assert sources(loop.run) == {"input.amount": (2, "output.total"), "input.fee": (None, None)}


def test_the_parts_of_a_text_have_their_own_origins():
    text = "We refund $102.08 of A-1001, and add 15.50."
    found = origins(refund(loops.ORDER, {"body": text}).run).values()
    assert [(origin.value, origin.source.step, origin.is_from_model) for origin in found] == [
        (text, 3, True),
        ("102.08", 2, False),
        ("A-1001", 1, False),
        ("15.50", 3, True),
    ]


def test_a_prompt_leads_to_the_documents_that_it_quotes():
    loop = loops.Loop()
    documents = ["Returns take thirty days. Keep the box and the receipt.", "Broken goods are always refunded."]
    loop.step("retrieval", "search", "returns", documents)
    loop.ask([system(f"Answer from what is known here: {documents}")], "Yes.")
    assert [(origin.value, origin.source.path) for origin in origins(loop.run).values() if origin.source] == [
        (documents[0][:-1], "output[0]"),
        (documents[1][:-1], "output[1]"),
    ]


def test_what_the_run_was_given_comes_before_its_steps():
    loop = refund({}, {"order_id": "A-1001"})
    loop.run.entry = Entry("request", input={"port": 8000, "query": "to=zoe%40example.com", "body": '{"id": "A-1001"}'})
    loop.run.reads = [Reads("file", "limits.txt", ["At most 500 a day"])]
    loop.step("tool", "notify", {"to": "zoe@example.com", "limit": 500, "budget": 8000})
    assert origins(loop.run, 4)["input.order_id"].summary == "from the inbound request"
    assert sources(loop.run, 4) == {"input.order_id": (1, "input[1].parts[0].content")}
    assert sources(loop.run) == {
        "input.to": (None, "entry.input.query"),
        "input.limit": (None, 'files["limits.txt"]'),
        "input.budget": (None, None),
    }


def test_a_tool_that_no_hook_saw_is_known_by_the_prompt():
    loop = loops.Loop()
    history = [user("Refund it."), *loop.ask([user("Refund it.")], call("lookup", {}, id="c1"))]
    loop.ask([*history, tool(response('{"total": 49.99}', id="c1"))], "I will pay 49.99.")
    loop.step("tool", "pay", {"amount": 49.99})
    assert origins(loop.run)["input.amount"].summary == "from step 2, the tool result in the prompt of chat gpt"


@pytest.mark.parametrize("name", captures.COMPLETE)
def test_another_instrumentations_order_id_leads_to_the_first_prompt(name):
    for run in captures.runs(name):
        tracer = Origins(run)
        found = [origin for step in run.steps for origin in tracer.of_input(step)]
        assert found
        for origin in found:
            if origin.path == "input.order_id" and origin.value == "A-1001":
                assert origin.source.side == "user prompt"


def test_work_grows_in_step_with_the_run(monkeypatch):
    def count_work(length):
        loop = loops.Loop()
        for number in range(length):
            loop.step("tool", "lookup", {"page": f"P-{number}"}, {"id": f"A-{number}"})
        loop.step("tool", "report", {"ids": [f"A-{number}" for number in range(length)]})
        texts = []
        with monkeypatch.context() as patch:
            patch.setattr(search, "normalize", lambda value, real=search.normalize: texts.append(value) or real(value))
            assert [step for step, _ in sources(loop.run).values()] == list(range(1, length + 1))
        return len(texts)

    assert count_work(400) <= 4.1 * count_work(100)
