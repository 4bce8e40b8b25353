"""`delete` drops no work that exists nowhere else unless it is forced, and is not stopped by what tools make."""

import pytest

from tests.support.landing import our_refs
from tests.support.worktrees import branch_of, delete, in_worktree, root_of, steps, with_identity
from tests.support.world import refusal

pytestmark = pytest.mark.usefixtures("identity")

SIDE_COMMIT = "git commit -q --allow-empty -m Side"


@pytest.fixture
def library(world):
    """A submodule, whose remote is `$LIBRARY` and has an old tag that is on no branch."""
    world.env["LIBRARY"] = str(world.root / "library")
    world.obey(
        """git init -q $LIBRARY; cd $LIBRARY; export GIT_COMMITTER_DATE=2020-01-01T00:00:00
        echo library > file; git add .; git commit -qm Library
        git switch -qd; git commit -q --allow-empty -m Release; git tag -a v0 -m Old; git switch -q -
        cd ../project; git -c protocol.file.allow=always submodule -q add $LIBRARY; git commit -qm Submodule"""
    )


def refused(world, run):
    return refusal(delete, world, run).message


def test_a_stash_in_a_worktree_is_not_deleted_by_accident(world):
    run = world.ended(in_worktree("echo idea >> README.md; git stash"))

    assert "has a stash" in refused(world, run)


def ignore(world, *patterns):
    world.write(".gitignore", "".join(f"{each}\n" for each in patterns))
    world.write(".worktreeinclude", ".env\n")
    world.commit("Ignore")
    world.write(".env", "KEY=made-up\n")


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("echo 0.93 > score.log", "score.log"),
        ("mkdir -p out/deep; echo weights > out/deep/model", "out/deep/model"),
        ("mkdir -p coverage; echo 0.93 > coverage/score.log", "coverage/score.log"),
        ("echo MORE=1 >> .env", ".env"),
        ("echo edit >> out/generated", "out/generated"),
    ],
)
def test_an_ignored_file_that_exists_nowhere_else_is_deleted_only_by_force(world, command, file):
    ignore(world, ".env", "*.log", "out/")
    world.settings({"worktreeSetup": "mkdir out; echo made > out/generated"})
    run = world.ended(in_worktree(command))
    root = root_of(world, run)

    assert f"has files that git ignores ({file})" in refused(world, run)
    assert (root / file).exists()
    delete(world, run, force=True)
    assert not root.exists()


def test_dependencies_caches_copies_and_what_setup_made_do_not_stand_in_the_way_of_deleting(world):
    ignore(world, ".env", "out/", "node_modules", "__pycache__", ".venv", "*.egg-info")
    world.settings({"worktreeSetup": "mkdir out; echo made | tee out/generated > not-ignored"})
    files = "node_modules/a/index.js src/__pycache__/a.pyc .venv/pyvenv.cfg a.egg-info/PKG-INFO .cache/CACHEDIR.TAG"
    make = f"for file in {files} .cache/v/x; do install -D README.md $file; done"
    run = world.ended(in_worktree(f"{make}; echo '*' > .cache/.gitignore"))
    root = root_of(world, run)
    assert (root / ".cache/v/x").exists()

    delete(world, run)

    assert not root.exists()


def test_coverage_reports_and_a_copy_whose_original_has_changed_do_not_stand_in_the_way(world):
    ignore(world, ".env", ".coverage", "coverage.xml", "coverage/", ".nyc_output/", "*.tsbuildinfo")
    files = ".coverage coverage.xml coverage/lcov.info coverage/lcov-report/index.html .nyc_output/a a.tsbuildinfo"
    run = world.ended(in_worktree(f"for file in {files}; do install -D README.md $file; done"))
    world.write(".env", "KEY=another-made-up-one\n")

    assert delete(world, run).deleted


def test_a_refusal_names_all_that_force_would_drop_and_commits_first(world):
    ignore(world, ".env", "*.db", "build/")
    first = steps("echo idea >> README.md; git stash", "mkdir build; cd build; touch $(seq 30); touch ../results.db")
    script = f"await withWorktree('a', async () => {{ let out; {first} }}); {in_worktree('touch feature', name='b')}"
    run = world.ended(script)

    assert refused(world, run).partition(". ")[0].partition(": ")[2].split("; ") == [
        f"{branch_of(run, 'b')} has 1 commit that no other branch has",
        "worktrees/a has a stash",
        "worktrees/a has files that git ignores (30 in build/, results.db)",
    ]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"git switch -qd; {SIDE_COMMIT}; git tag v1; git switch -q -", "your repository lacks (tags/v1)"),
        (f"{SIDE_COMMIT}; git tag attempt", "your repository lacks (tags/attempt)"),
        ("git tag -a v1 -m 'Release notes'; git notes add -m Review", "lacks (notes/commits, tags/v1)"),
        ("git worktree add -q ../fix; echo new > ../fix/new", "has files that are in no worktree (fix)"),
        (f"cd library; git switch -qc fix; {SIDE_COMMIT}; git checkout -q -", "your repository lacks (heads/fix)"),
        ("cd library; echo idea >> file; git stash", "library has a stash"),
        (f"git clone -q $LIBRARY clone; cd clone; git switch -qd; {SIDE_COMMIT}", "your repository lacks (HEAD)"),
    ],
)
def test_what_git_holds_only_in_a_worktree_is_not_deleted_by_accident(world, library, command, words):
    run = world.ended(in_worktree(command))

    assert world.status(run).state == "completed"
    assert words in refused(world, run)


def test_a_submodules_commits_are_not_dropped_by_accident_and_stay_once_they_have_landed(world, library):
    with_identity(world)
    run, copy = world.ended(in_worktree("echo better > library/file")), world.project / "library"

    assert f"{branch_of(run)} in {copy} has 1 commit" in world.ctl("drop", run).stderr
    world.output("land", run)
    world.output("drop", run, "--force")
    assert our_refs(world) == []
    assert world.git("rev-parse", branch_of(run), cwd=copy) == world.git("rev-parse", "main:library")


def test_what_came_from_a_remote_or_has_been_pruned_does_not_stand_in_the_way(world, library):
    world.obey(f"git switch -qc old; {SIDE_COMMIT}; git tag -a old -m Old; git switch -q main")
    clones = "git clone -q $LIBRARY whole; git clone -q --depth 1 --branch v0 file://$LIBRARY shallow"
    clones += "; git init -q fetched; (cd fetched; git fetch -q --depth 1 $LIBRARY HEAD; git checkout -q FETCH_HEAD)"
    run = world.ended(in_worktree(f"{clones}; git fetch -q --tags $LIBRARY; mkdir -p fixture/.git"))
    assert world.status(run).state == "completed"
    world.git("merge", branch_of(run))
    world.obey("git branch -D old; git tag -d old; git reflog expire --expire=now --all; git gc -q --prune=now")

    assert delete(world, run).deleted


def test_an_edit_by_hand_to_a_file_that_setup_edited_is_not_deleted_by_accident(world):
    world.settings({"worktreeSetup": "echo set up >> README.md"})
    script = "return withWorktree('w', async ({ path }) => (await shell('true'), path))"  # so that it is not dropped
    untouched, edited = world.ended(script), world.ended(script)
    world.write(root_of(world, edited) / "README.md", "Mine\n")

    assert delete(world, untouched).deleted
    assert "has uncommitted edits" in refused(world, edited)
