"""The records that a recorder writes to the spool, and the notes inside them. docs/protocol.md describes each field.

A field of type `Any` holds typed JSON (`model.values`). Times are nanoseconds since the epoch.
"""

import posix  # The functions of `os` without our hooks.
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Final, Literal, NamedTuple, NotRequired

from otel_agent_replay.model.run import Http, Kind, Outcome, SentRequest, Step

if TYPE_CHECKING:
    from typing import TypedDict
else:

    class TypedDict:
        """A record is a plain dict at run time. Building real `TypedDict` classes would slow every agent's start."""

        def __init_subclass__(cls, total=True):
            pass


class NoteSource:
    """The sources that have a meaning of their own. A note of any other source is a read, such as of the clock."""

    STDOUT: Final = "stdout"  # The value is printed text.
    ENV: Final = "env"  # The site is a variable's name. Its value, or None, also holds for the command's later runs.
    FILE: Final = "file"  # A read. The site is a path, and the value is its content.
    SLEEP: Final = "sleep"  # A sleep has ended. The value is its seconds.
    TURN: Final = "turn"  # The value is the id of a step whose answer took effect. The site is empty or a `Delivery`.
    SOURCES: Final = "sources"  # The value maps source files to their digests.
    FINGERPRINT: Final = "fingerprint"  # The value is the fingerprint of the code of the tool that owns the note.
    TRACKED_FILE: Final = "tracked file"  # The site is a file under version control that a tool's body used.
    DETAILS: Final = "details"  # The value is what a replay compares of a call without matching on it.
    FILE_CHANGE: Final = "file change"  # The site is a path. The value is `[action, detail, the task's last step id]`.
    LITERAL: Final = "redacted literal"  # A read. The site is a file, and the value lists redacted values' positions.
    CREDENTIALS_FILES: Final = "credentials files"  # A read. The value lists those that the process tried to open.
    CREDENTIAL_VARIABLES: Final = "credential variables"  # A read. The value names those that the agent's code read.
    UNTRACKED_CODE: Final = "untracked code"  # A read. The value lists the sources and data that git did not track.
    UNSEEN_CHANGE: Final = "unseen change"  # A read. The site is a file that native code may have written.
    NATIVE_LIBRARIES: Final = "native libraries"  # A read. The value lists imported ones whose writes no hook sees.
    LIBRARIES: Final = "libraries"  # A read. The value lists those that are installed, loaded and imported.
    READ_BY_IMPORT: Final = "read by import"  # A read. The site is a file that a module read while it was imported.
    PROGRAM_INPUTS: Final = "program inputs"  # A read. The value is a digest of the files that any command may use.
    CONSTANTS: Final = "constants"  # A read. The value lists keyed hashes of the id-like words in uncommitted code.
    HOSTED_RUN: Final = "hosted run"  # The value is the trace id and id of the run that holds the owner's body.
    UNHOOKED: Final = "unhooked"  # The site names a client that reached the network through no hook.


class Note(NamedTuple):
    """A small fact, such as a read or printed text. It is stored as an array of these fields, in this order."""

    run: str  # The id of its run, or of the command.
    owner: str  # The id of the step or run that it belongs to.
    task: str  # As in `begin`.
    source: str  # A `NoteSource`, or what was read. It ends in `?` if a library made the read for itself.
    site: str  # Where in the code the read was made, unless the source says otherwise.
    value: Any  # What the read returned or raised, unless the source says otherwise.


def new_span_id() -> str:
    # From the operating system, so that ids neither depend on the agent's `random` nor change its state.
    return posix.urandom(8).hex()


def new_trace_id() -> str:
    return posix.urandom(16).hex()


def is_sampled(trace_id: str, sample_rate: float) -> bool:
    """Decide by the trace id, so that services with the same rate keep the same traces."""
    return int(trace_id[-13:], 16) < sample_rate * 16**13


def format_source(source: str, *, incidental: bool) -> str:
    """Return a read's source as a note spells it. A library makes an incidental read for its own purposes."""
    return f"{source}?" if incidental else source


def parse_source(source: str) -> tuple[str, bool]:
    """Return the source of a note's read, and whether the read is incidental."""
    return source.rstrip("?"), source.endswith("?")


def split_body(body: bytes, cuts: Iterable[int]) -> list[bytes]:
    """Split a response body into the chunks that it arrived in. `cuts` are their lengths."""
    return [body[start:end] for start, end in pairwise(accumulate(cuts, initial=0))]


def payload_parts(step: Step) -> dict[str, Any]:
    """Return a recorded step's payload in the parts that spools and spans store. `make_payload` is the inverse."""
    if isinstance(http := step.payload, Http):
        return {
            "input": http.request,
            "body": http.body,
            "output": http.response,
            "pieces": http.chunks,
            "sent": http.sent,
        }
    function = step.function
    return {"input": function.input, "body": b"", "output": function.output, "pieces": function.items, "sent": None}


class _Record(TypedDict, total=False):
    pid: int  # The writer adds this to every record.
    redacted: bool  # The writer adds this if redaction changed the record.
    body: bytes  # The reader adds this: the raw bytes that follow the JSON in a frame.


class Command(_Record):
    """The first record. The command is a run, unless it turns out to host runs of functions or requests."""

    type: Literal["command"]
    id: str  # Its span id.
    trace: str  # Its trace id. Its first step may replace this with that of the agent's own tracing.
    name: str  # Its script, module or program.
    entry: dict[str, Any]  # The fields of `Entry` that say how to start it again.
    time: int


class Checkout(_Record):
    """The state of the project's git checkout."""

    type: Literal["checkout"]
    facts: dict[str, Any]  # They become the provenance of the command's runs.
    time: int


class Process(_Record):
    """A process has joined the recording."""

    type: Literal["process"]
    packages: NotRequired[dict[str, str]]  # The installed versions, by name. Absent after a fork.
    command: NotRequired[list[str]]  # The interpreter's command line. Absent in a child of a recorded process.
    runtime: NotRequired[str]  # From the bridge, in place of `command`: `node` or `proxy`.
    forked_from: NotRequired[int]  # The parent's pid, after a fork.
    forked_at: NotRequired[int]  # The parent's time just before that fork.


class Begin(_Record):
    """A step or a run is about to be performed. The frame's raw bytes are an HTTP request's body."""

    type: Literal["begin"]
    id: str  # Its span id.
    run: str  # The id of its run or command. For a run, its own id.
    trace: str  # Its trace id.
    parent: str | None  # The id of the enclosing step or run. For a run, the caller's span id, if there is one.
    entry: Literal["function", "request", "job"] | None  # Set if it begins a run.
    start: NotRequired[dict[str, Any]]  # For a run, the fields of `Entry` that say how to make its call again.
    kind: Kind
    name: str
    task: str  # Its thread or task, named by the spawning site and a count. It starts with `@` in a child process.
    input: Any  # The arguments, or an `HttpRequest` for the kinds `model` and `http`.
    attributes: dict[str, Any]  # Standard attributes for its span.
    correlation: dict[str, str]  # The ids given to `otr.correlate`.
    missing: NotRequired[str]  # Why the call could not be recorded whole.
    setup: bool  # It opens a connection, which later runs may reuse.
    reruns: bool  # A tool whose body runs in every replay.
    effects: NotRequired[bool]  # A tool that is marked as having side effects.
    is_history: NotRequired[bool]  # It ended earlier without being stored, and is written now for a run that needs it.
    time: int


class HistoryLinks(TypedDict):
    """What a run may have found in its process's memory."""

    earlier_runs: int  # How many runs the process had started before it.
    links: Sequence[Sequence[str]]  # Each has a relation (`read`, `turn` or `conversation`), a trace id and a span id.


class End(_Record):
    """A step or a run has ended. The frame's raw bytes are an HTTP response's body."""

    type: Literal["end"]
    id: str  # As in its `begin`.
    output: NotRequired[Any]  # The result, or a `ResponseHead`. Absent if no answer came.
    error: NotRequired[Any]  # The exception that ended it.
    outcome: Outcome  # The assembler also finds failures that the answer reports, such as an HTTP status.
    unfinished: Literal["sending", "waiting", "reading"] | None  # Where it stopped short, if it did.
    cuts: NotRequired[list[int]]  # For HTTP, the lengths of the chunks in which the body arrived.
    first_chunk: NotRequired[int]  # For a model call, when the first of those chunks arrived.
    items: NotRequired[list[Any]]  # For any other kind, what it yielded after its result.
    sent: NotRequired[SentRequest]  # What a fork sent to the model in place of the agent's request.
    correlation: NotRequired[dict[str, str]]  # For a run, its final correlation ids.
    attributes: NotRequired[dict[str, Any]]  # For a run, more standard attributes for its span.
    history: NotRequired[HistoryLinks]  # For a run.
    provisional: NotRequired[bool]  # The run has its result, and ends with a later record, after its tasks.
    missing: NotRequired[str]  # Why the answer could not be recorded whole.
    time: int


class Notes(TypedDict):
    """The notes that a process has made since its last record."""

    type: Literal["notes"]
    notes: Sequence[Sequence[Any]]  # Each is a `Note`.
    redacted: list[str]  # The ids of the runs that have a redacted note.
    pid: NotRequired[int]


class Lost(_Record):
    """Some records could not be written, so a run is incomplete."""

    type: Literal["lost"]
    run: str | None  # Its id, or None for every run that is open.
    cause: str  # The reason, for the user.
    time: NotRequired[int]


class Identified(_Record):
    """A process has identified secrets, which records that a reader has already claimed may hold."""

    type: Literal["identified"]
    secrets: Sequence[
        Sequence[Any]
    ]  # For each spelling: its length, whether it has a space, its mark, its placeholder.


class Crash(_Record):
    """The command's main process is ending with an uncaught exception."""

    type: Literal["crash"]
    error: Any


class Exit(_Record):
    """The command has ended."""

    type: Literal["exit"]
    status: int | None  # Negative for a signal, and None if it is not known.
    stopped: bool  # The runner stopped a fork early, so its outcome is `cancelled`.
    time: int


Record = Command | Checkout | Process | Begin | End | Notes | Lost | Identified | Crash | Exit


class SpoolMetadata(TypedDict):
    """The content of `about.json`."""

    format: int  # 1 or 2. A reader skips a spool of a newer format.
    root: str  # The project's root directory.
    endpoint: str | None  # The OTLP endpoint to forward to, or None for the spool's own store.
    python: NotRequired[str]  # An interpreter that can run the forwarder or the drainer.
    settings: Any  # The project's settings, by name.
    resource: dict[str, str]  # The spans' resource attributes.
    run: dict[str, str]  # The command's `id` and `trace`.
    begins_late: NotRequired[bool]  # The recording began at a call of `instrument()`.
    fork: NotRequired[dict[str, str]]  # For a fork, the attributes that name its parent and its changes.
    tracked: NotRequired[list[str]]  # For a fork, the files that git tracks, since git cannot run in its sandbox.
