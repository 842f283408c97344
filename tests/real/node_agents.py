"""Records and replays a command-line agent from npm: python -m tests.real.node_agents NAME PACKAGES FOLDER.

It must run in a network namespace that has only loopback, where it starts the provider.
"""

import json
import os
import socket
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from tests.support.project import QUIET, Project
from tests.support.provider import Provider, model

PROMPT = "Add milk to my shopping list"
MODEL_STEPS = "select name from spans where attributes->>'agent_replay.step.kind' = 'model'"
_OFFLINE = QUIET | {"METADATA_SERVER_DETECTION": "none", "NO_UPDATE_NOTIFIER": "1"}
# Qwen Code began as a fork of Gemini CLI, so they share their settings and the names of their tools.
_SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "preventSystemSleep": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}


@dataclass
class NodeAgent:
    package: str
    model: str
    authentication: str
    env: dict[str, str]  # {url} is filled in.


AGENTS = {
    "gemini": NodeAgent(
        "@google/gemini-cli@0.72.0",
        "gemini-2.5-flash",
        "gemini-api-key",
        {
            "GEMINI_API_KEY": "standin-0123456789abcdefghij",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GOOGLE_GEMINI_BASE_URL": "{url}",
        },
    ),
    "qwen": NodeAgent(
        "@qwen-code/qwen-code@0.24.4",
        "gpt-4o-mini",
        "openai",
        {
            "OPENAI_API_KEY": "sk-standin-0123456789abcdefghij",
            "OPENAI_BASE_URL": "{url}/v1",
            "QWEN_CODE_DISABLE_PRECONNECT": "1",
        },
    ),
}


class Machine(Project):
    """A project and a HOME, both under `top`. Of the tests' own variables, it inherits only PATH."""

    def __init__(self, top, name, packages, provider):
        super().__init__(top / "project", provider)
        self.top, agent = top, AGENTS[name]
        path = os.pathsep.join([str(packages / "node_modules/.bin"), os.environ["PATH"]])
        self.env = _OFFLINE | {"HOME": str(top / "home"), "LANG": "C.UTF-8", "PATH": path}
        self.env |= {variable: value.format(url=provider.url) for variable, value in agent.env.items()}
        settings = _SETTINGS | {"security": {"auth": {"selectedType": agent.authentication}}}
        self.write(top / f"home/.{name}/settings.json", json.dumps(settings))
        self.write("list.txt", "eggs\n")
        self.write(".gitignore", ".otr\n")
        self.run("sh", "-c", "git init -qb main && git add . && git -c user.name=A -c user.email=a@a.test commit -qm a")

    def files(self):
        """Every file and folder of the project and of HOME, except otr's own."""
        paths = (path for path in self.top.glob("*/**/*") if not {".otr", "otr"} & set(path.parts))
        return {path: path.is_file() and path.read_bytes() for path in paths}


def check(name, packages, top, provider):
    machine = Machine(top, name, packages, provider)
    wanted, notes, count = (machine.folder / file for file in ("list.txt", "notes.txt", "count.txt"))
    model.PLANS["my shopping list"] = {
        "read_file": {"file_path": str(wanted)},
        "write_file": {"file_path": str(notes), "content": "buy milk\n"},
        "run_shell_command": {"command": "wc -c < notes.txt | tee count.txt", "description": "Count the bytes"},
    }
    command = [name, "--yolo", "--model", AGENTS[name].model, "--prompt"]

    recorded = machine.record(command=[*command, PROMPT])
    assert "otr: warning" not in recorded.stderr, recorded.stderr
    assert (notes.read_text(), count.read_text()) == ("buy milk\n", "9\n")
    assert "eggs" in json.dumps(provider.log[-1]["request"])
    # The agent itself was recorded, and not only the program that starts it.
    assert len(machine.sql(MODEL_STEPS)) == provider.hits.total() >= 4

    # A write or a command that ran again would bring these back.
    notes.unlink()
    count.unlink()
    replayed = machine.replay()
    assert (replayed.report["verdict"], replayed.stdout) == ("identical", recorded.stdout), replayed.stderr

    changed = machine.replay("--", *command, PROMPT.replace("milk", "silk"), status=1)
    assert changed.report["verdict"] == "diverged", changed.stderr
    assert "silk" in changed.stderr, changed.stderr


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "only loopback may be within the agent's reach"
    with Provider() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        check(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), server)
