"""Starts the proxy in the bridge of a recording at its first connection. Behind a wrapper, there seldom is one."""

import asyncio
import json
import os
import shutil
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from otel_agent_replay.bridge.proxy.settings import Settings
from otel_agent_replay.spool.writer import SpoolWriter

if TYPE_CHECKING:
    from otel_agent_replay.bridge.proxy.recording import ProxyRecording


class ProxyService:
    def __init__(self, spool: SpoolWriter, runner: socket.socket, is_connected: Callable[[int], bool]) -> None:
        """`is_connected` says whether the process with a pid has a session with the bridge."""
        self._is_connected = is_connected
        self._spool, self._runner = spool, runner.makefile("rwb")
        self._settings: Settings = self._ask(b"settings")
        self._listeners = [socket.socket(fileno=descriptor) for descriptor in self._settings["listeners"]]
        self._recording: ProxyRecording | None = None
        self._has_ended = False
        for listener in self._listeners:
            asyncio.get_running_loop().add_reader(listener, self._start)

    def _ask(self, question: bytes) -> Any:
        self._runner.write(question + b"\n")
        self._runner.flush()
        return json.loads(self._runner.readline())

    def _is_hooked(self, pid: int) -> bool:
        return self._is_connected(pid) or (self._spool.directory / f"{pid}.alive").exists()

    def _start(self) -> None:
        try:
            from otel_agent_replay.bridge.proxy.recording import ProxyRecording

            self._recording = ProxyRecording(self._spool, self._settings, self._listeners, self._is_hooked)
        except Exception as error:  # The agent would wait for ever. The runner notices that we are gone.
            raise SystemExit(f"otr: the proxy cannot start: {error!r}") from None
        if self._has_ended:
            self._recording.stop()

    async def finish(self) -> None:
        """Called when the command has ended."""
        self._has_ended = True
        if self._recording:
            await self._recording.finish(lambda: self._ask(b"ending"))

    async def linger(self) -> None:
        """Pass on the traffic of the processes that have outlived the command, since their variables lead here."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Whoever started `otr` may be waiting for its end.
        await asyncio.to_thread(os.read, self._settings["lifeline"], 1)
        shutil.rmtree(os.path.dirname(self._settings["bundle"]), ignore_errors=True)
