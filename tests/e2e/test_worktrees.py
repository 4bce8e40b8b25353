"""`withWorktree()`, on real git."""

import base64
import json
import shutil
from pathlib import Path

from piewf_protocol.methods import Stop
from tests.support.world import alive, refusal


def test_each_operation_that_changes_files_is_a_commit_that_names_it(world):
    run = world.launch("""
        return withWorktree("fix", async ({ branch }) => {
          await shell("echo one > one.txt");
          await shell("true");
          await agent('@tool write {"path": "two.txt", "content": "two"}', { label: "Writer" });
          return branch;
        });""")
    branch = world.result(run)

    assert branch == f"piewf/{run[:8]}/fix"
    assert world.git("log", "--format=%s", branch).splitlines() == [
        "agent: Writer",
        "shell: echo one > one.txt",
        "Begin",
    ]
    assert world.git("status", "--porcelain") == "" and not (world.project / "one.txt").exists()
    changes = [event["changes"]["value"] for event in world.events(run, "worktree.committed")]
    assert [each["files"] for each in changes] == [["one.txt"], ["two.txt"]]
    assert changes[0]["patch"].endswith("+one\n")


def test_a_dirty_checkout_is_snapshotted_and_left_as_it_was(world):
    world.write(".gitignore", "ignored.txt\n")
    world.write("staged.txt", "staged\n")
    world.git("add", "staged.txt")
    for name in ("README.md", "untracked.txt", "ignored.txt"):
        world.write(name, "edited\n")
    before = world.git("status", "--porcelain"), world.git("rev-parse", "HEAD")

    seen = world.value("return withWorktree('w', async () => (await shell('grep -r . *')).stdout)")

    assert seen.splitlines() == ["README.md:edited", "staged.txt:staged", "untracked.txt:edited"]
    assert (world.git("status", "--porcelain"), world.git("rev-parse", "HEAD")) == before


def test_work_happens_in_the_launch_folders_counterpart(world):
    (folder := world.project / "packages" / "empty").mkdir(parents=True)
    script = "return withWorktree('w', async ({path}) => [path, (await shell('pwd')).stdout.trim()])"
    root, cwd = world.value(script, context=world.context(cwd=folder))

    assert cwd == f"{root}/packages/empty"


def test_a_name_gives_the_same_worktree_each_time_and_any_name_is_safe(world):
    names = ["same", "../up", "-rf", "a b", "a-b", "é", "x.lock", "\0", "n" * 10_000, "same"]
    run = world.launch("return Promise.all(args.map((name) => withWorktree(name, (tree) => tree)))", args=names)
    trees = world.result(run)

    assert trees[0] == trees[-1] and len({tree["branch"] for tree in trees}) == len(names) - 1
    assert {Path(tree["path"]).parent for tree in trees} == {world.directory(run) / "worktrees"}


def test_a_merge_conflict_is_left_for_the_next_operation_to_resolve(world):
    git = "git -c user.name=t -c user.email=t@localhost"
    branch = world.value(f"""
        const theirs = await withWorktree("a", async ({{ branch }}) => (await shell("echo a > README.md"), branch));
        return withWorktree("b", async ({{ branch }}) => {{
          await shell("echo b > README.md");
          await shell("{git} merge " + theirs);
          if ((await shell("git rev-parse --verify MERGE_HEAD")).exitCode) throw new Error("the merge is over");
          await shell("echo ab > README.md");
          return branch;
        }});""")

    assert world.git("show", f"{branch}:README.md") == "ab"
    assert len(world.git("log", "-1", "--format=%P", branch).split()) == 2


def test_edits_reach_the_branch_though_a_command_switched_away_from_it(world):
    branch = world.value(
        "return withWorktree('w', async ({branch}) => (await shell('git switch -c mine; echo x > x'), branch))"
    )

    assert world.git("show", f"{branch}:x") == "x"


def test_the_users_hooks_and_signing_do_not_get_in_the_way(world):
    for hook in ("pre-commit", "post-checkout"):
        world.write(f".git/hooks/{hook}", "#!/bin/sh\nexit 1\n").chmod(0o755)
    world.git("config", "commit.gpgSign", "true")
    world.git("config", "status.showUntrackedFiles", "no")
    branch = world.value("return withWorktree('w', async ({branch}) => (await shell('echo x > x'), branch))")

    assert world.git("show", f"{branch}:x") == "x"


def test_a_repository_with_no_commit_works_and_a_folder_with_no_repository_says_what_to_do(world):
    script = "return withWorktree('w', async () => (await shell('ls')).stdout)"
    shutil.rmtree(world.project / ".git")
    failure = world.failure(script)
    assert failure.code == "WORKTREE_FAILED" and "git init" in failure.message

    world.git("init")
    assert world.value(script) == "README.md\n"


def test_the_command_line_names_the_branches_that_changed(world):
    script = (
        "await withWorktree('idle', () => 1); return withWorktree('busy', async (t) => (await shell('touch x'), t))"
    )
    done = world.ctl("run", world.write("flow.js", script))

    assert [line for line in done.stderr.splitlines() if line.startswith("@")] == [
        f"@busy: changes on {json.loads(done.stdout)['branch']}; its last command, `touch x`, passed"
    ]


def test_a_launcher_inside_a_git_hook_does_not_aim_a_worktrees_commands_at_its_own_checkout(world):
    world.env |= {"GIT_DIR": str(world.project / ".git"), "GIT_INDEX_FILE": str(world.project / ".git" / "index")}
    script = "return withWorktree('w', () => shell('echo x > x; git add x; git branch --show-current'))"

    assert world.value(script)["stdout"].startswith("piewf/")
    assert world.git("status", "--porcelain") == ""


def test_a_worktree_that_has_lost_its_git_folder_never_commits_to_a_repository_around_the_store(world):
    world.git("init", cwd=world.root)

    branch = world.value(
        "return withWorktree('w', async ({branch}) => (await shell('rm -r .git; echo x > x'), branch))"
    )

    assert world.git("rev-list", "--all", cwd=world.root) == ""
    assert world.git("show", f"{branch}:x") == "x"


def test_conflicts_that_nobody_resolved_and_edits_off_the_branch_are_pointed_out(world):
    git = "git -c user.name=t -c user.email=t@localhost"
    run = world.ended(f"""
        const a = await withWorktree("a", async ({{ branch }}) => (await shell("echo a > README.md"), branch));
        await withWorktree("b", async () => (await shell("echo b > README.md"), shell("{git} merge " + a)));
        await withWorktree("a", () => shell("git checkout --detach main; echo c > c"));""")

    conflicts, astray = world.status(run).warnings
    assert conflicts.endswith("nobody resolved, in: README.md")
    assert world.git("show", f"{astray.split()[-1].rstrip('.')}:c") == "c"


def test_a_diff_that_is_not_utf8_is_logged_whole(world):
    run = world.ended("await withWorktree('w', () => shell(args))", args=r"printf 'caf\351\n' > latin")

    [committed] = world.events(run, "worktree.committed")
    assert base64.b64decode(committed["changes"]["value"]["patchBase64"]).endswith(b"+caf\xe9\n")


def test_a_git_that_hangs_holds_up_no_stop(world, gate):
    world.git("config", "filter.slow.clean", f"sh -c '{gate.command}'")
    run = world.launch("await withWorktree('w', () => shell('echo \"x filter=slow\" > .gitattributes; echo x > x'))")
    filter_process = gate.reached()

    assert world.call(Stop(run_id=run)).stopped and not alive(filter_process)


def test_two_runs_make_sixteen_worktrees_at_once_with_no_stray_branch(world):
    world.write("dirty.txt", "so that each needs a snapshot too")
    script = (
        "return Promise.all([...'abcdefgh'].map((n) => withWorktree(n, async (t) => (await shell(`touch ${n}`), t))))"
    )
    runs = [world.launch(script) for _ in range(2)]
    branches = [tree["branch"] for run in runs for tree in world.result(run)]

    assert sorted(world.git("branch", "--format=%(refname:short)").split()) == sorted(["main", *branches])
    assert not any(world.status(run).warnings for run in runs)


def test_a_later_run_borrows_the_worktrees_whose_names_match(world, gate):
    first = world.ended("await withWorktree('shared', () => shell('echo one > notes'))")
    second = world.ended("return 'uses none'", parent_run_id=first)
    script = """return [
        await withWorktree("shared", async ({ branch }) => [branch, (await shell("cat notes")).stdout]),
        await withWorktree("own", ({ branch }) => branch)]"""
    third = world.launch(script, parent_run_id=second)
    assert world.result(third) == [[f"piewf/{first[:8]}/shared", "one\n"], f"piewf/{third[:8]}/own"]

    busy = world.launch(f"await shell(`{gate.command}`)")
    for lender in (busy, "no-such-run"):
        assert refusal(world.launch, "return 1", parent_run_id=lender).code == "WORKTREE_FAILED"
    shutil.rmtree(world.status(first).worktrees[0].path)
    assert world.value(script, parent_run_id=first)[0] == [f"piewf/{first[:8]}/shared", "one\n"]


def test_the_setup_command_runs_once_in_each_new_worktree_and_again_if_it_failed(world):
    world.write(".gitignore", "modules\n")
    world.settings({"worktreeSetup": 'echo set-up >> "$PIEWF_PROJECT/../count"; cp "$PIEWF_PROJECT/modules" .'})
    run = world.ended("await withWorktree('w', () => 0); return withWorktree('w', () => shell('cat modules'))")
    failure = world.wait(run).error
    assert failure.code == "WORKTREE_FAILED" and "worktreeSetup" in failure.message and "modules" in failure.message

    world.write("modules", "installed")
    assert world.result(world.retry(run))["stdout"] == "installed"
    assert world.lines("../count") == ["set-up", "set-up"]
