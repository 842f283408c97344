"""Other instrumentations' spans and logs are redacted on their way in, and their runs still replay."""

import json
import urllib.request

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_agent_replay.ingest.redaction import IngestRedactor
from otel_agent_replay.redact import otlp
from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor
from tests.redact.samples import CONTENTS, ENCODINGS, RANDOM, SECRETS, TOKEN, WRAPPINGS
from tests.redact.searching import assert_absent, everything
from tests.support import captures
from tests.support.server import otr_serve


def pairs(attributes):
    return [
        {"key": key, "value": {"string_value": one} if type(one) is str else one} for key, one in attributes.items()
    ]


def traces(*spans, resource=()):
    spans = [{"trace_id": b"t" * 16, "span_id": (at + 1).to_bytes(8), **span} for at, span in enumerate(spans)]
    group = {"resource": {"attributes": resource}, "scope_spans": [{"spans": spans}]}
    return ExportTraceServiceRequest(resource_spans=[group])


def test_every_part_of_a_span_and_a_log_record_over_the_network(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "known-to-the-receiver")
    attributes = {
        "url.full": f"https://shop.example/?token={RANDOM}",
        "http.request.header.x-api-key": {"array_value": {"values": [{"string_value": "opensesame"}]}},
        "nested": {"kvlist_value": {"values": pairs({"password": "hunter22", TOKEN: "known-to-the-receiver"})}},
        "raw": {"bytes_value": TOKEN.encode()},
    }
    chunks = [{"name": "new_token", "attributes": pairs({"token": part})} for part in (TOKEN[:3], TOKEN[3:])]
    spans = traces(
        {"name": f"GET /{TOKEN}", "attributes": pairs(attributes), "status": {"message": TOKEN}},
        {"name": "stream", "events": chunks, "attributes": pairs({"padding": "word " * 4000})},
        resource=pairs({"process.command_line": f"agent --key {TOKEN}"}),
    )
    record = {"body": {"string_value": f"Refused {TOKEN}"}, "attributes": pairs({"db.password": "hunter22"})}
    logs = ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": [record]}]}])

    with otr_serve(tmp_path) as server:
        for signal, request in (("traces", spans), ("logs", logs)):
            headers = {"Content-Type": "application/x-protobuf"}
            sent = urllib.request.Request(f"{server.http}/v1/{signal}", request.SerializeToString(), headers)
            urllib.request.urlopen(sent).close()

    stored = everything(tmp_path)
    assert_absent([RANDOM, "opensesame", "hunter22", "known-to-the-receiver"], stored)
    assert "Refused otr-redacted-token-" in stored and "GET /otr-redacted-token-" in stored


def test_the_prefilter_skips_nothing_that_the_full_rules_find():
    texts = [wrap(around.replace("*", secret)) for around, secret in SECRETS for wrap in WRAPPINGS.values()]
    texts += [f"Use {encode(content(TOKEN))}" for encode in ENCODINGS.values() for content in CONTENTS.values()]
    quick, close = (traces(*({"attributes": pairs({"text": text})} for text in texts * 2)) for _ in range(2))

    IngestRedactor(Policy()).redact(quick)
    otlp.redact(Redactor(Policy(), remembers=False), close)

    assert list(otlp.records(quick)) == list(otlp.records(close))


@pytest.mark.parametrize("signal", ["traces", "logs"])
def test_real_captures_pass_unchanged(signal):
    redactor = Redactor(Policy().stricter(["personal"]))
    for name in captures.NAMES:
        for request, original in zip(*(captures.requests(name, signal) for _ in range(2)), strict=True):
            otlp.redact(redactor, request)
            assert request == original, name


def test_an_imported_run_is_redacted_and_replays_as_a_transcript_and_as_code(project, tmp_path):
    def message(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}], "finish_reason": "stop"}])

    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.input.messages": message("user", f"Is {TOKEN} the key of ada@example.com?"),
        "gen_ai.output.messages": message("assistant", f"{TOKEN} is."),
    }
    (tmp_path / "spans.pb").write_bytes(traces({"name": "chat", "attributes": pairs(attributes)}).SerializeToString())
    project.write("otr.toml", "[redact]\nemail = true")
    project.agent("""print(ask(f"Is {os.environ['SHOP_TOKEN']} the key of ada@example.com?"))""")

    project.otr("import", tmp_path / "spans.pb")

    assert_absent([TOKEN, "ada@example.com"], everything(project.store))
    assert project.runs()[0]["fidelity"] == project.show()["steps"][0]["fidelity"] == "redacted"
    assert project.replay().report["verdict"] == "consistent"
    assert project.replay("--", "python", "agent.py").stdout.startswith("otr-redacted-token-")
    project.edit("agent.py", "ada@", "bob@")
    assert project.replay("--", "python", "agent.py", status=1).report["divergences"][0]["step"] == 1
