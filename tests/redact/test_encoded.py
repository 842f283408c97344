"""Secrets in base64, base32 and hexadecimal, and in content that is compressed and then encoded."""

import base64
import gzip
import random
import re
import tracemalloc
import zlib
from urllib.parse import quote, urlencode

import pytest

from otel_agent_replay.model import values
from otel_agent_replay.redact import compressed, placeholders, secrets
from otel_agent_replay.redact.placeholder_matcher import PlaceholderMatcher
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from tests.redact.samples import CONTENTS, ENCODINGS, PROSE, b64

SECRET = "q7Zk2/Vw9+Lm4Xc8Rt1Yb6Nd3Hs5Jf0Gp&Ue"
TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3


@pytest.fixture(autouse=True)
def known_secret(no_known_secrets):
    secrets.learn_variable("SHOP_API_KEY", SECRET)


def redacted(value):
    return Redactor(Policy()).value(value)


@pytest.mark.parametrize("content", CONTENTS.values(), ids=CONTENTS)
@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_an_encoded_secret_becomes_what_a_replay_makes_of_its_placeholder(encode, content):
    def message(key):
        return f"Use {encode(content(key))} now"

    assert redacted(message(SECRET)) == message(placeholders.make("SHOP_API_KEY", SECRET))
    assert redacted(message(TOKEN)) == message(placeholders.make("token", TOKEN))
    assert redacted(message(SECRET.swapcase())) == message(SECRET.swapcase())


@pytest.mark.parametrize("escape", [quote, lambda text: urlencode({"Action": "Send", "MessageBody": text})])
def test_percent_encoding_is_kept(escape):
    def message(key):
        return escape(b64(CONTENTS["gzip"](key)))

    assert redacted(message(TOKEN)) == message(placeholders.make("token", TOKEN))


@pytest.mark.parametrize("secret", ["Tr0ub4d&", "pässwörd-7Zk2-größe"])
@pytest.mark.parametrize("encoding", ["base64", "base32", "upper hexadecimal"])
def test_a_short_or_accented_password_is_found(encoding, secret):
    secrets.learn_variable("DB_PASSWORD", secret)
    expected = ENCODINGS[encoding](placeholders.make("DB_PASSWORD", secret).encode())

    assert redacted(f"send {ENCODINGS[encoding](secret.encode())}") == f"send {expected}"


def test_an_old_token_is_found_reversed():
    tokens = [random.Random(number).randbytes(16).hex() for number in range(20)]
    for token in tokens:
        secrets.issued.add("token", token)

    assert redacted(tokens[0][::-1]) == placeholders.make("token", tokens[0])[::-1]


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-10], lambda data: data[:-8] + bytes(8), lambda data: gzip.compress(b"first") + data],
    ids=["cut short", "wrong checksum", "second member"],
)
def test_an_irregular_stream_is_searched(damage):
    clean = base64.b64decode(redacted(b64(damage(CONTENTS["gzip"](TOKEN)))))

    assert placeholders.make("token", TOKEN).encode() in gzip.decompress(clean)


def test_secrets_at_two_alignments_are_both_removed():
    text = b64(f" {TOKEN} ".encode()) + "/" + b64(f" {SECRET} ".encode())

    assert placeholders.PATTERN.fullmatch(redacted(text))


@pytest.mark.parametrize("wrap", [b64, values.encode], ids=["base64", "bytes"])
def test_a_replay_matches_the_content_whatever_compressed_it(wrap):
    def message(key, amount=1, **options):
        return wrap(gzip.compress(f"{PROSE} {key} {amount}".encode(), **options))

    recorded = redacted(message(TOKEN, mtime=1))

    assert recorded != message(TOKEN, mtime=1)
    assert PlaceholderMatcher().fit(recorded, message(TOKEN, mtime=2, compresslevel=3))
    assert not PlaceholderMatcher().fit(recorded, message(TOKEN, amount=2, mtime=1))
    assert not PlaceholderMatcher().fit(recorded, message(TOKEN[:-1] + "7", mtime=1))


def test_a_replay_does_not_match_another_encoding():
    assert not PlaceholderMatcher().fit(redacted(b64(TOKEN.encode())), TOKEN.encode().hex())


def test_a_secret_after_much_padding_is_found_in_little_memory():
    text = b64(zlib.compress(bytes(20 * 2**20) + TOKEN.encode()))
    tracemalloc.start()
    clean = redacted(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert zlib.decompress(base64.b64decode(clean)).lstrip(b"\0").decode() == placeholders.make("token", TOKEN)
    assert peak < 5 * 2**20


@pytest.mark.parametrize("wrap", [b64, bytes], ids=["base64", "bytes"])
def test_content_that_inflates_too_far_is_not_kept(monkeypatch, wrap):
    monkeypatch.setattr(compressed, "_BURST_BYTES", 2**20)
    bomb = gzip.compress(gzip.compress(bytes(30 * 2**20), 1))
    ordinary = wrap(CONTENTS["gzip"]("nothing"))

    assert "otr-redacted-secret" in str(redacted(wrap(bomb)))
    assert redacted(ordinary) == ordinary


def test_a_run_that_sends_and_receives_compressed_secrets_replays(project):
    project.env["SHOP_API_KEY"] = SECRET
    project.agent(f"""
        import base64, gzip, zlib
        import otel_agent_replay as otr
        KEY, TOKEN = os.environ["SHOP_API_KEY"], {TOKEN!r}

        @otr.tool
        def receive():
            return base64.b64encode(gzip.compress(json.dumps({{"key": KEY, "id": 7}}).encode())).decode()

        @otr.tool
        def send(*messages): ...

        message = json.loads(gzip.decompress(base64.b64decode(receive())))
        for key in (KEY, TOKEN, message["key"]):
            data = f"the key is {{key}} for today".encode()
            texts = base64.b32encode(data), *map(base64.b64encode, [gzip.compress(data), zlib.compress(data, 3)])
            send(*map(bytes.decode, texts), data.hex(), zlib.compress(data))
            ask(" ".join(map(bytes.decode, texts)))
        print(message["id"])
    """)

    project.round_trip()

    stored = project.otr("sql", "select * from spans", "--format", "json").stdout
    streams = [base64.b64decode(word + "==") for word in re.findall(r"\b(?:H4sI|eJ|eF)[\w+/]{40,}", stored)]
    contents = [zlib.decompress(stream, 47) for stream in streams]
    assert len(contents) >= 16 and all(b"otr-redacted" in content for content in contents)


def test_a_placeholder_that_reads_as_base32_still_differs_from_another():
    recorded = "otr-redacted-secret-cts-kfbjhcppnkstbcsddvnhjp"

    assert not PlaceholderMatcher().fit(recorded, "otr-redacted-secret-kgv-kfbjhcqdjpgrfvmrcrjjpv")
