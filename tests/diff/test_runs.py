"""`otr diff`"""

import json

import pytest

from otel_agent_replay.diff import prose
from otel_agent_replay.model.messages import Exchange, Prompt, Reply
from otel_agent_replay.model.run import Entry, ForkStop, Function, Reads, Run, Step, make_payload
from otel_agent_replay.script import assistant, call, system, user
from otel_agent_replay.service import comparisons
from tests.diff.measure import pairs
from tests.support import loops

LOOK, POLICY = ("lookup_order", {"id": 1}, {"total": 5}), ("get_policy", {}, "30 days")
REFUND = "issue_refund", {"amount": 5}, {"id": "re_0123456789abcdef01"}


def run(*tools, answer="Refunded $5.", prompt=("Be fair.", "Refund me."), fidelity="rebuilt"):
    steps = [
        Step(index, "tool", name, Function(arguments, result))
        for index, (name, arguments, result) in enumerate(tools, 1)
    ]
    sent = Prompt("m", [system(prompt[0]), *map(user, prompt[1:])])
    steps.append(
        Step(len(steps) + 1, "model", "chat m", Exchange("chat", "", sent, Reply(messages=[assistant(answer)])))
    )
    return Run("ab" * 16, steps=steps, fidelity=fidelity)


BASE = run(LOOK, POLICY, REFUND)


@pytest.mark.parametrize(
    ("other", "verdict", "kind", "first"),
    [
        (BASE, "identical", None, None),
        (run(LOOK, POLICY, (*REFUND[:2], {"id": "re_fedcba9876543210fe"})), "equivalent", "noise", None),
        (run(POLICY, LOOK, REFUND), "equivalent", "order", "get_policy lookup_order"),
        (run(LOOK, (*POLICY[:2], "31 days"), REFUND), "equivalent", "path", "get_policy"),
        (run(LOOK, REFUND), "undecided", "doubt", "get_policy"),
        (run((LOOK[0], {"id": 2}, LOOK[2]), POLICY, REFUND), "undecided", "doubt", "lookup_order"),
        (run(LOOK, POLICY), "different", "conclusion", "issue_refund"),
        (run(LOOK, POLICY, REFUND, REFUND), "different", "conclusion", "issue_refund"),
        (run(POLICY, LOOK, (REFUND[0], {"amount": 50}, REFUND[2])), "different", "conclusion", "issue_refund"),
        (run(LOOK, POLICY, (*REFUND[:2], {"status": "declined"})), "different", "conclusion", "issue_refund"),
        (run(LOOK, POLICY, REFUND, answer="Refunded $50."), "different", "conclusion", "answer"),
        (run(LOOK, POLICY, REFUND, answer="Not refunded: $5."), "undecided", "doubt", "answer"),
        (run(LOOK, POLICY, REFUND, fidelity="missing"), "undecided", "doubt", None),
    ],
)
def test_each_kind_of_difference(other, verdict, kind, first):
    diff = comparisons.compare(BASE, other, None)
    assert (diff.verdict, diff.kind) == (verdict, kind)
    assert diff.first_difference.name in first if first else diff.first_difference is None


def recorded(name, argument, *beneath, reads=()):
    """A run of our own, with one tool."""
    steps = [Step(1, "tool", name, Function({"amount": argument}, "ok"))]
    steps += [
        Step(index, kind, name, make_payload(kind, arguments, b"", None, []), parent=1)
        for index, (kind, name, arguments) in enumerate(beneath, 2)
    ]
    return Run("ab" * 16, entry=Entry(), steps=steps, reads=list(reads))


def request(method, **headers):
    return "http", f"{method} /", {"method": method, "url": "http://localhost/", "headers": headers}


@pytest.mark.parametrize(
    ("name", "beneath", "reads", "verdict"),
    [
        ("get_balance", [request("GET")], [], "equivalent"),
        ("get_balance", [("db", "SELECT t", {"sql": "select 'into' from t for update"})], [], "equivalent"),
        ("read_ledger", [], [Reads("file", "ledger.csv", [""], 1)], "equivalent"),
        ("get_balance", [], [], "undecided"),
        ("get_balance", [request("GET"), ("process", "mcp tools/call", {})], [], "undecided"),
        ("get_balance", [request("GET"), request("POST")], [], "different"),
        ("get_balance", [request("GET")], [Reads("write", "payments.csv", [None], 1)], "different"),
        ("get_balance", [("db", "SELECT", {"sql": "select charge(?)"})], [], "different"),
        ("get_balance", [("db", "GETDEL coupon", {"command": []})], [], "different"),
        ("get_balance", [("db", "ZREMRANGEBYSCORE jobs", {"command": []})], [], "different"),
        ("issue_check", [request("GET")], [], "different"),
        ("check_out", [request("GET")], [], "different"),
    ],
)
def test_other_arguments_are_equivalent_only_for_a_tool_that_was_seen_to_only_read(name, beneath, reads, verdict):
    runs = (recorded(name, amount, *beneath, reads=reads) for amount in (5, 5000))
    assert comparisons.compare(*runs, None).verdict == verdict


def test_a_header_a_changed_file_and_the_order_of_actions_count():
    uploads = (recorded("upload", 1, request("PUT", **{"x-visibility": who})) for who in ("me", "all"))
    assert comparisons.compare(*uploads, None).verdict == "different"

    deleting = recorded("tidy", 1, reads=[Reads("remove", "notes.txt", [None])])
    assert comparisons.compare(recorded("tidy", 1), deleting, None).verdict == "undecided"

    charge = "charge", {"amount": 5}, None
    swapped = run(REFUND, charge)
    assert comparisons.compare(run(charge, REFUND), swapped, None).verdict == "undecided"
    swapped.steps[0].task = "0"
    assert comparisons.compare(run(charge, REFUND), swapped, None).kind == "order"


def test_a_call_that_has_no_step_is_a_possible_action():
    def asking(amount):
        asked = run()
        asked.steps[0].exchange.reply.messages = [assistant(call("get_cash", {"amount": amount}, id="c"))]
        return asked

    assert comparisons.compare(asking(5), asking(5000), None).verdict == "undecided"


def test_an_id_that_the_agent_acts_on_is_no_noise():
    first_id, second_id = "ord_0123456789abcdef01", "ord_fedcba9876543210fe"
    listed = "list_orders", {}, [first_id, second_id]
    for earlier in ([], [listed]):
        runs = (run(*earlier, ("issue_refund", {"order": order}, None)) for order in (first_id, second_id))
        assert comparisons.compare(*runs, None).verdict == "different"


def hosted(total, *, is_connected=False, outcome="ok"):
    """An agent that saves a checkpoint, looks an order up and refunds it."""
    steps = [
        ("agent", "graph", Function(), {"outcome": outcome}),
        *[("db", "CONNECT (set-up)", Function({"database": "shop"}), {"setup": True})] * (not is_connected),
        ("db", "SAVE checkpoint", Function({"thread_id": total}), {}),
        ("tool", "lookup_order", Function({}, total), {}),
        ("tool", "issue_refund", Function({"amount": total}), {}),
    ]
    steps = [
        Step(index, kind, name, payload, parent=min(index - 1, 1), **more)
        for index, (kind, name, payload, more) in enumerate(steps, 1)
    ]
    return Run("ab" * 16, entry=Entry(), steps=steps)


def test_the_first_difference_is_no_agent_connection_or_checkpoint():
    diff = comparisons.compare(hosted(55), hosted(35, is_connected=True, outcome="error"), None)
    assert (diff.first_difference.name, diff.reason.split(",")[0]) == ("lookup_order", "issue_refund")
    assert [change.name for change in diff.changes if change.is_routine] == ["CONNECT (set-up)", "SAVE checkpoint"]

    diff = comparisons.compare(hosted(55), hosted(55, is_connected=True), None)
    assert (diff.verdict, diff.first_difference) == ("equivalent", None)


def fork_of(parent, fork, *changes, stop=None):
    fork.trace_id, fork.forked_from, fork.changes = "cd" * 16, parent.trace_id, list(changes)
    if stop:
        fork.stop, fork.outcome = stop, "cancelled"
    return fork


def test_the_first_difference_of_a_fork_is_its_edit():
    def looking_up(total):
        steps = [
            Step(1, "tool", "lookup_order", Function({}, total)),
            Step(2, "db", "SELECT orders", Function({"sql": "select total"}, [total]), parent=1),
        ]
        return Run("ab" * 16, entry=Entry(), steps=steps)

    fork = fork_of(looking_up(5), looking_up(50), "--set 2.output=[50]")
    assert comparisons.compare(looking_up(5), fork, None).first_difference.steps == (2, 2)

    parent, fork = loops.refund(), loops.refund()
    fork.steps[3].exchange.reply.messages[0]["parts"][0]["arguments"]["amount"] = 5
    fork.steps[4].function.input["amount"] = 5
    first = comparisons.compare(parent, fork_of(parent, fork, "--set 4.output.0.parts.0.arguments.amount=5"), None)
    assert (first.first_difference.steps, first.first_difference.actual) == (
        (4, 4),
        {"output.calls[0].arguments.amount": 5},
    )


def test_a_fork_that_stopped_is_undecided_and_shows_the_changed_request():
    stop = ForkStop(step=5, reason="never recorded", expected={"input.amount": 55}, actual={"input.amount": 35})
    parent = hosted(55)
    fork = fork_of(parent, hosted(35, outcome="cancelled"), "--set 4.output=35", stop=stop)
    del fork.steps[-1]

    def shown(diff):
        assert (diff.verdict, diff.kind, diff.first_difference.name) == ("undecided", "stopped", "lookup_order")
        return [(change.steps, change.expected, change.actual) for change in diff.changes if not change.is_routine][1:]

    assert shown(comparisons.compare(parent, fork, None)) == [((5, None), stop["expected"], stop["actual"])]
    assert shown(comparisons.compare(fork, parent, None)) == [((None, 5), stop["actual"], stop["expected"])]
    assert comparisons.compare(fork, fork, None).verdict == "undecided"


def test_the_step_at_which_a_fork_stopped_is_not_dropped_though_another_task_went_on():
    def calling(*names):
        steps = [Step(index, "tool", name, Function({}, "done")) for index, name in enumerate(names, 1)]
        return Run("ab" * 16, entry=Entry(), steps=steps)

    parent = calling("look", "pay", "log")
    stop = ForkStop(step=2, reason="never recorded", expected={"input.amount": 55}, actual={"input.amount": 35})

    diff = comparisons.compare(parent, fork_of(parent, calling("look", "log"), stop=stop), None)

    assert [(change.change, change.name) for change in diff.changes] == [("stopped", "pay")]


def test_messages_are_added_dropped_or_changed():
    def changes(*prompt):
        diff = comparisons.compare(run(), run(prompt=prompt), None).first_difference.messages
        return [(change["change"], change["position"]) for change in diff]

    assert changes("Be strict.", "Refund me.", "Now.") == [("changed", 0), ("added", 2)]
    assert changes("Be fair.") == [("dropped", 1)]


@pytest.mark.parametrize("name", ["tuning", "held_out"])
def test_without_models_no_changed_outcome_is_equivalent(name):
    assert all(
        prose.compare(left, right).verdict != "equivalent" for label, left, right in pairs(name) if label != "same"
    )


def test_a_fork_against_its_parent_with_a_judge(refunded):
    answer = refunded.show()["steps"][-1]["output"][0]["parts"][0]["content"]
    reworded = json.dumps(answer.replace("is on its way", "has been sent"))
    fork = refunded.replay("--set", f"12.output={reworded}").report["fork_trace_id"]

    def diff(*flags, status):
        return json.loads(refunded.otr("diff", refunded.trace_id, fork, "--json", *flags, status=status).stdout)

    assert refunded.otr("diff", fork, fork).stdout.startswith("identical")
    assert "has been sent" in refunded.otr("diff", refunded.trace_id, fork, status=None).stdout
    refunded.provider.give("same", {"model": "j-1", "choices": [{"message": {"content": "Same."}}]})
    refunded.provider.give("other", {"model": "claude-j", "content": [{"type": "text", "text": "DIFFERENT"}]})
    url = refunded.provider.url
    judged = [
        diff("--judge", "j", "--base-url", f"{url}/given/same/v1", status=0),
        diff("--judge", "claude-j", "--base-url", f"{url}/given/other", status=1),
        diff("--judge", "j", "--base-url", f"{url}/v1", status=1),
    ]
    assert [(diff["verdict"], diff["method"]) for diff in judged] == [
        ("equivalent", "judge j-1"),
        ("different", "judge claude-j"),
        ("undecided", "judge j"),
    ]
