"""Another credential never passes, and the same one does, with the redaction key or without it."""

import base64
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from otel_agent_replay._agent.hooks.http import messages
from otel_agent_replay.redact import credentials, origins, placeholders, secrets
from tests.redact.searching import assert_absent, everything

TEST_KEY, LIVE_KEY = "test-a1B2c3D4e5F6", "live-z9Y8x7W6v5U4"

AGENT = """
    import hashlib, tomllib, requests, settings

    def get(client=requests, **options):
        return client.get(os.environ["SHOP_URL"], **options).json()

    user, admin = requests.Session(), requests.Session()
    as_user, as_admin = get(user), get(admin)
    keys = tomllib.load(open("secrets.toml", "rb"))
    get(headers={"Authorization": "Bearer " + os.environ["STRIPE_TEST_KEY"]})
    get(headers={"Authorization": "Bearer " + as_user["access_token"]})
    get(headers={"Authorization": "Bearer " + as_user["ticket"]})
    get(headers={"X-Api-Key": keys["test"]["api_key"]})
    get(headers={"X-Api-Key": "0123456789abcdef0123456789abcdef"})
    get(headers={"X-Api-Key": hashlib.sha256(os.environ["STRIPE_TEST_KEY"].encode()).hexdigest()})
    get(params={"key": as_user["document"]})
    get(auth=("ada", settings.READER))
    user.cookies.set("tenant", "acme")
    get(client=user)
    requests.post(os.environ["SHOP_URL"], json={"password": "first one"})
"""
SWAPS = {
    "variable": ('+ os.environ["STRIPE_TEST_KEY"]', '+ os.environ["STRIPE_LIVE_KEY"]'),
    "issued token": ('as_user["access_token"]', 'as_admin["access_token"]'),
    "token under no telling name": ('as_user["ticket"]', 'as_admin["ticket"]'),
    "section of a credentials file": ('keys["test"]', 'keys["live"]'),
    "literal that looks computed": ("0123456789abcdef0", "ffffffffffffffff0"),
    "constant of an unchanged module": ("settings.READER", "settings.WRITER"),
    "user": ('"ada"', '"root"'),
    "cookie in a jar": ("acme", "globex"),
    "cookie dropped": ('user.cookies.set("tenant", "acme")', ""),
    "session": ("get(client=user)", 'get(admin, cookies={"tenant": "acme"})'),
    "session dropped": ("get(client=user)", 'get(cookies={"tenant": "acme"})'),
    "password": ("first one", "first one too"),
}
NEED_THE_KEY = ("token under no telling name", "password")
QUICK = ("variable", "session", "password")


class Login(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        issued = {"access_token": os.urandom(16).hex(), "ticket": os.urandom(16).hex(), "document": "q1W2e3R4t5Y6"}
        body = json.dumps(issued).encode()
        self.send_response(200)
        self.send_header("Set-Cookie", f"sid={os.urandom(4).hex()}; Path=/; Max-Age=60")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def shop(project):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Login)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    project.env |= {"SHOP_URL": f"http://127.0.0.1:{server.server_port}/auth/login"}
    project.env |= {"STRIPE_TEST_KEY": TEST_KEY, "STRIPE_LIVE_KEY": LIVE_KEY}
    project.agent(AGENT)
    project.write("settings.py", 'READER, WRITER = "tiger", "lions"\n')
    project.run("sh", "-c", "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a")
    project.write("secrets.toml", '[test]\napi_key = "file-93kd02mfh47s"\n[live]\napi_key = "file-77qp01zzr35x"\n')
    project.record()
    server.shutdown()
    server.server_close()
    return project


@pytest.mark.parametrize(
    "swap", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in SWAPS]
)
def test_another_credential_never_passes(shop, swap):
    shop.edit("agent.py", *SWAPS[swap])

    assert shop.replay(status=1).report["verdict"] == "diverged"
    shop.env["OTR_REDACTION_KEY"] = "another machine's"
    assert shop.replay(status=None).report["verdict"] == ("incomplete" if swap in NEED_THE_KEY else "diverged")


def test_the_same_credentials_pass_after_a_harmless_edit_a_rotation_and_a_move(shop):
    assert_absent([TEST_KEY, "93kd02mfh47s", "tiger", "first one"], everything(shop.store) + shop.script())
    shop.edit("agent.py", "user, admin =", "import logging\nlogging.info('Starting')\nuser, admin =")
    shop.edit("secrets.toml", "93kd", "04le")
    shop.env["STRIPE_TEST_KEY"] = "rotated-q1W2e3R4t5"

    assert shop.replay().report["verdict"] == shop.replay_script().report["verdict"] == "identical"
    del shop.env["STRIPE_TEST_KEY"], shop.env["STRIPE_LIVE_KEY"]
    shop.env["OTR_REDACTION_KEY"] = "another machine's"
    assert shop.replay().report["verdict"] == shop.replay_script().report["verdict"] == "consistent"


def test_outside_git_a_changed_file_cannot_vouch_for_its_password(project):
    project.agent('fetch("/refunds", {"password": "first one"})')
    project.record()
    project.env["OTR_REDACTION_KEY"] = "another machine's"

    assert project.replay().report["verdict"] == "consistent"
    project.edit("agent.py", "first", "other")
    assert "cannot be verified" in project.replay(status=3).report["divergences"][0]["reason"]


def test_another_credentials_file_does_not_pass(project):
    project.write("test.env", f"SHOP_KEY={TEST_KEY}")
    project.write("live.env", f"SHOP_KEY={LIVE_KEY}")
    project.agent('fetch("/random?api_key=" + open("test.env").read().partition("=")[2])')
    project.record()

    project.edit("agent.py", "test.env", "live.env")
    assert "reads live.env where it read test.env" in project.replay(status=3).report["divergences"][0]["reason"]


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


@pytest.mark.parametrize(
    "header",
    [
        lambda key: f"Bearer {key}",
        lambda key: f"Token token={key}",
        lambda key: basic(f"{key}:"),
        lambda key: basic(f"ada:{key}"),
        lambda key: f"AWS4-HMAC-SHA256 Credential={key}/2026/s3, SignedHeaders=host, Signature={os.urandom(32).hex()}",
    ],
)
def test_a_variable_and_its_placeholder_have_one_origin(header, monkeypatch):
    monkeypatch.setattr(credentials, "known_values", {})
    monkeypatch.setattr(secrets.from_environment, "known", {})
    secrets.learn_environment({"TEST_KEY": TEST_KEY, "LIVE_KEY": LIVE_KEY})
    recorded, replayed, other = (
        origins.of_header("authorization", header(key))
        for key in (TEST_KEY, secrets.redact_variable("TEST_KEY", TEST_KEY), LIVE_KEY)
    )

    assert recorded == replayed != other and TEST_KEY not in recorded


def test_a_repeated_credential_gets_its_origin_from_what_is_known_by_then():
    def origin(key):
        call = messages.request("GET", "http://shop.example/", [("Authorization", f"Bearer {key}")], b"")
        return call.input["credentials"]

    first, *repeats = (origin(TEST_KEY) for _ in range(3))
    secrets.learn_variable("SHOP_KEY", TEST_KEY)

    assert repeats == [first, first] and "SHOP_KEY" not in first[0]
    assert "SHOP_KEY" in origin(TEST_KEY)[0]
    assert "SHOP_KEY" not in origin(LIVE_KEY)[0]


def test_a_jwt_made_on_the_spot_is_known_by_its_subject():
    claims = base64.urlsafe_b64encode(b'{"sub": "ada", "iat": 1}').decode().rstrip("=")
    subject, signature = origins.of_header("authorization", f"Bearer eyJhbGci.{claims}.{TEST_KEY}").split()

    assert subject == "sub=ada" and placeholders.PATTERN.fullmatch(signature)["kind"] == placeholders.DERIVED
