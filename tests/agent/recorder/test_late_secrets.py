"""A secret is found in earlier records however many searches came before, and whatever happened to the spool since."""

import base64
import gzip
import json
import random
from urllib.parse import quote

import pytest

from otel_agent_replay._agent.recorder import late_secrets
from otel_agent_replay.model import values
from otel_agent_replay.redact import secrets
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.spool import frames

FOUND = "ghp_" + "a1B2c3" * 6  # The redactor knows this by its form, so any rewrite of its record removes it.


def response(text, is_compressed=False):
    body = gzip.compress(text.encode()) if is_compressed else text.encode()
    headers = [["content-encoding", "gzip"]] if is_compressed else []
    output = {"status": 200, "headers": headers}
    return frames.pack({"type": "end", "id": "1", "output": output, "cuts": [len(body)], "body": body})


@pytest.fixture
def spool(tmp_path):
    (tmp_path / "current").write_bytes(response("an-ordinary-long-word"))
    return tmp_path / "current"


def is_rewritten_for(spool, secret):
    before = spool.read_bytes()
    late_secrets.redact(spool.parent, Redactor(Policy.from_table({}, str(spool.parent))), [secret], {})
    return spool.read_bytes() != before


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("secret", ["0123456789abcdef", "short pw", "0123456789abcdef:fedcba9876543210"])
@pytest.mark.parametrize("change", ["appended", "indexed", "replaced"])
def test_a_secret_is_found_after_other_searches(spool, change, secret, is_compressed):
    assert not any(is_rewritten_for(spool, f"an-absent-secret-{number}") for number in range(3))
    holder = response(f"before{secret}after {FOUND}", is_compressed)
    spool.write_bytes(holder + response("more") if change == "replaced" else spool.read_bytes() + holder)
    if change == "indexed":
        assert not is_rewritten_for(spool, "another-absent-secret")

    assert is_rewritten_for(spool, secret)


LATE = "q7Zk2/Vw9+Lm4Xc8Rt1Yb6Nd3Hs5"
RUN = "0123456789abcdef"
NOISE = random.Random(0).randbytes(1_100_000)
LINES = "".join(f'{number} "é😀"\\\n' for number in range(60_000))


def result(output, **fields):
    return frames.pack({"type": "end", "id": "1", "output": values.encode(output), **fields})


def note(value):
    return frames.pack({"type": "notes", "redacted": [], "notes": [[RUN, RUN, "main", "file", "a.bin", value]]})


def events(text):
    return "".join(f"data: {json.dumps({'delta': text[at : at + 5]})}\n\n" for at in range(0, len(text), 5))


# Each makes the frame that holds a value.
HOLDERS = {
    "bytes": lambda value: result(f"\0 {value}".encode()),
    "base32": lambda value: result(base64.b32encode(value.encode()).decode()),
    "percent": lambda value: response(f"see /{quote(value, safe='')}"),
    "reversed": lambda value: result(value[::-1]),
    "compressed text": lambda value: result(base64.b64encode(gzip.compress(value.encode(), mtime=0)).decode()),
    "large bytes": lambda value: result(NOISE + f"\0{value}\0".encode() + NOISE[:999]),
    "large text": lambda value: result([LINES + value + LINES, 1.5, {"short": value}]),
    "large gzip file": lambda value: note(values.encode(gzip.compress(NOISE + f"\0{value}".encode(), mtime=0))),
}


@pytest.fixture
def identify(monkeypatch, spool):
    """Spools a frame, then identifies a secret, and returns the frame's record and the secret's placeholder."""
    monkeypatch.setattr(secrets.sent, "known", {})

    def spool_and_identify(frame, secret=LATE):
        spool.write_bytes(response("first") + frame + response("last " * 400))
        secrets.sent.add("secret", secret)
        assert is_rewritten_for(spool, secret)
        first, record, last = frames.read(spool, with_gaps=True)
        assert (first["body"], last["body"]) == (b"first", b"last " * 400)
        return record, Redactor(Policy()).text(secret)

    return spool_and_identify


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_a_late_secret_is_redacted_in_any_form_however_far_back(monkeypatch, identify, spool, holder):
    monkeypatch.setattr(late_secrets, "_MAX_WINDOW_BYTES", 1000)

    record, placeholder = identify(holder(LATE))

    spool.write_bytes(holder(placeholder))
    [expected] = frames.read(spool)
    assert record.pop("redacted") in (True, [RUN])
    expected.pop("redacted", None)
    assert record == expected


def test_a_late_secret_is_redacted_across_the_deltas_of_a_stream(identify):
    record, placeholder = identify(response(events(f"Use {LATE} now")))

    deltas = [json.loads(event[6:])["delta"] for event in record["body"].decode().strip().split("\n\n")]
    assert "".join(deltas) == f"Use {placeholder} now"


def test_a_large_compressed_body_is_redacted(identify):
    record, placeholder = identify(response(LINES * 2 + LATE, is_compressed=True))

    assert gzip.decompress(record["body"]).decode() == LINES * 2 + placeholder


def test_content_that_cannot_be_redacted_is_dropped(identify):
    record, _ = identify(result(base64.b64encode(gzip.compress(f"{NOISE.hex()} {LATE}".encode(), 1)).decode()))

    assert record["output"] == "" and "too long to redact" in record["missing"]
