"""Puts a run's new statements into an existing script, and leaves the rest of its text as the user wrote it."""

import ast
import io
import re
from collections.abc import Hashable
from dataclasses import dataclass
from difflib import SequenceMatcher

_MODULE = "otel_agent_replay.script"
_VARIABLE = re.compile(r"runs?|\w+_\d+")
_STATEMENT = re.compile(
    r"runs\.add|run\.(agent|db|decision|ends|environment|file_change|http|human|in_order|model|process|reads|retrieval"
    r"|bookkeeping|returns|sources|starts|state|step|tool)"
)
# In a script that has bookkeeping, the user added these to override it.
_OVERRIDES = ("run.environment", "run.reads")


class CannotMerge(Exception):
    """The script is written in a way that an update would destroy."""


@dataclass(slots=True)
class _Block:
    """A top-level statement, with the comments and the blank lines before it."""

    node: ast.stmt
    lead: str
    text: str
    is_generated: bool = False

    @property
    def callee(self) -> str:
        return _callee(self.node.value) if isinstance(self.node, ast.Expr | ast.Assign) else ""

    @property
    def variable(self) -> str:
        match self.node:
            case ast.Assign(targets=[ast.Name(id=name)]):
                return name
        return ""

    @property
    def role(self) -> Hashable:
        """What stays the same when a statement's values or its number change."""
        match self.node:
            case ast.Expr(value=ast.Call(args=[_, ast.Constant(value=name), *_])):
                return self.callee, name
        return self.variable or self.callee


def merge(existing: str, generated: str) -> str:
    """Return `existing` with the statements of `generated`. A statement that is equal keeps its formatting."""
    old, tail = _blocks(existing)
    new, _ = _blocks(generated)
    statements = [block for block in new if _is_statement(block) or block.variable]
    _mark_generated(old, statements)
    replaced = [block for block in old if block.is_generated]
    # By the id of an old block, the text that takes its place.
    texts: dict[int, str] = {id(block): "" for block in replaced}
    old_trees, new_trees = ([ast.dump(block.node) for block in side] for side in (replaced, statements))
    matcher = SequenceMatcher(None, old_trees, new_trees, autojunk=False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        olds = replaced[old_start:old_end]
        if tag == "equal":
            texts |= {id(block): block.lead + block.text for block in olds}
            continue
        anchor = replaced[max(old_start - 1, 0)]
        for block in statements[new_start:new_end]:
            position = next((n for n, each in enumerate(olds) if each.role == block.role), None)
            if position is not None:
                anchor, olds = olds[position], olds[position + 1 :]
            texts[id(anchor)] += (block if position is None else anchor).lead + block.text
    imports = [block for block in old if _imported(block)]
    if not imports or not replaced:
        raise CannotMerge(f"it does not import its names from {_MODULE} and call them at its top level")
    own_text = "".join(block.text for block in old if not block.is_generated and block not in imports)
    had, needed = ({name for block in side for name in _imported(block)} for side in (old, new))
    names = needed | {name for name in _imported(imports[0]) if name.split()[-1] in own_text or name == "*"}
    if not needed <= had or not set(_imported(imports[0])) <= names:
        texts[id(imports[0])] = f"{imports[0].lead}from {_MODULE} import {', '.join(sorted(names))}\n"
    return "".join(texts.get(id(block), block.lead + block.text) for block in old) + tail


def _blocks(text: str) -> tuple[list[_Block], str]:
    lines, blocks, end = io.StringIO(text).readlines(), [], 0
    for node in ast.parse(text).body:
        start = min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1
        if start < end:
            raise CannotMerge(f"line {node.lineno} has two statements")
        blocks.append(_Block(node, "".join(lines[end:start]), "".join(lines[start : node.end_lineno])))
        end = node.end_lineno or end
    return blocks, "".join(lines[end:])


def _callee(node: ast.AST) -> str:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def _is_statement(block: _Block) -> bool:
    return bool(_STATEMENT.fullmatch(block.callee))


def _makes_statements(node: ast.stmt) -> bool:
    is_definition = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
    return not is_definition and any(_STATEMENT.fullmatch(_callee(inner)) for inner in ast.walk(node))


def _imported(block: _Block) -> list[str]:
    is_ours = isinstance(block.node, ast.ImportFrom) and block.node.module == _MODULE
    return list(map(ast.unparse, block.node.names)) if is_ours else []  # type: ignore[attr-defined]


def _mark_generated(blocks: list[_Block], new: list[_Block]) -> None:
    """Mark the statements, and the numbered variables that only they use or that the new statements define again."""
    defined, callees = {block.variable for block in new} - {""}, {block.callee for block in new}
    has_bookkeeping = any(block.variable == "run" and "bookkeeping=" in block.text for block in blocks)
    used_by_user: set[str] = set()
    used_by_statements: set[str] = set()
    for block in reversed(blocks):
        if _is_statement(block):
            block.is_generated = not (has_bookkeeping and block.callee in _OVERRIDES and block.callee not in callees)
        elif _VARIABLE.fullmatch(name := block.variable) and name in used_by_statements:
            block.is_generated = name in defined or name not in used_by_user
        elif block.variable in defined:
            raise CannotMerge(f"line {block.node.lineno} defines {block.variable}, which the new statements need")
        elif _makes_statements(block.node):
            raise CannotMerge(f"line {block.node.lineno} makes statements in a loop or under a condition")
        names = (node.id for node in ast.walk(block.node) if isinstance(node, ast.Name))
        (used_by_statements if block.is_generated else used_by_user).update(names)
