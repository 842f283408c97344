"""`--break`, and a step with its context."""

import json


def test_pdb_opens_in_the_agents_frame_before_the_step(refunded, isolation):
    result = refunded.replay("--break", "7", *isolation, stdin="p call['function']['name'], len(messages)\nc\n")
    assert "agent.py" in result.stderr and "main()" in result.stderr
    assert "('issue_refund', 6)" in result.stderr
    assert (result.report["verdict"], result.stdout.count("\n")) == ("identical", 1)


def test_next_stops_after_the_step_and_quit_ends_the_replay(refunded):
    result = refunded.replay("--break", "4", stdin="n\np result\nq\n", status=None)
    assert "allowed within 30 days" in result.stderr
    assert result.report["verdict"] != "identical" and not result.stdout


def test_pythonbreakpoint_is_honoured(refunded):
    refunded.write(
        "mine.py",
        """
        import sys
        def hook():
            frame = sys._getframe(1)
            print(frame.f_code.co_name, frame.f_locals["order"], file=sys.stderr)
        """,
    )
    refunded.env["PYTHONBREAKPOINT"] = "mine.hook"
    assert "main A-1001" in refunded.replay("--break", "2").stderr
    refunded.env["PYTHONBREAKPOINT"] = "0"
    assert "Pdb" not in refunded.replay("--break", "2").stderr


def test_a_step_shows_what_is_new_and_the_state(refunded):
    step = refunded.show("--last", "--step", "12")
    added = [(change["change"], change["is"]["role"]) for change in step["since"]["messages"]]
    assert (step["since"]["step"], added) == (6, [("added", "assistant"), ("added", "tool")])
    assert (len(step["input"]), step["state"]) == (7, {"messages": 7})
    assert "since step 6: added message 5, added message 6" in refunded.otr("show", "--last", "--step", "12").stdout


def test_effects_come_with_what_led_to_them(refunded):
    effects = refunded.show("--last", "--effects")
    assert [effect["effect"] for effect in effects] == ["tool", "request", "file"]
    for effect in effects:
        causes = [[step["index"] for step in effect[name]] for name in ("decisions", "approvals")]
        assert (effect["model_answer"]["index"], causes) == (6, [[8], [9]])
    text = refunded.otr("show", "--last", "--effects").stdout
    assert "POST /refunds" in text and "under 500" in text and "/orders/" not in text


def test_only_statements_that_write_outside_the_process_are_effects(project):
    project.write("otr.toml", 'effects = ["notify"]')
    project.agent("""
        import sqlite3
        def notify(): pass
        db = sqlite3.connect("shop.db")
        db.execute("create table paid (amount)")
        db.execute("/* why */ insert into paid values (1)")
        db.execute("select 'update' from paid").fetchall()
        db.commit()
        sqlite3.connect(":memory:").execute("create table scratch (amount)")
        notify()
    """)
    project.record("--tool", "agent:notify")
    effects = json.loads(project.otr("show", "--last", "--effects", "--json").stdout)
    assert [effect["step"]["name"] for effect in effects] == ["CREATE paid", "INSERT paid", "notify"]


def test_why_traces_a_refund_to_the_prompt_and_the_model(refunded):
    order, amount = json.loads(refunded.otr("why", "--last", "--step", "7", "--json").stdout)
    assert order == {
        "path": "input.order_id",
        "value": "A-1001",
        "source_step": 1,
        "source_path": "input[1].parts[0].content",
    }
    assert (amount["source_step"], amount["source_path"]) == (6, "output[0].parts[0].arguments.amount")
    text = refunded.otr("why", refunded.show("--last")["trace_id"], "--step", "6").stdout
    assert "from step 3, the response of GET /orders/A-1001 (output.body.total)\n  through step 2's result" in text


def test_pdb_shows_the_arguments_of_a_tool_that_a_framework_calls(project):
    project.agent('''
        from langchain_core.tools import tool

        @tool
        def lookup_order(order: str) -> str:
            """Look an order up."""
            return "delivered"

        def main(customer):
            status = lookup_order.invoke({"order": "A-" + "1"})
            print(status)

        main("zoe")
    ''')
    project.record()
    result = project.replay("--break", "1", stdin="args\nup\np customer\ndown\nnext\np status * 2\nc\n")
    for shown in ("lookup_order()\n-> @tool", "order = 'A-1'", "'zoe'", "'delivereddelivered'"):
        assert shown in result.stderr
    assert result.report["verdict"] == "identical"
