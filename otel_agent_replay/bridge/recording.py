"""The bridge of a recording. It runs beside the agent, which never waits for a reply from it."""

import asyncio
import os
import socket
import sys
from pathlib import Path

from otel_agent_replay._agent.recorder import faults
from otel_agent_replay._agent.recorder.recorder import Recorder
from otel_agent_replay.bridge import frames, handlers, request_roles  # noqa: F401
from otel_agent_replay.bridge.agent import Agent, Runtime
from otel_agent_replay.bridge.processes import Processes, is_running
from otel_agent_replay.bridge.proxy.service import ProxyService
from otel_agent_replay.bridge.session import Session
from otel_agent_replay.redact import secrets
from otel_agent_replay.spool.writer import SpoolWriter

_POLL_SECONDS = 0.005


class _Recording:
    def __init__(self, spool: SpoolWriter) -> None:
        self._spool = spool
        self._agent: Agent | None = None
        self._processes = Processes()
        self.sessions = self._processes.sessions

    def _join(self, runtime: Runtime) -> Agent:
        if self._agent is None:
            recorder = Recorder(self._spool, is_child=False, on_exit=None, runtime=(runtime.name, runtime.packages))
            self._processes.writer, recorder.writer.clock = recorder.writer, self._processes.clock
            self._agent = Agent(recorder, recorder.process, recorder.root, runtime)
        return self._agent

    def _report_fault(self, error: Exception) -> None:
        faults.report(error)
        self._spool.mark_gap()
        self._processes.mark_incomplete("the recorder failed")

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.sessions.append(session := Session(self._join, self._report_fault, self._processes.before_message))
        try:
            await session.serve(request_roles.assign(frames.read(reader)), writer)
        finally:
            self.sessions.remove(session)

    def is_connected(self, pid: int) -> bool:
        return any(session.pid == pid for session in self.sessions)

    def end(self) -> None:
        if self._agent:
            self._agent.end(None)


async def serve(spool: Path, listener: socket.socket, for_proxy: socket.socket | None = None) -> None:
    """Record until the command has ended, which closes our stdin. A word on stdout says that it is all on disk."""
    secrets.learn_environment(os.environ)
    recording = _Recording(writer := SpoolWriter(spool))
    proxy = for_proxy and ProxyService(writer, for_proxy, recording.is_connected)
    server = await asyncio.start_unix_server(recording.serve, sock=listener)
    await asyncio.to_thread(sys.stdin.buffer.read)
    await asyncio.sleep(_POLL_SECONDS)  # A quick command may have ended before its connection was accepted.
    while any(not is_running(session.pid) for session in recording.sessions):
        await asyncio.sleep(_POLL_SECONDS)
    server.close()
    recording.end()
    if proxy:
        await proxy.finish()
    os.write(1, b"finished")
    os.close(1)
    if recording.sessions:  # They have outlived the command.
        while recording.sessions:
            await asyncio.sleep(20 * _POLL_SECONDS)
        recording.end()
    if proxy:
        await proxy.linger()
