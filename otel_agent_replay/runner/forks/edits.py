"""Application of a fork's edits to a run."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from otel_agent_replay.analysis import json_view
from otel_agent_replay.diff import fields, messages
from otel_agent_replay.model import values
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.messages import Exchange, Message, Reply
from otel_agent_replay.model.plan import ForkPlan
from otel_agent_replay.model.run import Function, Http, Payload, ResponseHead, Run, Step, order_without
from otel_agent_replay.model.tree import FUNCTION_KINDS, Tree, last_step_index, numbered_step, reachable_step
from otel_agent_replay.model.values import TAG
from otel_agent_replay.providers import exchange as exchanges
from otel_agent_replay.providers import parts, responses
from otel_agent_replay.runner.forks.options import ForkOptions

_MAX_CHOICES_SHOWN = 30


@dataclass(frozen=True, slots=True)
class Rewrite:
    """An edit of a prompt in any API's format: from `step` on, the nth value that equals `old` is sent as `new`."""

    step: int
    old: Any
    nth: int
    new: Any

    def applied_to(self, request: Any) -> Any:
        seen = -1

        def visit(value: Any) -> Any:
            nonlocal seen
            if type(value) is type(self.old) and value == self.old:
                seen += 1
                return self.new if seen == self.nth else value
            if isinstance(value, dict):
                return {key: visit(item) for key, item in value.items()}
            return [visit(item) for item in value] if isinstance(value, list) else value

        return visit(request)


@dataclass(slots=True)
class EditedRun:
    run: Run
    fork_options: ForkOptions
    plan: ForkPlan
    rewrites: list[Rewrite] = field(default_factory=list)


def apply(run: Run, fork_options: ForkOptions, run_tools: list[str]) -> EditedRun:
    plan = ForkPlan(live_from=fork_options.live_from, stubs={stub.name: stub.result for stub in fork_options.stubs})
    plan.keeps_answers = fork_options.keep_answers
    edited = EditedRun(replace(run, steps=list(run.steps)), fork_options, plan)
    is_open_ended = not run.result and fork_options.live_from == last_step_index(run) + 1
    if fork_options.live_from is not None and not is_open_ended:
        numbered_step(run, fork_options.live_from)
    for edit in fork_options.edits:
        _set(edited, reachable_step(edited.run, edit.step, run_tools), edit.path, edit.value)
    return edited


def _set(edited: EditedRun, step: Step, path: list[str], new: Any) -> None:
    sides = ["input", "output"] if step.is_chat else ["output"]
    if step.kind in ("agent", "state", "decision"):
        sides = []
    if not path or path[0] not in sides:
        choices = f"Choose from: {', '.join(f'{step.index}.{side}' for side in sides)}."
        remedy = choices if sides else "It takes no answer from outside, so change a step that leads to it."
        raise OtrError(f"--set cannot change {'.'.join([str(step.index), *path])} ({step.kind} {step.name}). {remedy}")
    if path[0] == "input":
        _set_prompt(edited, step, path[1:], new)
        return
    live_from = edited.plan.live_from
    if step.is_chat and live_from is not None and step.index >= live_from:
        raise OtrError(f"Step {step.index} cannot be both set and live. Give --live-from a later step.")
    run = edited.run
    stale = {child.index for child in Tree(run.steps).descendants(step.index)}
    answered = with_answer(step, path[1:], new)
    run.steps = [answered if other is step else other for other in run.steps if other.index not in stale]
    run.order = order_without(run.order, stale)
    edited.plan.changed_answers.append(step.index)


def with_answer(step: Step, path: list[str], new: Any) -> Step:
    """Return a copy of the step that succeeded, with the part of its output at `path` replaced."""
    location = f"{step.index}.output"
    payload: Payload
    if step.kind == "model":
        payload = _model_answer(step, path, new, location)
    elif step.kind == "http":
        payload = _http_answer(step, path, new, location)
    else:
        payload = _function_answer(step.function, path, new, location)
    ended = replace(step, payload=payload, error=None, outcome="ok", unfinished=None)
    ended.reruns &= step.kind not in FUNCTION_KINDS
    if step.fidelity == "missing":
        ended.fidelity, ended.fidelity_reason = "rebuilt", ""
    return ended


def _function_answer(function: Function, path: list[str], new: Any, location: str) -> Function:
    if not function.items:
        return replace(function, output=_with_value(function.output, path, new, location))
    items = _with_value(function.items, path, new, location)
    if not isinstance(items, list):
        raise OtrError(f"{location} was streamed, so it must be a list.")
    return replace(function, items=items)


def _exchange(step: Step) -> Exchange:
    if not step.is_chat or (exchange := exchanges.read(step)) is None:
        raise OtrError(f"Step {step.index} ({step.name}) has no messages to change.")
    return exchange


def _model_answer(step: Step, path: list[str], new: Any, location: str) -> Exchange | Http:
    exchange = _exchange(step)
    if not path and isinstance(new, str):
        reply_messages = [parts.answer([parts.text(new)], "stop", {})]
    else:
        changed = _with_value(exchange.reply.messages, path, new, location)
        reply_messages = _validate_messages(values.plain(changed), location)
    reply = Reply(exchange.reply.id, exchange.reply.model, reply_messages, exchange.reply.usage)
    if step.exchange:
        return replace(exchange, reply=reply)
    head, chunks = responses.respond(step.http.request["url"], exchanges.request_body(step.http), reply)
    return replace(step.http, response=head, chunks=chunks)


def _validate_messages(value: Any, location: str) -> list[Message]:
    def is_part(part: Any) -> bool:
        needed = {"text": "content", "reasoning": "content", "tool_call": "name"}
        return isinstance(part, dict) and isinstance(part.get(needed.get(str(part.get("type")), "type")), str)

    def is_message(message: Any) -> bool:
        message_parts = message.get("parts") if isinstance(message, dict) else None
        return isinstance(message_parts, list) and all(map(is_part, message_parts))

    if not (isinstance(value, list) and value and all(map(is_message, value))):
        raise OtrError(f"{location} must be text, or messages in the shape that `otr show --step N --json` gives.")
    for part in (part for message in value for part in message["parts"] if part["type"] == "tool_call"):
        part.setdefault("id", None)
    return [{"role": "assistant", **message, "finish_reason": "stop"} for message in value]  # type: ignore[typeddict-item]


def _http_answer(step: Step, path: list[str], new: Any, location: str) -> Http:
    old = json_view.step_as_json(step)["output"] or {"status": 200, "reason": "OK", "headers": [], "body": None}
    changed = values.plain(_with_value(old, path, new, location))
    if not isinstance(changed, dict) or not isinstance(changed.get("status"), int):
        raise OtrError(
            f"{location} must have a `status` and a `body`. To change one, set {location}.body or {location}.status."
        )
    body = changed.get("body")
    content = (body or "").encode() if isinstance(body, str | None) else json.dumps(body).encode()
    if body == old["body"]:
        content = exchanges.response_body(step.http)
    framing = ("content-length", "content-encoding", "transfer-encoding")
    headers = [pair for pair in changed.get("headers") or old["headers"] if pair[0].lower() not in framing]
    headers = headers or [["content-type", "text/plain" if isinstance(body, str) else "application/json"]]
    headers.append(["content-length", str(len(content))])
    reason = old["reason"] if changed["status"] == old["status"] else ""
    head = ResponseHead(status=changed["status"], reason=reason, headers=headers)
    return replace(step.http, response=head, chunks=[content])


def _set_prompt(edited: EditedRun, step: Step, path: list[str], new: Any) -> None:
    old = messages.messages_of(_exchange(step).prompt)
    changed = values.plain(_with_value(old, path, new, f"{step.index}.input"))
    before, after = fields.differences({"input": old}, {"input": changed})
    request = old if step.exchange else exchanges.request_body(step.http)
    rewrites = list(_rewrites(step.index, old, changed, []))
    if before.keys() != after.keys() or any(rewrite.applied_to(request) == request for rewrite in rewrites):
        raise OtrError(
            f"Only the texts of a prompt can be changed, as with {step.index}.input.0.parts.0.content. "
            "To add or drop messages, change the agent's code and use --live-from."
        )
    earlier = edited.plan.changed_prompts.get(step.index, ({}, {}))
    edited.plan.changed_prompts[step.index] = earlier[0] | before, earlier[1] | after
    edited.rewrites += rewrites[::-1]  # The last first, so that the others' `nth` stays valid.


def _rewrites(step: int, old: Any, new: Any, earlier_values: list[Any]) -> Iterator[Rewrite]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            yield from _rewrites(step, old[key], new.get(key, old[key]), earlier_values)
    elif isinstance(old, list) and isinstance(new, list):
        for pair in zip(old, new, strict=False):
            yield from _rewrites(step, *pair, earlier_values)
    else:
        if old != new:
            yield Rewrite(step, old, earlier_values.count(old), new)
        earlier_values.append(old)


def _with_value(typed: Any, path: list[str], new: Any, location: str) -> Any:
    """Return a copy of typed JSON with `new` at `path`. `location` names the value in error messages.

    Paths follow the value as `otr show` prints it, and types are preserved.
    """
    if not path:
        return values.encode_like(typed, new)
    if isinstance(typed, str):  # Many tools return their JSON as text.
        with suppress(ValueError):
            if isinstance(inner := json.loads(typed), dict | list):
                return json.dumps(values.plain(_with_value(inner, path, new, location)), ensure_ascii=typed.isascii())
    if isinstance(typed, dict) and typed.get(TAG) in ("object", "tuple", "set", "frozenset", "Set"):
        field = "base" if "base" in typed else "value"
        return typed | {field: _with_value(typed[field], path, new, location)}
    key, rest = path[0], path[1:]
    if isinstance(typed, dict) and typed.get(TAG) in ("dict", "Map"):
        named = {str(values.plain(name)): item for name, item in typed["value"]}
        changed = _with_value(named, path, new, location)
        return typed | {"value": [[name, changed[str(values.plain(name))]] for name, _ in typed["value"]]}
    if isinstance(typed, dict) and TAG not in typed and key in typed:
        return typed | {key: _with_value(typed[key], rest, new, f"{location}.{key}")}
    if isinstance(typed, list) and re.fullmatch(r"-?\d{1,9}", key) and -len(typed) <= int(key) < len(typed):
        index = int(key) % len(typed)
        return [*typed[:index], _with_value(typed[index], rest, new, f"{location}.{key}"), *typed[index + 1 :]]
    raise OtrError(f"{location} has no part {key!r}. {_describe_choices(typed)}")


def _describe_choices(typed: Any) -> str:
    if isinstance(typed, dict) and typed and TAG not in typed:
        more = f" and {len(typed) - _MAX_CHOICES_SHOWN} more" if len(typed) > _MAX_CHOICES_SHOWN else ""
        return f"It has: {', '.join(list(typed)[:_MAX_CHOICES_SHOWN])}{more}."
    if isinstance(typed, list) and typed:
        return f"It has the items 0 to {len(typed) - 1}."
    return "It has no parts, so set it whole."
