"""A run is held against its raw spans, and the runs that failed early or lack their parent are there."""

import json

import pytest

from otel_agent_replay.providers import parts
from otel_agent_replay.store import rows
from otel_agent_replay.traces.rebuild import rebuild
from tests.governance.histories import otr
from tests.store.samples import pairs, put, query, request, span, span_id
from tests.support import captures

QUESTION, ANSWER = "Where is order 7?", "It has shipped."
FAILED = {"status": {"code": 2, "message": "no such customer"}}
RETRIEVAL = {"gen_ai.operation.name": "retrieval"}
AGENT = {"gen_ai.operation.name": "invoke_agent"}
CHAIN = {"openinference.span.kind": "CHAIN"}
DEEP = '{"messages": [{"content": ' + "[" * 700 + "]" * 700 + "}]}"
LOCAL_PARENT = {"flags": 0x100}


def chat(number, parent=1, answer=ANSWER, attributes=None):
    content = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "m",
        "gen_ai.response.id": f"response-{number}",
        "gen_ai.input.messages": json.dumps([parts.message("user", [parts.text(f"Be brief. {QUESTION}")])]),
        "gen_ai.output.messages": json.dumps(
            [parts.message("assistant", [parts.text(answer) if isinstance(answer, str) else answer])]
        ),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
    }
    return span(number, content | (attributes or {}), parent=parent)


def beside_two_calls(attributes, **fields):
    return [span(1), chat(2), chat(3), span(4, attributes, parent=1, name="vendor.call", **fields)]


def around_two_calls(attributes):
    return [span(1), span(4, attributes, parent=1, name="vendor.call"), chat(5, 4), chat(6, 4)]


def runs_of(spans):
    return rebuild(captures.spans_of(request(*spans)))


UNREAD = {
    "prompt": beside_two_calls({"vendor.prompt": "Is it fraud?"}),
    "numbered answer": beside_two_calls({"llm.completions.0.content": "No."}),
    "messages": beside_two_calls({"ai.messages": json.dumps([{"role": "user", "content": "Is it fraud?"}])}),
    "output beside a model's name": beside_two_calls({"model": "m", "input.value": "Fraud?", "output.value": "No."}),
    "tokens": beside_two_calls({"usage.promptTokens": 3}),
    "a later call with the same count": beside_two_calls({"vendor.output_tokens": 5}),
    "event": beside_two_calls({}, events=[{"name": "gen_ai.choice", "attributes": pairs({"message": "No."})}]),
    "unknown operation": beside_two_calls({"gen_ai.operation.name": "judge", "gen_ai.usage.output_tokens": "2"}),
    "parent with more tokens": around_two_calls({"llm.token_count.completion": 11}),
    "parent with another answer": around_two_calls({"vendor.completion": "No."}),
    "alone": [span(4, {"vendor.prompt": QUESTION}, name="vendor.call")],
    "agent with no calls": [span(4, AGENT | {"gen_ai.usage.output_tokens": 9}, name="vendor.call")],
}
# The spans, and the status and fidelity of their run.
UNDERSTOOD = {
    "parent that sums": (around_two_calls({"llm.usage.total_tokens": 30, "llm.token_count.prompt": 20}), "ok rebuilt"),
    "parent that repeats": (around_two_calls({"app.prompt": QUESTION, "app.completion": ANSWER}), "ok rebuilt"),
    "parent that names the model": (around_two_calls({"model": "m", "output.value": "Done."}), "ok rebuilt"),
    "output of a function": (beside_two_calls({"input.value": "Fraud?", "output.value": "No."}), "ok rebuilt"),
    "summary": (beside_two_calls({"run.output_tokens": 10}, second=2, seconds=3), "ok rebuilt"),
    "second report of a call": (beside_two_calls({"proxy.output_tokens": 5}, second=3), "ok rebuilt"),
    "settings": (beside_two_calls({"max_output_tokens": 9, "prompt.name": "a", "prompt_tokens": 0}), "ok rebuilt"),
    "deep event": (beside_two_calls({}, events=[{"attributes": pairs({"input": DEEP})}]), "ok rebuilt"),
    "part of a call": ([span(1), chat(2), span(3, {"http.prompt": "<s>Where"}, parent=2)], "ok rebuilt"),
    "failed agent": ([span(1, AGENT, **FAILED)], "error missing"),
    "failed chain": ([span(1, CHAIN, **FAILED)], "error missing"),
    "handled failure": ([span(1), span(2, AGENT, parent=1, **FAILED)], "error missing"),
    "failed agent, parent elsewhere": ([span(1, AGENT, parent=99, **FAILED)], "error missing"),
    "parent elsewhere": ([span(7, parent=99, second=0), span(1, AGENT, parent=99), chat(2)], "ok rebuilt"),
    "failure, parent elsewhere": ([span(1, parent=99, **FAILED), chat(2)], "error rebuilt"),
    "parent in the same process": ([span(1, AGENT, parent=99, **LOCAL_PARENT), chat(2)], "ok missing"),
    "a call outside the agent": ([span(1, AGENT, parent=99), chat(2), chat(3, 99)], "running missing"),
    "no agent": ([span(1, parent=99), chat(2)], "ok rebuilt"),
    "no agent, parent in the same process": ([span(1, parent=99, **LOCAL_PARENT), chat(2)], "running missing"),
    "no agent, a sibling": ([span(1, parent=99), chat(2), span(7, parent=99)], "running missing"),
    "no agent, no answer": ([span(1, parent=99), chat(2, 1, parts.tool_call("c", "a", {}))], "running missing"),
    "no agent, an inner answer": (
        [span(1, parent=99), span(2, RETRIEVAL, parent=1, second=3), chat(3, 2)],
        "running missing",
    ),
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_span_with_a_call_that_is_in_no_step_is_named(name):
    (run,) = runs_of(UNREAD[name])
    assert (run.fidelity, run.unread_spans) == ("missing", [span_id(4)])
    assert f"vendor.call ({span_id(4)})" in run.gaps[0]


@pytest.mark.parametrize("name", UNDERSTOOD)
def test_other_runs_have_their_status(name):
    spans, expected = UNDERSTOOD[name]
    (run,) = runs_of(spans)
    assert (f"{'running' if run.is_running else run.outcome} {run.fidelity}", run.unread_spans) == (expected, [])


def test_a_failed_agents_run_gives_its_error():
    (run,) = runs_of(UNDERSTOOD["handled failure"][0])
    assert "span 2 failed (Exception: no such customer)" in run.gaps[0]


def test_an_agent_whose_parent_is_absent_and_that_still_asks_for_a_tool_is_unfinished():
    tools = {"gen_ai.tool.definitions": json.dumps([parts.function(name, None, None) for name in ("a", "b")])}
    (run,) = runs_of([span(1, AGENT, parent=99), chat(2, 1, parts.tool_call("call_0123456789abcdef", "a", {}), tools)])
    assert "unfinished" in run.gaps[0]


def test_a_trace_without_an_agent_or_a_call_is_no_run():
    assert runs_of([span(1, **FAILED)]) == runs_of([span(1, AGENT)]) == runs_of([span(1, CHAIN)]) == []


def test_no_capture_has_a_span_that_is_not_understood():
    names = [path.parent.relative_to(captures.FOLDER) for path in captures.FOLDER.rglob("truth.json")]
    assert [name for name in names for run in captures.runs(name) if run.unread_spans] == []


def test_sql_and_the_imports_summary_agree_with_the_runs(tmp_path):
    cases = [(spans, "ok missing") for spans in UNREAD.values()] + list(UNDERSTOOD.values())
    whole = request()
    for number, (spans, _) in enumerate(cases, start=1):
        for each in (part := request(*spans)).resource_spans[0].scope_spans[0].spans:
            each.trace_id = number.to_bytes(16)
            each.attributes.extend(pairs({"gen_ai.response.id": f"response-{number}-{each.span_id.hex()}"}))
        whole.MergeFrom(part)
    (tmp_path / "traces.pb").write_bytes(whole.SerializeToString())
    store = tmp_path / "store"
    put(store, span(1), chat(2))

    summary = otr(store, "import", tmp_path / "traces.pb").stderr

    calls = sum(row["step_kind"] == "model" for row in rows.from_spans(whole))
    assert (
        f"{len(cases)} runs, with {calls} model calls and 0 tool calls; {len(UNREAD)} spans not understood" in summary
    )
    stored = query(store, "select status || ' ' || fidelity from runs where origin = 'received' order by trace_id")
    assert stored == [(expected,) for _, expected in cases]
    assert (
        "no such customer"
        in otr(store, "show", "--trace-id", f"{len(UNREAD) + list(UNDERSTOOD).index('failed agent') + 1:032x}").stdout
    )


@pytest.mark.parametrize(("scope", "has_it"), [("opentelemetry.instrumentation.genai.openai", True), ("app", False)])
@pytest.mark.parametrize("attributes", [{}, {"gen_ai.input.messages_ref": "s3://prompts/1"}])
def test_advice_names_a_variable_only_for_an_instrumentation_that_has_it(scope, has_it, attributes):
    (call,) = captures.spans_of(request(span(1, {"gen_ai.operation.name": "chat"} | attributes)))
    call.scope = scope
    assert ("OTEL_INSTRUMENTATION_GENAI" in rebuild([call])[0].steps[0].fidelity_reason) == has_it


def test_an_import_that_finds_no_run_says_why(tmp_path):
    (tmp_path / "traces.pb").write_bytes(request(span(1, CHAIN)).SerializeToString())
    assert "No span shows a model call" in otr(tmp_path / "store", "import", tmp_path / "traces.pb").stderr
