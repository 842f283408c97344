import pytest

from tests.support import databases


@pytest.fixture(scope="session")
def cluster():
    with databases.postgres() as server:
        yield server


@pytest.fixture
def postgres(cluster, project):
    project.env["DATABASE_URL"] = cluster.url
    return cluster


@pytest.fixture
def redis(tmp_path, project):
    server = databases.redis(tmp_path)
    project.env["DATABASE_URL"] = server.url
    return server


@pytest.fixture(scope="session")
def mariadb_server(tmp_path_factory):
    with databases.mariadb(tmp_path_factory.mktemp("mariadb")) as server:
        yield server


@pytest.fixture
def mariadb(mariadb_server, project):
    project.env["DATABASE_URL"] = mariadb_server.url
    return mariadb_server


@pytest.fixture(scope="session")
def mongodb_server(tmp_path_factory):
    with databases.mongodb(tmp_path_factory.mktemp("mongodb")) as server:
        yield server


@pytest.fixture
def mongodb(mongodb_server, project):
    project.env["DATABASE_URL"] = mongodb_server.url
    return mongodb_server
