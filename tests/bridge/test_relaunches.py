"""A program that hands its work to a new process, as many command-line agents do."""

import pytest

from tests.support.node import PRELUDE

pytestmark = pytest.mark.slow


def test_each_kind_of_relaunch_is_part_of_the_run(node):
    node.write(
        "launcher.mjs",
        """
        import { spawnSync } from "node:child_process";
        console.log("first", Math.random());
        const { status } = spawnSync("node", ["agent.mjs", ...process.argv.slice(2)], { stdio: "inherit" });
        console.log("last", status, Math.random());
        """,
    )
    node.agent("""
        import { execSync, spawn } from "node:child_process";
        import { writeFileSync } from "node:fs";
        const again = ["--no-warnings", ...process.argv.slice(1)];
        if (!process.env.STAGE) {
          const env = { ...process.env, STAGE: "child" };
          const child = spawn(process.execPath, again, { stdio: [0, "inherit", 2, "ipc"], env });
          child.on("message", (message) => (process.exitCode = message.status));
        } else if (process.env.STAGE === "child") {
          const env = { ...process.env, STAGE: "replaced" };
          process.send({ status: 7 }, () => process.execve(process.execPath, ["node", ...again], env));
        } else {
          writeFileSync("answer.txt", await ask(`Hello ${process.argv[2]} ${Math.random()}`));
          console.log(execSync("echo [$OTR_BRIDGE$OTR_SPOOL] $STAGE").toString());
        }
    """)
    replayed = node.round_trip(command=("node", "launcher.mjs", "Ann"))

    assert "[] replaced\n\nlast 7" in replayed.stdout
    assert replayed.report["steps_matched"] == 2
    node.edit("agent.mjs", "Hello", "Goodbye")
    assert "Goodbye Ann" in node.replay(status=1).stderr


def test_a_script_that_the_agent_runs_is_a_step(node):
    node.write("job.mjs", PRELUDE + 'await get("/random");')
    node.agent("""
        import { execFileSync } from "node:child_process";
        execFileSync("node", ["job.mjs"]);
        console.log(await ask("Hello"));
        execFileSync("node", ["job.mjs"], { stdio: "inherit" });
    """)
    node.round_trip()

    kinds = node.sql("select attributes->>'agent_replay.step.kind' as kind from spans order by start_ns")
    assert [row["kind"] for row in kinds if row["kind"]] == ["process", "model", "process"]


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ('require("node:child_process").spawnSync(binary, words, { stdio: "inherit" })', "binary Hello`, which"),
        ("process.execve(binary, [binary, ...words])", "process.execve"),
    ],
)
def test_the_wrapper_of_a_binary_never_passes(node, start, cause):
    node.write("node_modules/cli/binary", "#!/bin/sh\necho $1\n")
    (node.folder / "node_modules/cli/binary").chmod(0o755)
    node.write("node_modules/cli/main.js", f"const binary = `${{__dirname}}/binary`, words = ['Hello'];\n{start};")

    assert node.record(command=("node", "node_modules/cli/main.js", "Hello")).stdout == "Hello\n"
    assert cause in node.replay(status=3).stderr


def test_a_library_gets_the_recorded_pids(node):
    node.write(
        "node_modules/ancestry/index.js",
        """
        const pids = require("node:child_process").execSync(`echo ${process.pid} ${process.ppid}`).toString();
        const command = require("node:fs").readFileSync(`/proc/${process.pid}/cmdline`, "utf8");
        console.log(pids, command.includes("agent.mjs"), process.kill(process.pid, 0));
        """,
    )
    node.agent('import "ancestry";')

    assert node.round_trip().stdout.endswith(" true true\n")


def test_relaunches_that_overlap_never_pass(node):
    node.agent("""
        import { fork } from "node:child_process";
        if (process.send) process.on("message", () => process.exit()).send("ready");
        else {
          const children = [fork("agent.mjs"), fork("agent.mjs")];
          await Promise.all(children.map((child) => new Promise((resolve) => child.on("message", resolve))));
          for (const child of children) child.send("stop");
        }
    """)
    node.record()

    assert "several Node processes ran at once" in node.replay(status=3).stderr


def test_a_launcher_may_rewrite_its_arguments(node):
    node.write(
        "launcher.mjs",
        """
        import { spawnSync } from "node:child_process";
        spawnSync("node", ["agent.mjs", `--name=${process.argv[2]}`], { stdio: "inherit" });
        """,
    )
    node.agent("console.log(await ask(process.argv[2]));")
    node.round_trip(command=("node", "launcher.mjs", "Ann"))

    assert [step["kind"] for step in node.show()["steps"]] == ["model"]


LAUNCHER = """
import { execSync, spawn } from "node:child_process";
import cluster from "node:cluster";
import { once } from "node:events";
import { Worker } from "node:worker_threads";
async function delegate() { %s; }
await delegate();
"""
WORKER = 'await once(new Worker("./agent.mjs"), "exit")'


@pytest.mark.parametrize(
    ("start", "command"),
    [
        ('spawn(process.execPath, ["agent.mjs"]).stdout.pipe(process.stdout)', "node agent.mjs"),
        ('await get("/random"); execSync("sh start.sh"); execSync("date")', "sh start.sh"),
        ('execSync("python -c pass")', "python -c pass"),
    ],
)
def test_a_launcher_never_passes(node, start, command):
    node.write("launcher.mjs", PRELUDE + LAUNCHER % start)
    node.write("start.sh", "NODE_OPTIONS= node agent.mjs")
    node.agent('console.log(await ask("Hello"));')
    advice = f"starts `{command}`, which a replay skips. If that is the agent, give `otr run` that command"

    assert advice in node.record(command=("node", "launcher.mjs")).stderr
    assert advice in node.replay(status=3).stderr


def test_an_agents_child_is_its_step_even_if_it_asks_a_model_or_is_confined(node):
    node.write("helper.mjs", PRELUDE + 'console.log(await ask("Help"));')
    node.write("start.sh", "node --permission -p 6*7 && node helper.mjs")
    node.agent("""
        import { execSync } from "node:child_process";
        console.log(execSync("sh start.sh").toString(), await ask("Hello"));
    """)
    recorded = node.record()

    assert recorded.stdout.startswith("42\n") and "warning" not in recorded.stderr
    assert node.replay().report["verdict"] == "identical"


@pytest.mark.parametrize(
    "start", [WORKER, 'cluster.setupPrimary({ exec: "agent.mjs" }); await once(cluster.fork(), "exit")']
)
def test_a_launcher_of_a_worker_never_passes(node, start):
    node.write("launcher.mjs", LAUNCHER % start)
    node.agent('console.log(await ask("Hello")); process.disconnect?.();')

    assert "is not recorded" in node.record(command=("node", "launcher.mjs")).stderr
    assert "worker" in node.replay(status=3).stderr


def test_a_worker_that_asks_no_model_is_skipped_with_its_tool(node):
    node.write("launcher.mjs", LAUNCHER % WORKER)
    node.agent('await get("/upload", {});')
    recorded = node.record("--tool", "launcher:delegate", command=("node", "launcher.mjs"))

    assert "a worker thread is not recorded, so a replay that has to run the tool delegate" in recorded.stderr
    assert node.replay().report["verdict"] == "identical"
