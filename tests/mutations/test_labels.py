"""Each edit's label is what real runs show, with no recording and no replay."""

import pytest

from tests.mutations.observing import observe
from tests.mutations.scenarios import AGENTS, EDITS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("agent", AGENTS)
def test_two_runs_of_an_unedited_agent_do_the_same(agent, new_checkout, original_behaviour):
    assert observe(new_checkout(agent)) == original_behaviour(agent)


@pytest.mark.parametrize("edit", EDITS)
def test_a_real_run_proves_the_label(edit, new_checkout, original_behaviour):
    checkout = new_checkout(edit.agent)
    checkout.apply(edit)
    # The exit status is checked, so that a mistyped edit that only crashes the agent proves nothing.
    behaviour = observe(checkout, edit.exit_status)

    if edit.label == "harmless":
        assert behaviour == original_behaviour(edit.agent)
    else:
        assert behaviour != original_behaviour(edit.agent)
