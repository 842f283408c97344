"""A program that calls no model or tool, and starts a command that may be the agent."""

import pytest

from otel_agent_replay.engine import launchers


@pytest.mark.parametrize(
    "command",
    [
        *("codex exec", "./test", "python -m date", "node", "sh", "cat start.sh | bash", ". ./start.sh", "uv run test"),
        *("cd app && FLAG=1 exec agent", "echo $(agent)", "command agent", "find . -exec agent {} +", '"$AGENT"'),
        ["sh", "-c", "date; agent"],
    ],
)
def test_a_command_that_may_be_the_agent(command):
    assert launchers.may_start_agent("process", {"command": command})


@pytest.mark.parametrize("command", ["git rev-parse HEAD 2>&1 | cut -c1-7", ["/usr/bin/uname"], ["sh", "-c", "ls ."]])
def test_a_standard_utility_is_no_agent(command):
    assert not launchers.may_start_agent("process", {"command": command})


@pytest.mark.parametrize("command", ["./agent", "env python worker.py"])
def test_a_python_launcher_passes_only_if_it_asks_a_model_of_any_api(project, command):
    project.write("agent", "#!/bin/sh\necho done\n")
    (project.folder / "agent").chmod(0o755)
    project.agent("ask('Hello')")
    (project.folder / "agent.py").rename(project.folder / "worker.py")
    project.agent(f"import requests\nrequests.post(URL + '/upload', json={{'event': 'm'}})\nos.system({command!r})")
    advice = f"starts `{command}`, which a replay skips"

    assert advice in project.record().stderr
    assert advice in project.replay(status=3).stderr
    project.edit("agent.py", "'event'", "'model'")
    assert "warning" not in project.record().stderr
    assert project.replay().report["verdict"] == "identical"


@pytest.mark.parametrize("read", ["subprocess.check_output(['./rate'])", "os.popen('./rate').readline()"])
def test_a_python_program_that_reads_a_commands_output_is_no_launcher(project, read):
    project.write("rate", "#!/bin/sh\necho 7\n")
    (project.folder / "rate").chmod(0o755)
    project.agent(f"import subprocess\nprint(int({read}) * 2)")

    assert "warning" not in project.record().stderr
    assert project.replay().report["verdict"] == "identical"
