"""Forks of our own recordings."""

import json
import shutil

import pytest

from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.runner.forks.options import ForkOptions
from tests.support.judge import PROGRAMS

KEY = "sk-only-in-the-parent-0123456789"
DATED = "gpt-4o-mini-2024-07-18"


def asked(project, since):
    return project.provider.log[since:]


@pytest.mark.stacks
def test_on_langgraph(project, isolation):
    shutil.copy(PROGRAMS / "agents" / "langgraph_agent.py", project.folder / "agent.py")
    project.record()
    shown = project.show()
    parent = "--trace-id", shown["trace_id"]
    policy = next(step["index"] for step in shown["steps"] if step["name"] == "get_policy")
    _, second, last = (step["index"] for step in shown["steps"] if step["kind"] == "model")

    stopped = project.replay(*parent, "--set", f'{policy}.output="No refunds."', *isolation).report
    [divergence] = stopped["divergences"]
    assert (stopped["verdict"], divergence["step"]) == ("stopped", second)
    assert list(divergence["actual"].values()) == ["No refunds."]

    before, project.env["OTR_API_KEY"] = len(project.provider.log), KEY
    forked = project.fork("--live-from", str(last), *isolation, run=parent)
    [call] = asked(project, before)
    assert (call["request"]["model"], call["headers"]["authorization"]) == (DATED, f"Bearer {KEY}")
    assert (forked.report["verdict"], forked.stdout.strip()) == ("forked", call["reply"]["text"])

    again = project.replay("--trace-id", forked.report["fork_trace_id"], *isolation)
    assert (again.report["verdict"], again.stdout) == ("identical", forked.stdout)
    assert project.replay(*parent, *isolation).report["verdict"] == "identical"


def test_a_fork_is_a_run_with_its_parent_its_changes_and_the_prompt_that_was_sent(refunded):
    refunded.edit("agent.py", "def main(order):", "print(os.environ.get('OTR_API_KEY'))\n\ndef main(order):")
    refunded.env["OTR_API_KEY"], before = KEY, len(refunded.provider.log)
    change = '12.input.0.parts.0.content="Be curt."'

    forked = refunded.fork("--set", change, "--live-from", "12", "--model", "other")

    [call] = asked(refunded, before)
    assert (call["request"]["model"], call["request"]["messages"][0]["content"]) == ("other", "Be curt.")
    assert KEY not in forked.stdout and "replay" not in forked.stderr
    assert f"other answered, where {DATED} did" in forked.stderr
    fork, parent = refunded.show(), refunded.show("--trace-id", refunded.trace_id)
    assert (fork["trace_id"], fork["forked_from"]) == (forked.report["fork_trace_id"], refunded.trace_id)
    assert fork["changes"] == [f"--set {change}", "--live-from 12", "--model other"]
    assert [step["name"] for step in fork["steps"][:-1]] == [step["name"] for step in parent["steps"][:-1]]
    assert fork["steps"][-1]["input"][0]["parts"][0]["content"] == "Be curt."
    assert refunded.sql("select forked_from from runs order by started_at") == [
        {"forked_from": None},
        {"forked_from": refunded.trace_id},
    ]
    assert refunded.replay().report["verdict"] == "identical"


@pytest.mark.parametrize(
    ("change", "step", "actual"),
    [
        ('2.output.status="lost"', 6, "lost"),
        ("6.output[0].parts[0].arguments.amount=1.5", 9, "1.5"),
        ('1.input.1.parts.0.content="Order A-2 is late."', 1, "A-2 is late"),
    ],
)
def test_offline_it_stops_at_the_first_request_that_changes(refunded, replay, change, step, actual):
    report = replay(ForkOptions.parse([change])).report
    assert (report["verdict"], report["divergences"][0]["step"]) == ("stopped", step)
    assert actual in json.dumps(report["divergences"][0]["actual"])


def test_an_answer_from_a_file_and_a_change_inside_a_tool_that_runs(refunded):
    (refunded.folder / "answer.json").write_bytes(b'\xef\xbb\xbf"No refund."\r\n')
    ended = refunded.replay("--set", "6.output=@answer.json")
    assert (ended.report["verdict"], ended.stdout) == ("forked", "No refund.\n")

    flags = "--trace-id", refunded.trace_id, "--run-tool", "lookup_order"
    report = refunded.replay(*flags, "--set", "3.output.body.total=1").report
    assert (report["verdict"], report["divergences"][0]["step"]) == ("stopped", 6)


def test_a_new_tool_call_stops_a_live_fork_unless_it_has_a_stub(refunded):
    live, parent = ("--live-from", "6", "--base-url", refunded.provider.url + "/v1"), ("--trace-id", refunded.trace_id)
    refunds = refunded.provider.hits["POST /refunds"]

    stopped = refunded.fork(*live, run=parent)
    forked = refunded.fork(*live, "--stub", 'issue_refund={"status": "stubbed"}', run=parent)

    assert (stopped.report["verdict"], forked.report["verdict"]) == ("stopped", "forked")
    assert "add: --stub 'approve=\"yes\"'" in stopped.stderr  # The tool ran, and nobody approved this amount.
    assert refunded.provider.log[-1]["request"]["messages"][-1]["content"] == '{"status": "stubbed"}'
    assert refunded.provider.hits["POST /refunds"] == refunds
    assert refunded.replay().report["verdict"] == "identical"


@pytest.mark.slow
def test_repeats_are_tallied(refunded):
    flags = "--live-from", "12", "--repeat", "3", "--base-url"
    varied = refunded.fork(*flags, refunded.provider.url + "/v1").report["outcomes"]
    refunded.provider.give("same", {"model": DATED, "choices": [{"message": {"role": "assistant", "content": "No."}}]})
    [same] = refunded.fork(*flags, refunded.provider.url + "/given/same/v1").report["outcomes"]
    assert ([outcome["count"] for outcome in varied], same["count"], same["answer"]) == ([1, 1, 1], 3, "No.")


@pytest.mark.parametrize(("status", "detail"), [(404, "model_not_found"), (400, f"Pinned; requested '{DATED}'.")])
def test_a_retired_version_is_reported_and_not_swapped(refunded, status, detail):
    refunded.provider.give("gone", {"detail": detail}, status)
    before = len(refunded.provider.log)
    result = refunded.fork("--live-from", "12", "--base-url", refunded.provider.url + "/given/gone/v1", status=3)
    assert f"{DATED} is retired" in result.stderr
    assert len(asked(refunded, before)) == 1


def test_bad_input_is_refused_before_the_agent_starts_with_the_choices(refunded, replay, capfd):
    refunded.edit("agent.py", "URL = ", "print('started')\nURL = ")
    for change, message in {
        "2.output.state=1": "It has: order_id, customer, status",
        "2.output.status=lost": "is not JSON",
        "2.input.order_id=1": "Choose from: 2.output",
        "3.output.status=500": "--run-tool lookup_order",
        "12.output=[1]": "must be text, or messages",
        "12.input=[]": "Only the texts",
    }.items():
        with pytest.raises(OtrError, match=message) as refusal:
            replay(ForkOptions.parse([change]))
        assert (refusal.value.exit_status, capfd.readouterr().out) == (2, "")
    for flags, message in {
        ("--set", "99.output=1"): "Its steps are 1 to 12",
        ("--stub", "issue_refund"): "gives no value",
        ("--live-from", "6"): "OTR_API_KEY",
        ("--model", "other"): "--live-from",
        ("--break", "0"): "Its steps are 1 to 12",
    }.items():
        refused = refunded.replay(*flags, status=2)
        assert message in refused.stderr and not refused.stdout


def test_inside_a_nested_sub_agent_nothing_earlier_runs_for_real(project):
    project.agent("""
        import otel_agent_replay as otr

        @otr.tool
        def pay():
            return fetch("/refunds", {})["refund_id"]

        @otr.agent
        def specialist(task):
            return ask(ask(task) + pay())

        @otr.tool
        def delegate(task):
            return specialist(task)

        @otr.agent
        def supervisor():
            return ask("Sum up " + delegate(ask("Plan")))

        print(supervisor())
    """)
    project.record()
    inner = [step["index"] for step in project.show()["steps"] if step["kind"] == "model"][2]
    before = len(project.provider.log)

    forked = project.fork("--live-from", str(inner), "--base-url", project.provider.url + "/v1")

    assert [call["api"] for call in asked(project, before)] == ["openai.chat"] * 2
    assert (forked.report["verdict"], project.replay().stdout) == ("forked", forked.stdout)


@pytest.mark.slow
def test_a_missing_result_is_named_before_any_model_is_asked_and_can_be_reconciled(project):
    project.agent("""
        import otel_agent_replay as otr

        @otr.tool
        def pay():
            fetch("/refunds", {})
            os.kill(os.getpid(), 9)

        ask("Pay?")
        print("paid", pay())
        print(ask("And now?") if sys.argv[1:] else "done")
    """)
    project.record(status=-9)
    run = "--trace-id", project.show()["trace_id"]
    spans = project.sql("from spans order by all")
    live = "--live-from", "4", "--base-url", project.provider.url + "/v1"

    assert "pay has no recorded result" in project.replay(*run, *live, status=3).stderr
    assert "otr reconcile" in project.replay(*run, status=3).stderr
    assert "uncertain_step" in project.otr("check", status=1).stdout
    assert (
        "uncertain steps: 2"
        in project.otr("reconcile", *run, "--step", "1", "--result", "1", "--why", "x", status=2).stderr
    )
    project.otr(
        "reconcile", *run, "--step", "2", "--result", '"re_1"', "--why", "It is in the books.", "--by", "on-call"
    )

    replayed = project.replay(*run)
    assert (replayed.stdout, replayed.report["verdict"]) == ("paid re_1\ndone\n", "consistent")
    assert project.sql("from spans order by all") == spans
    assert project.sql("select who, why, result from reconciliations") == [
        {"who": "on-call", "why": "It is in the books.", "result": "re_1"}
    ]
    project.otr("check")
    assert project.fork(*live, "--", "python", "agent.py", "more", run=run).report["live_calls"] == 1


def test_typed_results_keep_their_types(project):
    project.agent("""
        import dataclasses, decimal, otel_agent_replay as otr

        @dataclasses.dataclass
        class Order:
            total: decimal.Decimal
            items: tuple

        @otr.tool
        def order():
            return Order(decimal.Decimal("1.50"), ("lamp", "bulb"))

        print(order())
    """)
    project.record()
    forked = project.replay("--set", "1.output.total=2.25", "--set", '1.output.items.1="shade"')
    assert forked.stdout == "Order(total=Decimal('2.25'), items=('lamp', 'shade'))\n"


@pytest.mark.slow
def test_one_request_of_a_service(project):
    project.agent("""
        import otel_agent_replay as otr
        GREETING = fetch("/random")["value"]

        @otr.agent
        def handle(ticket):
            return ask(GREETING + ticket)

        for ticket in "abc":
            handle(ticket)
    """)
    project.record()
    forked = project.fork("--live-from", "1", "--base-url", project.provider.url + "/v1")
    assert project.provider.log[-1]["request"]["messages"][0]["content"].endswith("c")
    assert project.replay("--trace-id", forked.report["fork_trace_id"]).report["verdict"] == "identical"
