"""A replayed program fetches its secrets again, and none may reach a report or a stored fork."""

import json

import pytest

SECRET, ROTATED = "Zq9fromVault5566x", "Kp4rotatedLater7788"


@pytest.mark.parametrize(
    "uses",
    [
        'export SHOP_TOKEN=$value; ask "Hello $value, please"',
        'ask "Hello $value, please" -H "Authorization: Bearer $value"',
        # A replay that diverges never gets to the call that identifies it.
        'ask "Hello $value, please"; ask Again -H "Authorization: Bearer $value"',
    ],
    ids=["exported", "in a header", "identified later"],
)
def test_a_secret_from_a_vault_stays_out_of_reports_and_forks(shell, uses):
    vault = shell.folder.parent / "vault"
    vault.write_text(SECRET)
    shell.script_agent(f"value=$(cat ../vault); {{ {uses}; }} >/dev/null")
    shell.record()

    vault.write_text(ROTATED)
    results = [shell.replay(status=1)]
    vault.write_text(SECRET)
    shell.edit("agent.sh", "Hello $value, please", "$value is the one")
    if "Again" in uses:
        shell.edit("agent.sh", "ask Again", "exit; ask Again")
    results += [shell.replay(status=1), shell.fork("--keep-answers")]

    shown = "".join(result.stderr + json.dumps(result.report) for result in results)
    stored = json.dumps(shell.show("--trace-id", results[-1].report["fork_trace_id"]))
    assert "is the one" in shown and "is the one" in stored
    assert [(secret in shown, secret in stored) for secret in (SECRET, ROTATED)] == [(False, False)] * 2
