import functools
import gc
import os
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from otel_agent_replay.model.buffer import Buffer

pytest.register_assert_rewrite("tests.support")
# pyarrow imports numpy, whose idle threads would spin in every process.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Imports make many objects and little garbage.
gc.set_threshold(20_000)

from otel_agent_replay.runner.isolation import Sandbox, survey
from tests.support.programs import need
from tests.support.project import Project
from tests.support.provider import Provider

collect_ignore_glob = ["programs", "real/cases", "services/cases", "formats/[0-9]*"]

# A shell starts a background job with these ignored, and every program under test would inherit that.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler)


def pytest_collection_finish():
    """Keep the garbage collector from scanning the imported SDKs again and again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def own_user_folders(tmp_path_factory):
    """Keys, and the spools of buckets, stay out of the real user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def no_spill_directory(monkeypatch):
    """A recording that is made in process points large buffers at its spool, which later tests must not inherit."""
    monkeypatch.setattr(Buffer, "spill_directory", None)


@contextmanager
def running_provider():
    with Provider() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def provider():
    with running_provider() as server:
        yield server


@pytest.fixture
def project(tmp_path, provider):
    (tmp_path / "project").mkdir()
    return Project(tmp_path / "project", provider)


@pytest.fixture(scope="session")
def record_once(tmp_path_factory):
    """A function that gives a project an agent.py and a copy of its recording, which is made once for the session.

    The project's provider becomes the one whose address the recording holds, with its history cleared.
    """
    with running_provider() as server:
        settings = {"PROVIDER_URL": server.url, "EFFECTS_FILE": "effects"}

        @functools.cache
        def record(source):
            original = Project(tmp_path_factory.mktemp("recorded"), server)
            original.env |= settings
            original.write("agent.py", source)
            return original.folder, original.record().stderr.split()[-1]

        def copy_into(project, source):
            folder, project.trace_id = record(source)
            shutil.copytree(folder, project.folder, dirs_exist_ok=True)
            project.provider = server
            project.env |= settings
            for history in (server.hits, server.log, server.given):
                history.clear()

        yield copy_into


@pytest.fixture
def refunded(project, record_once):
    """A project that has recorded one refund, whose trace id is its `trace_id`.

    1 model, 2 lookup_order (3 http), 4 get_policy, 5 state, 6 model,
    7 issue_refund (8 decision, 9 human, 10 http), 11 state, 12 model.
    """
    record_once(project, (Path(__file__).parent / "programs" / "refund_loop.py").read_text(encoding="utf-8"))
    return project


@pytest.fixture(scope="session")
def landlock_problem(tmp_path_factory):
    """Why Landlock does not work here, or None."""
    outcome = dict(survey([], tmp_path_factory.mktemp("exchange"))).get("Landlock", "this is not Linux")
    return None if isinstance(outcome, Sandbox) else str(outcome)


@pytest.fixture
def landlock(landlock_problem):
    if landlock_problem:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Landlock does not work here: {landlock_problem}")


@pytest.fixture(scope="session")
def broken_bubblewrap(tmp_path_factory):
    """The path of a stand-in, in a folder that is first on PATH."""
    folder = tmp_path_factory.mktemp("bin")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield folder / "bwrap"


@pytest.fixture(autouse=True)
def hidden_bubblewrap(broken_bubblewrap, landlock_problem):
    """Most users have no bubblewrap. So a test replays under Landlock, unless it asks for `bubblewrap`."""
    if not landlock_problem and not broken_bubblewrap.exists():
        broken_bubblewrap.symlink_to(shutil.which("false"))


@pytest.fixture
def bubblewrap(hidden_bubblewrap, broken_bubblewrap):
    broken_bubblewrap.unlink(missing_ok=True)
    program = need("bwrap", "kernel isolation by namespaces")
    trial = subprocess.run([program, "--ro-bind", "/", "/", "--unshare-net", "true"], capture_output=True, text=True)
    if trial.returncode and not os.environ.get("CI"):
        pytest.skip(f"bubblewrap does not work here: {trial.stderr}")
    return program


@pytest.fixture(params=["guard", "kernel"])
def isolation(request):
    """The flags for each isolation level. Here `kernel` is bubblewrap."""
    if request.param == "kernel":
        request.getfixturevalue("bubblewrap")
    return "--isolation", request.param
