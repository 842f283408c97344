"""Forks that run to their end although the code has changed."""

import json
import shlex
import sys
import urllib.request

import pytest

from otel_agent_replay.runner.forks.options import ForkOptions

KEEP = ForkOptions(keep_answers=True, is_stored=False)
BUG = '{"order_id": order_id, "amount": amount}'


def test_a_test_of_the_refund_fails_on_the_bug_and_passes_on_the_fix(refunded):
    refunded.script()
    refunded.write(
        "test_refund.py",
        """
        from replay_test import run

        def test_refund_is_at_most_what_was_paid():
            report = run.replay(keep_answers=True)
            [refund] = [effect for effect in report.effects if effect.name == "POST /refunds"]
            assert refund.input["body"]["amount"] <= 0.5
            assert refund.output["body"]["amount"] == 0.5 and report.kept_answers == [12]

        test_refund_is_at_most_what_was_paid()
        """,
    )
    with refunded.no_side_effects():
        assert "<= 0.5" in refunded.run(sys.executable, "test_refund.py", status=1).stderr
    refunded.edit("agent.py", BUG, BUG.replace(": amount", ": min(amount, 0.5)"))
    with refunded.no_side_effects():
        refunded.run(sys.executable, "test_refund.py")
    assert len(refunded.runs()) == 1


def test_a_tool_that_the_model_calls_with_another_amount_runs_and_its_writes_are_listed(refunded, replay):
    options = ForkOptions.parse({"6.output[0].parts[0].arguments.amount": 0.5}, {"approve": "yes"}, keep_answers=True)

    forked = replay(options)

    file, request = forked.report["effects"]
    assert (file["input"]["content"], request["input"]["body"]["amount"]) == ("refund 0.5\n", 0.5)
    assert refunded.replay().report["verdict"] == "identical"


def test_every_http_client_takes_a_stub_and_a_command_gets_todays_input(project, replay):
    project.agent("""
        import subprocess
        subprocess.run(["tee", "mail.txt"], input=b"Refunded 100", stdout=subprocess.DEVNULL)
        fetch("/orders/1")
    """)
    project.record()
    project.edit("agent.py", "100", "55")
    project.edit(
        "agent.py",
        'fetch("/orders/1")',
        """import aiohttp, asyncio, httpx, requests, socket
async def with_aiohttp(url):
    async with aiohttp.ClientSession() as session, session.get(url) as response:
        return await response.json()
url = URL + "/orders/2"
print(fetch("/orders/2"), httpx.get(url).json(), requests.get(url).json(), asyncio.run(with_aiohttp(url)))
print(requests.post(URL + "/search").status_code)""",
    )
    stubs = {"GET /orders/2": [7], "POST /search": {"status": 404, "body": None}}

    forked = replay(ForkOptions.parse(stubs=stubs, is_stored=False))

    assert forked.stdout == "[7] [7] [7] [7]\n404\n"
    assert "Refunded 55" in str(forked.report["effects"][0]) and "100" not in str(forked.report["effects"][0]["output"])


@pytest.mark.slow
def test_the_printed_flags_carry_a_fork_past_data_that_it_would_invent(project):
    project.write("apply_tax.py", "import sys\nprint(int(sys.argv[1]) * 2)")
    project.agent("""
        import sqlite3, subprocess, sys
        amount = 100
        taxed = subprocess.check_output([sys.executable, "apply_tax.py", str(amount)], text=True)
        db = sqlite3.connect("shop.db")
        db.execute("create table paid (amount)")
        db.execute("insert into paid values (?)", [amount])
        print(int(taxed), db.execute("select sum(amount) + 1 from paid").fetchall())
    """)
    project.record()
    project.edit("agent.py", "100", "55")
    flags = ["--trace-id", project.runs()[0]["trace_id"], "--keep-answers", "--json"]

    for recorded, todays in (("200", "110"), ("101", "56")):
        report = json.loads(project.otr("replay", *flags).stdout)
        assert report["verdict"] == "stopped"
        flags += shlex.split(report["next_flag"].replace(recorded, todays))

    assert json.loads(project.otr("replay", *flags).stdout)["stdout"] == "110 [(56,)]\n"


def test_an_orm_reads_back_the_answer_that_a_fork_has_saved(project, replay):
    project.agent("""
        from sqlalchemy import create_engine, orm

        class Base(orm.DeclarativeBase): ...

        class Answer(Base):
            __tablename__ = "answers"
            id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
            text: orm.Mapped[str]
            size: orm.Mapped[int | None]

        answer = Answer(text=ask("Hello"))
        Base.metadata.create_all(engine := create_engine("sqlite:///shop.db"))
        with orm.Session(engine) as session:
            session.add(answer)
            session.commit()
            answer.size = len(answer.text)
            session.commit()
            print(answer.id, answer.text, answer.size)
    """)
    project.record()

    forked = replay(ForkOptions.parse({"1.output": "Bye."}))

    assert (forked.report["verdict"], forked.stdout) == ("forked", "1 Bye. 4\n")
    assert project.replay().stdout == forked.stdout


def test_the_command_that_compares_a_fork_finds_its_store(project):
    project.agent('print(ask("Hello"))')
    project.otr("run", "--store", "my runs", "--", sys.executable, "agent.py")

    fork = project.otr("replay", "--last", "--store", "my runs", "--set", '1.output="Bye."')

    command = shlex.split(fork.stderr.partition("Compare: otr ")[2].splitlines()[0])
    assert "Bye." in project.otr(*command, status=None).stdout


NONCES = """
    import secrets, time
    started = time.perf_counter()
    order = fetch("/orders/1?visit=" + secrets.token_hex(8))
    print("looked up")
    ask(f"Order {order['order_id']}, found in {time.perf_counter() - started:.6f} s.")
    print(ask("Sum up."))
"""


def test_a_fork_carries_on_past_a_nonce_and_a_duration(project, replay):
    project.agent(NONCES)
    project.record()

    forked = replay(ForkOptions.parse({"3.output": "Done."}))

    assert (forked.report["verdict"], forked.stdout) == ("forked", "looked up\nDone.\n")
    assert {"step": 1, "path": "query.visit"} in forked.report["volatile"]
    assert len(project.runs()) == 2


@pytest.mark.slow
def test_a_real_change_beside_a_nonce_stops_a_fork_and_the_debugger_is_reached(project, replay):
    project.agent(NONCES)
    project.record()

    debugged = project.replay("--break", "3", stdin="p order['order_id']\nc\n")
    assert (debugged.report["verdict"], debugged.stderr.count("stopped before step 3")) == ("consistent", 1)
    project.edit("agent.py", "Order {", "Other {")
    assert replay(KEEP).report["verdict"] == "forked"
    project.edit("agent.py", "/orders/1", "/orders/2")
    assert replay(KEEP).report["verdict"] == "stopped"


@pytest.mark.slow
def test_a_request_of_a_service_is_forked_and_its_response_can_be_asserted_on(project, replay):
    project.agent("""
        import wsgiref.simple_server
        import flask
        import otel_agent_replay as otr
        app = flask.Flask(__name__)

        @otr.tool
        def refund():
            return fetch("/refunds", {"amount": 100})

        @app.get("/")
        def handle():
            receipt = refund()
            return {"amount": receipt["amount"], "answer": ask(json.dumps(receipt))}

        server = wsgiref.simple_server.make_server("127.0.0.1", 0, app)
        print(server.server_port, flush=True)
        server.handle_request()
    """)
    with project.start(sys.executable, "-m", "otel_agent_replay", "run", "--", "python", "agent.py") as service:
        urllib.request.urlopen(f"http://127.0.0.1:{int(service.stdout.readline())}/").close()
        service.communicate()
    project.edit("agent.py", "100", "55")

    fixed = replay(KEEP).report
    project.edit("agent.py", "receipt = refund()", "receipt = 1 / 0")
    broken = replay(KEEP).report

    assert (fixed["inconclusive"], fixed["result"]["body"]["amount"]) == ("", 55)
    assert [effect["input"]["body"] for effect in fixed["effects"]] == [{"amount": 55}]
    assert "status 500" in broken["inconclusive"]


def test_a_fork_in_a_checkout_is_exact_and_lists_no_work_of_its_recorder(project):
    project.env["SHOP_TOKEN"] = "tok-81b2c9d04e7f"
    project.agent("""
        os.urandom(4)
        headers = {"Authorization": "Bearer " + os.environ["SHOP_TOKEN"]}
        urllib.request.urlopen(urllib.request.Request(URL + "/random", headers=headers)).read()
        print(ask("Hello"))
    """)
    project.run("sh", "-c", "git init --quiet && git add agent.py")
    project.record()
    project.edit("agent.py", "Hello", "Goodbye")

    fork = project.fork("--keep-answers")

    assert "git" not in fork.stderr
    assert [step["fidelity"] for step in project.show("--trace-id", fork.report["fork_trace_id"])["steps"]] == [
        step["fidelity"] for step in project.show("--trace-id", fork.report["trace_id"])["steps"]
    ]
