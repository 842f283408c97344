"""`otr import`, on other tools' exports."""

import gzip
import io
import json
import random
import tracemalloc

import pytest
from click.testing import CliRunner

from otel_agent_replay.cli import main
from otel_agent_replay.diff import prompts
from otel_agent_replay.ingest.decoding.signals import TRACES
from otel_agent_replay.ingest.files import formats, json_documents
from otel_agent_replay.ingest.files.readers.spellings import nanoseconds
from otel_agent_replay.ingest.files.results import ReadError, Request, Unrecognized
from otel_agent_replay.model.messages import parts_of
from otel_agent_replay.store.reader import StoreReader
from otel_agent_replay.traces.dialects import fields
from otel_agent_replay.traces.rebuild import rebuild
from tests.ingest import exports
from tests.ingest.exports import FORMATS, as_lines, as_parquet, random_run
from tests.ingest.files import framed, with_odd_bytes, with_odd_values
from tests.ingest.senders import as_json, zstd
from tests.store.samples import NOON, query, request, span
from tests.support import captures

RUN = next(run for seed in range(9) if len((run := random_run(random.Random(seed))).calls) > 3)


def as_file(content, **options):
    return content if isinstance(content, bytes) else json.dumps(content, **options).encode()


def read(content):
    """Return a file's spans, its log records, and its faults as text."""
    spans, logs, faults = [], [], []
    for result in formats.read(io.BytesIO(as_file(content))):
        if isinstance(result, Request):
            parsed = result.signal.request.FromString(bytes(result.body))
            spans += captures.spans_of(parsed) if result.signal is TRACES else []
            logs += [] if result.signal is TRACES else captures.logs_of(parsed)
        elif isinstance(result, ReadError | Unrecognized):
            faults.append(" ".join(vars(result).values()))
    return spans, logs, faults


def run_of(content):
    spans, logs, faults = read(content)
    assert faults == []
    [run] = rebuild(spans, logs)
    return run


def text_of(messages):
    return [part["content"] for part in parts_of(messages, "text")]


@pytest.mark.parametrize("name", FORMATS)
def test_any_run_is_read_as_it_was(name):
    chance = random.Random(name)
    for _ in range(12):
        original = random_run(chance)
        spelling = {"indent": chance.choice([None, 2]), "sort_keys": chance.random() < 0.5}
        run = run_of(as_file(FORMATS[name](original), **spelling))
        assert (run.trace_id, run.conversation_id) == (original.trace_id, "ticket-42")
        assert (run.fidelity, run.result) == ("rebuilt", {"answer": original.calls[-1].output["content"]})
        for step, call in zip(run.steps, original.calls[1:], strict=True):
            assert (step.kind, step.start_ns, step.seconds) == (call.kind, call.times[0], 0.1)
            assert step.outcome == ("error" if call.error else "ok")
            if call.kind == "tool":
                assert (step.call_id, step.payload.input, step.payload.output) == (
                    call.call_id,
                    call.input,
                    call.output,
                )
            else:
                prompt, usage = step.exchange.prompt.messages, step.exchange.reply.usage
                assert (len(prompt), text_of(prompt)) == (len(call.input), [call.input[0]["content"]])
                assert (usage["input_tokens"], usage["output_tokens"]) == call.tokens


@pytest.mark.parametrize("name", FORMATS)
def test_damage_is_reported_or_read_and_never_a_crash(name):
    chance, content = random.Random(name), FORMATS[name](RUN)
    for _ in range(25):
        odd = content if isinstance(content, bytes) else as_file(with_odd_values(content, chance))
        read(odd)
        read(with_odd_bytes(odd, chance))
    whole = as_file(content)
    assert read(whole[: len(whole) - 9])[2]


@pytest.mark.parametrize(
    ("records", "damage", "fault"),
    [
        (exports.plain_spans, {"end_time": None}, "it has no end time"),
        (exports.plain_spans, {"start_time": "noon"}, "noon"),
        (exports.plain_spans, {"start_time": True}, "is not a time"),
        (exports.plain_spans, {"attributes": "many"}, "where an object should"),
        (exports.plain_spans, {"attributes": {"a": [0] * 500_001}}, "500,000 values"),
        (exports.plain_spans, {"attributes": json.dumps({"a": [0] * 500_001})}, "500,000 values"),
        (exports.plain_spans, {"attributes": ..., "tags": {"a": 1}}, "its 'tags' is of an unknown form"),
        (exports.plain_spans, {"span_id": ...}, "it is not telemetry"),
        (exports.logfire_rows, {"parent_span_id": ...}, "it lacks 'parent_span_id'"),
        (exports.langsmith_runs, {"end_time": None}, "it has no end time"),
        (exports.langsmith_runs, {"trace_id": ...}, "it has a parent, and no trace_id"),
        (exports.langfuse_observations, {"type": ...}, "it is not telemetry"),
        (exports.zipkin_spans, {"timestamp": ...}, "it lacks 'timestamp'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named_and_costs_only_itself(records, damage, fault):
    first, second, *rest = records(RUN)
    damaged = {key: value for key, value in (second | damage).items() if value is not ...}
    spans, _, [given_fault] = read(b"[%s]" % b",\n".join(map(as_file, [first, damaged, *rest])))
    assert (len(spans), given_fault.startswith("line 2"), fault in given_fault) == (len(RUN.calls) - 1, True, True)


def test_a_trace_over_the_limit_is_refused_but_not_a_list_of_smaller_ones(monkeypatch):
    trace = exports.mlflow_trace(RUN)
    monkeypatch.setattr(json_documents, "MAX_MESSAGE_BYTES", 2 * len(as_file(trace)))
    assert read({"traces": [trace] * 3})[2] == []
    trace["data"]["spans"] *= 3
    spans, _, [fault] = read(trace)
    assert (spans, "over the limit" in fault) == ([], True)


@pytest.mark.parametrize(
    "write",
    [
        lambda run, count: {"spans": exports.plain_spans(run) * count},
        lambda run, count: {"data": exports.langfuse_observations(run) * count},
        lambda run, count: {"traces": [exports.mlflow_trace(run)] * count},
        lambda run, count: {"runs": exports.langsmith_runs(run) * count},
        lambda run, count: {"rows": exports.logfire_rows(run) * count},
        lambda run, count: {"events": FORMATS["cloudwatch events"](run)["events"] * count},
        lambda run, count: [exports.zipkin_spans(run) * count],
        lambda run, count: as_parquet(exports.phoenix_rows(run) * count),
    ],
)
def test_a_long_export_is_never_held_whole(write):
    answer = exports.Call(
        2, "model", "chat", [{"role": "user", "content": "a" * 10**5}], {"content": "b"}, None, (1, 1)
    )
    stream = io.BytesIO(as_file(write(exports.Run(RUN.trace_id, [answer]), 150)))
    tracemalloc.start()
    try:
        size = sum(len(getattr(result, "body", b"")) for result in formats.read(stream))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size / 3


@pytest.mark.parametrize(
    "time",
    [
        *(NOON // unit + 10**9 // unit // 2 for unit in (1, 10**3, 10**6)),
        NOON / 10**9 + 0.5,
        str(NOON + 5 * 10**8),
        [NOON // 10**9, 5 * 10**8],
        "2026-03-01T12:00:00.5Z",
        "2026-03-01 12:00:00.500000000",
        "2026-03-01 12:00:00.500 UTC",
        "2026-03-01T13:00:00.500+01:00",
    ],
)
def test_each_spelling_of_a_time_is_read(time):
    assert nanoseconds(time) == NOON + 5 * 10**8


def test_commands_take_the_id_that_the_other_tool_shows(tmp_path):
    def otr(command, *arguments, **options):
        result = CliRunner().invoke(main, [command, "--store", str(tmp_path), *arguments], **options)
        assert result.exit_code == 0, result.output
        return result.output

    shown_ids = [f"tr-{RUN.trace_id}", RUN.trace_id[:16], "Ticket:no/42"]
    spans = [span | {"trace_id": shown} for shown in shown_ids for span in exports.plain_spans(RUN)]
    otr("import", "-", input=as_file(spans))
    spellings = [f"tr-{RUN.trace_id[:8]}", f"trace:/main.shop/{RUN.trace_id}", RUN.uuid.upper()]
    spellings.append(f"1-{RUN.trace_id[:8]}-{RUN.trace_id[8:]}")
    reader = StoreReader(tmp_path, frozen=True)
    assert {reader.find_trace(text) for text in spellings} == {RUN.trace_id}
    assert reader.find_trace(shown_ids[1]) == RUN.trace_id[:16].zfill(32)  # Although it is also a prefix of the first.
    otr("diff", shown_ids[2], shown_ids[0])
    otr("erase", "--trace-id", shown_ids[2], "--yes")
    assert sorted(query(tmp_path, "select distinct trace_id from spans")) == [
        (RUN.trace_id[:16].zfill(32),),
        (RUN.trace_id,),
    ]


SENT = request(span(1, {"text": "a" * 300}))


@pytest.mark.parametrize("count", [4, 7, 4097, 70_000])
@pytest.mark.parametrize(
    "content",
    [
        as_json(SENT) + b"\n",
        as_json(SENT, indent=1),
        as_file(exports.plain_spans(RUN)[:1], indent=0),
        SENT.SerializeToString(),
        framed(SENT.SerializeToString()),
        framed(request(span(1)).SerializeToString()),
        framed(request(span(1, {"text": "a" * 70_000})).SerializeToString()),
        framed(zstd(as_json(SENT))),
        gzip.compress(as_json(SENT)),
    ],
    ids=range(9),
)
def test_nuls_from_log_rotation_are_skipped(content, count):
    spans, _, faults = read(bytes(count) + content)
    assert (len(spans), spans, faults) == (1, read(content)[0], [])


def test_nuls_between_lines_are_skipped():
    assert run_of(as_lines(exports.plain_spans(RUN)).replace(b"\n", b"\n\0\0\0")).fidelity == "rebuilt"


@pytest.mark.parametrize(
    ("content", "description"),
    [
        (b"", "empty"),
        (b"trace_id,span_id,name\na,b,c\n", "CSV"),
        (b"PK\x03\x04...", "a ZIP archive"),
        (gzip.compress(b"<html>"), "HTML"),
        (gzip.compress(as_parquet(exports.phoenix_rows(RUN))), "Parquet, which must be a plain file"),
        (as_parquet([{"sku": 1, "price": 2}]), "Parquet with the columns sku, price"),
        ([{"sku": 1, "price": 2}], "JSON with the keys sku, price"),
        ([{"traceId": "a", "id": "b", "timestamp": 1, "duration": 1, "binaryAnnotations": []}], "of version 1"),
        ({"data": [{"id": "a", "htmlPath": "/a", "observations": ["b"]}]}, "without their observations"),
        ({"results": [[{"field": "name", "value": "chat"}]]}, "without the field @message"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unknown_format_is_refused_with_what_it_seems_to_be(tmp_path, content, description):
    (tmp_path / "file").write_bytes(as_file(content))
    result = CliRunner().invoke(main, ["import", "--store", str(tmp_path / "store"), str(tmp_path / "file")])
    assert (result.exit_code, description in result.stderr, "Langfuse, LangSmith" in result.stderr) == (2, True, True)


def observation(number, kind, original=None, **fields):
    call = exports.Call(number, kind, kind, length=50 - 4 * number)
    [item] = exports.langfuse_observations(exports.Run(RUN.trace_id, [call]))
    metadata = {"attributes": original, "scope": {"name": "ai"}} if original else {}
    return item | {"parentObservationId": f"{number - 1:016x}", "metadata": json.dumps(metadata)} | fields


def test_a_generation_around_another_instrumentation_s_agent_is_not_a_second_call():
    prompt = json.dumps([{"role": "user", "content": "Hello"}])
    call = {"ai.prompt.messages": prompt, "ai.response.text": "Hi", "gen_ai.request.temperature": "0.5"}
    run = run_of(
        [
            observation(1, "model", input="Hello", output="Hi"),
            observation(2, "model", {"ai.operationId": "ai.streamText", "ai.prompt": "{}"}),
            observation(3, "model", {"ai.operationId": "ai.streamText.doStream", **call}),
        ]
    )
    [exchange] = [step.exchange for step in run.steps if step.kind == "model"]
    assert (run.result, exchange.prompt.parameters) == ({"answer": "Hi"}, {"request.temperature": 0.5})


def test_tool_calls_that_langfuse_moved_out_of_a_vercel_span_are_read():
    calls = [{"type": "tool-call", "toolCallId": "call_1", "toolName": "look_up", "input": "{}"}]
    item = observation(1, "model", {"ai.operationId": "ai.generateText.doGenerate"}, input="Hi", output=calls)
    [call] = parts_of(run_of(item).steps[0].exchange.reply.messages, "tool_call")
    assert (call["id"], call["name"]) == ("call_1", "look_up")


def test_langchain_s_messages_in_langsmith_have_the_roles_of_their_classes():
    def message(name, content):
        return {
            "lc": 1,
            "type": "constructor",
            "id": ["langchain_core", "messages", name],
            "kwargs": {"content": content},
        }

    inputs = {
        "messages": [
            [message("SystemMessage", "Be brief."), message("AIMessage", "Yes?"), message("HumanMessage", "Hi")]
        ]
    }
    outputs = {"generations": [[{"text": "Hello", "message": message("AIMessageChunk", "Hello")}]]}
    root = exports.langsmith_runs(RUN)[0] | {"run_type": "LLM", "inputs": inputs, "outputs": outputs}
    run = run_of(root)
    assert [message["role"] for message in run.steps[0].exchange.prompt.messages] == ["system", "assistant", "user"]
    assert run.result == {"answer": "Hello"}
    assert "LANGSMITH_HIDE_INPUTS" in run_of(root | {"inputs": {}}).steps[0].fidelity_reason


@pytest.mark.parametrize(
    "value", ['{"retry": {"n": 1}}', '"retry":{"n":1}', 'retry: {"n":1}', 'retry|{"n":1}|0'], ids=range(4)
)
def test_each_zipkin_exporter_s_events_are_read(value):
    annotations = [{"timestamp": NOON // 1000, "value": text} for text in (value, "note: {soon}")]
    [[first, second]] = [span.events for span in read(exports.zipkin_spans(RUN)[0] | {"annotations": annotations})[0]]
    assert (first.name, first.time_ns, first.attributes, second.name) == ("retry", NOON, {"n": 1}, "note: {soon}")


def through_phoenix(name, added=lambda span: {}):
    """Return a capture as Phoenix's API gives it back, with no scopes, kinds or counts of what was dropped."""
    return [
        {"name": span.name, "context": {"trace_id": span.trace_id, "span_id": span.span_id}, "span_kind": "UNKNOWN"}
        | {"parent_id": span.parent_span_id, "start_time": span.start_ns, "end_time": span.end_ns}
        | {"attributes": span.attributes | added(span)}
        | {"events": [{"name": e.name, "timestamp": e.time_ns, "attributes": e.attributes} for e in span.events]}
        for span in captures.load(name)[0]
    ]


@pytest.mark.parametrize(
    "name",
    [
        "native__pydantic_ai",
        "native__anthropic_runner",
        "native_latest__strands",
        "traceloop__anthropic_stream",
        "openinference__smolagents",
    ],
)
def test_another_instrumentation_s_spans_are_the_same_after_phoenix(name):
    def added(span):
        return {"openinference.span.kind": "LLM"} if span.attributes.get("gen_ai.operation.name") == "chat" else {}

    [sent] = captures.runs(name)
    assert [step.payload for step in run_of(through_phoenix(name, added)).steps] == [
        step.payload for step in sent.steps
    ]


def test_a_prompt_that_lost_its_start_before_phoenix_is_missing():
    run = run_of(through_phoenix("openinference_sdk145__openai_chat_long"))
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in run.steps[-1].fidelity_reason


# The attributes that Langfuse takes for an observation's input and output, in its order.
MOVED_BY_LANGFUSE = [
    ("ai.prompt.messages", "ai.response.toolCalls"),
    ("ai.prompt.messages", "ai.response.text"),
    ("ai.toolCall.args", "ai.toolCall.result"),
    ("traceloop.entity.input", "traceloop.entity.output"),
    ("input.value", "output.value"),
    ("gen_ai.input.messages", "gen_ai.output.messages"),
    ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
]


def through_langfuse(span):
    attributes, moved = span.attributes, tuple(key for keys in MOVED_BY_LANGFUSE for key in keys)
    pairs = [(attributes.get(sent), attributes.get(received)) for sent, received in MOVED_BY_LANGFUSE]
    sent, received = max(pairs, key=lambda pair: (bool(pair[1]), bool(pair[0])))
    if choices := [event.attributes for event in span.events if event.name == "gen_ai.choice"]:
        messages = [event for event in span.events if event.name.endswith(".message")]
        sent, received = [{"role": event.name.split(".")[1], **event.attributes} for event in messages], choices[0]
    kept = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in attributes.items()
        if key not in moved and not key.startswith(("llm.input_messages", "llm.output_messages"))
    }
    has_model = bool(attributes.keys() & {"gen_ai.request.model", "llm.model_name"})
    return (
        {"id": span.span_id, "traceId": span.trace_id, "parentObservationId": span.parent_span_id, "name": span.name}
        | {"type": "GENERATION" if has_model else "SPAN", "startTime": span.start_ns, "endTime": span.end_ns}
        | {"input": sent, "output": received, "metadata": {"attributes": kept, "scope": {"name": span.scope}}}
    )


@pytest.mark.parametrize(
    "name",
    [
        "native__pydantic_ai",
        "native__strands",
        "native_legacy__vercel_ai",
        "openinference_stacked__langgraph",
        "openinference__openai_agents",
        "traceloop__anthropic_stream",
        "logfire/chat_stream",
        "openlit/anthropic",
    ],
)
def test_another_instrumentation_s_spans_are_the_same_after_langfuse(name):
    [sent] = captures.runs(name)
    run = run_of([through_langfuse(span) for span in captures.load(name)[0]])
    assert (run.fidelity, [step.payload for step in run.steps]) == ("rebuilt", [step.payload for step in sent.steps])


def test_a_system_prompt_that_langfuse_dropped_counts_as_unrecorded():
    [sent] = captures.runs(name := "bedrock/openinference__converse")
    run = run_of([through_langfuse(span) for span in captures.load(name)[0]])
    assert prompts.unrecorded_parts(run.steps[0].exchange.prompt, sent.steps[0].exchange.prompt) == ["system prompt"]


def test_a_tool_whose_content_langfuse_took_from_messages_has_its_own_result():
    [sent], observations = captures.runs(name := "native_latest__strands"), []
    for each in captures.load(name)[0]:
        content = {key: value for event in each.events for key, value in event.attributes.items()}
        moved = {side: content.get(f"gen_ai.{side}.messages") for side in ("input", "output")}
        observations.append(through_langfuse(each) | moved)
    got, expected = (
        [step.payload for step in run.steps if step.kind == "tool"] for run in (run_of(observations), sent)
    )
    assert got == expected


def test_a_prompt_that_lost_its_start_before_langfuse_is_missing():
    observations = []
    for sent in captures.load("openinference_sdk145__openai_chat_long")[0]:
        observations.append(moved := through_langfuse(sent))
        for side in ("input", "output"):
            messages = fields.indexed(sent.attributes, f"llm.{side}_messages").values()
            moved[side] = moved[side] or [{"message": {}} | message for message in messages]
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in run_of(observations).steps[-1].fidelity_reason


@pytest.mark.parametrize(("kept", "names_setting"), [({}, False), ({"input": None, "output": None}, True)])
def test_advice_after_langfuse_names_a_setting_only_if_no_content_arrived(kept, names_setting):
    run = run_of([through_langfuse(span) | kept for span in captures.load("openinference__llama_index")[0]])
    advice = next(step for step in run.steps if step.kind == "model").fidelity_reason
    assert ("Langfuse keeps" in advice, "OPENINFERENCE_HIDE_" in advice) == (True, names_setting)


def test_content_that_langfuse_encoded_twice_is_read():
    prompt = json.dumps(json.dumps([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]))
    run = run_of([observation(1, "model", input=prompt, output='"[1] Hi"')])
    assert (text_of(run.steps[0].exchange.prompt.messages), run.result) == (
        ["Be brief.", "Hello"],
        {"answer": '"[1] Hi"'},
    )


@pytest.mark.parametrize(("name", "is_running"), [("ticket", False), (None, True)])
def test_a_langfuse_trace_that_is_named_after_its_topmost_observation_has_ended(name, is_running):
    root, *rest = exports.langfuse_observations(RUN)
    observations = [root | {"type": "SPAN", "parentObservationId": "e" * 16}, rest[0] | {"output": None}]
    assert run_of({"trace": {"name": name}, "observations": observations}).is_running == is_running


def test_a_langsmith_run_is_joined_across_batches():
    batch = exports.langsmith_batch(RUN)
    assert run_of(as_lines([{"post": batch["post"]}, {"patch": batch["patch"]}])) == run_of(batch)
    spans, _, [fault] = read(as_lines([{"post": batch["post"]}, {"patch": batch["patch"][1:]}]))
    assert (len(spans), fault) == (len(RUN.calls) - 1, "line 1 a span is left out, because it has no end time")


@pytest.mark.parametrize("length", [127, 128, 129])
def test_a_text_that_zipkin_s_exporter_cut_short_is_missing(length):
    tags = {
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "Hi",
        "gen_ai.completion.0.content": "z" * length,
    }
    [step] = run_of([exports.zipkin_spans(RUN)[0] | {"tags": tags}]).steps
    assert ("max_tag_value_length" in step.fidelity_reason) == (length == 128)


def test_mlflow_s_spans_are_read_from_logfire_s_rows():
    spans = exports.mlflow_trace(RUN)["data"]["spans"]
    rows = [
        row | {"attributes": span["attributes"]} for row, span in zip(exports.logfire_rows(RUN), spans, strict=False)
    ]
    assert run_of({"rows": rows}).result == {"answer": RUN.calls[-1].output["content"]}
