"""A failure is an error wherever it is reported, and control flow is none."""

import json

import pytest

from otel_agent_replay.ingest.spools import outcomes
from otel_agent_replay.providers import aws_events

JSON, SSE = "application/json", "text/event-stream"


def events(*documents):
    return "".join(f"data: {json.dumps(document)}\n\n" for document in documents).encode()


def error_type(content_type, body, kind="model", method="POST", request=b""):
    begin = {"type": "begin", "entry": None, "kind": kind, "input": {"method": method}, "body": request}
    head = {"status": 200, "headers": [["Content-Type", content_type]]}
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    ending = outcomes.classify(begin, {"outcome": "ok", "output": head, "body": body})
    assert (ending.outcome == "error") == (ending.failure is not None)
    return ending.failure and ending.failure.type


@pytest.mark.parametrize(
    ("content_type", "body", "expected"),
    [
        (SSE, events({"type": "ping"}, {"type": "error", "error": {"type": "overloaded_error"}}), "overloaded_error"),
        (SSE, events({"choices": []}, {"error": {"type": "server_error", "code": None}}), "server_error"),
        (SSE, events({"type": "error", "code": "rate_limit_exceeded", "message": "Slow"}), "rate_limit_exceeded"),
        (SSE, events({"type": "response.failed", "response": {"error": {"code": "server_error"}}}), "server_error"),
        (SSE, events({"choices": [{"delta": {}, "finish_reason": "error"}]}), "error"),
        (SSE, events({"choices": [], "x_groq": {"error": "over_capacity"}}), "error"),
        (SSE, b"event: error\r\ndata: upstream closed\r\n\r\n", "error"),
        (JSON, {"choices": [{"error": {"code": 502, "message": "Upstream"}}]}, "error"),
        (JSON, {"object": "response", "status": "failed", "error": None}, "failed"),
        (JSON, {"object": "error", "type": "BadRequestError", "code": 400}, "BadRequestError"),
        (JSON, {"success": False, "errors": [{"code": 3040, "message": "No capacity"}]}, "error"),
        (JSON, {"success": True, "errors": []}, None),
        (JSON, {"base_resp": {"status_code": 1008, "status_msg": "No balance"}}, "1008"),
        (JSON, [{"candidates": []}, {"error": {"code": 503, "status": "UNAVAILABLE"}}], "UNAVAILABLE"),
        (JSON, {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "MALFORMED_FUNCTION_CALL"),
        (
            aws_events.CONTENT_TYPE,
            aws_events.write({"throttlingException": {"message": "Slow"}}, lambda value: json.dumps(value).encode()),
            "throttlingException",
        ),
        (JSON, {"object": "response", "status": "completed", "error": None, "instructions": "failed"}, None),
        (JSON, {"choices": [{"message": {"content": '{"error": "no"}'}, "finish_reason": "stop"}]}, None),
        (JSON, {"content": [{"type": "tool_use", "input": {"error": "E1"}}], "base_resp": {"status_code": 0}}, None),
        (SSE, events({"choices": [{"delta": {"content": "\nevent: error\n"}, "finish_reason": "length"}]}), None),
        (JSON, b'{"error": "cut sho', None),
    ],
)
def test_an_error_inside_a_models_200(content_type, body, expected):
    assert error_type(content_type, body) == expected


def test_a_model_api_that_we_cannot_read_fails_too_but_a_services_data_does_not():
    assert error_type("application/x-ndjson", b'{"done": false}\n{"error": "out of memory"}\n', "http") == "error"
    assert error_type(SSE, events({"type": "message-end", "delta": {"finish_reason": "ERROR"}}), "http") == "ERROR"
    assert error_type(JSON, {"error": "busy"}, "http", request=b'{"model": "m"}') == "error"
    assert error_type(JSON, {"job": 7, "error": "disk full"}, "http", "GET") is None


def test_runs_with_reported_failures_are_kept_by_sampling_and_replay_exactly(project):
    project.provider.given = {
        "stream": (200, [{"choices": [{"delta": {"content": "Hi"}}]}, {"error": {"type": "server_error"}}]),
        "status": (503, {}),
        "fine": (200, {"choices": []}),
    }
    project.write("otr.toml", "sample_rate = 0")
    project.agent("""
        def handle(name):
            body = json.dumps({"model": "m", "messages": []}).encode()
            try:
                print(urllib.request.urlopen(f"{URL}/given/{name}/v1/chat/completions", body).read())
            except OSError as error:
                print(error)

        for name in ("status", "fine", "stream"):
            handle(name)
    """)
    project.record("--entry", "agent:handle")

    calls = project.sql("""
        select outcome, status, attributes->>'error.type' as type
        from model_calls join spans using (span_id) order by start_ns
    """)
    assert calls == [{"outcome": "error", "status": "error", "type": name} for name in ("503", "server_error")]
    assert [line.split()[-2] for line in project.otr("ls").stdout.splitlines()[2:]] == ["1", "1"]
    assert project.show()["steps"][0]["outcome"] == "error"
    assert "server_error" in project.otr("show", "--last").stdout
    assert project.replay().report["verdict"] == "identical"


@pytest.mark.parametrize(
    ("raised", "outcome"),
    [
        ("langgraph.errors:GraphInterrupt", "ok"),
        ("langgraph.errors:ParentCommand", "ok"),
        ("pydantic_ai.exceptions:ApprovalRequired", "ok"),
        ("langgraph.errors:GraphRecursionError", "error"),
    ],
)
def test_a_frameworks_control_flow_is_no_error(raised, outcome):
    end = {"outcome": "error", "error": {"class": raised, "value": []}}
    assert outcomes.classify({"type": "begin", "kind": "tool"}, end).outcome == outcome
