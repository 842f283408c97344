"""After an edit, a service's run must also pass after other conversations' runs."""

import shutil

import pytest

from tests.conftest import running_provider
from tests.end_to_end.test_changed_code import commit
from tests.end_to_end.test_history import replay, serving
from tests.support.project import PRELUDE, Project

SERVICE = """
from wsgiref.simple_server import make_server

orders = {}

def order(number):
    if number not in orders:
        orders[number] = fetch(f"/orders/{number}")
    return orders[number]

def chat(text, number):
    messages = []
    messages.append(text)
    return ask(f"{messages} {order(number)}")

def app(environ, start_response):
    fields = json.loads(environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0)) or "{}")
    start_response("200 OK", [])
    if environ["PATH_INFO"] == "/chat":
        return [chat(**fields).encode()]
    orders.clear()
    return []

server = make_server("127.0.0.1", 0, app)
print(server.server_port, flush=True)
server.serve_forever()
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with running_provider() as provider:
        project = Project(tmp_path_factory.mktemp("service"), provider)
        project.write("agent.py", PRELUDE + SERVICE)
        commit(project)
        with serving(project) as send:
            send("/chat", "ann", text="A private matter", number="A-1")
            send("/chat", "bob", text="My lamp is broken", number="A-2")
            send("/refresh")
            send("/chat", "cat", text="Where is it?", number="A-1")
        project.runs()
        yield project


@pytest.fixture
def service(recorded, tmp_path):
    shutil.copytree(recorded.folder, tmp_path / "service")
    return Project(tmp_path / "service", recorded.provider)


def test_a_list_that_conversations_now_share_diverges(service):
    service.edit("agent.py", "number):\n    messages = []", "number, messages=[]):")
    report = replay(service, "bob", "diverged")
    assert "A private matter" in str(report.divergences[0].actual)
    assert "share state between conversations" in report.warnings[0]


def test_a_cache_with_too_short_a_key_diverges(service):
    service.edit("agent.py", "number not in orders", "number[0] not in orders")
    service.edit("agent.py", "orders[number]", "orders[number[0]]")
    replay(service, "bob", "diverged")


def test_a_harmless_edit_passes_although_a_request_that_is_no_run_had_cleared_a_cache(service):
    service.edit("agent.py", "messages.append(text)", "messages += [text]")
    replay(service, "cat", "identical")
