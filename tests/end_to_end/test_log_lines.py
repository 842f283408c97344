"""From a log line to the run: its trace id, the request ids of a service and of its provider, and its first chunk."""

import json

import pytest

import otel_agent_replay as otr
from otel_agent_replay.service import repository, search
from otel_agent_replay.service.context import Caller, Context
from tests.end_to_end.test_services import post, serving
from tests.support.node import NodeProject

PYTHON_SERVICE = """
    import uvicorn
    import otel_agent_replay as otr

    async def app(scope, receive, send):
        print("handling", otr.current_trace_id())
        ask(f"Trace {otr.current_trace_id()}")
        headers = [(b"x-request-id", os.urandom(8).hex().encode())]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": otr.current_trace_id().encode()})

    uvicorn.run(app, port=int(os.environ["PORT"]), lifespan="off", log_level="warning")
"""
NODE_SERVICE = """
    import { createServer } from "node:http";
    createServer(async (request, response) => {
      await ask("Hello");
      response.setHeader("X-Request-Id", crypto.randomUUID()).end();
    }).listen(Number(process.env.PORT), "127.0.0.1");
"""
STREAM = json.dumps({"model": "gpt-4o-mini", "stream": True, "messages": [{"role": "user", "content": "Hi"}]})
SLOW = "/slow/0.3/v1/chat/completions"
FETCH = f"""
    const options = {{ method: "POST", headers: {{ "content-type": "application/json" }}, body: '{STREAM}' }};
    fetch(process.env.PROVIDER_URL + "{SLOW}", options).then((reply) => reply.text());
"""


@pytest.mark.parametrize("runtime", ["python", "node"])
def test_a_request_is_found_by_each_of_its_ids_and_replays(project, runtime):
    if runtime == "node":
        project = NodeProject(project.folder, project.provider)
    project.agent(NODE_SERVICE if runtime == "node" else PYTHON_SERVICE)
    with serving(project, runtime, "agent.mjs" if runtime == "node" else "agent.py") as url:
        bodies = [post(url, "", **{"X-Correlation-Id": f"ticket-{number}"}) for number in (7, 8)]
    query = """
        select trace_id, attributes->>'/http.response.header.x-request-id/0', (
            select regexp_extract(attributes->>'/agent_replay.output', 'req_\\w+') from spans as call
            where call.parent_span_id = spans.span_id
        )
        from spans where kind = 'server' order by started_at
    """
    reader = repository.open_store(Context(Caller("python"), project.store, project.folder))
    (trace_id, own_id, providers_id), _ = reader.sql(query).fetchall()

    for request_id in ("ticket-7", own_id, providers_id):
        [run_id] = search.find_text(reader, request_id, "true", thorough=True).steps
        assert run_id.startswith(trace_id)
    assert runtime == "node" or bodies[0] == trace_id
    assert project.replay("--trace-id", trace_id).report["verdict"] == "identical"


def test_the_trace_id_is_none_outside_a_run_and_the_recorded_one_in_a_fork(project):
    project.agent("""
        import otel_agent_replay as otr

        @otr.agent
        def handle():
            return ask(f"Trace {otr.current_trace_id()}"), otr.current_trace_id()

        print(otr.current_trace_id(), handle()[1], otr.current_trace_id())
    """)
    printed = project.record().stdout.split()
    [run] = project.runs()

    assert otr.current_trace_id() is None
    assert printed == ["None", run["trace_id"], "None"]
    fork = project.fork("--live-from", "1", "--base-url", project.env["PROVIDER_URL"] + "/v1").report
    assert fork["result"][1] == run["trace_id"]
    assert project.show("--trace-id", fork["fork_trace_id"])["cost_usd"] > 0
    assert project.replay("--trace-id", fork["fork_trace_id"]).report["result"] == fork["result"]


@pytest.mark.parametrize(
    "command",
    [
        ("python", "agent.py"),
        (
            "node",
            "-e",
            FETCH,
        ),
        ("bash", "-c", f"curl -fsS --json '{STREAM}' $PROVIDER_URL{SLOW}"),
    ],
    ids=["python", "node", "proxy"],
)
def test_the_time_to_the_first_chunk_is_recorded(project, command):
    project.env = {name: value for name, value in project.env.items() if not name.lower().endswith("_proxy")}
    project.agent(f"""
        request = urllib.request.Request(URL + "{SLOW}", b'{STREAM}', {{"Content-Type": "application/json"}})
        urllib.request.urlopen(request).read()
    """)
    project.record(command=command)

    [(first_chunk_ms, duration_ms)] = (
        otr.Store(project.store).sql("select first_chunk_ms, duration_ms from model_calls").fetchall()
    )
    assert 0 < first_chunk_ms <= duration_ms
