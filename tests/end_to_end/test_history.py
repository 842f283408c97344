"""A run replays although earlier requests had warmed its process's caches, or had left its conversation in memory."""

import json
import os
import pty
import re
import shutil
import sqlite3
import sys
import time
import urllib.request
from contextlib import chdir, contextmanager
from unittest import mock

import pytest

from otel_agent_replay.cli import reports
from otel_agent_replay.service import replays, scripts, transfer
from otel_agent_replay.service.selection import RunId
from tests.conftest import running_provider
from tests.support.contexts import context_for
from tests.support.project import PRELUDE, Project
from tests.support.server import otr_serve

SERVICE = """
import functools, secrets, sqlite3, time
from urllib.parse import parse_qsl

sessions, visitors, rates = {}, [], {}

def query(sql, *parameters):
    with sqlite3.connect("shop.db") as connection:
        return connection.execute(sql, parameters).fetchone()

@functools.cache
def customer(number):
    return query("select name from customers where id = ?", number)[0]

@functools.cache
def setting(name):
    return query("select value from settings where name = ?", name)[0]

def chat(session, who, text):
    sessions[session].append(text)
    return ask(f"Be brief. {setting('tone')} {setting('motto')} {customer(int(who))} said {sessions[session]}")

def rate():
    if time.monotonic() > rates.get("expiry", 0):
        rates.update(value=query("select value from settings where name = 'rate'")[0], expiry=time.monotonic() + 1)
    return rates["value"]

def handle(path, fields):
    if path == "/profile":
        return customer(int(fields["who"]))
    if path == "/ticket":
        return query("select name from customers where id = ? or 1", int(fields["number"]))[0]
    if path == "/sessions":
        sessions[session := secrets.token_urlsafe(12)] = []
        return json.dumps({"id": session})
    if path == "/visit":
        visitors.append(1)
        return ask("You are visitor " + "I" * len(visitors))
    if path == "/rate":
        return ask(f"The rate is {rate()}")
    if path == "/welcome":
        return ask(f"Welcome {customer(int(fields['guest']))}")
    if path == "/admit":
        return ask(f"Known: {bool(customer(int(fields.get('who') or fields['guest'])))}")
    if path == "/greet":
        return ask(f"Greet {customer(int(fields['who']))}")
    return chat(fields["session"], fields["who"], fields["text"])

def app(environ, start_response):
    body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    answer = handle(environ["PATH_INFO"], dict(parse_qsl(environ["QUERY_STRING"])) | json.loads(body or "{}"))
    start_response("200 OK", [])
    return [answer.encode()]

if __name__ == "__main__":
    from wsgiref.simple_server import make_server
    server = make_server("127.0.0.1", 0, app)
    print(server.server_port, flush=True)
    server.serve_forever()
"""
NAMES = {number: f"Customer{number}" for number in range(7001, 7200)}


def set_up(project, settings=""):
    project.write("agent.py", PRELUDE + SERVICE)
    project.write("otr.toml", settings)
    project.write(".gitignore", "*.db\n__pycache__\n")
    with sqlite3.connect(project.folder / "shop.db") as database:
        database.executescript("create table customers(id, name); create table settings(name, value)")
        database.executemany("insert into customers values (?, ?)", NAMES.items())
        database.execute("insert into settings values ('tone', 'Smile.'), ('motto', 'Onward!'), ('rate', 'low')")
    for words in ("init", "add .", "-c user.name=Dev -c user.email=dev@example.com commit -m Release"):
        project.run("git", *words.split())


@contextmanager
def serving(project, *flags):
    """Yields a function that sends a request, under a trace id that ends in `trace` if that is given."""
    with project.start(sys.executable, "-m", "otel_agent_replay", "run", *flags, "--", "python", "agent.py") as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}"

        def send(path, trace=None, **body):
            headers = {"traceparent": f"00-{trace_id(trace)}-{'1' * 16}-01"} if trace else {}
            request = urllib.request.Request(url + path, json.dumps(body).encode() if body else None, headers)
            with urllib.request.urlopen(request) as response:
                return response.read().decode()

        try:
            yield send
            send("/ticket?number=0")  # The last run has then ended.
        finally:
            server.terminate()
            server.communicate()


def trace_id(name):
    """A name that ends in `!` is in any sample, and any other in none."""
    return name.encode().hex().ljust(19, "a")[:19] + ("0" if name.endswith("!") else "f") * 13


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with running_provider() as provider:
        project = Project(tmp_path_factory.mktemp("service"), provider)
        set_up(project)
        with serving(project) as send:
            send("/profile?who=7001")
            send("/visit", "visit 1")
            for number in range(7100, 7199):
                send(f"/ticket?number={number}")
            send("/greet?who=7001", "viewed")
            send("/greet?who=7002", "cold")
            send("/greet?who=7002", "warm")
            send("/admit", "admitted", who=7002, order=7001)
            send("/admit", "unnamed", guest=7002, order=7001)
            send("/welcome", "quoted", guest=7002, order=7001)
            ours, theirs = (json.loads(send("/sessions", new=1))["id"] for _ in range(2))
            send("/chat", "turn 1", session=ours, who=7003, text="My lamp is broken")
            send("/chat", "theirs", session=theirs, who=7004, text="A private matter")
            send("/chat", "turn 2", session=ours, who=7003, text="Zoë wants her money")
            send("/chat", "turn 3", session=ours, who=7003, text="Thank you")
            for number in "23":
                send("/visit", f"visit {number}")
            send("/rate", "rate 1", session="rates")
            with sqlite3.connect(project.folder / "shop.db") as database:
                database.execute("update settings set value = 'high' where name = 'rate'")
            time.sleep(1.1)
            send("/rate", "rate 2", session="rates")
        project.runs()
        yield project


@pytest.fixture
def service(recorded, tmp_path):
    shutil.copytree(recorded.folder, tmp_path / "service", ignore=shutil.ignore_patterns("shop.db"))
    return Project(tmp_path / "service", recorded.provider)


def replay(project, name, verdict, **options):
    with project.no_side_effects(), chdir(project.folder), mock.patch.dict("os.environ", project.env, clear=True):
        context = context_for(project.store)
        replayer = replays.Replayer(context, replays.ReplayOptions(**options))
        report = replayer.replay(replays.load_run(context, RunId(trace_id(name))))
    assert report.verdict == verdict, reports.describe(report)
    return report


def used(report, kind):
    return [entry["trace_id"] for entry in report.history if entry["kind"] == kind]


def test_a_warm_cache_is_answered_from_the_run_that_filled_it(service):
    report = replay(service, "warm", "identical")
    assert (set(used(report, "read")), used(report, "run")) == ({trace_id("cold")}, [])


def test_of_page_views_only_the_reads_that_a_run_may_need_are_stored(service):
    assert used(replay(service, "viewed", "identical"), "read")
    stored = service.otr("sql", "from spans", "--format", "json").stdout
    assert not [number for number in range(7100, 7199) if f"[{number}]" in stored]
    assert len(service.runs()) == 15


def test_a_conversation_is_replayed_first_from_the_request_that_opened_it(service):
    report = replay(service, "turn 3", "identical")
    assert [entry["name"] for entry in report.history if entry["kind"] == "run"] == [
        "POST /sessions",
        *["POST /chat"] * 2,
    ]
    assert used(report, "run")[1:] == [trace_id("turn 1"), trace_id("turn 2")]
    replay(service, "turn 3", "diverged", history="none")


def test_after_an_edit_the_divergence_is_the_chosen_runs_own(service):
    service.edit("agent.py", "Be brief.", "Be formal.")
    (divergence,) = replay(service, "turn 3", "diverged").divergences
    ((expected, actual),) = zip(divergence.expected.values(), divergence.actual.values(), strict=True)
    assert actual == expected.replace("brief", "formal")


def test_more_runs_are_replayed_if_the_conversation_is_not_enough(service):
    assert trace_id("visit 1") in used(replay(service, "visit 3", "identical"), "run")
    service.edit("agent.py", "visitors.append(1)", "visitors.extend([1])")
    assert trace_id("rate 1") not in used(replay(service, "visit 3", "identical", history="all"), "run")


def test_what_had_expired_between_two_runs_expires_in_the_replay(service):
    assert used(replay(service, "rate 2", "identical"), "run") == [trace_id("rate 1")]


def test_after_an_edit_an_earlier_read_proves_less(service):
    service.edit("agent.py", "def rate():", "def unused(): ...\ndef rate():")
    replay(service, "warm", "consistent")


@pytest.mark.parametrize(("erased", "run"), [("cold", "warm"), ("turn 2", "turn 3"), ("visit 2", "visit 3")])
def test_a_run_whose_history_was_erased_is_incomplete(service, erased, run):
    service.otr("erase", "--trace-id", trace_id(erased), "--yes")
    assert "erased" in replay(service, run, "incomplete").divergences[0].reason


def test_a_page_views_read_is_erased_with_the_last_run_that_needs_it(service):
    service.otr("erase", "--where", "true", "--yes")
    assert service.sql("select count(*) as spans from spans") == [{"spans": 0}]


def test_a_script_and_an_export_carry_the_history_and_no_other_conversation(service):
    script = service.script("--trace-id", trace_id("turn 3"))
    service.otr("export", "--trace-id", trace_id("turn 3"), "-o", "turn.json")
    service.otr("export", "--trace-id", trace_id("warm"), "-o", "warm.json")
    assert "private matter" not in script + (service.folder / "turn.json").read_text()
    shutil.rmtree(service.store)
    assert service.replay_script().report["verdict"] == "identical"
    service.otr("import", "turn.json", "warm.json")
    assert len(service.runs()) == 4
    replay(service, "turn 3", "identical", yes=True)
    replay(service, "warm", "identical", yes=True)


@pytest.mark.parametrize(
    ("run", "choice", "customers", "verdict"),
    [
        ("visit 1", "auto", [], None),
        ("admitted", "auto", ["7002"], "identical"),
        ("quoted", "auto", ["7002"], "identical"),
        ("unnamed", "auto", [], "incomplete"),
        ("unnamed", "all", ["7001", "7002"], None),
    ],
)
def test_only_the_rows_that_a_run_asked_for_or_quotes_leave_the_store(service, run, choice, customers, verdict):
    context, run_id = context_for(service.store), RunId(trace_id(run))
    export = transfer.export_run(context, run_id, "json", earlier=choice)[0].decode()
    script = scripts.generate(context, run_id, earlier=choice)
    for text in (export, script.text + b"".join(script.attachments.values()).decode()):
        assert sorted(set(re.findall(r"Customer(\d+)", text))) == customers
    if verdict:
        shutil.rmtree(service.store)
        service.write("run.json", export)
        service.otr("import", "run.json")
        report = replay(service, run, verdict, yes=True)
        assert all("--history all" in gap.reason for gap in report.divergences)


def test_in_its_store_a_run_also_has_the_reads_that_an_export_leaves_out(service):
    replay(service, "unnamed", "identical")


def test_a_fork_and_its_replay_have_the_history(service):
    fork = service.fork(
        "--live-from", "1", "--base-url", f"{service.provider.url}/v1", run=("--trace-id", trace_id("turn 3"))
    ).report
    assert (fork["verdict"], fork["live_calls"]) == ("forked", 1)
    assert service.replay("--trace-id", fork["fork_trace_id"]).report["verdict"] == "identical"


@pytest.mark.parametrize(("setting", "verdict"), [("", "identical"), ("history = false", "incomplete")])
def test_runs_outside_the_sample_are_stored_only_as_the_history_of_one_inside(project, setting, verdict):
    set_up(project, f"sample_rate = 0.1\n{setting}")
    with serving(project) as send:
        ours, theirs = (json.loads(send("/sessions", new=1))["id"] for _ in range(2))
        send("/greet?who=7002", "cold")
        send("/chat", "turn 1", session=ours, who=7003, text="My lamp is broken")
        send("/chat", "theirs", session=theirs, who=7004, text="A private matter")
        send("/greet?who=7002", "warm!")
        send("/chat", "turn 2!", session=ours, who=7003, text="Thank you")
    assert len(project.runs()) == 2
    assert "private matter" not in project.otr("sql", "from spans", "--format", "json").stdout
    replay(project, "warm!", verdict)
    replay(project, "turn 2!", verdict)


@pytest.mark.slow
def test_history_passes_through_a_receiver(project, tmp_path):
    set_up(project)
    spool = "--store", tmp_path / "spool"
    with otr_serve(project.store) as receiver, serving(project, *spool, "--endpoint", receiver.http) as send:
        send("/profile?who=7003")
        session = json.loads(send("/sessions", new=1))["id"]
        send("/chat", "turn 1", session=session, who=7003, text="My lamp is broken")
        send("/chat", "turn 2", session=session, who=7003, text="Thank you")
    assert len(used(replay(project, "turn 2", "identical", yes=True), "run")) == 2


def test_an_earlier_write_never_stands_in_for_a_new_one(project):
    project.agent("""
        import otel_agent_replay as otr, sqlite3
        connection = sqlite3.connect("shop.db")
        connection.execute("create table notes(text)")

        @otr.agent
        def handle(is_first):
            connection.execute("insert into notes values ('hello')")
            if is_first:
                connection.commit()
            if is_first:
                fetch("/refunds", {"order": "A-1001", "cents": 1})
            return ask("Hello")

        handle(True)
        handle(False)
    """)
    project.record()
    project.edit("agent.py", "if is_first:\n        fetch", "if True:\n        fetch")
    assert "refunds" in project.replay(status=1).stderr
    project.edit("agent.py", "if is_first:\n        connection", "if True:\n        connection")
    assert "COMMIT" in project.replay(status=1).stderr


def test_what_an_earlier_runs_tool_left_in_memory_is_there(project):
    project.agent("""
        import asyncio, otel_agent_replay as otr
        cart, messages = [], []

        @otr.tool
        def add(item):
            cart.append(item)
            return f"added {item}"

        @otr.agent
        async def handle(item):
            messages.append(add(item) if item else "nothing")
            print(ask(f"The cart holds {cart} after {messages}"))

        for item in ("a lamp", "a rug", ""):
            asyncio.run(handle(item))
    """)
    *_, answer = project.record().stdout.splitlines(keepends=True)
    project.edit("agent.py", "added {item}", "put {item} in")
    assert project.replay().stdout == answer


def test_a_read_whose_key_no_run_has_seen_is_looked_up_in_the_store(project):
    project.agent("""
        import functools, sqlite3, zlib, otel_agent_replay as otr

        @functools.cache
        def discount(key):
            return sqlite3.connect(":memory:").execute("select ? % 97", [key]).fetchone()[0]

        @otr.agent
        def handle(name):
            print(discount(zlib.crc32(name.encode())))

        for number in (*range(40), 3):
            handle(f"customer {number}")
    """)
    project.record()
    assert [entry["kind"] for entry in project.replay().report["history"]] == ["read"]


def test_a_forked_workers_run_has_the_variables_that_its_parent_read(project):
    project.agent("""
        import otel_agent_replay as otr
        REGION = os.environ["REGION"]

        @otr.agent
        def handle(number):
            return ask(f"{REGION} {number}")

        if not os.fork():
            handle(1), handle(2)
            os._exit(0)
        os.wait()
    """)
    project.record(env=project.env | {"REGION": "north"})
    assert project.replay().report["verdict"] == "identical"


def test_a_long_history_shows_progress_at_a_terminal(project):
    project.agent("""
        import otel_agent_replay as otr

        @otr.agent
        def double(number):
            return 2 * number

        for number in range(201):
            double(number)
    """)
    project.record()

    def shown(*options):
        screen, terminal = pty.openpty()
        with open(screen, "rb", buffering=0) as output:
            project.otr("replay", "--last", *options, stderr=terminal)
            os.write(terminal, b"end")
            os.close(terminal)
            text = b""
            while not text.endswith(b"end"):
                text += output.read(4096)
        return re.findall(r"otr: (\w+) earlier runs: (0|200) of 200\r\n", text.decode())

    assert shown("--history", "all") == [("loading", "0"), ("loading", "200"), ("replaying", "0"), ("replaying", "200")]
    assert shown() == []


def test_an_argument_named_path_need_not_be_a_string(project):
    project.agent("""
        from pathlib import Path
        import otel_agent_replay as otr

        @otr.agent
        def summarize(path):
            return ask(f"Summarize {path}")

        summarize(Path("notes.txt"))
    """)
    assert "warning" not in project.record().stderr
