"""Rebuilds runs from another instrumentation's spans and log records, in any order and with any duplicates."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from otel_agent_replay.model.run import Run
from otel_agent_replay.model.span import LogRecord, Span
from otel_agent_replay.traces.rebuild import assembly, continuations, duplicates, extents, nodes, unread


def rebuild(spans: Iterable[Span], logs: Iterable[LogRecord] = (), correlation: Sequence[str] = ()) -> list[Run]:
    """Return the runs in these traces, oldest first. `correlation` names attributes that hold a conversation's id.

    A trace is in at most one run. One with no model call, tool or retrieval is in none, unless a run links to it, its
    agent failed, or a span of it was not understood. Nor is an embeddings call that is a trace by itself, since nothing
    says which run it served.
    """
    traces = nodes.read(spans, logs, correlation)
    groups = nodes.TraceGroups(traces)
    steps = extents.resolve([node for trace in traces.values() for node in trace.steps], groups)
    steps = duplicates.merge(steps, groups)
    continuations.follow(steps, groups)
    groups.join_linked()
    members, steps_of = defaultdict(list), defaultdict(list)
    for trace_id, trace in traces.items():
        members[groups.find(trace_id)].append(trace)
    for node in steps:
        steps_of[groups.find(node.span.trace_id)].append(node)
    runs = []
    for key in steps_of | members:
        unread_spans = unread.find(members[key], steps_of[key])
        if _has_calls(steps_of[key]) or unread_spans or any(trace.failed_agent for trace in members[key]):
            runs.append(assembly.assemble(members[key], steps_of[key], unread_spans))
    return sorted(runs, key=lambda run: run.started_at)


def join_keys(spans: Iterable[Span], logs: Iterable[LogRecord] = ()) -> set[str]:
    """Return the keys of these traces. Only traces that share a key can be in one run, and `rebuild` decides."""
    keys = set()
    for trace_id, trace in nodes.read(spans, logs).items():
        keys |= {f"trace:{linked_id}" for linked_id in (trace_id, *trace.links)}
        for node in trace.steps:
            keys.update(node.keys.provides, node.keys.requires, filter(None, [node.keys.stream]))
    return keys


def _has_calls(steps: list[nodes.Node]) -> bool:
    return any(
        (node.parsed.kind != "agent" or node.parsed.missing) and not (node.parsed.is_embedding and node.is_root)
        for node in steps
    )
