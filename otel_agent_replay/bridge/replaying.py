"""The bridge of a replay. It runs in the sandbox, as the agent's parent."""

import asyncio
import os
import time
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from otel_agent_replay._agent import replay_files, startup
from otel_agent_replay._agent.boundary import Boundary
from otel_agent_replay._agent.guard import Guard
from otel_agent_replay._agent.hooks.reads import machine
from otel_agent_replay._agent.player import earlier_runs
from otel_agent_replay._agent.player.schedule import IdleTimer
from otel_agent_replay._agent.replay_files import Journal
from otel_agent_replay.bridge import frames, handlers, variables
from otel_agent_replay.bridge.agent import Agent, Runtime
from otel_agent_replay.bridge.inspector import BridgeInspector
from otel_agent_replay.bridge.players import BridgePlayer, EarlierRunPlayer
from otel_agent_replay.bridge.proxy import streams, working_copy
from otel_agent_replay.bridge.session import Session
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.model.run import PROXY
from otel_agent_replay.project.settings import parse_function_name
from otel_agent_replay.redact import placeholders

_SOCKET = "bridge"
# How long the messages of a process that has ended are waited for. One that is still running is then left behind.
_DRAIN_SECONDS = 2.0
# Finding the agent's processes takes milliseconds, and every turn asks for their CPU time.
_CPU_SAMPLE_SECONDS = 0.1


class _Replay:
    def __init__(self, directory: Path) -> None:
        self.plan, self._journal = replay_files.load_plan(directory), Journal(directory)
        self.is_proxied = self.plan.run.provenance.get("runtime") == PROXY
        if self.is_proxied:
            working_copy.enter_if_needed(self.plan, directory)
        placeholders.use_key(self.plan.key)
        self._guard = Guard(directory, self.plan, self._journal)
        self.player = BridgePlayer(self.plan, self._journal, self._guard, is_child=False)
        self.player.playback.output.write = partial(streams.write, 1)
        if self.plan.earlier_runs:
            self.player.pending_earlier_runs = earlier_runs.each(
                self.plan, self._journal, self._guard, EarlierRunPlayer
            )
        self.agent: Agent | None = None
        self.sessions: set[asyncio.Task[Any]] = set()

    def join(self, runtime: Runtime) -> Agent:
        if self.agent is None:
            plan, root = self.plan, Path(self.plan.root)
            self._journal.write(events.Started(runtime.packages, machine.directories(root)))
            BridgeInspector.packages = runtime.packages  # For the players of earlier runs too.
            active: Boundary = self.player
            process = self.player.process
            if plan.fork:
                from otel_agent_replay._agent.player.tee import Tee

                described = runtime.name, runtime.packages
                active = tee = Tee(self.player, plan.fork.spool, plan.stale_files, is_child=False, runtime=described)
                process = tee.process
            self.agent = Agent(active, process, root, runtime)
            self.agent.guard = self._guard
            self.agent.playback, self.agent.is_rebuilt = self.player.playback, plan.is_rebuilt
        return self.agent

    def _stop_at_fault(self, error: Exception) -> None:
        self.player.playback.stop(events.Incomplete(None, f"the bridge failed: {error!r}"))

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task is not None
        self.sessions.add(task)
        await Session(self.join, self._stop_at_fault).serve(frames.read(reader), writer)


async def run(command: list[str]) -> int:
    """Replay the command, and return its exit status."""
    directory = Path(os.environ.pop(replay_files.VARIABLE))
    replay = _Replay(directory)
    IdleTimer.cpu_clock = staticmethod(_agent_cpu_seconds)
    if replay.is_proxied:
        from otel_agent_replay.bridge.proxy.replaying import ProxyReplay

        player = replay.player
        return await ProxyReplay(command, replay.plan, player.playback, replay.join).run(lambda: player.latest_step)
    await asyncio.start_unix_server(replay.serve, directory / _SOCKET)
    plan = replay.plan
    settings = {"socket": str(directory / _SOCKET), "root": plan.root, "is_replay": True} | _read_settings(plan)
    os.environ.update(handlers.machine.recorded_facts(plan.run))
    command = handlers.variables.with_optional_env_files(command)
    agent = await asyncio.create_subprocess_exec(*command, env=variables.for_agent(os.environ, settings))
    status = await agent.wait()
    if replay.sessions:
        await asyncio.wait(replay.sessions, timeout=_DRAIN_SECONDS)
    if replay.agent:
        replay.agent.end(status)
    return status if status >= 0 else 128 - status


def _read_settings(plan: ReplayPlan) -> dict[str, Any]:
    tools = list(map(parse_function_name, plan.run.entry.tools if plan.run.entry else []))
    packages = plan.run.entry.packages if plan.run.entry else []
    return {
        "packages": packages,
        "tools": tools,
        "started_at": plan.run.started_at,
        "stopwatches": startup.replayed_stopwatches(plan),
    }


def _agent_cpu_seconds() -> float:
    """The bridge is idle whenever the agent is at work, so a wait is judged by the agent's processes."""
    return _measure_cpu_seconds(int(time.monotonic() / _CPU_SAMPLE_SECONDS))


@lru_cache(maxsize=1)
def _measure_cpu_seconds(_period: int) -> float:
    import psutil

    seconds = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])
    return seconds
