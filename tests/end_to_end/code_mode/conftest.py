import os
import shutil
from pathlib import Path
from unittest import mock

import pytest

from otel_agent_replay.runner.replay import ReplayOptions, replay
from otel_agent_replay.traces.rebuild import rebuild
from tests.support import captures

TESTS = Path(__file__).parents[2]


@pytest.fixture
def play(project, capfd, monkeypatch):
    """Runs the project's agent.py against a run or a capture. It must ask the provider nothing, and change no file."""

    def start(run, *tools, python="python", isolation="guard", run_tools=()):
        if isinstance(run, str):
            run = rebuild(*captures.load(run))[-1]
        monkeypatch.chdir(project.folder)
        files = project.files()
        with mock.patch.dict(os.environ, project.env, clear=True):
            named = [tool if ":" in tool else f"agent:{tool}" for tool in tools]
            report = replay(run, ReplayOptions([str(python), "agent.py"], named, list(run_tools), isolation))
        assert not project.provider.hits
        assert project.files() == files
        return report, capfd.readouterr().out

    return start


@pytest.fixture
def take(project):
    """Makes one of the sample programs the project's agent.py, or another of its files."""

    def copy(name, target="agent.py"):
        [found] = (
            path
            for folder in ("programs/agents", "traces/capturing/programs")
            for path in (TESTS / folder).glob(name + ".py")
        )
        shutil.copy(found, project.folder / target)

    return copy
