"""Each trace as a tree of the spans that are steps, and the grouping of traces into runs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from otel_agent_replay.model import attributes as names
from otel_agent_replay.model.messages import is_final_tool, parts_of
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.traces import dialects
from otel_agent_replay.traces.dialects import monocle
from otel_agent_replay.traces.dialects.parsed_span import ParsedSpan
from otel_agent_replay.traces.rebuild.keys import JoinKeys, join_keys_of


@dataclass(slots=True, eq=False)
class Node:
    """A span that is a step."""

    span: Span
    parsed: ParsedSpan
    keys: JoinKeys
    # The nearest step above it.
    parent: "Node | None"
    # Its position in a walk of its trace. Some clocks count in milliseconds, so starts can be equal.
    position: int
    # The node that replaces it, if two spans report one call.
    merged_into: "Node | None" = None
    # The model call that this one continues.
    follows: "Node | None" = None
    is_redacted: bool = False
    # Whether no span of the program's is around it.
    is_outermost: bool = False

    @property
    def order(self) -> tuple[int, int, int, str]:
        return self.span.start_ns, self.position, self.span.end_ns, self.span.trace_id

    @property
    def is_root(self) -> bool:
        return self.span.is_local_root

    @property
    def has_failed(self) -> bool:
        return self.parsed.failed or self.span.status == "error"

    @property
    def representative(self) -> "Node":
        """The node that remains for this call after duplicates are merged."""
        node = self
        while node.merged_into:
            node = node.merged_into
        return node


@dataclass(slots=True)
class Trace:
    # The span that stands for the trace: one that has no parent here.
    root: Span
    spans: dict[str, Span]
    logs: dict[str, list[LogRecord]] = field(default_factory=dict)  # By span id.
    # Whether the spans around its steps have ended, though their own parent may be elsewhere.
    has_ended: bool = False
    steps: list[Node] = field(default_factory=list)
    conversation_id: str | None = None
    # The ids of linked traces. A span that links to several is a batch, and ties none of them together.
    links: set[str] = field(default_factory=set)

    @property
    def is_lone_call(self) -> bool:
        """Whether the trace is a single call, with no span around it."""
        return bool(self.steps) and self.steps[0].is_outermost and self.steps[0].parsed.kind != "agent"

    @property
    def failed_agent(self) -> Span | None:
        """The first span of an agent or of its framework that failed."""
        agents = (node.span for node in self.steps if node.parsed.kind == "agent" and node.has_failed)
        steps = {node.span.span_id for node in self.steps}
        failed = (span for span in _walk(self.spans) if span.status == "error" and span.span_id not in steps)
        return next(chain(agents, filter(dialects.dialect_of, failed)), None)

    def ancestors(self, span: Span) -> Iterator[Span]:
        """Yield the spans around a span, innermost first."""
        seen = {span.span_id}
        while (parent := self.spans.get(span.parent_span_id or "")) and parent.span_id not in seen:
            seen.add((span := parent).span_id)
            yield span

    def spans_outside_calls(self, *, with_agents: bool) -> Iterator[tuple[Span, list[LogRecord]]]:
        """Yield the spans that are neither a step nor part of a model call, with their log records."""
        kinds = {node.span.span_id: node.parsed.kind for node in self.steps}
        nearest_kind: dict[str | None, str | None] = {}
        for span in _walk(self.spans):
            kind = kinds.get(span.span_id)
            nearest_kind[span.span_id] = kind or nearest_kind.get(span.parent_span_id)
            if nearest_kind[span.span_id] != "model" and (kind is None or (with_agents and kind == "agent")):
                yield span, self.logs.get(span.span_id, [])


def read(spans: Iterable[Span], logs: Iterable[LogRecord], correlation: Sequence[str] = ()) -> dict[str, Trace]:
    """Parse spans into traces, by trace id. Our own spans are skipped."""
    by_trace: dict[str, dict[str, Span]] = defaultdict(dict)
    for span in spans:
        if names.RUN_ID not in span.attributes:
            by_trace[span.trace_id][span.span_id] = span
    logs_of = _logs_by_span(logs)
    traces = {}
    for trace_id, trace_spans in sorted(by_trace.items()):
        nearest_step: dict[str | None, Node | None] = {}
        for position, span in enumerate(_walk(trace_spans)):
            if not position:
                trace = traces[trace_id] = Trace(span, trace_spans)
            node = nearest_step.get(span.parent_span_id)
            own_logs = trace.logs[span.span_id] = logs_of.get((trace_id, span.span_id), [])
            if parsed := dialects.read(span, own_logs):
                is_wrapped = span.parent_span_id == trace.root.span_id and monocle.is_wrapper(trace.root)
                keys = join_keys_of(parsed, is_lone_call=span.parent_span_id is None or is_wrapped)
                trace.steps.append(node := Node(span, parsed, keys, node, position))
                node.is_outermost = is_wrapped or (span is trace.root and parsed.extent != "shared")
                records: list[Span | LogRecord] = [span, *own_logs]
                node.is_redacted = any(part.attributes.get(names.FIDELITY) == "redacted" for part in records)
            nearest_step[span.span_id] = node
            trace.conversation_id = trace.conversation_id or dialects.conversation_of(span, correlation)
            if len(linked := {link.trace_id for link in span.links} - {trace_id}) == 1:
                trace.links |= linked
        _find_end(trace)
        if correlation:
            labels = (span.attributes.get(key) for key in correlation for span in _walk(trace_spans))
            label = next((str(label) for label in labels if label not in (None, "")), None)
            trace.conversation_id = label or trace.conversation_id
    return traces


def _find_end(trace: Trace) -> None:
    """Note whether a trace has ended.

    Without its root, it has if agents or failed spans enclose all of its steps, or if its one topmost span encloses a
    final answer.
    """
    if trace.root.is_local_root:
        trace.has_ended = True
        return
    tops: dict[str | None, Span] = {}
    for span in _walk(trace.spans):
        tops[span.span_id] = tops.get(span.parent_span_id, span)
    kinds = {node.span.span_id: node.parsed.kind for node in trace.steps}
    enclosing = [tops[span_id] for span_id in kinds] or [trace.root]
    trace.has_ended = all(
        kinds[top.span_id] == "agent" if top.span_id in kinds else top.status == "error" for top in enclosing
    )
    is_enclosed = trace.root.span_id not in kinds and all(top is trace.root for top in tops.values())
    if trace.has_ended:
        trace.root = enclosing[-1]  # Of several agents, the last one has the run's outcome.
    elif is_enclosed and trace.root.parent_is_remote is None:
        trace.has_ended = _ends_with_answer(trace.steps)


def _ends_with_answer(steps: list[Node]) -> bool:
    """Return whether the last call to end is a model's answer. One inside a tool is not, since the tool ends later."""
    calls = [node for node in steps if node.parsed.kind != "agent" and not is_final_tool(node.parsed.name)]
    last = max(calls, key=lambda node: (node.span.end_ns, node.parsed.kind != "model", node.position), default=None)
    if last is None or last.has_failed or "output" in last.parsed.missing:
        return False
    answer = last.parsed.exchange.reply.messages[:1]
    if asked := parts_of(answer, "tool_call"):
        return all(is_final_tool(call["name"] or "") for call in asked)
    return bool(parts_of(answer, "text")) and answer[0].get("finish_reason") != "tool_call"


def _walk(spans: dict[str, Span]) -> Iterator[Span]:
    """Yield spans depth first, with siblings by start time. Spans whose parents form a cycle come last."""
    ordered = sorted(spans.values(), key=lambda span: (span.start_ns, span.end_ns, span.span_id))
    children = defaultdict(list)
    for span in reversed(ordered):
        children[span.parent_span_id if span.parent_span_id in spans else None].append(span)
    pending, seen = [*reversed(ordered), *children[None]], set()
    while pending:
        if (span := pending.pop()).span_id not in seen:
            seen.add(span.span_id)
            pending += children[span.span_id]
            yield span


def _logs_by_span(logs: Iterable[LogRecord]) -> dict[tuple[str | None, str | None], list[LogRecord]]:
    """Return the log records by (trace id, span id), deduplicated and in time order."""
    distinct = {
        (log.trace_id, log.span_id, log.time_ns, log.event_name, repr(log.body), repr(log.attributes)): log
        for log in logs
    }
    by_span = defaultdict(list)
    for log in sorted(distinct.values(), key=lambda log: log.time_ns):
        by_span[log.trace_id, log.span_id].append(log)
    return by_span


class TraceGroups:
    """A union-find of the traces that are one run. Traces of different conversations never join."""

    def __init__(self, traces: dict[str, Trace]) -> None:
        self.traces = traces
        self._leaders: dict[str, str] = {}
        self._conversations = {trace_id: trace.conversation_id for trace_id, trace in traces.items()}

    def find(self, trace_id: str) -> str:
        while (leader := self._leaders.get(trace_id, trace_id)) != trace_id:
            self._leaders[trace_id] = self._leaders.get(leader, leader)
            trace_id = leader
        return trace_id

    def conversation(self, trace_id: str) -> str | None:
        return self._conversations.get(self.find(trace_id))

    def may_join(self, trace_id: str, other_id: str) -> bool:
        return len({self.conversation(trace_id), self.conversation(other_id)} - {None}) < 2

    def join(self, trace_id: str, other_id: str) -> None:
        if self.may_join(trace_id, other_id) and (leader := self.find(trace_id)) != (follower := self.find(other_id)):
            self._conversations[leader] = self.conversation(trace_id) or self.conversation(other_id)
            self._leaders[follower] = leader

    def join_linked(self) -> None:
        """Join traces by their links.

        Whole runs that link to one trace without steps, such as a scheduler's, stay apart. Lone calls are joined.
        """
        for trace_id, trace in self.traces.items():
            for linked in sorted(trace.links):
                other = self.traces.get(linked)
                if trace.is_lone_call or (other and other.steps and (trace.steps or other.is_lone_call)):
                    self.join(linked, trace_id)
