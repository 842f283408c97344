"""Each request to a service is a run, and replays alone."""

import json
import os
import shutil
import signal
import socket
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.judge import PROGRAMS

OTR_RUN = sys.executable, "-m", "otel_agent_replay", "run", "--"
FLASK = """
    import time, uuid
    from flask import Flask, Response, request
    import otel_agent_replay as otr
    app = Flask(__name__)
    POLICY = fetch("/random")["value"]

    @app.get("/health")
    def health():
        return fetch("/random")

    @app.post("/ticket")
    def ticket():
        if request.headers["Authorization"] != "Bearer " + os.environ["SERVICE_TOKEN"]:
            return "who are you?", 401
        text = request.json["text"]
        return Response(json.dumps({"answer": ask(f"{POLICY} {text} {uuid.uuid4()}")}) for _ in range(1))

    if __name__ == "__main__":
        app.run(port=int(os.environ["PORT"]))
"""


@contextmanager
def serving(project, *command, recorded=True):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    project.env["PORT"] = str(port)
    with open(project.folder.parent / f"service-{port}.log", "w+") as log:
        words = [word.format(port=port) for word in command]
        service = project.start(*(OTR_RUN if recorded else ()), *words, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 90
            while socket.socket().connect_ex(("127.0.0.1", port)):
                assert service.poll() is None and time.monotonic() < deadline, Path(log.name).read_text()
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            service.terminate()
            try:
                service.wait(60)
            finally:
                service.poll() is None and os.killpg(service.pid, signal.SIGKILL)


def post(url, text, **headers):
    """Returns once the server has hung up. A run goes on after its last byte, and a stop would cut it short."""
    request = urllib.request.Request(
        url, json.dumps({"text": text}).encode(), {"Content-Type": "application/json", **headers}
    )
    with (
        urllib.request.urlopen(request, timeout=90) as response,
        socket.socket(fileno=os.dup(response.fileno())) as line,
    ):
        answer = response.read().decode()
        line.settimeout(90)
        assert line.recv(1) == b""
        return answer


@pytest.mark.slow
def test_any_request_out_of_a_busy_day_replays_alone(project):
    shutil.copy(PROGRAMS / "agents" / "fastapi_server.py", project.folder / "agent.py")
    with serving(project, "python", "agent.py") as url, ThreadPoolExecutor(10) as pool:
        answers = list(pool.map(lambda number: post(f"{url}/ticket", f"Ticket {number}"), range(20)))
        urllib.request.urlopen(f"{url}/openapi.json").close()
        runs = project.runs()
        # The service is still up, and holds its port.
        assert project.replay("--trace-id", runs[7]["trace_id"], "--isolation", "guard").report["steps_matched"] == 4

    assert [(run["name"], run["steps"]) for run in project.runs()] == [("POST /ticket", 4)] * 20
    assert project.sql("select distinct name from spans where kind = 'server'") == [{"name": "POST"}]
    assert [report["verdict"] for report in project.replay("--where", "true").report] == ["identical"] * 20
    assert project.show()["result"]["returned"]["body"] in answers

    project.script()
    project.replay_script()
    project.edit("agent.py", '"ticket": number', '"number": number')
    assert list(project.replay(status=1).report["divergences"][0]["actual"]) == ["returned.body"]


SERVERS = {
    "flask": ("python", "agent.py"),
    "gunicorn": ("gunicorn", "agent:app", "--workers", "2", "--bind", "127.0.0.1:{port}"),
    "gunicorn, preloaded threads": (
        "gunicorn",
        "agent:app",
        "--preload",
        "-w2",
        "--threads",
        "2",
        "-b",
        "127.0.0.1:{port}",
    ),
    "uvicorn workers": ("uvicorn", "agent:app", "--interface", "wsgi", "--workers", "2", "--port", "{port}"),
}


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.slow
def test_requests_replay_under_each_server_and_health_checks_are_not_runs(project, server):
    project.agent(FLASK)
    project.env |= {"SERVICE_TOKEN": "tok-SECRET-0001", "HOME": str(project.folder.parent)}
    with serving(project, *SERVERS[server]) as url, ThreadPoolExecutor(4) as pool:
        urllib.request.urlopen(f"{url}/health").close()
        list(pool.map(lambda text: post(f"{url}/ticket", text, Authorization="Bearer tok-SECRET-0001"), "abcd"))
    del project.env["SERVICE_TOKEN"]

    runs = project.runs()

    assert [run["name"] for run in runs] == ["POST /ticket"] * 4
    for run in runs[0], runs[-1]:
        assert project.replay("--trace-id", run["trace_id"]).report["steps_matched"] == 1
    assert "SECRET" not in project.script()


def test_a_sub_agent_in_another_service_joins_its_callers_trace_and_replays_by_itself(project):
    project.agent(FLASK)
    project.write(
        "caller.py",
        """
        import os, sys, requests
        import otel_agent_replay as otr
        with otr.correlate(conversation_id="ticket 42, Zoë"):
            headers = {"Authorization": "Bearer " + os.environ["SERVICE_TOKEN"]}
            print(requests.post(sys.argv[1] + "/ticket", json={"text": "Help"}, headers=headers).json())
        """,
    )
    project.env["SERVICE_TOKEN"] = "tok-SECRET-0001"
    with serving(project, "python", "agent.py") as url:
        project.record(command=("python", "caller.py", url))

    caller, callee = project.sql("select trace_id, span_id, conversation_id from runs order by started_at")

    assert caller["trace_id"] == callee["trace_id"]
    assert caller["conversation_id"] == callee["conversation_id"] == "ticket 42, Zoë"
    assert "--span-id" in project.replay("--trace-id", caller["trace_id"], status=2).stderr
    for run in caller, callee:
        assert project.replay("--trace-id", run["trace_id"], "--span-id", run["span_id"]).report["steps_matched"] == 1
