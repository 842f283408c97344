"""`otr demo`, from a checkout and as users install it."""

import shlex
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def assert_tells_the_story(result):
    assert "stand-in" in result.stdout
    assert result.stdout.count("I have refunded $4,999.00") == 2
    assert "Refunds paid: 1." in result.stdout
    assert "identical: 7 of 7 steps matched" in result.stderr


def test_the_demo_and_the_commands_that_it_suggests(project):
    told = project.otr("demo")

    assert_tells_the_story(told)
    assert project.sql("select origin from runs") == [{"origin": "received"}]
    assert project.files() == {}
    suggested = told.stdout.partition("Try next\n")[2].splitlines()
    assert len(suggested) == 4
    for line in suggested:
        for command in line.split(" && "):
            project.run(*shlex.split(command, comments=True))
    project.edit(".otr/demo/refund_agent.py", "what the customer paid", "half")
    assert "half" in project.run(*shlex.split(suggested[-1], comments=True), status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_in_an_empty_folder_after_an_install(project, tmp_path, source):
    project.run(sys.executable, "-m", "venv", tmp_path / "venv")
    wanted = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        project.run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT, timeout=900)
        [wanted] = (tmp_path / "dist").glob("*.whl")
    project.run(tmp_path / "venv/bin/pip", "install", "--quiet", "--no-compile", wanted, timeout=900)

    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    for name in project.run("git", "-C", ROOT, "ls-files", "otel_agent_replay").stdout.splitlines():
        assert (packages / name).is_file(), name
    assert_tells_the_story(project.run(tmp_path / "venv/bin/otr", "demo"))
