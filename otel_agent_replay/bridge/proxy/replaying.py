"""Replays a run that the proxy recorded. This runs in the bridge, inside the sandbox."""

import asyncio
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from otel_agent_replay._agent.boundary import Read
from otel_agent_replay._agent.hooks.reads.environment import matters_to_libraries
from otel_agent_replay._agent.player.playback import Playback
from otel_agent_replay.bridge.agent import Agent, Runtime
from otel_agent_replay.bridge.proxy import (
    clock,
    environment,
    files,
    interception,
    java,
    known_secrets,
    program,
    snapshots,
    streams,
)
from otel_agent_replay.bridge.proxy.answering import Answerer
from otel_agent_replay.bridge.proxy.certificates import Authority
from otel_agent_replay.bridge.proxy.dates import Dates, Edit
from otel_agent_replay.bridge.proxy.outgoing import Outgoing
from otel_agent_replay.bridge.proxy.peers import Peers
from otel_agent_replay.bridge.proxy.settings import SURROUNDINGS
from otel_agent_replay.bridge.proxy.snapshots import Snapshot
from otel_agent_replay.fingerprints import file_roles, languages
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import supervision, values
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.model.run import PROXY, Step
from otel_agent_replay.project import paths

# A JVM would keep its counters in a temporary file, and that write cannot be compared.
_JAVA_OPTIONS = ("-XX:-UsePerfData",)


class ProxyReplay:
    def __init__(
        self, command: list[str], plan: ReplayPlan, playback: Playback, join: Callable[[Runtime], Agent]
    ) -> None:
        self._command, self._plan, self._playback = command, plan, playback
        self._journal, self._directory, self._root = playback.journal, playback.journal.directory, Path(plan.root)
        self._recorded_digest = plan.run.provenance.get("packages", {})
        self._digest = program.binary_digest(command, self._root, has_sources=not self._recorded_digest)
        self._agent = join(Runtime(PROXY, os.getpid(), self._digest))

    async def run(self, latest_step: Callable[[], Step | None]) -> int:
        """Replay the command, and return its exit status."""
        self._check_recording()
        self._check_program()
        known_secrets.learn_from_files(self._command, Path.cwd(), self._root)
        variables = self._variables()
        start = Snapshot.of(self._root, variables)
        restored, findings = files.restore(self._agent, self._plan.run, start)
        self._playback.report(findings)
        start.take(is_quick=False)
        outgoing = Outgoing(self._agent, self._dates(start, variables), latest_step)
        server, for_proxy = await self._start_proxy(outgoing, variables)
        status = await self._run_command(variables | for_proxy, outgoing)
        await server.settle()
        outgoing.print(b"")
        for change in files.replayed(start, restored, self._written_files(start)):
            outgoing.write(change)
        self._agent.boundary.before_exit(status)
        return status if status >= 0 else 128 - status

    async def _start_proxy(self, outgoing: Outgoing, variables: dict[str, str]) -> tuple[Answerer, dict[str, str]]:
        """Return the proxy, and the variables that lead to it."""
        authority, bundle = Authority(), self._directory / "authority.pem"
        bundle.write_bytes(certificate := authority.certificate())
        server = Answerer(authority, Peers(os.getpid(), str(bundle)), outgoing, self._playback)
        stand_ins = self._surrounding("stand_ins") or {}
        proxy, redirected = await interception.start(server, self._plan, self._journal, stand_ins, variables)
        store, trusted = bundle.with_name(java.STORE_FILE), list(environment.as_der(certificate))
        for_java = java.for_proxy(variables, self._command, proxy, store, trusted, *_JAVA_OPTIONS)
        return server, redirected | environment.for_proxy(variables, proxy, bundle) | for_java

    def _dates(self, start: Snapshot, variables: dict[str, str]) -> Dates:
        today = clock.local_period(time.time(), time.time())
        then = self._surrounding("period") or today
        edits = partial(self._edits, start, variables, since=then[0])
        return Dates(self._plan.run, clock.Period(*then), clock.Period(*today), edits, self._playback.warn)

    def _edits(self, start: Snapshot, variables: dict[str, str], since: float) -> Iterator[Edit]:
        """Yield what may have given the agent another constant since the recording."""
        run, changed = self._plan.run, self._plan.changed_files
        if self._plan.has_other_inputs:
            yield Edit("the command", " ".join(self._command))
        yield from (Edit(name, variables[name]) for name in self._unrecorded_variables(variables))
        sources = [Edit(name, snapshots.text_of(start.path(name))) for name in changed if name in start.versions]
        # A program that has been built from edited sources has their constants.
        if readable := [source for source in sources if source.text is not None]:
            yield from readable
        elif sources or self._digest != self._recorded_digest:
            yield Edit(sources[0].name if sources else self._command[0], None)
        known = {*run.sources, *(change.path for change in run.file_changes)}
        for name, (modified_ns, _) in start.versions.items():
            is_input = file_roles.may_be_used_by_program(name) and ".files/" not in name  # That is a replay script's.
            if modified_ns / 1e9 > since and name not in known and is_input:
                yield Edit(name, snapshots.text_of(start.path(name)) or "")

    def _unrecorded_variables(self, variables: dict[str, str]) -> set[str]:
        sources = [str(self._root / name) for name in self._plan.run.sources]
        return program.variables_read(variables, sources) - self._plan.run.environment.keys()

    def _check_recording(self) -> None:
        if self._plan.run.unhooked and not self._plan.fork:
            reason = f"the run used {self._plan.run.unhooked[0]}, which the proxy cannot record. Nothing was started"
            self._playback.stop(events.Incomplete(None, reason))

    def _check_program(self) -> None:
        plan, path = self._plan, shutil.which(self._command[0]) or ""
        names = {
            os.path.basename(command[0])
            for command in (self._command, plan.run.entry and plan.run.entry.command)
            if command
        }
        is_other_program = self._digest != self._recorded_digest or len(names) > 1
        has_changed = is_other_program or plan.changed_files or plan.has_other_inputs
        if not interception.is_supervised(self._directory) and (has_changed or not plan.fork):
            reason = "this sandbox does not report what it refuses, so traffic past the proxy would not show"
            self._journal.write(events.Unverifiable(None, reason))
        if not has_changed:
            return
        self._journal.write(events.CodeChanged())
        for name in plan.changed_files if self._digest and not is_other_program else ():
            with suppress(OSError):
                if languages.is_compiled(name) and os.path.getmtime(self._root / name) > os.path.getmtime(path):
                    reason = f"{name} has changed, and {self._command[0]} has not been built since"
                    self._journal.write(events.Unverifiable(None, reason))
                    return

    def _surrounding(self, name: str) -> Any:
        read = Read(SURROUNDINGS, name, incidental=True)
        return values.decode(values.encode(self._agent.boundary.read(read, self._agent.process.scope, lambda: None)))

    def _variables(self) -> dict[str, str]:
        """Return ours, with the recorded values. One that configures an SDK was unset if it was not recorded."""
        variables = {name: value for name, value in os.environ.items() if not matters_to_libraries(name)}
        for name in self._plan.run.environment:
            if (value := self._agent.boundary.read_env(name, self._agent.process.scope, None)) is not None:
                variables[name] = value
        return variables

    async def _run_command(self, variables: dict[str, str], outgoing: Outgoing) -> int:
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        output, agents_output = streams.open_output(self._surrounding("terminal"))

        def pass_on() -> None:
            if data := streams.read(output):
                outgoing.print(data)
            else:
                loop.remove_reader(output)
                ended.set()

        loop.add_reader(output, pass_on)
        typed = (self._surrounding("stdin") or "").encode(errors="surrogateescape")
        agent = await asyncio.create_subprocess_exec(
            *self._command, env=variables, stdin=asyncio.subprocess.PIPE, stdout=agents_output
        )
        os.close(agents_output)
        assert agent.stdin is not None
        agent.stdin.write(typed)
        agent.stdin.close()
        status = await agent.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(ended.wait(), streams.GRACE_SECONDS)
        while not ended.is_set() and streams.is_readable(output):
            pass_on()
        return status

    def _written_files(self, start: Snapshot) -> list[str]:
        """Return the files to compare."""
        changed = start.changed()
        if self._plan.overlays and interception.is_supervised(self._directory):
            changed = self._confirmed_by_supervisor(start, changed)
        self._playback.report(events.Blocked("write", name) for name in changed if not snapshots.is_ignored(name))
        return changed

    def _confirmed_by_supervisor(self, start: Snapshot, changed: list[str]) -> list[str]:
        """Leave out other programs' changes, which show through an overlay. The log keeps what is not accounted for."""
        log, names = self._directory / supervision.REFUSALS, {path: name for name, path in start.outside.items()}
        compared, written, kept = set(changed), set(), []
        for entry in dict.fromkeys(log.read_bytes().split(b"\0")[:-1]):
            kind, _, path = os.fsdecode(entry).partition(" ")
            if kind == supervision.DISCARDED:
                written.add(name := names.get(path) or paths.relative(path, self._root))
                is_temporary = not os.path.lexists(path)
                if name in compared or is_temporary or (not os.path.isabs(name) and snapshots.is_ignored(name)):
                    continue
            kept.append(entry + b"\0")
        log.write_bytes(b"".join(kept))
        return [
            name
            for name in changed
            if not written.isdisjoint([name, *map(str, Path(name).parents)]) or not os.path.lexists(start.path(name))
        ]
