"""A secret that a team's usual tools hand to an agent is redacted as it is read, whatever its name and its look."""

import base64
import json

import pytest

from otel_agent_replay.redact import placeholders, secret_stores
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor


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
