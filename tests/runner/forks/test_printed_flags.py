"""The flags that otr prints for a fork hold no secret, and stay what they were for a shell."""

import shlex

import pytest

from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.runner.forks.options import ForkOptions
from otel_agent_replay.service.replays import redact_flags


@pytest.mark.parametrize("value", ['"password=Zx81kq0Lm2"', """{"password": "Zx81kq'0Lm2", "note": "it's $HOME"}"""])
def test_a_redacted_stub_can_still_be_given(value):
    flag, text = shlex.split(shlex.join(redact_flags(["--stub", f"GET /a={value}"], Policy())))

    [stub] = ForkOptions.parse(stubs=[text]).stubs
    assert (flag, stub.name) == ("--stub", "GET /a") and "Zx81kq" not in text


def test_a_base_url_loses_its_password_and_other_flags_stay(tmp_path):
    flags = ["--stub", f"a=@{tmp_path}/a.json", "--keep-answers", "--base-url", "http://ann:Zx81kq0Lm2@localhost/v1"]
    *same, url = redact_flags(flags, Policy())
    assert same == flags[:-1] and "Zx81kq" not in url and url.endswith("@localhost/v1")
