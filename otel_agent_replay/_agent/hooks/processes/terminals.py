"""ptyprocess, and with it `pexpect.spawn`: a command on a terminal of its own, most often a long-lived shell."""

import io
import os
import shutil
import sys
import weakref
from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.processes import naming, pipes
from otel_agent_replay._agent.hooks.processes.command import Command
from otel_agent_replay._agent.hooks.processes.launch import PIPED_OR_DISCARDED, Launch
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call

_by_pid: "weakref.WeakValueDictionary[int, Command]" = weakref.WeakValueDictionary()


def install(ptyprocess: ModuleType) -> None:
    import subprocess  # noqa: F401  Its hook covers reads of a command's descriptors, and waits for them.

    cls = ptyprocess.PtyProcess
    original_spawn = vars(cls)["spawn"].__func__

    def spawn(cls: Any, argv: Any, cwd: Any = None, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        if (launch := Launch.begin(lambda: _describe(argv, cwd), env, *[PIPED_OR_DISCARDED] * 3)) is None:
            return original_spawn(cls, argv, cwd, env, *args, **kwargs)
        started = []

        def perform(environment: Any) -> int:
            started.append(process := original_spawn(cls, argv, cwd, environment, *args, **kwargs))
            process.env = env
            return int(process.pid)

        command = launch.start(perform)
        with scopes.muted():
            process = started[0] if started else _without_child(cls, command.pid)
            process.argv, process.launch_dir, process._otr_command = list(argv), cwd, command
            process.fd = os.dup(process.fd)
            process.fileobj.close()
            master = pipes.Terminal(process.fd, "pty", command)
            process.fileobj = io.BufferedRWPair(master, master)
        _by_pid[command.pid] = command
        return process

    cls.spawn = classmethod(spawn)

    @patch(cls, "getecho", "getwinsize")
    def describe_terminal(original: Any, self: Any) -> Any:
        if (command := getattr(self, "_otr_command", None)) is None:
            return original(self)
        return command.observe(original.__name__, lambda: original(self), original(self))

    @patch(cls, "__del__")
    def finalize(original: Any, self: Any) -> None:
        """When an object is collected is a matter of timing, so none of this is recorded."""
        command = getattr(self, "_otr_command", None)
        if command is None or command.has_child:
            with scopes.muted():
                original(self)

    @patch(os, "waitpid")
    def wait(original: Any, pid: int, options: int, /) -> Any:
        if (command := _by_pid.get(pid)) is None or scopes.current() is None:
            return original(pid, options)
        # With no recording of this wait, a skipped tool has seen the end.
        ended_pid, status = command.observe("finished", lambda: original(pid, options), (pid, 0))
        if ended_pid:
            del _by_pid[pid]
            command.note_exit(status)
        return ended_pid, status


def _describe(argv: Any, cwd: Any) -> Call:
    """pexpect has looked the program up, and its directory differs between machines."""
    program, *arguments = map(os.fsdecode, argv)
    name = os.path.basename(program)
    is_on_path = shutil.which(name) == program != sys.executable
    return naming.describe_command([name if is_on_path else program, *arguments], shell=False, cwd=cwd)


def _without_child(cls: Any, pid: int) -> Any:
    """Return a process on a real terminal, whose settings can be changed. It is always readable, for event loops."""
    master, other_end = os.openpty()
    os.write(other_end, b".")
    os.close(other_end)
    return cls(pid, master)
