"""Does an unchanged program replay faithfully, after the world has changed?

A program may state its needs in a literal at its top level, `CASE = {...}`:

    tools    functions to name with --tool
    setup    true: run `agent.py --setup` first, unrecorded
    files    {name: [text when recorded, text when replayed or None]}
    env      {name: [value when recorded, value when replayed or None]}
    stdin    typed while recording; a replay gets no input
    status   [exit status when recorded, of the replay]; [0, 0] by default
    varies   a regular expression for text that may differ in what is printed
"""

import ast
import re
import shutil
from pathlib import Path

from tests.support.preloading import quicken_imports

PROGRAMS = Path(__file__).parent.parent / "programs"


def judge(project, program, *flags, repeat=1, as_script=False):
    """Returns the last replay."""
    case = _case_of(program)
    shutil.copy(program, project.folder / "agent.py")
    quicken_imports(project.folder / "agent.py")
    recorded_status, replayed_status = case.get("status", [0, 0])
    _set_world(project, case, 0)
    if case.get("setup"):
        project.run("python", "agent.py", "--setup")
    tools = [word for name in case.get("tools", []) for word in ("--tool", f"agent:{name}")]
    recorded = project.record(*tools, status=recorded_status, stdin=case.get("stdin", ""))
    assert recorded.stdout and project.provider.hits
    assert "otr: warning" not in recorded.stderr
    _set_world(project, case, 1)
    for _ in range(repeat):
        replayed = project.replay(*flags, status=replayed_status)
        assert steady_output(program, replayed) == steady_output(program, recorded)
    if as_script:
        project.script()
        shutil.move(project.store, project.folder.parent / "moved-store")
        from_script = project.replay_script(*flags, status=replayed_status)
        assert steady_output(program, from_script) == steady_output(program, recorded)
        shutil.move(project.folder.parent / "moved-store", project.store)
    return replayed


def steady_output(program, result):
    return re.sub(_case_of(program).get("varies", "$^"), "", result.stdout)


def _case_of(program):
    for node in ast.parse(program.read_text(encoding="utf-8")).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "CASE":
            return ast.literal_eval(node.value)
    return {}


def _set_world(project, case, moment):
    for name, texts in case.get("files", {}).items():
        (project.folder / name).unlink(missing_ok=True)
        if texts[moment] is not None:
            (project.folder / name).write_text(texts[moment], encoding="utf-8")
    for name, values in case.get("env", {}).items():
        project.env.pop(name, None)
        if values[moment] is not None:
            project.env[name] = values[moment]
