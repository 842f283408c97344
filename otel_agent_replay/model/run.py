"""A run and its steps, as loaded from spans and used by a replay."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired, TypedDict, Union

from otel_agent_replay.model.attributes import FORMAT_VERSION

if TYPE_CHECKING:  # Recording needs no messages, and their dataclasses would add 1.5 ms to each start.
    from otel_agent_replay.model.messages import Exchange

# Any value as `model.values.encode` writes it. The annotation tells `model.validation` to check its tags.
TypedJson = Annotated[Any, "typed JSON"]

Kind = Literal["model", "tool", "retrieval", "http", "db", "process", "human", "agent", "state", "decision"]
Outcome = Literal["ok", "error", "cancelled", "uncertain"]
Fidelity = Literal["exact", "rebuilt", "redacted", "missing"]

HTTP_KINDS = ("model", "http")
# A request to a service is a run if it makes one of these.
AGENT_KINDS = ("model", "tool", "retrieval")
_BEST_TO_WORST: tuple[Fidelity, ...] = ("exact", "rebuilt", "redacted", "missing")

# The owner of a step or a read that is inside no step: the run itself, or the process's start-up before it.
RUN = 0
PROLOGUE = -1


def worst_fidelity(fidelities: Iterable[Fidelity]) -> Fidelity:
    return max(fidelities, key=_BEST_TO_WORST.index, default="exact")


# The sources of the reads that hold the directories of the project, of HOME and of the Python environment.
PROJECT_DIRECTORY = "project folder"
HOME_DIRECTORY = "home folder"
ENVIRONMENT_DIRECTORY = "environment folder"
DIRECTORIES = (PROJECT_DIRECTORY, HOME_DIRECTORY, ENVIRONMENT_DIRECTORY)
# That of the read that holds a process's id.
PROCESS_ID = "process id"
# Ends the task name of a call that sequential code made while an earlier response of that task was still open.
CONTINUED = "continued"
# That of a draw from the system's entropy. Its value is never recorded.
ENTROPY = "os.urandom"
# The source of a read that names a library's file whose content was not recorded. Its value has the file's size in
# `bytes`, and in `downloads` the names of the requests that fetched it.
LIBRARY_FILE = "library file"
# Among the digests of a source file: the run itself changed the file.
CHANGED_BY_RUN = "changed by the run"

# The source of a read that names the tasks that were running when a run ended, and says if it had waited for each.
UNFINISHED_TASKS = "unfinished tasks"

# The `runtime` in the provenance of a run that the proxy recorded.
PROXY = "proxy"

# The method of a request that opens a WebSocket.
WEBSOCKET = "WEBSOCKET"
# The names of a WebSocket's steps: a wait for a message, which is of the kind `human`, and a `state` that is sent.
RECEIVE = "websocket receive"
SEND = "websocket send"

# The fingerprint of a tool that counts as changed whenever any of the project's source files has.
WHOLE_PROJECT = "project"
# The fingerprint of a tool that a fork skipped although it had changed. It matches no code.
STALE = "stale"
# The action of a file change that a library made in native code, so that its content is unknown.
NATIVE_WRITE = "native write"
# Starts a name in `Run.environment` whose value lists the variables that a process's commands could inherit.
INHERITED = "inherited by commands"
# Precedes the action of a change to a file whose name a library chose. It is compared only if the code has changed.
BY_LIBRARY = "library "
# The key that names the library, in the `detail` of its write to a file whose content may hold a login.
WRITTEN_BY = "written by"
# The action of a change to a hidden file that may be a library's own state. It is never compared. Its `detail` lists
# the names by which the project's source makes the call that led to it.
LIBRARY_STATE = f"{BY_LIBRARY}state"


class HttpRequest(TypedDict):
    method: str
    url: str
    # By lower-case name, without the credentials.
    headers: dict[str, str]
    # `HEADER: ORIGIN` for each credential, and `cookie NAME: ORIGIN` for each cookie. Format 1 has no such list.
    credentials: NotRequired[list[str]]
    # The names of the headers whose values a library generated.
    generated: NotRequired[list[str]]
    # For a model call: the `variable` that each API key came from, with its `header` and `scheme`.
    keys: NotRequired[list[dict[str, str]]]


class ResponseHead(TypedDict):
    status: int
    reason: str
    # [name, value] pairs, in the order received.
    headers: list[list[str]]


class SentRequest(TypedDict):
    """What a fork sent to the model in place of the agent's own request."""

    url: str
    body: str


@dataclass(slots=True)
class Http:
    """The payload of an HTTP call, including a model call whose bytes were recorded."""

    request: HttpRequest
    body: bytes = b""
    response: ResponseHead | None = None
    # The response's body, split as it arrived.
    chunks: list[bytes] = field(default_factory=list)
    sent: SentRequest | None = None

    def response_header(self, name: str) -> str:
        """Return the first value of a response header, given in lower case, or "" if there is none."""
        headers = self.response["headers"] if self.response else ()
        return next((value for key, value in headers if key.lower() == name), "")


@dataclass(slots=True)
class Function:
    """The payload of any call that is neither HTTP nor a model call: a tool, a query, a command."""

    input: TypedJson = None
    output: TypedJson = None
    # What it yielded, if it is a generator or a stream.
    items: list[TypedJson] = field(default_factory=list)


# An `Exchange` is a model call that is known only by its messages, as in another instrumentation's trace.
Payload = Union[Http, "Exchange", Function]


def make_payload(
    kind: str, input: Any, body: bytes, output: Any, pieces: list[Any], sent: SentRequest | None = None
) -> Http | Function:
    """Return the payload for the fields under which spools and spans store a call of any kind."""
    if kind in HTTP_KINDS:
        return Http(input, body, output, pieces, sent)
    return Function(input, output, pieces)


class Reconciliation(TypedDict):
    """What an operator found out about an uncertain step: its `result` or its `error`. A script keeps only `why`."""

    by: NotRequired[str]
    why: str
    result: NotRequired[Any]
    error: NotRequired[str]


@dataclass(slots=True)
class Step:
    """A recorded call: its request, its answer, then any chunks or items, then any error."""

    index: int
    kind: Kind
    name: str
    payload: Payload = field(default_factory=Function)
    error: TypedJson = None
    outcome: Outcome = "ok"
    # The phase in which the step stopped early: `sending`, `waiting` for its answer, or `reading` chunks or items.
    # With the outcome `ok`, the agent left the rest unread.
    unfinished: Literal["sending", "waiting", "reading"] | None = None
    # The number of the step that it was made inside, or 0 for the run, or -1 for the prologue.
    parent: int = RUN
    # The thread or asyncio task that made it. Empty for its parent's own.
    task: str = ""
    # A tool whose body runs in every replay.
    reruns: bool = False
    # A tool that is marked as having side effects.
    effects: bool = False
    # Connecting, or a handshake. A replay may make it anywhere, any number of times.
    setup: bool = False
    # For a database call that a library made for its own purposes, such as a session store: its package.
    library: str = ""
    # False for what the process did around the run, such as its start-up. Such steps are numbered after the run's own.
    in_run: bool = True
    # A read that an earlier request of the process made. It answers a call that a cache had saved this run.
    is_earlier: bool = False
    span_id: str = ""
    seconds: float = 0.0
    fidelity: Fidelity = "exact"
    fidelity_reason: str = ""
    reconciled: Reconciliation | None = None
    # Set only for an earlier read, and in a rebuilt run, which may span several traces.
    trace_id: str = ""
    start_ns: int = 0
    # The id by which a model asked for this tool.
    call_id: str | None = None
    # A hash of the code that a tool's body could reach. Empty if none was recorded.
    fingerprint: str = ""
    # The tracked files that its body read.
    tracked_files: list[str] = field(default_factory=list)
    # The clients through which its body made external calls that no hook saw.
    unhooked: list[str] = field(default_factory=list)
    # `Call.details`, where they were recorded.
    details: TypedJson = None

    @property
    def http(self) -> Http:
        """The payload of a step that is known to be an HTTP call."""
        if not isinstance(self.payload, Http):
            raise TypeError(f"step {self.index} ({self.name}) is not an HTTP call")
        return self.payload

    @property
    def function(self) -> Function:
        """The payload of a step that is known to be neither an HTTP call nor a model call."""
        if not isinstance(self.payload, Function):
            raise TypeError(f"step {self.index} ({self.name}) is not a function call")
        return self.payload

    @property
    def exchange(self) -> "Exchange | None":
        """The payload, if this is a model call that is known only by its messages."""
        return None if isinstance(self.payload, Http | Function) else self.payload

    @property
    def awaits_message(self) -> bool:
        """Whether this is the wait of a WebSocket that was still open when the recording ended."""
        return self.outcome == "uncertain" and self.kind == "human" and self.name == RECEIVE

    @property
    def is_chat(self) -> bool:
        return self.kind == "model" and not (self.name.startswith("embeddings") or self.name.endswith("/embeddings"))


@dataclass(slots=True)
class Reads:
    """The values that one function took from one source, in order. For a file, `site` is its path."""

    source: str
    site: str
    values: list[TypedJson]
    step: int = RUN
    task: str = ""
    # A library read them for its own purposes.
    incidental: bool = False


@dataclass(slots=True)
class Printed:
    """Text that one task of one step wrote to standard output."""

    text: str
    step: int = RUN
    task: str = ""


@dataclass(slots=True)
class FileChange:
    """A change that the project's code made to a file, or tried to make."""

    # `write`, `append`, `update`, `remove`, `rename`, or the name of another function of `os`.
    # For `signal`, the path is the name of the command that received it.
    action: str
    path: str
    # What was written, as text or a digest; or the new name, mode or size.
    detail: TypedJson = None
    step: int = RUN
    task: str = ""
    # The step that its task had made last.
    after: int = RUN

    def describe(self) -> str:
        if self.action == "signal":
            return f"the signal to `{self.path}`"
        return f"the file change `{self.action} {self.path}`"


@dataclass(slots=True)
class Entry:
    """How a run starts. Every entry has a command; a function, a request or a job is reached through it."""

    kind: Literal["command", "function", "request", "job"] = "command"
    name: str = ""
    input: TypedJson = None
    command: list[str] = field(default_factory=list)
    # The interpreter's own command line, where `command` is a wrapper such as `uv run`.
    python_command: list[str] = field(default_factory=list)
    # The working directory, relative to the project's root.
    folder: str = "."
    # `tools`, `entries`, `packages` and `stopwatches` are the settings of those names at recording time.
    tools: list[str] = field(default_factory=list)
    entries: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    stopwatches: bool = False
    # The value of PYTHONHASHSEED, if it was fixed.
    hash_seed: str | None = None
    # The recording began at the program's call of `instrument()`, and lacks what came before.
    begins_late: bool = False
    # A server or a worker made the call, rather than the program's own flow.
    is_hosted: bool = False
    # The modules to import in order to make the call, each with its file if that is in the project.
    modules: dict[str, str] = field(default_factory=dict)
    # The process held this run alone, so it is replayed from its start to its exit.
    whole_process: bool = True
    # For a process that hosted many runs: the clients whose calls no hook saw, before this run.
    unhooked: list[str] = field(default_factory=list)


# An answer may reach its asyncio task well after it came: once its connection is closed, or its thread has returned.
Delivery = Literal["<closed>", "<returned>"]
CLOSED: Delivery = "<closed>"
RETURNED: Delivery = "<returned>"
# A step's number, a sleep as (step, task, site), or a delivery as (step, "", which).
Turn = int | tuple[int, str, str]


def order_without(order: list[Turn], steps: set[int]) -> list[Turn]:
    """Return the order without the turns of these steps."""
    return [turn for turn in order if (turn if isinstance(turn, int) else turn[0]) not in steps]


class RunResult(TypedDict, total=False):
    """What was recorded of a run's end."""

    # Of an entry function or a request.
    returned: TypedJson
    yielded: list[TypedJson]
    raised: TypedJson
    # Of the process.
    exit_status: int
    crashed_with: TypedJson
    # Of another instrumentation's trace.
    answer: TypedJson


class ForkStop(TypedDict):
    """Why a fork did not run to its end."""

    # The nearest step of the fork's parent.
    step: int | None
    reason: str
    # By path, the fields in which that step's request and the fork's differ.
    expected: dict[str, Any]
    actual: dict[str, Any]


@dataclass(slots=True)
class Run:
    """One execution of an agent: how it started, its steps, what it read and how it ended."""

    trace_id: str
    name: str = ""
    span_id: str = ""
    trace_ids: list[str] = field(default_factory=list)
    conversation_id: str | None = None
    service: str | None = None
    # For a fork: its parent's trace id, and the options that made it.
    forked_from: str | None = None
    changes: list[str] = field(default_factory=list)
    stop: ForkStop | None = None
    # When it started, in seconds since the epoch. 0 if that is not known.
    started_at: float = 0.0
    entry: Entry | None = None
    steps: list[Step] = field(default_factory=list)
    reads: list[Reads] = field(default_factory=list)
    environment: dict[str, str | None] = field(default_factory=dict)
    # The order in which concurrent answers reached the agent. Empty if nothing ran concurrently.
    order: list[Turn] = field(default_factory=list)
    stdout: list[Printed] = field(default_factory=list)
    file_changes: list[FileChange] = field(default_factory=list)
    # The digests of each source file that the run depends on: several if the run changed it.
    sources: dict[str, list[str]] = field(default_factory=dict)
    result: RunResult = field(default_factory=RunResult)
    outcome: Outcome = "ok"
    # What the recording lacks, each as a sentence.
    gaps: list[str] = field(default_factory=list)
    # For another instrumentation's run: its outermost span has yet to arrive.
    is_running: bool = False
    # The ids of another instrumentation's spans that show a model call which is in no step.
    unread_spans: list[str] = field(default_factory=list)
    # The clients whose calls no hook saw, except those inside a body that a replay skips.
    unhooked: list[str] = field(default_factory=list)
    # What it was recorded with: the `commit`, whether that was `dirty`, `packages`, `weights`, `workflow_version`,
    # and a `runtime` other than Python.
    provenance: dict[str, Any] = field(default_factory=dict)
    fidelity: Fidelity = "exact"
    # All of its spans came from this store's own spool. Any other run is a received one.
    trusted: bool = False
    # The version of the format that it was recorded in.
    format: int = FORMAT_VERSION
    # For a script's run: the values of the `--redact` that it was written with.
    redacted_with: list[str] = field(default_factory=list)

    def mentioned_directories(self, unless: Mapping[str, str] = {}) -> dict[str, str]:
        """Return, by source, the recorded directories that a call or result mentions and that are not in `unless`."""
        recorded = {reads.source: str(reads.values[0]) for reads in self.reads if reads.source in DIRECTORIES}
        moved = {source: name for source, name in recorded.items() if name not in ("/", unless.get(source))}
        payloads = [step.payload for step in self.steps] if moved else []
        requests = ((http.request, http.body) for http in payloads if isinstance(http, Http))
        inputs = (function.input for function in payloads if isinstance(function, Function))
        texts = map(repr, chain([self.result], self.stdout, self.file_changes, requests, inputs)) if moved else ()
        return {source: name for text in texts for source, name in moved.items() if name in text}
