"""Effects that are neither a call nor a file's content: signals, and the modes of directories and scripts."""

import subprocess

import pytest

from tests.conftest import running_provider
from tests.end_to_end.test_changed_code import commit
from tests.support.project import Project

OPERATOR = """
    import asyncio, shutil, signal, subprocess

    async def watch():
        watcher = await asyncio.create_subprocess_exec("sleep", "60")
        watcher.kill()
        await watcher.wait()

    os.kill(int(os.environ["DAEMON"]), signal.SIGCONT)
    subprocess.run(["./notify.sh"])
    tunnel = subprocess.Popen(["sleep", "50"])
    tunnel.terminate()
    tunnel.wait()
    asyncio.run(watch())
    usual = os.umask(0o077)
    os.makedirs("vault", mode=0o700, exist_ok=True)
    open("vault/notes.txt", "w").close()
    os.umask(usual)
    shutil.copymode("notify.sh", "vault/notes.txt")
    ask("Hello")
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with running_provider() as provider, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as daemon:
        project = Project(tmp_path_factory.mktemp("operator"), provider)
        project.env["DAEMON"] = str(daemon.pid)
        project.agent(OPERATOR)
        project.write("notify.sh", "#!/bin/sh\n")
        (project.folder / "notify.sh").chmod(0o755)
        commit(project)
        project.record()
        yield project


@pytest.fixture
def operator(project, recorded):
    project.run("cp", "-a", f"{recorded.folder}/.", ".")
    return project


def test_a_harmless_edit_passes(operator, replay):
    operator.edit("agent.py", "tunnel", "forwarder")
    assert replay().report["verdict"] == "identical"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("os.kill(", "(", "kill -"),
        ("tunnel.terminate()", "", "the signal to `sleep 50`"),
        ("watcher.kill()", "watcher.terminate()", "sleep 60"),
        ("0o077", "0o000", "the change to ."),
        ("shutil.copymode(", "(", "copymode vault/notes.txt"),
        ("0o700", "0o755", "the change to vault"),
    ],
)
def test_another_signal_or_mode_diverges(operator, replay, old, new, reason):
    operator.edit("agent.py", old, new)
    assert reason in replay(status=1).report["divergences"][0]["reason"]


def test_a_dropped_deletion_through_a_directorys_descriptor_diverges(project, replay):
    project.write("inbox/mail.txt", "Hello")
    project.agent('os.remove("mail.txt", dir_fd=os.open("inbox", os.O_RDONLY))')
    project.record()
    project.write("inbox/mail.txt", "Hello")
    assert replay().report["verdict"] == "identical"

    project.edit("agent.py", 'os.remove("mail.txt", dir_fd=', "(")
    assert "remove <directory>/mail.txt" in replay(status=1).report["divergences"][0]["reason"]


def test_a_script_that_can_no_longer_be_started_is_stale(operator, replay):
    (operator.folder / "notify.sh").chmod(0o644)
    assert "notify.sh has changed" in replay(status=3).report["divergences"][0]["reason"]
