"""What an edit to the project may have done, judging by the recorded and the current text of its files."""

import ast
import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from otel_agent_replay.fingerprints import broadcasts, refactorings, shared_objects, slices, sources, syntax
from otel_agent_replay.fingerprints.guards import Guards

_LOGGERS = re.compile(r"(?i)_?(log|logger|logging|loguru|structlog)")
_ABOUT_KEYS = re.compile(rb"(?i)secret|salt|pepper|hmac|hashlib|(?<!api)_key\b|\bkey ?=")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BLOCK_SCALAR = re.compile(r"(?m)\s[|>][-+\d]*\s*(#.*)?$")

# By file.
_Trees = dict[str, ast.AST]


class Edit(NamedTuple):
    file: str
    # None if that version is lost.
    old: bytes | None
    new: bytes

    def is_cosmetic(self) -> bool:
        """Return whether it changes only comments, formatting, logging and the names of variables."""
        if self.old is None:
            return False
        if not self.file.endswith(".py"):
            settings = _settings(self.file, self.old)
            return settings is not None and settings == _settings(self.file, self.new)
        old, new = _parse(self.old), _parse(self.new)
        if old is None or new is None:
            return False
        kept = _names(old) & _names(new)
        return _without_names(old, kept) == _without_names(new, kept)

    def lines(self) -> set[str]:
        """Return the lines that only one of the two versions has."""
        old, new = (set(text.decode(errors="replace").splitlines()) for text in (self.old or self.new, self.new))
        return old ^ new

    def variables_named(self, variables: Iterable[str], known: Iterable[str]) -> list[str]:
        """Return the variables that a new string names, whole or in part. `known` strings are never new."""
        if b"environ" not in self.new:
            return []
        strings = _strings(self.new) - (set(known) if self.old is None else _strings(self.old))
        parts = {(text.upper() if b".lower()" in self.new else text).strip("_*^$.") for text in strings}
        return [name for name in variables if any(part and f"_{part}_" in f"_{name}_" for part in parts)]


def that_may_drop_a_call(
    edits: Iterable[Edit], modules: Mapping[str, bytes], libraries: Set[str], *, with_values: bool = False
) -> str:
    """Return a file whose edit may keep one of the libraries from being called, or "". `modules` are today's."""
    return _that_changes(edits, modules, lambda trees: slices.of_names(trees, libraries, with_values=with_values))


def that_may_reconfigure(
    edits: Iterable[Edit], modules: Mapping[str, bytes], tool: str, libraries: Set[str], configured: Set[str]
) -> str:
    """Return a file whose edit may change what the code outside a tool gives these libraries, or ""."""

    def part(trees: list[ast.AST]) -> Counter[str]:
        statements = (node for tree in trees for node in getattr(tree, "body", ()))
        outside = ast.Module([node for node in statements if getattr(node, "name", "") != tool], [])
        return slices.of_names([outside], libraries, with_values=True, configured=configured)

    return _that_changes(edits, modules, part)


def that_may_change_a_broadcast(edits: Iterable[Edit], modules: Mapping[str, bytes], *, was_sent: bool) -> str:
    """Return a file whose edit may change what was sent to other connections, or may start to send, or ""."""

    def part(trees: list[ast.AST]) -> Counter[str]:
        if was_sent:  # If only a library sends, any of the project's code may decide what.
            return slices.of_names(trees, broadcasts.SENDING, with_values=True) or Counter(map(ast.dump, trees))
        return slices.of_names(trees, broadcasts.recipients(trees))

    return _that_changes(edits, modules, part, may_be_gone=was_sent)


def that_may_share_state(edits: Iterable[Edit], modules: Mapping[str, bytes], recorded_digest: str = "") -> str:
    """Return a file whose edit may change what a run finds in memory of other runs, or "".

    `recorded_digest` is the recorded code's `sharing_digest`, which stands in for versions that are lost.
    """
    edited = [edit for edit in edits if edit.file in modules and not edit.is_cosmetic()]
    if not edited or (recorded_digest and sources.is_part(sharing_digest(modules), [recorded_digest])):
        return ""
    return edited[0].file if _differs(shared_objects.describe, *_versions(edited, modules)) else ""


def sharing_digest(modules: Mapping[str, bytes]) -> str:
    """Return a digest of the code that decides what runs share in memory."""
    parts = shared_objects.describe(refactorings.normalize(_trees(modules)))
    return syntax.digest(ascii(sorted(parts.items())).encode())


def _differs(part: Callable[[list[ast.AST]], Counter[str]], today: _Trees, recorded: _Trees) -> bool:
    """Return whether a part of the code differs, by more than helpers that were extracted or moved."""
    if part(list(today.values())) == part(list(recorded.values())):
        return False
    return part(refactorings.normalize(today)) != part(refactorings.normalize(recorded))


def newly_shared(edits: Sequence[Edit], modules: Mapping[str, bytes]) -> list[str]:
    """Return what runs may share today, and did not, in the files whose recorded versions are at hand."""
    # A new module's code may have come from a file whose version is lost.
    is_any_lost = any(edit.old is None for edit in edits)
    comparable = (edit for edit in edits if edit.old or not is_any_lost)
    today, recorded = (shared_objects.names(trees.values()) for trees in _versions(comparable, modules))
    return sorted(today - recorded)


def _versions(edits: Iterable[Edit], modules: Mapping[str, bytes]) -> tuple[_Trees, _Trees]:
    """Return today's modules and the recorded ones. One that is lost stands as today's without its definitions."""
    today = _trees(modules)
    recorded = dict(today)
    for edit in edits:
        if edit.file in modules and not edit.is_cosmetic():
            statements = getattr(_parse(edit.new if edit.old is None else edit.old), "body", [])
            kept = [node for node in statements if edit.old is not None or not isinstance(node, _DEFINITIONS)]
            recorded[edit.file] = ast.Module(kept, [])
    return today, recorded


def _trees(modules: Mapping[str, bytes]) -> _Trees:
    return {file: _parse(source) or ast.Pass() for file, source in modules.items()}


def _that_changes(
    edits: Iterable[Edit],
    modules: Mapping[str, bytes],
    part: Callable[[list[ast.AST]], Counter[str]],
    *,
    may_be_gone: bool = True,
) -> str:
    """Return a file whose edit changes this part of the code. One that cannot be compared counts too.

    Without `may_be_gone`, that needs today's code to have such a part.
    """
    if not (edited := [edit for edit in edits if not edit.is_cosmetic()]):
        return ""
    today = _trees(modules)
    recorded = dict(today)
    for edit in edited:
        if edit.old is None or not edit.file.endswith(".py"):
            return edit.file if may_be_gone or part(list(today.values())) else ""
        recorded[edit.file] = _parse(edit.old) or ast.Pass()
    return edited[0].file if _differs(part, today, recorded) else ""


def that_may_drop_a_guard(edits: Iterable[Edit], modules: Mapping[str, bytes], keys: Iterable[str]) -> str:
    """Return a file whose edit may keep a caller's key from being compared, or "". `keys` are as in `Guards`."""
    if not (edited := [edit for edit in edits if edit.file.endswith(".py") and not edit.is_cosmetic()]):
        return ""
    trees = _trees(modules)
    old_trees = trees | {edit.file: _parse(edit.old) or ast.Pass() for edit in edited if edit.old is not None}
    lost = [edit.file for edit in edited if edit.old is None]
    for key in keys:
        today = Guards(trees, key)
        if today.is_weaker_than(Guards(old_trees, key)):
            return edited[0].file
        if lost and not today.is_in_use():
            return lost[0]
    return ""


def that_may_change_a_key(edits: Iterable[Edit]) -> str:
    """Return a file that has to do with keys, and whose edit is more than cosmetic, or ""."""
    suspects = (edit for edit in edits if _ABOUT_KEYS.search(edit.new + (edit.old or b"")))
    return next((edit.file for edit in suspects if not edit.is_cosmetic()), "")


def _settings(file: str, content: bytes) -> str | None:
    """Return a settings file without its comments and layout, or None for any other file."""
    try:
        text = content.decode()
        if file.endswith((".json", ".toml")):
            return repr(json.loads(text) if file.endswith(".json") else tomllib.loads(text))
    except (ValueError, RecursionError):
        return None
    if not file.endswith((".yaml", ".yml", ".ini", ".cfg", ".conf")):
        return None
    # In a block of text, an indented `#` is content, and so is an empty line.
    return re.sub(r"(?m)^#.*\n?" if _BLOCK_SCALAR.search(text) else r"(?m)^[ \t]*(#.*)?(\n|$)", "", text)


class _WithoutLogging(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) or _is_logging(node.value) else node

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        return None if _is_logging(node.value) else node

    def visit_Import(self, node: ast.Import) -> ast.AST | None:
        node.names = [alias for alias in node.names if not _LOGGERS.fullmatch(alias.name)]
        return node if node.names else None


def _is_logging(node: ast.expr) -> bool:
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return False
    owner = node.func.value
    return _is_logging(owner) or bool(_LOGGERS.fullmatch(ast.unparse(owner).rpartition(".")[2]))


def _parse(source: bytes) -> ast.AST | None:
    try:
        tree: ast.AST = _WithoutLogging().visit(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):
        return None
    return tree


def _strings(source: bytes) -> set[str]:
    nodes = ast.walk(_parse(source) or ast.Pass())
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def _names(tree: ast.AST) -> set[str]:
    """Return the variables that a module assigns."""
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _without_names(tree: ast.AST, kept: set[str]) -> str:
    """Return the tree as text, with numbers for the variables that are not kept."""
    renamed = _names(tree) - kept
    numbers: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in renamed:
            node.id = numbers.setdefault(node.id, str(len(numbers)))
    return ast.dump(tree)
