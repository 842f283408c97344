"""What instrumentations can write beyond the captures, and captures that were damaged after the fact."""

import json
from dataclasses import replace

import pytest

from otel_agent_replay.analysis import transcript
from otel_agent_replay.model.span import Event, Span
from otel_agent_replay.traces import dialects
from otel_agent_replay.traces.columns import derive_columns
from otel_agent_replay.traces.dialects import reprs
from otel_agent_replay.traces.rebuild import rebuild
from tests.support import captures

QUESTION = {"role": "user", "parts": [{"type": "text", "content": "Where is order 7?"}]}
ANSWER = {"role": "assistant", "parts": [{"type": "text", "content": "It has shipped."}]}
CALL = {"type": "tool_call", "id": "c1", "name": "lookup", "arguments": {"order": 7}}
ASKING = {"role": "assistant", "parts": [CALL]}
RESULT = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "shipped"}]}
ROOT = Span("a" * 32, "1" * 16, None, "ticket", 0, 1000)
OPENLIT = "openlit.instrumentation.openai"


def span(number, attributes, scope="", **more):
    texts = {key: json.dumps(value) if isinstance(value, list | dict) else value for key, value in attributes.items()}
    times = 10 * number, 10 * number + 5
    return replace(
        Span(ROOT.trace_id, f"{number:016}", ROOT.span_id, "s", *times, attributes=texts, scope=scope), **more
    )


def chat(number, prompt, answer, scope="", more=(), **fields):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
    attributes |= {"gen_ai.input.messages": prompt, "gen_ai.output.messages": [answer]}
    return span(number, attributes | dict(more), scope, **fields)


def run_of(*spans):
    [run] = rebuild([ROOT, *spans])
    return run


def verdict(*spans):
    return transcript.replay(run_of(*spans)).verdict


@pytest.mark.parametrize(
    ("name", "operation"),
    [
        *((name, "chat") for name in ("chat.completions", "call_llm", "acompletion", "predict")),
        ("text_completions", "text_completion"),
        ("aembedding", "embeddings"),
        *((name, None) for name in ("agent_step", "create_agent", "image_generation", "execute_event_loop_cycle")),
    ],
)
def test_an_operation_that_the_conventions_do_not_list(name, operation):
    call = chat(1, [QUESTION], ANSWER, more={"gen_ai.operation.name": name})
    parsed = dialects.read(call)
    assert (parsed and parsed.exchange.operation) == derive_columns(call).operation == operation


def test_a_tool_that_has_only_its_name():
    tool = span(2, {"gen_ai.tool.name": "lookup", "gen_ai.tool.args": {"order": 7}, "gen_ai.tool.output": "shipped"})
    step = run_of(chat(1, [QUESTION], ASKING), tool).steps[1]
    assert (step.kind, step.name, step.function.input, step.function.output) == (
        "tool",
        "lookup",
        {"order": 7},
        "shipped",
    )


@pytest.mark.parametrize(
    "written",
    [
        [{"type": "tool_use", "id": "c1", "name": "lookup", "input": {"order": 7}}],
        {"tool_calls": [{"id": "c1", "function": {"name": "lookup", "arguments": '{"order": 7}'}}]},
        {"id": "c1", "name": "lookup", "arguments": {"order": 7}},
    ],
)
def test_json_in_a_text_is_a_tool_call_only_if_something_shows_that(written):
    message = {"role": "assistant", "parts": [{"type": "text", "content": json.dumps(written)}]}
    first = chat(1, [QUESTION], message | {"finish_reason": "tool_calls"})
    run = run_of(first, chat(2, [QUESTION, message, RESULT], ANSWER))
    assert [step.kind for step in run.steps] == ["model", "tool", "model"]
    assert (
        run.steps[0].exchange.reply.messages[0]["parts"] == run.steps[2].exchange.prompt.messages[1]["parts"] == [CALL]
    )
    assert derive_columns(first).tool_calls_asked == 1
    assert derive_columns(chat(1, [QUESTION], message | {"finish_reason": "stop"})).output_text == json.dumps(written)


def test_any_agent_has_its_answers_but_only_one_prompt():
    call = {"gen_ai.operation.name": "call_llm", "gen_ai.request.model": "m"}
    asked = [{"tool.name": "lookup", "tool.args": '{"order": 7}'}]
    run = run_of(
        span(1, call | {"gen_ai.input.messages": [QUESTION], "gen_ai.output": asked}),
        span(2, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup", "gen_ai.output": "shipped"}),
        span(3, call | {"gen_ai.output": "It has shipped."}),
    )
    assert [step.fidelity for step in run.steps] == ["rebuilt", "rebuilt", "missing"]
    assert (run.steps[1].function.input, run.result) == ({"order": 7}, {"answer": "It has shipped."})


@pytest.mark.parametrize(
    ("scope", "counts", "expected"),
    [
        ("", {"cache_read.input_tokens": 60, "total_tokens": 105}, (100, 5)),
        ("", {"cache_read.input_tokens": 60, "total_tokens": 165}, (160, 5)),
        ("", {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 50}, (210, 5)),
        ("", {"reasoning_tokens": 9, "total_tokens": 114}, (100, 14)),
        ("opentelemetry.instrumentation.botocore.bedrock-runtime", {"cache_read.input_tokens": 60}, (160, 5)),
        ("opentelemetry.instrumentation.bedrock", {"cache_read.input_tokens": 900}, (1000, 5)),
        ("openlit.instrumentation.anthropic", {"cache_creation.input_tokens": 60}, (160, 5)),
        (OPENLIT, {"cache_read.input_tokens": 60}, (100, 5)),
        ("logfire.anthropic", {"raw": {"input_tokens": 100, "iterations": [{"input_tokens": 70}]}}, (170, 5)),
    ],
)
def test_tokens_that_a_sender_counts_apart_are_added_once(scope, counts, expected):
    counts = {"input_tokens": 100, "output_tokens": 5} | counts
    call = chat(1, [QUESTION], ANSWER, scope, {f"gen_ai.usage.{key}": count for key, count in counts.items()})
    usage, columns = run_of(call).steps[0].exchange.reply.usage, derive_columns(call)
    assert (usage["input_tokens"], usage["output_tokens"]) == (columns.input_tokens, columns.output_tokens) == expected


@pytest.mark.parametrize(("scope", "expected"), [(OPENLIT, "consistent"), ("", "diverged")])
def test_a_call_is_put_back_only_for_an_instrumentation_that_leaves_it_out(scope, expected):
    assert verdict(chat(1, [QUESTION], ASKING, scope), chat(2, [QUESTION, RESULT], ANSWER, scope)) == expected


@pytest.mark.parametrize("outer_prompt", [None, [QUESTION, ASKING, RESULT]])
def test_a_span_that_leaves_out_calls_may_be_inside_another(outer_prompt):
    outer = chat(2, outer_prompt, ANSWER)
    inner = chat(3, [QUESTION, RESULT], ANSWER, OPENLIT, parent_span_id=outer.span_id)
    run = run_of(chat(1, [QUESTION], ASKING), outer, inner)
    assert run.steps[-1].exchange.prompt.messages == [QUESTION, ASKING, RESULT]


def test_a_call_that_cannot_be_put_back_is_missing():
    assert verdict(chat(1, [QUESTION, RESULT, ANSWER, QUESTION], ANSWER, OPENLIT)) == "incomplete"


def test_a_prompt_that_is_one_text_is_missing():
    assert verdict(chat(1, "system: Be brief.\nuser: Where is order 7?", ANSWER, OPENLIT)) == "incomplete"


def test_openlits_made_up_settings_are_dropped():
    [first, *_] = captures.runs("openlit/anthropic")[0].steps
    assert first.exchange.prompt.parameters == {
        "request.max_tokens": 512,
        "request.temperature": 1,
        "request.stream": False,
    }


def test_the_text_beside_a_call_comes_from_the_next_prompt():
    spans, logs = captures.load("bedrock/botocore__converse")
    for log in logs:
        if log.event_name == "gen_ai.assistant.message":
            log.body["content"].insert(0, {"text": "Let me see."})
    [run] = rebuild(spans, logs)
    assert run.steps[0].exchange.reply.messages[0]["parts"][0] == {"type": "text", "content": "Let me see."}
    assert transcript.replay(run).verdict == "consistent"


def test_monocle_keeps_either_a_turns_text_or_its_calls():
    def inference(number, sent, received):
        events = [Event("data.input", 0, {"input": list(map(json.dumps, sent))})]
        events.append(Event("data.output", 0, {"response": json.dumps({"assistant": received})}))
        return span(number, {"span.type": "inference"}, "monocle_apptrace", name="openai.create", events=events)

    question, asked = {"user": "Where is order 7?"}, {"tool_id": "c1", "tool_name": "lookup", "tool_arguments": "{}"}
    second = inference(2, [question, {"assistant": "Let me see."}, {"tool": "shipped"}], "It has shipped.")
    run = run_of(inference(1, [question], [asked]), second)
    turn = [{"type": "text", "content": "Let me see."}, CALL | {"arguments": {}}]
    assert run.steps[0].exchange.reply.messages[0]["parts"] == run.steps[2].exchange.prompt.messages[1]["parts"] == turn
    assert transcript.replay(run).verdict == "consistent"


def edited(value, old, new):
    if isinstance(value, dict):
        return {key: edited(item, old, new) for key, item in value.items()}
    if isinstance(value, list):
        return [edited(item, old, new) for item in value]
    return value.replace(old, new) if isinstance(value, str) else value


@pytest.mark.parametrize("old", ["arrived broken", "allowed within"])
@pytest.mark.parametrize(
    "name",
    [
        *(f"litellm/{name}" for name in ("lone_streams", "shared_span")),
        *(f"monocle/{name}" for name in ("chat_stream", "langgraph")),
        "openlit/openai_chat",
        "logfire/chat_stream",
        "bedrock/botocore__converse",
    ],
)
def test_a_history_that_changes_in_the_last_call_never_passes(name, old):
    spans, logs = captures.load(name)
    start_ns = captures.runs(name)[0].steps[-1].start_ns
    last = {span.span_id for span in spans if span.start_ns >= start_ns}
    for record in (record for record in (*spans, *logs) if record.span_id in last):
        for holder in (record, *getattr(record, "events", ())):
            holder.attributes = edited(holder.attributes, old, "is quite another thing")
        if record in logs:
            record.body = edited(record.body, old, "is quite another thing")
    assert transcript.replay(rebuild(spans, logs)[-1]).verdict != "consistent"


def test_a_streams_step_lasts_from_its_request_to_its_end():
    spans = sorted(captures.load("logfire/chat_stream")[0], key=lambda span: span.start_ns)
    first = captures.runs("logfire/chat_stream")[0].steps[0]
    assert (first.start_ns, first.seconds) == (spans[1].start_ns, (spans[2].end_ns - spans[1].start_ns) / 1e9)


def test_a_failure_that_litellm_overwrote_is_missing():
    spans, _ = captures.load("litellm/shared_span")
    next(span for span in spans if span.name == "ticket").attributes["error.type"] = "RateLimitError"
    assert transcript.replay(rebuild(spans)[0]).verdict == "incomplete"


def test_older_litellm_numbers_its_messages():
    def request(number, prompt, **answer):
        attributes = {"gen_ai.request.model": "m", "llm.request.type": "acompletion"}
        for n, (role, content) in enumerate(prompt):
            attributes |= {f"gen_ai.prompt.{n}.role": role, f"gen_ai.prompt.{n}.content": content}
        return span(number, attributes | {f"gen_ai.completion.0.{key}": answer[key] for key in answer}, "litellm")

    asked = {"function_call.name": "lookup", "function_call.arguments": "{}"}
    run = run_of(
        request(1, [("user", "Where?")], role="assistant", finish_reason="tool_calls", **asked),
        request(2, [("user", "Where?"), ("assistant", ""), ("tool", "shipped")], role="assistant", content="Here."),
    )
    assert ([step.kind for step in run.steps], transcript.replay(run).verdict) == (
        ["model", "tool", "model"],
        "consistent",
    )


@pytest.mark.parametrize("text", ["[open('x')]", "[a.b(c=1)]", "[{'a': 1", "[" * 5000, "{**a}", "[1 + 1]"], ids=len)
def test_a_repr_that_is_not_data_stays_text(text):
    assert reprs.parse(text) == text
