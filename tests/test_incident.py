"""The commands of docs/incident.md, as they stand there."""

import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[1] / "docs" / "incident.md"


@pytest.mark.slow
def test_from_the_alert_to_the_committed_test(refunded):
    commands = "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL))
    refunded.env["MODEL_URL"] = refunded.provider.url + "/v1"
    setup = "git init --quiet && git config user.name Test && git config user.email test@example.com\n"
    result = refunded.run("bash", "-euc", setup + commands)
    for said in ("Somebody should look.", "The prompt has changed.", "The runs differ.", "1 passed"):
        assert said in result.stdout
    for said in ("otr: identical", "otr: stopped", "No refunds for damaged goods.", "3 forks", "Updated refund.py"):
        assert said in result.stderr
    assert "name the amount" in refunded.run("git", "show", "HEAD:cases/refund.py").stdout
    assert refunded.provider.hits["POST /refunds"] == 1
