"""Keeps what this version stores, for all later ones to open. Run it once for each new format, and never again.

python -m tests.formats.keeping
"""

import json
import shutil
import tempfile
import threading
from pathlib import Path

from otel_agent_replay.store import layout
from tests.support import captures
from tests.support.project import Project
from tests.support.provider import Provider

HERE = Path(__file__).parent
CAPTURE = "otel_genai_events__openai_chat"


def keep(project, target):
    def record(order):
        result = project.record(command=("python", "agent.py", order))
        return {"trace_id": result.stderr.split()[-1], "stdout": result.stdout}

    project.env["SHOP_API_KEY"] = "not-a-real-key-4f9a1c77d2"
    runs = {order: record(order) for order in ("plain", "secret", "erased")}
    project.otr("import", captures.FOLDER / CAPTURE)
    project.otr("compact")
    project.otr("checkpoint", "-o", target / "checkpoint.json")
    project.otr("erase", "--trace-id", runs["erased"]["trace_id"], "--yes")
    plain = "--trace-id", runs["plain"]["trace_id"]
    project.otr("hold", "add", "case", *plain)
    project.otr("replay", *plain, "--set", "1.output.total=1")
    project.otr("script", *plain, "-o", target / "replay.py")
    project.otr("export", *plain, "--evidence", "-o", target / "evidence.json")
    project.otr("key", "-o", target / "public.pem")
    token = project.otr("token", "create", "sender", "--role", "write").stdout.strip()
    steps = project.sql("select trace_id, index, kind, name, outcome, fidelity from steps order by all")
    runs["spooled"] = record("spooled")
    shutil.copytree(project.store, target / "store", ignore=shutil.ignore_patterns(".gitignore", "*.lock"))
    (target / "expected.json").write_text(json.dumps({"runs": runs, "token": token, "steps": steps}, indent=1) + "\n")


def main():
    (target := HERE / str(layout.VERSION)).mkdir()
    with tempfile.TemporaryDirectory() as folder, Provider() as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        (work := Path(folder, "shop")).mkdir()
        shutil.copy(HERE / "agent.py", work)
        project = Project(work, provider)
        project.env |= {"XDG_CONFIG_HOME": str(Path(folder, "keys")), "LOGNAME": "shop"}
        keep(project, target)
        provider.shutdown()


if __name__ == "__main__":
    main()
