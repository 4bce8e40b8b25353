import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.cluster import scratch_cluster
from tests.support.sharing import SharedWorld
from tests.support.temporal import Server
from tests.support.world import folder_in_memory


@pytest.fixture(scope="session")
def shared_in_memory(runtime):
    """A warm world for this folder alone, since its `daemon.toml` names a cluster."""
    with closing(SharedWorld(runtime, folder_in_memory())) as shared:
        yield shared


@pytest.fixture(scope="session")
def temporal():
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
