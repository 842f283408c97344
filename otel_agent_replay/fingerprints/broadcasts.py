"""Where a project may send on a WebSocket connection other than the one that it is serving."""

import ast
from collections.abc import Iterator, Sequence

from otel_agent_replay.fingerprints.slices import name_of

SENDING = frozenset({"send", "send_bytes", "send_json", "send_text"})
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def recipients(modules: Sequence[ast.AST]) -> set[str]:
    """Return the names of the connections that are sent on, and that a function looks up rather than is given."""
    functions = [node for module in modules for node in ast.walk(module) if isinstance(node, _FUNCTIONS)]
    found: set[str] = set()
    # By function, the positions and names of the parameters that it sends on.
    forwarded: dict[str, set[int | str]] = {}
    count = -1
    while count != (count := sum(map(len, forwarded.values()))):
        for function in functions:
            parameters = [arg.arg for arg in ast.walk(function.args) if isinstance(arg, ast.arg) and arg.arg != "self"]
            for connection in _sent_on(function, forwarded):
                if isinstance(connection, ast.Name) and connection.id in parameters:
                    forwarded.setdefault(function.name, set()).update((connection.id, parameters.index(connection.id)))
                else:
                    found.add(_last_name(connection))
    return found - {"self", ""}


def _sent_on(function: ast.AST, forwarded: dict[str, set[int | str]]) -> Iterator[ast.expr]:
    for node in ast.walk(function):
        if isinstance(node, ast.Attribute) and node.attr in SENDING:
            yield node.value
        elif isinstance(node, ast.Call) and (places := forwarded.get(_last_name(node.func))):
            arguments = [*enumerate(node.args), *((keyword.arg, keyword.value) for keyword in node.keywords)]
            yield from (argument for place, argument in arguments if place in places)


def _last_name(node: ast.expr) -> str:
    while isinstance(node, ast.Subscript | ast.Call | ast.Await):
        node = node.func if isinstance(node, ast.Call) else node.value
    return name_of(node)
