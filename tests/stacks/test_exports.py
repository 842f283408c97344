"""A trace that MLflow's or Phoenix's own client exports is the same run as the one that arrives over OTLP."""

import shutil
from pathlib import Path

import pytest

from otel_agent_replay.service import repository
from otel_agent_replay.service.selection import RunId
from tests.support.contexts import context_for
from tests.traces.capturing.servers import Sink, serving

pytestmark = pytest.mark.stacks

HERE = Path(__file__).parent
SETTINGS = {
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_TRACE_ENABLE_OTLP_DUAL_EXPORT": "true",
    "MLFLOW_TRACKING_URI": "mlruns",
    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_ENABLE_MCP_SERVER": "false",
    "PHOENIX_TELEMETRY_ENABLED": "false",
}
EXPORTS = {
    "mlflow": ["trace.json", "rows.jsonl"],
    "phoenix": ["spans.json", "rows.jsonl", "columns.json", "spans.parquet"],
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_an_export_is_the_run_that_otlp_gives(project_on, tmp_path, tool):
    project = project_on("exports")
    shutil.copy(HERE.parent / "programs" / "agents" / "openai_chat_agent.py", project.folder)
    shutil.copy(HERE / "programs" / f"{tool}_export.py", project.folder)
    with serving(Sink()) as sink:
        endpoint = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{sink.url}/v1/traces", "HOME": str(project.folder)}
        printed = project.run("python", f"{tool}_export.py", env=project.env | SETTINGS | endpoint).stdout
    (project.folder / "sent.pb").write_bytes(b"".join(sink.bodies["traces"]))
    shown_id = (project.folder / "id").read_text()

    def run_of(file):
        project.otr("import", "--store", tmp_path / file, file)
        return repository.load(context_for(tmp_path / file), RunId(shown_id))

    def content(run):
        steps = [(step.kind, step.name, step.span_id, step.parent, step.outcome, step.payload) for step in run.steps]
        return run.trace_id, run.name, run.fidelity, run.result, steps

    sent = run_of("sent.pb")
    assert (sent.fidelity, [step.kind for step in sent.steps].count("tool")) == ("rebuilt", 3)
    assert sent.result["answer"] in printed
    for file in EXPORTS[tool]:
        exported = run_of(file)
        assert (content(exported), exported.conversation_id) == (content(sent), "ticket-42"), file
    tools = [f"--tool=openai_chat_agent:{name}" for name in ("lookup_order", "get_policy", "issue_refund")]
    command = ["--", "python", "openai_chat_agent.py"]
    replayed = project.replay("--store", tmp_path / file, "--trace-id", shown_id, *tools, *command)
    assert replayed.report["verdict"] == "consistent"
