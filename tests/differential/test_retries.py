"""A retry equals a fresh run, and pays only for what changed. `make soak` tries many more seeds."""

from collections import Counter

import pytest

from tests.differential.cases import check_on_engine, check_on_paper

# Each has a rare case, such as a task that moves to another worker, or work that comes back into a shared file.
RARE = [63, 81, 204, 214, 533, 839, 955, 1045, 1560, 2013, 2228, 2470, 4988, 8046, 8803, 8970]
RARE += [60240, 70488, 104280, 108157, 308371]


def test_on_paper():
    counts = sum(map(check_on_paper, [*range(40), *RARE]), Counter())

    causes = ["reused", "new", "stale", "forced", "failed", "unfinished", "rolled_back"]
    others = ["commands outdated", "calls reused under another path", "neutral edits", "compared"]
    assert counts.keys() >= {*(f"agents {each}" for each in causes), *others}


@pytest.mark.parametrize("seed", [1, 204])
def test_with_real_commands_and_git(seed):
    assert check_on_engine(seed)["compared"]
