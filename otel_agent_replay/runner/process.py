"""Starts the agent's process for a replay, and leaves none of its processes running."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from otel_agent_replay._agent import replay_files, startup
from otel_agent_replay._agent.guard import groups
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.progress import ProgressLines
from otel_agent_replay.model.supervision import DISCARDED, REFUSALS, SOUGHT
from otel_agent_replay.project import paths
from otel_agent_replay.redact import credentials
from otel_agent_replay.runner import isolation
from otel_agent_replay.runner.commands import NOT_FOUND_REMEDY, Launch
from otel_agent_replay.runner.idleness import IdleWatch
from otel_agent_replay.runner.isolation import IsolationChoice, Sandbox

# The agent's exporters are blocked, and would go on retrying when it ends.
_QUICK_EXPORTERS = {"OTEL_EXPORTER_OTLP_TIMEOUT": "1", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT": "1"}
# boto3 may look for credentials earlier than it did in the recording, and would then search the machine for them.
_AWS_DUMMIES = {
    "AWS_ACCESS_KEY_ID": credentials.PLACEHOLDER,
    "AWS_SECRET_ACCESS_KEY": credentials.PLACEHOLDER,
    "AWS_EC2_METADATA_DISABLED": "true",
}
# Such a locale cannot spell every recorded argument and file name, so the agent gets UTF-8 for those.
_IS_ASCII_LOCALE = sys.getfilesystemencoding() == "ascii"
_NATIVE_WRITE_REMEDY = (
    "make the function that writes it a tool, or replay where `otr doctor` says that native writes are discarded"
)


def environment(hash_seed: str | None) -> dict[str, str]:
    """Return the environment of a replayed agent: ours, with dummies in place of credentials."""
    dummies = {name: credentials.dummy(name, value) for name, value in os.environ.items()}
    variables = startup.child_environment(dummies) | _QUICK_EXPORTERS | _AWS_DUMMIES | {"PYTHONDONTWRITEBYTECODE": "1"}
    if _IS_ASCII_LOCALE:
        variables["PYTHONUTF8"] = "1"
    return variables if hash_seed is None else variables | {"PYTHONHASHSEED": hash_seed}


def explain_missing_module(launch: Launch, sandbox: Sandbox) -> None:
    """Raise `OtrError` if the module that `python -m` should run is absent. Only that interpreter can tell."""
    if (module := launch.module) is None:
        return
    code = "import importlib.util, sys; sys.exit(importlib.util.find_spec(sys.argv[1]) is None)"
    probe = sandbox.wrap([launch.command[0], "-c", code, module.partition(".")[0]])
    if subprocess.run(probe, cwd=launch.directory, env=environment(None), capture_output=True).returncode:
        raise OtrError(f"The agent's code, the module {module}, is not in {launch.directory}. {NOT_FOUND_REMEDY}")


class Start(NamedTuple):
    """The settings of one start of the agent."""

    hash_seed: str | None
    idle_seconds: float
    # From 1 for the further starts of a replay, such as its probes. Their output is discarded.
    probe_number: int = 0
    # How many earlier runs are replayed first.
    earlier_runs: int = 0


def _after_forks(count: int) -> list[str]:
    """Return the prefix with which a command starts after this many other processes."""
    return ["/bin/sh", "-c", "(:); " * count + '"$@"; exit', "sh"] if count else []


def _earlier_runs_started(directory: Path) -> int:
    """The player writes a byte for each."""
    file = directory / replay_files.PROGRESS
    return file.stat().st_size if file.exists() else 0


class Starter:
    """Starts each replay in a new sandbox and a new process."""

    # Whether the player should report which libraries the agent has loaded.
    wants_imports = False

    def __init__(self, *, is_quiet: bool = False, has_stdin: bool = False) -> None:
        self._input = None if has_stdin else subprocess.DEVNULL
        # Neither the agent's output nor our progress reaches the user.
        self.is_quiet = is_quiet
        # Set to stop early. A worker thread needs this, since Ctrl-C reaches only the main one.
        self.interrupted = threading.Event()

    @contextmanager
    def sandboxed(self, launch: Launch, choice: IsolationChoice) -> Iterator[tuple[Path, Sandbox]]:
        """Yield a temporary directory for the plan and the journal, and a sandbox that can write to it."""
        with tempfile.TemporaryDirectory(prefix="otr-", ignore_cleanup_errors=True) as name:
            directory = Path(name).resolve()
            yield directory, isolation.choose(choice, [launch.root, launch.directory], directory)

    def run(self, launch: Launch, sandbox: Sandbox, directory: Path, start: Start) -> int:
        """Run the agent until it ends, goes idle or asks to be stopped, and return its exit status."""
        output = subprocess.DEVNULL if self.is_quiet or start.probe_number else None
        command, variables = launch.command, environment(start.hash_seed)
        if launch.is_bridged:
            from otel_agent_replay.runner import bridge

            command, variables = bridge.replay_command(command), startup.without_hooks(variables)
        if _IS_ASCII_LOCALE:
            command = [os.fsdecode(word.encode(errors="surrogateescape")) for word in command]
        progress = ProgressLines("replaying earlier runs", 0 if self.is_quiet else start.earlier_runs)
        agent = subprocess.Popen(
            # In a pid namespace, every start would give the agent the same pid.
            sandbox.wrap([*_after_forks(start.probe_number), *command]),
            cwd=launch.directory,
            env=variables | {replay_files.VARIABLE: str(directory)},
            stdin=self._input,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        waiter = threading.Thread(target=agent.wait, daemon=True)
        waiter.start()
        watch = IdleWatch(agent.pid, directory, start.idle_seconds)
        try:
            while waiter.is_alive() and not replay_files.is_stop_asked(directory) and not self.interrupted.is_set():
                waiter.join(0.02)
                progress.update(_earlier_runs_started(directory))
                if self._input is not None:  # A debugger waits for as long as the user does.
                    watch.stop_if_idle()
        finally:
            if sandbox.is_supervised:
                agent.terminate()
            else:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(agent.pid, signal.SIGKILL)
            if not sandbox.ends_processes:
                groups.end_all(directory)
            waiter.join()
        journal_refusals(directory, directory, launch.root)
        return agent.returncode


def journal_refusals(sandbox_directory: Path, replay_directory: Path, root: Path) -> None:
    """Move what the supervisor refused or saw to the journal, once the agent has ended, so the verdict sees it."""
    log = sandbox_directory / REFUSALS
    if not log.exists() or not (entries := log.read_bytes()):
        return
    log.write_bytes(b"")
    with closing(replay_files.Journal(replay_directory)) as journal:
        for entry in dict.fromkeys(entries.split(b"\0")[:-1]):
            kind, _, target = os.fsdecode(entry).partition(" ")
            if kind in ("write", DISCARDED):
                for event in _native_write_events(paths.relative(target, root), is_refused=kind == "write"):
                    journal.write(event)
            elif kind == SOUGHT:
                journal.write(events.NativeAccess("network", target))
            else:
                journal.write(events.Blocked(kind, target, refused=True))


def _native_write_events(name: str, *, is_refused: bool) -> Iterator[events.Event]:
    yield events.Blocked("write", name)
    reason = f"native code tried to write {name}, which this sandbox can only refuse"
    if is_refused and not os.path.isabs(name):
        yield events.Incomplete(None, f"{reason}. To get past this, {_NATIVE_WRITE_REMEDY}")
        return
    if is_refused:  # Outside the project it is most likely a library's cache, which the library can do without.
        yield events.Warned(f"{reason}. If the replay needs that file, {_NATIVE_WRITE_REMEDY}.")
    if not paths.is_housekeeping(name):
        yield events.NativeAccess("write", name)
