"""The clock, random values and environment variables of a Node agent."""

import json

import pytest

from tests.support import captures

SECRET = "sk-proj-Zq81mXv04LbT7yHc29Kd"


def test_the_clock_and_random_values_replay_after_harmless_edits(node):
    node.write("node_modules/stamps/index.js", "exports.stamp = () => `${Date.now()} ${Math.random()}`;")
    node.agent("""
        import { randomUUID } from "node:crypto";
        import { stamp } from "stamps";
        class Deadline extends Date {}
        const fine = new Intl.DateTimeFormat("en", { second: "numeric", fractionalSecondDigits: 3 });
        console.log(Date.now(), new Date(), Date(), new Deadline(), fine.format(), fine.formatToParts());
        console.log(Math.random(), Array.from({ length: 2 }, Math.random), stamp());
        console.log(await ask(`${randomUUID()} ${crypto.randomUUID()}`));
    """)
    recorded = node.record()
    node.edit("agent.mjs", "class Deadline", "// A comment.\nclass Deadline")
    node.edit("agent.mjs", "fine", "precise")
    node.edit("agent.mjs", "console.log(await", "console.error(Math.random(), Date.now());\nconsole.log(await")

    replayed = node.replay()

    assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")
    assert "Date.now (agent.mjs) was not in the recording, so it got the recording's time" in replayed.stderr


@pytest.mark.node_packages
def test_ids_from_packages_replay_and_a_changed_kind_of_id_does_not(node):
    node.link_packages()
    node.agent("""
        import { customAlphabet, nanoid } from "nanoid";
        import { v1, v4, v7 } from "uuid";
        console.log(await ask([nanoid(), customAlphabet("abcdef", 12)(), v1(), v4(), v7()].join(" ")));
    """)
    node.round_trip()
    node.edit("agent.mjs", "nanoid()", "nanoid(8)")

    assert node.replay(status=1).report["verdict"] == "diverged"


@pytest.mark.slow
def test_entropy_is_never_stored_and_is_volatile_as_durations_are(node):
    node.agent("""
        import { randomBytes, randomInt } from "node:crypto";
        const [started, precise] = [performance.now(), process.hrtime.bigint()];
        console.error(crypto.getRandomValues(Buffer.alloc(16)).toString("hex"));
        await ask(`${randomBytes(16).toString("hex")} ${randomInt(1e9, 2e9)}`);
        console.log(performance.now() - started, process.hrtime.bigint() - precise);
    """)
    key = node.record().stderr.split()[0]

    assert node.replay().report["verdict"] == "consistent"
    assert key not in json.dumps(node.sql("select * from spans"))


def test_hooked_built_ins_behave_as_they_do_without_hooks(node):
    node.agent("""
        import assert from "node:assert";
        import crypto from "node:crypto";
        import { promisify, types } from "node:util";
        class Deadline extends Date {}
        const cloned = structuredClone(new Date(5));
        assert(cloned instanceof Date && cloned.constructor === Date && types.isDate(new Date()));
        assert(new Deadline() instanceof Deadline && Number.isNaN(+new Date(undefined)));
        assert.deepStrictEqual(cloned, new Date(5));
        assert.deepEqual([Date.name, Date.length, Date.now.name, Math.random.length], ["Date", 7, "now", 0]);
        assert.throws(() => process.hrtime("never"), { code: "ERR_INVALID_ARG_TYPE" });
        assert(process.hrtime(process.hrtime())[1] >= 0 && process.hrtime.bigint() > 0n);
        assert.equal((await promisify(crypto.randomBytes)(5)).length, 5);
        assert.deepEqual([...crypto.randomFillSync(new Uint16Array(4), 1, 2)].filter((_, at) => at % 3 == 0), [0, 0]);
        process.env.NUMBER = 5;
        assert(process.env.NUMBER === "5" && Object.hasOwn(process.env, "NUMBER") && !("ABSENT" in process.env));
        assert.equal(structuredClone({ env: process.env }).env.NUMBER, "5");
        assert(delete process.env.NUMBER && !process.env.hasOwnProperty("NUMBER"));
        console.log(await ask("Hello"));
    """)

    node.round_trip()


@pytest.mark.parametrize("command", [("node", "--env-file=.env", "agent.mjs"), ("npm", "start", "--silent")])
def test_a_replay_needs_no_env_file(node, command):
    node.write(".env", "SHIFT=night")
    node.write("package.json", json.dumps({"scripts": {"start": "node --env-file .env agent.mjs"}}))
    node.agent("console.log(process.env.SHIFT, await ask(process.env.SHIFT));")

    def replay_without_file():
        (node.folder / ".env").unlink()
        return node.replay()

    assert node.round_trip(command=command, replay=replay_without_file).stdout.startswith("night")


def test_variables_replay_on_a_machine_that_lacks_them(node):
    variables = {
        "TONE": "calm",
        "LATE": "yes",
        "FLAG_1": "on",
        "REGION": "north",
        "SHOP_API_KEY": SECRET,
        "UNREAD": "private-remark",
    }
    node.env |= variables
    node.write("late.mjs", "export const show = (settings) => console.log(settings.LATE);")
    node.write(".env", "SHIFT=night")
    node.write("node_modules/shop/index.js", "exports.key = () => process.env.SHOP_API_KEY;")
    node.agent("""
        import { env } from "node:process";
        import { key } from "shop";
        process.loadEnvFile();
        const settings = { ...process.env };
        for (const name in env) if (name.startsWith("FLAG_")) console.log(env[name]);
        (await import("./late.mjs")).show(settings);
        await fetch(`${URL_BASE}/random`, { headers: { authorization: `Bearer ${key()}` } });
        console.log(await ask(`${env.TONE} ${settings.REGION} ${env.SHIFT} ${env.MOOD}`));
    """)
    recorded = node.record()
    node.env = {name: value for name, value in node.env.items() if name not in variables} | {"MOOD": "new"}
    (node.folder / ".env").unlink()

    replayed = node.replay()

    assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")
    stored = json.dumps(node.sql("select * from spans"))
    assert "north" in stored
    assert SECRET not in stored
    assert "private-remark" not in stored


def test_another_instrumentations_trace_gives_dummies_for_credentials(node):
    node.env["SHOP_TOKEN"] = SECRET
    node.write("node_modules/sdk/index.js", "exports.keys = [process.env.MODEL_API_KEY, process.env.MODEL_TOKEN];")
    node.agent("""
        import { keys } from "sdk";
        const { SHOP_TOKEN, DB_PASSWORD, TONE } = process.env;
        console.log(JSON.stringify([...keys, SHOP_TOKEN, DB_PASSWORD, TONE, { ...process.env }.MAIL_SECRET]));
    """)
    node.otr("import", captures.FOLDER / "native__vercel_ai/traces-1.json")

    replayed = node.replay("--trace-id", node.runs()[0]["trace_id"], "--", "node", "agent.mjs", status=None)

    names = ["MODEL_API_KEY", None, "SHOP_TOKEN", "DB_PASSWORD", None, "MAIL_SECRET"]
    assert json.loads(replayed.stdout) == [name and f"otr-redacted-{name}" for name in names]
