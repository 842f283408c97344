"""Public command-line agents from npm, run as their users run them, replay with no setting and no flag."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.real.node_agents import AGENTS
from tests.support.programs import need

pytestmark = pytest.mark.real

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", AGENTS)
def test_it_replays(name, bubblewrap, tmp_path):
    packages = tmp_path / "packages"
    install = [need("npm", "agents from npm"), "install", "--ignore-scripts", "--no-audit", "--no-update-notifier"]
    subprocess.run([*install, "--prefix", packages, AGENTS[name].package], check=True)

    # The machine's own services have their sockets in /run.
    namespace = [bubblewrap, "--dev-bind", "/", "/", "--tmpfs", "/run", "--unshare-net", "--die-with-parent"]
    check = [sys.executable, "-m", "tests.real.node_agents", name, packages, tmp_path / "machine"]
    subprocess.run([*namespace, *check], cwd=ROOT, check=True)
