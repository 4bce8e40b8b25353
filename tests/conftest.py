import os

import pytest
from hypothesis import settings

from piewfctl.runtime.install import installed

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def runtime():
    """The folder that holds the real `pi` and `node`."""
    return installed(os.environ) or pytest.fail("Pi is not installed: run `make setup`.")
