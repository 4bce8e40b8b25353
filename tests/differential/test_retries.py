"""A retry equals a fresh run, and pays only for what changed. `make soak` tries many more seeds."""

import pytest

from tests.differential.cases import check_on_engine, check_on_paper


@pytest.mark.parametrize("seed", [*range(40), 63, 81, 204])
def test_on_paper(seed):
    assert check_on_paper(seed)["compared"]


@pytest.mark.parametrize("seed", [1, 204])
def test_with_real_commands_and_git(seed):
    assert check_on_engine(seed)["compared"]
