"""Runs that outlast a response: WebSocket connections, and work in the background."""

import urllib.request

import pytest
from websockets.sync.client import connect

from tests.end_to_end.test_changed_code import commit
from tests.support.project import Project
from tests.support.units import (
    check_script_and_fork,
    edited,
    free_port,
    listens,
    load_runs,
    recording,
    replay_run,
    wait_until,
)

pytestmark = pytest.mark.slow

SERVICE = """
    import asyncio, functools, threading, time
    from concurrent.futures import ThreadPoolExecutor
    from starlette.applications import Starlette
    from starlette.background import BackgroundTask
    from starlette.responses import PlainTextResponse
    from starlette.routing import Route, WebSocketRoute
    pool, stopping = ThreadPoolExecutor(), threading.Event()

    policy = functools.cache(lambda: fetch("/random")["value"])

    def turn(text):
        return ask(f"Take a turn on {text}")

    async def chat(socket):
        await socket.accept()
        async for text in socket.iter_text():
            if socket.url.path == "/echo":
                await socket.send_text(text)
                continue
            answer = turn(text) if text == "by entry" else ask(f"Answer {text} as {policy()}")
            await socket.send_text("one moment")
            await socket.send_text(answer)

    def follow_up(way):
        time.sleep(0.2)
        ask(f"Follow up by {way}")
        print("done", way, file=sys.stderr, flush=True)

    async def follow_up_async(way):
        await asyncio.sleep(0.2)
        follow_up(way)

    async def keep_warm():
        while True:
            await asyncio.sleep(0.05)

    def keep_watch():
        while not stopping.wait(3600):
            pass

    async def later(request):
        way = request.path_params["way"]
        if way == "task":
            asyncio.create_task(follow_up_async(way))
            asyncio.create_task(keep_warm())
        elif way == "thread":
            threading.Thread(target=follow_up, args=[way], daemon=True).start()
        elif way == "pool":
            pool.submit(follow_up, way)
        elif way == "daemon":
            threading.Thread(target=keep_watch, daemon=True).start()
            follow_up(way)
        else:
            policy()
        return PlainTextResponse("ok", background=BackgroundTask(follow_up, way) if way == "starlette" else None)

    app = Starlette(routes=[Route("/later/{way}", later), WebSocketRoute("/{name}", chat)])
"""
WAYS = "task", "thread", "pool", "starlette", "daemon"


def talk(socket, text):
    socket.send(text)
    return socket.recv(60), socket.recv(60)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The project, its runs by name once the server has stopped, and its runs while a connection was open."""
    from tests.conftest import running_provider

    with running_provider() as provider:
        project, port = Project(tmp_path_factory.mktemp("service") / "project", provider), free_port()
        project.agent(SERVICE)
        server = "python", "-m", "uvicorn", "agent:app", "--port", str(port), "--timeout-graceful-shutdown", "1"
        with recording(project, *server, flags=("--entry", "agent:turn")) as read_log:
            wait_until(lambda: listens(port))
            with connect(f"ws://127.0.0.1:{port}/echo", proxy=None) as socket:
                for _ in range(1100):
                    socket.send("ping")
                    socket.recv(60)
            for way in WAYS:
                urllib.request.urlopen(f"http://127.0.0.1:{port}/later/{way}", timeout=60).close()
            wait_until(lambda: read_log().count("done ") == len(WAYS))
            with connect(f"ws://127.0.0.1:{port}/chat", proxy=None) as socket:
                talk(socket, "my lamp"), talk(socket, "by entry")
                socket.ping().wait(60)  # The server is waiting again.
                listed = {run["name"]: run["status"] for run in project.runs()}
                while_open = {run.name: run for run in load_runs(project)}
                talk(socket, "my rug")
        assert "otr: warning" not in read_log()
        yield project, {run.name: run for run in load_runs(project)}, while_open, listed


def test_only_work_that_reaches_a_model_is_a_run_and_is_listed_while_open(recorded):
    _, runs, _, listed = recorded

    assert set(runs) == {"WEBSOCKET /chat", "turn", *(f"GET /later/{way}" for way in WAYS)}
    assert {run.outcome for run in runs.values()} == {"ok"}
    assert {name for name, status in listed.items() if status == "running"} <= {"WEBSOCKET /chat", "GET /later/daemon"}
    assert listed["WEBSOCKET /chat"] == "running"


@pytest.mark.parametrize("way", WAYS)
def test_work_after_the_response_is_part_of_the_run(recorded, way):
    project, runs, *_ = recorded
    run = runs[f"GET /later/{way}"]

    report = replay_run(project, run)

    assert (report.verdict, bool(report.warnings)) == ("identical", way == "daemon")
    assert [step.kind for step in run.steps if step.in_run][-1] == "model"
    if way == "thread":
        with edited(project, "agent.py", '    print("done"', '    ask("And more")\n    print("done"'):
            replay_run(project, run, status=1)


def test_a_connection_replays(recorded):
    project, runs, *_ = recorded
    run = runs["WEBSOCKET /chat"]

    assert replay_run(project, run).verdict == "identical"
    sends = 'await socket.send_text("one moment")', "await socket.send_text(answer)"
    with edited(project, "agent.py", "\n        ".join(sends), "\n        ".join(reversed(sends))):
        replay_run(project, run, status=1)
    check_script_and_fork(project, run)


def test_an_open_connection_replays_to_its_last_message(recorded):
    project, _, while_open, _ = recorded
    run = while_open["WEBSOCKET /chat"]

    assert "last message" in replay_run(project, run).warnings[0]
    last_send = "await socket.send_text(answer)"
    for addition in ("if text == 'by entry': return", "if text == 'by entry': ask('And more')"):
        with edited(project, "agent.py", last_send, f"{last_send}\n        {addition}"):
            replay_run(project, run, status=1)


def test_an_entry_function_in_a_connection_replays_without_the_server(recorded):
    project, runs, *_ = recorded

    with edited(project, "agent.py", "app = Starlette(", "no_app = Starlette("):
        assert replay_run(project, runs["turn"]).verdict == "identical"
    with edited(project, "agent.py", "Take a turn", "Have a go"):
        replay_run(project, runs["turn"], status=1)


ROOM = """
    from starlette.applications import Starlette
    from starlette.routing import WebSocketRoute
    members = []

    def greeting():
        return "Hel" + "lo"

    async def room(socket):
        await socket.accept()
        members.append(socket)
        async for text in socket.iter_text():
            answer = ask(text)
            if text == "Tell all":
                for member in members[:-1]:
                    await member.send_text(f"News: {answer}")
            await socket.send_text(answer)
        members.remove(socket)

    app = Starlette(routes=[WebSocketRoute("/{name}", room)])
"""


def test_a_changed_or_added_broadcast_never_passes(project):
    project.agent(ROOM)
    commit(project)
    with recording(project, "python", "-m", "uvicorn", "agent:app", "--port", str(port := free_port())):
        wait_until(lambda: listens(port))
        with connect(f"ws://127.0.0.1:{port}/listener", proxy=None) as listener:
            for name, text in ("quiet", "A secret"), ("loud", "Tell all"):
                with connect(f"ws://127.0.0.1:{port}/{name}", proxy=None) as socket:
                    socket.send(text)
                    socket.recv(60)
            assert listener.recv(60).startswith("News")
    runs = {run.name.rpartition("/")[2]: run for run in load_runs(project)}

    with edited(project, "agent.py", '"Hel" + "lo"', '"Hello"'):
        assert replay_run(project, runs["loud"]).verdict == "identical"
    for name, old, new in ("loud", "News", "Rumour"), ("quiet", 'text == "Tell all"', "text"):
        with edited(project, "agent.py", old, new):
            assert "other WebSocket connections" in replay_run(project, runs[name], status=3).divergences[0].reason


HOST = """
    import asyncio, uvicorn

    def reply(text):
        for word in ask(f"Reply to {text}").split():
            yield word

    def handle(text):
        print("done", list(reply(text)), file=sys.stderr, flush=True)

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})
        # As in Gradio, the host calls the agent later, outside the request.
        loop = asyncio.get_running_loop()
        loop.call_later(0.1, loop.run_in_executor, None, handle, scope["path"])

    uvicorn.run(app, port=int(os.environ["PORT"]), lifespan="off")
"""


def test_a_model_call_in_no_run_names_its_function(project):
    project.agent(HOST)
    project.env["PORT"] = str(port := free_port())

    def record(*flags):
        with recording(project, "python", "agent.py", flags=flags) as read_log:
            wait_until(lambda: listens(port))
            urllib.request.urlopen(f"http://127.0.0.1:{port}/lamp", timeout=60).close()
            wait_until(lambda: "done " in read_log())
        return read_log()

    assert "otr run --entry agent:handle" in record()
    assert "otr run --entry agent:handle" in project.otr("ls").stderr
    assert "otr: warning" not in record("--entry", "agent:reply")
    [run] = load_runs(project)
    assert replay_run(project, run).verdict == "identical"


def test_a_hosts_request_object_replays_without_its_credentials(project):
    source = HOST.replace("list(reply(text))", "greet(Wrapper(request=text, user='ann'))")
    greet = """
    from argparse import Namespace as Wrapper
    from starlette.requests import Request

    def greet(wrapper):
        request = wrapper.request
        return ask(f"{wrapper.user} {request.url.path} {request.query_params['tone']} {request.cookies['region']}")
    """
    project.agent(greet + source.replace('scope["path"]', "Request(scope, receive)"))
    project.env["PORT"], token = str(port := free_port()), "Zk2Vw9Lm4Xc8Rt1Yb6Nd3Hs5Jf0Gp"
    with recording(project, "python", "agent.py", flags=["--entry=agent:greet"]) as read_log:
        wait_until(lambda: listens(port))
        headers = {"Authorization": f"Bearer {token}", "Cookie": f"region=eu; session={token[::-1]}"}
        url = f"http://127.0.0.1:{port}/lamp?tone=dry&api_key={token.swapcase()}"
        urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=60).close()
        wait_until(lambda: "done " in read_log())
    (run,) = load_runs(project)

    assert not any(secret in repr(run) for secret in (token, token[::-1], token.swapcase()))
    assert replay_run(project, run).verdict == "identical"
    with edited(project, "agent.py", "url.path", "method"):
        replay_run(project, run, status=1)


def test_a_hosts_own_argument_is_replaced_by_a_default_of_its_class_or_named(project):
    source = HOST.replace("list(reply(text))", "list(reply(text, io.StringIO())), greet(text, io.StringIO())")
    source = source.replace("def reply(text):", "def reply(text, progress=io.StringIO()):")
    project.agent("\n    import io\n    def greet(text, request): return ask(text)" + source)
    project.env["PORT"] = str(port := free_port())
    with recording(project, "python", "agent.py", flags=["--entry=agent:reply", "--entry=agent:greet"]) as read_log:
        wait_until(lambda: listens(port))
        urllib.request.urlopen(f"http://127.0.0.1:{port}/lamp", timeout=60).close()
        wait_until(lambda: "done " in read_log())
    with_default, without = load_runs(project)

    assert replay_run(project, with_default).verdict == "identical"
    project.write("otr.toml", "idle_seconds = 1")
    assert "request could not be recorded" in replay_run(project, without, status=3).divergences[0].reason
