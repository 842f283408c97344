"""What the drivers share: a round trip as a step, with the connection's state after it.

While recording, the agent gets the driver's own result, and the step gets what `serialize` makes of it.
In a replay, `restore` rebuilds the driver's result from the step.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from otel_agent_replay._agent import boundary
from otel_agent_replay._agent.boundary import ActiveCall
from otel_agent_replay._agent.hooks.calls import begin
from otel_agent_replay._agent.hooks.databases import statements
from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.effects import is_connection_setting

State = dict[str, Any]
_STATE_OF_ERROR = "connection_state"


def is_replaying() -> bool:
    """Return whether no connection is real, for what a driver does outside any round trip."""
    return boundary.active().recorded_servers() is not None


@dataclass(slots=True)
class RoundTrip:
    """How to describe a request to a database, and how to convert its result to plain data and back."""

    describe: Callable[[], Call | None]
    serialize: Callable[[Any], State] = lambda _: {}
    restore: Callable[[State], Any] = lambda _: None


class Session:
    """One connection. A driver whose connections have state overrides the methods that read and set it."""

    driver = ""
    # Which database the connection leads to, as `Call.details`. None if it was opened before the hooks were installed.
    address: State | None = None
    # Whether the open transaction holds a statement that is not set-up.
    _has_real_work = False

    def state(self) -> State:
        return {}

    def apply_state(self, state: State) -> None:
        """Make the stand-in for a connection agree with a recorded state."""

    def apply_cancellation(self) -> None:
        """Update the stand-in after a cancellation, for which no state is recorded."""

    def in_transaction(self) -> bool:
        return False

    def portable_fields(self, error: BaseException) -> State:
        """Return replacements for the fields of an error that hold native objects."""
        return {}

    def statement(self, text: str, **details: Any) -> Call:
        """Describe a statement. A transaction that holds only settings counts as set-up, and so does its end."""
        self._has_real_work &= self.in_transaction()
        operation, _ = statements.summary(text)
        ends = operation in ("COMMIT", "ROLLBACK") and self.in_transaction()
        is_setup = not self._has_real_work and (ends or is_connection_setting(text))
        call = statements.statement(self.driver, text, setup=is_setup, **details)
        call.details = None if call.setup else self.address
        self._has_real_work |= not call.setup
        if operation == "LISTEN":
            call.missing = "the notifications that LISTEN asks for are not recorded"
            boundary.active().warn(f"{call.missing}, so a replay stops there.")
        return call

    def dispatch(self, trip: RoundTrip, perform: Callable[[], Any]) -> Any:
        if (active_call := begin(trip.describe)) is None:
            return perform()
        try:
            return self.answer(active_call, trip, perform)
        finally:
            active_call.close(complete=True)

    def answer(self, active_call: ActiveCall, trip: RoundTrip, perform: Callable[[], Any]) -> Any:
        """Return the driver's result, and leave the step open for rows that come later."""
        live: list[Any] = []  # The driver's result, if the call is performed. In a replay it stays empty.

        def perform_and_serialize() -> Any:
            with self._attaching_state_to_errors(original_fields):
                live.append(perform())
            return self._serialize(trip, live[0])

        with self._detaching_state_from_errors(active_call) as original_fields:
            output = active_call.answer(perform_and_serialize)
        if live:
            return live[0]
        with scopes.muted():
            self.apply_state(output)
            return trip.restore(output)

    async def dispatch_async(self, trip: RoundTrip, perform: Callable[[], Awaitable[Any]]) -> Any:
        if (active_call := begin(trip.describe)) is None:
            return await perform()
        live: list[Any] = []

        async def perform_and_serialize() -> Any:
            with self._attaching_state_to_errors(original_fields):
                live.append(await perform())
            return self._serialize(trip, live[0])

        with self._detaching_state_from_errors(active_call) as original_fields:
            output = await active_call.finish_async(perform_and_serialize)
        if live:
            return live[0]
        with scopes.muted():
            self.apply_state(output)
            restored = trip.restore(output)
            return await restored if inspect.iscoroutine(restored) else restored

    def _serialize(self, trip: RoundTrip, result: Any) -> Any:
        try:
            return trip.serialize(result) | self.state()
        except Exception as error:
            boundary.active().warn(f"an answer from {self.driver or 'a database'} could not be recorded: {error!r}")
            return object()  # Recorded as opaque, which no replay accepts.

    @contextmanager
    def _attaching_state_to_errors(self, original_fields: State) -> Iterator[None]:
        """Put the connection's state on an error while it is recorded. Replaced fields go in `original_fields`."""
        try:
            yield
        except Exception as error:
            fields = vars(error)
            state = self._serialize(RoundTrip(lambda: None), None)
            portable = self.portable_fields(error)
            original_fields.update({name: fields.get(name) for name in portable})
            fields.update(portable | ({_STATE_OF_ERROR: state} if state else {}))
            raise

    @contextmanager
    def _detaching_state_from_errors(self, active_call: ActiveCall) -> Iterator[State]:
        original_fields: State = {}
        try:
            yield original_fields
        except BaseException as error:
            state = vars(error).pop(_STATE_OF_ERROR, {})
            vars(error).update(original_fields)
            if not active_call.performs:
                with scopes.muted():
                    if isinstance(error, Exception):
                        self.apply_state(state)
                    else:
                        self.apply_cancellation()
            raise
