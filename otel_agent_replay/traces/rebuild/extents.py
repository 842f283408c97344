"""Resolves the spans that report less than one model call, or more."""

from collections import defaultdict
from dataclasses import replace

from otel_agent_replay.traces.rebuild.nodes import Node, TraceGroups


def resolve(nodes: list[Node], groups: TraceGroups) -> list[Node]:
    """Return the nodes that remain, each for one call."""
    nodes = sorted(nodes, key=lambda node: node.order)
    _join_streams(nodes, groups)
    _split_shared(nodes)
    return [node for node in nodes if not node.merged_into]


def _join_streams(nodes: list[Node], groups: TraceGroups) -> None:
    """Give each stream the start of its request. Requests with equal prompts in one place differ only in time."""
    requests: dict[tuple[str, str | None, str], list[Node]] = defaultdict(list)
    for node in nodes:
        if not node.keys.stream:
            continue
        waiting = requests[node.keys.stream, node.span.parent_span_id, repr(sorted(node.span.resource.items()))]
        if node.parsed.extent == "request":
            waiting.append(node)
        elif waiting and groups.may_join(waiting[-1].span.trace_id, node.span.trace_id):
            request = waiting.pop()
            groups.join(request.span.trace_id, node.span.trace_id)
            request.merged_into, node.span = node, replace(node.span, start_ns=request.span.start_ns)


def _split_shared(nodes: list[Node]) -> None:
    """Replace a span that many calls wrote to by those calls' own spans. A failed call has none, so then it stays."""
    children: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.parent and node.parent.parsed.extent == "shared":
            children[node.parent].append(node)
    for shared, inner in children.items():
        calls = [node for node in inner if node.parsed.kind == "model"]
        for node in inner:
            node.parent = shared.parent
        if calls and not shared.parsed.failed:
            shared.merged_into = calls[-1]
        elif calls and shared.parsed.exchange.prompt.messages:
            del shared.parsed.missing["input"]
            shared.span = replace(shared.span, start_ns=max(node.span.end_ns for node in inner))
