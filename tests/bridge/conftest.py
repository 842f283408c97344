import pytest

from tests.support.node import NodeProject


@pytest.fixture
def node(project):
    """An empty Node project, with the local model provider."""
    return NodeProject(project.folder, project.provider)
