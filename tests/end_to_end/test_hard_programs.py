"""Programs that each do one thing that breaks record and replay."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import hosts
from tests.support.judge import PROGRAMS, judge, steady_output

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("program", sorted((PROGRAMS / "hard").glob("*.py")), ids=lambda program: program.stem)
def test_it_replays_under_each_isolation_and_from_its_script(project, landlock, program, request):
    replayed = judge(project, program, as_script=True)
    if program.stem in ("sqlite_state", "orm_session"):
        assert replayed.report["verdict"] == "identical"

    others = [project.replay(status=replayed.status, preexec_fn=hosts.without_namespaces)]
    request.getfixturevalue("bubblewrap")
    others += [project.replay(*flags, status=replayed.status) for flags in ([], ["--isolation", "guard"])]

    assert [steady_output(program, other) for other in others] == [steady_output(program, replayed)] * 3


@pytest.mark.parametrize("name", ["thread_pool", "asyncio_race"])
def test_a_race_has_the_same_outcome_50_times_on_a_busy_machine(project, name):
    """The replays themselves keep it busy: there are more at once than cores."""
    first = judge(project, PROGRAMS / "hard" / f"{name}.py")

    with ThreadPoolExecutor(min(os.cpu_count(), 8) + 1) as pool:
        others = list(pool.map(lambda _: project.replay(), range(49)))

    assert [each.report["warnings"] for each in (first, *others)] == [[]] * 50
    assert {(other.stdout, other.stderr) for other in others} == {(first.stdout, first.stderr)}
