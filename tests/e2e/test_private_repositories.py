"""A worktree is a repository of its own: nothing in it harms the user's, and its files are always recorded."""

import shutil

import pytest

from tests.support.worktrees import PAUSE, branch_of, delete, files_on, go_on, in_worktree, paused, root_of
from tests.support.world import bash, refusal

pytestmark = pytest.mark.usefixtures("identity")


def users_own(world):
    """All of the user's git state but the objects and the runs' refs."""
    files = [*(world.project / ".git").rglob("*"), world.root / "home" / ".gitconfig"]
    own = (each for each in files if each.is_file() and not {"objects", "piewf"} & set(each.parts))
    return {each: each.read_bytes() for each in own}


def test_no_git_command_in_a_worktree_changes_the_users_stash_refs_configuration_hooks_or_index(world):
    world.obey("git branch release; git tag v1; git remote add origin ../nowhere; echo mine >> README.md; git stash")
    world.write(".git/hooks/pre-push", "#!/bin/sh\n").chmod(0o755)
    before = users_own(world)

    world.value(
        in_worktree(
            "git stash; git stash pop; git stash clear",
            "git checkout -q main; echo x > x",
            "git branch -D release; git tag -d v1; git tag v2; git update-ref refs/remotes/origin/main HEAD",
            "git config core.autocrlf true; git config --global user.name Agent; git remote set-url origin /elsewhere",
            'echo exit 1 >> "$(git rev-parse --git-path hooks)/pre-push"',
            "git reflog expire --expire=now --all; git gc -q --prune=now",
        )
    )

    assert users_own(world) == before
    world.git("fsck", "--strict")


@pytest.mark.parametrize("scope", ["--global", "--local"])
@pytest.mark.parametrize("sandbox", ["local", "bubblewrap"])
@pytest.mark.sandboxed
def test_hooks_that_the_users_repositories_share_run_in_a_worktree_and_are_not_changed(world, scope, sandbox):
    world.write(world.root / "home" / "words", "hooked\n")
    hook = world.write(world.root / "home" / "hooks" / "dispatch", text := '#!/bin/sh\ncat "${0%/*}/../words" >&2\n')
    hook.chmod(0o755)
    hook.with_name("pre-commit").symlink_to("dispatch")
    world.git("config", scope, "core.hooksPath", "~/hooks")
    install = 'echo exit 1 >> "$(git rev-parse --git-path hooks)/pre-commit"; true'

    seen = world.value(in_worktree(f"git commit -q --allow-empty -m Mine 2>&1; {install}"), sandbox=sandbox)

    assert (seen, hook.read_text()) == ("hooked\n", text)


def test_git_in_a_worktree_has_the_users_identity_remotes_tags_and_hooks(world):
    world.write(world.root / "home" / "work.inc", "[user]\nemail = work@localhost\n")
    world.git("config", "--global", f"includeIf.gitdir:{world.project}/.path", "work.inc")
    world.git("config", "alias.odd", "!echo \"a\\\\b\" # 'c';\necho d")
    world.obey("git init -q --bare ../remote.git; git remote add origin ../remote.git; git tag v1")
    world.write(".git/hooks/pre-commit", '#!/bin/sh\ncat "$0.d/link" >&2\n').chmod(0o755)
    world.write(".git/hooks/pre-commit.d/words", "hooked\n").with_name("link").symlink_to("words")

    seen = world.value(
        in_worktree(
            "git describe --tags; git commit -q --allow-empty -m Mine 2>&1; git log -1 --format=%ae; "
            "git push -q origin HEAD:pushed; git config alias.odd"
        )
    )

    assert seen == f"v1\nhooked\nwork@localhost\n{world.git('config', 'alias.odd')}\n"
    assert world.git("log", "-1", "--format=%s", "pushed", cwd=world.root / "remote.git") == "Mine"


CONFLICT = "git switch -qc side main; echo side > README.md; git commit -qam Side; git switch -q -"


@pytest.mark.parametrize(
    "disorder",
    [
        "git checkout -q --detach",
        "git branch -m renamed",
        "git checkout -q --orphan alone",
        "git bisect start",
        "touch .git/index.lock .git/HEAD.lock",
        "echo rubbish > .git/index",
        "rm .git/index",
        "git config core.bare true; git config core.safecrlf true; git config core.autocrlf true",
        "rm -rf .git; git init -q",
        f"{CONFLICT}; ! git merge side",
        f"{CONFLICT}; ! git rebase side",
        f"{CONFLICT}; ! git cherry-pick side",
    ],
)
def test_each_operations_files_are_recorded_whatever_state_git_is_in(world, disorder):
    run = paused(world, in_worktree("echo own > README.md", f"{disorder}; echo 1 > one", "echo 2 > two", PAUSE))

    logged = [event["changes"]["value"]["files"] for event in world.events(run, "worktree.committed")]
    assert ("one" in logged[1], logged[2]) == (True, ["two"])
    assert files_on(world, branch_of(run)) == ["README.md", "one", "two"]
    go_on(world, run)
    assert files_on(world, branch_of(run)) == ["README.md", "one", "two"]
    assert not any("not committed" in warning for warning in world.status(run).warnings)
    world.git("fsck", "--strict")


def test_a_nested_repository_that_a_command_has_committed_is_recorded_with_its_files(world):
    scaffold = "git init -q app; echo code > app/main.py; git -C app add .; git -C app commit -qm App"
    run = world.ended(in_worktree(f"{scaffold}; git add --all; git commit -qm Scaffold"))

    assert world.git("show", f"{branch_of(run)}:app/main.py") == "code"


def test_a_rebase_can_take_several_operations(world):
    finish = "echo both > README.md; git add README.md; git rebase --continue"
    run = world.ended(in_worktree("echo own > README.md", f"{CONFLICT}; ! git rebase side", "true", finish))

    subjects = world.git("log", "--format=%s", branch_of(run)).splitlines()
    assert subjects == ["shell: echo own > README.md", "Side", "Begin"]
    assert world.git("branch", "--list", "*.previous") == ""


def test_a_stale_lock_does_not_stop_the_next_commands_git(world):
    assert world.value(in_worktree("touch .git/index.lock x", "git commit -q --allow-empty -m x; git status -s")) == ""


def test_more_new_files_than_a_command_line_holds_are_recorded(world):
    make = "mkdir many; cd many; seq -f '%0240g' 12000 | xargs touch"
    run = world.ended(in_worktree(make))

    assert len(files_on(world, branch_of(run))) == 12_001


def test_branches_that_an_agent_makes_are_kept_and_the_run_says_where(world):
    task = bash("git switch -qc idea/one; echo i > idea; git add .; git commit -qm Idea; git switch -q -; echo x > x")
    run = world.ended("await withWorktree('w', () => agent(args))", args=task)

    [warning] = world.status(run).warnings
    assert warning == f"The branch idea/one of the worktree is kept as {branch_of(run)}+idea+one."
    assert files_on(world, f"{branch_of(run)}+idea+one") == ["README.md", "idea"]
    assert files_on(world, branch_of(run)) == ["README.md", "x"]


def test_work_that_a_checkout_leaves_behind_is_kept(world):
    run = world.ended(in_worktree("echo 1 > first", "git checkout -q main", "echo 2 > second"))

    assert files_on(world, branch_of(run)) == ["README.md", "second"]
    assert files_on(world, f"{branch_of(run)}.previous") == ["README.md", "first"]
    assert any(f"kept as {branch_of(run)}.previous" in warning for warning in world.status(run).warnings)


def test_a_worktree_sees_its_siblings_branches_and_the_users_as_they_move(world):
    script = f"""
        await withWorktree("early", () => 0);
        const late = await withWorktree("late", async ({{ branch }}) => (await shell("echo late > late"), branch));
        {PAUSE}
        return withWorktree("early", async () => (await shell(`git merge -q ${{late}} main >&2 && ls`)).stdout);"""
    run = paused(world, script)
    world.write("newer", "")
    world.commit("Newer")

    assert go_on(world, run).split() == ["README.md", "late", "newer"]


def test_a_branch_of_the_users_that_clashes_with_the_worktrees_holds_up_no_other(world):
    run = paused(world, in_worktree("git branch fix", PAUSE, "git log -1 --format=%s main"))
    world.obey("git branch fix/typo; git commit -q --allow-empty -m Newer")

    assert go_on(world, run) == "Newer\n"


def test_a_branch_that_the_user_deletes_and_prunes_in_mid_run_comes_back_whole(world):
    run = paused(world, in_worktree("echo 1 > one", PAUSE, "echo 2 > two"))
    world.obey(f"git branch -D {branch_of(run)}; git reflog expire --expire=now --all; git gc -q --prune=now")
    go_on(world, run)

    world.git("fsck", "--strict")
    assert len(world.git("rev-list", f"main..{branch_of(run)}").split()) == 2


def test_a_worktree_that_is_removed_under_an_operation_fails_it_and_a_retry_makes_it_again(world, gate):
    run = world.launch(in_worktree("echo 1 > one", f"echo 2 > two; {gate.command}", "ls"))
    gate.reached()
    shutil.rmtree(root_of(world, run))
    gate.open()

    assert "was removed while it was in use" in world.wait(run).error.message
    assert world.result(world.retry(run)).split() == ["README.md", "one", "two"]


# People and the run's branch


def commit_by_hand(world, run, file, *, stay=False):
    world.git("switch", branch_of(run))
    world.write(file, "by hand\n")
    world.commit("By hand")
    commit = world.git("rev-parse", "HEAD")
    if not stay:
        world.git("switch", "main")
    return commit


def test_a_commit_that_a_person_adds_to_the_branch_reaches_the_next_operation(world):
    run = paused(world, in_worktree("echo 1 > one", PAUSE, "cat fix; echo 2 > two"))
    commit = commit_by_hand(world, run, "fix")

    assert go_on(world, run) == "by hand\n"
    assert world.git("rev-parse", f"{branch_of(run)}^") == commit
    assert (world.status(run).warnings, world.git("branch", "--list", "*.pending")) == ([], "")


def test_a_commit_that_a_person_adds_during_an_operation_is_merged_with_its_work(world, gate):
    run = world.launch(in_worktree(f"echo 1 > one; {gate.command}"))
    gate.reached()
    commit = commit_by_hand(world, run, "fix")
    gate.open()
    world.result(run)

    assert files_on(world, branch_of(run)) == ["README.md", "fix", "one"]
    world.git("merge-base", "--is-ancestor", commit, branch_of(run))


def test_if_the_two_conflict_the_persons_commit_stays_and_the_runs_waits_beside_it(world, gate):
    run = world.launch(in_worktree(f"echo run > fix; {gate.command}", "echo 2 > two"))
    gate.reached()
    commit = commit_by_hand(world, run, "fix")
    gate.open()
    world.result(run)

    assert world.git("rev-parse", branch_of(run)) == commit
    assert files_on(world, f"{branch_of(run)}.pending") == ["README.md", "fix", "two"]
    assert f"The run's are on {branch_of(run)}.pending" in world.status(run).warnings[0]


def test_a_branch_that_a_person_has_checked_out_is_not_moved_under_them(world):
    run = paused(world, in_worktree("echo 1 > one", PAUSE, "echo 2 > two"))
    world.git("switch", branch_of(run))
    go_on(world, run)

    assert world.git("status", "--porcelain") == "" and files_on(world, "HEAD") == ["README.md", "one"]
    world.obey(world.status(run).warnings[0].rpartition(": ")[2])
    assert world.lines("two") == ["2"]


def test_a_commit_that_a_person_adds_to_the_pending_branch_stays_too(world, gate):
    run = paused(world, in_worktree(PAUSE, "echo 1 > one", f"{gate.command}; echo 2 > two"))
    world.git("switch", branch_of(run))
    world.respond(run, name="go", approved=True)
    gate.reached()
    world.obey(f"git switch -q {branch_of(run)}.pending; git commit -q --allow-empty -m Mine; git switch -q main")
    gate.open()
    world.result(run)

    assert world.git("log", "-1", "--format=%s", f"{branch_of(run)}.pending") == "Mine"
    assert files_on(world, branch_of(run)) == ["README.md", "one", "two"]


def test_a_persons_commit_is_kept_on_a_branch_if_a_retry_rolls_it_back(world):
    run = world.ended(in_worktree("echo 1 > one"))
    commit = commit_by_hand(world, run, "one")

    retry, _ = world.retried(run, script=in_worktree("echo 2 > two"))

    assert files_on(world, branch_of(run)) == ["README.md", "two"]
    assert world.git("rev-parse", world.status(retry).warnings[0].split()[-1].rstrip(".")) == commit


def test_a_persons_commit_stays_on_the_branch_if_a_retry_rolls_back_only_other_files(world):
    run = world.ended(in_worktree("echo 1 > one"))
    commit = commit_by_hand(world, run, "fix")

    retry, _ = world.retried(run, script=in_worktree("echo 2 > two"))

    [warning] = world.status(retry).warnings
    assert files_on(world, branch_of(run)) == ["README.md", "fix", "two"]
    assert world.git("log", "-1", "--format=%an %s", f"{branch_of(run)}~") == world.git(
        "log", "-1", "--format=%an %s", commit
    )
    assert world.git("rev-parse", warning.split()[-1].rstrip(".")) == commit


def test_a_persons_rebase_of_the_branch_is_followed(world):
    run = paused(world, in_worktree("echo 1 > one", PAUSE, "echo 2 > two"))
    world.write("newer", "")
    world.commit("Newer")
    world.obey(f"git rebase -q main {branch_of(run)}; git switch -q main")
    go_on(world, run)

    assert world.git("log", "--format=%s", f"main..{branch_of(run)}").splitlines() == [
        "shell: echo 2 > two",
        "shell: echo 1 > one",
    ]


def test_a_persons_commit_is_kept_if_a_command_resets_it_away(world):
    run = paused(world, in_worktree(PAUSE, "git reset -q --hard main; echo 1 > one"))
    commit = commit_by_hand(world, run, "fix")
    go_on(world, run)

    assert world.git("rev-parse", world.status(run).warnings[0].split()[-1].rstrip(".")) == commit


# Set-up


def test_what_setup_makes_or_edits_is_in_no_commit_not_even_an_agents(world):
    world.write("lock", "as committed\n")
    world.commit("Lock")
    setup = (
        'ln -s "$PIEWF_PROJECT" link; mkdir out big; touch "out/a [b]*"; seq -f big/%g 300 | xargs touch; date > lock'
    )
    world.settings({"worktreeSetup": setup})

    run = world.ended(in_worktree("touch out/report big/301; git add --all; git commit -qm Mine", "touch more"))

    assert world.git("diff", "--name-only", "main", branch_of(run)).split() == ["more", "out/report"]
    assert "uncommitted" not in refusal(delete, world, run).message


def test_a_file_that_setup_edited_is_recorded_once_an_operation_edits_it_too(world):
    world.settings({"worktreeSetup": "echo set-up >> README.md"})

    run = world.ended(in_worktree("echo work >> README.md"))

    assert world.git("show", f"{branch_of(run)}:README.md").endswith("work")


def test_a_persons_commit_to_a_file_that_setup_edited_is_taken_in(world):
    world.write("other", "")
    world.commit("Other")
    world.settings({"worktreeSetup": "echo set-up | tee -a README.md > other"})
    run = paused(world, in_worktree(PAUSE, "cat README.md other"))
    commit_by_hand(world, run, "README.md")

    assert go_on(world, run) == "by hand\nset-up\n"
    assert world.git("diff", "--name-only", "main", branch_of(run)) == "README.md"


def test_the_run_warns_of_setups_files_that_a_command_edits_or_commits(world):
    world.settings({"worktreeSetup": "echo 0 | tee edited > forced"})

    run = world.ended(in_worktree("echo 1 > edited; git add --force forced"))

    forced, edited = world.status(run).warnings
    assert forced.endswith(": forced") and "lacks the edits in the set-up's file edited" in edited


def test_after_git_clean_commands_still_get_a_python_that_imports_the_worktree(world):
    world.write("src/package.py", "WHERE = 'checkout'")
    world.write(".gitignore", ".venv\n")
    world.commit("Package")
    world.obey('python3 -m venv --without-pip .venv; cd .venv/lib/*/site-packages; echo "$OLDPWD/src" > editable.pth')
    world.env |= {"VIRTUAL_ENV": f"{world.project}/.venv", "PATH": f"{world.project}/.venv/bin:{world.env['PATH']}"}

    show = "python -c 'import package; print(package.WHERE)'"
    assert world.value(in_worktree("sed -i s/checkout/worktree/ src/*.py", f"git clean -xfdq; {show}")) == "worktree\n"


def test_dependencies_that_git_does_not_ignore_are_copied_but_never_committed(world):
    world.write("node_modules/dep/index.js", "1")
    world.obey("python3 -m venv --without-pip env")

    run = world.ended(in_worktree("test -f node_modules/dep/index.js && test $VIRTUAL_ENV = $PWD/env && touch x"))

    world.result(run)
    assert files_on(world, branch_of(run)) == ["README.md", "x"]


def test_a_fork_has_its_own_repository_and_dependencies(world):
    world.write(".gitignore", "node_modules\n")
    world.write("node_modules/dep/index.js", "dep")
    world.commit("Ignore")
    script = in_worktree("echo 1 > one", "git rev-parse --git-common-dir; cat node_modules/dep/index.js")

    assert world.result(world.fork(world.ended(script), "echo 1 > one")) == ".git\ndep"
