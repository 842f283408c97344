"""Each request to a Node service is a run, and replays alone."""

import json
import re
import socket
import ssl
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.end_to_end.test_services import serving
from tests.redact.searching import assert_absent, everything
from tests.support import certificates
from tests.support.project import Project

SERVICE = """
    import { createServer } from "node:http";
    import { setTimeout as sleep } from "node:timers/promises";
    const policy = await get("/random");
    const turns = [];
    let cached;
    const settings = async () => (cached ??= await get("/random"));

    const routes = {
      "/page": async (text, response) => response.end(JSON.stringify(await settings())),
      "/cached": async (text, response) => response.end(await ask(`${text} ${(await settings()).value}`)),
      "/chat": async (text, response) => {
        turns.push(text);
        turns.push(await ask(turns.join("|")));
        response.end(turns.at(-1));
      },
      "/stream": async (text, response) => {
        response.writeHead(200, { "Content-Type": "text/event-stream" });
        response.write(`data: ${await ask(`${text} ${policy.value}`)}\\n\\n`);
        await sleep(5);
        response.end(`data: first ${Date.now()}\\n\\n`);
      },
      "/later": async (text, response) => {
        response.writeHead(202).end();
        await sleep(20);
        await get("/jitter/random");
        console.log(await ask(`Afterwards ${text}`));
      },
      "/left": async (text, response) => {
        response.write(await ask(text));
        await new Promise((resolve) => response.on("close", resolve));
        console.log(await ask("The client has left"));
      },
      "/crash": async (text) => {
        throw new RangeError(await ask(text));
      },
    };
    createServer((request, response) => {
      let body = "";
      request.on("data", (chunk) => (body += chunk));
      request.on("end", () => routes[request.url](body, response));
    }).listen(Number(process.env.PORT), "127.0.0.1");
"""
FRAMEWORKS = {
    "express": """
        import express from "express";
        const app = express().use(express.json());
        app.post("/ticket", async (request, response) => response.json({ answer: await ask(request.body.text) }));
        app.listen(process.env.PORT, "127.0.0.1");
    """,
    "fastify": """
        import fastify from "fastify";
        const app = fastify({ logger: true });
        app.post("/ticket", async (request) => ({ answer: await ask(request.body.text) }));
        await app.listen({ port: Number(process.env.PORT) });
    """,
    "hono": """
        import { serve } from "@hono/node-server";
        import { Hono } from "hono";
        const app = new Hono().post("/ticket", async (c) => c.json({ answer: await ask((await c.req.json()).text) }));
        serve({ fetch: app.fetch, port: Number(process.env.PORT), hostname: "127.0.0.1" });
    """,
}


def send(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as response:
        return response.read().decode()


def trace_ids(project):
    """By the name of each run, oldest first."""
    ids = {}
    for run in reversed(project.runs()):
        ids.setdefault(run["name"], []).append(run["trace_id"])
    return ids


def verdict(project, trace_id, **options):
    return project.replay("--trace-id", trace_id, **options).report["verdict"]


@pytest.mark.slow
@pytest.mark.node_packages
def test_one_of_many_concurrent_requests_replays_while_the_port_is_taken(node):
    node.copy_agent("http_server.mjs")
    with serving(node, "node", "agent.mjs") as url, ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda number: send(f"{url}/ticket", {"text": f"Refund {number}"}), range(20)))
    tickets = trace_ids(node)["POST /ticket"]

    assert len(set(tickets)) == len(node.runs()) == 20
    with socket.create_server(("127.0.0.1", int(node.env["PORT"]))):
        assert verdict(node, tickets[13]) == "identical"
    node.edit("agent.mjs", "Policy ", "Rule ")
    assert verdict(node, tickets[0], status=1) == "diverged"


@pytest.mark.slow
def test_streams_history_later_work_and_crashes(node):
    node.agent(SERVICE)
    with serving(node, "node", "agent.mjs") as url:
        for path, text in [("page", None), ("page", None), ("cached", "a"), ("chat", "b"), ("chat", "c")]:
            send(f"{url}/{path}", text)
        assert send(f"{url}/stream", "d").count("data: ") == 2
        hits = node.provider.hits.total()
        send(f"{url}/later", "e")
        urllib.request.urlopen(f"{url}/left", b"f").close()
        while node.provider.hits.total() < hits + 4:
            time.sleep(0.02)
        send(f"{url}/chat", "g")
        with pytest.raises(ConnectionError):
            send(f"{url}/crash", "h")
    runs = trace_ids(node)

    assert set(runs) == {f"POST /{path}" for path in ("cached", "chat", "stream", "later", "left", "crash")}
    for name, ids in runs.items():
        assert verdict(node, ids[-1]) == "identical", name
    node.edit("agent.mjs", "data: first", "data: last")
    node.edit("agent.mjs", "Afterwards", "Then")
    for name in ("POST /stream", "POST /later"):
        assert verdict(node, runs[name][0], status=1) == "diverged"


@pytest.mark.slow
@pytest.mark.node_packages
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_frameworks(node, framework):
    node.link_packages()
    node.agent(FRAMEWORKS[framework])
    with serving(node, "node", "agent.mjs") as url:
        send(f"{url}/ticket", {"text": "Hello"})

    assert node.replay().report["verdict"] == "identical"


def test_a_command_that_calls_its_own_server_is_stored_and_never_passes(node):
    node.agent("""
        import { createServer } from "node:http";
        const server = createServer((request, response) => response.end("Hello"));
        await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
        console.log(await ask(await (await fetch(`http://127.0.0.1:${server.address().port}`)).text()));
        server.close();
    """)

    assert "own server" in node.record().stderr
    assert node.replay(status=None).report["verdict"] in ("incomplete", "diverged")


LOGIN = """
    import { randomBytes } from "node:crypto";
    import { once } from "node:events";
    import { createServer } from "node:http";
    async function logIn() {
      const [verifier, state] = [1, 2].map(() => randomBytes(32).toString("base64url"));
      const server = createServer();
      await once(server.listen(0, "127.0.0.1"), "listening");
      console.log(`http://127.0.0.1:${server.address().port}/callback?state=${state}`);
      const [request, response] = await once(server, "request");
      const { searchParams } = new URL(request.url, "http://localhost");
      if (searchParams.get("state") !== state) throw new Error("The state is wrong");
      response.end("You may close this page");
      server.close();
      const grant = { grant_type: "authorization_code", code: searchParams.get("code"), code_verifier: verifier };
      await fetch(`${URL_BASE}/upload`, { method: "POST", body: new URLSearchParams(grant) });
      await get("/upload", { ...grant, access_token: searchParams.get("access_token") });
      return searchParams.get("user");
    }
    console.log(await ask(`Greet ${await logIn()}`));
"""


@pytest.mark.slow
def test_a_commands_callback_is_a_step_of_its_run(node):
    token, code = "Zk3vQ9xLm2Rt7YbW4nHs8JdP5cFa1GuE", "0AfJohXk7Lq2vB9mTzR4wYc8NdE3sHu6"
    node.agent(LOGIN)
    with node.start(sys.executable, "-m", "otel_agent_replay", "run", "--", "node", "agent.mjs") as process:
        send(f"{process.stdout.readline().strip()}&access_token={token}&code=4%2F{code}&user=Ann")
        assert "warning" not in process.communicate(timeout=60)[1]

    assert [step["name"] for step in node.show()["steps"]][:2] == ["request", "GET /callback"]
    assert_absent([token, code], everything(node.store))
    assert len(re.findall(r"code_verifier\W+otr-redacted", node.script())) == 2
    assert node.replay().report["verdict"] == "identical"
    node.edit("agent.mjs", "You may close", "Close")
    assert "Close this page" in node.replay(status=1).stderr


def test_a_services_call_outside_its_requests_gets_advice_for_node(node):
    node.agent("""
        import { createServer } from "node:http";
        const served = Promise.withResolvers();
        createServer(async (request, response) => response.end(await ask("Inside"), served.resolve))
          .listen(0, "127.0.0.1", function () { console.log(`http://127.0.0.1:${this.address().port}`); });
        await served.promise;
        await ask("Outside");
        process.exit();
    """)
    with node.start(sys.executable, "-m", "otel_agent_replay", "run", "--", "node", "agent.mjs") as process:
        send(process.stdout.readline().strip())
        warnings = process.communicate(timeout=60)[1]

    assert "belongs to no run" in warnings and "--entry" not in warnings


@pytest.mark.slow
def test_https_with_a_token_under_bubblewrap(node, bubblewrap):
    issued = certificates.issue(node.folder.parent / "tls")
    node.env |= {"CERT": str(issued.certificate), "KEY_FILE": str(issued.key), "SERVICE_TOKEN": "t_9f8e7d6c5b4a3928170"}
    node.agent("""
        import { readFileSync } from "node:fs";
        import { createServer } from "node:https";
        import { Readable } from "node:stream";
        import { createGzip } from "node:zlib";
        const { CERT, KEY_FILE, PORT, SERVICE_TOKEN } = process.env;
        const tls = { cert: readFileSync(CERT), key: readFileSync(KEY_FILE) };
        const server = createServer(tls, async (request, reply) => {
          if (request.headers.authorization !== `Bearer ${SERVICE_TOKEN}`) return reply.writeHead(401).end();
          const { encrypted, remoteAddress } = request.socket;
          const answer = await ask([encrypted, remoteAddress, request.url, server.address().port].join());
          Readable.from([answer, "x".repeat(1e6)]).pipe(createGzip()).pipe(reply.setHeader("Content-Encoding", "gzip"));
        }).listen(PORT, "127.0.0.1");
    """)
    with serving(node, "node", "agent.mjs") as url:
        headers = {"Authorization": f"Bearer {node.env['SERVICE_TOKEN']}"}
        request = urllib.request.Request(f"{url.replace('http', 'https')}/a%20b?c=1", headers=headers)
        urllib.request.urlopen(request, context=ssl.create_default_context(cafile=issued.authority)).read()

    assert node.env["SERVICE_TOKEN"] not in node.script()
    assert node.replay().report["verdict"] == "identical"


@pytest.mark.slow
def test_python_and_node_share_a_trace(node):
    """Python calls a Node service, which calls a Python one."""
    inner, caller = (Project(node.folder / name, node.provider) for name in ("inner", "caller"))
    inner.agent("""
        from wsgiref.simple_server import make_server
        def app(environ, start_response):
            start_response("200 OK", [])
            return [ask("Inner").encode()]
        make_server("127.0.0.1", int(os.environ["PORT"]), app).serve_forever()
    """)
    node.agent("""
        import { createServer } from "node:http";
        createServer(async (request, response) => {
          response.end(await ask(await (await fetch(process.env.INNER_URL)).text()));
        }).listen(process.env.PORT, "127.0.0.1");
    """)
    caller.agent("print(ask(urllib.request.urlopen(os.environ['SERVICE_URL']).read().decode()))")
    for project in (inner, caller):
        project.write("pyproject.toml", "")
    with (
        serving(inner, sys.executable, "agent.py") as node.env["INNER_URL"],
        serving(node, "node", "agent.mjs") as caller.env["SERVICE_URL"],
    ):
        caller.record()

    traces = [run["trace_id"] for project in (caller, node, inner) for run in project.runs()]
    assert traces == traces[:1] * 3
    assert node.replay().report["verdict"] == "identical"
