"""Values that only look secret are recorded as they are, and their secret neighbours are not."""

import pytest

from otel_agent_replay.redact import credentials, secrets
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from tests.redact.samples import RANDOM

PUBLIC_KEY = f"-----BEGIN PUBLIC KEY-----\n{RANDOM * 2}\n-----END PUBLIC KEY-----\n"


@pytest.mark.parametrize(
    "setting",
    [
        *("COST_PER_TOKEN=0.002", "OUTPUT_TOKEN=4096", "ACCESS_TOKEN_EXPIRE=3605", "ACCESS_TOKEN_REFRESH=15m"),
        *("AUTH=gateway", "SHOP_AUTH=oidc", "API_KEY_SOURCE=vault", "USE_API_KEY=never", "API_KEY=disabled"),
        *("COOKIE_SAMESITE=Lax", "COOKIE_DOMAIN=shop.example", "PASSWORD_POLICY=strong", "PROMPT_TOKENS=123456789"),
        *("JWT_AUDIENCE=api://0b7c1e52-9a41-4f6e-8d23-5c7e9f1a2b3d", f"JWT_KEY={PUBLIC_KEY}"),
    ],
)
def test_a_setting_is_kept(setting):
    name, value = setting.split("=", 1)

    assert secrets.redact_variable(name, value) == value


@pytest.mark.parametrize(
    "setting", ["DOOR_TOKEN=482913", "DB_PASSWORD=4096", "DB_PASSWORD=gateway", "PASSWORD_SOURCE=tiger", "X_AUTH=tiger"]
)
def test_a_weak_secret_is_no_setting(setting):
    name, value = setting.split("=")

    assert value not in secrets.redact_variable(name, value)


def test_each_key_of_a_list_has_its_own_placeholder():
    secrets.learn_variable("API_KEYS", value := f"ada:{RANDOM},bob:{RANDOM[::-1]}")

    recorded = dict(pair.split(":") for pair in secrets.redact_variable("API_KEYS", value).split(","))

    assert recorded == {"ada": secrets.redact("key", RANDOM), "bob": secrets.redact("key", RANDOM[::-1])}
    assert RANDOM not in recorded["ada"] + credentials.dummy("API_KEYS", value)


@pytest.mark.parametrize(
    ("cookie", "is_kept"),
    [
        *((cookie, True) for cookie in ("region=eu-west-1", "lang=en_US", "tz=Europe/Berlin", "page=12", "auth=true")),
        *((cookie, False) for cookie in ("session=tiger", "sid=42", f"x={RANDOM}", "u=48291377", "x=a1b2c3")),
    ],
)
def test_only_a_plain_cookie_is_kept(cookie, is_kept):
    [[_, recorded]] = credentials.redact_response_headers([("Set-Cookie", cookie)], secrets.redact_response_header)

    assert (recorded == cookie) is is_kept


@pytest.mark.parametrize(
    ("text", "example"),
    [
        ("DATABASE_URL=postgres://postgres:*@localhost/app", "postgres"),
        ("amqp://guest:*@broker/", "guest"),
        ("https://user:*@host/", "password"),
        ("docker run -e POSTGRES_PASSWORD=* postgres", "mysecretpassword"),
        ('password: "*"', "change-me"),
        ("mysql -u root -p* shop", "yourpassword"),
        ("curl https://api.example/v1?api_key=*", "your-api-key"),
        ("The key * signs it", "AKIA" + "IOSFODNN7EXAMPLE"),
    ],
)
def test_a_documents_example_is_kept(text, example):
    redact = Redactor(Policy()).text
    secret = "AKIA" + "Q3EGRT7BN4ZK2WXD" if example.startswith("AKIA") else f"{example}7x"

    assert redact(text.replace("*", example)) == text.replace("*", example)
    assert secret not in redact(text.replace("*", secret))
