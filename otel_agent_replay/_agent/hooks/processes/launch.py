"""The start of a command, by whichever API: its step, its environment, and its streams other than pipes."""

import fcntl
import hashlib
import os
import select
import stat
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from otel_agent_replay._agent import boundary, handover
from otel_agent_replay._agent.boundary import ActiveCall
from otel_agent_replay._agent.hooks.calls import begin
from otel_agent_replay._agent.hooks.processes import naming, pipes
from otel_agent_replay._agent.hooks.processes.command import Command, Fields, as_bytes, as_text, scope_key
from otel_agent_replay._agent.hooks.processes.naming import IMPORTING, MACHINE_PROBES, RELOADERS, starting_module
from otel_agent_replay._agent.hooks.reads import environment as own_environment
from otel_agent_replay.model import blob, callers
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.buffer import BLOCK_BYTES, Buffer
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.scope import Scope

# A stream is a descriptor that the agent passed, or one of these.
INHERITED, PIPED_OR_DISCARDED = -1, -2
_MAX_INPUT_TEXT_BYTES = 2**16

# A daemon may outlive the agent and would get SIGPIPE. This shell takes over the pipe when its stdin closes.
_FALLBACK_READER = "read _; exec cat <&2 2>/dev/null"


class Launch:
    """The start of a command. While `start` runs, `stdout` and `stderr` are the descriptors to give the child."""

    def __init__(
        self, call: Call, active_call: ActiveCall, environment: Any, stdin: int, stdout: int, stderr: int
    ) -> None:
        self._masters = {master for end in (stdin, stdout, stderr) if (master := pipes.master_of(end)) is not None}
        self.stdout, self.stderr = stdout, stderr
        self._call, self._active_call, self._environment = call, active_call, environment
        self._stdin = stdin
        self._has_child = False
        self._seen_exit: set[object] = set()
        self._echo: Echo | None = None
        streams = {"stdout": stdout} | ({} if stderr == stdout else {"stderr": stderr})
        self._files = {
            name: _OutputFile(descriptor) for name, descriptor in streams.items() if _can_be_read_back(descriptor)
        }

    @classmethod
    def begin(
        cls, describe: Callable[[], Call], environment: Any, stdin: int, stdout: int, stderr: int
    ) -> "Launch | None":
        """Begin the command's step, or return None if the command is not recorded."""
        if scopes.current() is None:
            return None
        if starting_module() in (*MACHINE_PROBES, *RELOADERS) or callers.is_called_from(IMPORTING):
            return None
        calls = []

        def described() -> Call:
            calls.append(call := describe())
            call.details = naming.own_variables(environment) | naming.withheld_variables(environment)
            call.is_captured = stdout not in (INHERITED, 1)
            if stdin >= 0 and stat.S_ISREG(os.fstat(stdin).st_mode):
                call.input["stdin_file"] = _input_content(stdin)
            if any(map(_is_unrecorded_channel, (stdin, stdout, stderr))):
                call.missing = "its streams are a pipe, a socket or a terminal that the agent made itself"
            return call

        active_call = begin(described)
        return cls(calls[0], active_call, environment, stdin, stdout, stderr) if active_call else None

    def start(self, perform: Callable[[Any], int]) -> Command:
        """Start the command. `perform` takes the child's environment, and returns its pid."""

        def started() -> Fields:
            try:
                return self._describe(perform(self._prepare()))
            finally:
                self._close_echo_end()

        return self._command(self._active_call.answer(started))

    async def start_async(self, perform: Callable[[Any], Awaitable[int]]) -> Command:
        async def started() -> Fields:
            try:
                return self._describe(await perform(self._prepare()))
            finally:
                self._close_echo_end()

        return self._command(await self._active_call.answer_async(started))

    def _prepare(self) -> Any:
        self._has_child = True
        if self.stdout in (INHERITED, 1) and not os.isatty(1) and self._active_call.rerun_command is None:
            with suppress(OSError, RuntimeError):  # Out of descriptors or threads: the child matters more.
                # Streams that lead to one place must keep their order.
                is_joined = self.stderr == 1 or (self.stderr in (INHERITED, 2) and os.path.sameopenfile(1, 2))
                self._echo = Echo(self._active_call.scope.for_step(self._active_call.id))
                self.stdout = self._echo.write_end
                self.stderr = self.stdout if is_joined else self.stderr
        # In a replay, the guard lets a command start if it has a handover.
        if handover.replay_directory() and self._active_call.rerun_command is None:
            return self._environment
        return self._hand_over()

    def _hand_over(self) -> dict[str, str]:
        """Return the environment in which the calls of a Python that the command runs become children of its step."""
        active_call, inherited = self._active_call, dict(os.environ)
        is_wrapped = bool(self._call.obstacle) or handover.received.is_wrapped
        if is_wrapped and handover.received.is_command and not active_call.scope.run.is_agent_run:
            # This process is only one more wrapper, and its own steps may never be written.
            parent = scopes.process_scope().for_step(handover.received.step)
        else:
            boundary.active().before_handoff(active_call.scope)
            parent = active_call.scope.for_step(active_call.id)
        scope = parent.spawn("python", in_child=True)
        scope.step_index = active_call.rerun_command or 0
        passed = inherited if self._environment is None else self._environment
        passed = {os.fsdecode(name): os.fsdecode(value) for name, value in passed.items()}
        changed = {name for name, _ in passed.items() ^ inherited.items()} | own_environment.set_by_agent
        is_piped = self._stdin not in (INHERITED, 0) or handover.received.is_stdin_from_parent
        base = handover.Handover(
            is_command=True,
            is_stdin_from_parent=is_piped or is_wrapped,
            variables_from_parent=tuple(changed),
            is_stdout_captured=self.stdout not in (INHERITED, 1) or handover.received.is_stdout_captured,
            is_wrapped=is_wrapped,
            started_ns=handover.received.started_ns,
        )
        return handover.environment(passed, scope, base)

    def _close_echo_end(self) -> None:
        if self._echo:
            os.close(self._echo.write_end)

    def _describe(self, pid: int) -> Fields:
        passed = naming.variables(self._environment)
        variables = {name: passed[name] for name in naming.set_by_agent(self._environment)}
        return {"pid": pid} | ({"environment": variables} if variables else {})

    def _command(self, answer: Fields) -> Command:
        if recorded := answer.get("environment"):
            with scopes.muted():
                passed = naming.variables(self._environment)
            self._active_call.verify("environment", recorded, {name: passed.get(name) for name in recorded})
        command = Command(self._call, self._active_call, answer["pid"], has_child=self._has_child)
        for master in self._masters:
            pipes.attach_terminal(master, command)
        return command

    def exit_fields(self, status: int) -> Fields:
        """Return what to record of a command that has just ended: its status, and its output to files."""
        if self._echo:
            self._echo.drain()
        written = {f"{name}_file": file.written() for name, file in self._files.items()}
        return {"status": status, **written}

    def apply_exit(self, fields: Fields) -> int:
        """Put the child's recorded output in the agent's files, and return its exit status."""
        files, self._files = self._files, {}
        for name, file in files.items():
            file.restore(fields.get(f"{name}_file", b""))
        self._seen_exit.add(scope_key(scopes.current()))
        return int(fields["status"])

    def has_ended(self) -> bool:
        """Return whether the current task has seen the exit. Another task may be skipped or run later in a replay."""
        return scope_key(scopes.current()) in self._seen_exit


class _OutputFile:
    """An open file that receives a child's output. The agent may read it by its descriptor, which no hook sees."""

    def __init__(self, descriptor: int) -> None:
        self._file = os.fdopen(os.dup(descriptor), "rb", buffering=0)
        appends = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND
        self._start = os.fstat(descriptor).st_size if appends else self._file.tell()
        self._is_written = False

    def written(self) -> Any:
        """Return what the child wrote, reading no further than just past the size limit."""
        self._is_written = True
        descriptor, content, is_text = self._file.fileno(), Buffer(), True
        end = min(os.fstat(descriptor).st_size, self._start + blob.OUTPUT_LIMIT + 1)
        for offset in range(self._start, end, BLOCK_BYTES):
            content.append(block := os.pread(descriptor, min(BLOCK_BYTES, end - offset), offset))
            is_text &= b"\0" not in block
        return blob.field(content, is_text=is_text)

    def restore(self, content: str | bytes) -> None:
        if not self._is_written:
            os.write(self._file.fileno(), as_bytes(content))

    def __del__(self) -> None:
        self._file.close()


def _can_be_read_back(descriptor: int) -> bool:
    """Return whether this is a file open for reading too. A write-only file is recorded when it is opened again."""
    try:
        is_file = descriptor > 2 and stat.S_ISREG(os.fstat(descriptor).st_mode)
        return is_file and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR
    except OSError:
        return False


def _is_unrecorded_channel(descriptor: int) -> bool:
    if descriptor <= 2 or descriptor in pipes.by_descriptor or pipes.master_of(descriptor) is not None:
        return False
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)


def _input_content(descriptor: int) -> Any:
    """Return the unread part of a file, or its digest if it is long, without moving the file's offset."""
    start, size = os.lseek(descriptor, 0, os.SEEK_CUR), os.fstat(descriptor).st_size
    if size - start <= _MAX_INPUT_TEXT_BYTES:
        return as_text(os.pread(descriptor, _MAX_INPUT_TEXT_BYTES, start))
    digest = hashlib.sha256()
    for offset in range(start, size, 2**20):
        digest.update(os.pread(descriptor, 2**20, offset))
    return f"sha256 {digest.hexdigest()}"


class Echo:
    """A pipe that records a child's output to the agent's stdout as printed by its step, so that a replay repeats it.

    It is created and drained inside the step, where the hooks are muted.
    """

    def __init__(self, scope: Scope) -> None:
        import subprocess  # Its hook imports this module.

        self._scope, self._lock = scope, threading.Lock()
        self._read_end, self.write_end = os.pipe()
        self._fallback_reader = subprocess.Popen(
            ["/bin/sh", "-c", _FALLBACK_READER],
            stdin=subprocess.PIPE,
            stderr=self._read_end,
            env={"PATH": os.environ.get("PATH", os.defpath)},
            start_new_session=True,
        )
        threading.Thread(target=self._follow, name="otr-echo", daemon=True).start()

    def _follow(self) -> None:
        with scopes.muted():
            while self._read_end >= 0:
                _is_readable(self._read_end, None)
                self.drain(close=True)
            self._fallback_reader.communicate()

    def drain(self, *, close: bool = False) -> None:
        """Forward what the pipe holds. It reads only once, so a daemon that keeps writing cannot block the agent."""
        with self._lock:
            if self._read_end < 0 or not _is_readable(self._read_end, 0):
                return
            if data := os.read(self._read_end, 2**20):
                boundary.active().print(data, self._scope, _write)
            elif close:
                os.close(self._read_end)
                self._read_end = -1


def _is_readable(descriptor: int, milliseconds: int | None) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(milliseconds))


def _write(data: bytes) -> None:
    """Write to stdout after what the agent has printed so far, which is the order at a terminal and in a replay."""
    with suppress(OSError, ValueError):
        if sys.__stdout__ and threading.main_thread().is_alive():
            sys.__stdout__.flush()
    with suppress(OSError), scopes.muted():
        while data:
            data = data[os.write(1, data) :]
