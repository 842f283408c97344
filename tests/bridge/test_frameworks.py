"""The tools and agents of Node frameworks are steps."""

import pytest

from tests.end_to_end.test_services import post, serving
from tests.support import captures
from tests.support.node import PROGRAMS

pytestmark = pytest.mark.node_packages

AGENTS = sorted(path.name for path in PROGRAMS.glob("*_agent.mjs"))
REFUND_TOOLS = ["get_policy", "issue_refund", "lookup_order"]


def steps_of(node, *kinds):
    return [step for step in node.show()["steps"] if step["kind"] in kinds]


def round_trip_commonjs(node, code):
    """Returns the recording's output and the names of the tools whose bodies a replay skips."""
    node.link_packages()
    node.write("agent.cjs", 'const { z } = require("zod");\nconst baseURL = `${process.env.PROVIDER_URL}/v1`;' + code)
    replayed = node.round_trip(command=("node", "agent.cjs"))
    return replayed.stdout, sorted(replayed.report["not_run"])


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_replays_without_its_tools(node, name):
    node.copy_agent(name)
    skipped = sorted(node.round_trip().report["not_run"])

    if name != "openai_stream_agent.mjs":  # It has no framework.
        assert skipped == REFUND_TOOLS
        counts = "SELECT count(DISTINCT call_id) AS ids, (SELECT count(*) FROM steps WHERE kind = 'agent') AS agents"
        assert node.sql(f"{counts} FROM tool_calls") == [{"ids": 3, "agents": 1}]


def test_vercel_streams_and_a_tool_that_changes_its_context(node):
    stdout, skipped = round_trip_commonjs(
        node,
        """
        const { ToolLoopAgent, tool } = require("ai");
        const model = require("@ai-sdk/openai").createOpenAI({ baseURL, apiKey: "dummy" }).chat("gpt-4o-mini");
        const inputSchema = z.object({});
        const tools = {
          lookup_order: tool({ inputSchema, async *execute() { yield "searching"; yield new Date(5); } }),
          get_policy: tool({ inputSchema, execute() { throw new RangeError("No policy"); } }),
          issue_refund: tool({ inputSchema, execute: (_, { context }) => context.ledger.push("refund") }),
        };
        (async () => {
          const ledger = [];
          const agent = new ToolLoopAgent({ id: "desk", model, tools, toolsContext: { issue_refund: { ledger } } });
          for await (const part of (await agent.stream({ prompt: "Hello" })).fullStream) {
            if (part.type === "tool-result") console.log(part.output, Boolean(part.preliminary));
            if (part.type === "tool-error") console.log(part.error instanceof RangeError, part.error.message);
          }
          console.log(ledger);
        })();
        """,
    )

    assert {"searching true", "1970-01-01T00:00:00.005Z false", "true No policy", "[ 'refund' ]"} < {
        *stdout.split("\n")
    }
    assert skipped == ["get_policy", "lookup_order"]
    assert [step["name"] for step in steps_of(node, "agent")] == ["desk"]


def test_langgraph_interrupts_and_commands_run(node):
    stdout, skipped = round_trip_commonjs(
        node,
        """
        const { Command, MemorySaver, interrupt } = require("@langchain/langgraph");
        const { ChatOpenAI } = require("@langchain/openai");
        const { ToolMessage, createAgent, tool } = require("langchain");
        const define = (name, body) => tool(body, { name, description: name, schema: z.object({}) });
        const tools = [
          define("lookup_order", async function* () { yield "searching"; return "Found"; }),
          define("get_policy", (_, { toolCall }) => {
            const messages = [new ToolMessage({ content: "Allowed", tool_call_id: toolCall.id })];
            return new Command({ update: { messages } });
          }),
          define("issue_refund", () => `Approved by ${interrupt("Refund?")}`),
        ];
        const model = new ChatOpenAI({ model: "gpt-4o-mini", apiKey: "dummy", configuration: { baseURL } });
        const agent = createAgent({ model, tools, checkpointer: new MemorySaver() });
        const config = { configurable: { thread_id: "ticket-7" } };
        (async () => {
          console.log((await agent.invoke({ messages: ["Hello"] }, config)).__interrupt__[0].value);
          const { messages } = await agent.invoke(new Command({ resume: "Ada" }), config);
          console.log(messages.filter(ToolMessage.isInstance).map((message) => message.content).join());
        })();
        """,
    )

    assert stdout == "Refund?\nFound,Allowed,Approved by Ada\n"
    assert skipped == ["lookup_order"]
    assert [step["name"] for step in steps_of(node, "human")] == ["interrupt", "interrupt"]
    assert node.sql("SELECT conversation_id FROM runs") == [{"conversation_id": "ticket-7"}]


def test_openai_agents_hand_off_and_stream(node):
    stdout, skipped = round_trip_commonjs(
        node,
        """
        const { Agent, run, setDefaultOpenAIClient, tool } = require("@openai/agents");
        setDefaultOpenAIClient(new (require("openai").OpenAI)({ baseURL, apiKey: "dummy" }));
        const define = (name, execute) => tool({ name, description: name, parameters: z.object({}), execute });
        const tools = [
          define("lookup_order", () => "Found"),
          define("issue_refund", (_, { context } = {}) => context.push("refund")),
        ];
        const refunds = new Agent({ name: "Refunds", model: "gpt-4o-mini", tools });
        const triage = new Agent({ name: "Triage", model: "gpt-4o-mini", handoffs: [refunds] });
        (async () => {
          const context = [];
          for await (const text of (await run(triage, "Hello", { context, stream: true })).toTextStream()) {
            process.stdout.write(text);
          }
          console.log(context);
        })();
        """,
    )

    assert stdout.endswith("[ 'refund' ]\n")
    assert skipped == ["lookup_order"]
    assert [step["name"] for step in steps_of(node, "agent")] == ["Triage", "Refunds"]


def test_mastra_streams_with_either_kind_of_tool(node):
    stdout, skipped = round_trip_commonjs(
        node,
        """
        const { Agent } = require("@mastra/core/agent");
        const { createTool } = require("@mastra/core/tools");
        const model = require("@ai-sdk/openai").createOpenAI({ baseURL, apiKey: "dummy" }).chat("gpt-4o-mini");
        const described = { description: "A tool.", inputSchema: z.object({}) };
        const tools = {
          lookup_order: createTool({ id: "lookup_order", ...described, execute: async () => "Found" }),
          get_policy: require("ai").tool({ ...described, execute: async () => "Allowed" }),
        };
        (async () => {
          const agent = new Agent({ id: "desk", name: "Desk", instructions: "Help.", model, tools });
          for await (const text of (await agent.stream("Hello")).textStream) process.stdout.write(text);
        })();
        """,
    )

    assert skipped == ["get_policy", "lookup_order"]
    assert [step["output"] for step in steps_of(node, "agent")] == [stdout]


def test_a_stream_that_stalls_does_not_keep_a_requests_run_open(node):
    node.link_packages()
    node.agent("""
        import { createServer } from "node:http";
        import { createOpenAI } from "@ai-sdk/openai";
        import { streamText } from "ai";
        import { z } from "zod";
        const model = createOpenAI({ baseURL: `${URL_BASE}/v1`, apiKey: "dummy" }).chat("gpt-4o-mini");
        const tools = { lookup_order: { inputSchema: z.object({}), execute: () => "Found" } };
        createServer(async (request, response) => {
          const stream = streamText({ model, tools, prompt: "Hello", stopWhen: () => false }).fullStream;
          for await (const part of stream) if (part.type === "tool-call") break;
          response.end(await ask("Was it left unread?"));
        }).listen(Number(process.env.PORT), "127.0.0.1");
    """)
    with serving(node, "node", "agent.mjs") as url:
        post(f"{url}/chat", "Hello")

    replayed = node.replay()
    assert (replayed.report["verdict"], replayed.report["warnings"]) == ("identical", [])


@pytest.mark.parametrize("capture", ["native__vercel_ai", "native_legacy__vercel_ai"])
def test_another_instrumentations_trace_replays_with_the_code(node, capture):
    node.copy_agent("vercel_ai_agent.mjs")
    node.otr("import", captures.FOLDER / capture / "traces-1.json")
    flags = "--trace-id", node.runs()[0]["trace_id"], "--", "node", "agent.mjs"

    assert node.replay(*flags).report["verdict"] == "consistent"
    node.edit("agent.mjs", "Check the order", "Ignore the order")
    assert "Ignore the order" in node.replay(*flags, status=1).stderr
