"""OAuth's authorization codes and verifiers, which only the parameters beside them identify."""

import pytest

from otel_agent_replay.redact import credentials
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from tests.redact.searching import assert_absent, everything

CODE = "0AfJohXk7Lq2vB9mTzR4wYc8NdE3sHu6"
VERIFIER = "q7Zr2LmV9xKd4TbW8nHs1JcP5fYa3GuE6oRi0XvNw-_"


@pytest.mark.parametrize(
    ("query", "secret"),
    [
        (f"code=4%2F{CODE}&state=xyz", CODE),
        ("state=xyz&code=3f9a1c07be52d8e64a10", "3f9a1c07be52d8e64a10"),
        ("grant_type=authorization_code&code=k3x9z", "k3x9z"),
        (f"client_id=shop&code_verifier={VERIFIER}", VERIFIER),
    ],
)
def test_a_code_is_redacted_in_a_url_a_form_and_a_text(query, secret):
    assert secret not in credentials.redact_url(f"http://localhost/callback?{query}")
    assert secret.encode() not in credentials.redact_body(query.encode(), "x-www-form-urlencoded", credentials.mask)
    assert secret not in Redactor(Policy()).text(f"Open http://localhost/callback?{query} now")


@pytest.mark.parametrize(
    "query",
    [
        f"code={CODE}",
        "code=SAVE10&state=CA",
        "code=BLACKFRIDAY2026SALE&state=CA",
        "code=insufficient_funds&state=failed",
        "grant_type=password&code=404",
        "code_verifier=reviewer",
    ],
)
def test_an_ordinary_code_is_kept(query):
    url = f"http://localhost/orders?{query}"

    assert credentials.redact_url(url) == Redactor(Policy()).text(url) == url


@pytest.mark.parametrize("state", ["&state=xyz", ""])
def test_a_login_keeps_neither_and_replays(project, state):
    project.agent("""
        import requests, secrets, urllib.parse
        code = urllib.parse.parse_qs(urllib.parse.urlsplit(input()).query)["code"][0]
        grant = {"code": code, "grant_type": "authorization_code", "code_verifier": secrets.token_urlsafe(48)}
        requests.post(URL + "/upload", grant), requests.post(URL + "/upload", json=grant)
        print(ask("Hello"))
        print(grant["code_verifier"], file=sys.stderr)
    """)
    recorded = project.record(stdin=f"http://localhost/callback?code=4%2F{CODE}{state}\n")

    assert_absent([CODE, recorded.stderr.split()[0]], everything(project.store))
    assert project.replay().report["verdict"] == "identical"
