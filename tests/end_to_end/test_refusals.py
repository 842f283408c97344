"""After an edit, a service must still refuse a wrong API key, although the recorded request had the right one."""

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


def test_an_ignored_failure_diverges_and_an_unchecked_token_does_not(project):
    project.env["API_KEY"] = "Zk2Vw9Lm4Xc8Rt1Yb6Nd3Hs5Jf0Gp"
    project.agent(SERVICE)
    commit(project)
    with project.start(sys.executable, "-m", "otel_agent_replay", "run", "--", "python", "agent.py") as server:
        headers = {"X-Api-Key": project.env["API_KEY"], "X-Auth-Token": "b6Nd3Hs5Jf0GpZk2Vw9Lm4Xc8Rt1Y"}
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/"
        urllib.request.urlopen(urllib.request.Request(url, headers=headers)).read()
        server.communicate()

    project.edit("agent.py", '"Hel" + "lo"', '"Hello"')
    assert project.replay().report["verdict"] == "identical"

    project.edit("agent.py", 'start_response("401 Unauthorized", [])\n        return []', "pass")
    (divergence,) = project.replay(status=1).report["divergences"]
    assert "with a wrong x-api-key header, the request now reaches answer" in divergence["reason"]


@pytest.mark.parametrize("token", ["ab" * 16, "123e4567-e89b-42d3-a456-426614174000", "Zk2Vw9Lm4Xc8Rt1Yb6Nd3Hs5"])
def test_an_altered_stand_in_keeps_its_form(token):
    stand_in = placeholders.make_stand_in(token)
    altered = placeholders.altered(stand_in)

    assert sum(old != new for old, new in zip(stand_in, altered, strict=True)) == 1
    assert placeholders.has_stand_in(altered)
