"""Finds which model call continues which, within a trace and across traces.

Time only rules candidates out, since no call can continue a later one. If several still fit, none is chosen.
"""

from collections import defaultdict
from itertools import islice

from otel_agent_replay.traces.rebuild.keys import digest, last_model_turn
from otel_agent_replay.traces.rebuild.nodes import Node, TraceGroups

# A key that this many calls share distinguishes nothing.
_MAX_CANDIDATES = 64


def follow(steps: list[Node], groups: TraceGroups) -> None:
    """Set each step's `follows`, join their traces, and restore dropped prompts from the earlier calls."""
    nodes_by_key: dict[str, list[Node]] = defaultdict(list)
    latest_in_trace: dict[tuple[str, str], Node] = {}
    waiting: dict[str, dict[Node, None]] = defaultdict(dict)
    for node in steps:
        trace_id = node.span.trace_id
        for key in node.keys.requires:
            # An id that only one call provided may be continued more than once. A history may be shared by many.
            if len(nodes_by_key[key]) == 1 and not key.startswith("history:"):
                candidates = nodes_by_key[key]
            else:
                candidates = list(islice(waiting[key], _MAX_CANDIDATES))
            if earlier := latest_in_trace.get((trace_id, key)) or _choose(node, key, candidates, groups):
                node.follows = earlier
                groups.join(earlier.span.trace_id, trace_id)
                if node.parsed.kind == "model":
                    _restore_prompt(node, earlier)
                    if not node.has_failed:  # A failed call may be retried.
                        for provided_key in earlier.keys.provides:
                            waiting[provided_key].pop(earlier, None)
                break
        for key in node.keys.provides:
            nodes_by_key[key].append(node)
            latest_in_trace[trace_id, key] = node
            waiting[key][node] = None


def _choose(node: Node, key: str, candidates: list[Node], groups: TraceGroups) -> Node | None:
    """Return the one candidate that `node` continues, or None if there is none or it is ambiguous."""
    trace_id, keys = node.span.trace_id, node.keys
    if len(candidates) >= _MAX_CANDIDATES:
        return None
    if not keys.earlier_history and node.parsed.kind == "model" and not groups.traces[trace_id].is_lone_call:
        return None  # A new turn of a conversation, in a run of its own.
    fitting = [other for other in candidates if groups.may_join(other.span.trace_id, trace_id)]
    if key.startswith("history:"):
        service = node.span.resource.get("service.name")
        fitting = [other for other in fitting if other.span.resource.get("service.name") == service]
    for is_preferred in (
        lambda other: groups.find(other.span.trace_id) == groups.find(trace_id),
        lambda other: other.keys.history == keys.earlier_history,
        lambda other: groups.conversation(other.span.trace_id) == groups.conversation(trace_id),
        lambda other: other.span.resource == node.span.resource,
        lambda other: other.span.end_ns <= node.span.start_ns,
    ):
        fitting = list(filter(is_preferred, fitting)) or fitting
    return fitting[0] if len(fitting) == 1 else None


def _restore_prompt(node: Node, earlier: Node) -> None:
    """Restore the start of a prompt that a limit dropped, if the rest matches the earlier call's history."""
    parsed, earlier_parsed = node.parsed, earlier.parsed
    prompt, earlier_prompt = parsed.exchange.prompt, earlier_parsed.exchange.prompt
    if not node.span.dropped_attributes or earlier_parsed.missing:
        return
    if parsed.missing.get("input") == "dropped":
        counts, earlier_counts = parsed.message_counts, earlier_parsed.message_counts
        if not counts or not earlier_counts or counts[1] != earlier_counts[0]:
            return
        history = [*earlier_prompt.messages, *earlier_parsed.exchange.reply.messages[:1]]
        overlap = last_model_turn(prompt.messages) + 1
        if not 0 < overlap <= len(history) or digest(history[-overlap:]) != digest(prompt.messages[:overlap]):
            return
        prompt.messages = [*history[:-overlap], *prompt.messages]
        prompt.system_instructions = earlier_prompt.system_instructions
        del parsed.missing["input"]
    if prompt.model is None and parsed.exchange.reply.model == earlier_parsed.exchange.reply.model:
        prompt.model, prompt.parameters = earlier_prompt.model, prompt.parameters or earlier_prompt.parameters
    if earlier_prompt.tools[len(earlier_prompt.tools) - len(prompt.tools) :] == prompt.tools:
        prompt.tools = earlier_prompt.tools
