"""A message says what happened and what to type next. What it advises is typed into a shell, to see that it works."""

from tests.support.queries import commands
from tests.support.worktrees import files_on, in_worktree, with_identity

TWO_WORKTREES = """await Promise.all([
    withWorktree("logo", () => shell("printf 'a\\\\0b' > logo.bin; echo top > ../top.txt")),
    withWorktree("-the docs", () => shell("echo theirs >> ../README.md")),
])"""


def test_the_advised_commands_show_land_and_drop_the_work_and_leave_uncommitted_files_out(world):
    with_identity(world)
    run = world.ended(in_worktree("echo new > made", "test -e made"))
    told = world.ctl("wait", run).stderr
    assert "+new" in world.obey(*commands(told, "For its changes"))
    world.obey(*commands(told, "To land"))
    told = world.output("why", run)
    assert f"@w: landed on main as {world.git('rev-parse', 'HEAD')[:8]}" in told and "To land" not in told

    world.write("mine", "Not committed.\n")
    folder = world.write("sub folder/fix.js", TWO_WORKTREES).parent
    world.obey(*commands(world.ctl("run", "fix.js", cwd=folder).stderr, "To land"), cwd=folder)
    assert files_on(world, "main") == ["README.md", "made", "sub folder/logo.bin", "top.txt"]
    assert (folder / "logo.bin").read_bytes() == b"a\0b" and world.git("rev-list", "--count", "HEAD") == "4"

    run = world.ended(in_worktree("touch unwanted"))
    world.obey(*commands(world.output("status", run), "To discard"))
    assert "@w: dropped" in world.output("status", run) and world.git("branch", "--list", "piewf/*") == ""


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
