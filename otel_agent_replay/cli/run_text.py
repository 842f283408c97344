"""Formats a run, a step or a list of effects, each given as JSON, as lines for a terminal."""

import shlex
import shutil
import textwrap
from collections.abc import Collection, Iterator
from typing import Any

import click

from otel_agent_replay.cli.terminal import join_first
from otel_agent_replay.model.text import counted, dollars, one_line, printable, truncate
from otel_agent_replay.service.preview import as_text, part_text, preview_step

_MAX_STEP_NUMBERS = 12
_RESULT_END_LENGTH = 1000
_COLOURS = {"error": "red", "uncertain": "yellow", "cancelled": "yellow", "missing": "red", "redacted": "yellow"}
_HEADING_FIELDS = ("index", "kind", "name", "outcome", "fidelity", "duration_ms")


def _badge(word: str) -> str:
    return click.style(printable(word), fg=_COLOURS.get(word), dim=word not in _COLOURS)


def heading(step: dict[str, Any]) -> str:
    name = click.style(as_text(step["name"]).replace("\n", " "), bold=True)
    if step["index"] is None:
        return f"· tool {name}  {_badge(step['outcome'] if step['result_step'] else 'no result')} {_badge('derived')}"
    cost = step.get("cost_usd") and dollars(step["cost_usd"])
    badges = filter(None, (step["outcome"], step["fidelity"], f"{step['duration_ms']:.0f} ms", cost))
    return f"{step['index']} {printable(step['kind'])} {name}  {' '.join(map(_badge, badges))}"


def tree_lines(run: dict[str, Any], hidden: Collection[int] = ()) -> Iterator[str]:
    name = click.style(one_line(as_text(run["name"])), bold=True)
    yield f"{name}  {run['trace_id']}  {_badge(run['status'])} {_badge(run['fidelity'])}"
    if run["entry"]:
        yield "$ " + one_line(shlex.join(run["entry"]["command"]))
    if commit := run["provenance"].get("commit"):
        yield f"commit: {one_line(str(commit))}" + (
            " with uncommitted changes" if run["provenance"].get("dirty") else ""
        )
    yield from _cost_lines(run)
    if run["conversation_id"]:
        yield f"conversation: {as_text(run['conversation_id'])}"
    if run["forked_from"]:
        yield f"fork of {as_text(run['forked_from'])}: {truncate(as_text(' '.join(run['changes'])), 300)}"
    if run["stop"]:
        yield f"stopped: {one_line(run['stop']['reason'])}"
    if len(run["trace_ids"]) > 1:
        yield f"joined from {len(run['trace_ids'])} traces"
    yield from (f"incomplete: {as_text(gap)}" for gap in run["gaps"])
    derived_calls: dict[int, list[dict[str, Any]]] = {}
    for call in run["derived_tool_calls"]:
        derived_calls.setdefault(call["model_step"], []).append(call)
    children: dict[int | None, list[dict[str, Any]]] = {}
    for step in run["steps"]:
        if step["index"] not in hidden:
            children.setdefault(step["parent"], []).extend([step, *derived_calls.get(step["index"], ())])
    width = max(shutil.get_terminal_size((120, 0)).columns, 60)

    def subtree_lines(parent: int | None, indent: str) -> Iterator[str]:
        siblings = children.get(parent, [])
        for step in siblings:
            is_last = step is siblings[-1]
            yield f"{indent}{'└─' if is_last else '├─'} {heading(step)}"
            child_indent = indent + ("   " if is_last else "│  ")
            if preview := " ".join(truncate(preview_step(step), 2 * width).split()):
                yield f"{child_indent}  {truncate(preview, max(width - len(child_indent) - 4, 20))}"
            if step["index"] is not None:
                yield from subtree_lines(step["index"], child_indent)

    yield from subtree_lines(None, "")
    if hidden:
        yield click.style(f"{counted(len(hidden), 'routine step')} hidden; --all shows every step", dim=True)
    for name, value in run["result"].items():
        if value not in ("", None):
            yield f"{name.replace('_', ' ')}: {_without_middle(as_text(value).strip())}"
    yield from _fidelity_lines(run["steps"], width)


def _cost_lines(run: dict[str, Any]) -> Iterator[str]:
    if not (calls := [step for step in run["steps"] if "cost_usd" in step]):
        return
    unknown = [step for step in calls if step["cost_usd"] is None]
    line = f"cost: {dollars(run['cost_usd'])}"
    if uncounted := [step for step in unknown if "input_tokens" not in step.get("usage", ())]:
        line += f", since step {uncounted[0]['index']} reported no tokens"
    elif unknown:
        model = as_text(unknown[0]["request_model"] or unknown[0]["response_model"])
        line += f", since no price is known for {model}. Give one under `prices` in otr.toml"
    yield one_line(line)


def _fidelity_lines(steps: list[dict[str, Any]], width: int) -> Iterator[str]:
    """Yield each reason for reduced fidelity once and in full, since it may name the setting that fixes it."""
    numbers_by_reason: dict[tuple[str, str], list[str]] = {}
    for step in steps:
        if step["fidelity_reason"]:
            numbers_by_reason.setdefault((step["fidelity"], step["fidelity_reason"]), []).append(str(step["index"]))
    for (fidelity, reason), numbers in numbers_by_reason.items():
        noun = "steps" if len(numbers) > 1 else "step"
        yield f"{noun} {join_first(numbers, _MAX_STEP_NUMBERS)}, {_badge(fidelity)}:"
        lines = textwrap.wrap(as_text(reason), width - 2, break_long_words=False, break_on_hyphens=False)
        yield from (f"  {line}" for line in lines)


def step_lines(step: dict[str, Any]) -> Iterator[str]:
    yield heading(step)
    since = step.get("since")
    for name, value in step.items():
        if name in (*_HEADING_FIELDS, "since") or value in (None, {}, []):
            continue
        label = click.style(f"{name.replace('_', ' ')}:", bold=True)
        if "request_model" in step and name in ("input", "output"):
            yield label
            yield from _message_lines(value, since["messages"] if since and name == "input" else [])
        elif len(text := as_text(value)) < 100 and "\n" not in text:
            yield f"{label} {text}"
        else:
            yield f"{label}\n{textwrap.indent(as_text(value, indent=2), '  ')}"
    if since:
        changes = [f"{change['change']} message {change['position']}" for change in since["messages"]]
        changes += [f"changed {name.replace('_', ' ')}" for name in since["settings"]]
        label = click.style(f"since step {since['step']}:", bold=True)
        yield f"{label} {', '.join(changes) or 'nothing has changed'}"
        for change in since["messages"]:
            if previous := change["was"]:
                yield f"  message {change['position']} was, from {as_text(previous['role'])}:"
                yield from (textwrap.indent(part_text(part), "    ") for part in previous["parts"])


def _message_lines(messages: list[dict[str, Any]], changes: list[dict[str, Any]]) -> Iterator[str]:
    labels = {change["position"]: f"  ({change['change']})" for change in changes if change["is"]}
    for position, message in enumerate(messages):
        label = click.style(labels[position], fg="green") if position in labels else ""
        yield f"  {click.style(as_text(message['role']), fg='cyan')}{label}"
        yield from (textwrap.indent(part_text(part), "    ") for part in message["parts"])


def effect_lines(effects: list[dict[str, Any]]) -> Iterator[str]:
    for effect in effects:
        label = click.style(effect["effect"], fg="magenta")
        if step := effect.get("step"):
            yield f"{label}: {heading(step)}"
            if step["kind"] == "http":
                request = step["input"]
                request_line = f"{request['method']} {request['url']} {as_text(request['body'] or '')}"
                yield f"    {_shorten(request_line)}"
                yield f"    → {_shorten(preview_step(step))}"
            else:
                yield f"    {_shorten(preview_step(step))}"
        else:
            yield f"{label}: {effect['action']} {as_text(effect['path'])}"
        if answer := effect["model_answer"]:
            if isinstance(answer["output"], list):
                text = "; ".join(part_text(part) for message in answer["output"] for part in message["parts"])
            else:  # No provider could parse the call, so this is its HTTP response, if any.
                text = as_text(answer["output"])
            yield f"    model answer, step {answer['index']}: {_shorten(text)}"
        for cause in (*effect["decisions"], *effect["approvals"]):
            kind = "approval" if cause["kind"] == "human" else "decision"
            yield f"    {kind}, step {cause['index']}: {as_text(cause['name'])} {_shorten(preview_step(cause))}"


def _shorten(text: str) -> str:
    return truncate(" ".join(printable(truncate(text, 2000)).split()), 400)


def _without_middle(text: str) -> str:
    """Keep both ends of a long result: an answer says the most at its start, and a program's output at its end."""
    if (excess := len(text) - 2 * _RESULT_END_LENGTH) <= 0:
        return text
    notice = click.style(f"… {counted(excess, 'character')} left out; --json has them …", dim=True)
    return f"{text[:_RESULT_END_LENGTH]}\n{notice}\n{text[-_RESULT_END_LENGTH:]}"
