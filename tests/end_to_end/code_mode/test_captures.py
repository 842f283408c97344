"""Each sample agent, unchanged, against what other instrumentations really recorded of it."""

import pytest

from tests.end_to_end.code_mode.conftest import TESTS
from tests.support import captures
from tests.support.preloading import quicken_imports
from tests.traces.capturing.cases import CASES, LACKING

REFUND_TOOLS = ("lookup_order", "get_policy", "issue_refund")
HAND_WRITTEN = ("openai_chat", "openai_responses", "anthropic_stream", "anthropic_agent", "retrying", "image")
STACKS = {
    "google_adk_agent": "adk",
    "google_genai_agent": "google",
    "llama_index_agent": "llamaindex",
    "pydantic_ai_agent": "pydantic",
    "smolagents_agent": "smolagents",
    "strands_agent": "strands",
}
REFUNDS = [name for name in captures.COMPLETE if not name.endswith(("vercel_ai", "langchain_rag"))]
OTHERS = [
    "openinference__langchain_rag",
    "traceloop__langchain_rag",
    *(name for name in CASES if name.startswith(("langfuse/", "mlflow/", "troubles/"))),
    # One for each way in which a trace differs from the agent's request.
    "bedrock/botocore__converse",
    "bedrock/traceloop__converse",
    "logfire/only_new_messages",
    "monocle/chat_stream",
    "openlit/openai_chat",
]


@pytest.mark.stacks
@pytest.mark.parametrize("name", [name for name in REFUNDS + OTHERS if name not in LACKING])
def test_the_agent_gives_its_recorded_answer(project, play, take, bubblewrap, name):
    truth = captures.truth(name)
    program = truth["setup"].get("program") or name.partition("__")[2] + "_agent"
    python = TESTS.parent / ".venv-stacks" / STACKS[program] / "bin" / "python" if program in STACKS else "python"
    tools = REFUND_TOOLS if program.startswith(HAND_WRITTEN) else ()
    take(program)
    if program in ("bedrock_agent", "openai_chat_stream_agent"):
        take("refund_tools", "refund_tools.py")
        tools = [f"refund_tools:{tool}" for tool in REFUND_TOOLS]
    quicken_imports(project.folder / "agent.py")

    report, printed = play(name, *tools, python=python, isolation=("guard", "kernel")[len(name) % 2])

    assert (report.mode, report.verdict, report.divergences, report.blocked) == ("code", "consistent", [], [])
    assert report.steps_matched == report.steps_recorded
    assert printed.splitlines()[-1:] == ([truth["final_answer"]] if truth["final_answer"] else [])
