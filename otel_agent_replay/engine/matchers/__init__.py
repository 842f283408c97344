"""Matchers find the recorded step that a call repeats. Each is as strict as its kind of recording allows.

| Matcher | Recording | Compares |
|---|---|---|
| `wire` | Our own | Requests and typed arguments, without transport noise (`diff.calls`) |
| `lenient` | The same, in a probe | The same, apart from tokens of one form (`diff.tokens`) |
| `forking` | The same, in a fork | As `wire`, and then finds the step that a changed call replaces |
| `semantic` | Another instrumentation's trace | Prompts (`diff.prompts`) and arguments (`diff.arguments`) |
| `transcript` | The same, without the agent's code | What the inferred loop builds, with the step it is built for |
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any

from otel_agent_replay.engine.decisions import Decision, IncomingCall
from otel_agent_replay.engine.relocation import Relocation
from otel_agent_replay.model import journal as events
from otel_agent_replay.model import lazy_regex
from otel_agent_replay.model.run import Run, Step

if TYPE_CHECKING:
    from otel_agent_replay.redact.placeholder_matcher import PlaceholderMatcher

# These tools steer their framework through its context, and do nothing else.
HANDOFF = lazy_regex.pattern(r"transfer_(back_)?to_|hand_?off|exit_loop$")
# These calls only give a run its structure, so they need no answer.
STRUCTURAL_KINDS = ("agent", "state", "decision")


class Matcher(ABC):
    # The recording holds all that the process did, such as its reads and its background work.
    covers_process = False
    # A difference in values does not stop the replay.
    is_lenient = False
    # The last model call was answered with a failure, so a retry may follow.
    has_just_failed = False

    def __init__(self, run: Run, directories: dict[str, str] | None = None) -> None:
        """`directories` are the replay's, as `Relocation` takes them."""
        self.run = run
        self.relocation = Relocation(run, directories or {})
        # The indexes of the steps that are used up.
        self.used: set[int] = set()

    @abstractmethod
    def find(self, call: IncomingCall) -> Step | None:
        """Return an unused step that the call repeats, without using it up."""

    @abstractmethod
    def replay(self, call: IncomingCall, step: Step) -> Decision:
        """Decide on a call that repeats this step."""

    @abstractmethod
    def miss(self, call: IncomingCall) -> Decision:
        """Decide on a call that repeats no unused step: `Stop`, unless it needs none."""

    def use(self, step: Step) -> None:
        self.used.add(step.index)

    def was_recorded(self, call: IncomingCall) -> bool:
        """Return whether a step equals the call, used or not. Only asked if `covers_process`."""
        return False

    def is_volatile(self, step: int, expected: dict[str, Any], actual: dict[str, Any]) -> bool:
        """Return whether probes have shown that these fields of a step differ by themselves."""
        return False

    def bypassed_tools(self) -> list[str]:
        """Return the recorded tools that the agent has run without any hook seeing them."""
        return []

    @cached_property
    def placeholders(self) -> "PlaceholderMatcher":
        """Loaded on first use, since most replays never compare a redacted value."""
        from otel_agent_replay.redact.placeholder_matcher import PlaceholderMatcher

        return PlaceholderMatcher(takes_any_dummy=not self.covers_process)

    def take_findings(self) -> list[events.Event]:
        """Report what matching has tolerated since the last call, since the verdict can then not be `identical`."""
        if "placeholders" in vars(self) and (assumed := self.placeholders.take_new_assumptions()):
            return [events.PlaceholdersAssumed(assumed)]
        return []

    # The remaining methods are for a fork, when a call repeats no unused step.

    def next_chat(self, call: IncomingCall) -> Step | None:
        """Return the unused chat step that was due where this model call is made."""
        return None

    def replaced_model_step(self, call: IncomingCall) -> Step | None:
        """Return the unused model step whose answer a changed request can keep."""
        return self.next_chat(call)

    def is_chat(self, call: IncomingCall) -> bool:
        """Return whether this model call is a chat, as opposed to a request for embeddings."""
        return True

    def may_substitute(self, call: IncomingCall) -> bool:
        """Return whether a fork may answer the call in another way than `miss` does."""
        return True

    def find_anywhere(self, call: IncomingCall) -> Step | None:
        """Like `find`, also among the children of other steps."""
        return None

    def acknowledges_input(self, step: int) -> bool:
        """Return whether this step is a command that only acknowledges its standard input."""
        return False

    def miss_in_fork(self, call: IncomingCall) -> Decision | None:
        """Decide on a call that has no stub, if a fork treats it otherwise than `miss`."""
        return None
