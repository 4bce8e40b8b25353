"""Dropping worktrees, and using one again that was dropped."""

from itertools import count
from pathlib import Path

import pytest

from piewf_protocol.errors import WorkflowError
from piewf_protocol.methods import Drop, List, Stop
from piewfd.engine.supervisor import Supervisor
from piewfd.store.trash import Trash
from piewfd.workspaces.origin import Origin
from tests.support.landing import fixed, land, our_refs, start_landing
from tests.support.queries import listed
from tests.support.worktrees import PAUSE, branch_of, delete, files_on, go_on, in_worktree, paused, root_of
from tests.support.world import alive, refusal, until

EACH = "for (const [name, command] of Object.entries(args)) await withWorktree(name, () => shell(command));"
TWO = """
for (const name of ["a", "b"]) await withWorktree(name, () => shell(`echo ${name} > ${name}.txt`));
"""


def drop(world, run, *names, **parameters):
    """Gives the reason for each worktree that is kept."""
    outcomes = world.call(Drop(run_id=run, worktrees=list(names), context=world.context(), **parameters))
    return {each.name: each.reason for each in outcomes if not each.dropped}


def dropped(world, run):
    return [each.name for each in world.status(run).worktrees if each.dropped]


def prune(world):
    world.git("reflog", "expire", "--expire=now", "--all")
    world.git("gc", "--quiet", "--prune=now")


def test_a_bad_branch_is_dropped_alone_and_its_diff_outlives_it(engine):
    run = engine.ended(TWO)
    before, patch = engine.status(run), engine.output("diff", run, "@a")
    assert engine.output("drop", run, "@a").strip() == "Dropped @a."
    assert (dropped(engine, run), our_refs(engine)) == (["a"], [f"refs/heads/{branch_of(run, 'b')}"])
    assert [Path(each.path).exists() for each in before.worktrees] == [False, True]

    assert engine.output("drop", run, "--force", "b", "a").splitlines() == ["Dropped @b.", "@a was gone already."]
    assert engine.output("drop", run).strip() == "The run has no worktree left to drop."
    assert our_refs(engine) == list(engine.project.glob(".git/**/piewf")) == []
    assert len(engine.events(run, "worktree.dropped")) == 2
    prune(engine)
    assert engine.output("diff", run, "@a").partition("\n---")[2] == patch.partition("\n---")[2] != ""


def test_an_unknown_name_or_an_unfinished_run_is_refused(engine):
    run, waiting = engine.ended(TWO), paused(engine, in_worktree(PAUSE))

    error = refusal(drop, engine, run, "a", "@c")
    assert (error.code, error.message) == ("INVALID_REQUEST", "The run has no worktree @c. It has @a, @b.")
    assert "piewfctl stop" in refusal(drop, engine, waiting, force=True).message
    assert dropped(engine, run) == dropped(engine, waiting) == []


def test_what_neither_the_log_nor_the_repository_has_is_dropped_only_by_force(engine, identity):
    engine.write(".gitignore", "*.db\ndist\n__pycache__\n.coverage\n")
    engine.commit("Ignore")
    commands = {
        "built": "mkdir dist __pycache__; echo x | tee dist/app __pycache__/a.pyc .coverage > code",
        "switched": "git switch -qc side; echo x > x",
        "data": "echo rows > results.db",
        "stash": "echo idea > idea; git stash -qu",
        "side": "git switch -qc side; echo x > x; git add x; git commit -qm Side; git switch -q -",
        "large": "head -c 11000000 /dev/zero | tr '\\0' x > big",
        **dict.fromkeys(["edited", "added", "used"], "echo x > x"),
    }
    run = engine.ended(EACH, args=commands)
    roots = {each.name: Path(each.path) for each in engine.status(run).worktrees}
    (roots["edited"] / "x").write_text("by hand")
    engine.obey(f"git switch -q {branch_of(run, 'added')}; git commit -q --allow-empty -m Mine")
    engine.git("switch", branch_of(run, "used"))

    kept = drop(engine, run)
    assert {name: reason.partition(". Its folder")[0].replace(run[:8], "RUN") for name, reason in kept.items()} == {
        "data": "worktrees/data has files that git ignores (results.db)",
        "stash": "worktrees/stash has a stash",
        "side": "piewf/RUN/side+side has 1 commit that neither the log nor another branch has",
        "large": "its changes to big are too large for the log",
        "edited": "worktrees/edited has uncommitted edits",
        "added": "piewf/RUN/added has 1 commit that neither the log nor another branch has",
        "used": "you have piewf/RUN/used checked out",
    }
    assert {name for name, root in roots.items() if root.exists()} == kept.keys()
    done = engine.ctl("drop", run, "data")
    assert (done.returncode, done.stderr) == (1, f"Kept @data: {kept['data']}\n")
    assert engine.obey(kept["data"].partition("with: ")[2]) == "Dropped @data."

    assert drop(engine, run, force=True) == {}
    assert our_refs(engine) == [f"refs/heads/{branch_of(run, 'used')}"]
    assert not any(root.exists() for root in roots.values())


def test_rolled_back_work_and_a_borrowers_need_no_force_and_every_run_learns_of_the_drop(engine):
    run = engine.ended(in_worktree("echo 1 > one"))
    engine.result(retry := engine.retry(run, script=in_worktree("echo 2 > two")))
    borrower = engine.ended(in_worktree("echo 3 > three"), parent_run_id=retry)
    engine.result(fork := engine.fork(borrower, "1"))
    family = [run, retry, borrower]
    assert any("/backup/" in each for each in our_refs(engine))

    def facts():
        return [each for each in engine.call(List()) if each.run_id in family]

    before = facts()
    assert len(before) == 3
    assert drop(engine, run) == {}
    assert [dropped(engine, each) for each in (*family, fork)] == [["w"], ["w"], ["w"], []]
    assert (our_refs(engine), facts()) == ([f"refs/heads/{branch_of(fork)}"], before)
    assert engine.events(run)[-1]["type"] == "worktree.dropped"
    for view in (["status", "--json"], ["watch"], ["wait"], ["retry", "--plan"], ["dump", "-o", engine.root / "dump"]):
        engine.output(view[0], run, *view[1:])

    again = engine.ended(in_worktree("cat two three"), parent_run_id=borrower)
    assert (engine.result(again), engine.status(again).warnings) == ("2\n3\n", [])
    assert [dropped(engine, each) for each in (*family, again)] == [[]] * 4


def test_a_run_at_work_holds_a_worktree_against_force_and_a_kept_process_until_forced(engine):
    serve = "shell('sleep 600 >/dev/null 2>&1 & echo $!', { keepAlive: true })"
    run = engine.ended(f"return withWorktree('w', async () => (await {serve}).stdout)")
    pid, borrower = int(engine.result(run)), paused(engine, in_worktree(PAUSE, "true"), parent_run_id=run)

    assert drop(engine, run, force=True)["w"].endswith(f"piewfctl stop {borrower[:8]}")
    go_on(engine, borrower)
    assert "has processes that are kept alive" in drop(engine, run)["w"]
    assert alive(pid)
    assert drop(engine, run, force=True) == {}
    assert not alive(pid)


@pytest.mark.parametrize("step", ["remove_refs", "move_folder", "log", "move_sidecar"])
@pytest.mark.parametrize("afterwards", ["drop", "use"])
def test_a_drop_that_is_cut_short_is_finished_by_the_next_or_undone_in_silence(engine, monkeypatch, step, afterwards):
    run = engine.ended(in_worktree("echo 1 > one"))
    engine.result(retry := engine.retry(run))
    owner, name, calls_before = {
        "remove_refs": (Origin, "set_refs", 0),
        "move_folder": (Trash, "put", 0),
        "log": (Supervisor, "amend", 1),
        "move_sidecar": (Trash, "put", 1),
    }[step]
    real, calls = getattr(owner, name), count()

    async def dying(*arguments, **keywords):
        if next(calls) == calls_before:
            raise WorkflowError("STORAGE_FAILED", "cut short")
        await real(*arguments, **keywords)

    monkeypatch.setattr(owner, name, dying)
    assert refusal(drop, engine, run).message == "cut short"
    engine.crash()

    if afterwards == "drop":
        assert drop(engine, run) == {}
        assert [dropped(engine, each) for each in (run, retry)] == [["w"], ["w"]]
        assert our_refs(engine) == list((engine.directory(run) / "worktrees").glob("**/w")) == []
        until(lambda: not any((engine.store / "trash").iterdir()))
    else:
        user = engine.ended(in_worktree("cat one"), parent_run_id=retry)
        assert (engine.result(user), engine.status(user).warnings) == ("1\n", [])
        assert [dropped(engine, each) for each in (run, retry, user)] == [[], [], []]
        assert files_on(engine, branch_of(run)) == [*files_on(engine, "main"), "one"]


def test_a_completed_run_drops_what_changed_nothing_unless_someone_may_want_it(engine):
    engine.write(".gitignore", "node_modules\n__pycache__\n.pytest_cache\ndist\n")
    engine.write("node_modules/left/index.js", "")
    engine.commit("Ignore")
    commands = {
        "read": "git log",
        "tested": "mkdir __pycache__ .pytest_cache node_modules/left/__pycache__; touch __pycache__/a.pyc",
        "installed": "mkdir node_modules/right; touch node_modules/right/index.js",
        "configured": "git remote add upstream /nowhere",
        "built": "mkdir dist; echo x > dist/app",
        "changed": "echo x > x",
    }
    named = "return withWorktree('read-too', ({ branch }) => `See ${branch}.`)"
    run, failed = engine.ended(EACH + named, args=commands), engine.ended(in_worktree("false"))
    borrower = engine.ended(in_worktree("true"), parent_run_id=failed)

    assert [each.name for each in engine.wait(run).worktrees if each.dropped] == ["read", "tested"]
    assert [each for each in our_refs(engine) if each.endswith(("/read", "/tested"))] == []
    assert (engine.wait(borrower).state, dropped(engine, failed)) == ("completed", [])


def test_a_retry_or_a_fork_checks_a_dropped_worktree_out_only_for_new_work(engine):
    engine.settings({"worktreeSetup": "echo ready > from-setup"})
    first = "const a = await withWorktree('a', async (a) => { await shell('echo a > a.txt'); return a; });"
    run = engine.ended(first + "await withWorktree('b', () => shell('echo b > b.txt'));")
    assert drop(engine, run) == {}

    def retried(rest):
        value = engine.result(retry := engine.retry(run, script=first + rest))
        assert engine.status(retry).warnings == []
        return value, dropped(engine, retry), dropped(engine, run)

    engine.result(engine.retry(run))
    assert retried("return (await shell('echo new')).stdout") == ("new\n", ["a", "b"], ["a", "b"])
    assert our_refs(engine) == []
    assert retried("return (await shell(`git show ${a.branch}:a.txt`)).stdout") == ("a\n", ["b"], ["b"])
    assert retried(in_worktree("cat from-setup; ls *.txt || true", name="b"))[0] == "ready\n"
    assert dropped(engine, run) == []

    assert drop(engine, run) == {}
    late = engine.fork(run, str(len(engine.events(run))), script=first + in_worktree("cat a.txt", name="a"))
    assert (engine.result(late), dropped(engine, late), dropped(engine, run)) == ("a\n", ["b"], ["a", "b"])


def test_a_dropped_worktree_whose_commit_is_pruned_says_where_its_changes_are(engine):
    run = engine.ended(in_worktree("echo 1 > one"))
    drop(engine, run)
    prune(engine)

    assert engine.wait(engine.retry(run)).state == "completed"
    error = engine.wait(engine.retry(run, script=in_worktree("echo 1 > one", "cat one"))).error
    assert "was dropped, and git has since pruned" in error.message
    assert "+1" in engine.obey(error.message.partition("its changes: ")[2])
    assert "It was dropped" in refusal(engine.fork, run, "@w").message
    assert dropped(engine, run) == ["w"]


def test_a_landed_worktree_is_made_again_when_the_script_goes_on_in_it_but_not_for_a_retry(engine, identity):
    step = "await withWorktree('w', () => shell('echo {0} > {0}; ls one')); await land('w');"
    inside = "await withWorktree('x', async () => { await shell('touch three'); await land('x'); });"
    run = engine.ended(step.format("one") + step.format("two") + inside)
    engine.result(retry := engine.retry(run))

    assert files_on(engine, "main") == ["README.md", "one", "three", "two"]
    assert engine.status(run).warnings == our_refs(engine) == []
    assert engine.events(retry, "worktree.created") == []
    assert [each["name"] for each in engine.events(retry, "run.created")[0]["borrowed"]] == ["w", "x"]


@pytest.mark.parametrize("is_live", [True, False])
def test_a_stopped_landing_leaves_no_scratch_worktree(engine, gate, is_live):
    run = fixed(engine, w="touch one")
    landing = start_landing(engine, run, check=f"touch litter; {gate.command}")
    gate.reached()
    if not is_live:
        engine.crash()
        for file in engine.root.rglob(f"env/{landing}*"):  # as at a reboot
            file.unlink()
        engine.reaches(landing, "interrupted")
    engine.call(Stop(run_id=landing))

    assert our_refs(engine) == [f"refs/heads/{branch_of(run)}"]
    assert list(engine.directory(landing).glob("worktrees/**/land-*")) == []


def test_landed_work_is_safe_to_delete_and_a_runs_landings_go_with_it(engine):
    engine.write(".gitignore", "*.db\ndist\n")
    engine.commit("Ignore")
    run = fixed(engine, kept="touch one; mkdir dist; echo x | tee dist/app > data.db", bad="touch two")
    landing = land(engine, run, check="! test -e two").run_id
    engine.wait(engine.retry(landing))
    assert dropped(engine, run) == []

    (root_of(engine, run) / "data.db").unlink()
    assert f"nowhere else: {branch_of(run, 'bad')} has 1 commit that no other branch has." in (
        refusal(delete, engine, run).message
    )
    assert len(listed(engine)) == 3
    drop(engine, run, "bad")
    delete(engine, run)
    assert listed(engine) == our_refs(engine) == []
