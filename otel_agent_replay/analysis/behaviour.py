"""What a run did, in the form that checks and tests assert on."""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from otel_agent_replay.analysis.effects import effect_kinds
from otel_agent_replay.analysis.json_view import run_as_json
from otel_agent_replay.model import values
from otel_agent_replay.model.report import Behaviour, ReportedStep
from otel_agent_replay.model.run import BY_LIBRARY, PROLOGUE, FileChange, Run, Step
from otel_agent_replay.model.tree import Tree
from otel_agent_replay.providers import noise

# Unlike a `ValueError`, none of these is how a tool refuses.
_BUGS = ("AttributeError", "ImportError", "ModuleNotFoundError", "NameError", "TypeError", "UnboundLocalError")


def behaviour_of(run: Run, effect_tools: Collection[str] = ()) -> Behaviour:
    """`effect_tools` names further tools with effects."""
    is_whole_process = bool(run.entry and run.entry.whole_process)
    if is_whole_process:  # What the program does around its entry function counts, as it does for the verdict.
        run = replace(run, steps=[replace(step, in_run=not step.is_earlier) for step in run.steps])
    view = run_as_json(run)
    steps = {step["index"]: _reported(step) for step in view["steps"]}
    # Indexes are those of the recording, so they do not always give the order in which today's code made its calls.
    positions = {index: position for position, index in enumerate(steps)}
    tools = [(positions[index], step) for index, step in steps.items() if step.kind in ("tool", "retrieval")]
    tools += [(positions[call["model_step"]], _reported(call)) for call in view["derived_tool_calls"]]
    effects = [(positions[index], steps[index]) for index in _innermost_effects(run, effect_tools)]
    for change in run.file_changes:
        if (is_whole_process or change.step != PROLOGUE) and not change.action.startswith(BY_LIBRARY):
            effects.append((max(positions.get(change.after, -1), positions.get(change.step, -1)), _as_step(change)))
    stdout = view["result"].pop("stdout")
    return Behaviour(
        tool_calls=_in_order(tools),
        model_calls=[step for step in steps.values() if step.kind == "model"],
        effects=_in_order(effects),
        stdout=stdout,
        result=_returned(run, view["result"]),
    )


def new_bug(run: Run, fork: Run) -> str:
    """Describe a programming error that a tool raises only in the fork, or return "". Frameworks catch such errors."""

    def errors(steps: list[Step]) -> list[tuple[str, str]]:
        tools = (step for step in steps if step.kind in ("tool", "retrieval"))
        return [(step.name, values.describe_error(step.error)[0]) for step in tools if step.error]

    recorded = set(errors(run.steps))
    new = (pair for pair in errors(fork.steps) if pair not in recorded)
    return next((f"{name} now raises {error}" for name, error in new if error in _BUGS), "")


def _innermost_effects(run: Run, effect_tools: Collection[str]) -> list[int]:
    """Return the steps with effects. A tool is left out if its own requests and queries show all that it did."""
    tree, indexes = Tree(run.steps), effect_kinds(run, effect_tools)
    enclosing = {outer.index for index in indexes for outer in tree.lineage(tree[index].parent)}
    return [index for index in indexes if index not in enclosing or tree[index].kind != "tool" or tree[index].unhooked]


def _reported(view: dict[str, Any]) -> ReportedStep:
    step = ReportedStep(view["index"], view["kind"], view["name"], view["input"], view["output"], view["error"])
    if step.kind == "http":  # Without transport noise, which a script does not keep either.
        request = {name: step.input[name] for name in ("method", "url", "body")}
        step.name = f"{request['method']} {urlsplit(request['url']).path or '/'}"
        step.input = request | {"headers": noise.meaningful_headers(step.input)}
        step.output = step.output and {name: step.output[name] for name in ("status", "body")}
    return step


def _as_step(change: FileChange) -> ReportedStep:
    details = {"action": change.action, "path": change.path, "content": values.plain(change.detail)}
    return ReportedStep(None, "file", f"{change.action} {change.path}", details)


def _in_order(positioned: list[tuple[int, ReportedStep]]) -> list[ReportedStep]:
    return [step for _, step in sorted(positioned, key=lambda pair: pair[0])]


def _returned(run: Run, result: dict[str, Any]) -> Any:
    returned = result.get("yielded") or result.get("returned", result.get("answer"))
    if run.entry and run.entry.kind == "request" and isinstance(returned, dict):
        with suppress(KeyError, TypeError, ValueError, RecursionError):
            return returned | {"body": json.loads(returned["body"], parse_constant=str)}
    return returned
