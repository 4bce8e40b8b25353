import gc
import os
import signal
import sys

import pytest
from hypothesis import settings

from piewfctl.pi.runtime import installed

sys.dont_write_bytecode = False  # Or each worker of each run rewrites the assertions of every test.
pytest.register_assert_rewrite("tests.support")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and so would each command that a test means to interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Likewise under `nohup`.


def pytest_configure(config):
    config.addinivalue_line("markers", "sandboxed: has its world on disk, since bubblewrap hides /dev/shm")


def pytest_xdist_auto_num_workers():
    """Three times the cores, since a test spends most of its time waiting for other processes and their timers."""
    return min(3 * len(os.sched_getaffinity(0)), 8)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector away from the collected tests. Scanning them would double the time to collect."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000, 10, 20)  # as in the daemon
        gc.enable()


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def runtime():
    """The folder that holds the real `pi` and `node`."""
    from tests.support.quick_pi import quick_runtime  # Only by now are the assertions of what it imports rewritten.

    return quick_runtime(installed(os.environ) or pytest.fail("Pi is not installed: run `make setup`."))
