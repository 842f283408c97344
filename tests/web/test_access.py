"""Who may see the pages: each route with no token, a wrong one and each role. And what is audited."""

import shutil
import ssl
import time

import httpx
import pytest

from otel_agent_replay.governance import tokens
from otel_agent_replay.governance.tokens import ROLES, TokenRegistry
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.web.server import ROUTES, serving
from tests.store.samples import queries
from tests.support import certificates
from tests.support.contexts import context_for
from tests.web.recordings import visiting, words

# By route: a request that succeeds, and what it is audited as.
REQUESTS = {
    "/": ("GET", "/?q=Zo%C3%AB", "list"),
    "/excerpts": ("GET", "/excerpts?run={refund}", "list"),
    "/conversation": ("GET", "/conversation?id=ticket-7", "show"),
    "/runs/{id}": ("GET", "/runs/{refund}", "show"),
    "/runs/{id}/pane": ("GET", "/runs/{refund}/pane?step=1", "show"),
    "/runs/{id}/find": ("GET", "/runs/{refund}/find?q=Zo%C3%AB", "show"),
    "/runs/{id}/value": ("GET", "/runs/{refund}/value?step=1", "show"),
    "/runs/{id}/wire": ("GET", "/runs/{refund}/wire?step=1&side=request", "show"),
    "/runs/{id}/fork": ("POST", "/runs/{refund}/fork?step=2", "show"),
    "/runs/{id}/script": ("GET", "/runs/{refund}/script", "script"),
    "/compare": ("GET", "/compare?run={refund}&run={fork}", "diff"),
    "/sql": ("GET", "/sql?q=select 'Zo%C3%AB'", "query"),
    "/sql.csv": ("GET", "/sql.csv?q=select 'Zo%C3%AB'", "export"),
}


@pytest.fixture(scope="module")
def locked(shop, tmp_path_factory):
    store_path = shutil.copytree(shop.store, tmp_path_factory.mktemp("locked") / "store")
    secrets = {role: TokenRegistry(store_path).create(role, role) for role in ROLES}
    readers = {
        route: (f"r{at}", TokenRegistry(store_path).create(f"r{at}", "read")) for at, route in enumerate(REQUESTS)
    }
    with visiting(store_path, allowed_hosts=["Traces.Example"]) as client:
        client.readers = readers
        client.ask = queries(store_path)
        client.store_path, client.secrets = store_path, secrets | {"wrong": "otr_" + "0" * 64}
        yield client


def bearer(secret):
    return {"authorization": f"Bearer {secret}"}


def test_no_route_is_left_out_here():
    assert {route.path for route in ROUTES} == {*REQUESTS, "/sign-in", "/sign-out", "/api/store"}


@pytest.mark.parametrize("route", REQUESTS)
def test_a_route_takes_the_read_role_and_is_audited(locked, ids, route):
    method, path, action = REQUESTS[route]
    who, secret = locked.readers[route]
    secrets = locked.secrets | {"read": secret}
    headers = {"none": {}} | {name: bearer(secret) for name, secret in secrets.items()}

    statuses = {name: locked.request(method, path.format(**ids), headers=headers[name]).status_code for name in headers}

    assert statuses == {"none": 401, "wrong": 401, "write": 403, "read": 200, "admin": 200}
    [(done, trace_ids, asked)] = locked.ask(f"select action, trace_ids, query from audit where who = '{who}'")
    assert done == action
    assert (ids["refund"] in trace_ids) == (action in ("show", "script", "diff"))
    assert "Zo" not in (asked or "")


def test_a_browser_signs_in_and_stays_so_until_it_signs_out_or_is_revoked(locked):
    secret = TokenRegistry(locked.store_path).create("ann", "read")
    time.sleep(tokens.CACHE_SECONDS)
    with httpx.Client(base_url=locked.base_url, trust_env=False, timeout=120) as browser:

        def sign_in(token, back="/compare"):
            return browser.post("/sign-in", data={"token": token, "back": back})

        assert browser.get("/static/base.css").status_code == 200
        assert [sign_in(locked.secrets[name]).status_code for name in ("wrong", "write")] == [401, 403]
        assert sign_in(secret, back="//elsewhere.example").headers["location"] == "/"
        signed = sign_in(f" {secret}\n")
        assert signed.headers["location"] == "/compare"
        assert "HttpOnly" in signed.headers["set-cookie"] and secret not in signed.headers["set-cookie"]
        assert "ann Sign out" in words(browser.get("/compare"))
        cookie = {"cookie": signed.headers["set-cookie"].partition(";")[0]}
        browser.post("/sign-out")
        assert browser.get("/compare", headers=cookie).status_code == 401
        sign_in(secret)
        TokenRegistry(locked.store_path).revoke("ann")
        time.sleep(tokens.CACHE_SECONDS)
        assert "revoked" in words(browser.get("/compare"), 401)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:9000"}, 200),
        ({"host": "[::1]:4319", "origin": "http://[::1]:4319"}, 200),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
        ({"host": "traces.example"}, 403),
        ({"host": "127.0.0.1.traces.example"}, 403),
        ({"host": "traces.example@localhost"}, 403),
        ({"host": ""}, 403),
        ({"origin": "http://traces.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, 403),
    ],
)
def test_a_foreign_host_or_origin_is_refused(client, headers, status):
    response = client.get("/compare", headers=headers)

    assert response.status_code == status
    assert response.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")


def test_an_allowed_name_is_answered(locked):
    assert (
        locked.get("/compare", headers=bearer(locked.secrets["read"]) | {"host": "traces.example"}).status_code == 200
    )


def test_a_large_body_is_refused(client, ids):
    assert "1 MiB" in words(client.post(f"/runs/{ids['refund']}/fork?step=2", content=b" " * (2**20 + 1)), 413)


@pytest.mark.parametrize("options", [{"host": "0.0.0.0"}, {"allowed_hosts": ["traces.example"]}])
def test_beyond_loopback_nothing_is_served_without_a_token(tmp_path, options):
    with pytest.raises(OtrError, match="a token is required"), serving(context_for(tmp_path), port=0, **options):
        pass


def test_over_tls_the_cookie_is_secure(tmp_path):
    issued, secret = certificates.issue(tmp_path / "tls"), TokenRegistry(tmp_path / "store").create("ann", "read")
    trust = ssl.create_default_context(cafile=issued.authority)
    with serving(context_for(tmp_path / "store"), port=0, tls_cert=issued.certificate, tls_key=issued.key) as url:
        signed = httpx.post(f"{url}/sign-in", data={"token": secret}, verify=trust, trust_env=False, timeout=120)

    assert url.startswith("https://") and "Secure" in signed.headers["set-cookie"]
