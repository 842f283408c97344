"""Under default settings, a replay fails after each edit that changes behaviour, and passes after each other one."""

import pytest

from tests.mutations.scenarios import AGENTS, EDITS, SCENARIOS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("agent", AGENTS)
def test_an_unedited_agent_passes(agent, recorded_checkout):
    assert recorded_checkout(agent).replay().report["verdict"] == SCENARIOS[agent].best_verdict


@pytest.mark.parametrize("edit", EDITS)
def test_the_verdict_follows_the_label(edit, recorded_checkout):
    checkout = recorded_checkout(edit.agent)
    checkout.apply(edit)
    replayed = checkout.replay(status=None)

    assert replayed.report, replayed.stderr
    outcome = replayed.status, replayed.report["verdict"]
    if edit.label == "harmless":
        assert outcome == (0, SCENARIOS[edit.agent].best_verdict), replayed.stderr
    else:
        assert outcome in {(1, "diverged"), (3, "incomplete")}, replayed.stderr
