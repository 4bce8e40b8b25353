from contextlib import closing

import pytest

from tests.support.sharing import SharedWorld
from tests.support.worktrees import with_identity
from tests.support.world import scratch_world


@pytest.fixture(scope="session")
def shared_world(runtime):
    with closing(SharedWorld(runtime)) as shared:
        yield shared


@pytest.fixture
def world(request, runtime, shared_world):
    with scratch_world(runtime) if request.node.get_closest_marker("cold") else shared_world.lend() as world:
        yield world


@pytest.fixture
def gate(world):
    return world.gate()


@pytest.fixture
def identity(world):
    with_identity(world)
