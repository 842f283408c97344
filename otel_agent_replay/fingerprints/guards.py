"""Where a project compares what a caller presents with a key or a token. No hook can see `==` or `in`."""

import ast
from collections import Counter
from collections.abc import Iterator, Mapping

_COMPARISONS = (ast.Eq, ast.NotEq, ast.In, ast.NotIn)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Guards:
    """The comparisons with a key, and the top-level definitions that lead to one."""

    def __init__(self, modules: Mapping[str, ast.AST], key: str) -> None:
        """`key` is the name of the variable, header or field that holds it, or the key itself if the code has it."""
        holders = _holders(modules, key.lower().replace("-", "_"))
        # By file and name. Statements such as `app.add_middleware(Guard)` define nothing, and have the empty name.
        self._definitions: dict[tuple[str, str], list[ast.AST]] = {}
        for file, module in modules.items():
            for statement in getattr(module, "body", ()):
                self._definitions.setdefault((file, _name_of(statement)), []).append(statement)
        comparisons = {place: _count_comparisons(nodes, holders) for place, nodes in self._definitions.items()}
        mentions = {place: Counter(_mentions(*nodes)) for place, nodes in self._definitions.items()}
        guarded: set[tuple[str, str]] = set()
        more, names = {place for place, count in comparisons.items() if count}, set[str]()
        while more:
            guarded |= more
            names |= {name.lower() for _, name in more if name}
            more = {place for place in mentions if not names.isdisjoint(mentions[place])} - guarded
        self._comparisons = sum(comparisons.values())
        self._uses = {place: comparisons[place] + sum(mentions[place][name] for name in names) for place in guarded}

    def is_in_use(self) -> bool:
        """Whether there is a comparison, and it is in a handler or something leads to it."""
        definitions = (self._definitions[place][0] for place in self._uses)
        is_handler = any(getattr(node, "decorator_list", ()) or _name_of(node) == "app" for node in definitions)
        return is_handler or sum(self._uses.values()) > self._comparisons

    def is_weaker_than(self, old: "Guards") -> bool:
        """Whether a comparison is gone, or a definition that led to one no longer does."""
        kept = (place for place in old._uses if place in self._definitions or not place[1])
        has_lost = any(self._uses.get(place, 0) < old._uses[place] for place in kept)
        return has_lost or self._comparisons < old._comparisons


def _count_comparisons(statements: list[ast.AST], holders: set[str]) -> int:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return sum(not holders.isdisjoint(_mentions(*_compared(node))) for node in nodes)


def _compared(node: ast.AST) -> list[ast.AST]:
    """Return what a node compares, or the table in which it looks something up."""
    match node:
        case ast.Compare(ops=[operator], comparators=[right]) if isinstance(operator, _COMPARISONS):
            return [node.left, right]
        case ast.Subscript(value=table) | ast.Call(func=ast.Attribute(value=table, attr="get")):
            return [table]
    return []


def _holders(modules: Mapping[str, ast.AST], key: str) -> set[str]:
    """Return the key, and the names that get their values from it."""
    sources: list[tuple[set[str], set[str]]] = []
    for node in (node for module in modules.values() for node in ast.walk(module)):
        match node:
            case (
                ast.Assign(targets=[target, *_], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value)
            ):
                sources.append((set(_mentions(target)) - {"self"}, set(_mentions(value))))
            case ast.FunctionDef(name=name, body=[*_, ast.Return() as result]):
                sources.append(({name.lower()}, set(_mentions(result))))
    holders = {key}
    for _ in range(2):  # Further steps would reach clients and their results, which hold no key.
        holders = holders.union(*(targets for targets, mentioned in sources if mentioned & holders))
    return holders


def _name_of(statement: ast.AST) -> str:
    if isinstance(statement, _DEFINITIONS):
        return statement.name
    target = statement.targets[0] if isinstance(statement, ast.Assign) else getattr(statement, "target", None)
    return target.id if isinstance(target, ast.Name) else ""


def _mentions(*trees: ast.AST) -> Iterator[str]:
    """Yield the names, attributes and strings in the trees, in lower case. A dotted path yields its last part too."""
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Name | ast.Attribute):
            yield (node.id if isinstance(node, ast.Name) else node.attr).lower()
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = node.value.lower().replace("-", "_")
            yield from {text, text.rpartition(".")[2], text.removeprefix("bearer "), text.removeprefix("http_")}
