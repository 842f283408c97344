"""Sets up the recorder or the player inside an agent's process."""

import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from otel_agent_replay._agent import boundary, handover
from otel_agent_replay.model import callers
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.project.settings import Settings

if TYPE_CHECKING:
    from otel_agent_replay._agent.hooks import Stopwatches
    from otel_agent_replay.model.plan import ReplayPlan
    from otel_agent_replay.spool.writer import SpoolWriter

SPOOL_VARIABLE = "OTR_SPOOL"
WARM_VARIABLE = "OTR_WARM"
# Holds the pid of the first Python process, so that its descendants know that they are children.
_FIRST_PID_VARIABLE = "OTR_FIRST_PROCESS"
# In a replay, `sitecustomize` calls this last. If the run needs no host, it never returns.
replace_host: Callable[[], None] = lambda: None  # noqa: E731


def without_hooks(environment: dict[str, str]) -> dict[str, str]:
    """Return an environment in which Python starts as it does without `otr`."""
    python_path = [
        directory
        for directory in environment.get("PYTHONPATH", "").split(os.pathsep)
        if directory and directory != handover.SITE_DIRECTORY
    ]
    own_variables = (SPOOL_VARIABLE, _FIRST_PID_VARIABLE, "OTR_REPLAY", "PYTHONPATH")
    inherited = {name: value for name, value in environment.items() if name not in own_variables}
    return inherited | {"PYTHONPATH": os.pathsep.join(python_path)} if python_path else inherited


def child_environment(environment: dict[str, str]) -> dict[str, str]:
    """Return an environment in which Python calls `from_environment` as it starts."""
    inherited = without_hooks(environment)
    python_path = filter(None, (handover.SITE_DIRECTORY, inherited.get("PYTHONPATH")))
    return inherited | {"PYTHONPATH": os.pathsep.join(python_path)}


def from_environment() -> None:
    """Start recording or replaying, if the environment asks for it."""
    if is_warm := os.environ.pop(WARM_VARIABLE, None):
        from otel_agent_replay._agent.startup import fork_server

        os.environ["OTR_REPLAY"] = str(fork_server.serve())
    if handover.is_proxied():
        return
    handover.leave_bridge()
    is_child = os.environ.setdefault(_FIRST_PID_VARIABLE, str(os.getpid())) != str(os.getpid())
    arguments = " ".join(sys.orig_argv[1:])
    is_worker = "multiprocessing.spawn import" in arguments or "multiprocessing.forkserver import" in arguments
    # The reloader of Flask's or Django's development server has started the same program again.
    is_reloaded = "true" in (os.environ.get("WERKZEUG_RUN_MAIN"), os.environ.get("RUN_MAIN"))
    is_worker |= is_reloaded and os.environ[_FIRST_PID_VARIABLE] == str(os.getppid())
    # Our own command starts recordings and replays, and must not take part in one.
    is_otr = "otel_agent_replay" in sys.orig_argv or os.path.basename("".join(sys.orig_argv[1:2])) == "otr"
    is_worker |= handover.receive() and not is_otr
    if "multiprocessing.resource_tracker import" in arguments:
        return
    if directory := os.environ.get("OTR_REPLAY"):
        _replay(Path(directory), is_child)
    # Any other child was started past the hooks, so it has no step to belong to.
    elif (directory := os.environ.get(SPOOL_VARIABLE)) and (is_worker or not is_child):
        from otel_agent_replay.spool.writer import SpoolWriter

        if not handover.received.is_command or os.path.isdir(directory):  # A shell may outlive the recording.
            _record(SpoolWriter(Path(directory)), is_child, None)
    if not is_warm:  # A warm interpreter's objects stay frozen.
        # This moves all that was loaded straight to the oldest generation, which saves two passes over it.
        gc.freeze()
        gc.unfreeze()


def instrument(store: str | os.PathLike[str] | None, endpoint: str | None) -> None:
    """Start recording from inside a program that `otr run` did not start."""
    if boundary.is_active():
        boundary.active().instrument_called()
        return
    from otel_agent_replay._agent.recorder import faults
    from otel_agent_replay._agent.recorder.recording import Recording, resolve_endpoint
    from otel_agent_replay.model.errors import OtrError
    from otel_agent_replay.project import settings, store_location

    command, seed = [sys.executable, *sys.orig_argv[1:]], os.environ.get("PYTHONHASHSEED", "")
    try:
        project_settings = settings.load(Path.cwd())
        hash_seed = seed if seed.isdigit() else None
        recording = Recording(
            store_location.locate(store),
            command,
            project_settings,
            resolve_endpoint(endpoint),
            hash_seed,
            begins_late=True,
        )
    except OtrError as error:
        faults.warn(f"nothing is being recorded. {error}")
        return
    recording.finish_startup()

    def end(status: int | None) -> None:
        recording.end(status)
        if recording.endpoint:
            recording.await_delivery()

    os.environ.update(child_environment(dict(os.environ)))
    os.environ.update({SPOOL_VARIABLE: str(recording.spool.directory), _FIRST_PID_VARIABLE: str(os.getpid())})
    _record(recording.spool, False, end)


def _record(spool: "SpoolWriter", is_child: bool, on_exit: Callable[[int | None], None] | None) -> None:
    from otel_agent_replay._agent.recorder.recorder import Recorder
    from otel_agent_replay.redact import secrets

    secrets.learn_environment(os.environ)
    recorder, settings = Recorder(spool, is_child=is_child, on_exit=on_exit), spool.about["settings"]
    _activate(recorder, recorder.process, recorder.root, Settings(**settings), "all")


def _replay(directory: Path, is_child: bool) -> None:
    from otel_agent_replay._agent.guard import Guard
    from otel_agent_replay._agent.hooks.reads import clock, machine
    from otel_agent_replay._agent.player.player import Player
    from otel_agent_replay._agent.replay_files import Journal, load_plan
    from otel_agent_replay.model import journal as events
    from otel_agent_replay.project import versions
    from otel_agent_replay.redact import placeholders

    plan, journal = load_plan(directory), Journal(directory)
    placeholders.use_key(plan.key)
    if plan.checkout:
        from otel_agent_replay._agent.hooks.reads import moved_project

        moved_project.redirect_imports(Path(plan.checkout), Path(plan.root))
    guard = Guard(directory, plan, journal)
    player = Player(plan, journal, guard, is_child=is_child)
    if plan.earlier_runs:
        from otel_agent_replay._agent.player import earlier_runs

        player.pending_earlier_runs = earlier_runs.each(plan, journal, guard)
    if not is_child:
        global replace_host
        replace_host = player.host_bypass.before_program
    active: boundary.Boundary = player
    process = player.process
    if plan.fork:
        from otel_agent_replay._agent.player.tee import Tee

        active = tee = Tee(player, plan.fork.spool, plan.stale_files, is_child=is_child)
        process = tee.process
    guard.install(player.socket_bound)
    if not is_child:
        journal.write(events.Started(versions.installed(), machine.directories(Path(plan.root))))
    entry, run = plan.run.entry, plan.run
    assert entry is not None
    if run.started_at:
        clock.recorded_time.start_at(run.started_at)
    settings = Settings(entry.tools, entry.entries, entry.packages)
    _activate(active, process, Path(plan.root), settings, replayed_stopwatches(plan))


def replayed_stopwatches(plan: "ReplayPlan") -> "Stopwatches":
    """By default the monotonic clocks stay live, so that a program can time itself and libraries' timeouts work."""
    from otel_agent_replay.model.run import LIBRARY_STATE

    run = plan.run
    live: Stopwatches = "live" if plan.earlier_runs else "none"
    if plan.probe:
        return "all" if plan.probe.has_recorded_durations else live
    # Files and checkpoints are compared and often hold a duration.
    writes_files = any(change.action != LIBRARY_STATE for change in run.file_changes)
    stores_values = writes_files or any(step.details and "checkpoint" in step.name for step in run.steps)
    return "own" if (run.entry and run.entry.stopwatches) or (stores_values and run.format >= 2) else live


def _activate(
    active: boundary.Boundary, process: scopes.Scope, root: Path, settings: Settings, stopwatches: "Stopwatches"
) -> None:
    from otel_agent_replay._agent import hooks

    for package in settings.packages:
        callers.mark_as_own(package)
    handover.enter(process)
    boundary.activate(active, process)
    hooks.install(root, settings.tools, settings.entries, stopwatches)
