"""A secret in a URL has one placeholder, whether it is percent-encoded or not."""

from urllib.parse import quote

import pytest

from otel_agent_replay.redact import placeholders
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from tests.redact.searching import assert_absent, everything

KEY = "q7Zr2LmV/9xKd4TbW+8nHs1JcP=="


@pytest.mark.parametrize("url", ["http://shop/?api_key={}&page=2", "http://shop/?token={}", "redis://ann:{}@shop/0"])
@pytest.mark.parametrize("secret", [KEY, "Xk7Lq2vB9mTz&R4wYc8 NdE3sHu6"])
def test_it_gets_the_placeholder_of_its_decoded_value(url, secret):
    redactor, text = Redactor(Policy()), f"Open {url} now"
    redacted = redactor.text(text.format(quote(secret, safe="")))
    placeholder = redactor.text(secret)

    assert redacted == text.format(placeholder)
    assert placeholder.endswith(placeholders.make("secret", secret).rpartition("-")[2])


def test_an_agent_that_decodes_and_sends_it_replays(project):
    project.agent("""
        import requests, urllib.parse
        url = input()
        key = urllib.parse.parse_qs(urllib.parse.urlsplit(url).query)["api_key"][0]
        requests.post(URL + "/upload", params={"api_key": key}, json={"api_key": key, "note": key, "from": url})
        requests.post(URL + "/upload", headers={"Authorization": f"Bearer {key}"})
        print(ask("Hello"))
    """)
    project.record(stdin=f"http://localhost/start?api_key={quote(KEY, safe='')}\n")

    assert_absent(["9xKd4TbW"], everything(project.store))
    assert project.replay().report["verdict"] == "identical"
