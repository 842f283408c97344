import pytest

from tests.collector.running import Collector


@pytest.fixture
def collector(tmp_path):
    running = Collector(tmp_path)
    yield running
    running.kill()
