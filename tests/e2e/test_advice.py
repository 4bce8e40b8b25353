"""A message says what happened and what to type next. What it advises is typed into a shell, to see that it works."""

from tests.support.queries import commands
from tests.support.world import run_in

TWO_WORKTREES = """await Promise.all([
    withWorktree("logo", () => shell("printf 'a\\\\0b' > logo.bin; echo top > ../top.txt")),
    withWorktree("-the docs", () => shell("echo theirs >> ../README.md")),
])"""


def test_a_clean_trees_branch_is_merged_and_one_on_a_snapshot_is_taken_as_a_patch(world):
    run = world.ended("await withWorktree('w', () => shell('echo new > made'))")
    told = world.ctl("wait", run).stderr
    assert "snapshot" not in told and "+new" in world.obey(*commands(told, "For its changes"))
    world.obey(*commands(told, "To take"))
    assert world.git("log", "-1", "--format=%s") == "shell: echo new > made"

    world.write("README.md", "Mine.\n")
    folder = world.write("sub folder/fix.js", TWO_WORKTREES).parent
    done = world.ctl("run", "fix.js", cwd=folder)
    for told in (done.stderr, world.output("status", run_in(done.stderr)), world.output("why", run_in(done.stderr))):
        assert "starts with a snapshot of your uncommitted files" in told and "git merge" not in told
        assert len(commands(told, "To take")) == 2
    for command in commands(done.stderr, "To take"):
        world.obey(command, cwd=folder)
    assert (world.lines("README.md"), world.lines("top.txt")) == (["Mine.", "theirs"], ["top"])
    assert (folder / "logo.bin").read_bytes() == b"a\0b" and world.git("rev-list", "--count", "HEAD") == "2"


def test_a_plain_retry_is_advised_only_where_it_can_help(world):
    own_faults = [
        "return missing.value",
        "for (;;);",
        "const f = () => f(); f()",
        "const all = []; for (;;) all.push('x'.repeat(1e5) + all.length)",
        "return 'x'.repeat(11 * 2 ** 20)",
        "await checkpoint({name: 'go', prompt: 'x'.repeat(2000), context: null})",
    ]
    for run in [world.launch(script) for script in own_faults]:
        result = world.wait(run)
        assert [each.command for each in result.advice] == [f"piewfctl retry {run[:8]} --script FILE"], result.error
        assert result.diagnostics.retry.needs_edit

    slow = "shell('sleep 60', {timeoutMs: 1})"
    for script in (f"await {slow}", f"await {slow}.catch(() => {{ throw new Error('mine') }})"):
        run = world.ended(script)
        assert world.wait(run).advice[0].command == f"piewfctl retry {run[:8]}"
