"""Each pipeline of collector-config/, from a recorded agent to its replay."""

import json
import random
import subprocess

import pytest

from otel_agent_replay.governance.tokens import TokenRegistry
from otel_agent_replay.model import attributes as names
from otel_agent_replay.store.reader import StoreReader
from tests.collector.running import PIPELINES, free_ports, log_records, program
from tests.store.samples import TRACE, query, request, span
from tests.support import certificates
from tests.support.server import otr_serve

pytestmark = pytest.mark.collector

PRIVATE = "tangerine"  # It stands in every place where a recording holds content.
AGENT = """
    import sqlite3, subprocess
    import otel_agent_replay as otr
    word = os.environ["WORD"]

    @otr.tool
    def refund(order):
        raise ValueError(f"no order {order}")

    @otr.tool
    def pages(topic):
        yield topic

    @otr.retrieval
    def search(question):
        return [question]

    print(ask(word), list(pages(word)), search(word), fetch(f"/random?q={word}"))
    print(sqlite3.connect(":memory:").execute(f"select '{word}'").fetchall(), subprocess.check_output(["echo", word]))
    otr.state("cart", word)
    otr.decision("limit", "deny", reason=word)
    try:
        with otr.correlate(customer=word):
            refund(word)
    except ValueError as error:
        print(error)
"""


def record(project, endpoint):
    project.agent(AGENT)
    project.env["WORD"] = PRIVATE
    return project.record("--endpoint", endpoint, command=("python", "agent.py", PRIVATE))


def assert_replays(project, store, recorded):
    replayed = project.replay("--yes", "--store", store)
    assert (replayed.report["verdict"], replayed.stdout) == ("identical", recorded.stdout)


def grpc_address(server):
    return server.grpc.removeprefix("grpc://")


@pytest.mark.parametrize("pipeline", sorted(PIPELINES.glob("*.yaml")), ids=lambda path: path.name)
def test_a_pipeline_is_valid_with_no_variable_set(pipeline, tmp_path):
    result = subprocess.run([program(), "validate", "--config", pipeline], cwd=tmp_path, env={}, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_forwarded_run_replays(collector, project, tmp_path, protocol):
    with otr_serve(store := tmp_path / "store", token="secret") as server:
        collector.start(PIPELINES / "forward.yaml", OTR_SERVE_URL=server.http, OTR_TOKEN="secret")
        recorded = record(project, getattr(collector, protocol))
        collector.send(log_records(TRACE))
        collector.wait_to_deliver(store, complete_runs=1, logs=1)
    assert_replays(project, store, recorded)


@pytest.mark.parametrize("pipeline", ["forward.yaml", "fan-out.yaml", "gateway.yaml"])
def test_nothing_is_lost_while_otr_serve_is_stopped_and_the_collector_is_killed(collector, project, tmp_path, pipeline):
    store, (http, grpc, vendor) = tmp_path / "store", free_ports(3)
    places = {
        "OTR_SERVE_URL": f"http://127.0.0.1:{http}",
        "OTR_RECEIVERS": f"127.0.0.1:{grpc}",
        "VENDOR_URL": f"http://127.0.0.1:{vendor}",
    }
    text = random.Random(0).randbytes(12 * 2**20).hex()  # Over every default limit on the way.
    with otr_serve(tmp_path / "vendor", http_port=vendor):
        with otr_serve(store, http_port=http, grpc_port=grpc):
            collector.start(PIPELINES / pipeline, **places)
            collector.send(request(span(1)))
            collector.wait_to_deliver(store, spans=1)

        recorded = record(project, collector.http)
        collector.send(request(span(2, {"text": text}, parent=1)))
        collector.send(log_records(TRACE))
        collector.wait_to_say("Will retry")
        collector.kill()
        collector.start(PIPELINES / pipeline, **places)
        collector.wait_to_say("Will retry")

        with otr_serve(store, http_port=http, grpc_port=grpc):
            collector.wait_to_deliver(store, complete_runs=1, logs=1, large_spans=1)
    assert StoreReader(store).spans(TRACE)[1].attributes == {"text": text}
    assert_replays(project, store, recorded)


@pytest.mark.parametrize("pipeline", ["forward.yaml", "fan-out.yaml", "gateway.yaml"])
def test_spans_and_logs_arrive_by_tls_with_a_stored_token(collector, tmp_path, pipeline):
    store, made = tmp_path / "store", certificates.issue(tmp_path)
    access = {"OTR_TOKEN": TokenRegistry(store).create("collector", "write"), "OTR_TLS_CA": str(made.authority)}
    with otr_serve(store, *made.flags) as server, otr_serve(tmp_path / "vendor") as vendor:
        places = {"OTR_SERVE_URL": server.http, "OTR_RECEIVERS": server.grpc.removeprefix("grpcs://")}
        collector.start(PIPELINES / pipeline, OTR_PLAINTEXT="false", VENDOR_URL=vendor.http, **places, **access)
        collector.send(request(span(1)))
        collector.send(log_records(TRACE))
        collector.wait_to_deliver(store, spans=1, logs=1)


def test_the_vendor_gets_the_shape_of_a_run_and_none_of_its_content(collector, project, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "vendor"
    with otr_serve(ours) as server, otr_serve(theirs, token="key") as vendor:
        places = {"OTR_SERVE_URL": server.http, "VENDOR_URL": vendor.http, "VENDOR_KEY": "Bearer key"}
        collector.start(PIPELINES / "fan-out.yaml", **places)
        recorded = record(project, collector.http)
        collector.wait_to_deliver(ours, complete_runs=1)
        collector.wait_to_deliver(theirs, spans=query(ours, "select count(*) from spans")[0][0])
    assert_replays(project, ours, recorded)

    assert PRIVATE in str(query(ours, "from spans"))
    assert PRIVATE not in str(query(theirs, "from spans"))
    kept = {key for (text,) in query(theirs, "select attributes from spans") for key in json.loads(text)}
    assert kept & {names.REQUEST_BODY, names.RESPONSE_BODY, "gen_ai.output.messages"} == set()
    for same in (
        "select span_id, parent_span_id, name, status, start_ns, end_ns from spans order by all",
        "select request_model, response_model, input_tokens, output_tokens from model_calls",
        "select name, outcome from tool_calls order by all",
    ):
        assert query(theirs, same) == query(ours, same) != []
    assert project.replay("--yes", "--store", theirs, status=3)


def test_of_our_attributes_the_vendor_gets_only_harmless_ones(collector, tmp_path):
    every = {name: "x" for name in vars(names).values() if str(name).startswith("agent_replay.")}
    content = {"gen_ai.input.messages": "[]"}
    ours, theirs = tmp_path / "ours", tmp_path / "vendor"
    with otr_serve(ours) as server, otr_serve(theirs) as vendor:
        collector.start(PIPELINES / "fan-out.yaml", OTR_SERVE_URL=server.http, VENDOR_URL=vendor.http)
        without_role = {name: value for name, value in every.items() if name != names.ROLE}
        sent = [every | content | {"agent_replay.later": "x"}, without_role | content]
        collector.send(request(span(1, sent[0]), span(2, sent[1])))
        collector.send(log_records(TRACE, attributes=every | content))
        collector.wait_to_deliver(ours, theirs, spans=4, logs=2)

    assert [each.attributes for each in StoreReader(ours).spans(TRACE)] == sent
    assert json.loads(query(ours, "select attributes from logs")[0][0]) == every | content
    harmless = names.OUTCOME, names.STEP_INDEX, names.STEP_KIND
    harmless += names.PROMPT_HASH, names.TOOLS_HASH, names.WEIGHTS_DIGEST
    # What another instrumentation sends is what the vendor had before.
    assert [set(each.attributes) for each in StoreReader(theirs).spans(TRACE)] == [set(harmless), set(content)]
    assert json.loads(query(theirs, "select attributes from logs")[0][0]) == content


def test_the_gateway_keeps_a_trace_on_one_receiver_and_loses_no_log_record(collector, tmp_path):
    stores, traces = (tmp_path / "one", tmp_path / "two"), [random.Random(n).randbytes(16).hex() for n in range(60)]
    with otr_serve(stores[0], token="secret") as one, otr_serve(stores[1], token="secret") as two:
        receivers = f"{grpc_address(one)},{grpc_address(two)}"
        collector.start(PIPELINES / "gateway.yaml", OTR_RECEIVERS=receivers, OTR_TOKEN="secret")
        for number in (1, 2, 3):
            collector.send(request(*(span(number, trace=trace) for trace in traces)))
        collector.send(log_records(*traces))
        collector.wait_to_deliver(*stores, spans=180, logs=60)
    for store in stores:
        here = query(store, "select trace_id, count(*) from spans group by all order by all")
        assert {count for _, count in here} == {3}
    assert sorted(row[0] for store in stores for row in query(store, "select trace_id from logs")) == sorted(traces)


def test_a_run_of_several_traces_replays_from_receivers_that_share_a_store(collector, project, tmp_path):
    project.agent("""
        import otel_agent_replay as otr
        POLICY = fetch("/random")["value"]
        handle = otr.agent(lambda ticket: ask(f"{POLICY} {ticket}"))
        print(ask(" ".join(handle(ticket) for ticket in range(12))))
    """)
    with otr_serve(store := tmp_path / "store") as one, otr_serve(store) as two:
        collector.start(PIPELINES / "gateway.yaml", OTR_RECEIVERS=f"{grpc_address(one)},{grpc_address(two)}")
        recorded = project.record("--endpoint", collector.grpc)
        collector.wait_to_deliver(store, complete_runs=13, prologues=1)
    assert_replays(project, store, recorded)
