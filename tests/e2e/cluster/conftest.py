import pytest

from tests.support.cluster import scratch_cluster
from tests.support.temporal import Server


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("temporal"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def cluster(world, temporal):
    with scratch_cluster(world, temporal) as cluster:
        yield cluster
