"""Which changes to a request or a command diverge, although they concern headers or names that look secret."""

import base64
import hashlib
import json

import pytest
from itsdangerous import URLSafeTimedSerializer

from otel_agent_replay._agent.hooks import mcp
from otel_agent_replay._agent.hooks.databases import statements
from otel_agent_replay._agent.hooks.http import messages
from otel_agent_replay._agent.hooks.processes import naming
from otel_agent_replay._agent.hooks.services.requests import Response
from otel_agent_replay.diff import calls
from otel_agent_replay.providers import noise
from otel_agent_replay.redact import credentials, placeholders, secrets
from otel_agent_replay.redact.placeholder_matcher import PlaceholderMatcher

URL = "http://shop.example/a"
ONE, OTHER = "a1B2c3D4e5F6g7H8", "z9Y8x7W6v5U4t3S2"


@pytest.fixture(autouse=True)
def no_secret_is_known(monkeypatch):
    monkeypatch.setattr(credentials, "known_values", {})
    for values in (secrets.from_environment, secrets.sent):
        monkeypatch.setattr(values, "known", {})


def header(name):
    return lambda value: messages.request("PUT", URL, [(name, value)] if value else [], b"")


def query(name):
    return lambda value: messages.request("DELETE", f"{URL}?{name}={value}", [], b"")


def field(name):
    return lambda value: messages.request(
        "POST", URL, [("content-type", "application/json")], json.dumps({name: value}).encode()
    )


def flag(name):
    return lambda value: naming.describe_command(["aws", name, value], shell=False)


def shell(line):
    return lambda value: naming.describe_command([line % value], shell=True)


def sql(text):
    return lambda value: statements.statement("psycopg", text % value)


def meaning(call):
    return calls.normalize_call(call.kind, call.name, getattr(call.input, "value", call.input), call.body)


CHANGES = {
    "key in a URL": (query("key"), "tmp/scratch.csv", "prod/customers.csv"),
    "random key in a URL": (query("key"), ONE, OTHER),
    "nonce": (query("nonce"), "7", "8"),
    "prior authorization": (field("prior_authorization"), "PA-1001", "PA-1002"),
    "licence": (field("license_key"), ONE, OTHER),
    "new password": (field("password"), "first one", "second one"),
    "flag": (flag("--key"), "tmp/scratch.csv", "prod/customers.csv"),
    "secret's name": (flag("--secret"), "staging", "production"),
    "flag in a shell": (shell("true && tool --token='%s' a"), ONE, OTHER),
    "password in SQL": (sql("ALTER USER ada PASSWORD '%s' VALID UNTIL '2030-01-01'"), "first", "second"),
    "after a password in SQL": (sql("ALTER USER ada PASSWORD 'first' VALID UNTIL '%s'"), "2030-01-01", "infinity"),
    "ACL": (header("x-amz-acl"), "private", "public-read"),
    "encryption": (header("x-amz-server-side-encryption"), "aws:kms", ""),
    "access tier": (header("x-ms-access-tier"), "Hot", "Archive"),
    "priority": (header("Priority"), "low", "urgent"),
    "key in a header": (header("X-Document-Key"), ONE, OTHER),
    "dropped credential": (header("Authorization"), f"Bearer {ONE}", ""),
    "empty credential": (header("Authorization"), f"Bearer {ONE}", "Bearer None"),
    "added credential": (header("X-Api-Key"), "", ONE),
    "dropped signature": (header("X-Signature"), ONE, ""),
    "signature of a letter": (query("signature"), "Ada_Lovelace", "Alan_Turing"),
    "idempotency key": (header("Idempotency-Key"), "order-1", "order-2"),
    "host": (header("Host"), "acme.example", "globex.example"),
    "dropped host": (header("Host"), "acme.example", ""),
    "dropped content type": (header("Content-Type"), "application/json", ""),
    "accepted type": (header("Accept"), "application/json", "*/*"),
    "account": (header("X-Account-Key"), "acme", "globex"),
    "project": (flag("--project-key"), "SHOP", "BILLING"),
    "date": (header("X-Report-Date"), "2026-01-01", "2026-02-01"),
}


@pytest.mark.parametrize(("make", "before", "after"), CHANGES.values(), ids=CHANGES)
def test_another_value_is_another_call(make, before, after, monkeypatch):
    recorded = meaning(make(before))

    assert PlaceholderMatcher().fit(recorded, meaning(make(before)))
    assert not PlaceholderMatcher().fit(recorded, meaning(make(after)))
    monkeypatch.setattr(placeholders, "_key", b"another machine's")
    assert PlaceholderMatcher().fit(recorded, meaning(make(before)))


@pytest.mark.parametrize("case", ["random key in a URL", "licence", "key in a header", "account", "project"])
def test_what_may_be_data_is_compared_without_the_key_too(case, monkeypatch):
    make, before, after = CHANGES[case]
    recorded = meaning(make(before))
    monkeypatch.setattr(placeholders, "_key", b"another machine's")

    assert not PlaceholderMatcher().fit(recorded, meaning(make(after)))
    assert not PlaceholderMatcher().fit(recorded, json.loads(placeholders.PATTERN.sub(after, json.dumps(recorded))))


@pytest.mark.parametrize("name", ["password", "DB_PW", "--pass", "client_secret", "redis_auth", "api_key"])
def test_what_a_person_may_have_chosen_has_no_checksum(name):
    assert not placeholders.PATTERN.fullmatch(secrets.redact(name, "tiger"))["checksum"]


@pytest.mark.parametrize(
    ("make", "before", "after"),
    [
        (header("Host"), "Shop.example:80", ""),
        (header("Authorization"), f"Bearer {ONE}", f"Bearer {OTHER}"),
        (header("X-Amz-Security-Token"), ONE, ""),
        (header("X-Signature"), ONE, OTHER),
        (query("X-Amz-Signature"), ONE, OTHER),
        (field("password"), hashlib.sha256(b"real").hexdigest(), hashlib.sha256(b"placeholder").hexdigest()),
        (field("id_token"), f"eyJhbGci.eyJpYXQiOjF9.{ONE}", f"eyJhbGci.eyJpYXQiOjJ9.{OTHER}"),
    ],
)
def test_a_credential_that_differs_in_each_replay_only_has_to_be_there(make, before, after):
    holes = PlaceholderMatcher()

    assert holes.fit(meaning(make(before)), meaning(make(after))) and not holes.assumed


def test_an_mcp_servers_credential_and_tenant_must_be_the_same():
    def options(**headers):
        return mcp._server_options(URL, {"headers": headers})

    assert options(Authorization=f"Bearer {ONE}") != options(Authorization=f"Bearer {OTHER}") != options()
    assert ONE not in str(options(Authorization=ONE))
    assert options(Tenant_Key="acme") != options(Tenant_Key="globex")


def test_a_services_response_header_that_may_be_data_is_hidden_and_compared():
    def result(value):
        (response := Response()).start(200, [("X-Document-Key", value)])
        return str(response.result())

    assert result(ONE) != result(OTHER) and ONE not in result(ONE)


def test_a_plain_cookie_that_a_service_sets_is_compared_and_a_session_is_not():
    def result(cookie):
        (response := Response()).start(200, [("Set-Cookie", cookie)])
        return response.result()

    assert result("plan=gold; Path=/") != result("plan=free; Path=/")
    assert result("sid=abc; Expires=Monday") == result("sid=xyz; Expires=Friday")


def test_what_a_service_puts_in_a_signed_session_is_compared():
    def result(**session):
        (response := Response()).start(200, [("Set-Cookie", f"session={signer.dumps(session)}; HttpOnly")])
        return response.result()

    signer = URLSafeTimedSerializer(ONE)
    assert result(role="admin") != result(role="guest")
    assert result(role="admin", csrf_token=ONE) == result(role="admin", csrf_token=OTHER)


def test_a_value_made_from_a_hidden_variable_fits_the_one_made_from_its_placeholder():
    secrets.learn_variable("SHOP_PASSWORD", ONE)
    logins = (
        base64.b64encode(f"ada:{one}".encode()).decode() for one in (ONE, secrets.redact_variable("SHOP_PASSWORD", ONE))
    )

    assert PlaceholderMatcher().fit(*(meaning(query("auth")(login)) for login in logins))


def test_a_file_of_credentials_may_hold_other_keys_but_the_agent_must_choose_the_same_one():
    secrets.learn_variable("TEST_KEY", ONE)
    secrets.learn_variable("LIVE_KEY", OTHER)
    recorded = meaning(query("api_key")(ONE))

    assert not PlaceholderMatcher().fit(recorded, meaning(query("api_key")(OTHER)))
    credentials.known_values.clear()
    secrets.learn_variable("TEST_KEY", "dummy")
    assert PlaceholderMatcher().fit(recorded, meaning(query("api_key")("dummy")))


@pytest.mark.parametrize(
    ("make", "value", "as_recorded"),
    [
        (query("key"), "tmp/scratch.csv", "otr-redacted"),
        (query("api_key"), ONE, "otr-redacted"),
        (field("prior_authorization"), "Given by phone", "otr-redacted"),
        (flag("--key"), "tmp/scratch.csv", "otr-redacted"),
        (sql("ALTER USER ada PASSWORD '%s'"), "open sesame", "..."),
    ],
)
def test_an_earlier_recordings_constant_is_assumed_to_be_the_same(make, value, as_recorded, monkeypatch):
    today, holes = meaning(make(value)), PlaceholderMatcher()
    earlier = json.loads(placeholders.PATTERN.sub(as_recorded, json.dumps(today)).replace(value, as_recorded))

    assert earlier != today and holes.fit(earlier, today) and holes.assumed


def test_an_earlier_recording_is_compared_in_the_headers_that_it_holds():
    sent = {"user-agent": "sdk", "x-amz-acl": "private", "x-amz-date": "20260101T000000Z", "idempotency-key": "order-1"}
    stored, script = ({"method": "PUT", "url": URL, "headers": headers} for headers in (sent, {}))

    def is_same(recorded, changes):
        today = sent | {"authorization": ONE, "x-document-key": "a", "x-amz-date": "20270101T000000Z"} | changes
        request = noise.as_recorded_in([recorded])(messages.request("PUT", URL, today.items(), b"").input)
        return calls.normalize_call("http", "", recorded, b"") == calls.normalize_call("http", "", request, b"")

    assert is_same(stored, {}) and is_same(script, {})
    assert not is_same(stored, {"x-amz-acl": "public-read"}) and not is_same(stored, {"x-amz-tagging": "a=b"})
    assert not is_same(script, {"x-tenant": "globex"})


SDK = """
    import email.utils, os, urllib.request

    def charge(url, **options):
        own = {"Idempotency-Key": os.urandom(16).hex(), "X-Ms-Date": email.utils.formatdate()}
        urllib.request.urlopen(urllib.request.Request(url + "/random", headers=own | options["headers"])).read()
"""


def test_an_idempotency_key_or_a_date_counts_if_the_agent_gave_it(project, replay, write_script):
    project.write("site-packages/payments.py", SDK)
    project.agent("""
        import email.utils, secrets, uuid
        sys.path.append("site-packages")
        import payments

        payments.charge(URL, headers={})
        payments.charge(URL, headers={"Idempotency-Key": secrets.token_hex()})
        payments.charge(URL, headers={"Idempotency-Key": str(uuid.uuid4())})
        dated = {"Date": email.utils.formatdate(), "Authorization": "Bearer abc"}
        print(urllib.request.urlopen(urllib.request.Request(URL + "/random", headers=dated)).read())
    """)
    project.round_trip()
    write_script()

    project.edit("agent.py", "formatdate(), ", "formatdate(0)} # ")
    [divergence] = project.replay_script(status=1).report["divergences"]
    assert set(divergence["expected"]) == {"headers.date", "credentials"}
    project.edit("agent.py", '"Idempotency-Key": str(uuid.uuid4())', "")
    assert "used up" in replay(status=1).report["divergences"][0]["reason"]


def test_the_agents_own_cookies_and_its_hooks_headers_count(project):
    project.env["SHOP_COOKIE"] = f"sid={ONE}; theme=dark"
    project.agent("""
        import requests, time

        def stamp(request):
            request.headers["X-Timestamp"] = str(int(time.time()))
            return request

        requests.get(URL + "/random?b", headers={"Cookie": os.environ["SHOP_COOKIE"]})
        requests.get(URL + "/random?a", cookies={"tenant": "acme"})
        print(requests.get(URL + "/random", auth=stamp).text)
    """)
    project.round_trip()
    project.env["OTR_REDACTION_KEY"] = "another machine's"

    project.edit("agent.py", ", auth=stamp", "")
    assert set(project.replay(status=1).report["divergences"][0]["expected"]["headers"]) == {"x-timestamp"}
    project.edit("agent.py", '"/random").text', '"/random", auth=stamp).text')
    project.edit("agent.py", "acme", "globex")
    assert set(project.replay(status=1).report["divergences"][0]["expected"]) == {"credentials.cookie tenant"}


def test_settings_with_secrets_replay_without_the_key_and_an_edit_is_noticed(project):
    project.write("tracked.yaml", f"password: correct horse battery\ndocument_key: {ONE}\n")
    project.agent("""
        import yaml
        settings, local = (yaml.safe_load(open(name)) for name in ("tracked.yaml", "local.yaml"))
        fetch("/random?key=" + settings["document_key"])
        print(ask(f"Log in with {settings['password']} and go on") and len(local))
    """)
    project.run("sh", "-c", "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a")
    project.write("local.yaml", "password: tiger\n")
    project.record()
    project.env["OTR_REDACTION_KEY"] = "another machine's"

    assert project.replay().report["files_changed"] == []
    project.edit("tracked.yaml", ONE, OTHER)
    project.edit("local.yaml", "\n", "\nuser: ada\n")
    assert project.replay(status=1).report["files_changed"] == ["local.yaml"]


def test_a_login_from_netrc_need_not_be_on_the_machine_that_replays(project, tmp_path):
    (netrc := tmp_path / ".netrc").write_text("machine 127.0.0.1 login ada password opensesame12\n")
    project.env["NETRC"] = str(netrc)
    project.agent("import requests\nprint(requests.get(URL + '/random').text)")
    project.record()
    netrc.unlink()

    assert project.replay().report["verdict"] == "identical"
