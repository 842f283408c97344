"""Authenticated requests replay without any key, and an edit to their checks never passes."""

import base64
import hashlib
import hmac
import json
import shutil
import sqlite3
import sys
import time
from contextlib import closing

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from flask import Flask

from otel_agent_replay.redact import inbound, payloads
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.service import repository
from otel_agent_replay.service.selection import RunId
from tests.conftest import running_provider
from tests.support.contexts import context_for
from tests.support.project import Project

SECRETS = {name: hashlib.sha1(name.encode()).hexdigest() for name in ("APP_SECRET", "OTHER_SECRET", "API_KEY")}
TOKEN = "acme_Zk2Vw9Lm4Xc8Rt1Yb6Nd3Hs5Jf0Gp"
UNVERIFIED = 'options={"verify_signature": False}'
SERVICE = """
    import hashlib, hmac, os, sqlite3
    from wsgiref.simple_server import make_server
    import flask, jwt
    import otel_agent_replay as otr

    SECRET, OTHER, KEY = os.environ["APP_SECRET"], os.environ["OTHER_SECRET"], os.environ["API_KEY"]
    PUBLIC = open("public.pem").read()
    app, request = flask.Flask("shop"), flask.request
    app.secret_key = SECRET

    @otr.tool
    def ask(prompt):
        return "Hello"

    def signed_hook():
        expected = "sha256=" + hmac.new(SECRET.encode(), request.data, "sha256").hexdigest()
        return expected == request.headers["X-Hub-Signature-256"]

    def holder():
        digest = hashlib.sha256(request.headers["X-Auth-Token"].encode()).hexdigest()
        return sqlite3.connect("users.db").execute("select name from users where digest = ?", [digest]).fetchone()

    @app.post("/")
    def chat():
        try:
            claims = jwt.decode(request.authorization.token, SECRET, ["HS256"])
        except jwt.InvalidSignatureError:
            return ask("Refuse"), 401
        identity = jwt.decode(request.headers["X-Id-Token"], PUBLIC, ["ES256"])
        assert signed_hook() and flask.session["csrf"] == request.headers["X-CSRF-Token"]
        assert request.headers["X-Api-Key"] == KEY
        size = 1 + 1
        answer = ask(f"Greet {claims} {identity} {holder()} {flask.session['user']} {request.cookies['region']}")
        return {"answer": answer, "renewed": jwt.encode({"sub": claims["sub"]}, SECRET)}

    server = make_server("127.0.0.1", 0, app)
    print(server.server_port, flush=True)
    server.timeout = 60
    for _ in range(2):
        server.handle_request()
"""


def session_cookie(**session):
    app = Flask("shop")
    app.secret_key = SECRETS["APP_SECRET"]
    return app.session_interface.get_signing_serializer(app).dumps(session)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """A project that has served a genuine request and a forged one, and the credentials that the first carried."""
    with running_provider() as provider:
        project = Project(tmp_path_factory.mktemp("service"), provider)
    project.env |= SECRETS
    project.write("app.py", SERVICE)
    project.write("otr.toml", "[redact]\nemail = true")
    project.write(".gitignore", "*.pem\n*.db")
    project.run("sh", "-c", "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a")
    key = ec.generate_private_key(ec.SECP256R1())
    project.write("public.pem", key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode())
    with closing(sqlite3.connect(project.folder / "users.db")) as database, database:
        database.execute(
            "create table users as select 'Ada' name, ? digest", [hashlib.sha256(TOKEN.encode()).hexdigest()]
        )
    body, csrf = b'{"from": "ada@corp.example"}', "b6Nd3Hs5Jf0GpZk2Vw9Lm4Xc8Rt1Y"
    with project.start(sys.executable, "-m", "otel_agent_replay", "run", "--", "python", "app.py") as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/"
        claims = {"sub": "7", "email": "ada@corp.example", "exp": int(time.time()) + 5}
        headers = {
            "Authorization": f"Bearer {jwt.encode(claims, SECRETS['APP_SECRET'])}",
            "X-Id-Token": jwt.encode(claims, key, "ES256"),
            "X-Hub-Signature-256": "sha256=" + hmac.digest(SECRETS["APP_SECRET"].encode(), body, "sha256").hex(),
            "X-Auth-Token": TOKEN,
            "X-Api-Key": SECRETS["API_KEY"],
            "X-CSRF-Token": csrf,
            "Cookie": f"region=eu; session={session_cookie(user='ada@corp.example', csrf=csrf)}",
        }
        renewed = httpx.post(url, content=body, headers=headers, trust_env=False).json()["renewed"]
        forged = {"Authorization": f"Bearer {jwt.encode(claims, SECRETS['OTHER_SECRET'])}"}
        assert httpx.post(url, headers=forged, trust_env=False).status_code == 401
        server.communicate()
    for name in ("public.pem", "users.db"):
        (project.folder / name).unlink()
    traces = [row["trace_id"] for row in project.sql("select trace_id from runs order by started_at")]
    return project, traces, [*headers.values(), renewed]


@pytest.fixture
def laptop(recording, project):
    shutil.copytree(recording[0].folder, project.folder, dirs_exist_ok=True)
    project.env["XDG_CONFIG_HOME"] = str(project.folder.parent / "another-home")
    return project


@pytest.fixture
def which():
    return 0


@pytest.fixture
def last_run(recording, which):
    return lambda: repository.load(context_for(recording[0].store), RunId(recording[1][which]))


def test_the_store_holds_no_credential(recording):
    project, _, credentials = recording
    stored = project.otr("sql", "select * from spans", "--format", "json").stdout
    stored += "".join(payload.text for payload in payloads.find(stored))

    for secret in (*SECRETS.values(), "ada@corp.example", *(value[-20:] for value in credentials)):
        assert secret not in stored


@pytest.mark.parametrize("which", [0, 1], ids=["accepted", "refused"])
def test_a_harmless_edit_passes_without_any_key(laptop, replay):
    laptop.edit("app.py", "1 + 1", "2")

    assert replay().report["verdict"] == "identical"


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ('SECRET, ["HS256"]', 'options={"verify_signature": False}', "diverged"),
        ("app.secret_key = SECRET", "app.secret_key = OTHER", "diverged"),
        ("request.data,", "request.data + b' ',", "diverged"),
        ('assert request.headers["X-Api-Key"] == KEY', "pass", "incomplete"),
        ('expected == request.headers["X-Hub-Signature-256"]', "True", "incomplete"),
        pytest.param('== request.headers["X-CSRF-Token"]', "", "incomplete", marks=pytest.mark.slow),
        pytest.param('PUBLIC, ["ES256"]', 'options={"verify_signature": False}', "diverged", marks=pytest.mark.slow),
    ],
)
def test_an_edit_to_a_check_never_passes(laptop, replay, old, new, verdict):
    laptop.edit("app.py", old, new)

    assert replay(status=1 if verdict == "diverged" else 3).report["verdict"] == verdict


@pytest.mark.parametrize(
    ("old", "new", "wrong"),
    [
        (
            'return ask("Refuse"), 401',
            f"claims = jwt.decode(request.authorization.token, {UNVERIFIED})",
            "authorization",
        ),
        (
            'identity = jwt.decode(request.headers["X-Id-Token"], PUBLIC, ["ES256"])',
            f'identity = jwt.decode(token := request.headers["X-Id-Token"], {UNVERIFIED})\n'
            '    with __import__("contextlib").suppress(Exception): jwt.decode(token, PUBLIC, ["ES256"])',
            "signature",
        ),
    ],
    ids=["hmac", "ecdsa"],
)
def test_a_check_whose_failure_is_now_ignored_diverges(laptop, replay, old, new, wrong):
    laptop.edit("app.py", old, new)

    assert f"with a wrong {wrong}" in replay(status=1).report["divergences"][0]["reason"]


def test_an_ignored_failure_is_incomplete_without_the_recorded_code(laptop, replay):
    shutil.rmtree(laptop.folder / ".git")
    laptop.edit(
        "app.py", 'return ask("Refuse"), 401', f"claims = jwt.decode(request.authorization.token, {UNVERIFIED})"
    )

    assert "could not be restored" in replay(status=3).report["divergences"][0]["reason"]


def test_a_tokens_claims_are_kept_except_those_that_the_policy_redacts():
    claims = {"sub": "7", "password": "tiger", "profile": {"born": "1815-12-10"}}
    header = inbound.redact_header("authorization", f"Bearer {jwt.encode(claims, SECRETS['APP_SECRET'])}")

    stored = Redactor(Policy(fields=("born",))).text(header).removeprefix("Bearer ")

    kept = jwt.decode(stored, options={"verify_signature": False})
    assert kept["sub"] == "7" and "tiger" not in json.dumps(kept) and "1815" not in json.dumps(kept)


def test_basic_credentials_still_decode():
    header = inbound.redact_header("authorization", "Basic " + base64.b64encode(b"ada:tiger77").decode())

    user, password = base64.b64decode(Redactor(Policy()).text(header).split()[1]).decode().split(":")

    assert user == "ada" and "tiger" not in password


def test_a_key_that_the_agent_parses_is_replayed_without_its_value(project):
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    project.env |= {"SIGNING_KEY": key.decode(), "HOOK_SECRET": "whsec_" + base64.b64encode(TOKEN.encode()).decode()}
    project.agent("""
        import base64
        from cryptography.hazmat.primitives.serialization import load_pem_private_key
        base64.b64decode(os.environ["HOOK_SECRET"].removeprefix("whsec_"), validate=True)
        print(load_pem_private_key(os.environ["SIGNING_KEY"].encode(), None).curve.name)
    """)
    project.record()
    del project.env["SIGNING_KEY"], project.env["HOOK_SECRET"]

    assert project.replay().stdout == "secp256r1\n"
