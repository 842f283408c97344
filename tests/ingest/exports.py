"""One random agent run, written as each tool exports it."""

import base64
import io
import json
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pyarrow
import pyarrow.parquet

from tests.store.samples import NOON

WORDS = ["order", "Zoë", "返金", "🎉", '"quoted"', "back\\slash", "line\nbreak", "{", "null", "7", "a.b", "[1]"]


@dataclass
class Call:
    number: int
    kind: str
    name: str
    input: object = None
    output: object = None
    call_id: str | None = None
    tokens: tuple[int, int] | None = None
    error: str | None = None
    length: int = 1

    @property
    def id(self):
        return f"{self.number:016x}"

    @property
    def parent(self):
        return None if self.number == 1 else f"{1:016x}"

    @property
    def times(self):
        return tuple(NOON + tick * 10**8 for tick in (2 * self.number, 2 * self.number + self.length))

    def iso(self, separator="T", zone="Z"):
        moments = (datetime.fromtimestamp(time / 1e9, UTC).replace(tzinfo=None) for time in self.times)
        return [moment.isoformat(separator, "milliseconds") + zone for moment in moments]


@dataclass
class Run:
    trace_id: str
    calls: list[Call] = field(default_factory=list)

    @property
    def uuid(self):
        return str(uuid.UUID(self.trace_id))


def random_run(chance):
    def text():
        return "Say " + " ".join(chance.choices(WORDS, k=chance.randint(1, 6)))

    run = Run(chance.randbytes(16).hex(), [Call(1, "agent", "ticket", length=100)])
    messages = [{"role": "user", "content": text()}]

    def add(kind, name, **fields):
        run.calls.append(Call(len(run.calls) + 1, kind, name, **fields))

    def answer(message):
        add(
            "model",
            "chat",
            input=list(messages),
            output=message,
            tokens=(chance.randint(1, 999), chance.randint(1, 99)),
        )
        messages.append(message)

    for _ in range(chance.randint(0, 3)):
        call_id, arguments, result = f"call_{chance.randbytes(8).hex()}", {"topic": text()}, text()
        function = {"name": "look_up", "arguments": json.dumps(arguments)}
        answer({"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]})
        error = "no such order" if chance.random() < 0.3 else None
        add("tool", "look_up", input=arguments, output=result, call_id=call_id, error=error)
        messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
    answer({"role": "assistant", "content": text()})
    return run


def as_lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def as_parquet(rows):
    names, file = dict.fromkeys(name for row in rows for name in row), io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({name: [row.get(name) for row in rows] for name in names}), file)
    return file.getvalue()


def genai(call, spell=json.dumps):
    if call.kind == "agent":
        return {"gen_ai.operation.name": "invoke_agent", "session.id": "ticket-42"}
    if call.kind == "tool":
        tool = {"name": call.name, "call.id": call.call_id, "call.arguments": spell(call.input)}
        tool["call.result"] = call.output
        return {"gen_ai.operation.name": "execute_tool"} | {f"gen_ai.tool.{key}": tool[key] for key in tool}
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "small",
        "gen_ai.input.messages": spell(call.input),
        "gen_ai.output.messages": spell([call.output]),
        "gen_ai.usage.input_tokens": call.tokens[0],
        "gen_ai.usage.output_tokens": call.tokens[1],
    }


def plain_spans(run):
    return [
        {"trace_id": run.trace_id, "span_id": call.id, "parent_span_id": call.parent, "name": call.name}
        | dict(zip(("start_time", "end_time"), call.times, strict=True))
        | {"attributes": genai(call), "status": {"code": "ERROR" if call.error else "UNSET"}, "span_events": []}
        for call in run.calls
    ]


def javascript_spans(run):
    return [
        {"traceId": run.trace_id, "id": call.id, "parentSpanContext": call.parent and {"spanId": call.parent}}
        | {"name": call.name, "kind": 0, "timestamp": call.times[0] // 1000, "duration": call.length * 1e5}
        | {"attributes": genai(call), "status": {"code": 2 if call.error else 0}}
        for call in run.calls
    ]


def cloudwatch_spans(run):
    return [
        {"resource": {"attributes": {"service.name": "shop"}}, "scope": {"name": "agent"}, "traceId": run.trace_id}
        | {"spanId": call.id, "parentSpanId": call.parent or "", "flags": 256, "name": call.name, "kind": "INTERNAL"}
        | {"startTimeUnixNano": call.times[0], "durationNano": call.length * 10**8, "attributes": genai(call)}
        | {"status": {"code": "ERROR" if call.error else "OK"}}
        for call in run.calls
    ]


def cloudwatch_split(run):
    """The AWS distribution moves a model call's content to a log record."""
    records = cloudwatch_spans(run)
    for span in [span for span in records if span["name"] == "chat"]:
        body = {}
        for side, role in (("input", "user"), ("output", "assistant")):
            messages = list(map(_with_parts, json.loads(span["attributes"].pop(f"gen_ai.{side}.messages"))))
            body[side] = {"messages": [{"role": role, "content": json.dumps(messages)}]}
        ids = {key: span[key] for key in ("traceId", "spanId", "scope")}
        records.append(ids | {"timeUnixNano": span["startTimeUnixNano"], "severityNumber": 9, "body": body})
    return records


def _with_parts(message):
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}]
    else:
        parts = [{"type": "tool_call", "id": call["id"], **call["function"]} for call in message.get("tool_calls", [])]
    return {"role": message["role"], "parts": parts or [{"type": "text", "content": message["content"]}]}


def zipkin_spans(run):
    return [
        {"traceId": run.trace_id, "id": call.id, "parentId": call.parent, "name": call.name}
        | {
            "timestamp": call.times[0] // 1000,
            "duration": call.length * 10**5,
            "localEndpoint": {"serviceName": "shop"},
        }
        | {
            "tags": {key: str(value) for key, value in genai(call).items()}
            | ({"error": call.error} if call.error else {})
        }
        for call in run.calls
    ]


def logfire_rows(run):
    rows = [
        {"trace_id": run.trace_id, "span_id": call.id, "parent_span_id": call.parent, "span_name": call.name}
        | dict(zip(("start_timestamp", "end_timestamp"), call.iso(), strict=True))
        | {"kind": "span", "level": 17 if call.error else 9, "attributes": genai(call, lambda value: value)}
        for call in run.calls
    ]
    return [*rows, rows[0] | {"kind": "pending_span", "span_id": "f" * 16}]


def phoenix_rows(run):
    def nested(message):
        calls = [{"tool_call": call} for call in message.get("tool_calls", [])]
        return {f"message.{key}": value for key, value in (message | {"tool_calls": calls or None}).items()}

    def attributes(call):
        if call.kind != "model":
            tool = {"tool.name": call.name, "input.value": json.dumps(call.input), "output.value": call.output}
            return tool if call.kind == "tool" else {"session.id": "ticket-42"}
        return {
            "llm.input_messages": list(map(nested, call.input)),
            "llm.output_messages": [nested(call.output)],
            "llm.token_count.prompt": float(call.tokens[0]),  # pandas has no null among integers.
            "llm.token_count.completion": float(call.tokens[1]),
        }

    return [
        {"name": call.name, "span_kind": "LLM" if call.kind == "model" else call.kind.upper(), "parent_id": call.parent}
        | dict(zip(("start_time", "end_time"), (time // 10**6 for time in call.times), strict=True))
        | {"status_code": "ERROR" if call.error else "OK", "context.span_id": call.id, "context.trace_id": run.trace_id}
        | {f"attributes.{key}": value for key, value in attributes(call).items()}
        for call in run.calls
    ]


def phoenix_spans(run):
    return [
        {key: value for key, value in row.items() if "." not in key}
        | {"context": {"trace_id": run.trace_id, "span_id": row["context.span_id"]}}
        | {"attributes": {key[11:]: value for key, value in row.items() if key.startswith("attributes.")}}
        for row in phoenix_rows(run)
    ]


def _request_and_response(call):
    if call.kind != "model":
        return call.input, call.output
    usage = dict(zip(("prompt_tokens", "completion_tokens"), call.tokens, strict=True))
    return {"model": "small", "messages": call.input}, {"choices": [{"message": call.output}], "usage": usage}


def mlflow_trace(run, version=3):
    def encoded(digits):
        return digits and base64.b64encode(bytes.fromhex(digits)).decode()

    def span(call):
        inputs, outputs = _request_and_response(call)
        values = {"traceRequestId": shown_id, "spanInputs": inputs, "spanOutputs": outputs}
        values["spanType"] = "CHAT_MODEL" if call.kind == "model" else call.kind.upper()
        fields = {"name": call.name, "attributes": {f"mlflow.{key}": json.dumps(values[key]) for key in values}}
        (start, end), status = call.times, "ERROR" if call.error else "OK"
        if version == 2:
            ids = {"context": {"span_id": f"0x{call.id}", "trace_id": "0x" + "e" * 32}}
            ids["parent_id"] = call.parent and f"0x{call.parent}"
            return fields | ids | {"start_time": start, "end_time": end, "status_code": status}
        ids = {"trace_id": encoded(run.trace_id), "span_id": encoded(call.id), "parent_span_id": encoded(call.parent)}
        times = {"start_time_unix_nano": start, "end_time_unix_nano": end}
        return fields | ids | times | {"status": {"code": f"STATUS_CODE_{status}"}}

    shown_id = run.trace_id if version == 2 else f"tr-{run.trace_id}"
    info = {"request_metadata" if version == 2 else "trace_metadata": {"mlflow.trace.session": "ticket-42"}}
    return {"info": info, "data": {"spans": list(map(span, run.calls))}}


def mlflow_received(run):
    """MLflow quotes the values of spans that it receives over OTLP, and copies some under its own keys."""
    trace = mlflow_trace(run)
    for span, call in zip(trace["data"]["spans"], run.calls, strict=True):
        copies = {"mlflow.spanInputs": json.dumps(call.input), "mlflow.spanOutputs": json.dumps([call.output])}
        span["attributes"] |= {key: json.dumps(value) for key, value in (genai(call) | copies).items()}
    return trace


def langfuse_observations(run, spell=lambda value: value):
    return [
        {"id": call.id, "traceId": run.trace_id, "parentObservationId": call.parent, "name": call.name}
        | {"type": "GENERATION" if call.kind == "model" else call.kind.upper(), "sessionId": "ticket-42"}
        | dict(zip(("startTime", "endTime"), call.iso(), strict=True))
        | {"level": "ERROR" if call.error else "DEFAULT", "statusMessage": call.error, "metadata": spell({})}
        | {"input": spell(call.input), "output": call.output if call.kind == "tool" else spell(call.output)}
        | {"usageDetails": dict(zip(("input", "output"), call.tokens or (), strict=False))}
        for call in run.calls
    ]


def langfuse_download(run):
    observations = [item | {"sessionId": None} for item in langfuse_observations(run, json.dumps)]
    outline = [item | {"input": None, "output": None} for item in observations]
    return {
        "trace": {"id": run.trace_id, "sessionId": "ticket-42", "observations": outline},
        "observations": observations,
    }


def langfuse_legacy(run):
    """An older SDK's trace, as the Python client dumps it: in snake case, with UUIDs, and with no root observation."""
    observations = [
        {"id": _run_id(call), "trace_id": run.uuid, "type": item["type"], "name": call.name, "level": item["level"]}
        | dict(zip(("start_time", "end_time"), call.iso(" ", "+00:00"), strict=True))
        | {"input": call.input, "output": call.output, "usage": {"unit": "TOKENS", **item["usageDetails"]}}
        for call, item in zip(run.calls[1:], langfuse_observations(run)[1:], strict=True)
    ]
    return {"id": run.uuid, "name": "ticket", "session_id": "ticket-42", "observations": observations}


def _run_id(call):
    return f"019b0000-0000-7000-8000-{call.number:012x}"  # These differ only in their last digits, as UUIDv7s may.


def langsmith_runs(run, spell=lambda value: value):
    runs = []
    for call in run.calls:
        inputs, outputs = _request_and_response(call)
        runs.append(
            {"id": _run_id(call) if call.parent else run.uuid, "trace_id": run.uuid, "name": call.name}
            | {"parent_run_id": call.parent and run.uuid, "error": call.error and f"KeyError({call.error!r})Traceback"}
            | {"run_type": {"agent": "chain", "model": "llm"}.get(call.kind, call.kind)}
            | dict(zip(("start_time", "end_time"), call.iso(zone=""), strict=True))
            | {"inputs": spell(inputs), "outputs": spell(outputs if call.kind == "model" else {"output": outputs})}
            | {"extra": spell({"metadata": {"thread_id": "ticket-42"}})}
        )
    return runs


def langsmith_tree(run):
    root, *children = langsmith_runs(run)
    return root | {"child_runs": children}


def langsmith_batch(run):
    runs = langsmith_runs(run)
    patches = [{key: item[key] for key in ("id", "end_time", "outputs")} | {"inputs": None} for item in runs]
    return {"post": [item | {"end_time": None, "outputs": {}} for item in runs], "patch": patches}


def _by_column(rows):
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}


# Each gives JSON, or a file's bytes.
FORMATS = {
    "plain list": plain_spans,
    "plain list under a key of the user's": lambda run: {"session": "a", "captured": plain_spans(run)},
    "plain spans": lambda run: {"spans": plain_spans(run)},
    "plain list from javascript": javascript_spans,
    "cloudwatch lines": lambda run: as_lines(cloudwatch_spans(run)),
    "cloudwatch with content in logs": cloudwatch_split,
    "cloudwatch events": lambda run: {
        "events": [
            {"timestamp": 1, "message": message, "ingestionTime": 2}
            for message in ["Starting", *map(json.dumps, cloudwatch_spans(run))]
        ],
    },
    "cloudwatch insights": lambda run: {
        "results": [
            [{"field": "@timestamp", "value": "2026-03-01"}, {"field": "@message", "value": json.dumps(span)}]
            for span in cloudwatch_spans(run)
        ],
    },
    "cloudwatch console": lambda run: [{"@timestamp": "2026", "@message": span} for span in cloudwatch_spans(run)],
    "cloudwatch in s3": lambda run: b"".join(
        b"2026-03-01T12:00:00.000Z " + as_lines([span]) for span in cloudwatch_spans(run)
    ),
    "zipkin trace": zipkin_spans,
    "zipkin search": lambda run: [zipkin_spans(run)],
    "logfire rows": lambda run: {"columns": [{"name": "trace_id"}], "rows": logfire_rows(run)},
    "logfire second api": lambda run: {"schema": {"fields": [{"name": "trace_id"}]}, "data": logfire_rows(run)},
    "logfire columns": lambda run: {
        "columns": [{"name": name, "values": values} for name, values in _by_column(logfire_rows(run)).items()]
    },
    "logfire parquet": lambda run: as_parquet(
        [row | {"attributes": json.dumps(row["attributes"])} for row in logfire_rows(run)]
    ),
    "phoenix page": lambda run: {"data": phoenix_spans(run), "next_cursor": None},
    "phoenix lines": lambda run: as_lines(phoenix_rows(run)),
    "phoenix columns": lambda run: {
        name: dict(enumerate(cells)) for name, cells in _by_column(phoenix_rows(run)).items()
    },
    "phoenix parquet": lambda run: as_parquet(phoenix_rows(run)),
    "mlflow 3": mlflow_trace,
    "mlflow 2": lambda run: mlflow_trace(run, version=2),
    "mlflow of another instrumentation": mlflow_received,
    "mlflow search": lambda run: {"traces": [mlflow_trace(run)], "next_page_token": None},
    "langfuse download": langfuse_download,
    "langfuse page": lambda run: {"data": langfuse_observations(run), "meta": {"page": 1}},
    "langfuse lines": lambda run: as_lines(langfuse_observations(run, json.dumps)),
    "langfuse legacy": langfuse_legacy,
    "langsmith page": lambda run: {"runs": langsmith_runs(run), "cursors": {}},
    "langsmith tree": langsmith_tree,
    "langsmith batch": langsmith_batch,
    "langsmith parquet": lambda run: as_parquet(langsmith_runs(run, json.dumps)),
}
