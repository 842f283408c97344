"""The part of a project's code that decides what one run leaves in memory for the next, found by names alone.

An object counts as shared unless the function that changes it has just made it.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from otel_agent_replay.fingerprints.slices import name_of

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_MUTATING = re.compile(
    r"(add|append|chdir|clear|discard|extend|insert|pop|push|put|register|remove|reset|reverse|save|seed|set|sort|update)"
    r"(_\w+|left|item|default|env)?"
)
_MAKES_NEW = re.compile(r"[A-Z]\w*|copy|deepcopy|defaultdict|deque|dict|list|loads|set|sorted|split")
# These functions return nothing that has a state.
_STATELESS = re.compile(r"Path|bool|compile|float|frozenset|get|get_?[lL]ogger|getenv|int|str|tuple|Depends|Field")
_MEMOIZING = re.compile(r"(?i)cache|memo")
_ALIASES = (ast.Name, ast.Attribute, ast.Subscript, ast.IfExp, ast.BoolOp, ast.Await, ast.NamedExpr)

# A local variable with its function, or any other name with None.
_Variable = tuple[ast.AST | None, str]


class _Place(NamedTuple):
    node: ast.AST
    function: ast.FunctionDef | ast.AsyncFunctionDef | None
    # The tests of the branches and loops around it.
    conditions: tuple[ast.expr, ...]


def describe(modules: Iterable[ast.AST]) -> Counter[str]:
    """Return the changes to shared objects, what selects and reads those objects, and the long-lived objects."""
    code = _Code(modules)
    parts: Counter[str] = Counter()
    pending: list[_Place] = []
    for place in code.places:
        parts.update(_long_lived(place))
        if target := code.shared_target(place):
            parts[" if ".join(code.text(place, node) for node in (place.node, *place.conditions))] += 1
            pending += (place._replace(node=node) for node in (target, *place.conditions))
    changed = {code.variable(place, name) for place in pending for name in _owners(place.node)}
    parts.update(f"reads {name}" for place in code.places for name in code.shared_reads(place, changed))
    while pending:
        place = pending.pop()
        for name in filter(None, map(name_of, ast.walk(place.node))):
            for source in code.sources.pop(code.variable(place, name), ()):
                parts[f"{'in a run' if source.function else 'once'}: {code.text(source, source.node)}"] += 1
                pending.append(source)
    return parts


def names(modules: Iterable[ast.AST]) -> set[str]:
    """Return the caches and the long-lived objects, and the variables and attributes that runs change."""
    code = _Code(modules)
    found = {text for place in code.places for text in _long_lived(place)}
    pending = [place._replace(node=target) for place in code.places if (target := code.shared_target(place))]
    while pending:
        place = pending.pop()
        for name in _owners(place.node):
            sources = code.sources.pop(variable := code.variable(place, name), [])
            pending += sources
            if any(source.function is None for source in sources):
                found.add(name)
            elif sources and variable[0] is None and name not in code.functions:
                found.add(f"{name}, which a run sets")
    return found


class _Code:
    def __init__(self, modules: Iterable[ast.AST]) -> None:
        self.places = places = [place for module in modules for place in _places(module, None, ())]
        self._locals = {(place.function, name) for place in places if place.function for name in _bound(place.node)}
        self._locals -= {
            (place.function, name)
            for place in places
            if isinstance(place.node, ast.Global | ast.Nonlocal)
            for name in place.node.names
        }
        self.functions = defaultdict(list)
        for place in places:
            if isinstance(place.node, _FUNCTIONS):
                self.functions[place.node.name].append(place.node)
        # The expressions from which each variable, attribute or function gets its value.
        self.sources: dict[_Variable, list[_Place]] = defaultdict(list)
        for place in places:
            for variable, source in self._flows(place):
                self.sources[variable].append(source)

    def variable(self, place: _Place, name: str) -> _Variable:
        return (place.function, name) if (place.function, name) in self._locals else (None, name)

    def _flows(self, place: _Place) -> Iterator[tuple[_Variable, _Place]]:
        match node := place.node:
            case ast.Return(value=ast.expr() as value) if place.function:
                yield (None, place.function.name), place._replace(node=value)
            case ast.FunctionDef(args=args) | ast.AsyncFunctionDef(args=args):
                positional = zip([*args.posonlyargs, *args.args][::-1], args.defaults[::-1], strict=False)
                for parameter, default in (*positional, *zip(args.kwonlyargs, args.kw_defaults, strict=True)):
                    yield from [((node, parameter.arg), _Place(default, None, ()))] if default else ()
            case ast.Call():
                for function in self.functions.get(name_of(node.func), ()):
                    names = [arg.arg for arg in function.args.args if arg.arg not in ("self", "cls")]
                    keywords = ((keyword.arg or "", keyword.value) for keyword in node.keywords)
                    for name, argument in (*zip(names, node.args, strict=False), *keywords):
                        yield (function, name), place._replace(node=argument)
            case ast.Assign() | ast.AnnAssign() | ast.NamedExpr() | ast.For() | ast.AsyncFor() | ast.comprehension():
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                if origin := getattr(node, "value", None) or getattr(node, "iter", None):
                    for name in (name_of(part) for target in targets for part in ast.walk(target) if _is_stored(part)):
                        yield self.variable(place, name), place._replace(node=origin)

    def shared_target(self, place: _Place) -> ast.AST | None:
        """Return what this node changes during a run, if that may be shared."""
        match node := place.node:
            case _ if place.function is None:
                return None
            case ast.Name() if _is_stored(node):
                return node if self.variable(place, node.id)[0] is None else None
            case ast.Attribute(value=ast.Name(id="self")) if place.function.name == "__init__":
                return None
            case ast.Attribute() | ast.Subscript() if _is_stored(node):
                return None if self._is_new(place, node.value) else node
            case ast.Call(func=ast.Attribute(value=owner, attr=method)) if _MUTATING.fullmatch(method):
                return None if self._is_new(place, owner) else node if method == "setdefault" else owner
            case ast.Call(func=ast.Name(id="setattr" | "delattr" | "next"), args=[owner, *_]):
                return None if self._is_new(place, owner) else owner
            case ast.AugAssign(target=ast.Name() as owner):
                return None if self._is_new(place, owner) else owner
        return None

    def _is_new(self, place: _Place, node: ast.AST) -> bool:
        if not isinstance(node, ast.Name) or place.function is None:
            return _makes_new(node)
        is_given = node.id in _bound(place.function.args)
        sources = self.sources.get((place.function, node.id), ())
        return bool(sources) and not is_given and all(_makes_new(source.node) for source in sources)

    def shared_reads(self, place: _Place, changed: set[_Variable]) -> Iterator[str]:
        if place.function and (name := name_of(place.node)) and self.variable(place, name) == (None, name):
            yield from [name] if (None, name) in changed else ()

    def text(self, place: _Place, node: ast.AST) -> str:
        """Return an expression without the names of its local variables."""

        def word(part: ast.AST) -> str:
            if isinstance(part, ast.Name) and self.variable(place, part.id)[0]:
                return ""
            return repr(part.value) if isinstance(part, ast.Constant) else name_of(part) or type(part).__name__

        return " ".join(map(word, ast.walk(node)))


def _places(
    parent: ast.AST, function: ast.FunctionDef | ast.AsyncFunctionDef | None, conditions: tuple[ast.expr, ...]
) -> Iterator[_Place]:
    for field, value in ast.iter_fields(parent):
        inner, tests = function, conditions
        if field == "body" and isinstance(parent, _FUNCTIONS):
            inner, tests = parent, ()
            yield _Place(parent.args, parent, ())
        elif field in ("body", "orelse") and isinstance(parent, ast.If | ast.While | ast.IfExp):
            tests = (*conditions, parent.test)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                yield _Place(child, inner, tests)
                yield from _places(child, inner, tests)


def _long_lived(place: _Place) -> Iterator[str]:
    """Yield the caches, and the objects that are made once. A library's object may keep a state by itself."""
    match node := place.node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            decorators = map(ast.unparse, node.decorator_list)
            yield from (f"@{text} {ast.unparse(node.args)}" for text in decorators if _MEMOIZING.search(text))
        case ast.Assign(value=ast.AST() as value) | ast.AnnAssign(value=ast.AST() as value) if not place.function:
            yield from _made_once([value])
        case ast.arguments() if not place.function:
            yield from _made_once([*node.defaults, *filter(None, node.kw_defaults)])


def _made_once(values: Iterable[ast.AST]) -> Iterator[str]:
    makers = (name_of(value.func) for value in values if isinstance(value, ast.Call))
    return (f"one {maker}" for maker in makers if not _STATELESS.fullmatch(maker))


def _makes_new(node: ast.AST) -> bool:
    return (
        bool(_MAKES_NEW.fullmatch(name_of(node.func))) if isinstance(node, ast.Call) else not isinstance(node, _ALIASES)
    )


def _owners(node: ast.AST) -> Iterator[str]:
    """Yield the names of what an expression may be part of: for `app.carts[user]`, `app` and `carts`."""
    if name := name_of(node):
        yield name
    if isinstance(node, (*_ALIASES, ast.Call)):
        for field in ("value", "func", "body", "orelse", "values"):
            for part in inner if isinstance(inner := getattr(node, field, []), list) else [inner]:
                yield from _owners(part)


def _bound(node: ast.AST) -> list[str]:
    if isinstance(node, ast.arguments):
        return [part.arg for part in ast.walk(node) if isinstance(part, ast.arg)]
    return [node.id] if isinstance(node, ast.Name) and _is_stored(node) else []


def _is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
