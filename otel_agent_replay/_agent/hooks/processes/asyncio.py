"""The subprocesses of asyncio, uvloop and anyio, all of which an event loop starts."""

import asyncio
import subprocess
from signal import SIGKILL, SIGTERM
from types import ModuleType
from typing import Any

from otel_agent_replay._agent.hooks.patching import patch
from otel_agent_replay._agent.hooks.processes import naming
from otel_agent_replay._agent.hooks.processes.command import STREAMS, Command, Fields, as_bytes, as_text
from otel_agent_replay._agent.hooks.processes.launch import INHERITED, PIPED_OR_DISCARDED, Launch
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call


def install_uvloop(uvloop: ModuleType) -> None:
    patch(uvloop.Loop, "subprocess_exec", "subprocess_shell")(_start)


def install(_: ModuleType) -> None:
    patch(asyncio.BaseEventLoop, "subprocess_exec", "subprocess_shell")(_start)

    @patch(asyncio.subprocess.Process, "communicate")
    async def communicate(original: Any, self: Any, input: Any = None) -> Any:
        if not isinstance(transport := self._transport, _Transport) or scopes.current() is None:
            return await original(self, input)

        async def perform() -> Fields:
            outputs = zip(STREAMS[1:], await original(self, input), strict=True)
            return {name: as_text(data) for name, data in outputs if data is not None} | transport.exit_fields()

        sent = {"stdin": as_text(input)} if input else {}
        fields = await transport.command.use_async("communicate", perform, **sent)
        transport.apply_exit(fields)
        return as_bytes(fields.get("stdout")), as_bytes(fields.get("stderr"))


def _descriptor(stream: Any) -> int:
    if stream is None:
        return INHERITED
    number: int = stream if isinstance(stream, int) else stream.fileno()
    return PIPED_OR_DISCARDED if number < 0 else number


async def _start(original: Any, loop: Any, protocol_factory: Any, *words: Any, **options: Any) -> Any:
    if scopes.current() is None:
        return await original(loop, protocol_factory, *words, **options)
    protocol = protocol_factory()
    has_streams = isinstance(protocol, asyncio.subprocess.SubprocessStreamProtocol)
    streams = [options.get(name, subprocess.PIPE) for name in STREAMS]
    stdin, stdout, stderr = map(_descriptor, streams)

    def describe() -> Call:
        shell = original.__name__ == "subprocess_shell"
        cwd, executable = options.get("cwd"), options.get("executable")
        call = naming.describe_launch(words, options.get("env"), shell=shell, cwd=cwd, executable=executable)
        call.missing = "" if has_streams else "it is served by a protocol class of the agent's own"
        return call

    if (launch := Launch.begin(describe, options.get("env"), stdin, stdout, stderr)) is None:
        return await original(loop, lambda: protocol, *words, **options)
    transports = []

    async def perform(environment: Any) -> int:
        overrides = {"stdout": launch.stdout} if launch.stdout != stdout else {}
        overrides |= {"stderr": launch.stderr} if launch.stderr != stderr else {}
        live, _ = await original(loop, lambda: protocol, *words, **options | overrides | {"env": environment})
        transports.append(live)
        return int(live.get_pid())

    command = await launch.start_async(perform)
    if not has_streams:
        return transports[0], protocol
    if not transports:
        transports.append(_ReplayTransport([number for number, end in enumerate(streams) if end == subprocess.PIPE]))
        protocol.connection_made(transports[0])
    transport = _Transport(transports[0], launch, command)
    for name, cls in zip(STREAMS, (_Writer, _Reader, _Reader), strict=True):
        if (stream := getattr(protocol, name)) is not None:
            stream.__class__, stream._command, stream._name = cls, command, name
    if isinstance(exited := getattr(protocol, "exited", None), asyncio.Event):  # anyio waits for this instead.
        protocol.exited = _ExitEvent(exited, transport)
    return transport, protocol


class _ReplayTransport:
    """Replaces the transport of a child that a replay never starts, and those of its pipes."""

    def __init__(self, piped: list[int]) -> None:
        self._piped, self._is_closed = piped, False

    def get_pipe_transport(self, number: int) -> "_ReplayTransport | None":
        return _ReplayTransport([]) if number in self._piped else None

    def close(self) -> None:
        self._is_closed = True

    def is_closing(self) -> bool:
        return self._is_closed

    def __getattr__(self, name: str) -> Any:
        return lambda *_: None


class _Transport:
    """Wraps a subprocess transport, and records or replays the child's exit."""

    def __init__(self, real: Any, launch: Launch, command: Command) -> None:
        self._real, self._launch, self.command = real, launch, command
        self._status: int | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exit_fields(self) -> Fields:
        return self._launch.exit_fields(self._real.get_returncode())

    def apply_exit(self, fields: Fields) -> None:
        self._status = self._launch.apply_exit(fields)

    def get_pid(self) -> int:
        return self.command.pid

    def get_returncode(self) -> Any:
        if scopes.current() is None:
            return self._real.get_returncode()
        if not self._launch.has_ended():
            if not self.command.observe("finished", lambda: self._real.get_returncode() is not None, True):
                return None
            self.apply_exit(self.command.use("wait", self.exit_fields))
        return self._status

    async def wait_using(self, wait: Any) -> Any:
        if scopes.current() is None:
            return await wait()

        async def perform() -> Fields:
            await wait()
            return self.exit_fields()

        if not self._launch.has_ended():
            self.apply_exit(await self.command.use_async("wait", perform))
        return self._status

    async def _wait(self) -> Any:
        return await self.wait_using(self._real._wait)

    def send_signal(self, signal: int) -> None:
        """Record the outcome, since signalling a child that has ended fails."""
        self.command.note_signal(signal)
        self.command.observe("kill", lambda: self._real.send_signal(signal), None)

    def terminate(self) -> None:
        self.command.note_signal(SIGTERM)
        self.command.observe("kill", self._real.terminate, None)

    def kill(self) -> None:
        self.command.note_signal(SIGKILL)
        self.command.observe("kill", self._real.kill, None)

    def close(self) -> None:
        with scopes.muted():
            self._real.close()


class _ExitEvent:
    def __init__(self, event: asyncio.Event, transport: _Transport) -> None:
        self.set, self.is_set, self._event, self._transport = event.set, event.is_set, event, transport

    async def wait(self) -> None:
        await self._transport.wait_using(self._event.wait)


def _read_method(method: Any) -> Any:
    async def read(self: Any, *args: Any, **kwargs: Any) -> Any:
        if scopes.current() is None:
            return await method(self, *args, **kwargs)

        async def perform() -> Fields:
            return {"data": as_text(await method(self, *args, **kwargs))}

        return as_bytes((await self._command.use_async(f"read {self._name}", perform))["data"])

    return read


class _Reader(asyncio.StreamReader):
    _command: Command

    read = _read_method(asyncio.StreamReader.read)
    readline = _read_method(asyncio.StreamReader.readline)
    readuntil = _read_method(asyncio.StreamReader.readuntil)
    readexactly = _read_method(asyncio.StreamReader.readexactly)

    def at_eof(self) -> bool:
        return self._command.observe("ready", super().at_eof, True)


class _Writer(asyncio.StreamWriter):
    _command: Command

    def write(self, data: Any) -> None:
        def perform() -> Fields:
            asyncio.StreamWriter.write(self, data)
            return {}

        self._command.use("write", perform, stdin=as_text(memoryview(data)))

    def writelines(self, data: Any) -> None:
        self.write(b"".join(data))

    async def drain(self) -> None:
        await self._await("drain", super().drain)

    async def wait_closed(self) -> None:
        await self._await("close", super().wait_closed)

    async def _await(self, action: str, wait: Any) -> None:
        async def perform() -> Fields:
            await wait()
            return {}

        await self._command.use_async(action, perform)
