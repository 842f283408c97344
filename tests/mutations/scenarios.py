"""Loads the scenarios in edits/. Each file is named after an agent in tests/programs/projects.

    answer, tool_calls    what the model says: one call a turn, and then the answer
    best_verdict          of the unedited agent; by default `identical`
    command               by default `python main.py`
    [resources]           the replies to GET requests, by path
    [changed.NAME]        an edit that changes what the agent does
    [harmless.NAME]       one that does not

An edit maps each file either to [old, new] pairs, which replace every occurrence, or to the text of a new file.
It stays uncommitted unless it has `commit = true`. The edited agent must exit with `exit_status`, by default 0.
"""

import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest

PROJECTS = Path(__file__).parent.parent / "programs" / "projects"


@dataclass
class Edit:
    agent: str
    label: str
    name: str
    commit: bool
    exit_status: int
    files: dict

    def __str__(self):
        return f"{self.agent}-{self.label}-{self.name}"


@dataclass
class Scenario:
    source: Path
    answer: str
    tool_calls: list
    resources: dict
    edits: list
    best_verdict: str
    command: list

    @property
    def is_node(self):
        return self.command[0] == "node"


def load(path):
    data = tomllib.loads(path.read_text(encoding="utf-8"))
    edits = [
        Edit(path.stem, label, name, table.pop("commit", False), table.pop("exit_status", 0), files=table)
        for label in ("changed", "harmless")
        for name, table in data[label].items()
    ]
    script = data["answer"], data["tool_calls"], data.get("resources", {})
    command = data.get("command", ["python", "main.py"])
    return Scenario(PROJECTS / path.stem, *script, edits, data.get("best_verdict", "identical"), command)


def case(value, agent):
    return pytest.param(value, id=str(value), marks=[pytest.mark.node_packages] * SCENARIOS[agent].is_node)


SCENARIOS = {path.stem: load(path) for path in sorted(Path(__file__).with_name("edits").glob("*.toml"))}
AGENTS = [case(agent, agent) for agent in SCENARIOS]
EDITS = [case(edit, edit.agent) for scenario in SCENARIOS.values() for edit in scenario.edits]
