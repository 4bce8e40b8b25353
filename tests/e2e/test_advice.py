"""A message says what happened and what to type next. What it advises is typed into a shell, to see that it works."""

from tests.support.world import PIEWFCTL

TWO_WORKTREES = """await Promise.all([
    withWorktree("logo", () => shell("printf 'a\\\\0b' > logo.bin; echo top > ../top.txt")),
    withWorktree("-the docs", () => shell("echo theirs >> ../README.md")),
])"""


def commands(text, purpose):
    return [line[line.index(": ", line.index(purpose)) + 2 :] for line in text.splitlines() if purpose in line]


def obey(world, command, **options):
    return world.output("-c", f"PATH={PIEWFCTL.parent}:$PATH; {command}", program="bash", **options)


def run_id(done):
    return done.stderr.split("Run ID: ")[1][:8]


def test_a_clean_trees_branch_is_merged_and_one_on_a_snapshot_is_taken_as_a_patch(world):
    run = world.ended("await withWorktree('w', () => shell('echo new > made'))")
    told = world.ctl("wait", run).stderr
    assert "snapshot" not in told and "+new" in obey(world, *commands(told, "For its changes"))
    obey(world, *commands(told, "To take"))
    assert world.git("log", "-1", "--format=%s") == "shell: echo new > made"

    world.write("README.md", "Mine.\n")
    folder = world.write("sub folder/fix.js", TWO_WORKTREES).parent
    done = world.ctl("run", "fix.js", cwd=folder)
    for told in (done.stderr, world.output("status", run_id(done)), world.output("why", run_id(done))):
        assert "starts with a snapshot of your uncommitted files" in told and "git merge" not in told
        assert len(commands(told, "To take")) == 2
    for command in commands(done.stderr, "To take"):
        obey(world, command, cwd=folder)
    assert (world.lines("README.md"), world.lines("top.txt")) == (["Mine.", "theirs"], ["top"])
    assert (folder / "logo.bin").read_bytes() == b"a\0b" and world.git("rev-list", "--count", "HEAD") == "2"
