"""Converts runs and steps to the plain JSON that `otr show --json` prints."""

import json
from dataclasses import asdict
from typing import Any

from otel_agent_replay.diff import conversations, messages
from otel_agent_replay.model import values
from otel_agent_replay.model.messages import Exchange
from otel_agent_replay.model.run import Function, Run, Step
from otel_agent_replay.model.tree import FUNCTION_KINDS, Tree
from otel_agent_replay.providers import exchange as exchanges
from otel_agent_replay.traces.tool_calls import FunctionStep, ToolCall, ToolCalls


def run_as_json(run: Run) -> dict[str, Any]:
    steps = [step_as_json(step) for step in run.steps if step.in_run]
    is_rebuilt = any(step.trace_id for step in run.steps)  # It already has a step for each tool that answered.
    entry = asdict(run.entry) | {"input": values.plain(run.entry.input)} if run.entry else None
    return {
        "trace_id": run.trace_id,
        "trace_ids": run.trace_ids,
        "span_id": run.span_id,
        "name": run.name,
        "conversation_id": run.conversation_id,
        "service": run.service,
        "forked_from": run.forked_from,
        "changes": run.changes,
        "stop": run.stop,
        "status": "running" if run.is_running else run.outcome,
        "entry": entry,
        "fidelity": run.fidelity,
        "gaps": run.gaps,
        "provenance": run.provenance,
        "result": values.plain(run.result) | {"stdout": "".join(part.text for part in run.stdout)},
        "steps": steps,
        "derived_tool_calls": [] if is_rebuilt else list(map(_call_as_json, pair_tool_calls(steps).derived())),
    }


def pair_tool_calls(steps: list[dict[str, Any]]) -> ToolCalls:
    """Return the tool calls that the models asked for in these steps, which are given as JSON."""
    calls = ToolCalls()
    chats = [step for step in steps if "request_model" in step]
    for chat in chats:
        if chat["outcome"] == "ok":
            calls.add_reply(chat["index"], chat["output"])
    for chat in chats:
        calls.add_prompt(chat["index"], chat["input"])
    calls.add_steps(
        FunctionStep(step["index"], step.get("call_id"), step["name"], step["input"], step["output"])
        for step in steps
        if step["kind"] in FUNCTION_KINDS
    )
    return calls


def _call_as_json(call: ToolCall) -> dict[str, Any]:
    return {
        "index": None,
        "kind": "tool",
        "name": call.name,
        "call_id": call.id,
        "model_step": call.model_step,
        "result_step": call.result_step,
        "outcome": call.outcome,
        "input": call.arguments,
        "output": call.result,
        "error": None,
    }


def step_as_json(step: Step) -> dict[str, Any]:
    return {
        "index": step.index,
        "span_id": step.span_id or None,
        **{name: value for name, value in (("trace_id", step.trace_id), ("call_id", step.call_id)) if value},
        "parent": step.parent or None,
        "kind": step.kind,
        "name": step.name,
        "fidelity": step.fidelity,
        "fidelity_reason": step.fidelity_reason or None,
        "outcome": step.outcome,
        "duration_ms": round(step.seconds * 1000, 3),
        **_content(step),
        "error": values.plain(step.error),
        **({"reconciled": step.reconciled} if step.reconciled else {}),
    }


def _content(step: Step) -> dict[str, Any]:
    match step.payload:
        case Exchange() as exchange:
            return _messages(exchange)
        case Function(arguments, output, items):
            return {"input": values.plain(arguments), "output": values.plain(items or output)}
    http = step.payload
    response = {**http.response, "body": _body(exchanges.response_body(http))} if http.response else None
    if step.kind == "http" or (parsed := exchanges.parse(http)) is None:
        return {"input": {**http.request, "body": _body(http.body)}, "output": response}
    view = _messages(parsed) | {"url": (http.sent or http.request)["url"]}
    if response and (parsed.reply.error or not parsed.reply.messages):
        view["response"] = response
    if parsed.reply.error:
        view["reported_error"] = parsed.reply.error
    return view


def _messages(exchange: Exchange) -> dict[str, Any]:
    prompt, reply = exchange.prompt, exchange.reply
    return {
        "input": messages.messages_of(prompt),
        "output": reply.messages,
        "request_model": prompt.model,
        "response_model": reply.model,
        "parameters": prompt.parameters,
        "tools": prompt.tools,
        "usage": reply.usage,
    }


def _body(data: bytes) -> Any:
    try:
        return json.loads(data, parse_constant=str)
    except (ValueError, RecursionError):
        try:
            return data.decode() or None
        except UnicodeDecodeError:
            return f"<{len(data)} bytes>"


def step_in_context(run: Run, step: Step) -> dict[str, Any]:
    """Return a step with the agent's `state` at that point, and what changed `since` the previous model call."""
    view = step_as_json(step)
    snapshots = (other for other in run.steps if other.kind == "state" and other.in_run and other.index <= step.index)
    view["state"] = {
        other.name: values.plain(other.function.input)["value"]
        for other in snapshots
        if "value" in (other.function.input or ())
    }
    previous = _previous_chat(run, step) if step.is_chat and "request_model" in view else None
    if previous and "request_model" in (earlier := step_as_json(previous)):
        settings = [name for name in ("request_model", "parameters", "tools") if earlier[name] != view[name]]
        changes = conversations.changes(earlier["input"], view["input"])
        view["since"] = {"step": previous.index, "messages": changes, "settings": settings}
    return view


def _previous_chat(run: Run, step: Step) -> Step | None:
    """Return the same agent's chat call before this one, if any."""
    tree = Tree(run.steps)

    def owner(other: Step) -> int:
        return next((outer.index for outer in tree.lineage(other.parent) if outer.kind in ("agent", "tool")), 0)

    earlier = (other for other in reversed(run.steps) if other.is_chat and other.in_run and other.index < step.index)
    return next((other for other in earlier if owner(other) == owner(step)), None)
