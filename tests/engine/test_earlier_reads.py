"""Which calls of earlier requests may answer a later one."""

import pytest

from otel_agent_replay.engine.earlier_reads import EarlierReads
from otel_agent_replay.model.run import PROLOGUE, Http, Step


@pytest.mark.parametrize(
    ("method", "path", "request_body", "response_body", "is_read"),
    [
        ("GET", "/orders/7", b"", b"{}", True),
        ("POST", "/oauth/token", b"", b'{"access_token": "a"}', True),
        ("POST", "/connect", b"grant_type=client_credentials", b'{"access_token": "a"}', True),
        ("POST", "/refunds", b"{}", b'{"token": "a"}', False),
        ("POST", "/authorizations", b"{}", b'{"token": "a"}', False),
        ("POST", "/cards/auth", b"{}", b'{"approved": true}', False),
        ("DELETE", "/token", b"", b'{"token": "a"}', False),
    ],
)
def test_of_requests_that_may_write_only_one_for_a_token_is_a_read(method, path, request_body, response_body, is_read):
    request = {"method": method, "url": f"http://shop.example{path}", "headers": {}}
    http = Http(request, request_body, {"status": 200, "reason": "OK", "headers": []}, [response_body])
    step = Step(1, "http", path, http, parent=PROLOGUE, in_run=False, is_earlier=True)

    assert bool(EarlierReads([step]).steps) == is_read
