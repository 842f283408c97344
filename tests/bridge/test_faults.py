"""No fault of the preload or the bridge reaches a recorded agent, and none leaves a run that passes."""

import os
import shutil
import signal
import sys
import time

import psutil
import pytest

from tests.bridge.test_services import send
from tests.end_to_end.test_services import serving

# It says when the bridge has something to lose, and goes on once the file `go` exists.
PAUSING = """
    import { existsSync } from "node:fs";
    console.log(await ask("Before"));
    while (!existsSync("go")) await new Promise((resolve) => setTimeout(resolve, 20));
    for (let count = 0; count < 3; count++) await get("/upload", { text: "x".repeat(200_000) });
    console.log(await ask("After"));
"""
OTR_RUN = sys.executable, "-m", "otel_agent_replay", "run", "--", "node", "agent.mjs"


def descendant(process, word):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        for child in psutil.Process(process.pid).children():
            if word in child.cmdline()[-4:] and "run" not in child.cmdline():
                return child
        time.sleep(0.02)
    raise AssertionError(f"no process runs {word}")


def interfere(node, word, signal_number):
    """Records PAUSING, and sends a signal to the bridge or the agent in the middle."""
    node.agent(PAUSING)
    with node.start(*OTR_RUN) as process:
        process.stdout.readline()
        descendant(process, word).send_signal(signal_number)
        node.write("go", "")
        stdout, stderr = process.communicate(timeout=60)
    return process.returncode, stdout, stderr


def test_a_killed_bridge(node):
    status, stdout, stderr = interfere(node, "record", signal.SIGKILL)

    assert (status, stdout.count("\n")) == (0, 1)
    assert "the bridge ended early" in stderr
    assert node.replay(status=None).status != 0


def test_a_stopped_bridge_loses_nothing_and_keeps_the_agents_times(node):
    status, stdout, _ = interfere(node, "record", signal.SIGSTOP)
    written_at = (node.folder / "go").stat().st_mtime

    assert (status, stdout.count("\n")) == (0, 1)
    assert node.sql("select min(epoch(started_at) + duration_ms / 1000) as ended from steps")[0]["ended"] < written_at
    assert node.replay().report["verdict"] == "identical"


def test_a_killed_agent_keeps_its_recording(node):
    interfere(node, "agent.mjs", signal.SIGKILL)

    assert [step["outcome"] for step in node.show()["steps"]] == ["ok"]


def test_a_fault_in_the_preload_spoils_only_the_run_that_it_is_in(node):
    node.agent("""
        import { createServer } from "node:http";
        createServer(async (request, response) => {
          const answer = await ask("Hello");
          if (request.url === "/large") return response.writeHead(204).end(Buffer.alloc(2 ** 28));
          response.end(answer);
        }).listen(process.env.PORT, "127.0.0.1");
    """)
    with serving(node, "node", "agent.mjs") as url:
        send(f"{url}/large")
        assert send(f"{url}/small")
    runs = {run["name"]: run["trace_id"] for run in node.runs()}

    assert "the recorder failed" in node.replay("--trace-id", runs["GET /large"], status=3).stderr
    assert node.replay("--trace-id", runs["GET /small"]).report["verdict"] == "identical"


def test_a_hook_that_throws(node):
    node.agent("""
        import path from "node:path";
        import { runInThisContext } from "node:vm";
        const answer = await ask("Hello");
        path.relative = () => null.property; // The preload names call sites with it.
        console.log(answer, runInThisContext("Date.now() > 0", { filename: "/elsewhere/code.js" }));
    """)
    recorded = node.record()

    assert recorded.stdout.endswith("true\n")
    assert "part of this run was not recorded" in recorded.stderr
    assert node.replay(status=3).report["verdict"] == "incomplete"


@pytest.mark.parametrize("directory", ["missing", "long" * 30])
def test_an_unusable_temporary_directory(node, tmp_path, directory):
    node.agent('console.log(await ask("Hello"));')
    (tmp_path / ("long" * 30)).mkdir()
    recorded = node.record(env=node.env | {"TMPDIR": str(tmp_path / directory)})

    assert "warning" not in recorded.stderr
    assert len(node.show()["steps"]) == 1


def test_processes_may_follow_each_other_but_not_overlap(node):
    node.agent("""
        console.log(await ask(`${process.argv[2]} ${Math.random()}`));
        if (process.argv[2] === "read") for await (const line of process.stdin);
        if (process.argv[2] === "wait") await new Promise((resolve) => setTimeout(resolve, 1000));
    """)
    node.round_trip(command=("sh", "-c", "node agent.mjs a; node agent.mjs b; node agent.mjs c"))
    recorded = node.record(command=("sh", "-c", "node agent.mjs wait | node agent.mjs read"))

    assert "several Node processes ran at once" in recorded.stderr
    assert "several Node processes ran at once" in node.replay(status=3).stderr


@pytest.mark.parametrize(
    ("name", "start", "status"),
    [("a worker thread", 'new Worker("", { eval: true })', 0), ("a cluster's worker", "cluster.fork()", 7)],
)
def test_workers_are_named(node, name, start, status):
    node.agent(f"""
        import cluster from "node:cluster";
        import {{ Worker }} from "node:worker_threads";
        if (cluster.isWorker) process.exit(7);
        {start}.on("exit", async (status) => console.log(status, await ask("Hello")));
    """)
    recorded = node.record()

    assert name in recorded.stderr
    assert recorded.stdout.startswith(f"{status} ")
    assert name in node.replay(status=3).stderr


def test_a_replay_that_cannot_be_done_safely_says_why(node, tmp_path):
    node.agent('console.log(await ask("Hello"));')
    node.record()
    # This Node claims to be an old one before the preload looks.
    node.write("old/version.cjs", 'Object.defineProperty(process.versions, "node", { value: "20.1.0" });')
    node.write(
        "old/node", f'#!/bin/sh\nNODE_OPTIONS="-r ./old/version.cjs $NODE_OPTIONS" exec {shutil.which("node")} "$@"'
    )
    (node.folder / "old/node").chmod(0o755)
    old = node.env | {"PATH": f"{node.folder / 'old'}{os.pathsep}{node.env['PATH']}"}

    assert "node is not Python" in node.replay("--isolation", "guard", status=2).stderr
    assert "this agent is not Python" in node.replay("--break", "1", status=2).stderr
    assert "Install Node" in node.replay(env=node.env | {"PATH": str(tmp_path)}, status=2).stderr
    assert "Node 22.15 or later is needed" in node.replay(env=old, status=2).stderr
    recorded = node.record(env=old)
    assert "Node 22.15 or later is needed" in recorded.stderr
    assert recorded.stdout
    assert node.replay(status=None).status != 0
