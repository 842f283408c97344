"""The same unchanged agent on every stack."""

import json
import re

import pytest

from tests.support.judge import PROGRAMS, judge

pytestmark = pytest.mark.stacks

TOOLS = ["get_policy", "issue_refund", "lookup_order"]
# The program, its environment, and what its framework knows of: tools, their call ids, the agent.
AGENTS = [
    ("anthropic_runner", None, {"tools", "ids"}),
    ("anthropic_stream", None, set()),
    ("google_adk", "adk", {"tools", "ids", "agent"}),
    ("google_genai", "google", set()),
    ("google_genai_afc", "google", {"tools", "ids"}),
    ("langchain_rag", None, set()),
    ("langgraph", None, {"tools", "ids", "agent"}),
    ("llama_index", "llamaindex", {"tools", "ids", "agent"}),
    ("openai_agents", None, {"tools", "ids", "agent"}),
    ("openai_chat", None, set()),
    ("openai_chat_long", None, set()),
    ("openai_responses_stream", None, set()),
    ("pydantic_ai", "pydantic", {"tools", "ids", "agent"}),
    ("smolagents", "smolagents", {"tools", "agent"}),
    ("strands", "strands", {"tools", "ids", "agent"}),
]


def test_every_agent_is_listed():
    assert {f"{name}_agent" for name, *_ in AGENTS} == {path.stem for path in PROGRAMS.glob("agents/*_agent.py")}


@pytest.mark.parametrize(("name", "stack", "knows"), AGENTS, ids=[name for name, *_ in AGENTS])
def test_an_unchanged_agent_replays(project_on, name, stack, knows):
    project = project_on(stack)

    report = judge(project, PROGRAMS / "agents" / f"{name}_agent.py", repeat=3, as_script=True).report

    assert report["verdict"] == "identical"
    if "tools" in knows:
        tools = project.sql("select name, call_id from tool_calls order by name")
        asked = {
            call["name"]: call["id"] for hit in project.provider.log for call in hit["reply"].get("tool_calls", ())
        }
        assert tools == [{"name": tool, "call_id": asked[tool] if "ids" in knows else None} for tool in TOOLS]
        assert report["blocked"] == []
    if "agent" in knows:
        agent, *rest = project.show()["steps"]
        assert (agent["kind"], agent["name"], agent["outcome"]) == ("agent", "refund_agent", "ok")
        assert agent["input"] == {"input": "Order A-1001 arrived broken. Please refund it. — Zoë"}
        assert agent["output"].startswith("Refund for A-1001")
        assert {step["parent"] for step in rest if step["kind"] in ("model", "tool")} == {agent["index"]}


def test_llama_index_gathers_results_in_the_recorded_order_whichever_finishes_first(project_on):
    project = project_on("llamaindex")
    judge(project, PROGRAMS / "agents" / "llama_index_agent.py")
    pair = [step["index"] for step in project.show()["steps"] if step["name"] in ("get_policy", "lookup_order")]
    script = project.script()
    order = re.search(r'"order": \[.*', script)[0]
    swapped = [sum(pair) - turn if turn in pair else turn for turn in json.loads(f"{{{order}}}")["order"]]
    project.edit("replay_test.files/run.json", order, f'"order": {json.dumps(swapped)}')

    assert project.replay_script().report["verdict"] == "identical"
