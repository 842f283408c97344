"""A form of a project's code that stays the same when a helper function is extracted, or moved to another module."""

import ast
import copy
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from otel_agent_replay.fingerprints.slices import name_of

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_NESTED_SCOPES = _Function | ast.Lambda | ast.ClassDef
# A call in one of these may be made several times, with objects that then outlive it.
_REPEATING = (
    _NESTED_SCOPES | ast.For | ast.AsyncFor | ast.While | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
)
_NOT_INLINED = _NESTED_SCOPES | ast.Return | ast.Yield | ast.YieldFrom | ast.Global | ast.Nonlocal
_MAX_DEPTH = 20


def normalize(modules: Mapping[str, ast.AST]) -> list[ast.AST]:
    """Return one module, with each import once, and with each helper that is called once inlined into its caller."""
    try:
        return [_merged(modules)]
    except RecursionError:  # As for a chain of hundreds of `elif`.
        return list(modules.values())


def _merged(modules: Mapping[str, ast.AST]) -> ast.Module:
    body = [copy.deepcopy(statement) for file in sorted(modules) for statement in getattr(modules[file], "body", ())]
    nodes = [node for statement in body for node in ast.walk(statement)]
    mentions = Counter(map(name_of, nodes))
    definitions = Counter(name for statement in body for name in _defined(statement))
    helpers = {
        node.name: node
        for node in body
        if isinstance(node, _Function) and mentions[node.name] == definitions[node.name] == 1 and _is_plain(node)
    }
    inliner = _Inliner(helpers)
    for function in (node for node in nodes if isinstance(node, _Function)):
        inliner.expand(function)
    stems = {PurePosixPath(file).stem for file in modules}
    imports = {ast.dump(single): single for node in body for single in _imports(node, stems, definitions)}
    kept = (node for node in body if node not in inliner.inlined and not isinstance(node, ast.Import | ast.ImportFrom))
    return ast.Module([*imports.values(), *kept], [])


def _defined(statement: ast.stmt) -> list[str]:
    return [statement.name] if isinstance(statement, _Function | ast.ClassDef) else list(_stored(statement))


def _stored(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}


def _imports(node: ast.stmt, stems: set[str], definitions: Counter[str]) -> Iterator[ast.stmt]:
    """Yield an import for each name, unless the name alone says which of the project's definitions is meant."""
    if isinstance(node, ast.Import):
        yield from (ast.Import([alias]) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        is_own = (node.module or "").rpartition(".")[2] in stems
        aliases = (alias for alias in node.names if not is_own or alias.asname or definitions[alias.name] != 1)
        yield from (ast.ImportFrom(node.module, [alias], node.level) for alias in aliases)


def _parameters(function: _Function) -> list[str]:
    return [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]


def _is_plain(function: _Function) -> bool:
    """Return whether a function has only plain parameters, which it does not rebind, and returns only at its end."""
    args, inner = function.args, [node for statement in function.body for node in ast.walk(statement)]
    if function.decorator_list or args.defaults or any(args.kw_defaults) or args.vararg or args.kwarg or not inner:
        return False
    exits = (node for node in inner if isinstance(node, _NOT_INLINED))
    is_straight = all(isinstance(node, ast.Return) and node is function.body[-1] for node in exits)
    return is_straight and _stored(function).isdisjoint(_parameters(function))


def _is_reference(node: ast.AST) -> bool:
    return _is_reference(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name | ast.Constant)


class _Substitution(ast.NodeTransformer):
    def __init__(self, arguments: Mapping[str, ast.expr], names: Mapping[str, str]) -> None:
        self._arguments, self._names = arguments, names

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return copy.deepcopy(self._arguments.get(node.id)) or ast.Name(self._names.get(node.id, node.id), node.ctx)


class _Inliner(ast.NodeTransformer):
    def __init__(self, helpers: Mapping[str, _Function]) -> None:
        self.inlined: set[ast.AST] = set()
        self._helpers = helpers
        self._expanded: set[ast.AST] = set()
        self._callers: list[_Function] = []

    def expand(self, function: _Function) -> None:
        if function not in self._expanded and len(self._callers) < _MAX_DEPTH:
            self._expanded.add(function)
            self._callers.append(function)
            block = ast.Module(function.body, [])
            self.generic_visit(block)
            function.body = block.body
            self._callers.pop()

    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        if isinstance(node, _REPEATING):
            return node
        if isinstance(node, ast.Expr | ast.Assign | ast.Return) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else []
            target = targets[0].id if len(targets) == 1 and isinstance(targets[0], ast.Name) else ""
            if found := self._body_of(node.value, target, may_have_statements=True):
                statements, node.value = found
                is_spent = isinstance(node, ast.Expr) and _is_reference(node.value)
                is_spent |= isinstance(node.value, ast.Name) and node.value.id == target
                return statements if is_spent else [*statements, node]
        if found := self._body_of(node, "", may_have_statements=False):
            return found[1]
        return self.generic_visit(node)

    def _body_of(
        self, node: ast.AST, target: str, *, may_have_statements: bool
    ) -> tuple[list[ast.stmt], ast.expr] | None:
        """Return the statements and the result that stand for a helper's call, whose result `target` is to get."""
        call = node.value if isinstance(node, ast.Await) else node
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            return None
        helper = self._helpers.get(call.func.id)
        if helper is None or helper in self._callers or isinstance(helper, ast.AsyncFunctionDef) == (call is node):
            return None
        self.expand(helper)
        parameters, caller = _parameters(helper), self._callers[-1]
        arguments = dict(zip(parameters, call.args, strict=False)) | {k.arg or "": k.value for k in call.keywords}
        if arguments.keys() != set(parameters) or not all(map(_is_reference, arguments.values())):
            return None
        own = _stored(helper)
        used = {item.id for statement in helper.body for item in ast.walk(statement) if isinstance(item, ast.Name)}
        if (used - own - arguments.keys()) & {*_stored(caller), *_parameters(caller)}:  # It means other variables.
            return None
        statements, result = list(helper.body), None
        if statements and isinstance(last := statements[-1], ast.Return):
            statements, result = statements[:-1], last.value
        if statements and not may_have_statements:
            return None
        names = {name: f"{helper.name}.{name}" for name in own}
        given = {name_of(item) for argument in arguments.values() for item in ast.walk(argument)}
        if target and target not in given and isinstance(result, ast.Name) and result.id in own:
            names[result.id] = target
        self.inlined.add(helper)
        substitute = _Substitution(arguments, names).visit
        return list(map(substitute, statements)), substitute(result or ast.Constant(None))
