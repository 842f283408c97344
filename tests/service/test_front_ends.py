"""Every front end gives the same verdicts, redaction, consent, audit entries and errors. Spark's part is in `scale`."""

import html
import json
import re
import runpy
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

import otel_agent_replay as otr
from otel_agent_replay.governance import audit
from otel_agent_replay.ingest.spools.delivery import encode
from otel_agent_replay.model import attributes as names
from otel_agent_replay.model.errors import NoConsent, OtrError, ReplayFailed
from otel_agent_replay.model.validation import InvalidRunError
from otel_agent_replay.service import preview
from otel_agent_replay.store.index import updater
from otel_agent_replay.store.writer import StoreWriter

KEY = "sk-proj-Ab3dEf6hIj9lMn2pQr5tUv8xYz1bCd4fGh7jKl0n"
LOCAL, RECEIVED, INCOMPLETE, DAMAGED = (letter * 32 for letter in "abcd")


@pytest.fixture(scope="module")
def store(recording, tmp_path_factory):
    """One store with the four runs. It is indexed here, or else every command would index it again."""

    def damage(span):
        if names.ENTRY not in span.attributes:
            return span
        return replace(span, attributes=span.attributes | {names.ENTRY: '{"kind": "command", "command": 5}'})

    without_model = [span for span in recording.spans if span.attributes.get(names.STEP_KIND) != "model"]
    store_path = tmp_path_factory.mktemp("store")
    with StoreWriter(store_path) as writer:
        for trace_id, spans, origin in (
            (LOCAL, recording.spans, "local"),
            (RECEIVED, recording.spans, "received"),
            (INCOMPLETE, without_model, "local"),
            (DAMAGED, map(damage, recording.spans), "received"),
        ):
            writer.append(encode([replace(span, trace_id=trace_id) for span in spans]), origin)
    updater.catch_up(store_path)
    return store_path


@pytest.fixture(autouse=True)
def default_store(in_project, store, monkeypatch):
    monkeypatch.setenv("OTR_STORE", str(store))


@pytest.fixture(scope="module")
def client(store, pages):
    with pages(store) as client:
        yield client


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def load_script():
    return runpy.run_path("script.py")["run"]


def run_script(monkeypatch, *words):
    """Return the exit status of the script as a command."""
    monkeypatch.setattr(sys, "argv", ["script.py", *words])
    with pytest.raises(SystemExit) as ended:
        load_script().main()
    return ended.value.code


def selections(trace_id):
    """Return the options that name the run alone, and as a suite."""
    return ["--trace-id", trace_id], ["--where", f"trace_id = '{trace_id}'"]


def reports_of(trace_id, cli, monkeypatch, *, yes=False):
    """Return the exit status and the report of the CLI, a suite, a script and the Python API."""
    flags = ["--yes"] if yes else []
    results = []
    for selection in selections(trace_id):
        status = cli("replay", *selection, "--report", "report.json", *flags).exit_code
        report = json.loads(Path("report.json").read_text())
        results.append((status, report[0] if isinstance(report, list) else report))
        Path("report.json").unlink()
    status = run_script(monkeypatch, "--report", "report.json", *flags)
    results.append((status, json.loads(Path("report.json").read_text())))
    report = otr.replay(trace_id, yes=yes)
    return [*results, (report.exit_status, json.loads(json.dumps(report.to_json())))]


def test_a_divergence_is_reported_alike_and_redacted(cli, monkeypatch):
    cli("script", "--trace-id", LOCAL, "-o", "script.py")
    edit("agent.py", "for the lamp", f"key {KEY}")

    (status, report), *others = reports_of(LOCAL, cli, monkeypatch)
    monkeypatch.setenv("OTR_STORE", "gs://not-a-store")  # A script's test uses none.
    with pytest.raises(ReplayFailed, match="diverged") as failure:
        load_script().check()

    assert (status, report["verdict"], others) == (1, "diverged", [(status, report)] * 3)
    for text in (json.dumps(report), str(failure.value)):
        assert "key otr-redacted-" in text and KEY not in text


def test_a_received_run_is_audited_alike_needs_consent_and_is_then_identical(cli, client, monkeypatch, capfd):
    started = datetime.now(UTC).replace(tzinfo=None)
    query = "from runs where name = 'Alice'"
    cli("show", "--trace-id", RECEIVED)
    cli("diff", RECEIVED, RECEIVED)
    cli("script", "--trace-id", RECEIVED, "-o", "script.py")
    cli("sql", query)
    assert "Ready to replay" in client.get(f"/runs/{RECEIVED}").text
    assert "only with consent" in client.get(f"/runs/{RECEIVED}?tab=replay").text
    client.get(f"/compare?run={RECEIVED}&run={RECEIVED}").raise_for_status()
    statements = re.search(r"^run\.starts\(.*^run\.ends\(", Path("script.py").read_text(), re.DOTALL | re.MULTILINE)[0]
    assert statements in client.get(f"/runs/{RECEIVED}/script").text
    client.get("/sql", params={"q": query}).raise_for_status()
    otr.Store().sql(query)

    refusals = [cli("replay", *selection) for selection in selections(RECEIVED)]
    assert [refusal.exit_code for refusal in refusals] + [run_script(monkeypatch)] == [2, 2, 2]
    printed, script_message = capfd.readouterr()
    with pytest.raises(NoConsent, match=r"Allow it with yes=True\.$") as api_refusal:
        otr.replay(RECEIVED)
    with pytest.raises(NoConsent, match="delete `received=True`") as test_refusal:
        load_script().check()
    messages = [*(refusal.stderr for refusal in refusals), script_message, api_refusal.value, test_refusal.value]
    assert all("It would start `python agent.py`" in str(message) for message in messages)
    assert printed + capfd.readouterr().out == ""

    since = "select action, trace_ids, query, who from audit where logged_at >= ? order by logged_at"
    entries = otr.Store().sql(since, [started]).fetchall()
    user = audit.current_user()
    show, diff, script, replay = ((action, [RECEIVED], None, user) for action in ("show", "diff", "script", "replay"))
    sql = "query", [], "from runs where name = ?", user
    # A script reads no store, and leaves no entry.
    assert entries == [show, diff, script, sql, show, diff, script, sql, sql, replay, replay, replay]

    (status, report), *others = reports_of(RECEIVED, cli, monkeypatch, yes=True)
    assert (status, report["verdict"], others) == (0, "identical", [(status, report)] * 3)


def test_an_incomplete_run_is_refused_for_the_same_reason(cli, client):
    report = otr.replay(INCOMPLETE)
    reason = report.divergences[0].reason
    assert report.verdict == "incomplete"
    for words in (["replay"], ["script", "-o", "script.py"]):
        result = cli(*words, "--trace-id", INCOMPLETE)
        assert (result.exit_code, reason in result.stderr) == (3, True)
    for path in ("", "/script"):
        assert reason[1:] in html.unescape(client.get(f"/runs/{INCOMPLETE}{path}").text)


def test_a_damaged_run_gives_the_same_error(cli, client):
    with pytest.raises(InvalidRunError, match=r"is damaged: `entry\.command` must be a list") as raised:
        otr.replay(DAMAGED, yes=True)
    message = str(raised.value)

    run = "--trace-id", DAMAGED
    commands = ["show", *run], ["diff", DAMAGED, DAMAGED], ["script", *run, "-o", "script.py"]
    for words in (*commands, ["replay", *run, "--yes"]):
        result = cli(*words)
        assert (result.exit_code, result.stderr) == (2, f"otr: {message}\n")
    for path in (f"/runs/{DAMAGED}", f"/compare?run={DAMAGED}&run={DAMAGED}", f"/runs/{DAMAGED}/script"):
        response = client.get(path)
        text = html.unescape(response.text.replace("<code>", "`").replace("</code>", "`"))
        assert response.status_code == 400
        assert message in text
    assert cli("export", *run).exit_code == 0


def test_a_damaged_script_of_a_received_run_gives_that_error_too(cli):
    cli("script", "--trace-id", RECEIVED, "-o", "script.py")
    edit("script.py", '"agent.py"]', "5]")
    with pytest.raises(OtrError, match=r"script\.py.*: `entry\.(python_)?command\.1` must be"):
        load_script().check()


def test_a_bug_of_ours_is_not_reported_as_a_damaged_run(cli, monkeypatch):
    monkeypatch.setattr(preview, "printable", None)
    with pytest.raises(TypeError):
        cli("show", "--trace-id", RECEIVED)


def test_recording_loads_no_database():
    code = "import sys, otel_agent_replay.cli.commands.run; print(sorted({'duckdb', 'pyarrow'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
