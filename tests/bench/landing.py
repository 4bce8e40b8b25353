"""`piewfctl land` on a branch that has moved, beside a shell loop that does the same git work and records nothing."""

from statistics import median

from tests.bench.commands import row
from tests.bench.measures import seconds_of, show
from tests.support.landing import fixed
from tests.support.world import scratch_world

ROUNDS = 3
SIZES = ((200, 1), (200, 20), (50_000, 3))
"""Files in the repository, and worktrees to land."""
BY_HAND = """set -e; for branch in $(git for-each-ref --format='%(refname)' refs/heads/piewf/RUN); do
    git worktree add -q --detach ../scratch main
    (cd ../scratch; git merge -q --squash $branch; git commit -qm Land; true)
    git merge -q --ff-only $(git -C ../scratch rev-parse HEAD)
    git worktree remove ../scratch; git update-ref -d $branch
done"""


def one_round(world, count, number):
    ours, theirs = (
        fixed(world, **{f"w{each}": f"echo 1 > {side}-{number}-{each}" for each in range(count)}) for side in "ab"
    )
    world.git("commit", "--allow-empty", "-m", "Move on")
    own = seconds_of(world.output, "land", ours, "--check", "true")
    return own, seconds_of(world.obey, BY_HAND.replace("RUN", theirs[:8]))


def measure(runtime, files, count):
    with scratch_world(runtime) as world:
        for file in range(files):
            world.write(f"folder{file // 100}/file{file}.txt", f"{file}\n" * 40)
        world.git("config", "gc.auto", "0")
        world.commit("Many files")
        world.git("gc", "--quiet")
        rounds = [one_round(world, count, number) for number in range(ROUNDS)]
    own, baseline = (median(each) for each in zip(*rounds, strict=True))
    return (*row(f"Landing {count}, in {files:,} files", own, baseline, 0)[:4], "", "")


def report(runtime):
    show([measure(runtime, *size) for size in SIZES])
