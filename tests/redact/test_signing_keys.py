"""Another key behind a signature, a JWT or an AWS profile never passes, and the same key does."""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

COMMIT = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm a"
SIGNER = """
    import base64, hashlib, hmac
    KEYS = {"test": os.environ["SHOP_TEST_KEY"], "live": os.environ["SHOP_LIVE_KEY"], "hook": "open sesame"}

    def send(name, value):
        urllib.request.urlopen(urllib.request.Request(URL + "/refunds", b"{}", {name: value})).read()

    def encode(data):
        return base64.urlsafe_b64encode(data).decode().rstrip("=")

    total = sum([1, 2])
"""
SIGNATURES = {
    "hmac": 'send("X-Signature", hmac.new(KEYS["test"].encode(), b"{}", hashlib.sha256).hexdigest())',
    "literal": 'send("X-Signature", hmac.new(KEYS["hook"].encode(), b"{}", hashlib.sha256).hexdigest())',
    "jwt": """claims = encode(b'{"alg": "HS256"}') + "." + encode(b'{"sub": "ada"}')
    send("Authorization", f"Bearer {claims}." + encode(hmac.digest(KEYS["test"].encode(), claims.encode(), "sha256")))
    """,
    "hash": 'send("X-Signature", hashlib.sha256(KEYS["test"].encode() + b"{}").hexdigest())',
}


@pytest.fixture
def shop(project):
    project.env |= {"SHOP_TEST_KEY": "test-a1B2c3D4e5F6", "SHOP_LIVE_KEY": "live-z9Y8x7W6v5U4"}
    return project


@pytest.mark.parametrize(
    ("signature", "swap", "verdict"),
    [
        ("hmac", ('KEYS["test"]', 'KEYS["live"]'), "diverged"),
        pytest.param("jwt", ('KEYS["test"]', 'KEYS["live"]'), "diverged", marks=pytest.mark.slow),
        pytest.param("literal", ("open sesame", "open barley"), "diverged", marks=pytest.mark.slow),
        ("hash", ('KEYS["test"]', 'KEYS["live"]'), "incomplete"),
    ],
)
def test_another_signing_key_never_passes(shop, signature, swap, verdict):
    shop.agent(f"{SIGNER}    {SIGNATURES[signature]}")
    shop.run("sh", "-c", COMMIT)
    shop.record()

    shop.edit("agent.py", "total =", "import logging\nlogging.info('Adding up')\namount =")
    if signature != "hash":
        shop.edit("agent.py", "sum([1, 2])", "3")
    assert shop.replay().report["verdict"] == "identical"
    shop.edit("agent.py", *swap)
    assert shop.replay(status=None).report["verdict"] == verdict
    shop.env["OTR_REDACTION_KEY"] = "another machine's"
    assert shop.replay(status=None).status


def test_another_key_for_an_unknown_library_to_sign_with_never_passes(shop):
    shop.write("../site-packages/seal.py", "import hashlib\ndef sign(key): return hashlib.sha256(key).hexdigest()")
    shop.env["PYTHONPATH"] = str(shop.folder.parent / "site-packages")
    shop.agent("""
        import seal
        test, live = os.environ["SHOP_TEST_KEY"], os.environ["SHOP_LIVE_KEY"]
        headers = {"X-Signature": seal.sign(test.encode())}
        urllib.request.urlopen(urllib.request.Request(URL + "/refunds", b"{}", headers)).read()
    """)
    shop.record()

    shop.edit("agent.py", "test.encode", "live.encode")
    assert "the key that signed step 1" in shop.replay(status=3).report["divergences"][0]["reason"]


def test_a_credential_variable_in_place_of_another_never_passes(shop):
    shop.agent("""
        import hashlib
        key = os.environ["SHOP_TEST_KEY"]
        fetch("/refunds", {"password": hashlib.md5(key.encode()).hexdigest()})
    """)
    shop.record()

    shop.edit("agent.py", "_TEST_", "_LIVE_")
    reasons = [divergence["reason"] for divergence in shop.replay(status=3).report["divergences"]]
    assert "the code has changed, and reads SHOP_LIVE_KEY where it read SHOP_TEST_KEY" in reasons


@pytest.mark.slow
def test_another_aws_profile_diverges(project, tmp_path):
    section = "[{0}]\naws_access_key_id = {0}-id-4821\naws_secret_access_key = {0}-a1B2c3D4e5F6\n"
    (tmp_path / "credentials").write_text(section.format("test") + section.format("live"))
    project.env["AWS_SHARED_CREDENTIALS_FILE"] = str(tmp_path / "credentials")
    project.agent("""
        from botocore.session import Session
        test, live = (
            Session(profile=name).create_client("bedrock-runtime", "us-east-1", endpoint_url=URL)
            for name in ("test", "live")
        )
        test.converse(modelId="claude", messages=[{"role": "user", "content": [{"text": "Hello"}]}])
    """)
    project.record()

    project.edit("agent.py", "test.converse", "answer = test.converse")
    assert project.replay().report["verdict"] == "identical"
    project.edit("agent.py", "test.converse", "live.converse")
    assert "other credentials" in project.replay(status=1).report["divergences"][0]["reason"]


@pytest.mark.slow
def test_another_private_key_behind_a_jwt_never_passes(shop):
    for name in ("SHOP_TEST_KEY", "SHOP_LIVE_KEY"):
        pem = Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        shop.write(f"{name}.pem", pem.decode())
    shop.agent(f"""{SIGNER}
    import jwt
    test, live = open("SHOP_TEST_KEY.pem").read(), open("SHOP_LIVE_KEY.pem").read()
    send("Authorization", "Bearer " + jwt.encode(dict(sub="ada"), test, "EdDSA"))
    """)
    shop.record()

    shop.edit("agent.py", "sum([1, 2])", "3")
    assert shop.replay().report["verdict"] == "identical"
    shop.edit("agent.py", "), test,", "), live,")
    assert shop.replay(status=None).status
