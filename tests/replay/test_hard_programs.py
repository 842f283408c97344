"""Programs that each do one thing that breaks record and replay."""

import os
import subprocess
import sys

import pytest

from tests.support.judge import PROGRAMS, judge

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("program", sorted((PROGRAMS / "hard").glob("*.py")), ids=lambda program: program.stem)
def test_it_replays_under_each_isolation_and_from_its_script(project, bubblewrap, program):
    replayed = judge(project, program, "--isolation", "kernel", repeat=3, as_script=True)

    assert project.replay("--isolation", "guard", status=replayed.status).stdout == replayed.stdout


@pytest.fixture
def busy_machine():
    spin = "import time\nend = time.monotonic() + 900\nwhile time.monotonic() < end: pass"
    hogs = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(min(os.cpu_count(), 8) // 2 or 1)]
    yield
    for hog in hogs:
        hog.kill()
        hog.wait()


@pytest.mark.parametrize("name", ["thread_pool", "asyncio_race"])
def test_a_race_has_the_same_outcome_50_times_on_a_busy_machine(project, busy_machine, name):
    assert judge(project, PROGRAMS / "hard" / f"{name}.py", repeat=50).report["warnings"] == []
