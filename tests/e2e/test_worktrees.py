"""`withWorktree()`, on real git."""

import json
import shutil
from pathlib import Path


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

    assert [line.split()[-1] for line in done.stderr.splitlines() if line.startswith("Changes")] == [
        json.loads(done.stdout)["branch"]
    ]
