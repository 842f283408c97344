"""Warns of a Python that a recorded command starts without the hooks, because a wrapper has replaced `PYTHONPATH`."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from otel_agent_replay._agent import handover, startup
from otel_agent_replay._agent.recorder import faults
from otel_agent_replay.model.text import printable
from otel_agent_replay.project.interpreters import interpreter_arguments, is_interpreter

_SCAN_SECONDS = 0.2
# A scan visits each of the machine's processes, so a machine with many is scanned less often.
_MAX_CPU_SHARE = 0.005


@contextmanager
def watching(pid: int) -> Iterator[None]:
    """Scan a process and its descendants for the length of the block. No hook can see what a wrapper starts."""
    stopped = threading.Event()
    threading.Thread(target=_watch, args=(pid, stopped), name="otr-unhooked", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _watch(pid: int, stopped: threading.Event) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They must interrupt the main thread's wait.
    if stopped.wait(_SCAN_SECONDS):
        return
    import psutil  # A quick command never gets here.

    scan_seconds = 0.0
    while not stopped.wait(scan_seconds):
        started = time.thread_time()
        with suppress(psutil.Error, OSError):
            root = psutil.Process(pid)
            for process in (root, *root.children(recursive=True)):
                with suppress(psutil.Error, OSError):
                    if _is_python(command := process.cmdline()) and _lacks_hooks(process.environ()):
                        _warn(command)
        scan_seconds = max(_SCAN_SECONDS, (time.thread_time() - started) / _MAX_CPU_SHARE)


def _is_python(command: list[str]) -> bool:
    """Our own delivery process does not count."""
    is_ours = any(word.startswith("otel_agent_replay.") for word in command)
    return bool(command) and is_interpreter(command[0]) and not is_ours


def _lacks_hooks(environment: dict[str, str]) -> bool:
    """Only one that was meant to join counts. An MCP server, for one, gets none of our variables."""
    python_path = environment.get("PYTHONPATH", "").split(os.pathsep)
    return startup.SPOOL_VARIABLE in environment and handover.SITE_DIRECTORY not in python_path


def _warn(command: list[str]) -> None:
    _, option, target = interpreter_arguments(command)
    shown = " ".join(filter(None, ["python", option, "..." if option == "-c" else target]))  # Code may hold a secret.
    faults.warn(
        f"the calls of `{printable(shown)}` are not recorded by the hooks, because what started it has replaced "
        "PYTHONPATH. Extend the variable instead, as in PYTHONPATH=src:$PYTHONPATH."
    )
