"""A secret is found in earlier records however many searches came before, and whatever happened to the spool since."""

import gzip

import pytest

from otel_agent_replay._agent.recorder import late_secrets
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.spool import frames

FOUND = "ghp_" + "a1B2c3" * 6  # The redactor knows this by its form, so any rewrite of its record removes it.


def response(text, is_compressed=False):
    body = gzip.compress(text.encode()) if is_compressed else text.encode()
    headers = [["content-encoding", "gzip"]] if is_compressed else []
    output = {"status": 200, "headers": headers}
    return frames.pack({"type": "end", "id": "1", "output": output, "cuts": [len(body)], "body": body})


@pytest.fixture
def spool(tmp_path):
    (tmp_path / "current").write_bytes(response("an-ordinary-long-word"))
    return tmp_path / "current"


def is_rewritten_for(spool, secret):
    before = spool.read_bytes()
    late_secrets.redact(spool.parent, Redactor(Policy.from_table({}, str(spool.parent))), [secret], {})
    return spool.read_bytes() != before


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("secret", ["0123456789abcdef", "short pw", "0123456789abcdef:fedcba9876543210"])
@pytest.mark.parametrize("change", ["appended", "indexed", "replaced"])
def test_a_secret_is_found_after_other_searches(spool, change, secret, is_compressed):
    assert not any(is_rewritten_for(spool, f"an-absent-secret-{number}") for number in range(3))
    holder = response(f"before{secret}after {FOUND}", is_compressed)
    spool.write_bytes(holder + response("more") if change == "replaced" else spool.read_bytes() + holder)
    if change == "indexed":
        assert not is_rewritten_for(spool, "another-absent-secret")

    assert is_rewritten_for(spool, secret)
