"""What each page takes for granted. A scene changes a project that has recorded the refund agent.

It returns a trace id if the page's `ID` stands for another run than that one.
"""

import shutil

from tests.manual.pages import ROOT
from tests.support import captures

CAPTURE = "otel_genai__openai_chat"


def no_project(project):
    shutil.rmtree(project.folder)
    project.folder.mkdir()


def other_files(project):
    project.write("other/agent.py", (project.folder / "agent.py").read_text(encoding="utf-8"))
    project.write("worker.py", "def handle(ticket): ...\n\nhandle('A-1001')\n")
    project.write("report.sql", "select name, status from runs")
    project.write("share.toml", '[redact]\nfields = ["customer"]')


def refunded_too_much(project):
    no_project(project)
    shutil.copy(ROOT / "tests/programs/coupon_refund.py", project.folder / "agent.py")
    project.run("sh", "-c", "git init --quiet && git config user.name Test && git config user.email test@example.com")
    project.run("sh", "-c", "git add agent.py && git commit --quiet --message 'Add the agent'")
    project.record(command=("python", "agent.py", "Order A-1001 arrived broken. Please refund it."))


def killed_in_the_refund(project):
    project.edit("agent.py", '    otr.decision("limit"', '    os.kill(os.getpid(), 9)\n    otr.decision("limit"')
    return project.record(status=None).stderr.split()[-1]


def exported_files(project):
    project.otr("export", "--last", "-o", "traces.json")
    shutil.copytree(captures.FOLDER / CAPTURE, project.folder / "exports")


def printing_its_spans(project):
    exported_files(project)
    project.write(
        "agent.py",
        """
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
        provider.get_tracer("agent").start_span("chat").end()
        """,
    )


def traced_by_another(project):
    no_project(project)
    shutil.copytree(captures.FOLDER / CAPTURE, project.folder / "traces")
    shutil.copy(ROOT / "tests/programs/agents/openai_chat_agent.py", project.folder / "agent.py")
    project.write("otr.toml", 'tools = ["agent:lookup_order", "agent:get_policy", "agent:issue_refund"]')
    project.otr("import", "traces")
    return captures.runs(CAPTURE)[0].trace_id


SCENES = {
    "README.md": exported_files,
    "code-mode.md": traced_by_another,
    "debugging.md": killed_in_the_refund,
    "existing-traces.md": traced_by_another,
    "getting-started.md": no_project,
    "import.md": printing_its_spans,
    "incident.md": refunded_too_much,
    "recording.md": other_files,
    "redaction.md": other_files,
    "replay.md": other_files,
    "sql.md": other_files,
    "transcripts.md": traced_by_another,
}
