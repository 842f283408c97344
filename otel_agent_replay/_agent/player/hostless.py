"""Runs a recorded function call or job without the host that made it: imports its module, and calls it."""

import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import threading
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from otel_agent_replay._agent.hooks import earlier_runs, functions, named_functions, tasks
from otel_agent_replay._agent.player.playback import Playback
from otel_agent_replay.model import callers, values
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.model.run import Entry
from otel_agent_replay.project.interpreters import interpreter_arguments


class HostBypass:
    """Makes the run's call once the program turns out to be a host. A method that makes it does not return."""

    def __init__(self, plan: ReplayPlan, playback: Playback) -> None:
        assert plan.run.entry is not None
        self._plan, self._entry, self._playback = plan, plan.run.entry, playback
        self._has_started = False

    def before_program(self) -> None:
        """Replace the program, unless that is the project's own and may prepare for the call."""
        with scopes.muted():
            is_replaced = self._entry.is_hosted and self._is_possible() and not _is_own_program()
        if is_replaced:
            self._has_started = True
            _run(self._plan, self._playback)

    def before_serving(self) -> None:
        if self._entry.kind == "function" and self._entry.is_hosted and self._is_possible():
            self._run_on_new_thread()

    def before_worker(self) -> None:
        if self._is_possible():
            self._run_on_new_thread()
        elif self._entry.kind == "request":  # The server runs on in another thread.
            _wait_forever()

    def before_unhooked_call(self, client: str) -> None:
        if not self._is_possible():
            return
        if not self._entry.is_hosted:
            self._playback.warn(
                f"the program takes its work through {client}, which otr does not hook, so it was bypassed."
            )
        self._run_on_new_thread()

    def _is_possible(self) -> bool:
        """Return whether the call is still to be made, and the recording holds all that is needed to make it."""
        entry = self._entry
        if self._has_started or self._playback.engine.has_entered:
            return False
        is_importable = (entry.kind == "job" or bool(entry.modules)) and not values.has_opaque(entry.input)
        return not entry.whole_process and (is_importable or functions.entry_call(entry) is not None)

    def _run_on_new_thread(self) -> NoReturn:
        """The caller may be inside an event loop."""
        self._has_started = True
        with scopes.muted():
            threading.Thread(target=_run, args=(self._plan, self._playback)).start()
            _wait_forever()


def _is_own_program() -> bool:
    """Return whether this process is about to run the project's own script, rather than an installed host."""
    _, option, target = interpreter_arguments(sys.orig_argv)
    if option == "-m":
        package = target.partition(".")[0]
        spec = importlib.machinery.PathFinder.find_spec(package, [os.getcwd()]) or importlib.util.find_spec(package)
        target = (spec and spec.origin) or package
    elif os.path.realpath(os.path.dirname(target)) == os.path.realpath(os.path.dirname(sys.executable)):
        return option == "-c"
    return option == "-c" or callers.classify("__main__", os.path.abspath(target)) is callers.Code.OWN


def _run(plan: ReplayPlan, playback: Playback) -> NoReturn:
    """Make the run's call. The replay ends the process when the run has ended."""
    entry = plan.run.entry
    assert entry is not None
    if not plan.may_import and not functions.entry_call(entry):
        playback.stop(events.Incomplete(None, f"{entry.name} must be imported. The run was received: add --yes."))
    try:
        with scopes.using(scopes.process_scope()):
            _serve_all(plan, entry)
    except BaseException:
        if not playback.engine.has_entered:
            traceback.print_exc()
    if not playback.engine.has_entered:
        playback.stop(events.Diverged(None, f"today's code cannot make the recorded call of {entry.name}"))
    _wait_forever()


def _serve_all(plan: ReplayPlan, entry: Entry) -> None:
    """Import all that the run and the earlier runs of its process need, and make their calls."""
    earlier = [run.entry for run in plan.earlier_runs if run.entry]
    for each in (*earlier, entry):
        if each.kind == "job" or not functions.entry_call(each):
            _import_modules(each.modules, Path(plan.root))
    if entry.kind == "job":
        with scopes.muted():
            queue = importlib.import_module(f"otel_agent_replay._agent.hooks.jobs.{entry.input['system']}")
        tasks.mark_as_worker()
        getattr(queue, "prepare", bool)()
        remaining = iter(earlier)
        earlier_runs.serve("job", lambda: _serve_job(queue, next(remaining)))
        _serve_job(queue, entry)
    elif call := functions.entry_call(entry):
        _finish(call())  # Its hook serves the earlier runs.
    else:
        raise LookupError(f"{', '.join(entry.modules)} has no entry function {entry.name} with these parameters")


def _serve_job(queue: ModuleType, entry: Entry) -> None:
    message = values.decode(entry.input)
    del message["system"]
    _finish(queue.serve(entry.name, message))


def _finish(result: Any) -> None:
    """Run a call's generator or coroutine to its end. An event loop then runs on for the tasks that are left."""
    if inspect.isgenerator(result):
        for _ in result:
            pass
    elif inspect.iscoroutine(result) or inspect.isasyncgen(result):
        import asyncio

        # Not `asyncio.run`, which cancels the tasks that are left.
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        try:
            loop.run_until_complete(_consume(result))
        finally:
            while running := asyncio.all_tasks(loop):
                loop.run_until_complete(asyncio.wait(running))


async def _consume(result: Any) -> None:
    if inspect.iscoroutine(result):
        await result
    else:
        async for _ in result:
            pass


def _import_modules(modules: dict[str, str], root: Path) -> None:
    with scopes.muted():
        files = {name: root / file for name, file in modules.items() if file}
        directories = [os.getcwd(), *(str(_import_root(name, file)) for name, file in files.items())]
    sys.path[:0] = [directory for directory in dict.fromkeys(directories) if directory not in sys.path]
    _set_up_django()
    for name in modules:
        if name != "__main__":
            importlib.import_module(name)
            _set_up_django()
        elif name in files and not hasattr(sys.modules[name], "__file__"):  # A script that the host executes.
            namespace = vars(sys.modules[name])
            namespace["__file__"] = str(files[name])
            named_functions.watch_main(namespace, str(files[name]))
            with scopes.muted():
                code = compile(files[name].read_bytes(), files[name], "exec", dont_inherit=True)
            exec(code, namespace)


def _import_root(module: str, file: Path) -> Path:
    """Return the directory that must be on `sys.path` for the file to have this module name."""
    return file.parents[min(module.count(".") + (file.name == "__init__.py"), len(file.parents) - 1)]


def _set_up_django() -> None:
    """Django's models cannot be imported until its host has loaded the settings."""
    with scopes.muted():
        if not importlib.util.find_spec("django"):  # A fork would record the variable as one that the agent reads.
            return
    if os.environ.get("DJANGO_SETTINGS_MODULE") and not importlib.import_module("django.apps").apps.ready:
        importlib.import_module("django").setup()


def _wait_forever() -> NoReturn:
    while True:
        threading.Event().wait()
