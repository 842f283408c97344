"""A case of public software, and the machine of a user who runs it.

A case is a folder in `cases/`: requirements.txt, case.py, and the project's files. case.py may set:

    COMMAND   what follows `otr run --`; "python agent.py" by default
    OPTIONS   options of `otr run`; none by default
    ENV       more variables, in which {url} and {home} are filled in. They must keep the software offline.
    STDIN     what is typed while recording
    PYTHONS   the versions of Python that it can run on; any by default
    RUNS      how many runs `drive` makes, each with as many model calls; 1 by default. The last is replayed.
    EDIT      (old, new): a change to the command and the code, which must diverge; ("milk", "silk") by default
    SETTINGS  a plug-in in HOME that `prepare` writes. It is not recorded, so a colleague needs one too.
    reply     the model's script: see standin.py
    prepare   prepare(machine), which runs before the recording
    around    around(machine), a context manager for what must be running during the recording, such as a broker
    drive     drive(machine), which gives a server or a worker its work. The command is then stopped.
"""

import os
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

from tests.real.standin import usual
from tests.support.project import QUIET, Project

CASES = Path(__file__).with_name("cases")
_ENVIRONMENTS = Path(__file__).parents[2] / ".venv-stacks"

_OFFLINE = QUIET | {
    "AGNO_TELEMETRY": "false",
    "ANONYMIZED_TELEMETRY": "False",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "HAYSTACK_TELEMETRY_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MEM0_TELEMETRY": "False",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}
_USER = {
    "GIT_AUTHOR_EMAIL": "ann@example.com",
    "GIT_AUTHOR_NAME": "Ann",
    "GIT_COMMITTER_EMAIL": "ann@example.com",
    "GIT_COMMITTER_NAME": "Ann",
    "LANG": "C.UTF-8",
    "OPENAI_API_BASE": "{url}/v1",
    "OPENAI_API_KEY": "sk-standin-0123456789abcdefghij",
    "OPENAI_BASE_URL": "{url}/v1",
}


class Case:
    def __init__(self, folder):
        settings = runpy.run_path(str(folder / "case.py"))
        self.folder, self.name = folder, folder.name
        self.command = shlex.split(settings.get("COMMAND", "python agent.py"))
        self.options = shlex.split(settings.get("OPTIONS", ""))
        self.around, self.drive = settings.get("around", nullcontext), settings.get("drive")
        self.env = settings.get("ENV", {})
        self.runs = settings.get("RUNS", 1)
        self.stdin = settings.get("STDIN", "")
        self.pythons = settings.get("PYTHONS")
        self.edit = settings.get("EDIT", ("milk", "silk"))
        self.settings_file = settings.get("SETTINGS")
        self.reply = settings.get("reply", usual)
        self.prepare = settings.get("prepare", lambda machine: None)


def version_of(python):
    code = "import sys; print(*sys.version_info[:2], sep='.')"
    return subprocess.check_output([python, "-c", code], text=True).strip()


def build_environment(case, python):
    """Returns the case's own virtual environment. It is built at its first use, and when its requirements change."""
    requirements = case.folder / "requirements.txt"
    folder = _ENVIRONMENTS / f"real-{case.name}-{version_of(python)}"
    stamp = folder / ".built"
    if not stamp.exists() or stamp.read_bytes() != requirements.read_bytes():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "--python", python, folder], check=True)
        subprocess.run([*uv, "pip", "install", "--python", folder, "--requirement", requirements], check=True)
        stamp.write_bytes(requirements.read_bytes())
    return folder


class Machine(Project):
    """A project and an empty HOME, both under `top`. Of the tests' own variables, it inherits only PATH."""

    def __init__(self, top, case, environment, standin):
        super().__init__(top / "project", standin)
        self.top, home = top, top / "home"
        home.mkdir(parents=True)
        self.env = _OFFLINE | {"HOME": str(home), "PATH": f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        self.env |= {name: value.format(url=standin.url, home=home) for name, value in (_USER | case.env).items()}

    def sh(self, line):
        self.run("sh", "-c", line)

    def check_in(self, case):
        """Make the case's files a git repository with one commit."""
        shutil.copytree(case.folder, self.folder, ignore=shutil.ignore_patterns("case.py", "__pycache__"))
        self.write(".gitignore", ".otr\n__pycache__\n")
        self.sh("git init -q -b main && git add -A && git commit -qm start")

    def files(self):
        """Every file of the project and of HOME, except otr's own store, key and reports."""
        paths = (path for path in self.top.glob("*/**/*") if path.is_file())
        return {
            path: path.read_bytes() for path in paths if not {".otr", "otr"} & set(path.relative_to(self.top).parts)
        }
