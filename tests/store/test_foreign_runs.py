"""The views and `otr show` give, of other instrumentations' traces, exactly what `rebuild` gives."""

import json
import random

import pytest
from click.testing import CliRunner

from otel_agent_replay.cli.commands import ls, show
from otel_agent_replay.model import values
from otel_agent_replay.model.errors import IncompleteError
from otel_agent_replay.service import repository
from otel_agent_replay.service.selection import RunId
from otel_agent_replay.store import database
from otel_agent_replay.store.index import updater
from otel_agent_replay.store.reader import StoreReader
from otel_agent_replay.store.writer import StoreWriter
from otel_agent_replay.traces.rebuild import rebuild
from tests.store.samples import TRACE, entry, put, query, request, span, step
from tests.store.test_views import CHAT
from tests.support import captures, workload
from tests.support.contexts import context_for


def requests_of(name):
    return [*captures.requests(name, "traces"), *captures.requests(name, "logs")]


def single_records(whole):
    """A request for each span or log record."""
    resources, scopes, records = (
        ("resource_spans", "scope_spans", "spans")
        if hasattr(whole, "resource_spans")
        else ("resource_logs", "scope_logs", "log_records")
    )
    for by_resource in getattr(whole, resources):
        for by_scope in getattr(by_resource, scopes):
            for record in getattr(by_scope, records):
                scoped = {"scope": by_scope.scope, records: [record]}
                yield type(whole)(**{resources: [{"resource": by_resource.resource, scopes: [scoped]}]})


def send(store_path, requests):
    merged = {}
    for each in requests:
        merged.setdefault(type(each), type(each)()).MergeFrom(each)
    with StoreWriter(store_path) as writer:
        for each in merged.values():
            writer.append(each, "received")


def views_by_trace(store_path):
    """Each run with its steps, under the id of its trace."""
    reader = StoreReader(store_path, frozen=True)
    runs = {run["run_id"]: run for run in database.fetch_rows(reader.sql("from runs"))}
    for view in ("steps", "model_calls", "tool_calls"):
        found = database.fetch_rows(reader.sql(f"from {view} order by index"))
        for run_id, run in runs.items():
            run[view] = [row for row in found if row["run_id"] == run_id]
        assert {row["run_id"] for row in found} <= set(runs)
    return {(run["trace_id"], run["span_id"]): run for run in runs.values()}


def parsed(text):
    return None if text is None else json.loads(text)


def normalized_messages(messages):
    """A plain trace's messages are shown as they were sent, with any empty fields."""
    return [(message["role"], message["parts"]) for message in messages or ()]


def assert_same(seen, run):
    assert (seen["name"] or "", seen["fidelity"], seen["conversation_id"], sorted(seen["trace_ids"])) == (
        run.name,
        run.fidelity,
        run.conversation_id,
        sorted(run.trace_ids),
    )
    assert seen["status"] == (run.outcome if seen["complete"] else "running")
    columns = ("index", "span_id", "kind", "name", "outcome", "fidelity")
    assert [[row[column] or "" for column in columns] for row in seen["steps"]] == [
        [getattr(each, column) for column in columns] for each in run.steps
    ]
    calls = [each.exchange for each in run.steps if each.exchange and each.exchange.operation != "embeddings"]
    for row, call in zip(seen["model_calls"], calls, strict=True):
        assert normalized_messages(parsed(row["input_messages"])) == normalized_messages(call.prompt.messages)
        assert normalized_messages(parsed(row["output_messages"])) == normalized_messages(call.reply.messages)
        assert (row["request_model"], row["response_model"]) == (call.prompt.model, call.reply.model)
        assert (row["input_tokens"], row["prompt_hash"]) == (call.reply.usage.get("input_tokens"), call.prompt_hash)
    assert (seen["input_tokens"] or 0) == sum(row["input_tokens"] or 0 for row in seen["model_calls"])
    assert [(row["call_id"], parsed(row["arguments"]), parsed(row["result"])) for row in seen["tool_calls"]] == [
        (each.call_id, values.plain(each.function.input), values.plain(each.function.output))
        for each in run.steps
        if each.kind == "tool"
    ]


@pytest.fixture(scope="module")
def store_path(tmp_path_factory):
    """Every capture in one store: shuffled, a third of it sent twice, and the last portion not yet indexed."""
    store_path, rng = tmp_path_factory.mktemp("captures"), random.Random(5)
    records = [record for name in captures.NAMES for whole in requests_of(name) for record in single_records(whole)]
    records += rng.sample(records, len(records) // 3)
    rng.shuffle(records)
    for portion in (records[30::2], records[31::2]):
        send(store_path, portion)
        updater.catch_up(store_path)
    send(store_path, records[:30])
    return store_path


@pytest.fixture(scope="module")
def views(store_path):
    return views_by_trace(store_path)


@pytest.mark.parametrize("name", captures.NAMES)
def test_the_views_hold_what_is_rebuilt(views, name):
    runs = rebuild(*captures.load(name))
    traces = set(captures.truth(name)["trace_ids"])
    assert {key for key in views if key[0] in traces} == {(run.trace_id, run.span_id) for run in runs}
    for run in runs:
        assert_same(views[run.trace_id, run.span_id], run)


@pytest.mark.parametrize("name", captures.COMPLETE)
def test_a_capture_is_one_run_with_the_calls_that_the_provider_saw(views, name):
    truth = captures.truth(name)
    (run,) = (run for run in views.values() if run["trace_id"] in truth["trace_ids"])
    assert [row["output_text"] or "" for row in run["model_calls"]] == [call["text"] for call in truth["model_calls"]]
    for row, call in zip(run["model_calls"], truth["model_calls"], strict=True):
        assert row["input_tokens"] in (None, call["input_tokens"])
    assert set(truth["tool_runs"]) <= {row["name"] for row in run["tool_calls"]}


def test_the_views_join_what_only_a_prompt_or_a_stream_links(tmp_path):
    names = ("litellm/lone_streams", "litellm/shared_span_refused", "logfire/responses_stream", "monocle/chat_stream")
    send(tmp_path, [whole for name in names for whole in requests_of(name)])
    seen = views_by_trace(tmp_path)
    assert len(seen) == len(names)
    for [run] in map(captures.runs, names):
        assert_same(seen[run.trace_id, run.span_id], run)


def test_plain_traces_are_read_without_rebuilding_and_come_out_the_same(tmp_path):
    whole = request(*workload.spans(12, turns=4), *workload.spans(2, mode="small"))
    del whole.resource_spans[0].scope_spans[0].spans[80:96]  # Some runs have not ended.
    send(tmp_path, [whole])
    assert query(tmp_path, "select distinct reading from stored.index where part = 'trace'") == [("plain",)]
    seen, runs = views_by_trace(tmp_path), rebuild(captures.spans_of(whole), [])
    assert set(seen) == {(run.trace_id, run.span_id) for run in runs}
    for run in runs:
        assert_same(seen[run.trace_id, run.span_id], run)


def test_any_trace_of_a_joined_run_names_it(tmp_path):
    send(tmp_path, requests_of("openinference__openai_chat"))
    traces = captures.truth("openinference__openai_chat")["trace_ids"]
    reader = repository.open_store(context_for(tmp_path))
    assert len(traces) > len({reader.find_run(trace[:12]) for trace in traces}) == 1
    assert sorted(repository.trace_ids_of(reader, RunId(traces[-1]))) == sorted(traces)
    [rebuilt], loaded = (
        rebuild(*captures.load("openinference__openai_chat")),
        repository.load(context_for(tmp_path), RunId(traces[-1])),
    )
    assert (loaded.trace_ids, loaded.steps) == (rebuilt.trace_ids, rebuilt.steps)


@pytest.mark.parametrize("ours_first", [True, False])
def test_a_foreign_trace_that_repeats_our_call_is_no_second_run(tmp_path, ours_first):
    call = CHAT | {"gen_ai.response.id": "resp_8c1f04d2b7a9"}
    for spans in [[entry(steps=1), step(1, "model", call)], [span(7, call, trace="c" * 32)]][
        :: 1 if ours_first else -1
    ]:
        put(tmp_path, *spans)
        updater.catch_up(tmp_path)
    assert query(tmp_path, "select trace_id, input_tokens, (select count(*) from model_calls) from runs") == [
        (TRACE, 10, 1)
    ]
    assert StoreReader(tmp_path).find_run("cc")[0] == TRACE


def test_a_trace_without_calls_is_no_run_but_can_be_exported(tmp_path):
    put(tmp_path, span(1), span(2, parent=1))
    assert query(tmp_path, "from runs") == []
    with pytest.raises(IncompleteError, match=f"{TRACE} is stored, but no model call"):
        repository.load(context_for(tmp_path), RunId("abab"))
    assert repository.trace_ids_of(StoreReader(tmp_path), RunId("abab")) == [TRACE]


def otr(command, store_path, *arguments):
    result = CliRunner().invoke(command.command, ["--store", str(store_path), *arguments], catch_exceptions=False)
    assert result.exit_code == 0
    return result


def test_show_gives_rebuilt_steps_and_says_once_what_they_lack(tmp_path):
    for name in ("otel_genai__openai_chat", "otel_genai_nocontent__langgraph"):
        send(tmp_path, requests_of(name))
    updater.catch_up(tmp_path)
    truth = captures.truth("otel_genai__openai_chat")
    shown = json.loads(otr(show, tmp_path, "--trace-id", truth["trace_ids"][1], "--json").stdout)
    assert [each["kind"] for each in shown["steps"]] == ["model", "tool", "tool", "model", "tool", "model"]
    assert shown["steps"][-1]["output"][0]["parts"][0]["content"] == truth["final_answer"]
    assert "joined from 3 traces" in otr(show, tmp_path, "--trace-id", shown["trace_id"]).stdout
    assert "A-1001" in otr(show, tmp_path, "--trace-id", shown["trace_id"], "--step", "4").stdout
    lacking = otr(show, tmp_path, "--trace-id", captures.truth("otel_genai_nocontent__langgraph")["trace_ids"][0])
    assert 1 <= lacking.stdout.count("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT") <= 3


def test_a_table_lists_the_newest_runs_and_json_lists_all(tmp_path):
    put(tmp_path, *(entry(number, called=f"run-{number}") for number in range(1, 61)))
    updater.catch_up(tmp_path)
    table = otr(ls, tmp_path)
    assert [line.split()[1] for line in table.stdout.splitlines()[2:]] == [f"run-{n}" for n in range(60, 10, -1)]
    assert "50 of 60 runs" in table.stderr
    assert len(json.loads(otr(ls, tmp_path, "--json").stdout)) == 60
    assert len(json.loads(otr(ls, tmp_path, "--json", "--limit", "2").stdout)) == 2
    assert otr(ls, tmp_path, "--limit", "0").stdout.count("run-") == 60
