"""A Node tool's step: when its body runs, what its values keep, and what can be done with its run."""

import json

TOOLS = "--tool", "agent:lookup", "--tool", "agent:refund"
REFUND = """
    async function lookup(id) {
      return { id: (await get(`/orders/${id}`), id), due: new Date(0), tags: new Set(["late"]) };
    }
    const refund = async ({ id, due }) => (await get("/refunds", { id, due }), "Refunded");
    const order = await lookup("A-1001");
    console.log(await ask(`Refund ${order.id}?`), await refund(order));
"""


def test_values_keep_their_types_through_redaction_and_a_script(node):
    node.agent("""
        class Money { constructor(cents) { this.cents = cents; } }
        class Declined extends RangeError {}
        function values() {
          const cause = Object.assign(new TypeError("Bad"), { code: "E_BAD" });
          const errors = [new AggregateError([1], "All", { cause }), new DOMException("Late", "TimeoutError")];
          return {
            scalars: [new Date(5), 10n ** 30n, undefined, NaN, -Infinity, /a+/gi, new URL("http://shop.test/a").href],
            containers: [new Set([2, 1]), new Map([[1, "one"]]), { $type: "x" }, new URLSearchParams("a=1")],
            binary: [Buffer.from("a"), new Uint8Array([1]), new Float32Array([0.5]), new BigInt64Array([2n])],
            errors: errors.map((error) => Object.assign(error, { stack: "" }, error.cause && (cause.stack = ""))),
          };
        }
        const login = () => new Map([["password", "correct-horse-7731"]]);
        const price = async () => new Money(500);
        async function pay() { throw new Declined("No funds"); }
        const { errors: [all, late], ...rest } = values();
        console.dir(rest, { depth: null });
        console.log(all.errors, all.cause instanceof TypeError, all.cause.code, late.name, late.code, login().size);
        console.log(await price(), await pay().catch((error) => error instanceof Declined));
    """)

    def replay_script():
        assert "correct-horse" not in node.script()
        return node.replay_script()

    flags = (f"--tool=agent:{name}" for name in ("values", "login", "price", "pay"))
    assert node.round_trip(*flags, replay=replay_script).report["not_run"] == ["values", "login"]
    outputs = {row["name"]: row["result"] for row in node.sql("SELECT name, result FROM tool_calls")}
    assert outputs["price"] == {"cents": 500}
    assert outputs["values"]["containers"][:2] == [[2, 1], {"1": "one"}]
    assert "1970-01-01T00:00:00.005Z" in node.otr("show", "--last", "--step", "1").stdout


def test_a_body_runs_once_a_package_has_changed(node):
    node.write("node_modules/shop/package.json", '{"version": "1.0.0"}')
    node.write("node_modules/shop/index.js", 'module.exports = require("fees");')
    node.write("node_modules/shop/node_modules/fees/package.json", '{"version": "1.0.0"}')
    node.write("node_modules/shop/node_modules/fees/index.js", "module.exports = 5;")
    node.agent("""
        async function fee() { return (await import("shop")).default; }
        console.log(typeof (await fee()));
    """)
    assert node.round_trip("--tool", "agent:fee").report["not_run"] == ["fee"]
    node.edit("node_modules/shop/node_modules/fees/package.json", "1.0.0", "2.0.0")
    node.edit("node_modules/shop/node_modules/fees/index.js", "5", "7")

    assert "fee reaches fees 2.0.0 (was 1.0.0)" in node.replay(status=1).stderr


def test_a_body_runs_once_a_module_that_only_it_loads_has_changed(node):
    node.write("../library.mjs", "export default 1;")
    node.write("otr.toml", 'packages = ["ours"]')
    node.write("node_modules/ours/index.js", "module.exports = 1;")
    node.agent("""
        async function rates() { return [(await import("../library.mjs")).default, (await import("ours")).default]; }
        console.log((await rates()).length);
    """)
    assert node.round_trip("--tool", "agent:rates").report["not_run"] == ["rates"]

    for module in ("../library.mjs", "node_modules/ours/index.js"):
        node.edit(module, "1", '"other"')
        assert "step 1 (rates) ran again" in node.replay(status=1).stderr
        node.edit(module, '"other"', "1")


def test_forks_and_origins(node):
    node.agent(REFUND)
    node.record(*TOOLS)
    run = "--trace-id", node.runs()[0]["trace_id"]
    origins = json.loads(node.otr("why", run[1], "--step", "4", "--json").stdout)
    assert {origin["source_step"] for origin in origins if origin["value"] == "A-1001"} == {1}

    node.edit("agent.mjs", "Refund $", "Repay $")
    kept = node.replay(*run, "--keep-answers").report
    assert (kept["verdict"], kept["kept_answers"]) == ("forked", [3])

    node.edit("agent.mjs", 'lookup("A-1001")', 'lookup("A-7")')
    stubs = "--stub", 'lookup={"id": "A-7"}', "--stub", 'refund="Stubbed"'
    live = node.fork(*stubs, "--live-from", "1", "--base-url", f"{node.provider.url}/v1", run=run)
    assert (live.report["live_calls"], live.stdout.split()[-1]) == (1, "Stubbed")


def test_what_cannot_be_hooked_is_named(node):
    node.write("node_modules/ai/index.js", "exports.generateText = () => 1;")
    node.agent('import "ai"; const lookup = { execute() {} };')
    warnings = node.record("--tool", "agent:lookup", "--entry", "agent:main").stderr

    assert "the hook for ai does not fit generateText and streamText in the installed version" in warnings
    assert "agent:lookup was not found" in warnings
    assert "--entry is for Python" in warnings
