"""Replays a team's program after the world has changed."""

import shutil

from tests.support.judge import PROGRAMS

TEAMS = PROGRAMS / "teams"


def move_house(project, *removed):
    """Another folder, time zone, user and terminal, without the data files and variables in `removed`."""
    for name in removed:
        if project.env.pop(name, None) is None:
            path = project.folder / name
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    project.folder = project.folder.rename(project.folder.with_name("elsewhere"))
    project.store = project.folder / ".otr"
    project.env |= {"TZ": "XXX-9", "LOGNAME": "somebody-else", "COLUMNS": "61"}


def replays_everywhere(project, *run):
    """From the store under the guard, and from a script under the kernel's isolation."""
    replays = [project.replay(*run, "--isolation", "guard")]
    project.script(*run)
    replays.append(project.replay_script("--isolation", "kernel"))
    assert [(replay.report["verdict"], replay.report["warnings"]) for replay in replays] == [("identical", [])] * 2
    return replays
