"""What redaction costs: a recorded call, a received span, and prompts that are made to be slow.

Each figure is CPU time, the least of its rounds. `recording.py` and `ingest.py` measure the whole, redaction included.
"""

import base64
import json
import random
import sys
import time
import zlib

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_agent_replay.ingest.redaction import IngestRedactor
from otel_agent_replay.redact import placeholders, secrets, steps
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.store import rows
from tests.support import workload

KEY = "vK3n8Qw2Zx7Lm4Rt9Yb1Hs6Df0Gj5"
DEFAULT = Policy()
PERSONAL = Policy(personal=("email", "phone", "card", "iban"))
EVERYTHING = Policy(
    personal=PERSONAL.personal, patterns={"case": r"CASE-\d+", "host": r"\w+\.internal"}, fields=("customer.name",)
)
# Each repeats the start of something that a rule looks for, and never finishes it, or is one hit after another.
UNITS = (
    *("a", "1", "1 ", "+1-", "\\", "%", "%25", "=", "?a=", "&key=", "://", "://a:", "/hook", "a@", "@a.", "eyJ", "sk-"),
    *('"', "{", "[", '{"a":', '},{"', "data: {\n", "password=", "password: ", "Bearer ", "cookie: a=", "QUJD", "DE44 "),
    *("-----BEGIN PRIVATE KEY-----", "-----BEGIN PRIVATE KEY-----\n-", "CASE-", "otr-redacted-"),
    *(" -p", "mysql -p'", "insert into '", "a:5432:", "machine a ", "key_", "pat", "pscale_pw_1/"),
    *(f"{KEY} ", "ada@example.com ", "&key=a1b2c3d4e5f6g7h8", "aGVsbG8gd29ybGQgYWdhaW4h "),
    *(
        "41",
        "IFAUCQKB",
        "V",
        "QUJD" * 19 + "\n",
        "H4sIAAAAAAAA",
        base64.b64encode(zlib.compress(bytes(2**20))).decode() + " ",
    ),
)


def seconds(job, rounds):
    def once():
        started = time.process_time()
        job()
        return time.process_time() - started

    return min(once() for _ in range(rounds))


def begin(texts):
    request = {"method": "POST", "url": "https://api.example/v1/chat/completions", "headers": {"accept": "*/*"}}
    record = {"type": "begin", "kind": "model", "name": "POST /v1/chat/completions", "input": request}
    return record, json.dumps({"model": "m", "messages": [{"role": "user", "content": one} for one in texts]}).encode()


def cleaning(policy, prompts):
    redactor, records = Redactor(policy), iter([begin(texts) for texts in prompts])
    return seconds(lambda: steps.redact_record(redactor, *next(records)), len(prompts))


def calls():
    prose, rng = workload.Prose(1), random.Random(1)
    history = [prose.text(rng, 2000) for _ in range(10)]
    cases = {
        "the default rules": (DEFAULT, history),
        "the default rules, and a key in it": (DEFAULT, [*history, KEY]),
        "personal data too": (PERSONAL, history),
        "patterns and fields too": (EVERYTHING, history),
    }
    for name, (policy, texts) in cases.items():
        new = cleaning(policy, [[f"{number} {text}" for text in texts] for number in range(100)])
        again = cleaning(policy, [[*texts, f"Question {number}"] for number in range(100)])
        print(f"A prompt of 20 KB, with {name}: {new * 1000:.2f} ms, or {again * 1000:.2f} if it repeats the history.")


def spans():
    bodies = [batch.SerializeToString() for batch in workload.batches(workload.spans(100))]
    requests = [ExportTraceServiceRequest.FromString(body) for body in bodies]
    count = sum(len(list(rows.from_spans(request))) for request in requests)
    jobs = {
        "making its row": lambda: [list(rows.from_spans(request)) for request in requests],
        "the default rules": lambda: list(map(IngestRedactor(DEFAULT).redact, requests)),
        "personal data too": lambda: list(map(IngestRedactor(PERSONAL).redact, requests)),
    }
    for name, job in jobs.items():
        each = seconds(job, 3) / count
        print(f"A received span of {sum(map(len, bodies)) // count // 1000} KB, {name}: {each * 1e6:.0f} µs.")


def hostile_prompts(megabytes=10.0):
    texts = {repr(unit): unit for unit in UNITS} | {"prose": workload.Prose(1).text(random.Random(1), 5000)}
    print(f"Seconds for a prompt of {megabytes:g} MB with every rule on, and the growth from a tenth of that:")
    for name, unit in texts.items():
        small, large = (cleaning(EVERYTHING, [[unit * int(megabytes * share / len(unit))]]) for share in (1e5, 1e6))
        print(f"  {name:<36}{large:6.2f}  x{large / small:.1f}", flush=True)


def main():
    placeholders.use_key(b"the key of a benchmark")
    secrets.learn_environment({"OPENAI_API_KEY": KEY, "SHOP_TOKEN": KEY[::-1], "DB_PASSWORD": KEY.swapcase()})
    benchmarks = {job.__name__: job for job in (calls, spans, hostile_prompts)}
    for word in sys.argv[1:] or benchmarks:
        name, *size = word.split("=")
        benchmarks[name](*map(float, size))


if __name__ == "__main__":
    main()
