"""The Weaver registry in semconv/, the code and the emitted spans agree."""

import re
import signal
import sys
from pathlib import Path

import yaml

from otel_agent_replay.model import attributes
from otel_agent_replay.service.repository import open_store
from tests.support.contexts import context_for

ROOT = Path(__file__).parents[2]


def registered(kind):
    return yaml.load((ROOT / f"semconv/{kind}.yaml").read_bytes(), yaml.CSafeLoader)[kind]


DEFINED = {item["key"]: item for item in registered("attributes")}
SPANS = {span["type"]: span for span in registered("spans")}
EVENTS = {event["name"] for event in registered("events")}
PYTHON_TYPES = {"string": str, "int": int, "boolean": bool, "any": bytes}

EVERYTHING = """
    import sqlite3
    from concurrent.futures import ThreadPoolExecutor
    import otel_agent_replay as otr

    @otr.tool(rerun=True, effects=True)
    def pages():
        yield os.environ["SHOP_TOKEN"]
        raise KeyError("total")

    @otr.agent
    def handle():
        library = compile("sqlite3.connect('shop.db').execute('select 1')", "/venv/site-packages/sessions.py", "exec")
        exec(library, {"__name__": "sessions", "sqlite3": sqlite3})
        tools = [{"type": "function", "function": {"name": "look"}}]
        request = {"model": "gpt-4o-mini", "messages": [{"role": "system", "content": "Hi"}], "tools": tools}
        ThreadPoolExecutor().submit(fetch, "/v1/chat/completions", request).result()
        print("x" * 5_000_000)
        list(pages())

    with otr.correlate("ticket-42"):
        handle()
"""
PAGE_VIEW_THEN_RUN = """
    from wsgiref.handlers import SimpleHandler
    from wsgiref.util import setup_testing_defaults

    def app(environ, start_response):
        fetch("/orders/A-1001") if environ["PATH_INFO"] == "/" else ask("Hello")
        start_response("200 OK", [])
        return [b""]

    for path in ("/", "/chat"):
        setup_testing_defaults(environ := {"PATH_INFO": path})
        SimpleHandler(sys.stdin.buffer, sys.stdout.buffer, sys.stderr, environ).run(app)
"""
OPEN_CONNECTION = """
    import asyncio, uvicorn

    async def app(scope, receive, send):
        ask("Hello")
        await receive()

    async def receive():
        print("waiting", file=sys.stderr, flush=True)
        await asyncio.Event().wait()

    (config := uvicorn.Config(app)).load()
    scope = {"type": "websocket", "path": "/", "query_string": b"", "headers": []}
    asyncio.run(config.loaded_app(scope, receive, None))
"""


def test_the_code_names_exactly_the_registrys_attributes_and_only_in_one_place():
    named = {value for value in vars(attributes).values() if str(value).startswith("agent_replay.")}
    assert named == DEFINED.keys() | EVENTS
    spelt_out = re.compile(r"""["']agent_replay\.""")
    sources = (ROOT / "otel_agent_replay").rglob("*.py")
    assert [path.name for path in sources if spelt_out.search(path.read_text(encoding="utf-8"))] == ["attributes.py"]


def test_emitted_spans_have_the_registrys_attributes_and_types(project):
    project.write("otr.toml", 'weights = { "gpt-4o-mini" = "sha256:abc" }')
    project.env["SHOP_TOKEN"] = "tok-0123456789"
    project.agent(EVERYTHING)
    project.record(status=1)
    project.agent("ask('Hello')\nos.kill(os.getpid(), 9)")
    project.record(status=-signal.SIGKILL)
    project.agent("print(ask('Hello'))")
    project.record()
    project.fork("--live-from", "1", "--model", "other", "--base-url", project.provider.url + "/v1")
    project.agent("print(ask('Hello'), fetch('/random'))")
    assert project.fork("--keep-answers", status=None).report["verdict"] == "stopped"
    project.agent(PAGE_VIEW_THEN_RUN)
    project.record()
    project.agent(OPEN_CONNECTION)
    with project.start(sys.executable, "-m", "otel_agent_replay", "run", "--", "python", "agent.py") as server:
        server.stderr.readline()
        project.runs()
        server.terminate()
    project.agent(
        "ask('About ord_8Hx2Lq91')\nprint('waiting', file=sys.stderr, flush=True)\nimport signal\nsignal.pause()"
    )
    with project.start(sys.executable, "-m", "otel_agent_replay", "run", "--", "python", "agent.py") as open_run:
        open_run.stderr.readline()
        store = open_store(context_for(project.store))
        traces = store.sql("select distinct trace_id from spans").fetchall()
        spans = [span for (trace_id,) in traces for span in store.spans(trace_id)]
        open_run.terminate()
    # Only a transcript's fork has these, and its spans have no role.
    seen, roles = {attributes.REQUEST_SETTINGS, attributes.STEP_LIVE}, set()

    for span in spans:
        native_attributes = {key: value for key, value in span.attributes.items() if key.startswith("agent_replay.")}
        role = f"agent_replay.{native_attributes[attributes.ROLE]}"
        levels = {entry["ref"]: entry["requirement_level"] for entry in SPANS[role]["attributes"]}
        assert (
            {key for key, level in levels.items() if level == "required"} <= native_attributes.keys() <= levels.keys()
        )
        for key, value in native_attributes.items():
            if isinstance(kind := DEFINED[key]["type"], dict):
                assert value in [member["value"] for member in kind["members"]]
            else:
                assert type(value) is PYTHON_TYPES[kind], key
        seen |= native_attributes.keys() | {key for link in span.links for key in link.attributes}
        roles.add(role)

    assert (seen, roles) == (DEFINED.keys(), SPANS.keys())
