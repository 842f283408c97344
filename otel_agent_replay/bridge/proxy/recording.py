"""The proxy's part in the bridge of a recording: it serves the runner's sockets, and then records how the run ended."""

import os
import shutil
import socket
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from otel_agent_replay._agent.boundary import Read
from otel_agent_replay._agent.recorder.recorder import Recorder
from otel_agent_replay.bridge.agent import Agent, Runtime
from otel_agent_replay.bridge.proxy import clock, files, known_secrets, program, streams
from otel_agent_replay.bridge.proxy.addresses import Address
from otel_agent_replay.bridge.proxy.certificates import Authority
from otel_agent_replay.bridge.proxy.forwarding import Forwarder
from otel_agent_replay.bridge.proxy.peers import Peers
from otel_agent_replay.bridge.proxy.recorder import ProxyRecorder
from otel_agent_replay.bridge.proxy.settings import SURROUNDINGS, Ending, Settings
from otel_agent_replay.bridge.proxy.snapshots import Snapshot
from otel_agent_replay.model.run import PROXY
from otel_agent_replay.spool.writer import SpoolWriter


class ProxyRecording:
    def __init__(
        self, spool: SpoolWriter, settings: Settings, listeners: list[socket.socket], is_hooked: Callable[[int], bool]
    ) -> None:
        self._settings, self._root = settings, Path(spool.about["root"])
        known_secrets.learn_from_files(settings["command"], Path.cwd(), self._root)
        self._recorder = ProxyRecorder(spool, settings["runner"], self._describe)
        peers = Peers(settings["runner"], settings["bundle"])
        self._server = Forwarder(Authority(settings["secret"]), peers, self._recorder, settings, is_hooked)
        self._server.listen(listeners[0])
        self._server.listen(listeners[1], is_direct=True)
        for listener, server in zip(listeners[2:], map(Address.parse, settings["servers"]), strict=True):
            self._server.stand_ins[server.stand_in(listener.getsockname()[1])] = server
            self._server.listen(listener, server, is_direct=True)

    @cached_property
    def _sources(self) -> list[str]:
        return program.source_files(self._settings["command"], self._root)

    def _describe(self) -> Runtime:
        digest = program.binary_digest(self._settings["command"], self._root, has_sources=bool(self._sources))
        return Runtime(PROXY, self._settings["runner"], digest)

    async def finish(self, ask_for_ending: Callable[[], Ending]) -> None:
        """Record the rest, once the command has ended."""
        await self._server.settle()
        self._recorder.conclude()
        if self._recorder.has_begun:
            self._recorder.do(partial(self._record_ending, ask_for_ending()))
            self._recorder.do(lambda _, recorder: recorder.before_exit(None))
        self.stop()

    def stop(self) -> None:
        """From now on, only pass traffic on."""
        self._recorder.is_off = True

    def _record_ending(self, ending: Ending, agent: Agent, recorder: Recorder) -> None:
        scope, command = agent.process.scope, self._settings["command"]
        changed = files.record(agent, start := Snapshot(**ending["snapshot"]))
        sources = [name for name in self._sources if name not in changed]
        recorder.inherit_sources({name: [] for name in sources}, [])
        programs = [str(self._root / name) for name in sources] or [shutil.which(command[0]) or ""]
        stand_ins = {str(server): str(stand_in) for stand_in, server in self._server.stand_ins.items()}
        for name in sorted(program.variables_read(os.environ, programs) | {*self._settings["redirected"]}):
            recorder.read_env(name, scope, os.environ[name])
        surroundings: dict[str, Any] = {
            "stand_ins": stand_ins,
            "terminal": ending["terminal"],
            "stdin": ending["stdin"],
            "period": list(clock.local_period(start.time_ns / 1e9, time.time())),
        }
        for name in surroundings:
            recorder.read(Read(SURROUNDINGS, name, incidental=True), scope, partial(surroundings.get, name))
        output = ending["stdout"].encode("latin-1")
        if len(output) > streams.MAX_BYTES:
            recorder.writer.mark_incomplete(scope.run.id, f"it printed over {streams.MAX_BYTES // 2**20} MiB")
        elif output:
            recorder.print(output, scope, len)
