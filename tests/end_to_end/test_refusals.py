"""After an edit, a service must still refuse a wrong API key, although the recorded request had the right one."""

import json
import sys
import urllib.request

import pytest

from otel_agent_replay.redact import placeholders
from tests.end_to_end.test_changed_code import commit

SERVICE = """
    from wsgiref.simple_server import make_server
    import otel_agent_replay as otr

    KEY = os.environ["API_KEY"]

    @otr.tool
    def answer():
        return ask("Hel" + "lo")

    def app(environ, start_response):
        if environ["HTTP_X_API_KEY"] != KEY:
            start_response("401 Unauthorized", [])
            return []
        start_response("200 OK", [])
        return [answer().encode()]

    server = make_server("127.0.0.1", 0, app)
    print(server.server_port, flush=True)
    server.handle_request()
"""


KEY, OTHER_TOKEN = "Zk2Vw9Lm4Xc8Rt1Yb6Nd3Hs5Jf0Gp", "b6Nd3Hs5Jf0GpZk2Vw9Lm4Xc8Rt1Y"
REFUSAL = 'start_response("401 Unauthorized", [])\n        return []'


def record(project, headers, body=None):
    project.env["API_KEY"] = KEY
    with project.start(sys.executable, "-m", "otel_agent_replay", "run", "--", "python", "agent.py") as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/"
        urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()
        server.communicate()


def test_an_ignored_failure_diverges_and_an_unchecked_token_does_not(project):
    project.agent(SERVICE)
    commit(project)
    record(project, {"X-Api-Key": KEY, "X-Auth-Token": OTHER_TOKEN})

    project.edit("agent.py", '"Hel" + "lo"', '"Hello"')
    assert project.replay().report["verdict"] == "identical"

    project.edit("agent.py", REFUSAL, "pass")
    (divergence,) = project.replay(status=1).report["divergences"]
    assert "with a wrong x-api-key header, the request now reaches answer" in divergence["reason"]


def test_an_ignored_failure_never_passes_without_the_recorded_code(project, replay):
    project.agent(SERVICE)
    record(project, {"X-Api-Key": KEY})

    project.edit("agent.py", '"Hel" + "lo"', '"Hello"')
    assert replay().report["verdict"] == "identical"

    project.edit("agent.py", REFUSAL, "pass")
    assert "with a wrong x-api-key header" in replay(status=3).report["divergences"][0]["reason"]


@pytest.mark.parametrize("key", ['os.environ["API_KEY"]', f'"{OTHER_TOKEN}"'], ids=["variable", "literal"])
def test_an_ignored_wrong_key_in_the_body_diverges(project, replay, key):
    presented = 'json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))["api_key"]'
    project.agent(SERVICE.replace('environ["HTTP_X_API_KEY"]', presented).replace('os.environ["API_KEY"]', key))
    commit(project)
    body = json.dumps({"api_key": KEY if "API_KEY" in key else OTHER_TOKEN}).encode()
    record(project, {"Content-Type": "application/json"}, body)
    assert replay().report["verdict"] == "identical"

    project.edit("agent.py", REFUSAL, "pass")
    assert "with a wrong key in its body" in replay(status=1).report["divergences"][0]["reason"]


@pytest.mark.parametrize("token", ["ab" * 16, "123e4567-e89b-42d3-a456-426614174000", "Zk2Vw9Lm4Xc8Rt1Yb6Nd3Hs5"])
def test_an_altered_stand_in_keeps_its_form(token):
    stand_in = placeholders.make_stand_in(token)
    ((_, altered),) = placeholders.alterations(stand_in)

    assert sum(old != new for old, new in zip(stand_in, altered, strict=True)) == 1
    assert placeholders.has_stand_in(altered)
