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
_STEP_MESSAGES = ("body", "command", "request")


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
            session.pid, session.launchers = message["pid"], message.get("launchers", [])
            await (self._wait_for_relaunch(session) if session.launchers else self._wait_for_turn(session, sent_ns))
        elif session.has_relaunched:
            await self._wait_for_children(session, message)
        self._sent_ns, self._latest_ns = sent_ns, max(sent_ns, self._latest_ns)

    async def _wait_for_turn(self, session: Session, started_ns: int) -> None:
        """The processes that ended before this one started may still have messages on their way."""
        while any(not is_running(earlier.pid) for earlier in self.sessions[: self.sessions.index(session)]):
            await asyncio.sleep(_POLL_SECONDS)
        if self.sessions[0] is not session or self._latest_ns > started_ns:
            self._report_overlap()

    async def _wait_for_relaunch(self, session: Session) -> None:
        """Its launchers stay alive beside it. What they and their earlier children have sent comes first."""

        def is_ahead(earlier: Session) -> bool:
            if earlier.pid in session.launchers:
                return not earlier.has_relaunched
            return earlier.launchers[:1] == session.launchers[:1] and not is_running(earlier.pid)

        while any(map(is_ahead, self.sessions[: self.sessions.index(session)])):
            await asyncio.sleep(_POLL_SECONDS)
        if any(earlier.pid not in session.launchers for earlier in self.sessions[: self.sessions.index(session)]):
            self._report_overlap()

    async def _wait_for_children(self, launcher: Session, message: Message) -> None:
        """A launcher's last words follow its child's. While the child runs, it may only wait."""

        def children() -> list[Session]:
            later = self.sessions[self.sessions.index(launcher) + 1 :]
            return [session for session in later if launcher.pid in session.launchers]

        while any(not is_running(child.pid) for child in children()):
            await asyncio.sleep(_POLL_SECONDS)
        if message["type"] in _STEP_MESSAGES and children():
            self._report_overlap()

    def _report_overlap(self) -> None:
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
