"""A run's side effects, and what led to each."""

from collections.abc import Collection
from typing import Any

from otel_agent_replay.analysis.json_view import step_as_json
from otel_agent_replay.analysis.provenance.links import Links
from otel_agent_replay.model.effects import file_changes, kind_of
from otel_agent_replay.model.run import Function, Run, Step
from otel_agent_replay.model.tree import Tree

_FILE_READS = ("file", "listing", "entries")


def effect_kinds(run: Run, effect_tools: Collection[str]) -> dict[int, str]:
    """Return the kind of effect of each step that has one. `effect_tools` names further tools with effects."""
    steps = (step for step in run.steps if step.in_run and not is_in_memory(step))
    return {step.index: kind for step in steps if (kind := kind_of(step, effect_tools))}


def is_in_memory(step: Step) -> bool:
    """Return whether a step used a database that ends with the process, so that its writes are no effects."""
    if step.name.startswith(("ATTACH", "VACUUM")):  # These reach a file from any database.
        return False
    match step.kind, step.payload, step.details:
        case "db", Function(input={"in": ":memory:"}) | Function(output={"in_memory": True}), _:
            return True
        case "db", _, {"database": ":memory:"}:
            return True
    return False


def read_only_tools(run: Run, effect_tools: Collection[str]) -> set[int]:
    """Return the tool steps that were seen to read from a server, a database or a file, and to do nothing else."""
    tree = Tree(run.steps)
    writes = {*effect_kinds(run, effect_tools), *(reads.step for reads in file_changes(run))}
    writes |= {step.index for step in run.steps if step.name == "mcp tools/call"}  # The server's work is not recorded.
    reads = {step.index for step in run.steps if step.kind in ("http", "db", "retrieval") and not step.setup}
    reads |= {entry.step for entry in run.reads if entry.source in _FILE_READS and not entry.incidental}
    reading, writing = ({outer.index for index in side for outer in tree.lineage(index)} for side in (reads, writes))
    return set() if run.unhooked else {index for index in reading - writing if tree[index].kind == "tool"}


def list_effects(run: Run, effect_tools: Collection[str]) -> list[dict[str, Any]]:
    links, tree = Links(run), Tree(run.steps)
    step_effects = [
        {"effect": kind, "step": step_as_json(tree[index]), **_causes(run, links, tree, index)}
        for index, kind in effect_kinds(run, effect_tools).items()
    ]
    file_effects = [
        {"effect": "file", "action": reads.source, "path": reads.site, **_causes(run, links, tree, reads.step)}
        for reads in file_changes(run)
    ]
    return step_effects + file_effects


def _causes(run: Run, links: Links, tree: Tree, index: int) -> dict[str, Any]:
    """Return the model's answer that requested a step, and the decisions and approvals since then."""
    ancestors = list(tree.lineage(index))
    tools = [step for step in ancestors if step.kind == "tool"]
    requesting = (tree[call.ref.step] for tool in tools if (call := links.call_by_tool.get(tool.index)))
    earlier = (step for step in reversed(run.steps) if step.is_chat and step.index < index)
    answer = next(requesting, None) or next(earlier, None)
    # What happened inside another call of the same turn concerns only that call.
    ancestor_indexes = {step.index for step in ancestors}
    between = [
        step
        for step in run.steps
        if step.in_run
        and (answer.index if answer else 0) < step.index
        and (step.index < index or step.parent == index)
        and all(outer.index in ancestor_indexes or outer.kind != "tool" for outer in tree.lineage(step.parent))
    ]
    return {
        "tool": tools[0].index if tools else None,
        "model_answer": {key: step_as_json(answer)[key] for key in ("index", "name", "output")} if answer else None,
        "decisions": [step_as_json(step) for step in between if step.kind == "decision"],
        "approvals": [step_as_json(step) for step in between if step.kind == "human"],
    }
