import threading

import pytest

from tests.support.project import Project
from tests.support.provider import Provider
from tests.web.recordings import record_all, visiting


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A project with the recordings, whose trace ids are its `ids`."""
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, args=(0.02,), daemon=True).start()
        project = Project(tmp_path_factory.mktemp("shop"), provider)
        project.ids = record_all(project)
        yield project
        provider.shutdown()


@pytest.fixture(scope="session")
def ids(shop):
    return shop.ids


@pytest.fixture(scope="session")
def client(shop):
    with visiting(shop.store) as client:
        yield client
