"""A fork that stopped is `cancelled` everywhere, and keeps the request that stopped it."""

import pytest

from otel_agent_replay.runner.forks.options import ForkOptions
from otel_agent_replay.service import comparisons, repository
from otel_agent_replay.service.selection import RunId
from tests.support.contexts import context_for

AGENT = """
    import otel_agent_replay as otr

    @otr.tool
    def lookup():
        return "gold"

    @otr.tool
    def advise(tier):
        return ask(tier)

    @otr.tool
    def sign_in(tier, password):
        pass

    @otr.agent
    def handle():
        tier = lookup()
        sign_in(tier if tier == "new" else "", tier[::-1] + "-hunter2" if tier == "new" else "")
        return advise(tier)

    print(handle())
"""


@pytest.mark.parametrize("is_hosted", [False, True], ids=["command", "function"])
def test_it_has_one_status_and_its_diff_shows_the_request(project, replay, last_run, is_hosted):
    project.agent(AGENT if is_hosted else AGENT.replace("@otr.agent", ""))
    project.record()
    parent, context = last_run(), context_for(project.store)

    def fork(tier):
        report = replay(ForkOptions.parse([f'1.output="{tier}"'])).report
        assert report["verdict"] == "stopped"
        return repository.load(context, RunId(report["fork_trace_id"]))

    stopped = fork("basic")
    assert (stopped.outcome, [step.outcome for step in stopped.steps]) == ("cancelled", ["ok", "ok", "cancelled"])
    query = (
        "select status from runs where trace_id = $1 union all select distinct status from spans where trace_id = $1"
    )
    rows = repository.fetch_rows(repository.open_store(context), query, [stopped.trace_id])
    assert [row["status"] for row in rows] == ["cancelled", "unset"]
    diff = comparisons.compare(parent, stopped, None)
    assert diff.verdict == "undecided"
    assert [(change.steps, change.actual) for change in diff.changes] == [
        ((1, 1), {"output": "basic"}),
        ((3, 3), {"input.tier": "basic"}),
        ((4, None), {"body.messages[0].content": "basic"}),
    ]
    request = fork("new").stop["actual"]
    assert request["arguments.tier"] == "new" and request["arguments.password"].startswith("otr-redacted")
