"""Starts the command, answers its system calls, and cleans up after it."""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`.
import _thread
import errno
import os
import struct
import sys

from otel_agent_replay.model.supervision import REFUSALS
from otel_agent_replay.runner.supervisor import (
    IN_BUBBLEWRAP,
    files,
    landlock,
    libc,
    network,
    overlays,
    processes,
    seccomp,
)

RULES = [*files.RULES, *network.RULES, *processes.RULES]

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
_CAPABILITY_VERSION_3 = 0x20080522
# CHOWN, DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER, FSETID, KILL, SETGID and SETUID. None of them changes the machine.
_KEPT_CAPABILITIES = 0xFF
_AWAITED_SIGNALS = {_signal.SIGCHLD, _signal.SIGTERM}
_CANNOT_START = 126


def main(arguments: list[str]) -> None:
    """Run `ABI DIRECTORY [OVERLAY ...] -- COMMAND ...`, and exit as the command does. SIGTERM ends the command."""
    separator = arguments.index("--")
    abi, replay_directory, *overlay_directories = arguments[:separator]
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _AWAITED_SIGNALS)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    try:
        _prctl(_PR_SET_PDEATHSIG, _signal.SIGTERM)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        if overlay_directories and int(abi) != IN_BUBBLEWRAP:
            overlays.mount(overlay_directories, replay_directory)
    except OSError as error:
        sys.exit(error.strerror)
    supervisor = Supervisor(replay_directory, overlay_directories)
    _thread.start_new_thread(supervisor.start, (int(abi), arguments[separator + 1 :]))
    status = supervisor.wait()
    processes.end_descendants()
    supervisor.files.remove_shared_memory()
    os._exit(status)


class Supervisor:
    def __init__(self, replay_directory: str, overlays: list[str]) -> None:
        self.files = files.FilePolicy(replay_directory, overlays, self._log)
        self._policies = {
            **{name: self.files.decide for name, _, _ in files.RULES},
            **dict.fromkeys(
                (name for name, _, _ in network.RULES), network.NetworkPolicy(self.files, replay_directory).decide
            ),
            **{name: processes.decide for name, _, _ in processes.RULES},
        }
        self._refusals = os.open(f"{replay_directory}/{REFUSALS}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._starting = _thread.allocate_lock()
        self._starting.acquire()

    def start(self, abi: int, command: list[str]) -> None:
        """Confine the calling thread, and fork the command from it. Our other threads stay free to supervise."""
        try:
            _prctl(_PR_SET_NO_NEW_PRIVS, 1)
            _drop_capabilities()
            if abi != IN_BUBBLEWRAP:
                landlock.restrict(abi, self.files.writable())
            self._listener = seccomp.Listener(RULES)
            if (pid := os.fork()) == 0:
                _execute(command)
        except OSError as error:
            print(error.strerror, file=sys.stderr, flush=True)
            os._exit(_CANNOT_START)
        self._command_pid = pid
        self._starting.release()
        # The command's parent-death signal is tied to this thread.
        while True:
            _signal.pause()

    def wait(self) -> int:
        """Supervise until the command ends or SIGTERM comes, and return the status as a shell would."""
        self._starting.acquire()
        _thread.start_new_thread(self._serve, ())
        while _signal.sigwait(_AWAITED_SIGNALS) == _signal.SIGCHLD:
            while True:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    break
                if pid == self._command_pid:
                    status = os.waitstatus_to_exitcode(wait_status)
                    return status if status >= 0 else 128 - status
        return 128 + processes.SIGKILL

    def _serve(self) -> None:
        while True:
            try:
                self._answer(self._listener.receive())
            except OSError:  # The caller was interrupted or killed.
                continue

    def _answer(self, call: seccomp.Syscall) -> None:
        try:
            self._policies[call.name](call)
        except seccomp.Refusal as refusal:
            try:
                if refusal.target:
                    self._log(refusal.kind, refusal.target)
            finally:
                call.fail(refusal.code)
        except Exception:  # Its arguments could not be read, so it is not known to be harmless.
            call.fail(errno.EACCES)

    def _log(self, kind: str, target: str) -> None:
        os.write(self._refusals, os.fsencode(f"{kind} {target}\0"))


def _execute(command: list[str]) -> None:
    os.setsid()
    _prctl(_PR_SET_PDEATHSIG, processes.SIGKILL)
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, _AWAITED_SIGNALS)
    os.execvp(command[0], command)


def _drop_capabilities() -> None:
    """Drop most capabilities, with which root could set the clock, change routes or load a module."""
    header = bytearray(struct.pack("=Ii", _CAPABILITY_VERSION_3, 0))
    sets = bytearray(24)
    libc.call("capget", header, sets)
    effective, permitted = (mask & _KEPT_CAPABILITIES for mask in struct.unpack_from("=II", sets))
    libc.call("capset", header, struct.pack("=II16x", effective, permitted))


def _prctl(option: int, value: int) -> None:
    libc.call("prctl", option, value, 0, 0, 0)
