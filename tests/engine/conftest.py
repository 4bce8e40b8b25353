import pytest

from tests.support.engine import scratch_engine
from tests.support.worktrees import with_identity


@pytest.fixture
def engine():
    with scratch_engine() as engine:
        yield engine


@pytest.fixture
def gate(engine):
    return engine.gate()


@pytest.fixture
def identity(engine):
    with_identity(engine)
