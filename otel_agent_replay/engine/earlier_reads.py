"""Answers the calls that a warm cache had saved the recorded run, from the earlier reads of its process."""

from collections.abc import Iterable

from otel_agent_replay.diff import calls
from otel_agent_replay.engine.decisions import IncomingCall
from otel_agent_replay.model import effects
from otel_agent_replay.model.run import Step
from otel_agent_replay.providers import wire


class EarlierReads:
    """A `COMMIT` is a read only if its transaction is. So it must follow an earlier read, and no write of the run."""

    def __init__(self, steps: Iterable[Step]) -> None:
        # By the fingerprint of the call. The steps are oldest first, so the latest wins.
        self.steps = {
            calls.fingerprint(calls.normalize_step(step)): step
            for step in steps
            if step.is_earlier and effects.is_cacheable_step(step) and not _is_other_post(step)
        }
        # The tasks whose latest query was an earlier read.
        self._reading_tasks: set[str] = set()
        self._has_open_write = False

    def may_answer(self, call: IncomingCall) -> bool:
        if not (call.kind == "db" and call.name.startswith("COMMIT")):
            return True
        return call.origin.task in self._reading_tasks and not self._has_open_write

    def ends_earlier_read(self, call: IncomingCall) -> bool:
        """Return whether the call may end a transaction that the recorded run never began."""
        return effects.ends_transaction(call.kind, call.name) and call.origin.task in self._reading_tasks

    def note_answer(self, call: IncomingCall, step: Step) -> None:
        if call.kind != "db" or step.setup or not self.steps:
            return
        is_end = effects.ends_transaction(call.kind, call.name)
        if step.is_earlier and not is_end:
            self._reading_tasks.add(call.origin.task)
        elif step.is_earlier or not is_end:
            self._reading_tasks.discard(call.origin.task)
        if not step.is_earlier:
            self._has_open_write = not is_end and (self._has_open_write or effects.kind_of(step) is not None)


def _is_other_post(step: Step) -> bool:
    """Return whether a `POST` only looked like a request for a token, as one that authorizes a payment may."""
    if step.kind != "http" or step.http.request["method"].upper() != "POST" or step.http.response_header("set-cookie"):
        return False
    try:
        body = wire.decompress(b"".join(step.http.chunks), step.http.response_header("content-encoding")).lower()
    except ValueError:
        return True
    return not any(word in body for word in (b"token", b"jwt"))
