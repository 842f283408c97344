import shutil
import ssl
import subprocess
import textwrap
import threading
from pathlib import Path

import pytest

from tests.support import certificates
from tests.support.programs import need
from tests.support.project import Project
from tests.support.provider import Provider

PROGRAMS = Path(__file__).parents[2] / "programs/other"
PRELUDE = r"""
set -eu
ask() {
  local prompt=$1
  shift
  curl -fsS "$@" -H 'Content-Type: application/json' "${MODEL_URL:-$PROVIDER_URL}/v1/chat/completions" \
    -d "{\"model\": \"gpt-4o-mini\", \"messages\": [{\"role\": \"user\", \"content\": \"$prompt\"}]}"
  echo
}
"""


class ShellProject(Project):
    def __init__(self, folder, provider):
        need("curl", "agents behind the proxy")
        super().__init__(folder, provider)
        self.env = {name: value for name, value in self.env.items() if not name.lower().endswith("_proxy")}

    def script_agent(self, code):
        """Writes agent.sh, with `ask PROMPT [FLAG...]` defined."""
        self.write("agent.sh", PRELUDE + textwrap.dedent(code))

    def copy(self, name, target):
        shutil.copy(PROGRAMS / name, self.folder / target)

    def build(self):
        go = need("go", "agents in Go")
        offline = self.env | {"GOPROXY": "off", "GOTOOLCHAIN": "local"}
        subprocess.run([go, "build", "agent.go"], cwd=self.folder, env=offline, check=True)

    def record(self, *flags, command=("bash", "agent.sh"), **options):
        return super().record(*flags, command=command, **options)

    def step_names(self):
        return [step["name"] for step in self.show()["steps"]]


@pytest.fixture
def shell(project):
    """An empty project for an agent in bash or Go, with the local model provider."""
    return ShellProject(project.folder, project.provider)


@pytest.fixture
def secure_provider(tmp_path):
    """A provider with a certificate for model.test and 127.0.0.1, from the private authority in its `authority`."""
    issued = certificates.issue(tmp_path / "tls", "model.test")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(issued.certificate, issued.key)
    with Provider(tls=context) as server:
        server.authority = str(issued.authority)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
