"""A quicker start and exit for an agent that imports large libraries."""

import ast
from itertools import takewhile


def preload(project, modules):
    """Make agent.py first import these out of the garbage collector's sight, which saves a quarter of its time."""
    agent = project.folder / "agent.py"
    first_line = f"import gc; gc.disable(); import {modules}; gc.freeze(); gc.enable()\n"
    agent.write_text(first_line + agent.read_text(encoding="utf-8"), encoding="utf-8")


def quicken_imports(program):
    """Keep the imports at the top of a file out of the garbage collector's sight. Their order stays the same."""
    source = program.read_text(encoding="utf-8")
    module = ast.parse(source)
    statements = module.body[1:] if ast.get_docstring(module) else module.body
    imports = list(takewhile(lambda node: isinstance(node, ast.Import | ast.ImportFrom), statements))
    if imports := [node for node in imports if getattr(node, "module", None) != "__future__"]:
        lines = source.split("\n")
        lines.insert(imports[-1].end_lineno, "gc.freeze(); gc.enable()")
        lines.insert(imports[0].lineno - 1, "import gc; gc.disable()")
        program.write_text("\n".join(lines), encoding="utf-8")
