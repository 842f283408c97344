"""A service records to a receiver, and a laptop has only the URL of `otr ui`, a read token and a clone."""

import json
import socketserver
import sys
import threading
import urllib.request
from contextlib import chdir, contextmanager

import pytest
from click.testing import CliRunner

from otel_agent_replay.cli import main
from otel_agent_replay.governance.tokens import TokenRegistry
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.service import queries, remote_client
from otel_agent_replay.web.server import serving
from tests.conftest import running_provider
from tests.support import certificates
from tests.support.contexts import context_for
from tests.support.forward_proxy import forward_proxy
from tests.support.project import Project
from tests.support.repositories import commit, git
from tests.support.server import otr_serve

SERVICE = """
from wsgiref.simple_server import make_server
import otel_agent_replay as otr
import prompts

said = []

@otr.tool
def lookup(text):
    return {"status": "shipped"}

def app(environ, start_response):
    with otr.correlate(conversation_id="chat"):
        said.append(environ["QUERY_STRING"])
        answer = ask(f"{prompts.TONE} {said}")
        status = lookup(said[-1])["status"]
    start_response("200 OK", [])
    return [f"{answer} {status}".encode()]

server = make_server("127.0.0.1", 0, app)
print(server.server_port, flush=True)
server.serve_forever()
"""
FIRST, SECOND = "a" * 32, "b" * 32


def record_two_turns(service, endpoint):
    command = sys.executable, "-m", "otel_agent_replay", "run", "--endpoint", endpoint, "--", "python", "agent.py"
    with service.start(*command) as process:
        url = f"http://127.0.0.1:{int(process.stdout.readline())}"
        for trace_id in (FIRST, SECOND, "c" * 32):  # Once the third has an answer, the second has ended.
            headers = {"traceparent": f"00-{trace_id}-{'1' * 16}-01", "X-Request-Id": f"req-{trace_id[0]}-7731"}
            urllib.request.urlopen(urllib.request.Request(f"{url}/?{trace_id[0]}", headers=headers)).read()
        process.terminate()
        process.communicate()


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    """A clone whose code has moved on since the recording. It has the server's `url`, `team_store` and `tokens`."""
    folder = tmp_path_factory.mktemp("team")
    tls, store = certificates.issue(folder / "tls"), folder / "store"
    tokens = {role: TokenRegistry(store).create(role, role) for role in ("read", "write")}
    with running_provider() as provider:
        service, laptop = Project(folder / "service", provider), Project(folder / "laptop", provider)
        service.agent(SERVICE)
        service.write("src/prompts.py", "TONE = 'Be brief.'")
        commit(service)
        service.env |= {"OTR_TOKEN": tokens["write"], "PYTHONPATH": str(service.folder / "src")}
        with otr_serve(store) as receiver:
            record_two_turns(service, receiver.http)
        git(service, "clone", ".", laptop.folder)
        laptop.edit("src/prompts.py", "brief", "kind")
        commit(laptop)
        with serving(context_for(store), port=0, tls_cert=tls.certificate, tls_key=tls.key) as url:
            laptop.url, laptop.team_store, laptop.tokens = url, store, tokens
            laptop.env |= {"OTR_STORE": url, "OTR_TOKEN": tokens["read"], "OTR_TLS_CA": str(tls.authority)}
            laptop.env["PYTHONPATH"] = str(laptop.folder / "src")  # As `pip install -e` adds it.
            yield laptop


@pytest.fixture
def otr(laptop, monkeypatch):
    """Runs a command in this process, as on the laptop, and returns its output."""
    for name in ("OTR_STORE", "OTR_TOKEN", "OTR_TLS_CA"):
        monkeypatch.setenv(name, laptop.env[name])

    def run(*words, status=0):
        result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    with chdir(laptop.folder):
        yield run


def test_a_run_is_found_by_its_request_id_and_replayed_at_its_commit(laptop, otr):
    [run] = json.loads(otr("ls", "--search", "req-b-7731", "--json"))
    flags = "--trace-id", run["trace_id"], "--at-commit"

    assert "Allow it with --yes" in laptop.replay(*flags, status=2).stderr
    report = laptop.replay(*flags, "--yes").report

    assert (report["trace_id"], report["verdict"]) == (SECOND, "identical")
    assert [earlier["trace_id"] for earlier in report["history"]] == [FIRST]
    uses = otr("sql", f"select distinct who, action from audit where '{SECOND}' in trace_ids", "--format", "csv")
    assert "read,replay" in uses


def test_a_fork_is_kept_locally_and_compared_with_its_parent(laptop, otr):
    flags = "--yes", "--at-commit", "--set", '2.output.status="lost"'
    fork = laptop.fork(*flags, run=("--trace-id", FIRST)).report["fork_trace_id"]

    assert "lost" in otr("diff", FIRST[:12], fork[:12], status=1)
    assert fork in otr("ls", "--store", ".otr") and fork not in otr("ls")


@pytest.mark.parametrize(
    "command",
    [
        ("ls",),
        ("show", "--trace-id", "bb", "--json"),
        ("why", "bb", "--step", "1"),
        ("export", "--trace-id", "bb"),
        ("sql", "from spans order by trace_id, span_id", "--format", "json"),
        ("sql", "select 1 a, 2 b, sum(2::hugeint ** 70)::hugeint, '[1]'::json, true, 1.5, [now() > '2000-01-01']"),
        ("sql", "explain select 1"),
    ],
    ids=" ".join,
)
def test_a_command_prints_what_it_prints_on_the_server(laptop, otr, command):
    assert otr(*command) == otr(*command, "--store", laptop.team_store)


def test_scripts_carry_their_history_and_need_consent(otr, tmp_path):
    otr("script", "--where", f"trace_id = '{SECOND}'", "-o", tmp_path)

    [script] = tmp_path.glob("*.py")
    assert "received=True" in script.read_text(encoding="utf-8")
    assert FIRST in next(tmp_path.glob("*.files/earlier-1.json")).read_text(encoding="utf-8")


def test_a_run_of_the_servers_own_counts_as_received_and_is_followed(project):
    project.agent("print(ask('hello'))")
    with serving(context_for(project.store), port=0) as url:
        poll = queries.follow_steps(context_for(url))
        project.record()
        project.runs()  # It ingests the spool, as the server would within a second.

        assert [step["kind"] for step in poll()] == ["model"] and not poll()
        assert "was received" in project.replay("--store", url, status=2).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (("erase", "--trace-id", FIRST, "--yes"), "cannot write"),
        (("token", "create", "ann", "--role", "admin"), "cannot write"),
        (("run", "--", "true"), "cannot write"),
        (("sql", "copy (select 1) to 'copy.csv'"), "Give a query"),
        (("sql", f"from read_text('{__file__}')"), "Cannot access file"),
        (("sql", "from range(100001)"), "more than 100,000 rows"),
    ],
)
def test_the_server_only_reads_within_its_limits(otr, command, message):
    assert message in otr(*command, status=2)


def test_a_query_leaves_nothing_for_the_next(otr):
    assert "7" in otr("sql", "create or replace view runs as select 7; from runs")
    assert SECOND in otr("ls")


def test_a_wrong_token_or_certificate_is_explained(laptop, otr, monkeypatch):
    for token, message in (("", "needs a token"), ("otr_0", "not know the token"), (laptop.tokens["write"], "`read`")):
        monkeypatch.setenv("OTR_TOKEN", token)
        assert message in otr("ls", status=2)
    monkeypatch.delenv("OTR_TLS_CA")
    assert "is not trusted" in otr("ls", status=2)


def test_a_token_is_never_sent_in_the_clear(laptop, otr, monkeypatch):
    with pytest.raises(OtrError, match="plain HTTP"):
        remote_client.RemoteClient("http://traces.invalid")  # Making a client connects to nothing.
    with forward_proxy({}) as proxy, answering(b"HTTP/1.1 404 Not Found\r\n\r\n") as (url, requests):
        monkeypatch.setenv("http_proxy", f"http://{proxy.address}")
        monkeypatch.setenv("no_proxy", "none.invalid")
        otr("ls", "--store", url, status=2)
    assert requests and not proxy.log


@contextmanager
def answering(response):
    """Yields the URL of a server that sends these bytes and hangs up, and the bodies of its requests.

    `response` may be a function of the request's body.
    """
    requests = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            head = list(iter(self.rfile.readline, b"\r\n"))
            [length] = (line.split()[1] for line in head if line.startswith(b"Content-Length"))
            requests.append(self.rfile.read(int(length)))
            answer = response(requests[-1]) if callable(response) else response
            self.wfile.write(answer.replace(b":PORT/", b":%d/" % server.server_address[1]))

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", requests
        server.shutdown()


OURS = f"HTTP/1.1 200 OK\r\nOtr-Version: {remote_client.VERSION}\r\n"


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ("HTTP/1.1 307 Moved\r\nLocation: http://127.0.0.1:PORT/other\r\n\r\n", "a redirect to"),
        ("HTTP/1.1 404 Not Found\r\n\r\n", "an older version"),
        ("HTTP/1.1 400 Bad Request\r\nOtr-Version: 99.0\r\n\r\n", "runs otr 99.0"),
        ("", "was cut"),
        (f"{OURS}Content-Length: 900\r\nOtr-Length: 900\r\n\r\nARROW1", "was cut"),
        (f"{OURS}Otr-Length: 900\r\n\r\nARROW1", "was cut"),
        (f"{OURS}Otr-Length: 6\r\n\r\nARROW1", "is damaged"),
    ],
)
def test_an_answer_that_is_not_whole_or_not_ours_is_explained(otr, response, message):
    with answering(response.encode()) as (url, requests):
        assert message in otr("ls", "--store", url, status=2)
    assert len(requests) == 1


@pytest.mark.parametrize("cut_at", [b"SELECT reading, cluster", FIRST.encode()], ids=["run", "history"])
def test_an_export_fails_if_one_of_its_reads_is_cut(laptop, otr, cut_at):
    def relay(body):
        if cut_at in body and sum(cut_at in earlier for earlier in requests) == 1:
            return b""
        request = json.loads(body)
        content = remote_client.RemoteClient(laptop.url).request(request.pop("operation"), **request)
        return f"{OURS}Otr-Length: {len(content)}\r\n\r\n".encode() + content

    with answering(relay) as (url, requests):
        assert "was cut" in otr("export", "--trace-id", SECOND, "--store", url, status=2)
