"""A Node agent's commands are steps, which a replay answers and never runs."""

import json
import os
import textwrap

from tests.bridge.test_files import commit

IMPORTS = """
import { exec, execFile, execFileSync, execSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
const show = async (action) => {
  try { console.log(await action()); }
  catch (error) { console.log(error.message, error.code, error.status, error.signal, error.killed, error.stdout); }
};
"""

EVERY_FORM = r"""
await show(() => execSync("echo ran >> effects; printf 'caf\\303\\251 \\377'"));
await show(() => execFileSync("tr", ["a-z", "A-Z"], { input: "quiet", encoding: "utf8" }));
await show(() => execSync("echo partial; exit 3", { encoding: "utf8" }));
await show(() => ({ ...spawnSync("no-such-program"), error: undefined }));
await show(() => execFileSync("sleep", ["9"], { timeout: 20 }));
await show(() => promisify(exec)("echo $GREETING; echo warned >&2", { env: { ...process.env, GREETING: "hello" } }));
await show(() => promisify(exec)("exit 4"));
await show(() => promisify(execFile)("no-such-program"));
await show(() => promisify(execFile)("sleep", ["9"], { timeout: 20 }));
await show(() => promisify(execFile)("sleep", ["9"], { signal: AbortSignal.timeout(20) }));
await show(() => promisify(exec)("head -c 300000 /dev/zero", { maxBuffer: 5 }));

const counter = spawn("wc", ["-c"]);
counter.stdin.end("x".repeat(2 ** 20));
for await (const chunk of counter.stdout) console.log(String(chunk));

const sleeper = spawn("sh", ["-c", "echo ready; exec sleep 9"], { detached: true });
await once(sleeper.stdout, "data");
process.kill(-sleeper.pid, "SIGKILL");
console.log(await once(sleeper, "close"));

execSync("echo made > made.txt");
console.log(fs.readFileSync("made.txt", "utf8"));
await ask("Hello");
"""

SERVER = """
import { createInterface } from "node:readline";
const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
for await (const line of createInterface({ input: process.stdin })) {
  const { id, params } = JSON.parse(line);
  if (id === undefined) continue;
  setTimeout(() => (send({ id, result: [params, Math.random()] }), console.error("served")), Math.random() * 20);
}
"""

CLIENT = """
const server = spawn(process.execPath, ["server.mjs"]);
const waiting = new Map();
let lastId = 0;
const lines = createInterface({ input: server.stdout });
lines.on("line", (line) => waiting.get(JSON.parse(line).id)(JSON.parse(line).result));
const send = (message) => server.stdin.write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\\n");
const request = (params) => new Promise((resolve) => {
  waiting.set(++lastId, resolve);
  send({ id: lastId, method: "tools/call", params });
});
send({ method: "notifications/initialized" });
await Promise.all(["a", "b", "c"].map(async (name) => console.log(await request(name))));
console.log(await ask(JSON.stringify(await request("last"))));
server.stdin.end();
console.log(await once(server, "close"));
"""


def write_agent(node, code):
    node.agent(IMPORTS + textwrap.dedent(code))


def test_every_form_behaves_as_without_otr_and_never_runs_again(node):
    write_agent(node, EVERY_FORM)
    unrecorded = node.run("node", "agent.mjs")

    def replay_without_the_output():
        (node.folder / "made.txt").unlink()
        return node.replay()

    assert node.round_trip(replay=replay_without_the_output).stdout == unrecorded.stdout


def test_other_input_variables_or_commands_diverge(node):
    write_agent(
        node,
        """
        execSync("true", { env: { ...process.env, MODE: "dry" } });
        console.log(execSync("wc -c", { input: "same" }).toString());
    """,
    )
    node.record()
    node.edit("agent.mjs", '"dry"', '"wet"')
    assert "wet" in node.replay(status=1).stderr
    node.edit("agent.mjs", '"same"', '"SAME"')
    node.edit("agent.mjs", "console.log(execSync", 'await show(() => execSync("touch added"));\nconsole.log(execSync')

    report = json.dumps(node.replay(status=1).report)
    assert all(text in report for text in ("touch added", "SAME"))


def test_a_long_lived_server_is_answered_whatever_the_ids_and_is_stale_once_edited(node):
    node.write("server.mjs", SERVER)
    write_agent(node, CLIENT)
    commit(node, "agent.mjs", "server.mjs")

    def replay_with_other_ids():
        node.edit("agent.mjs", "lastId = 0", "lastId = 40")
        return node.replay()

    node.round_trip(replay=replay_with_other_ids)
    node.edit("server.mjs", "[params,", "[params, 1,")

    assert "server.mjs" in node.replay(status=3).stderr


def test_a_child_gets_the_environment_that_it_would_have_had(node):
    node.env |= {"NODE_OPTIONS": "--no-warnings", "PYTHONPATH": "lib"}
    write_agent(node, 'console.log(execFileSync("env", { encoding: "utf8" }).split("\\n").sort().join("\\n"));')

    assert node.record().stdout == node.run("node", "agent.mjs").stdout


def test_the_first_commands_use_the_files_that_they_open(node):
    node.write("policy.md", "Refund nothing")
    node.write("README.md", "Not read")
    node.write("rules.md", "Be kind")
    write_agent(
        node,
        """
        console.log(execSync("ls | grep poli | xargs cat").length);
        spawn("sh").stdin.end("ls | grep rul | xargs cat\\n");
    """,
    )
    os.utime(node.folder / "README.md", (0, 0))  # Git opens a file that is as new as its index.
    commit(node, ".")
    node.record()
    node.edit("policy.md", "nothing", "everything")
    node.edit("README.md", "Not", "Never")
    node.edit("rules.md", "kind", "strict")

    reasons = [divergence["reason"] for divergence in node.replay(status=3).report["divergences"]]
    assert sorted(reason.split()[0] for reason in reasons) == ["policy.md", "rules.md"]


def test_a_skipped_tool_takes_its_writes_and_its_childs_output_along(node):
    write_agent(
        node,
        """
        const [shell, ledger] = [spawn("sh"), fs.createWriteStream("ledger.txt")];
        const run = async (line) => (shell.stdin.write(`${line}\\n`), String(await once(shell.stdout, "data")));
        async function pay(amount) {
          ledger.write(`paid ${amount}`);
          return run(`echo ${amount} $$`);
        }
        ledger.write("opened");
        console.log(await pay(1), await run("date +%N"), await pay(2));
        ledger.end("closed");
        shell.stdin.end();
    """,
    )
    assert node.round_trip("--tool", "agent:pay").report["not_run"]
    node.edit("agent.mjs", "paid ", "owed ")

    assert "owed 1" in node.replay(status=1).stderr
