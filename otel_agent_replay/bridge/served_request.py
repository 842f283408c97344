"""The run of a request that an agent serves: its response, and the work that outlasts that."""

from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from otel_agent_replay._agent import background_tasks
from otel_agent_replay._agent.boundary import ActiveCall
from otel_agent_replay._agent.hooks.services.requests import Response
from otel_agent_replay.bridge.agent import OpenCall, Tasks
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.values import EncodedError

# The name of the one task that stands for all that a request goes on to do.
_LATER_WORK = "after the response"


class ServedRequest(OpenCall):
    def __init__(self, active: ActiveCall) -> None:
        self.active, self.body, self.response = active, Tasks(active.body_scope), Response()
        self._has_responded = False
        self._error: EncodedError | None = None
        self._end_later_work: Callable[[], None] | None = None
        self._has_ended = False

    def respond(self, error: EncodedError | None) -> None:
        self._has_responded, self._error = True, error

    def linger(self) -> None:
        """Note the response, and keep the run open until `close`."""
        if not self._has_responded:
            return
        if not (run := self.body.scope.run).is_process:  # A command's request is only a step of its run.
            self._end_later_work = background_tasks.add_task(run, _LATER_WORK, self, can_return=True)
        self._end()

    def close(self, *, complete: bool = False) -> None:
        """`complete` means that its later work has ended too."""
        self.body.end()
        if self._end_later_work and complete:
            self._end_later_work()
        self._end()

    def _end(self) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        with suppress(EncodedError), scopes.using(self.body.scope):
            self.active.finish(self._raise if self._error else self.response.result)

    def _raise(self) -> NoReturn:
        assert self._error is not None
        raise self._error
