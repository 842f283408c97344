"""Digests of Python syntax trees. Comments, formatting, docstrings and the Python version do not change them."""

import ast
import hashlib
import re
from dataclasses import dataclass, field

DottedName = tuple[str, ...]
DIGEST_LENGTH = 16

_IGNORED_FIELDS = ("ctx", "kind", "type_comment", "type_ignores")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_SETTER = re.compile(r"(set|config|register|install|patch|enable|disable|use_).*|seed|chdir|putenv|umask|update|pop")


@dataclass(frozen=True, slots=True)
class Definition:
    """A function, a class or a statement, with the names that it uses and the modules that it imports."""

    digest: str
    names: frozenset[DottedName]
    imports: frozenset[str]


@dataclass(slots=True)
class Module:
    """The digests of one source file."""

    digest: str
    # A relative import starts with its dots. `from a import b` gives both `a` and `a.b`.
    imports: frozenset[str]
    # By qualified name. A name may be defined more than once, as in both branches of an `if`.
    definitions: dict[str, list[Definition]] = field(default_factory=dict)
    # Statements that configure something imported, such as `stripe.api_version = V`, each with that imported name.
    settings: list[tuple[str, Definition]] = field(default_factory=list)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH]


def parse(source: bytes) -> Module | None:
    """Digest a module and each definition in it. Return None if it is not valid Python."""
    try:
        return _Parser(keeps_docstrings=b"__doc__" in source or b"getdoc" in source).parse(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):
        return None


class _Parser:
    """Flattens a tree into tokens in one pass. A definition is a slice of the tokens, names and imports."""

    def __init__(self, *, keeps_docstrings: bool) -> None:
        self._keeps_docstrings = keeps_docstrings
        self._tokens: list[str] = []
        self._names: list[DottedName] = []
        self._imports: list[str] = []
        self._imported_names: set[str] = set()
        self._definitions: dict[str, list[Definition]] = {}
        self._settings: list[tuple[str, Definition, str]] = []
        self._prefix = self._function = ""

    def parse(self, tree: ast.Module) -> Module:
        top_level = self._definition(tree)
        module = Module(top_level.digest, top_level.imports, self._definitions)
        for root, statement, function in self._settings:
            if root not in self._imported_names or root == "logging":
                continue
            # The value of a local variable is decided by the rest of its function.
            may_use_locals = function and any(name[0] not in self._imported_names for name in statement.names)
            definitions = self._definitions[function] if may_use_locals else [statement]
            module.settings += [(root, definition) for definition in definitions]
        return module

    def _definition(self, node: ast.AST) -> Definition:
        first_token = len(self._tokens)
        first_name = len(self._names)
        first_import = len(self._imports)
        self._visit_fields(node)
        text = "\0".join(self._tokens[first_token:]).encode()
        return Definition(digest(text), frozenset(self._names[first_name:]), frozenset(self._imports[first_import:]))

    def _visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.expr):
            if name := _dotted_name(node):
                self._names.append(name)
                self._tokens.append(".".join(name))
            elif isinstance(node, ast.Constant):
                self._tokens.append(f"={node.value!a}")
            else:
                self._visit_fields(node)
        elif isinstance(node, _DEFINITIONS):
            self._visit_definition(node)
        elif root := configured_name(node):
            self._settings.append((root, self._definition(node), self._function))
        else:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._add_import(node)
            self._visit_fields(node)

    def _visit_fields(self, node: ast.AST) -> None:
        self._tokens.append(type(node).__name__)
        for name in node._fields:
            value = getattr(node, name, None)
            # Newer Pythons add fields, which are empty in code that older ones can run.
            if (not value and value is not False) or name in _IGNORED_FIELDS:
                continue
            self._tokens.append(name)
            for item in value if isinstance(value, list) else (value,):
                if not isinstance(item, ast.AST):
                    self._tokens.append(ascii(item))
                elif (self._keeps_docstrings or not _is_docstring(item)) and not _is_padding(item, node):
                    self._visit(item)
        self._tokens.append(")")

    def _visit_definition(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
        enclosing = self._prefix, self._function
        name = self._prefix + node.name
        if isinstance(node, _FUNCTIONS):
            self._prefix, self._function = f"{name}.<locals>.", name
        else:
            self._prefix = f"{name}."
        # Decorators are left out of the definition. Their effect shows in the object that they return, and following
        # a name such as `@agent.tool` would reach the whole agent.
        for decorator in node.decorator_list:
            self._visit(decorator)
        node.decorator_list = []
        self._definitions.setdefault(name, []).append(self._definition(node))
        self._prefix, self._function = enclosing

    def _add_import(self, node: ast.Import | ast.ImportFrom) -> None:
        self._imported_names.update((alias.asname or alias.name).partition(".")[0] for alias in node.names)
        if isinstance(node, ast.Import):
            self._imports += [alias.name for alias in node.names]
        else:
            package = "." * node.level + (node.module or "")
            separator = "." if node.module else ""
            self._imports += [package, *(package + separator + alias.name for alias in node.names)]


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _is_padding(node: ast.AST, parent: ast.AST) -> bool:
    """Return whether the node is one of the empty parts that some versions of Python put in an f-string."""
    return isinstance(parent, ast.JoinedStr) and isinstance(node, ast.Constant) and not node.value


def _dotted_name(node: ast.expr) -> DottedName:
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return (node.id, *reversed(attributes)) if isinstance(node, ast.Name) else ()


def configured_name(node: ast.AST) -> str:
    """Return the name whose object a statement changes, by assigning into it or by calling a setter."""
    target: ast.expr
    match node:
        case ast.Assign(targets=[ast.Attribute() | ast.Subscript() as target, *_]):
            pass
        case ast.AugAssign(target=ast.Attribute() | ast.Subscript() as target):
            pass
        case ast.Expr(ast.Call(ast.Attribute(attr=name) | ast.Name(name) as target)) if _SETTER.fullmatch(name):
            pass
        case _:
            return ""
    while isinstance(target, ast.Attribute | ast.Subscript | ast.Call):
        target = target.func if isinstance(target, ast.Call) else target.value
    return target.id if isinstance(target, ast.Name) else ""
