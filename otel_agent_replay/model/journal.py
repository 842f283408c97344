"""The events that a replay reports to the verdict, and their form as JSON lines.

Each class's docstring and comments are its entry in docs/protocol.md.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, dataclass_transform

from otel_agent_replay.model.errors import OtrError

EVENT_TYPES: dict[str, type["Event"]] = {}


@dataclass_transform()
class Event:
    """Base class of the events. Its subclasses are written like dataclasses.

    Real dataclasses would add about 15 ms to the start of every replay.
    """

    # The class's name in snake case, which is the `event` key in JSON.
    tag: ClassVar[str]
    field_names: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        cls.tag = re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).lower()
        cls.field_names = tuple(cls.__annotations__)
        EVENT_TYPES[cls.tag] = cls

    def __init__(self, *positional: Any, **named: Any) -> None:
        vars(self).update(zip(self.field_names, positional, strict=False), **named)

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.field_names}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.fields() == other.fields()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.fields().items())})"


def encode(event: Event) -> bytes:
    """Return the event as one line of ASCII JSON."""
    return json.dumps({"event": event.tag, **event.fields()}).encode() + b"\n"


def decode(line: bytes) -> Event:
    """Parse one line. An event that is not understood is an error, since it may be the one that reports a failure."""
    try:
        fields = json.loads(line)
        event_type = EVENT_TYPES[fields.pop("event")]
        event = event_type(**{name: fields[name] for name in event_type.field_names if name in fields})
        event.fields()  # Raises if a required field is absent.
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise OtrError(f"The replay's journal has a line that is not a valid event ({error!r}).") from error
    return event


class Started(Event):
    """The player is installed in the agent's first process. A replay without this event never passes."""

    # The version of each installed package, by name.
    packages: dict[str, str] | None = None
    # The directories of the project, of HOME and of the environment, by the source of their reads.
    directories: dict[str, str] | None = None


class EarlierRunsStarted(Event):
    """The plan's earlier runs are being replayed. Nothing that is blocked from here to `entry_reached` counts."""


class EntryReached(Event):
    """The program called the run's entry function, or received its request."""


class EntryDiffers(Event):
    """The program called the entry function with other arguments than the recorded ones."""

    # The recorded call, normalized.
    expected: dict[str, Any]
    # The replay's call, normalized.
    actual: dict[str, Any]


class Instrumented(Event):
    """The program reached `instrument()`, where its recording began. Earlier file changes are not compared."""

    # The files that were open for writing. The recording lacks the writes to them.
    open_files: list[str]


class Matched(Event):
    """A call matched a step."""

    step: int
    # The steps inside it, which count as used because its body was skipped.
    skipped: Sequence[int] = ()
    # Whether its body runs.
    ran: bool = False


class SetupMatched(Event):
    """A set-up step, such as connecting, answered a call that was made elsewhere than in the recording."""

    step: int


class EarlierReadUsed(Event):
    """A read of an earlier request answered a call that the recorded run did not make."""

    step: int


class BodySkipped(Event):
    """A tool's recorded result was returned without running its body."""

    step: int
    # Whether the tool's code has changed. `unknown` if the recording has no fingerprint of it.
    status: Literal["unchanged", "changed", "unknown"]
    # Why a changed body could not run.
    obstacle: str = ""


class LibrariesDiffer(Event):
    """An unchanged tool can reach libraries that are not the recorded ones, so its body runs if it can."""

    step: int
    # By name, the recorded version and today's. A library that is not installed has null.
    versions: dict[str, list[str | None]]
    # Why the body could not run.
    obstacle: str = ""


class LibrariesUnchecked(Event):
    """The project has changed, and an unchanged tool that may depend on what it gives a library could not run."""

    step: int
    # The packages through which the project may reach the libraries that the tool uses.
    packages: list[str]
    # The imported names that the project configures, such as `os` in `os.environ[name] = value`.
    configured: list[str]
    # Why the body could not run.
    obstacle: str
    # Whether a data file or the command's arguments have changed, which a library may read unseen.
    has_other_inputs: bool


class BodyEnded(Event):
    """The body of a step, or the entry function, ended."""

    # The step's index, or 0 for the entry function.
    step: int
    # What it `returned`, `yielded` and `raised`, as typed JSON.
    result: dict[str, Any]


class DetailsDiffer(Event):
    """A matched call's details, which play no part in matching, are not the recorded ones."""

    step: int
    # The replay's details, as typed JSON.
    details: Any


class CredentialsDiffer(Event):
    """A matched request's credentials or cookies do not have exactly the recorded placeholders."""

    step: int
    # The replay's, as in the request.
    credentials: list[str]


class CheckPassed(Event):
    """A request's credentials passed a check, such as of a signature."""

    # Its method, number, key, content and outcome, as in a read of the source `check`.
    check: Sequence[Any]
    # Whether it got the outcome of the recorded check in its position, which may have been of something else.
    is_assumed: bool = False


class CredentialsFilesOpened(Event):
    """The credentials files, in the project or mounted, that a process had tried to open when it ended."""

    files: list[str]


class CredentialVariablesRead(Event):
    """The variables with a credential's name that the agent's own code had read when a process ended."""

    names: list[str]


class ValuesDiffer(Event):
    """A probe matched a call whose values differ, or the agent sent other values in the middle of a step."""

    step: int
    # The recorded values of the fields that differ, by path.
    expected: dict[str, Any]
    # The replay's values of those fields.
    actual: dict[str, Any]
    # What differs, as a report names it.
    part: str = "call"
    # Whether the replay stops. A probe goes on.
    stops: bool = False


class NewSource(Event):
    """In a probe, code drew on randomness, or the agent's own code read a value, where the recording did not."""

    source: str
    # The function that did so.
    site: str


class WentIdle(Event):
    """The runner ended a replay that was only waiting."""

    seconds: float


class Missed(Event):
    """A call matched no step. The replay stops, unless the call starts a process."""

    kind: str
    name: str
    # The call, normalized.
    call: dict[str, Any]
    # The step inside which the call was made.
    parent: int = 0
    # The task that made it.
    task: str = ""


class Mismatched(Event):
    """A call does not fit another instrumentation's trace, or a fork's edits. The replay stops."""

    # `unknown`: no step is like it. `used_up`: its step was answered before. `differs`: from the nearest step.
    # `tool_ran`: likewise, only in the result of a tool that no hook saw. `prompt_edited`: by the fork.
    cause: Literal["unknown", "used_up", "differs", "tool_ran", "prompt_edited"]
    # The kind of the nearest step, or else of the call.
    kind: str
    # The name of the nearest step, or else of the call.
    name: str
    # The nearest step, if there is one.
    step: int | None = None
    # The recorded values of the fields that differ, by path.
    expected: Any = None
    # The replay's values of those fields.
    actual: Any = None


class Diverged(Event):
    """The agent departed from the recording, and the replay stops."""

    step: int | None
    # A sentence for the report.
    reason: str
    # The recorded values of the fields that differ, by path.
    expected: Any = None
    # The replay's values of those fields.
    actual: Any = None


class Incomplete(Event):
    """The recording lacks something that the agent needs, and the replay stops."""

    step: int | None
    # A sentence for the report.
    reason: str
    # The recorded values of the fields that differ, by path.
    expected: Any = None
    # The replay's values of those fields.
    actual: Any = None


class Unverifiable(Event):
    """A trace can neither confirm nor refute what the agent did. The replay goes on, and cannot pass."""

    step: int | None
    # A sentence for the report.
    reason: str


class Blocked(Event):
    """A side effect was prevented."""

    # `write`, `process` or `network`.
    kind: str
    # The path, command or address.
    target: str
    # Whether the agent got an error that changes its course. False for a discarded write and for telemetry.
    refused: bool = False


class Warned(Event):
    """Something that the user should know, and that does not affect the verdict."""

    # A sentence for the report.
    message: str


class StdoutWritten(Event):
    """The agent printed, or a skipped tool's recorded output was printed again."""

    # The text. Bytes that are not UTF-8 are lone surrogates.
    text: str
    # The step inside which it was printed.
    step: int = 0
    # The task that printed it.
    task: str = ""
    # Whether a command printed it to its parent or to a file, and not to the run's stdout.
    is_captured: bool = False


class FileChanged(Event):
    """The project's code changed a file, in the sandbox."""

    # `write`, `append`, `update`, `remove`, `rename`, or the name of another function of `os`.
    action: str
    path: str
    # What was written, as text or a digest; or the new name, mode or size.
    detail: Any = None
    # The step inside which it was changed.
    step: int = 0
    # The task that changed it.
    task: str = ""
    # The latest step of that task.
    after: int = 0


class NativeAccess(Event):
    """Native code did something that no recording holds. If the code has changed, the replay cannot pass."""

    # `write` for a change to a file, `writer` for a call of a library that is known to write, `network` for a lookup
    # or a connection that failed, or `callback` for a function of the agent's that a database driver was given.
    kind: str
    # The path, library, address or function.
    target: str


class CodeChanged(Event):
    """The project's code, or a tracked file that it uses, is not the recorded one."""


class InputFileDiffers(Event):
    """A file that was served from the recording is different or gone today."""

    path: str


class LibraryFileSought(Event):
    """A library looked for a file that the recording names without its content."""

    path: str
    # Its size here, or None if it is missing.
    size: int | None
    # How many steps had been matched by then.
    matched: int


class IdGenerated(Event):
    """The agent's own code generated a UUID that was not recorded. It is not excused as a library's id."""

    id: str


class PlaceholdersAssumed(Event):
    """The agent produced values that fit placeholders, and that cannot be verified without the placeholders' key."""

    # The value that stood in for each placeholder.
    values: dict[str, str]


class SecretFound(Event):
    """The proxy has met a secret that the agent fetched by itself. The runner redacts it from reports and forks."""

    # The variable that held it, or another kind of placeholder.
    kind: str
    value: str


class DateMapped(Event):
    """Behind the proxy, a field spelled today's date or time where the recording has its own."""

    step: int | None
    path: str


class VariableUnset(Event):
    """In a replay of another instrumentation's trace, the agent's code read an environment variable that is unset."""

    name: str


class ToolsBypassed(Event):
    """In a replay of another instrumentation's trace, the agent ran tools that no hook intercepted."""

    names: list[str]
    # The `MODULE:FUNCTION` of each tool whose definition was found.
    functions: dict[str, str]


class WentLive(Event):
    """In a fork, a model call was sent to the provider."""

    # The step that it replaces, if there is one.
    step: int | None


class AnswerKept(Event):
    """In a fork, a changed model request got the answer of a recorded one."""

    step: int


class Acknowledged(Event):
    """In a fork, a write got the acknowledgement of a recorded one that had other values."""

    step: int
    # The fields of that answer which hold data that the agent is not seen to use.
    doubtful: Sequence[str] = ()


class Stubbed(Event):
    """In a fork, a stub answered a call."""

    name: str
    is_tool: bool = False


class StaleRead(Event):
    """In a fork, a call's recorded answer is out of date, since a write has changed. The fork stops."""

    step: int
    # The step of that write.
    write: int


class SourcesLoaded(Event):
    """The project's modules that a process had loaded when it ended."""

    # Their absolute paths.
    files: list[str]


class LibrariesLoaded(Event):
    """The libraries that the first process had loaded when it ended. A suite preloads them for later runs."""

    # Their modules' names.
    modules: list[str]


class Crashed(Event):
    """The first process ended with an uncaught exception."""

    # The exception, as typed JSON.
    error: Any
