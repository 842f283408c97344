"""The part of a project's code that decides whether it makes a call: a program slice, found by names alone.

It stands in where a replay cannot see the call, as with a native library's writes or a broadcast.
"""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from otel_agent_replay.fingerprints.syntax import configured_name

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_EXITS = (ast.Return, ast.Raise, ast.Break, ast.Continue, ast.Assert)
_BLOCKS = (ast.stmt, ast.ExceptHandler, ast.match_case)
# Methods and receivers that would connect unrelated code.
_TOO_COMMON = frozenset({"self", "cls", "__name__", "_"})


class _Statement(NamedTuple):
    """A statement without the statements inside it."""

    node: ast.AST
    expressions: list[ast.AST]
    # The blocks that it lies in, outermost first, each with the name of its branch.
    blocks: tuple[tuple["_Statement", str], ...]
    reads: frozenset[str]
    # The variables that it sets, and the function whose result or the object whose content it decides.
    writes: frozenset[str]

    @property
    def owner(self) -> ast.AST | None:
        return next((block.node for block, _ in self.blocks[::-1] if isinstance(block.node, _DEFINITIONS)), None)


def of_names(
    modules: Iterable[ast.AST], names: Set[str], *, with_values: bool = False, configured: Set[str] = frozenset()
) -> Counter[str]:
    """Return the statements that use the names, or decide whether those run, without their variables' names.

    `with_values` adds the statements that decide what the calls are given. Of the names in `configured`, only
    statements such as `os.environ[name] = value` count as uses.
    """
    statements = [statement for module in modules for statement in _statements(module, ())]
    uses = [*_uses(statements, names), *(item for item in statements if configured_name(item.node) in configured)]
    owners = {statement.owner for statement in uses}
    exits = [item for item in statements if item.owner in owners and _may_exit(item)]
    writers = defaultdict(list)
    for statement in statements:
        for name in statement.writes:
            writers[name].append(statement)

    relevant = {item.node: item for item in (*uses, *exits)}
    # What a call is given does not decide whether it is made, unless a function of the project receives it.
    pending = [block for item in relevant.values() for block, _ in item.blocks]
    pending += (item for item in relevant.values() if with_values or _has_condition(item))
    followed: set[ast.AST] = set()
    while pending:
        if (statement := pending.pop()).node not in followed:
            followed.add(statement.node)
            relevant[statement.node] = statement
            pending += (block for block, _ in statement.blocks)
            pending += (writer for name in statement.reads for writer in writers.pop(name, ()))
    variables = {name_of(node) for item in statements for node in _nodes(item.expressions) if _is_variable(node)}
    return Counter(_text(statement, variables) for statement in relevant.values())


def _uses(statements: Sequence[_Statement], names: Set[str]) -> list[_Statement]:
    """Return the statements that have one of the names, or anything that was made with one."""
    readers = defaultdict(list)
    for statement in statements:
        for name in statement.reads:
            readers[name].append(statement)
    uses: dict[ast.AST, _Statement] = {}
    pending = list(names)
    while pending:
        for statement in readers.pop(pending.pop(), ()):
            uses[statement.node] = statement
            pending += statement.writes
            pending += (block.node.name for block, _ in statement.blocks if isinstance(block.node, _DEFINITIONS))
    return list(uses.values())


def _statements(parent: ast.AST, blocks: tuple[tuple[_Statement, str], ...]) -> Iterator[_Statement]:
    """Yield the statements in a module, or a statement followed by those inside it."""
    children = [(name, item) for name, value in ast.iter_fields(parent) for item in _as_list(value)]
    expressions = [item for _, item in children if isinstance(item, ast.AST) and not isinstance(item, _BLOCKS)]
    statement = _Statement(parent, expressions, blocks, _reads(parent, expressions), frozenset())
    statement = statement._replace(writes=frozenset(_writes(statement)) - _TOO_COMMON)
    is_module = isinstance(parent, ast.Module)
    if not is_module:
        yield statement
    for branch, child in children:
        if isinstance(child, _BLOCKS):
            yield from _statements(child, () if is_module else (*blocks, (statement, branch)))


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _nodes(expressions: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for expression in expressions for node in ast.walk(expression))


def name_of(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _is_variable(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def _reads(node: ast.AST, expressions: list[ast.AST]) -> frozenset[str]:
    names = {name_of(item) for item in _nodes(expressions) if isinstance(getattr(item, "ctx", None), ast.Load)}
    if isinstance(node, ast.Import | ast.ImportFrom):
        dotted = (getattr(node, "module", None) or "", *(alias.name for alias in node.names))
        names = {part for name in dotted for part in name.split(".")}
    elif isinstance(node, _FUNCTIONS):  # Its parameters are what its callers pass.
        names.add(f"{node.name}()")
    return frozenset(names - _TOO_COMMON - {""})


def _writes(statement: _Statement) -> Iterator[str]:
    if isinstance(statement.node, ast.Return) and isinstance(statement.owner, _FUNCTIONS):
        yield statement.owner.name
    elif isinstance(statement.node, ast.Expr) and isinstance(call := statement.node.value, ast.Call):
        yield from [name_of(call.func.value)] if isinstance(call.func, ast.Attribute) else ()
    for node in _nodes(statement.expressions):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            yield name_of(node.value if isinstance(node, ast.Subscript) else node)
        elif isinstance(node, ast.alias):
            yield (node.asname or node.name).partition(".")[0]
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.Call):
            yield f"{name_of(node.func)}()"


def _may_exit(statement: _Statement) -> bool:
    return isinstance(statement.node, _EXITS) or not statement.reads.isdisjoint(("exit", "_exit", "quit"))


def _has_condition(statement: _Statement) -> bool:
    conditions = ast.IfExp | ast.BoolOp | ast.comprehension
    return isinstance(statement.node, ast.Assert) or any(
        isinstance(n, conditions) for n in _nodes(statement.expressions)
    )


def _text(statement: _Statement, variables: Set[str]) -> str:
    def words(item: _Statement) -> Iterator[str]:
        yield type(item.node).__name__
        for node in _nodes(item.expressions):
            if isinstance(node, ast.Constant):
                yield repr(node.value)
            else:
                yield (
                    "" if isinstance(node, ast.Name) and node.id in variables else name_of(node) or type(node).__name__
                )

    blocks = (f"{' '.join(words(block))} {branch}:" for block, branch in statement.blocks)
    return " ".join([*blocks, *words(statement)])
