import pytest

from tests.support.pi import Pi, install_shim


@pytest.fixture
def open_pi(world):
    """Opens a Pi with the shim, in RPC mode. None may report a fault of an extension."""
    opened = []

    def open_pi(*flags, **options):
        opened.append(Pi(world, *flags, **options))
        return opened[-1]

    install_shim(world)
    yield open_pi
    assert not [fault for pi in opened for fault in pi.faults]


@pytest.fixture
def pi(open_pi):
    return open_pi()
