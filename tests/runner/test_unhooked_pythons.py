"""A Python whose wrapper has replaced PYTHONPATH is named while the recording goes on."""

import pytest

from tests.support.units import recording, wait_until

WRAPPER = """
PYTHONPATH=src:$PYTHONPATH python waiter.py &
until [ -e started ]; do sleep 0.05; done
{launch} python -m waiter --token hunter2
"""


@pytest.mark.parametrize(
    ("command", "launch"), [("sh wrapper.sh", "PYTHONPATH=src"), ("python agent.py", "env -u PYTHONPATH")]
)
def test_only_the_python_without_the_hooks_is_named(project, command, launch):
    project.write("waiter.py", "import time\nopen('started', 'w').close()\ntime.sleep(120)")
    project.write("wrapper.sh", WRAPPER.format(launch=launch))
    project.agent("os.system('sh wrapper.sh')")

    with recording(project, *command.split()) as log:
        wait_until(lambda: "PYTHONPATH" in log())

    [warning] = [line for line in log().splitlines() if "PYTHONPATH" in line]
    assert "the calls of `python -m waiter` are not recorded" in warning
    assert "hunter2" not in warning
