"""What is slow to make is made once for each agent, when a test first asks for it."""

import functools
import shutil
import threading
from contextlib import ExitStack

import pytest

from tests.mutations.checkout import Checkout
from tests.mutations.observing import observe
from tests.mutations.scenarios import SCENARIOS
from tests.mutations.server import ScriptedServer


@pytest.fixture(scope="session")
def new_checkout(tmp_path_factory):
    """Returns a function that gives an agent's project, which has never run."""
    with ExitStack() as stack:
        servers = {agent: stack.enter_context(ScriptedServer(scenario)) for agent, scenario in SCENARIOS.items()}
        for server in servers.values():
            threading.Thread(target=server.serve_forever, daemon=True).start()
            stack.callback(server.shutdown)
        yield lambda agent: Checkout.create(tmp_path_factory.mktemp(agent) / "project", servers[agent])


@pytest.fixture(scope="session")
def original_behaviour(new_checkout):
    """Returns a function that gives what an unedited agent does."""
    return functools.cache(lambda agent: observe(new_checkout(agent)))


@pytest.fixture(scope="session")
def recorded_checkout(new_checkout):
    """Returns a function that gives an agent's project as its recording left it."""

    @functools.cache
    def record(agent):
        checkout = new_checkout(agent)
        checkout.record(command=checkout.command)
        backup = checkout.folder.with_name("recorded")
        shutil.copytree(checkout.folder, backup, ignore=shutil.ignore_patterns("__pycache__"))
        return checkout, backup

    def restore(agent):
        checkout, backup = record(agent)
        shutil.rmtree(checkout.folder)
        shutil.copytree(backup, checkout.folder)
        return checkout

    return restore
