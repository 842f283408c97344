"""Helpers for projects that have many runs: requests, connections and jobs."""

import copy
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, suppress
from unittest import mock

from otel_agent_replay.cli import reports
from otel_agent_replay.service import history, replays, repository
from otel_agent_replay.service.selection import RunId
from tests.support.contexts import context_for


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def recording(project, *command, flags=()):
    """Records a server or a worker for the length of the block, and yields a function that reads its log."""
    path = project.folder.parent / "host.log"
    with open(path, "w") as log:
        otr_run = sys.executable, "-m", "otel_agent_replay", "run", *flags, "--"
        process = project.start(*otr_run, *command, stdout=log, stderr=log)
        try:
            yield path.read_text
        except BaseException:
            print(path.read_text())
            raise
        finally:
            process.terminate()
            # RQ sometimes waits a minute for its own pub/sub thread, after its last job has been recorded.
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def load_runs(project):
    """Returns the project's runs, oldest first."""
    reader = repository.open_store(context_for(project.store))
    runs = [repository.read(reader, *ids) for ids in reader.find_runs("true")]
    return sorted(runs, key=lambda run: run.started_at)


def replay_run(project, run, *, status=0):
    """Replays a run from this process. It must ask the provider nothing, and change no file."""
    run = copy.deepcopy(run)
    recorded_history = history.load(repository.open_store(context_for(project.store)), run)
    with project.no_side_effects(), chdir(project.folder), mock.patch.dict(os.environ, project.env, clear=True):
        replayer = replays.Replayer(context_for(project.store), replays.ReplayOptions())
        report = replayer.replay(replays.ReplayInput(run, history=recorded_history), None)
    assert report.exit_status == status, reports.describe(report)
    return report


@contextmanager
def edited(project, name, old, new):
    original = (project.folder / name).read_text()
    project.edit(name, old, new)
    try:
        yield
    finally:
        (project.folder / name).write_text(original)


def check_script_and_fork(project, run):
    """The run's script replays, and so does a fork of it that is live from its first model call."""
    ids = "--trace-id", run.trace_id, "--span-id", run.span_id
    project.script(*ids)
    project.replay_script()
    (project.folder / "replay_test.py").unlink()
    step = next(step.index for step in run.steps if step.kind == "model")
    fork = project.fork("--live-from", str(step), "--base-url", f"{project.provider.url}/v1", run=ids).report
    assert fork["verdict"] == "forked"
    assert fork["live_calls"]
    replay_run(project, repository.load(context_for(project.store), RunId(fork["fork_trace_id"])))
