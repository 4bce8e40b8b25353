"""Files follow the log: a retry that discards work takes its files off the branch."""

import json

import pytest

from piewf_protocol.methods import Delete, Stop
from tests.support.world import bash, until


def write(name):
    return f"agent(`write {name}\\n@tool write {json.dumps({'path': name, 'content': name})}`)"


def files(world, ref):
    return world.git("ls-tree", "--name-only", ref).split()[1:]  # less the README


def on_branch(world, run):
    return files(world, world.status(run).worktrees[0].branch)


def test_an_edit_in_a_worktree_takes_the_old_files_off_the_branch_and_keeps_them_under_a_backup_ref(world):
    script = f"""return withWorktree("w", async (tree) => {{
        await {write("a")}; await {write("b")}; await {write("c")}; return tree; }});"""
    run = world.launch(script)
    tree = world.result(run)
    for name in ("by-hand", "c"):
        world.write(f"{tree['path']}/{name}", "not committed")
    edited = script.replace(write("b"), write("b2"))
    assert any("'w', the changes to b, c are rolled back" in note for note in world.plan(run, script=edited).notes)
    assert files(world, tree["branch"]) == ["a", "b", "c"]

    child, tasks = world.retried(run, script=edited)

    assert (world.result(child), tasks) == (tree, ["write b2", "write c"])
    assert files(world, tree["branch"]) == ["a", "b2", "by-hand", "c"]
    backup = world.git("for-each-ref", "--format=%(refname)", "refs/piewf/backup")
    assert files(world, backup) == ["a", "b", "by-hand", "c"]
    assert [world.git("show", f"{ref}:c") for ref in (tree["branch"], backup)] == ["c", "not committed"]
    [warning] = world.status(child).warnings
    assert warning.startswith("Your edits to c in the worktree 'w' were rolled back")


def test_removing_a_worktrees_last_step_takes_its_files_off_the_branch(world):
    script = f"return withWorktree('w', async (tree) => {{ await {write('a')}; await {write('b')}; return tree; }})"
    child, tasks = world.retried(world.ended(script), script=script.replace(f"await {write('b')};", ""))

    assert (tasks, files(world, world.result(child)["branch"])) == ([], ["a"])


def test_a_persons_fix_in_a_worktree_stays_when_nothing_that_changed_files_is_discarded(world):
    run = world.ended(f"""return withWorktree("w", async (tree) => {{
        await {write("a")};
        if ((await shell("test -e fix", {{ label: "gate" }})).exitCode) throw new Error("red");
        return tree; }});""")
    world.write(f"{world.status(run).worktrees[0].path}/fix", "")

    child, tasks = world.retried(run, rerun=["gate"])

    assert (tasks, files(world, world.result(child)["branch"])) == ([], ["a", "fix"])


def test_a_persons_fixes_are_not_taken_for_the_gates_however_often_it_is_rerun(world):
    run = world.ended("""await withWorktree("w", async () => {
        if ((await shell("test -e one -a -e two", { label: "gate" })).exitCode) throw new Error("red"); });""")
    for fix in ("one", "two"):
        world.write(f"{world.status(run).worktrees[0].path}/{fix}", "")
        run, _ = world.retried(run, rerun=["gate"])

    assert (world.status(run).state, on_branch(world, run)) == ("completed", ["one", "two"])


def test_work_side_by_side_in_one_worktree_is_rolled_back_together(world):
    script = """await withWorktree("w", () => parallel("p", {
        quick: () => shell(`${waitFor("old", "new")}; touch quick`),
        slow: () => shell("touch old; until git cat-file -e HEAD:quick; do sleep 0.02; done"),
    }));
    function waitFor(a, b) { return `until [ -e ${a} -o -e ${b} ]; do sleep 0.02; done`; }"""

    child, _ = world.retried(world.ended(script), script=script.replace("touch old", "touch new"))

    assert on_branch(world, child) == ["new", "quick"]


def test_a_rollback_that_lies_beyond_a_new_result_leaves_a_siblings_later_work_alone(world):
    script = f"""await parallel("p", {{
        x: async () => {{
          const pick = await agent("pick 1");
          await withWorktree("w", () => (pick.endsWith("1") ? {write("x1")} : {write("x2")}));
        }},
        y: async () => {{
          await shell("until git cat-file -e $(git for-each-ref --format='%(refname)' '*/*/*/*/w'):x1; do :; done");
          await withWorktree("w", () => {write("y")});
        }},
    }});"""

    child, tasks = world.retried(world.ended(script), script=script.replace("pick 1", "pick 2"))

    assert (sorted(tasks), on_branch(world, child)) == (["pick 2", "write x2"], ["x2", "y"])


def test_an_agent_whose_files_are_rolled_back_starts_afresh(world):
    script = """await withWorktree("w", async () => {
        await shell("touch old");
        await agent(args);
    });"""
    run = world.launch(script, args="\n".join([bash("touch half"), "@hold reply"]))
    world.asked(2)
    world.call(Stop(run_id=run))
    world.model.release("reply")

    child, _ = world.retried(run, script=script.replace("old", "new"))

    assert on_branch(world, child) == ["half", "new"]


@pytest.mark.parametrize(("failures", "again"), [(9, []), (1, ["write a"])], ids=["fails again", "made good"])
def test_an_edit_pays_for_work_beyond_a_caught_failure_only_if_that_is_made_good(world, failures, again):
    script = f"""await agent("optional\\n@fail 400 {failures}").catch(() => {{}});
        await withWorktree("w", () => {write("a")});
        await agent("summary");"""

    child, tasks = world.retried(world.ended(script), script=script.replace("summary", "report"))

    assert (tasks, on_branch(world, child)) == (["optional", *again, "report"], ["a"])


def test_removing_a_whole_block_takes_its_files_off_the_branch(world):
    first, second = (f"await withWorktree('w', () => {write(name)});" for name in "ab")

    child, tasks = world.retried(world.ended(first + second), script=first)

    assert (tasks, on_branch(world, child)) == ([], ["a"])


def test_a_slip_in_an_edit_destroys_nothing(world):
    script = f"""await withWorktree("w", async () => {{ await {write("a")}; await {write("b")}; await {write("c")}; }});
        await agent("last");"""
    run, slip = world.ended(script), script.replace(f"await {write('b')}", "oops()")
    assert not any("is rolled back" in note for note in world.plan(run, script=slip).notes)
    slipped, _ = world.retried(run, script=slip)
    assert on_branch(world, slipped) == ["a", "b", "c"]

    assert world.retried(slipped, script=script)[1] == []


def test_a_retry_gets_back_the_files_that_another_run_rolled_back(world):
    script = f"await withWorktree('w', () => {write('old')})"
    run = world.ended(script)
    borrower = world.ended(f"await withWorktree('w', () => {write('borrowed')})", parent_run_id=run)
    edited, _ = world.retried(run, script=script.replace("old", "new"))
    assert on_branch(world, edited) == ["borrowed", "new"]
    world.call(Delete(run_id=edited, context=world.context()))

    for source, expected in [(borrower, ["borrowed", "old"]), (run, ["borrowed", "old"])]:
        child, tasks = world.retried(source)
        assert (tasks, on_branch(world, child)) == ([], expected)


def test_a_fallback_that_a_plain_retry_passes_over_loses_its_files_and_the_work_after_it_stays(world):
    script = f"""await withWorktree("w", async () => {{
          await agent("cheap\\n@fail 400 1").catch(() => {write("fallback")});
          await {write("big")};
        }});
        await agent("summary");"""
    child, tasks = world.retried(world.ended(script))
    assert (tasks, on_branch(world, child)) == (["cheap"], ["big"])

    edited, tasks = world.retried(child, script=script.replace("summary", "report"))

    assert (tasks, on_branch(world, edited)) == (["report"], ["big"])


def test_a_reader_that_happened_to_commit_a_writers_files_has_no_share_in_them(world, gate):
    script = f"""await withWorktree("w", () => parallel("p", {{
        writer: () => shell(`touch written; {gate.command}`),
        reader: () => agent('Read.\\n@hold reply\\n@tool read {{"path": "README.md"}}'),
    }}));"""
    run = world.launch(script)
    gate.reached()
    world.model.release("reply")
    until(lambda: world.events(run, "worktree.committed"))
    gate.open()
    world.result(run)

    child, tasks = world.retried(run, script=script.replace("Read.", "Read again."))

    assert (tasks, len(gate.arrivals), on_branch(world, child)) == (["Read again."], 1, ["written"])


@pytest.mark.cold
def test_a_rollback_that_a_crash_cuts_off_is_finished_and_keeps_its_backup(world, gate):
    world.write(".gitattributes", "README.md filter=slow\n")
    world.commit("Let checking out be slow")
    block = "await withWorktree('w', () => shell('echo discarded > README.md'));"
    run = world.ended(block + "await shell('true')")
    world.git("config", "filter.slow.smudge", f"sh -c '{gate.command}; cat'")
    child = world.retry(run, script="await shell('true')")
    gate.reached()
    [git] = world.gits()
    world.crash()
    git.kill()
    gate.open()

    world.result(child)
    assert world.git("show", f"piewf/{run[:8]}/w:README.md") == "A project."
    backups = world.git("for-each-ref", "--format=%(refname)", "refs/piewf/backup").split()
    assert "echo discarded" in world.git("log", "--format=%s", *backups)


@pytest.mark.cold
def test_a_rollback_of_one_file_that_a_crash_cuts_off_is_planned_once_and_spares_the_other(world, gate):
    world.write(".gitattributes", "README.md filter=slow\n")
    world.commit("Let checking out be slow")
    script = f"await withWorktree('w', () => Promise.all([{write('README.md')}, {write('kept')}]))"
    run = world.ended(script)
    world.git("config", "filter.slow.smudge", f"sh -c '{gate.command}; cat'")
    child = world.retry(run, script=script.replace("README.md", "new"))
    gate.reached()
    moves = ["worktree.rollback_planned", "worktree.rolled_back"]
    assert [each["type"] for each in world.events(child, *moves)] == moves[:1]
    [git] = world.gits()
    world.crash()
    git.kill()
    gate.open()

    world.result(child)
    assert [each["type"] for each in world.events(child, *moves)] == moves
    assert world.git("diff", "--name-only", "main", f"piewf/{run[:8]}/w").split() == ["kept", "new"]
    backups = world.git("for-each-ref", "--format=%(refname)", "refs/piewf/backup").split()
    assert world.git("grep", "-h", "README.md", *backups, "--", "README.md").startswith("README.md")
    assert world.tasks[4:] == ["write new"] * 2
