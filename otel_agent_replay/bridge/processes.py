"""The processes of one recorded command. They share a run, so they must take turns."""

import asyncio
import os
import time
from contextlib import suppress

from otel_agent_replay._agent.recorder import faults
from otel_agent_replay._agent.recorder.record_writer import RecordWriter
from otel_agent_replay.bridge.frames import Message
from otel_agent_replay.bridge.session import Session

_POLL_SECONDS = 0.005
_OVERLAP = "several Node processes ran at once, and a replay could not tell their calls and reads apart"


class Processes:
    def __init__(self) -> None:
        # In the order in which they connected.
        self.sessions: list[Session] = []
        self.writer: RecordWriter | None = None
        # When the message that is being handled was sent, and the latest such time.
        self._sent_ns = self._latest_ns = 0

    def clock(self) -> int:
        """Return the agent's time. The bridge may be well behind, above all while it starts."""
        return self._sent_ns or time.time_ns()

    async def before_message(self, session: Session, message: Message) -> None:
        sent_ns = int(message["sent_ms"] * 1e6)
        if message["type"] == "hello":
            session.pid = message["pid"]
            await self._wait_for_turn(session, sent_ns)
        self._sent_ns, self._latest_ns = sent_ns, max(sent_ns, self._latest_ns)

    async def _wait_for_turn(self, session: Session, started_ns: int) -> None:
        """The processes that ended before this one started may still have messages on their way."""
        while any(not is_running(earlier.pid) for earlier in self.sessions[: self.sessions.index(session)]):
            await asyncio.sleep(_POLL_SECONDS)
        if self.sessions[0] is not session or self._latest_ns > started_ns:
            faults.warn(f"{_OVERLAP}. Start each with its own `otr run`.")
            for overlapping in self.sessions:
                overlapping.loss = _OVERLAP
            self.mark_incomplete(_OVERLAP)

    def mark_incomplete(self, cause: str) -> None:
        """Keep every run that is in progress from passing, and those that share a start-up which is."""
        if self.writer is None:
            return
        self.writer.mark_incomplete(self.writer.spool.about["run"]["id"], cause)
        for session in self.sessions:
            if not session.has_served:
                session.loss = session.loss or cause
            for call in session.calls.values():
                self.writer.mark_incomplete(call.body.scope.run.id, cause)


def is_running(pid: int) -> bool:
    with suppress(ProcessLookupError):
        if pid:
            os.kill(pid, 0)
            return True
    return False
