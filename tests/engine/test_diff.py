"""`diff`: what a run changed, from git or from the log."""

import shutil

import pytest

from tests.support.graphs import command, dot, node
from tests.support.landing import fixes
from tests.support.queries import commands, patch, stat, tree_after
from tests.support.worktrees import PAUSE, branch_of, files_on, go_on, in_worktree, paused, root_of, with_identity
from tests.support.world import run_in


def test_a_retry_and_a_fork_show_their_whole_line_and_a_node_only_its_own(engine):
    def graph(*names):
        return dot(
            "".join(command(name, f"echo {name} > {name}") for name in names) + " -> ".join(["start", *names, "exit"])
        )

    run = engine.ended(graph("a", "b"))
    engine.result(retry := engine.retry(run, script=graph("a", "c")))
    engine.result(fork := engine.fork(retry, "c", script=graph("a", "c", "d")))

    for _ in range(2):
        assert [[line[0] for line in stat(engine, each)[:-1]] for each in (run, retry, fork)] == [
            list("ab"),
            list("ac"),
            list("acd"),
        ]
        assert [stat(engine, fork, name)[0] for name in ("a", "c@1", "d")] == ["a +1 -0", "c +1 -0", "d +1 -0"]
        shutil.rmtree(engine.project / ".git", ignore_errors=True)
    assert engine.ctl("diff", fork, "start").stderr == "No changes.\n"
    assert "  c@1\n" in engine.ctl("diff", fork, "b").stderr


def test_a_graph_shows_its_run_branch_and_a_branchs_node_its_own(engine):
    graph = node("fan", shape="component") + node("pick", shape="tripleoctagon")
    graph += command("a", "echo > a") + command("b", "echo > b")
    run = engine.ended(dot(graph + "start -> fan\nfan -> a -> pick\nfan -> b -> pick\npick -> exit"))

    assert stat(engine, run) == stat(engine, run, "fan") == ["a +1 -0", "1 file changed, +1 -0"]
    assert stat(engine, run, "b")[0] == "b +1 -0"


def test_a_script_shows_each_worktree_less_what_a_lender_did(engine):
    lender = engine.ended("await withWorktree('x', () => shell('echo > lent'))")
    script = """await withWorktree("x", async () => {
            await shell("echo > a", { label: "first" });
            await shell("echo > b"); });
        await withWorktree("y", () => shell("echo > c"));"""
    run = engine.ended(script, parent_run_id=lender)

    assert [line for line in stat(engine, run) if "changed" not in line] == [
        *(f"# x: piewf/{lender[:8]}/x", "a +1 -0", "b +1 -0"),
        *(f"# y: piewf/{run[:8]}/y", "c +1 -0"),
    ]
    assert (stat(engine, run, "first")[:-1], stat(engine, run, "@y")[:-1]) == (["a +1 -0"], ["c +1 -0"])
    tree = tree_after(engine, engine.project, patch(engine, run))
    assert engine.git("ls-tree", "--name-only", tree).split()[1:] == list("abc")


def test_a_run_with_no_worktree_says_so(engine):
    done = engine.ctl("diff", engine.ended("await shell('touch here')"))

    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("INVALID_STATE: The run has no worktree")


def forget_commits(engine, *runs):
    for run in runs:
        for each in engine.status(run).worktrees:
            engine.git("update-ref", "-d", f"refs/heads/{each.branch}")
    engine.git("reflog", "expire", "--expire=now", "--all")
    engine.git("gc", "--quiet", "--prune=now")


def commit_file(engine, name, cwd=None):
    engine.obey(f"echo {name} > {name}; git add {name}; git commit -qm {name}", cwd=cwd or engine.project)


def test_a_rename_is_followed_through_edits_with_or_without_the_commits(engine):
    with_identity(engine)
    engine.obey("seq 20 > 'old name'; git add .; git commit -qm add")
    run = engine.ended(in_worktree("echo 21 >> 'old name'", "mv 'old name' né", "sed -i 1d né"))
    wanted = engine.git("rev-parse", f"{branch_of(run)}^{{tree}}")

    for _ in range(2):
        assert stat(engine, run) == ["old name => né +1 -1", "1 file changed, +1 -1"]
        assert stat(engine, run, "mv 'old name' né")[0] == "old name => né +0 -0"
        assert tree_after(engine, engine.project, patch(engine, run)) == wanted
        engine.git("reset", "--hard")
        forget_commits(engine, run)


@pytest.mark.parametrize("update", ["git rebase main", "git merge --no-commit main", "git pull --rebase far main"])
def test_after_a_rebase_or_a_merge_the_diff_is_the_worktrees_own_work_for_good(engine, update):
    with_identity(engine)
    engine.obey("git clone -q . ../far; git remote add far ../far")
    engine.write("README.md", "Not committed.\n")
    run = paused(engine, in_worktree("echo > before", PAUSE, update, "echo > after"))
    commit_file(engine, "theirs", engine.project.parent / "far" if "far" in update else None)
    go_on(engine, run)
    own = ["after +1 -0", "before +1 -0", "2 files changed, +2 -0"]

    assert "theirs" in files_on(engine, branch_of(run)) and not engine.status(run).warnings
    assert stat(engine, run) == stat(engine, run, "@w") == own
    assert stat(engine, run, "echo > after")[:-1] == ["after +1 -0"]
    engine.git("checkout", "README.md")
    engine.git("merge", "--no-edit", branch_of(run))
    assert stat(engine, run) == own
    shutil.rmtree(engine.project / ".git")
    assert stat(engine, run) == own


@pytest.mark.parametrize("update", ["git rebase main", "git merge --no-edit main"])
def test_a_retry_that_rolls_back_around_an_update_shows_its_own_work(engine, update):
    with_identity(engine)
    engine.write("dirty", "")
    run = paused(engine, in_worktree("echo > a", PAUSE, update, "echo > b"))
    commit_file(engine, "theirs")
    go_on(engine, run)

    for steps, names in [
        (("echo > a", PAUSE, update, "echo > c"), "ac"),
        (("echo > a", PAUSE, "echo > d"), "ad"),
        (("echo > a", PAUSE, update, "echo > b"), "ab"),
    ]:
        engine.result(retry := engine.retry(run, script=in_worktree(*steps)))
        assert stat(engine, retry)[:-1] == [f"{name} +1 -0" for name in names], steps


def test_a_rebase_does_not_bring_back_a_lenders_work(engine):
    with_identity(engine)
    lender = engine.ended(in_worktree("echo > lent"))
    commit_file(engine, "theirs")
    run = engine.ended(in_worktree("echo > own", "git rebase main"), parent_run_id=lender)

    assert stat(engine, run)[:-1] == ["own +1 -0"]


def test_commits_that_a_person_adds_after_the_end_are_pointed_out(engine):
    with_identity(engine)
    in_folder, on_branch = (engine.ended(in_worktree("echo > own")) for _ in range(2))
    assert engine.ctl("diff", in_folder).stderr == ""
    commit_file(engine, "mine", root_of(engine, in_folder))
    engine.git("switch", branch_of(on_branch))
    commit_file(engine, "mine")

    for run in (in_folder, on_branch):
        assert "+mine" in engine.obey(*commands(engine.ctl("diff", run).stderr, "later commits"))


@pytest.mark.parametrize("update", ["true", "git pull --rebase far main"])
def test_a_landing_applies_the_diff_which_stays_the_same_for_the_run_and_the_landing(engine, update):
    with_identity(engine)
    engine.obey("git clone -q . ../far; git remote add far ../far")
    commit_file(engine, "theirs", engine.project.parent / "far")
    engine.write("dirty", "")
    run = engine.ended(in_worktree("echo > own", update))
    before = stat(engine, run)

    landing = run_in(engine.ctl("land", run, "--check", "touch litter").stderr)
    assert files_on(engine, "main") == ["README.md", "own"] and "theirs" not in engine.git("log", "-1")
    forget_commits(engine, run)
    assert before == stat(engine, run) == stat(engine, landing) == ["own +1 -0", "1 file changed, +1 -0"]


def test_a_worktree_on_top_of_another_lands_the_work_of_both_and_nothing_that_it_pulled(engine):
    with_identity(engine)
    engine.obey("git clone -q . ../far; git remote add far ../far")
    commit_file(engine, "theirs", engine.project.parent / "far")
    engine.write("dirty", "")
    run = engine.ended(
        """const base = await withWorktree("a", ({ branch }) => shell("touch a").then(() => branch));
        await withWorktree("b", async () => { await shell("touch b"); await shell(args) }, { base })""",
        args="git pull --rebase far main",
    )

    assert "theirs" in files_on(engine, branch_of(run, "b")) and stat(engine, run, "@b")[:-1] == ["b +0 -0"]
    engine.output("land", run, "@b")
    assert files_on(engine, "main") == ["README.md", "a", "b"]


def test_a_worktree_that_was_fixed_before_it_landed_points_to_what_landed(engine):
    with_identity(engine)
    run = engine.ended(fixes(fixed="echo wrong > a", right="echo right > b"))
    engine.obey("echo mended > a; git commit -qam Mend", cwd=root_of(engine, run))
    engine.output("land", run)

    shown = engine.ctl("diff", run)
    assert "+wrong" in shown.stdout and shown.stderr.startswith("@fixed was changed before it landed")
    assert "+mended" in engine.obey(*commands(shown.stderr, "For what landed"))
    assert engine.ctl("diff", run, "@right").stderr == ""


def test_the_files_of_a_diff_that_is_too_large_to_show_are_still_listed(engine):
    write = "yes $(printf %0999d 0) | head -n 43000 > huge"
    script = f"""await withWorktree("w", async () => {{
        await shell("echo > small");
        await shell("{write}", {{ label: "write" }}); }})"""
    run = engine.ended(script)

    assert stat(engine, run) == ["huge +43000 -0", "small +1 -0", "2 files changed, +43001 -0"]
    assert stat(engine, run, "write")[:-1] == ["huge +43000 -0"]
    refused = engine.ctl("diff", run).stderr
    [advice] = commands(refused, "To read them")
    assert refused.startswith("RPC_LIMIT_EXCEEDED")
    assert engine.obey(f"{advice} --name-only", cwd=engine.root).split() == ["huge", "small"]

    shutil.rmtree(engine.project / ".git")
    assert stat(engine, run)[:-1] == ["huge +0 -0", "small +1 -0"]
    assert engine.ctl("diff", run, "--stat").stderr.endswith("neither git nor the log has the patch: huge\n")
