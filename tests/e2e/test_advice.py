"""A message says what happened and what to type next. What it advises is typed into a shell, to see that it works."""

from tests.support.world import run_in

TWO_WORKTREES = """await Promise.all([
    withWorktree("logo", () => shell("printf 'a\\\\0b' > logo.bin; echo top > ../top.txt")),
    withWorktree("-the docs", () => shell("echo theirs >> ../README.md")),
])"""


def commands(text, purpose):
    return [line[line.index(": ", line.index(purpose)) + 2 :] for line in text.splitlines() if purpose in line]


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


def test_a_run_whose_branch_a_later_retry_rolled_back_still_gives_its_own_work(world):
    script = "await withWorktree('w', () => shell('touch first'))"
    run = world.ended(script)
    later, _ = world.retried(run, script=script.replace("first", "second"))
    assert "git merge piewf/" in world.output("why", later)

    told = [world.ctl("wait", run).stderr, world.output("status", run), world.output("why", run)]
    [merge] = {command for each in told for command in commands(each, f"passed to the retry {later[:8]}")}
    world.obey(merge)
    assert world.git("ls-files").split() == ["README.md", "first"]


def test_a_retry_says_that_the_file_has_changed_and_how_to_use_it(world):
    world.write("f.js", "await shell('true'); return missing.value")
    run = run_in(world.ctl("run", "f.js").stderr)[:8]
    assert "has changed" not in world.output("retry", run, "--plan")

    file = world.write("f.js", "await shell('true'); return 'mended'")
    for told in (world.output("retry", run, "--plan"), world.ctl("retry", run).stderr):
        assert "f.js has changed since the run" in told
        assert commands(told, "as it is now") == [f"--script {file}"]
    for typed in (f"fork {run} --at true", f"retry {run}"):
        [addition] = commands(world.ctl(*typed.split()).stderr, "as it is now")
        assert world.obey(f"piewfctl {typed} {addition}") == '"mended"'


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


def test_a_failed_gate_leads_to_its_output_its_files_and_the_script(world):
    script = """return withWorktree('w', async () => {
        await shell('touch work');
        if ((await shell('cat fixed')).exitCode) throw new Error('red');
        return 'green' })"""
    file = world.write("gate.js", script)
    done = world.ctl("run", file)
    assert "No such file" in world.obey(*commands(done.stderr, "For its output"))
    assert commands(done.stderr, "mended script") == [f"piewfctl retry {run_in(done.stderr)[:8]} --script {file}"]

    world.obey(commands(done.stderr, "by hand")[0] + " && touch fixed")
    assert world.obey(*commands(done.stderr, "To ask again")) == '"green"'

    littering = world.ended(script.replace("cat fixed", "touch litter; cat fixed"))
    assert "rolls back a fix by hand" in world.output("why", littering)
