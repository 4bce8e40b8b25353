import pytest

from tests.support.world import scratch_world


@pytest.fixture
def world(runtime):
    with scratch_world(runtime) as world:
        yield world


@pytest.fixture
def gate(world):
    return world.gate()
