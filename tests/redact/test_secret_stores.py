"""A secret that a team's usual tools hand to an agent is redacted as it is read, whatever its name and its look."""

import base64
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from otel_agent_replay.redact import placeholders, secret_stores
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from tests.redact.samples import PEM, PEM_LINES
from tests.redact.searching import assert_absent, everything


def encode(text):
    return base64.b64encode(text.encode()).decode()


def fields(secret):
    return {"username": "orders_app", "host": "db1.shop.example", "port": "5432", "tier": "premium", "stripe": secret}


def pods_secret(secret):
    return {"kind": "Secret", "data": {"stripe": encode(secret), "username": encode("orders_app")}}


# By a URL's path, a command or a tool's name.
ANSWERS = {
    "/": lambda secret: {"Name": "prod/shop", "SecretString": json.dumps(fields(secret))},
    "/ssm": lambda secret: {"Parameters": [{"Name": "/shop/x", "Type": "SecureString", "Value": secret}]},
    "/v1/x:access": lambda secret: {"name": "projects/1/secrets/x/versions/1", "payload": {"data": encode(secret)}},
    "/secrets/x": lambda secret: {"id": "https://shop.example/secrets/x/1", "value": secret},
    "/v1/kv/data/x": lambda secret: {"lease_id": "", "data": {"data": fields(secret), "metadata": {"version": 1}}},
    "/v1/kv/x": lambda secret: {"lease_id": "", "data": {"value": f"postgres://app:{secret.replace(' ', '-')}@db/x"}},
    "kubectl get secret x -o json": pods_secret,
    "kubectl get secret x -o jsonpath={.data.stripe}": encode,
    "op read op://shop/stripe/live": lambda secret: f"{secret}\n",
    "op item get x --format json": lambda secret: {"fields": [{"type": "CONCEALED", "label": "x", "value": secret}]},
    "pass show shop/stripe": lambda secret: f"{secret.replace(' ', '-')}\nlogin: orders_app\n",
    "vault kv get kv/x": lambda secret: f"== Data ==\nKey       Value\n---       -----\nstripe    {secret}\n",
    "aws secretsmanager get-secret-value --query SecretString --output text": fields,
}


def redacted(subject, answer):
    text = answer if type(answer) is str else json.dumps(answer)
    secret_stores.learn(subject, text, subject.encode)
    return text, Redactor(Policy()).text(text)


@pytest.mark.parametrize("secret", ["hunter22", "blue kettle on a hill", "q7Zk2Vw9Lm4Xc8Rt1Yb6"])
@pytest.mark.parametrize("subject", ANSWERS)
def test_only_the_secret_is_replaced(subject, secret):
    text, clean = redacted(subject, ANSWERS[subject](secret))

    placeholder = Redactor(Policy()).text(secret.replace(" ", "-") if secret.replace(" ", "-") in text else secret)
    assert placeholders.PATTERN.fullmatch(placeholder)
    assert clean == redacted("", ANSWERS[subject](placeholder))[0]


@pytest.mark.parametrize("subject", ["gh auth token", "./get-secret.sh db", "/v1/secrets/x", "fetch_api_key"])
def test_a_bare_token_is_known_by_what_was_asked(subject):
    assert placeholders.PATTERN.fullmatch(redacted(subject, "q7Zk2Vw9Lm4Xc8Rt1Yb6")[1])


@pytest.mark.parametrize(
    ("subject", "answer"),
    [
        ("git rev-parse token-refresh", "9fceb02d0ae598e95dc970b74767f19372d61af8"),
        ("grep -rl password src", "src/login2.py"),
        ("create_order", "ord_8Hx2Lq91Zk4Vw"),
        ("reset_password", "done"),
        ("kubectl get secrets", "NAME   TYPE     DATA   AGE\nshop   Opaque   2      12d"),
        ("/v1/kv/metadata", {"lease_id": "", "data": {"keys": ["shop-2027"]}}),
    ],
)
def test_an_ordinary_answer_stays(subject, answer):
    text, clean = redacted(subject, answer)

    assert clean == text


def test_a_binary_key_still_decodes():
    key = base64.b64encode(bytes(range(200, 232))).decode()

    stand_in = json.loads(redacted("/", {"KeyId": "k", "Plaintext": key})[1])["Plaintext"]

    assert stand_in != key and len(base64.b64decode(stand_in, validate=True)) == 32


LOGIN_FILES = {
    ".kube/config": "users:\n- name: ci\n  user:\n    token: §\n    client-key-data: {key}\n",
    "kubeconfig": "users:\n- name: ci\n  user:\n    token: §\n    client-key-data: {key}\n",
    ".netrc": "machine shop.example\n  login ci\n  password §\n",
    ".npmrc": "//npm.shop.example/:_authToken=§\n",
    ".pypirc": "[shop]\nusername = __token__\npassword = §\n",
    ".git-credentials": "https://ci:§@git.shop.example\n",
}
USES_THEM_ALL = """
    import base64, boto3, re, requests, subprocess
    import otel_agent_replay as otr

    @otr.tool
    def get_secret(name):
        return "".join(["tool", "Qz7Wk2"])

    def output(*command):
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    stores = os.environ["STORES"]
    session = boto3.Session("dummy", "dummy", region_name="eu-west-1")
    aws = session.client("secretsmanager", endpoint_url=stores)
    found = [
        json.loads(aws.get_secret_value(SecretId="shop")["SecretString"])["stripe"],
        requests.get(stores + "/v1/kv/data/x").json()["data"]["data"]["stripe"],
        requests.get(stores + "/secrets/x").json()["value"],
        base64.b64decode(requests.get(stores + "/v1/x:access").json()["payload"]["data"]).decode(),
        requests.post(stores + "/oauth/token", {"grant_type": "client_credentials"}).json()["access_token"],
        output("bin/op", "read", "op://shop/stripe/live"),
        json.loads(output("bin/login-helper"))["status"]["token"],
        get_secret("stripe"),
    ]
    for name in sys.argv[1:]:
        text = open("read/" + name).read() + output("cat", "printed/" + name)
        found += re.findall(r"(?:token: |password (?:= )?|authToken=|ci:)([\\w-]+)", text)
    print(ask("Repeat: " + " and ".join(found) + " Stop"))
"""


class Stores(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        secret = f"store{len(self.path)}Qz7Wk2"
        answer = ANSWERS[self.path](secret) if self.path in ANSWERS else {"access_token": secret * 2}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.mark.slow
def test_no_credential_that_an_agent_fetches_is_kept_and_the_run_replays(project, tmp_path):
    project.agent(USES_THEM_ALL)
    for number, (name, text) in enumerate(LOGIN_FILES.items()):
        for folder in ("read", "printed"):
            content = text.replace("§", f"{folder}{number}Qz7Wk2Lm4Xc8Rt").format(key=encode(PEM))
            project.write(f"{folder}/{name}", content)
    helpers = {"op": "opQz7Wk2", "login-helper": '{"status": {"token": "execQz7Wk2Lm4Xc8Rt"}}'}
    for name, answer in helpers.items():
        project.write(f"bin/{name}", f"#!/bin/sh\necho '{answer}'\n")
        (project.folder / "bin" / name).chmod(0o755)
    with ThreadingHTTPServer(("127.0.0.1", 0), Stores) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project.env["STORES"] = f"http://127.0.0.1:{server.server_port}"
        recorded = project.record(command=("python", "agent.py", *LOGIN_FILES))
        server.shutdown()
    spooled = everything(project.store)

    project.otr("export", "--last", "-o", tmp_path / "run.json")
    replayed = project.replay("--junit", tmp_path / "junit.xml", status=None)

    kept = [spooled, everything(project.store, tmp_path / "run.json", tmp_path / "junit.xml"), project.script()]
    kept = "\n".join([*kept, json.dumps(replayed.report)])
    assert recorded.stdout.count("Qz7Wk2") == 21
    assert set(re.findall(r"\w*Qz7Wk2", kept)) == set()
    assert_absent(PEM_LINES, kept)
    assert "db1.shop.example" in kept and replayed.report["verdict"] == "identical", replayed.stderr
    project.edit("agent.py", "print(ask(", "print(found, ask(")
    assert_absent(["Qz7Wk2"], json.dumps(project.replay(status=1).report))
    project.edit("agent.py", '" and "', '" or "')
    assert_absent(["Qz7Wk2"], json.dumps(project.replay(status=1).report))
