"""Gives the player what a replayed agent sends, prints and writes. Its secrets are noted, and its dates are mapped."""

from collections.abc import Callable

from otel_agent_replay.bridge.agent import Agent, OpenCall
from otel_agent_replay.bridge.proxy.dates import Dates
from otel_agent_replay.bridge.proxy.known_secrets import ReplayedSecrets
from otel_agent_replay.bridge.proxy.server import Request
from otel_agent_replay.diff import calls, fields
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.run import FileChange, Http, Step


class Outgoing:
    def __init__(self, agent: Agent, dates: Dates, latest_step: Callable[[], Step | None]) -> None:
        """`latest_step` returns the recorded step that answers the call which was opened last."""
        self._agent, self._dates, self._latest_step = agent, dates, latest_step
        self._journal, run = agent.playback.journal, agent.playback.run
        self._secrets = ReplayedSecrets(run, self._journal)
        self._unused = {step.index: step.payload for step in run.steps if isinstance(step.payload, Http)}

    def open(self, request: Request) -> tuple[OpenCall, Step | None]:
        """Return the call, and the recorded step that answers it."""
        mapped = self._dates.in_request(request, self._unused.values())
        call = mapped.as_call()
        self._secrets.note(request.url, *(value for _, value in request.headers), request.body.decode("latin-1"))
        opened, step = self._agent.open(call), self._latest_step()
        if step and self._unused.pop(step.index, None) and mapped != request:
            sides = (calls.normalize_call(c.kind, c.name, c.input, c.body) for c in (call, request.as_call()))
            for path in fields.differences(*sides)[0]:
                self._journal.write(events.DateMapped(step.index, path))
        return opened, step

    def print(self, data: bytes) -> None:
        """Pass on a piece of stdout, or b"" at its end."""
        output, is_mapped = self._dates.in_output(data)
        self._secrets.note(output.decode("latin-1"))
        if is_mapped:
            self._journal.write_once(events.DateMapped(None, "stdout"))
        if output:
            self._agent.boundary.print(output, self._agent.process.scope, len)

    def write(self, change: FileChange) -> None:
        self._secrets.note(str(change.detail))
        if (mapped := self._dates.in_file(change)) != change:
            self._journal.write(events.DateMapped(None, mapped.path))
        self._agent.boundary.file_changed(mapped, "", self._agent.process.scope)
