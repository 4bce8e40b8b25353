"""Where a worktree starts."""

import pytest

from tests.support.worktrees import PAUSE, branch_of, files_on, go_on, in_worktree, paused, steps
from tests.support.world import refusal

LIST = in_worktree("ls")


@pytest.fixture(autouse=True)
def other_branch(world, identity):
    world.obey("git switch -qc other; touch other; git add .; git commit -qm Other; git switch -q main")


def here(*commands):
    return f"let out; {steps(*commands)}"


def test_a_person_who_stashes_and_changes_branch_does_not_move_the_base(world):
    world.write("dirty", "")
    run = paused(world, PAUSE + LIST)
    world.obey("git stash -qu; git switch -q other; touch later")

    assert go_on(world, run).split() == ["README.md", "dirty"]


@pytest.mark.cold
def test_nor_does_one_who_does_so_while_the_daemon_is_down(world):
    run = paused(world, here("touch made", PAUSE) + LIST)
    world.crash()
    world.obey("git stash -qu; git checkout -q --detach other")

    assert go_on(world, run).split() == ["README.md", "made"]


def test_nor_one_who_does_so_during_a_command_whose_own_files_still_count(world, gate):
    run = world.launch(here("touch first; git add .; git commit -qm First", f"{gate.command}; touch second") + LIST)
    gate.reached()
    world.git("switch", "other")
    gate.open()

    assert world.result(run).split() == ["README.md", "first", "second"]


def test_nor_is_that_taken_for_the_runs_doing_because_the_command_checks_something_else_out(world, gate):
    elsewhere = "git checkout other -- README.md; git clone -q . ../copy; git -C ../copy checkout -qb scratch"
    run = world.launch(here(f"{elsewhere}; {gate.command}") + LIST)
    gate.reached()
    world.git("switch", "other")
    gate.open()

    assert world.result(run).split() == ["README.md"]


def test_what_the_run_writes_on_the_persons_new_branch_is_carried_over_and_the_persons_files_are_not(world):
    run = paused(world, here(PAUSE, "touch generated; rm README.md") + LIST)
    world.obey("git switch -q other; touch personal")

    assert go_on(world, run).split() == ["generated"]


def test_the_runs_own_change_of_branch_does_move_it(world):
    assert world.value(here("git switch -q other", "touch made") + LIST).split() == ["README.md", "made", "other"]


def test_an_edit_that_a_person_makes_at_a_checkpoint_counts_and_one_made_in_passing_does_not(world, gate):
    wait = f"await withWorktree('first', () => shell(`{gate.command}`));"
    run = paused(world, PAUSE + wait + LIST)
    world.write("plan", "")
    world.respond(run, name="go", approved=True)
    gate.reached()
    world.write("half-typed", "")
    gate.open()

    assert world.result(run).split() == ["README.md", "plan"]


def test_sixteen_worktrees_read_the_untracked_files_once(world):
    world.write(".git/info/attributes", "data filter=count\n")
    count = f'[ "$PWD" != {world.project} ] || echo >> {world.root}/reads; cat'
    world.git("config", "filter.count.clean", count)
    world.write("data", "large")

    world.value("await shell('true'); await Promise.all([...'abcdefghijklmnop'].map((n) => withWorktree(n, () => 0)))")

    assert len(world.lines("../reads")) == 1


def test_a_snapshot_adds_nothing_to_the_users_repository_until_a_worktree_needs_it(world):
    world.write("private", "")
    before = world.git("count-objects")

    world.value("await shell('true'); if (args) await withWorktree('w', () => 0)")

    assert world.git("count-objects") == before


def test_a_script_can_name_the_base(world):
    world.write("dirty", "")
    script = """
        const ls = async ({ branch }) => [(await shell(`touch ${branch.at(-1)}; ls`)).stdout, branch];
        const [first, branch] = await withWorktree("a", ls, { base: "other" });
        const [second] = await withWorktree("b", ls, { base: branch });
        const [third] = await withWorktree("c", ls, { base: "HEAD" });
        return [first, second, third].map((each) => each.trim().split("\\n").join(" "));"""
    run = world.launch(script)

    assert world.result(run) == ["README.md a other", "README.md a b other", "README.md c"]
    assert files_on(world, branch_of(run, "b")) == ["README.md", "a", "b", "other"]


@pytest.mark.parametrize("base", ["missing", "--all", "^main", "a\0b"])
def test_a_base_that_is_no_commit_is_named(world, base):
    failure = world.failure(in_worktree("true", base=base))

    assert failure.code == "WORKTREE_FAILED" and "which is no branch, tag or commit" in failure.message


def test_a_base_is_never_ignored(world):
    twice = "await withWorktree('w', () => 0, {base: 'main'}); " + in_worktree("true", base="other")
    run = world.ended(in_worktree("true", base="main"))

    assert "Give it another name" in world.failure(twice).message
    moved = world.retry(run, script=in_worktree("git rev-parse HEAD", base="other"))
    assert world.result(moved).strip() == world.git("rev-parse", "other")
    assert (
        "no branch, tag or commit" in world.wait(world.retry(run, script=in_worktree("true", base="x"))).error.message
    )
    assert "has no option" in world.failure(in_worktree("true", bsae="other")).message
    assert "`base`" in world.failure(in_worktree("true", base=7)).message
    assert "must be an object" in refusal(world.launch, "await withWorktree('w', () => 0, 'other')").message
