"""A Node agent's timers: a replay keeps their order and their outcomes, and skips their waits."""

import pytest

from tests.end_to_end.test_services import post, serving


def test_timers_keep_their_order_among_answers_and_behave_as_without_hooks(node):
    node.agent("""
        import assert from "node:assert";
        import { scheduler, setInterval as ticks, setTimeout as sleep } from "node:timers/promises";
        import { promisify } from "node:util";
        const jitter = async () => (await get("/jitter/random"), 1);
        const heartbeat = setInterval((name) => console.log(name), 7, "beat");
        await Promise.all([40, 5, 20, 0].map(async (ms) => console.log(await sleep(ms, ms), await jitter())));
        clearInterval(+heartbeat);

        let count = 0;
        const again = await new Promise((resolve) => {
          const timer = setTimeout(function () { ++count < 3 ? this.refresh() : resolve(this === timer); }, 2);
        });
        for await (const tick of ticks(2, "tick")) if (console.log(tick), ++count == 5) break;
        await scheduler.wait(2);
        await promisify(setTimeout)(2);
        await assert.rejects(sleep(60_000, 0, { signal: AbortSignal.timeout(5) }), (error) => {
          return error.name == "AbortError" && error.cause.name == "TimeoutError";
        });
        await assert.rejects(sleep(1, 0, { ref: "no" }), { code: "ERR_INVALID_ARG_TYPE" });
        assert.throws(() => setTimeout("code"), { code: "ERR_INVALID_ARG_TYPE" });
        const idle = setTimeout(() => console.log("never"), 60_000).unref();
        console.log(again, count, idle.hasRef(), idle.constructor.name);
    """)

    assert "never" not in node.round_trip().stdout


def test_a_pause_is_skipped_and_a_timeout_that_did_not_fire_is_held_back(node):
    node.write("node_modules/retry/index.js", "exports.pause = (ms) => new Promise((done) => setTimeout(done, ms));")
    node.agent("""
        import { pause } from "retry";
        await pause(5);
        const timeout = setTimeout(() => console.log("too late"), 400);
        await get("/random");
        clearTimeout(timeout);
        console.log(await ask("Hello"));
    """)
    recorded = node.record()
    node.edit("agent.mjs", "pause(5)", "pause(3_600_000)")
    node.edit("agent.mjs", 'await get("/random");', 'await pause(500);\nawait get("/random");')

    replayed = node.replay()

    assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")


@pytest.mark.slow
def test_a_timeout_that_fired_does_so_between_answers_until_it_is_lengthened(node):
    node.agent("""
        const timed = fetch(`${URL_BASE}/slow/3/random`, { signal: AbortSignal.timeout(300) });
        const others = async () => console.log(await get("/random"), await get("/slow/0.4/random"));
        await Promise.all([timed.catch((error) => console.log(error.name)), others()]);
    """)
    assert node.round_trip().stdout.startswith("TimeoutError")
    node.edit("agent.mjs", "(300)", "(30_000)")

    assert "nothing cancels it now" in node.replay(status=1).stderr


def test_timers_and_input_in_a_tool_that_is_skipped_or_runs_again(node):
    node.agent("""
        import { once } from "node:events";
        import { setTimeout as sleep } from "node:timers/promises";
        const within = (ms, work) => Promise.race([work, sleep(ms, "timed out")]);
        async function confirm() {
          const [answer] = await once(process.stdin, "data");
          const pauses = within(600, sleep(10).then(() => sleep(10, "rested")));
          return [`${answer}`, await within(600, get("/random")), await pauses, await within(5, sleep(50))];
        }
        console.log(await confirm(), await ask("Hello"));
    """)
    skipped = node.round_trip("--tool", "agent:confirm", stdin="yes")
    node.edit("agent.mjs", "const within", "const unrelated = 1;\nconst within")

    rerun = node.replay()

    assert (rerun.stdout, rerun.report["verdict"], rerun.report["not_run"]) == (skipped.stdout, "identical", [])


@pytest.mark.slow
def test_a_service_keeps_its_intervals_running_for_the_replayed_request(node):
    node.agent("""
        import { createServer } from "node:http";
        const waiting = [];
        setInterval(() => waiting.splice(0).forEach((release) => release()), 300);
        createServer(async (request, response) => {
          const released = new Promise((release) => waiting.push(() => release("released")));
          response.end(await ask(await released));
        }).listen(Number(process.env.PORT), "127.0.0.1");
    """)
    with serving(node, "node", "agent.mjs") as url:
        post(f"{url}/ticket", "Hello")
    node.write("otr.toml", "idle_seconds = 3")

    assert node.replay().report["verdict"] == "identical"
