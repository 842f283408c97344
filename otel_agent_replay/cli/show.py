"""`otr show`"""

import json
import shlex
import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from otel_agent_replay.cli.options import chosen_trace, run_options, store_option
from otel_agent_replay.cli.terminal import printable, strict_json
from otel_agent_replay.converter.showing import run_as_json
from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.launcher import stored

_NUMBERS_SHOWN = 12
_COLOURS = {"error": "red", "uncertain": "yellow", "cancelled": "yellow", "missing": "red", "redacted": "yellow"}


@click.command("show")
@run_options
@click.option("--step", "index", type=int, metavar="N", help="One step, in full.")
@click.option("--json", "in_json", is_flag=True, help="Print JSON.")
@store_option
def command(
    trace_id: str | None, last: bool, span_id: str | None, index: int | None, in_json: bool, store: Path
) -> None:
    """Show a run as a tree of steps, or one step in full."""
    with stored.using(store, chosen_trace(trace_id, last), span_id) as run:
        click.echo(_shown(run_as_json(run), index, in_json))


def _shown(run: dict[str, Any], index: int | None, in_json: bool) -> str:
    step = next((step for step in run["steps"] if step["index"] == index), None)
    if index is not None and step is None:
        steps = f"Its steps are 1 to {run['steps'][-1]['index']}." if run["steps"] else "It has no steps."
        raise OtrError(f"This run has no step {index}. {steps}")
    if in_json:
        return strict_json(step or run)
    return "\n".join(_step_lines(step) if step else _tree_lines(run))


def _word(word: str) -> str:
    return click.style(printable(word), fg=_COLOURS.get(word), dim=word not in _COLOURS)


def _text(value: Any, indent: int | None = None) -> str:
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent))


def _heading(step: dict[str, Any]) -> str:
    name = click.style(_text(step["name"]).replace("\n", " "), bold=True)
    marks = " ".join(map(_word, (step["outcome"], step["fidelity"], f"{step['duration_ms']:.0f} ms")))
    return f"{step['index']} {printable(step['kind'])} {name}  {marks}"


def _tree_lines(run: dict[str, Any]) -> Iterator[str]:
    name = click.style(_text(run["name"]), bold=True)
    yield f"{name}  {run['trace_id']}  {_word(run['status'])} {_word(run['fidelity'])}"
    if run["entry"]:
        yield "$ " + _text(shlex.join(run["entry"]["command"]))
    if run["conversation_id"]:
        yield f"conversation: {_text(run['conversation_id'])}"
    if len(run["trace_ids"]) > 1:
        yield f"joined from {len(run['trace_ids'])} traces"
    yield from (f"incomplete: {_text(gap)}" for gap in run["gaps"])
    children: dict[int | None, list[dict[str, Any]]] = {}
    for step in run["steps"]:
        children.setdefault(step["parent"], []).append(step)
    width = max(shutil.get_terminal_size((120, 0)).columns, 60)

    def branches(parent: int | None, stem: str) -> Iterator[str]:
        for step in (siblings := children.get(parent, [])):
            is_last = step is siblings[-1]
            yield f"{stem}{'└─' if is_last else '├─'} {_heading(step)}"
            below = stem + ("   " if is_last else "│  ")
            if gist := " ".join(_gist(step)[: 2 * width].split()):
                room = max(width - len(below) - 3, 20)
                yield f"{below}  {gist if len(gist) <= room else gist[: room - 1] + '…'}"
            yield from branches(step["index"], below)

    yield from branches(None, "")
    for name, value in run["result"].items():
        if value not in ("", None):
            yield f"{name.replace('_', ' ')}: {_text(value).strip()[-2000:]}"
    yield from _reason_lines(run["steps"], width)


def _reason_lines(steps: list[dict[str, Any]], width: int) -> Iterator[str]:
    """Each reason once and in full, since it may name the setting that mends the lack."""
    indexes: dict[tuple[str, str], list[str]] = {}
    for step in steps:
        if step["fidelity_reason"]:
            indexes.setdefault((step["fidelity"], step["fidelity_reason"]), []).append(str(step["index"]))
    for (fidelity, reason), numbers in indexes.items():
        more = f" and {len(numbers) - _NUMBERS_SHOWN} more" if len(numbers) > _NUMBERS_SHOWN else ""
        yield f"{'steps' if numbers[1:] else 'step'} {', '.join(numbers[:_NUMBERS_SHOWN])}{more}, {_word(fidelity)}:"
        lines = textwrap.wrap(_text(reason), width - 2, break_long_words=False, break_on_hyphens=False)
        yield from (f"  {line}" for line in lines)


def _gist(step: dict[str, Any]) -> str:
    output = step["output"]
    if step["error"]:
        return _text(step["error"])
    if "request_model" in step and output:
        return "; ".join(_part(part) for message in output for part in message["parts"])
    if step["input"] is None and output is None:
        return ""
    if step["kind"] in ("model", "http"):
        response = step.get("response") or output
        return f"{response['status']} {_text(response['body'] or '')}" if response else ""
    return _text(step["input"]) + ("" if step["kind"] in ("state", "decision") else f" → {_text(output)}")


def _part(part: dict[str, Any]) -> str:
    match part:
        case {"type": "text", "content": content} | {"type": "tool_call_response", "response": content}:
            return _text(content)
        case {"type": "reasoning", "content": content}:
            return f"(thinks) {_text(content)}"
        case {"type": "tool_call", "name": name}:
            return f"calls {_text(name)} {_text(part.get('arguments', ''))}"
        case {"type": "blob", "content": str(content)}:
            return f"[{_text(part.get('mime_type') or part.get('modality') or 'data')}, {len(content) * 3 // 4} bytes]"
    return _text(part)


def _step_lines(step: dict[str, Any]) -> Iterator[str]:
    yield _heading(step)
    for name, value in step.items():
        if name in ("index", "kind", "name", "outcome", "fidelity", "duration_ms") or value in (None, {}, []):
            continue
        label = click.style(f"{name.replace('_', ' ')}:", bold=True)
        if "request_model" in step and name in ("input", "output"):
            yield label
            for message in value:
                yield f"  {click.style(_text(message['role']), fg='cyan')}"
                yield from (textwrap.indent(_part(part), "    ") for part in message["parts"])
        elif len(line := _text(value)) < 100 and "\n" not in line:
            yield f"{label} {line}"
        else:
            yield f"{label}\n{textwrap.indent(_text(value, indent=2), '  ')}"
