"""After an edit, a service's run must also pass after other conversations' runs."""

import shutil

import pytest

from tests.conftest import running_provider
from tests.end_to_end.test_changed_code import commit
from tests.end_to_end.test_history import replay, serving
from tests.support.project import PRELUDE, Project

SERVICE = """
from wsgiref.simple_server import make_server

orders, STYLE = {}, {"tone": "dry"}

def order(number):
    if number not in orders:
        orders[number] = fetch(f"/orders/{number}")
    return orders[number]

def chat(text, number):
    messages = []
    messages.append(text)
    style = dict(STYLE)
    if "urgent" in text:
        style["tone"] = "brisk"
    return ask(f"{messages} {order(number)} {style}")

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
            send("/chat", "dan", text="It is urgent", number="A-1")
            for number in range(21):
                send("/chat", f"guest-{number}", text=f"Hello {number}", number="A-1")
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


def test_state_that_only_an_old_run_changes_diverges(service):
    service.edit("agent.py", "dict(STYLE)", "STYLE")
    assert "brisk" in str(replay(service, "guest-20", "diverged").divergences[0].actual)


def test_new_shared_state_is_incomplete_although_no_earlier_run_affects_this_one(service):
    service.edit("agent.py", "dict(STYLE)", "STYLE")
    assert "share state (STYLE)" in replay(service, "bob", "incomplete").divergences[0].reason


def test_an_edit_to_shared_state_is_incomplete_without_the_earlier_runs(service):
    service.script("--last")
    service.edit("agent.py", "messages.append(text)", "messages += [text]")
    service.replay_script()

    service.edit("agent.py", "dict(STYLE)", "STYLE")
    (gap,) = service.replay_script(status=3).report["divergences"]
    assert "Write the script again with --history all" in gap["reason"]


def test_a_script_of_code_that_git_lacks_tells_an_edit_to_shared_state_from_others(project):
    project.write("agent.py", PRELUDE + SERVICE)
    with serving(project) as send:
        send("/chat", "ann", text="A private matter", number="B-7")
        send("/chat", "bob", text="My lamp is broken", number="C-9")
    project.script("--last")

    project.edit("agent.py", "messages", "turns")
    project.edit("agent.py", '"turns"', '"messages"')
    project.replay_script()

    project.edit("agent.py", "dict(STYLE)", "STYLE")
    project.replay_script(status=3)


def test_a_harmless_edit_passes_although_a_request_that_is_no_run_had_cleared_a_cache(service):
    service.edit("agent.py", "messages.append(text)", "messages += [text]")
    replay(service, "cat", "identical")
