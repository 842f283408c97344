"""A user's project in an empty folder, driven through the real `otr` command."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import warm

# No SDK may look for a cloud's metadata server, or send telemetry.
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "NO_GCE_CHECK": "true",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYTHONUTF8": "1",
}
_NOT_INHERITED = ("OTR_", "OTEL_", "OPENAI_", "ANTHROPIC_", "AWS_", "GOOGLE_", "PYTEST_", "PYTHONHASHSEED")

# For tests that are about something other than an SDK, and need not wait for one to load.
PRELUDE = """
import json, os, sys, urllib.request
URL = os.environ["PROVIDER_URL"]

def fetch(path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(URL + path, data, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)

def ask(prompt, prefix=""):
    request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": prompt}]}
    return fetch(prefix + "/v1/chat/completions", request)["choices"][0]["message"]["content"]
"""


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    report: dict | None = None


class Project:
    def __init__(self, folder, provider, python=sys.executable):
        self.folder, self.provider = Path(folder), provider
        self.store = self.folder / ".otr"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)} | QUIET
        self.env["PATH"] = os.pathsep.join([str(Path(python).parent), os.environ["PATH"]])
        self.env["PYTEST_ADDOPTS"] = "-p no:langsmith_plugin"  # It is slow to load.
        self.env |= {"PROVIDER_URL": provider.url, "EFFECTS_FILE": str(self.folder / "effects")}

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")

    def agent(self, code):
        """Writes agent.py, with `fetch` and `ask` defined."""
        self.write("agent.py", PRELUDE + textwrap.dedent(code))

    def edit(self, name, old, new, count=-1):
        text = (self.folder / name).read_text(encoding="utf-8")
        assert old in text
        (self.folder / name).write_text(text.replace(old, new, count), encoding="utf-8")

    def start(self, *command, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        settings = {"cwd": self.folder, "env": self.env, "encoding": "utf-8", "errors": "replace", **pipes, **options}
        return warm.start(command, **settings)

    def run(self, *command, status=0, stdin="", timeout=180, **options):
        """`status=None` accepts any."""
        with self.start(*command, **options) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGINT)
                raise AssertionError(f"{command} hung:\n{process.communicate()}") from None
        assert status in (None, process.returncode), f"{command} ended with {process.returncode}:\n{stdout}\n{stderr}"
        return Result(process.returncode, stdout, stderr)

    def otr(self, *words, **options):
        return self.run(sys.executable, "-m", "otel_agent_replay", *words, **options)

    def record(self, *flags, command=("python", "agent.py"), **options):
        return self.otr("run", *flags, "--", *command, **options)

    def replay(self, *flags, **options):
        """Of the last run, unless the flags name one. It must ask the provider nothing, and change no file."""
        run = [] if {"--trace-id", "--where", "--conversation"} & set(flags) else ["--last"]
        return self._offline(sys.executable, "-m", "otel_agent_replay", "replay", *run, flags=flags, **options)

    def fork(self, *flags, run=("--last",), **options):
        """It may ask the provider, and must change no file."""
        command = sys.executable, "-m", "otel_agent_replay", "replay", *run
        return self._offline(*command, flags=flags, may_ask=True, **options)

    def replay_script(self, *flags, name="replay_test.py", **options):
        return self._offline(sys.executable, name, flags=flags, **options)

    def _offline(self, *command, flags, may_ask=False, **options):
        report = self.folder.parent / f"report-{uuid.uuid4().hex}.json"  # Replays may run side by side.
        with self.no_side_effects(may_ask=may_ask):
            result = self.run(*command, "--report", report, *flags, **options)
        result.report = json.loads(report.read_text(encoding="utf-8")) if report.exists() else None
        return result

    @contextmanager
    def no_side_effects(self, may_ask=False):
        hits, files = self.provider.hits.total(), self.files()
        yield
        assert may_ask or self.provider.hits.total() == hits, "the replay reached the provider"
        assert self.files() == files, "the replay changed files"

    def script(self, *flags, name="replay_test.py"):
        """Returns its text followed by that of its bookkeeping, so that a search covers all that would be shared."""
        self.otr("script", *(flags or ["--last"]), "-o", name)
        files = self.folder / name, *sorted((self.folder / name).with_suffix(".files").glob("*.json"))
        return "".join(file.read_text(encoding="utf-8") for file in files)

    def round_trip(self, *flags, replay=None, **options):
        """Records agent.py, and holds its replay to the same output. `replay` stands in for `self.replay`."""
        recorded = self.record(*flags, **options)
        replayed = (replay or self.replay)()
        assert "warning" not in recorded.stderr
        assert recorded.stdout
        assert (replayed.stdout, replayed.report["verdict"]) == (recorded.stdout, "identical")
        return replayed

    def sql(self, query):
        return json.loads(self.otr("sql", query, "--format", "json").stdout)

    def show(self, *flags):
        return json.loads(self.otr("show", *(flags or ["--last"]), "--json").stdout)

    def runs(self):
        return json.loads(self.otr("ls", "--json").stdout)

    def files(self):
        """Every file and folder but the store's and Python's caches."""
        paths = (path for path in self.folder.rglob("*") if not {".otr", "__pycache__"} & set(path.parts))
        return {path: path.read_bytes() if path.is_file() else None for path in paths}
