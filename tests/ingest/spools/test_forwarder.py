"""From the spool to an endpoint, by the OTLP exporters."""

import socket
import time

import pytest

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


def test_a_run_is_held_until_its_end_so_that_a_late_secret_is_never_sent(project, tmp_path):
    project.agent("""
        import time
        import otel_agent_replay as otr

        @otr.tool
        def log_in(password): ...

        def await_forwarder():
            '''Returns once it has left the latest records in the spool, or has taken them.'''
            spool = os.environ["OTR_SPOOL"]
            while not os.path.exists(f"{spool}/waiting") and os.path.exists(f"{spool}/current"):
                time.sleep(0.05)

        password = "first" + "7Zk2Vw9Lm4X"
        ask(f"Log in with {password} please")
        otr.tool(await_forwarder)()
        log_in(password)
    """)
    with otr_serve(tmp_path / "server") as server:
        project.record("--endpoint", server.http)
        await_runs(project, tmp_path / "server", 1)

    stored = project.otr("sql", "from spans", "--format", "json").stdout
    assert "Log in with otr-redacted" in stored and "7Zk2Vw9Lm4X" not in stored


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
