"""An external call that an agent makes, as a hook describes it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from otel_agent_replay.model.buffer import Buffer
from otel_agent_replay.model.run import Kind

# The largest request or response body that is recorded. A span must fit in an OTLP request of 64 MiB.
BODY_LIMIT = 24 * 2**20


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """An intercepted call. A replay matches it to a step by `kind`, `name`, `input` and `body`."""

    kind: Kind
    name: str
    input: Any = None
    body: bytes = b""
    # Replaces `body` for an upload that was spilled to disk. Never set in a replay.
    spilled_body: Buffer | None = None
    # Standard attributes for the span, such as `gen_ai.tool.call.id`.
    attributes: dict[str, Any] = field(default_factory=dict)
    # Perform it in a replay too, against its recorded children, and compare its result.
    rerun: bool = False
    # The tool is marked as having side effects.
    effects: bool = False
    # Connecting, or a handshake: done when a client first needs it, which in a replay may be elsewhere or never.
    setup: bool = False
    # A call to an embedded store. Older recordings and other instrumentations lack these, so their replays perform it.
    is_embedded: bool = False
    # It only waits for input. Timing decides whether a daemon thread makes one more before the program ends.
    listens: bool = False
    # Its client asks for each part before the agent does, and so also for a part that the agent never waited for.
    reads_ahead: bool = False
    # A Python program takes this command's stdout as data, so it is no launcher of it.
    is_captured: bool = False
    # Outside any run, this call starts one.
    entry: Literal["function", "request", "job"] | None = None
    # As `Entry.is_hosted` and `Entry.modules`, but with absolute paths.
    is_hosted: bool = False
    modules: dict[str, str] | None = None
    # As `RunHandle.hosts_runs`.
    hosts_runs: bool = False
    # The caller's (trace id, span id), for a request that came with a `traceparent`.
    # With no span id, it is the trace that the agent's runtime has chosen.
    remote_parent: tuple[str, str | None] | None = None
    # The id of its span, if the agent's runtime has chosen one.
    span_id: str = ""
    # When it began, if the recorder hears of it only afterwards.
    started_ns: int = 0
    # Why this call cannot be recorded in full, if it cannot.
    missing: str = ""
    # What else a replay compares, without matching on it: where the call goes, or what it saves.
    details: Any = None
    # The roots of a tool's fingerprint: its function and any receiver. Empty if unknown; None if it has no local body.
    code: tuple[Any, ...] | None = None
    # Why no replay can run that code, if none can.
    obstacle: str = ""
    # The last two are for a replay from another instrumentation's trace, which holds no types.
    # A tool's function, whose annotation gives the type of its result.
    function: Callable[..., Any] | None = None
    # Converts a plain result or a built-in exception to the library's own type.
    adapt: Callable[[Any], Any] | None = None

    @property
    def is_ordered(self) -> bool:
        """Whether it matters when this call ends, among concurrent ones."""
        return self.kind not in ("state", "decision") and not self.setup
