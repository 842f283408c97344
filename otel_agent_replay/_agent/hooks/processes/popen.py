"""`subprocess`, and with it `os.popen`."""

import inspect
import os
import sys
from contextlib import suppress
from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.processes import naming, pipes, readiness
from otel_agent_replay._agent.hooks.processes.command import STREAMS, Command, Fields, as_bytes, as_str, as_text
from otel_agent_replay._agent.hooks.processes.launch import PIPED_OR_DISCARDED, Launch
from otel_agent_replay.model import scope as scopes

_DESCRIPTORS = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")


def _started(process: Any) -> tuple[Launch, Command] | None:
    return getattr(process, "_otr_started", None) if scopes.current() else None


def _streams(process: Any, arguments: dict[str, Any]) -> list[int]:
    ends = dict(zip(STREAMS, (arguments["p2cread"], arguments["c2pwrite"], arguments["errwrite"]), strict=True))
    piped = [end for name, end in ends.items() if getattr(process, name)]
    return [PIPED_OR_DISCARDED if end in piped else end for end in ends.values()]


def install(subprocess: ModuleType) -> None:
    signature = inspect.signature(subprocess.Popen._execute_child)
    pipes.install()
    readiness.install(sys.modules["selectors"])

    @patch(subprocess.Popen, "_execute_child")
    def execute(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        if scopes.current() is None:
            original(self, *args, **kwargs)
            return
        arguments = signature.bind(self, *args, **kwargs).arguments
        is_one_word = isinstance(arguments["args"], str | bytes | os.PathLike)
        words = [arguments["args"]] if is_one_word else list(arguments["args"])
        arguments["args"] = arguments["args"] if is_one_word else words

        def describe() -> Any:
            options = {name: arguments[name] for name in ("shell", "cwd", "executable")}
            return naming.describe_launch(words, arguments["env"], **options)

        if (launch := Launch.begin(describe, arguments["env"], *_streams(self, arguments))) is None:
            original(**arguments)
            return

        def perform(environment: Any) -> int:
            ends = {"c2pwrite": launch.stdout, "errwrite": launch.stderr}
            redirected = {name: end for name, end in ends.items() if end != PIPED_OR_DISCARDED}
            original(**arguments | {"env": environment} | redirected)
            return int(self.pid)

        command = launch.start(perform)
        if not self._closed_child_pipe_fds:
            self._close_pipe_fds(*(arguments[name] for name in _DESCRIPTORS))
        self.pid, self._otr_started = command.pid, (launch, command)
        for name in STREAMS:
            if file := getattr(self, name):
                setattr(self, name, pipes.replace_file(file, name, command))

    @patch(subprocess.Popen, "communicate")
    def communicate(original: Any, self: Any, input: Any = None, timeout: float | None = None) -> Any:
        if (started := _started(self)) is None or not isinstance(input, str | bytes | bytearray | memoryview | None):
            return original(self, input, timeout)
        launch, command = started
        if self.stdin and not self.stdin.closed:
            with suppress(BrokenPipeError):
                self.stdin.flush()

        def perform() -> Fields:
            try:
                outputs, exit_fields = original(self, input, timeout), launch.exit_fields(self.returncode)
            except subprocess.TimeoutExpired as error:  # It holds the command line, credentials and all.
                outputs, exit_fields = (error.output, error.stderr), {"timed_out": True}
            named = zip(STREAMS[1:], outputs, strict=True)
            return {name: as_text(output) for name, output in named if output is not None} | exit_fields

        fields = command.use("communicate", perform, **({"stdin": as_text(input)} if input else {}))
        outputs = fields.get("stdout"), fields.get("stderr")
        if "status" not in fields:
            raise subprocess.TimeoutExpired(self.args, timeout, *map(as_bytes, outputs))
        self.returncode = launch.apply_exit(fields)
        for file in filter(None, (self.stdin, self.stdout, self.stderr)):
            with scopes.muted(), suppress(OSError):
                file.close()
        return tuple(map(as_str if self.text_mode else as_bytes, outputs))

    @patch(subprocess.Popen, "wait")
    def wait(original: Any, self: Any, timeout: float | None = None) -> Any:
        if (started := _started(self)) is None or started[0].has_ended():
            return original(self, timeout)
        launch, command = started

        def perform() -> Fields:
            try:
                return launch.exit_fields(original(self, timeout))
            except subprocess.TimeoutExpired:
                return {"timed_out": True}

        if "status" not in (fields := command.use("wait", perform)):
            raise subprocess.TimeoutExpired(self.args, timeout)
        self.returncode = launch.apply_exit(fields)
        return self.returncode

    @patch(subprocess.Popen, "poll")
    def poll(original: Any, self: Any) -> Any:
        if (started := _started(self)) is None or started[0].has_ended():
            return original(self)
        if not started[1].observe("finished", lambda: original(self) is not None, True):
            return None
        started[1].was_seen_to_exit = True
        return self.wait()

    @patch(subprocess.Popen, "send_signal")
    def send_signal(original: Any, self: Any, sig: int) -> None:
        """Signal the child muted, since this polls first, perhaps on a timer's thread whose timing is not replayed."""
        if (started := getattr(self, "_otr_started", None)) is None:
            original(self, sig)
            return
        started[1].note_signal(sig)
        if started[1].has_child:
            with scopes.muted():
                original(self, sig)
