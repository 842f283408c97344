"""Secrets that the agent transforms, and those that are identified only after they were recorded."""

import base64
import bz2
import json
import lzma
import random
import zlib
from urllib.parse import quote

import pytest

from otel_agent_replay.redact import placeholders, secrets
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor

SECRET = "q7Zk2/Vw9+Lm4Xc8Rt1Yb6Nd3Hs5Jf0Gp&Ue"
NOISE = random.Random(0).randbytes(20_000)
TRANSFORMS = {
    "hexadecimal": lambda key: key.encode().hex(),
    "upper hexadecimal": lambda key: f"id={key}".encode().hex().upper(),
    "reversed": lambda key: key[::-1],
    "cut short": lambda key: f"{key[:24]}...",
    "percent": lambda key: quote(key, safe=""),
    "JSON": lambda key: json.dumps(json.dumps(key).replace("/", "\\/")),
    **{
        f"base64 at {offset}": lambda key, offset=offset: base64.b64encode(NOISE[:offset] + key.encode()).decode()
        for offset in (0, 1, 2, 19_999)
    },
    "base85": lambda key: base64.b85encode(f"a: {key}.".encode()).decode(),
    "Ascii85": lambda key: base64.a85encode(f"a: {key}.".encode()).decode(),
    "compressed base85": lambda key: base64.b85encode(zlib.compress(key.encode())).decode(),
    "bzip2": lambda key: base64.b64encode(bz2.compress(key.encode())).decode(),
    "xz": lambda key: base64.b64encode(lzma.compress(key.encode())).decode(),
    "PowerShell's command": lambda key: base64.b64encode(f"echo {key}".encode("utf-16-le")).decode(),
    "UTF-16": lambda key: key.encode("utf-16-be").decode(),
    "URL-safe base64": lambda key: base64.urlsafe_b64encode(NOISE[:100] + key.encode() + NOISE[:9]).decode(),
    "wrapped base64": lambda key: base64.encodebytes(NOISE[:40] + key.encode() + NOISE[:70]).decode(),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_transformed_secret_becomes_what_a_replay_makes_of_its_placeholder(transform):
    secrets.learn_variable("SHOP_API_KEY", SECRET)
    placeholder = placeholders.make("SHOP_API_KEY", SECRET)
    other = transform(SECRET.swapcase())

    assert Redactor(Policy()).text(f"Use {transform(SECRET)} now") == f"Use {transform(placeholder)} now"
    assert Redactor(Policy()).text(other) == other


def test_a_late_secret_is_redacted_from_large_and_early_records_before_a_kill(project):
    project.write(
        "secret.py", "".join(f"{name} = {name.lower()!r} + '7Zk2Vw9Lm4X'\n" for name in ("OLD", "FILE", "BODY"))
    )
    project.agent("""
        import otel_agent_replay as otr, secret

        @otr.tool
        def log_in(password): ...

        def prepare(name, size):
            return "= " * (size // 2) + getattr(secret, name) + " = "

        otr.tool(prepare)("OLD", 9 * 2**20)
        otr.tool(prepare)("FILE", 2**20 + 100)
        try:
            fetch("/nowhere", prepare("BODY", 2**20 + 100))
        except OSError:
            pass
        for password in (secret.OLD, secret.FILE, secret.BODY):
            log_in(password)
        os.kill(os.getpid(), 9)
    """)
    project.record(status=None)

    stored = project.otr("sql", "select * from spans", "--format", "json").stdout

    assert "7Zk2Vw9Lm4X" not in stored and stored.count("= " * 2**19) >= 3
    assert "damaged" not in stored
