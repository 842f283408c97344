"""Merges spans that report the same call into one step."""

from collections import defaultdict

from otel_agent_replay.model.messages import parts_of
from otel_agent_replay.traces.dialects.parsed_span import SIDES, ParsedSpan
from otel_agent_replay.traces.rebuild.keys import JoinKeys
from otel_agent_replay.traces.rebuild.nodes import Node, TraceGroups

_PROCESS_KEYS = ("service.name", "service.instance.id", "host.name", "process.pid")


def merge(nodes: list[Node], groups: TraceGroups) -> list[Node]:
    """Return the steps that remain after merging, in order. An outer span gains the inner's content."""
    nodes = sorted(nodes, key=lambda node: node.order)
    _demote_wrappers(nodes)
    _merge_nested(nodes)
    _merge_overlapping([node for node in nodes if not node.merged_into], groups)
    return [node for node in nodes if not node.merged_into]


def _demote_wrappers(nodes: list[Node]) -> None:
    """Read a model's span as an agent's, if it only encloses an agent and repeats the answer of that agent's call."""
    for node in nodes:
        outer = node.parent.parent if node.parent and node.parent.parsed.kind == "agent" else None
        if outer and outer.parsed.kind == "model" and _are_same_kind(outer, node) and not _contents_differ(outer, node):
            outer.parsed, outer.keys = ParsedSpan("agent", outer.span.name), JoinKeys()


def _merge_nested(nodes: list[Node]) -> None:
    """Merge each span with the spans of the same call inside it, as when both a framework and its SDK are traced."""
    nested: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.parent and _are_same_kind(node.parent, node):
            nested[node.parent].append(node)
    for outer in sorted(nested, key=lambda node: -node.position):
        # Of several attempts, the outer span reports the one that it returned.
        outer_keys = set(outer.keys.same_call)
        *others, inner = sorted(nested[outer], key=lambda node: not outer_keys.isdisjoint(node.keys.same_call))
        if outer.parsed.kind == "tool" and (others or _contents_differ(outer, inner)):
            continue
        if others:
            outer.parsed.exchange.reply.usage = {}  # It may be their sum.
            outer.merged_into, inner.parent = inner, outer.parent
            for node in others:
                node.parent = outer.parent
            _combine_into(inner, outer, inner)
        else:
            inner.merged_into = outer
            _combine_into(outer, outer, inner)


def _merge_overlapping(nodes: list[Node], groups: TraceGroups) -> None:
    """Merge spans that share an id and overlap in time within one process.

    An id alone proves nothing, because a cache gives the same answer to many calls.
    """
    in_progress: dict[str, list[Node]] = defaultdict(list)
    # In an export without scopes, two instrumentations still name a call differently.
    scopes = {node: {node.span.scope or node.span.name} for node in nodes}
    for node in nodes:
        span, candidates = node.span, []
        for key in node.keys.same_call:
            in_progress[key] = [other for other in in_progress[key] if other.span.end_ns > span.start_ns]
            candidates += in_progress[key]
        for other in candidates:
            if (
                scopes[node].isdisjoint(scopes[other])
                and _are_same_kind(other, node)
                and not _contents_differ(other, node)
                and all(span.resource.get(key) == other.span.resource.get(key) for key in _PROCESS_KEYS)
                and groups.may_join(other.span.trace_id, span.trace_id)
            ):
                groups.join(other.span.trace_id, span.trace_id)
                scopes[other] |= scopes[node]
                node.merged_into = other
                _combine_into(other, other, node)
                other.parent = other.parent or node.parent
                break
        else:
            for key in node.keys.same_call:
                in_progress[key].append(node)


def _are_same_kind(node: Node, other: Node) -> bool:
    first, second = node.parsed, other.parsed
    if first.kind != second.kind or first.kind == "agent":
        return False
    if first.kind == "tool":
        return first.name == second.name or bool(first.call_id and first.call_id == second.call_id)
    return first.is_embedding == second.is_embedding and (first.kind == "model" or not _contents_differ(node, other))


def _contents_differ(node: Node, other: Node) -> bool:
    first, second = node.parsed, other.parsed
    if first.missing or second.missing:
        return False
    if first.kind == "model":
        texts = [parts_of(parsed.exchange.reply.messages, "text") for parsed in (first, second)]
        return len({"".join(part["content"] for part in value).strip() for value in texts}) > 1
    arguments = [parsed.content.get("input") for parsed in (first, second)]
    return all(isinstance(value, dict) for value in arguments) and arguments[0] != arguments[1]


def _combine_into(step: Node, outer: Node, inner: Node) -> None:
    """Give `step` the content of both spans. The inner one is nearer the wire, so it wins unless it holds less."""
    from_inner, from_outer, merged = inner.parsed, outer.parsed, step.parsed
    inner_lacks = set(SIDES) if from_inner.omits - from_outer.omits else from_inner.missing.keys()
    only_outer_has = inner_lacks - from_outer.missing.keys()
    prompt_source, other_source = (from_outer, from_inner) if "input" in only_outer_has else (from_inner, from_outer)
    reply_source = from_outer if "output" in only_outer_has else from_inner
    prompt, reply = prompt_source.exchange.prompt, reply_source.exchange.reply
    prompt.model = from_inner.exchange.prompt.model or from_outer.exchange.prompt.model
    prompt.tools = prompt.tools or other_source.exchange.prompt.tools
    prompt.parameters = from_outer.exchange.prompt.parameters | from_inner.exchange.prompt.parameters
    reply.id = from_inner.exchange.reply.id or from_outer.exchange.reply.id
    reply.model = from_inner.exchange.reply.model or from_outer.exchange.reply.model
    reply.usage = from_outer.exchange.reply.usage | from_inner.exchange.reply.usage
    merged.exchange.provider = from_inner.exchange.provider or from_outer.exchange.provider
    merged.exchange.prompt, merged.exchange.reply, merged.message_counts = prompt, reply, prompt_source.message_counts
    merged.missing = {side: cause for side, cause in from_outer.missing.items() if side in from_inner.missing}
    merged.omits = prompt_source.omits | reply_source.omits
    # The outer span knows best what a tool returned to its caller.
    outer_content = {side: value for side, value in from_outer.content.items() if side not in from_outer.missing}
    merged.content = from_inner.content | outer_content
    merged.call_id = from_outer.call_id or from_inner.call_id
    merged.failed = merged.failed or (inner.has_failed and not reply.messages and "output" not in merged.content)
    step.keys = JoinKeys(
        same_call=list(dict.fromkeys(inner.keys.same_call + outer.keys.same_call)),
        provides=list(dict.fromkeys(inner.keys.provides + outer.keys.provides)),
        requires=list(dict.fromkeys(inner.keys.requires + outer.keys.requires)),
        history=inner.keys.history or outer.keys.history,
        earlier_history=inner.keys.earlier_history or outer.keys.earlier_history,
    )
