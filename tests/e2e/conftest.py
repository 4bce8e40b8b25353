from contextlib import ExitStack, closing

import pytest

from tests.support.apis.server import ApiServer
from tests.support.sharing import SharedWorld
from tests.support.worktrees import with_identity
from tests.support.world import folder_in_memory, scratch_world


@pytest.fixture(scope="session")
def shared_in_memory(runtime):
    with closing(SharedWorld(runtime, folder_in_memory())) as shared:
        yield shared


@pytest.fixture(scope="session")
def shared_on_disk(runtime):
    with closing(SharedWorld(runtime)) as shared:
        yield shared


@pytest.fixture
def world(request, runtime, shared_in_memory, shared_on_disk):
    """A world that is kept in memory for speed, unless the test is marked `sandboxed`."""
    is_sandboxed = request.node.get_closest_marker("sandboxed")
    shared = shared_on_disk if is_sandboxed else shared_in_memory
    with scratch_world(runtime, shared.parent) if request.node.get_closest_marker("cold") else shared.lend() as world:
        yield world
        # A sandbox cannot see a world in memory, so a check that it keeps a file safe would pass for the wrong reason.
        assert is_sandboxed or not has_used_sandbox(world), "This test needs its world on disk: mark it `sandboxed`."


def has_used_sandbox(world):
    logs = world.store.glob("projects/*/sessions/*/runs/*/events.jsonl")
    return any(b':"bubblewrap"' in file.read_bytes() for file in logs if file.is_file())


@pytest.fixture
def serve(world):
    """Starts a strict server for an API, and makes its model the world's default, with Pi's default settings."""

    def start(api, *arguments, **changes):
        server = servers.enter_context(ApiServer(api))
        server.install(world, *arguments, **changes)
        return server

    with ExitStack() as servers:
        yield start


@pytest.fixture
def gate(world):
    return world.gate()


@pytest.fixture
def identity(world):
    with_identity(world)
