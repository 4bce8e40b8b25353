"""Worktrees of repositories that are not a plain clone, and linked worktrees that an earlier release made."""

import shutil

import pytest
from msgspec.structs import replace

from piewf_protocol.events import RunSynced, WorktreeCreated, WorktreeProvided
from piewfd.store.logfile import Reader, encode
from tests.support.worktrees import PAUSE, branch_of, delete, files_on, go_on, in_worktree, paused, root_of
from tests.support.world import bash, refusal

pytestmark = pytest.mark.usefixtures("identity")


@pytest.fixture
def clone(world):
    """Gives a function that clones the project, which has three commits, and gives the context of the clone."""
    for name in ("kept/one", "left/two"):
        world.write(name, name)
        world.commit(name)
    world.git("config", "uploadpack.allowFilter", "true")

    def make(*options):
        world.git("clone", *options, f"file://{world.project}", world.root / "clone")
        return world.context(cwd=world.root / "clone")

    return make


def test_a_sparse_partial_clone_works_with_no_network_and_keeps_the_files_that_it_lacks(world, clone):
    context, folder = clone("--filter=blob:none", "--sparse"), world.root / "clone"
    world.git("sparse-checkout", "set", "kept", cwd=folder)
    world.git("remote", "set-url", "origin", world.root / "nowhere", cwd=folder)
    world.write(folder / "kept" / "dirty", "")

    run = world.ended(in_worktree("rm -r .git", "mkdir new; echo 1 > new/file; ls"), context=context)

    assert (world.result(run).split(), world.status(run).warnings) == (["README.md", "kept", "new"], [])
    listed = world.git("ls-tree", "-r", "--name-only", branch_of(run), cwd=folder).split()
    assert listed == ["README.md", "kept/dirty", "kept/one", "left/two", "new/file"]


def test_a_shallow_clone_stays_whole_though_a_command_moves_to_history_that_it_lacks(world, clone):
    context, folder = clone("--depth=1"), world.root / "clone"
    for name in ("three", "four"):
        world.write(name, "")
        world.commit(name)

    fetch = "git fetch -q --depth=1 origin; git reset -q --hard origin/main"
    run = world.ended(in_worktree("touch first", fetch, "touch last"), context=context)

    assert {"four", "last"} < set(world.git("ls-tree", "--name-only", branch_of(run), cwd=folder).split())
    assert "not its history" in world.status(run).warnings[0]
    world.git("fsck", cwd=folder)


def test_a_shallow_clone_stays_whole_though_a_command_unshallows_its_copy(world, clone):
    context, folder = clone("--depth=1"), world.root / "clone"

    run = world.ended(in_worktree("git fetch -q --unshallow; git checkout -qb old HEAD~; touch new"), context=context)

    assert "new" in world.git("ls-tree", "--name-only", branch_of(run), cwd=folder).split()
    for command in ("fsck", "gc", "fetch"):
        world.git(command, cwd=folder)


def test_a_reftable_repository(world):
    if world.ctl("init", "--ref-format=reftable", world.root / "table", program="git").returncode:
        pytest.skip("reftable needs git 2.45")
    world.git("commit", "--allow-empty", "-m", "Begin", cwd=world.root / "table")

    run = world.ended(in_worktree("touch new"), context=world.context(cwd=world.root / "table"))

    assert world.git("ls-tree", "--name-only", branch_of(run), cwd=world.root / "table") == "new"


def test_a_launch_from_a_linked_worktree_of_a_sha256_repository(world):
    world.obey(
        "git init -q --object-format=sha256 ../sha; cd ../sha; touch a; git add a; git commit -qm a; "
        "git worktree add -q ../linked; touch ../linked/dirty"
    )

    run = world.ended(in_worktree("touch b"), context=world.context(cwd=world.root / "linked"))

    assert world.git("ls-tree", "--name-only", branch_of(run), cwd=world.root / "sha").split() == ["a", "b", "dirty"]


def test_lfs_files_are_checked_out_and_new_ones_reach_the_users_store(world):
    world.obey("git lfs install --local; git lfs track '*.bin'; echo old > old.bin; git add .; git commit -qm lfs")

    run = world.ended(in_worktree("cp old.bin new.bin; echo new >> new.bin"))
    shutil.rmtree(root_of(world, run))
    world.git("merge", branch_of(run))

    assert world.lines("new.bin") == ["old", "new"]
    assert world.git("show", "HEAD:new.bin").startswith("version https://git-lfs")


def test_git_crypt_files_are_plain_in_the_worktree_and_encrypted_in_its_commits(world):
    world.write(".gitattributes", "*.key filter=git-crypt diff=git-crypt\n")
    world.obey("git-crypt init; echo secret > old.key; git add .; git commit -qm crypt")

    run = world.ended(in_worktree("cp old.key new.key; cat new.key"))

    assert world.result(run) == "secret\n"
    assert world.obey(f"git cat-file blob {branch_of(run)}:new.key | head -c 9 | tail -c 8") == "GITCRYPT"


def test_mixed_line_ends_are_recorded_under_safecrlf(world):
    world.obey("git config core.autocrlf input; git config core.safecrlf true")
    world.write("dirty", b"a\r\nb\n")

    run = world.ended(in_worktree(r"printf 'c\r\nd\n' > mixed"))

    assert files_on(world, branch_of(run)) == ["README.md", "dirty", "mixed"]


@pytest.fixture
def library(world):
    """A submodule that has one of its own. Their remotes are gone."""
    add = "git -c protocol.file.allow=always submodule -q"
    world.obey(
        f"""cd ..; for name in inner library; do git init -q $name; echo $name > $name/file; done
        cd inner; git add .; git commit -qm inner
        cd ../library; {add} add ../inner; git add .; git commit -qm library
        cd ../project; {add} add ../library; {add} update --init --recursive; git commit -qm submodule
        rm -rf ../inner ../library"""
    )
    return world.project / "library"


def test_submodules_are_filled_with_no_network_and_their_edits_outlive_the_worktree(world, library):
    head = world.git("rev-parse", "HEAD", cwd=library)
    commit = "cd library; echo committed >> file; git commit -qam Mine; cd ..; git commit -qam Bump"

    run = world.ended(in_worktree("echo edited >> library/inner/file", commit))

    assert world.git("rev-parse", "HEAD", cwd=library) == head and world.git("status", "--porcelain") == ""
    assert sum(f"kept on the branch {branch_of(run)}" in warning for warning in world.status(run).warnings) == 2
    shutil.rmtree(root_of(world, run))
    world.obey(f"git submodule -q foreach --recursive git gc -q --prune=now; git merge -q {branch_of(run)}")
    assert f"in {library} has" in refusal(delete, world, run).message
    world.git("submodule", "update", "--recursive", "--no-fetch")
    assert (world.lines("library/file"), world.lines("library/inner/file")) == (
        ["library", "committed"],
        ["inner", "edited"],
    )
    world.output("delete", run)
    assert world.git("branch", "--list", "piewf/*", cwd=library) == ""


def test_an_ignored_file_in_a_submodule_is_not_deleted_by_accident(world, library):
    run = world.ended(in_worktree("cd library/inner; mkdir out; echo '*' > out/.gitignore; echo 0.93 > out/score"))

    assert "library/inner/out/score" in refusal(delete, world, run).message


def test_a_submodule_follows_a_merge_and_a_rollback(world, library):
    script = """
        const edit = await withWorktree("a", async ({ branch }) => (await shell("echo v1 >> library/file"), branch));
        return withWorktree("b", async () => {
          await shell(`git merge -q ${edit}`);
          return (await shell("cat library/file")).stdout;
        });"""
    run = world.ended(script)

    assert world.result(run) == "library\nv1\n"
    assert world.result(world.retry(run, script=script.replace("v1", "v2"))) == "library\nv2\n"


def test_a_submodules_commit_outlives_the_landing_that_refers_to_it(world, library):
    run = world.ended(in_worktree("echo fix >> library/file"))

    world.output("land", run, "--check", "grep fix library/file")

    world.obey("cd library; git reflog expire --expire=now --all; git gc -q --prune=now")
    world.git("submodule", "update", "--no-fetch")
    assert world.lines("library/file") == ["library", "fix"]


def test_lfs_and_git_crypt_files_land_from_a_subfolder(world):
    world.write("sub/.gitattributes", "*.key filter=git-crypt diff=git-crypt\n")
    world.obey("git lfs install --local; git lfs track '*.bin'; git-crypt init; git add .; git commit -qm filters")
    context = world.context(cwd=world.project / "sub")
    run = world.ended(in_worktree("echo large > ../new.bin; echo secret > new.key"), context=context)

    world.output("land", run, "--check", "grep large ../new.bin && grep secret new.key")

    assert (world.lines("new.bin"), world.lines("sub/new.key")) == (["large"], ["secret"])
    assert world.git("show", "HEAD:new.bin").startswith("version https://git-lfs")
    assert world.git("status", "--porcelain") == ""


@pytest.mark.parametrize("options", [("--filter=blob:none", "--sparse"), ("--depth=1",)])
def test_work_lands_in_a_clone_that_lacks_objects_with_no_network(world, clone, options):
    context, folder = clone(*options), world.root / "clone"
    world.git("remote", "set-url", "origin", world.root / "nowhere", cwd=folder)
    run = world.ended(in_worktree("mkdir new; echo 1 > new/file; echo fix >> README.md"), context=context)
    world.git("commit", "--allow-empty", "-m", "Move on", cwd=folder)

    world.output("land", run, "--check", "grep fix README.md")

    assert world.git("diff-tree", "-r", "--name-only", "HEAD~", "HEAD", cwd=folder).split() == ["README.md", "new/file"]
    assert world.git("status", "--porcelain", cwd=folder) == ""


# Linked worktrees


def make_linked(world, run):
    """Leave the run's worktree, and its log, as release 0.1 did."""
    root, log = root_of(world, run), world.directory(run) / "events.jsonl"
    world.stop_daemon()
    shutil.rmtree(root.parent)
    world.git("worktree", "add", root, branch_of(run))
    kept = [event for event, _ in Reader(log).read() if not isinstance(event, WorktreeProvided | RunSynced)]
    for at, event in enumerate(kept):
        older = {"worktree": replace(event.worktree, provided=None)} if isinstance(event, WorktreeCreated) else {}
        kept[at] = replace(event, seq=at + 1, **older)
    log.write_bytes(b"".join(map(encode, kept)))
    return root


@pytest.mark.cold
def test_a_linked_worktree_is_converted_with_its_merge_in_progress_and_its_ignored_files(world):
    world.write(".gitignore", "built\n")
    world.commit("Ignore")
    world.obey("git switch -qc side; echo side > README.md; git commit -qam Side; git switch -q main")
    finish = "git rev-parse --git-common-dir; cat built; echo both > README.md; git commit -qam Merged"
    run = paused(world, in_worktree("echo own > README.md", PAUSE, finish))
    root = make_linked(world, run)
    world.obey(f"cd {root}; echo precious > built; ! git merge side")

    assert go_on(world, run) == ".git\nprecious\n"
    assert len(world.git("log", "-1", "--format=%P", branch_of(run)).split()) == 2
    assert len(world.git("worktree", "list").splitlines()) == 1


@pytest.mark.cold
def test_a_linked_worktree_is_converted_in_the_middle_of_a_rebase(world):
    world.obey("git switch -qc side; echo side > README.md; git commit -qam Side; git switch -q main")
    run = paused(world, in_worktree(PAUSE, "echo both > README.md; git add .; git rebase --continue"))
    world.obey(f"cd {make_linked(world, run)}; echo own > README.md; git commit -qam Own; ! git rebase side")
    go_on(world, run)

    assert world.git("log", "--format=%s", branch_of(run)).split() == ["Own", "Side", "Begin"]
    assert world.status(run).warnings == []


@pytest.mark.cold
def test_a_link_to_node_modules_that_an_earlier_release_committed_is_taken_off_the_branch(world):
    world.write(".gitignore", "node_modules/\n")
    world.commit("Ignore")
    run = paused(world, in_worktree(PAUSE, "echo changed > node_modules/dep; touch new"))
    world.write("node_modules/dep", "precious")
    world.obey(f"cd {make_linked(world, run)}; ln -s {world.project}/node_modules .; git add .; git commit -qm Set-up")
    go_on(world, run)

    world.git("merge", branch_of(run))
    assert (world.lines("node_modules/dep"), files_on(world, "HEAD")) == (
        ["precious"],
        [".gitignore", "README.md", "new"],
    )


@pytest.mark.cold
def test_a_run_with_a_linked_worktree_can_be_retried_or_deleted(world):
    script = f"await withWorktree('w', async () => {{ await agent({bash('touch paid')!r}); await shell('touch v1'); }})"
    retried, deleted = world.ended(script), world.ended(script)
    make_linked(world, retried)
    uncommitted = world.write(make_linked(world, deleted) / "notes", "")

    assert world.retried(retried, script=script.replace("v1", "v2"))[1] == []
    assert files_on(world, branch_of(retried)) == ["README.md", "paid", "v2"]
    assert "uncommitted edits" in refusal(delete, world, deleted).message
    uncommitted.unlink()
    world.git("merge", branch_of(deleted))
    world.output("delete", deleted)
    assert len(world.git("worktree", "list").splitlines()) == 1
    assert world.git("branch", "--list", branch_of(deleted)) == ""
