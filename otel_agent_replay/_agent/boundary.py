"""The interface between the hooks and the recorder or the player.

A hook describes a call and passes a function that would perform it. The recorder runs the function and records the
result. The player looks the call up and returns the recorded result. A hook does not know which of them is active.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Set
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from otel_agent_replay.model import scope as scopes
from otel_agent_replay.model.call import Call
from otel_agent_replay.model.checks import CHECK, Check
from otel_agent_replay.model.run import Delivery, FileChange
from otel_agent_replay.model.scope import RunHandle, Scope

T = TypeVar("T")
Phase = Literal["sending", "waiting", "reading"]

# What a `next` function returns after its last piece.
END: Any = object()
# The source of a read whose site is the address of a server whose answers are recorded.
SERVER = "server"

# Calls made inside these kinds are the agent's own. Inside any other kind they are a client's internals, and muted.
_KINDS_WITH_A_BODY = ("tool", "retrieval", "human", "agent")


class ActiveCall(ABC):
    """A call in progress: `send` if it has such a phase, then `answer`, then `next` until END, or `close`.

    A call that is not streamed needs only `finish`. An error in any phase ends the call.
    """

    # Whether the functions that the hook passes are called.
    performs = True
    # In the replay of a function's or a request's run: the recorded call, which the hook must make instead.
    recorded_call: Call | None = None
    # In a replay, the index of the `process` step whose Python command really runs again.
    rerun_command: int | None = None

    def __init__(self, call: Call, scope: Scope, step_id: str) -> None:
        self.id = step_id
        self.kind = call.kind
        self.scope = scope
        if call.is_ordered:
            scope.latest_step = step_id
        self.body_scope = scopes.MUTED
        if call.kind in _KINDS_WITH_A_BODY:
            self.body_scope = scope.for_step(step_id, tool="" if call.kind == "agent" else call.name)
        if call.kind in ("tool", "process"):  # Either may change files, and a replay runs neither.
            scope.run.files_written.clear()

    def send(self, perform: Callable[[], object]) -> None:
        self._run_phase("sending", perform)

    def answer(self, perform: Callable[[], T]) -> T:
        return self._run_phase("waiting", perform)

    def next(self, perform: Callable[[], T]) -> T:
        return self._run_phase("reading", perform)

    def finish(self, perform: Callable[[], T]) -> T:
        value = self._run_phase("waiting", perform)
        self.close(complete=True)
        return value

    async def send_async(self, perform: Callable[[], Awaitable[object]]) -> None:
        await self._run_phase_async("sending", perform)

    async def answer_async(self, perform: Callable[[], Awaitable[T]]) -> T:
        return await self._run_phase_async("waiting", perform)

    async def next_async(self, perform: Callable[[], Awaitable[T]]) -> T:
        return await self._run_phase_async("reading", perform)

    async def finish_async(self, perform: Callable[[], Awaitable[T]]) -> T:
        value = await self._run_phase_async("waiting", perform)
        self.close(complete=True)
        return value

    @abstractmethod
    def close(self, *, complete: bool = False) -> None:
        """End the call; `complete` means that no piece is left unread. Idempotent."""

    def verify(self, field: str, recorded: Any, actual: Any) -> None:  # noqa: B027
        """Compare what the agent sent in the middle of a call with the recording. No-op when recording."""

    def _run_phase(self, phase: Phase, perform: Callable[[], T]) -> T:
        if not self.performs:
            recorded: T = self._replay_phase(phase)
            return recorded
        try:
            with scopes.using(self.body_scope):
                value = perform()
        except BaseException as error:
            self._on_error(phase, error)
            raise
        self._on_result(phase, value)
        return value

    async def _run_phase_async(self, phase: Phase, perform: Callable[[], Awaitable[T]]) -> T:
        if not self.performs:
            recorded: T = await self._replay_phase_async(phase)
            return recorded
        try:
            with scopes.using(self.body_scope):
                value = await perform()
        except BaseException as error:
            self._on_error(phase, error)
            raise
        self._on_result(phase, value)
        return value

    # A subclass implements the first two if `performs` is true, and the last two otherwise.

    def _on_result(self, phase: Phase, value: Any) -> None:
        raise NotImplementedError

    def _on_error(self, phase: Phase, error: BaseException) -> None:
        raise NotImplementedError

    def _replay_phase(self, phase: Phase) -> Any:
        raise NotImplementedError

    async def _replay_phase_async(self, phase: Phase) -> Any:
        raise NotImplementedError


@dataclass(slots=True, eq=False, repr=False)
class Read:
    """A read of a small external value. A replay looks it up by its scope, `source`, `site` and a count."""

    source: str
    site: str
    # Made by a library for its own use, so a replay gives no warning if it was not recorded.
    incidental: bool = False
    # A replay calls this with the recorded value to update the scratch files. Returns whether the live value differed.
    restore: Callable[[Any], bool] | None = None
    # `site` is a location in the agent's own code, which an edit may have moved.
    has_call_site: bool = False
    # For a file, its absolute path on this machine.
    path: str = ""
    # The file is code or a library's own, so the read is recorded only if the run changes it.
    if_changed: bool = False
    # The file is source code, whether or not git tracks it.
    is_code: bool = False


class Boundary(ABC):
    """What the recorder and the player implement, and the hooks call."""

    @abstractmethod
    def open(self, call: Call, scope: Scope) -> ActiveCall: ...

    @abstractmethod
    def read(self, read: Read, scope: Scope, perform: Callable[[], T]) -> T:
        """Return the value, or raise the error, of `perform`, which runs muted."""

    @abstractmethod
    async def read_async(self, read: Read, scope: Scope, perform: Callable[[], Awaitable[T]]) -> T:
        """Like `read`, for a wait whose outcome depends on timing. `perform` runs in the caller's scope."""

    @abstractmethod
    def read_env(self, name: str, scope: Scope, value: str | None) -> str | None:
        """Return the value that the agent sees for an environment variable whose live value is `value`."""

    @abstractmethod
    def trace_id(self, scope: Scope) -> str | None:
        """Return the trace id of the run that is being recorded or replayed, or None if the scope is outside it."""

    @abstractmethod
    def sleep(self, site: str, seconds: float, scope: Scope, perform: Callable[[], None]) -> None: ...

    @abstractmethod
    async def sleep_async(
        self, site: str, seconds: float, scope: Scope, perform: Callable[[], Awaitable[object]]
    ) -> None: ...

    @abstractmethod
    async def deliver(self, step: str, delivery: Delivery, scope: Scope) -> None:
        """Called when the answer of the step with this id is about to reach the running task."""

    @abstractmethod
    def deliver_job(self, future: Any, job: Any, step: Callable[[], str], scope: Scope) -> Any:
        """Like `deliver`, for the last step of a thread's `job`. Returns what to await in place of `future`."""

    @abstractmethod
    def print(self, data: bytes, scope: Scope, write: Callable[[bytes], object]) -> None: ...

    @abstractmethod
    def file_changed(self, change: FileChange, latest_step: str, scope: Scope) -> None:
        """Report that the project's code changed a file, after the step with this id."""

    @abstractmethod
    def unhooked_call(self, client: str, scope: Scope) -> None:
        """Report an imminent external call that no hook covers. A replay raises `PermissionError`."""

    def check(self, check: Check, scope: Scope) -> str:
        """Return the outcome that the agent sees for a check of a credential. One that passed is recorded as a read."""
        if check.outcome:
            self.read(Read(CHECK, check.method, incidental=True), scope, lambda: list(check))
        return check.outcome

    def recorded_servers(self) -> Set[str] | None:
        """Return the addresses to which a replay may pretend to connect, or None if connections are real."""
        return None

    def earlier_runs(self, entry_kind: str) -> Iterator[None]:
        """In a replay, yield once for each run that precedes the chosen one. The hook makes an entry call for each."""
        return iter(())

    def is_earlier_run_open(self) -> bool:
        """Return whether the earlier run that is being replayed still has tasks at work, after its call returned."""
        return False

    def code_loaded(self, path: str, scope: Scope) -> None:  # noqa: B027
        """Report that a project file is being loaded whose content is not recorded. No-op in a replay."""

    def expect_late_commands(self) -> None:  # noqa: B027
        """Report that commands will be opened only once they are running. No-op in a replay."""

    def instrument_called(self) -> None:  # noqa: B027
        """Report that the program called `instrument()` with the hooks already installed. No-op when recording."""

    def expect_result(self, run: RunHandle, result: Callable[[], Any]) -> None:  # noqa: B027
        """Report how a run is about to end, in case its process is killed first. No-op in a replay."""

    def worker_starting(self) -> None:  # noqa: B027
        """Called before a job queue's worker connects to its broker. No-op when recording."""

    def before_exec(self) -> None:
        """Called before another program takes this process over."""
        self.before_exit(None)

    def before_handoff(self, scope: Scope) -> None:  # noqa: B027
        """Called before work of this scope's run goes to another process. No-op in a replay."""

    @abstractmethod
    def task_ended(self) -> None: ...

    @abstractmethod
    def after_fork(self) -> None:
        """Called in the child."""

    @abstractmethod
    def warn(self, message: str) -> None:
        """Show the user a warning, once."""

    @abstractmethod
    def before_exit(self, status: int | None) -> None:
        """Called before the process ends, with its exit status if that is known."""


_active: Boundary | None = None


def activate(boundary: Boundary, scope: Scope) -> None:
    global _active
    _active = boundary
    scopes.set_process_scope(scope)


def switch_to(boundary: Boundary) -> None:
    global _active
    _active = boundary


def is_active() -> bool:
    return _active is not None


def active() -> Boundary:
    """Return the recorder or the player. One is active whenever `scope.current()` returns a scope."""
    assert _active is not None
    return _active
