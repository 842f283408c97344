"""From the spool to an endpoint, by the OTLP exporters."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.redact.searching import assert_absent, everything
from tests.support.server import otr_serve


def await_runs(project, store, count):
    deadline = time.monotonic() + 90
    project.env["OTR_STORE"] = str(store)
    while len(runs := project.sql("from runs where complete")) < count:
        assert time.monotonic() < deadline, "the spans never arrived"
    return runs


@pytest.mark.parametrize("protocol", ["http", "grpc"])
@pytest.mark.slow
def test_a_received_run_replays_only_with_consent(project, tmp_path, protocol):
    project.agent("print(ask('Hello' * 1_000_000))")
    project.env["OTR_TOKEN"] = "letmein"
    with otr_serve(tmp_path / "server", token="letmein") as server:
        recorded = project.record("--endpoint", getattr(server, protocol))
        assert project.runs() == []
        await_runs(project, tmp_path / "server", 1)

    assert "would start `python agent.py`" in project.replay(status=2).stderr
    assert project.replay("--yes").stdout == recorded.stdout


LOGS_IN_LATE = """
    import time
    import otel_agent_replay as otr

    @otr.tool
    def log_in(password): ...

    @otr.tool
    def pause():
        while not os.path.exists(os.environ["RESUME"]):
            time.sleep(0.05)

    message = open("inbox.txt").read()
    ask(message), ask("Hello")
    pause()
    log_in(message.split()[-1])
"""


@pytest.mark.parametrize("reader", ["forwarder", "command"])
def test_an_open_runs_steps_arrive_at_once_and_a_late_secret_never_does(project, tmp_path, reader):
    project.agent(LOGS_IN_LATE)
    project.write("inbox.txt", "About cus_9s6XKzkNRiz8: log in with first7Zk2Vw9Lm4X")
    project.env["RESUME"] = str(resume := tmp_path / "resume")
    store = tmp_path / "server" if reader == "forwarder" else project.store
    prompts = ("sql", "--store", store, "select input_messages from model_calls order by index", "--format", "json")

    with otr_serve(tmp_path / "server") as server, ThreadPoolExecutor() as pool:
        recorded = pool.submit(project.record, *(["--endpoint", server.http] if reader == "forwarder" else []))
        try:
            deadline = time.monotonic() + 60
            while "Hello" not in (early := project.otr(*prompts, status=None).stdout):
                assert time.monotonic() < deadline and not recorded.done()
        finally:
            resume.touch()
        recorded.result()
        await_runs(project, store, 1)

    assert "About otr-redacted-withheld-" in early
    assert "About cus_9s6XKzkNRiz8: log in with otr-redacted-secret-" in project.otr(*prompts).stdout
    assert_absent(["first7Zk2Vw9Lm4X"], everything(store, project.store))
    assert project.replay("--yes").report["verdict"] == "identical"


def test_spans_arrive_after_an_outage(project, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    project.env["OTR_ENDPOINT"] = f"http://127.0.0.1:{port}"
    project.agent("import otel_agent_replay as otr\notr.instrument()\nprint(ask('Hello'))")

    assert "has not taken the spans yet" in project.record().stderr
    project.run("python", "agent.py")
    assert "Nothing is lost" in project.otr("forward", status=2).stderr
    with otr_serve(tmp_path / "server", http_port=port):
        assert [run["steps"] for run in await_runs(project, tmp_path / "server", 2)] == [1, 1]
        project.otr("forward", "--store", project.store)

    assert list(project.store.glob("spool/*/*")) == []


def test_the_hosts_tracing_shares_its_trace_id_and_gets_none_of_our_spans(project, tmp_path):
    project.agent("""
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor

        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
        with trace.get_tracer("host").start_as_current_span("ticket"):
            print(ask("Hello"))
    """)
    with otr_serve(tmp_path / "vendor") as vendor:
        project.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = vendor.http
        replayed = project.round_trip()
        [run] = project.runs()
        project.env["OTR_STORE"] = str(tmp_path / "vendor")

        assert project.sql("select name, trace_id from spans") == [{"name": "ticket", "trace_id": run["trace_id"]}]
    assert run["steps"] == 1
    assert replayed.report["blocked"][0]["kind"] == "network"
