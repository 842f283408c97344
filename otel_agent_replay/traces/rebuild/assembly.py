"""Assembles a `Run` from the steps of joined traces."""

from otel_agent_replay.model import native, values
from otel_agent_replay.model.messages import is_final_tool, parts_of
from otel_agent_replay.model.run import RUN, Function, Run, RunResult, Step, worst_fidelity
from otel_agent_replay.model.span import Span
from otel_agent_replay.model.text import counted, truncate
from otel_agent_replay.redact import placeholders
from otel_agent_replay.traces.dialects import missing_content, parsed_span
from otel_agent_replay.traces.rebuild import omissions, tools
from otel_agent_replay.traces.rebuild.nodes import Node, Trace

_MAX_SPANS_NAMED = 10
_MAX_QUOTED_LENGTH = 200


def assemble(traces: list[Trace], nodes: list[Node], unread: list[Span]) -> Run:
    traces = sorted(traces, key=lambda trace: (trace.is_lone_call, trace.root.start_ns, trace.root.trace_id))
    root = traces[0].root
    # An agent at the root is the run, not a step of it.
    root_agents = (node for node in nodes if node.span is root and node.parsed.kind == "agent")
    root_agent = next(root_agents, None) if traces[0].has_ended else None
    omissions.restore(nodes)
    nodes = tools.complete([node for node in nodes if node is not root_agent or node.parsed.missing])
    numbers = {node: number for number, node in enumerate(nodes, start=1)}
    steps = [_step(node, numbers) for node in nodes]
    ends_with_call = bool(nodes) and (traces[0].is_lone_call or nodes[-1].span.span_id == root.span_id)
    has_calls = any(node.parsed.kind == "model" for node in nodes)
    # Before any model call, an agent's failure is the run's, even if its caller handled it.
    failed_agent = None if has_calls else next(filter(None, (trace.failed_agent for trace in traces)), None)
    has_failed = bool(failed_agent) or (nodes[-1].has_failed if ends_with_call else root.status == "error")
    gaps = [_explain_unread(unread)] if unread else []
    if failed_agent:
        gaps.append(_explain_failure(failed_agent))
    elif nodes or not unread:
        gaps += _gaps(nodes, traces)
    forked_from, changes, stop = native.read_fork(root)
    return Run(
        trace_id=root.trace_id,
        name=root.name,
        span_id=root.span_id,
        trace_ids=[trace.root.trace_id for trace in traces],
        conversation_id=next(filter(None, (trace.conversation_id for trace in traces)), None),
        forked_from=forked_from,
        changes=changes,
        stop=stop,
        started_at=root.start_ns // 10**6 / 1000,
        steps=steps,
        result={} if has_failed or stop else _result(nodes, root_agent),
        outcome="cancelled" if native.is_stopped_fork(root) else "error" if has_failed else "ok",
        gaps=gaps,
        is_running=not traces[0].has_ended and not failed_agent,
        unread_spans=[span.span_id for span in unread],
        fidelity="missing" if gaps else worst_fidelity(step.fidelity for step in steps),
    )


def _step(node: Node, numbers: dict[Node, int]) -> Step:
    span, parsed, parent = node.span, node.parsed, _parent(node)
    if parsed.is_embedding and parent and parent.parsed.kind != "agent" and not parent.parsed.missing:
        parsed.missing.clear()  # The vectors are not needed: the result of the step that used them is known.
    step = Step(
        index=numbers[node],
        kind=parsed.kind,
        name=parsed.name,
        parent=numbers.get(parent, RUN) if parent else RUN,
        span_id=span.span_id,
        trace_id=span.trace_id,
        start_ns=span.start_ns,
        seconds=max(span.end_ns - span.start_ns, 0) / 1e9,
        call_id=parsed.call_id,
        fidelity="missing" if parsed.missing else "rebuilt",
        fidelity_reason=missing_content.explain(parsed),
    )
    if node.is_redacted and not parsed.missing:
        step.fidelity, step.fidelity_reason = "redacted", placeholders.REASON
    if parsed.kind in ("tool", "retrieval"):
        step.payload = Function(values.encode(parsed.content.get("input")), values.encode(parsed.content.get("output")))
    if parsed.kind == "model":
        step.payload, step.name = parsed.exchange, parsed.exchange.name
        if parsed.is_embedding:
            parsed.exchange.reply.vectors = parsed.content.get("output", [])
    if node.has_failed:
        step.outcome, step.error = parsed_span.span_outcome(span, failed=True), parsed_span.span_error(span)
        parsed.exchange.reply.error = parsed_span.error_type(span)
    return step


def _parent(node: Node) -> Node | None:
    """Return the nearest enclosing step that is not a model call. Some SDKs run a tool inside the model call's span."""
    parent = node.parent and node.parent.representative
    while parent and parent.parsed.kind == "model" and parent is not node:
        node, parent = parent, parent.parent and parent.parent.representative
    return None if parent is node else parent


def _result(nodes: list[Node], root_agent: Node | None) -> RunResult:
    """Return the model's last text, or what the agent returned if it ended through a tool."""
    calls = [node for node in nodes if node.parsed.kind == "model" and not node.parsed.is_embedding]
    answer = calls[-1].parsed.exchange.reply.messages[:1] if calls else []
    texts = [part["content"] for part in parts_of(answer, "text") if not missing_content.missing_cause(part)]
    if texts and not parts_of(answer, "tool_call"):
        return {"answer": "".join(texts)}
    is_complete = calls and not calls[-1].parsed.missing
    returned = root_agent.parsed.content.get("output") if root_agent and is_complete else None
    return {} if returned is None else {"answer": values.encode(returned)}


def _awaits_tools(nodes: list[Node]) -> bool:
    """Return whether the last call asks for a tool, rather than gives a structured answer in the form of one."""
    last = nodes[-1].parsed.exchange
    calls = [call for call in parts_of(last.reply.messages[:1], "tool_call") if not is_final_tool(call["name"] or "")]
    is_loop = len(last.prompt.tools) > 1 or bool(parts_of(last.prompt.messages, "tool_call_response"))
    # Such a tool is forced. Where a span omits the settings, it shows by its name, which is that of a class.
    is_forced = last.prompt.parameters.get("request.tool_choice", "auto") != "auto"
    return any(is_loop or not (is_forced or (call["name"] or "")[:1].isupper()) for call in calls)


def _may_go_on(trace: Trace, nodes: list[Node]) -> bool:
    """Return whether the parent that a trace lacks may have more steps, rather than be a caller in another service."""
    if trace.root.is_local_root:
        return False
    is_cut_short = trace.root.status != "error" and _awaits_tools(nodes)
    return not trace.has_ended or trace.root.parent_is_remote is False or is_cut_short


def _explain_failure(agent: Span) -> str:
    message = parsed_span.span_error(agent)["value"][0]
    error = f"{parsed_span.error_type(agent)}: {truncate(message, _MAX_QUOTED_LENGTH)}".removesuffix(": ")
    return f"The trace holds no model call to replay, and {truncate(agent.name, _MAX_QUOTED_LENGTH)} failed ({error})."


def _explain_unread(spans: list[Span]) -> str:
    names = [f"{truncate(span.name, _MAX_QUOTED_LENGTH)} ({span.span_id})" for span in spans[:_MAX_SPANS_NAMED]]
    more = f" and {len(spans) - len(names):,} more" if len(spans) > len(names) else ""
    return (
        f"No step has the prompt, answer or token counts of {counted(len(spans), 'span')} not understood: "
        f"{', '.join(names)}{more}. Instrument the model's SDK, or record the agent with `otr run`."
    )


def _gaps(nodes: list[Node], traces: list[Trace]) -> list[str]:
    """Return what the run as a whole lacks, as sentences."""
    first = traces[0]
    if unfinished := next((trace.root for trace in traces if trace.steps and _may_go_on(trace, nodes)), None):
        return [
            f"The trace is unfinished: the span {unfinished.parent_span_id} above {unfinished.name} has not arrived. "
            "The run may still be going on, or its process died before it sent that span."
        ]
    if all(node.parsed.kind != "model" for node in nodes):
        return ["The trace holds no model call. Check that the SDK which makes them is instrumented."]
    starts_with_results = parts_of(nodes[0].parsed.exchange.prompt.messages[-1:], "tool_call_response")
    if first.is_lone_call and nodes[0].parsed.kind == "model" and not nodes[0].follows and starts_with_results:
        return [
            "The first call carries on from one that did not arrive, or that cannot be told from another "
            "conversation's. To keep a run's calls together, open one span around the agent's loop."
        ]
    if first.is_lone_call and _awaits_tools(nodes):
        return [
            "The trace is unfinished: the last call asks for a tool, and nothing follows. To show where a run ends, "
            "open one span around the agent's loop."
        ]
    return []
