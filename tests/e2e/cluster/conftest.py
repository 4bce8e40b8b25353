import tempfile
from pathlib import Path

import pytest

from tests.support.cluster import scratch_cluster
from tests.support.temporal import Server
from tests.support.world import folder_in_memory


@pytest.fixture(scope="module")
def temporal():
    """A server that ends with the module, since it keeps busy even when it has no work."""
    with tempfile.TemporaryDirectory(prefix="piewf-temporal-", dir=folder_in_memory()) as folder:
        server = Server(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture
def cluster(world, temporal):
    with scratch_cluster(world, temporal) as cluster:
        yield cluster
