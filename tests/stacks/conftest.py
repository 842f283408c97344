import sys
from pathlib import Path

import pytest

from tests.support.project import Project

ENVIRONMENTS = Path(__file__).parents[2] / ".venv-stacks"


@pytest.fixture
def project_on(tmp_path, provider):
    """Makes a project whose agent runs on one stack's environment, or on the tests' own."""

    def make(stack):
        python = ENVIRONMENTS / stack / "bin" / "python" if stack else Path(sys.executable)
        assert python.exists(), "`make test-stacks` builds this environment"
        (tmp_path / "project").mkdir()
        return Project(tmp_path / "project", provider, python=python)

    return make
