"""A user's Node project."""

import os
import shutil
import subprocess
import textwrap
from functools import cache
from pathlib import Path

import pytest

from tests.support.programs import need
from tests.support.project import Project

PROGRAMS = Path(__file__).parent.parent / "programs/node"
PACKAGES = Path(__file__).parent.parent.parent / ".venv-stacks/node/node_modules"
QUIET = {"MASTRA_TELEMETRY_DISABLED": "1", "OPENAI_AGENTS_DISABLE_TRACING": "1", "npm_config_update_notifier": "false"}

# For tests that are about something other than an SDK.
PRELUDE = """
const URL_BASE = process.env.PROVIDER_URL;
async function get(path, body) {
  const headers = { "Content-Type": "application/json" };
  const options = body && { method: "POST", headers, body: JSON.stringify(body) };
  return (await fetch(URL_BASE + path, options)).json();
}
async function ask(content, prefix = "") {
  const request = { model: "gpt-4o-mini", messages: [{ role: "user", content }] };
  return (await get(`${prefix}/v1/chat/completions`, request)).choices[0].message.content;
}
"""


@cache
def _version():
    output = subprocess.run([need("node", "Node agents"), "--version"], capture_output=True, text=True).stdout
    return tuple(map(int, output.lstrip("v").split(".")[:2]))


class NodeProject(Project):
    def __init__(self, folder, provider):
        if _version() < (22, 15):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("Node 22.15 or later is needed for Node agents")
        super().__init__(folder, provider)
        self.env |= QUIET

    def agent(self, code):
        """Writes agent.mjs, with `get` and `ask` defined."""
        self.write("agent.mjs", PRELUDE + textwrap.dedent(code))

    def copy_agent(self, name):
        shutil.copy(PROGRAMS / name, self.folder / "agent.mjs")
        self.link_packages()

    def link_packages(self):
        """For a test that is marked `node_packages`."""
        assert PACKAGES.is_dir(), "run `make test-node`, which installs the packages"
        (self.folder / "node_modules").symlink_to(PACKAGES)

    def record(self, *flags, command=("node", "agent.mjs"), **options):
        return super().record(*flags, command=command, **options)
