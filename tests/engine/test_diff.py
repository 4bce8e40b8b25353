"""`diff`: what a run changed, from git or from the log."""

import shutil

from tests.support.graphs import command, dot, node
from tests.support.queries import patch, stat, tree_after


def test_a_retry_and_a_fork_show_their_whole_line_and_a_node_only_its_own(engine):
    def graph(*names):
        return dot(
            "".join(command(name, f"echo {name} > {name}") for name in names) + " -> ".join(["start", *names, "exit"])
        )

    run = engine.ended(graph("a", "b"))
    engine.result(retry := engine.retry(run, script=graph("a", "c")))
    engine.result(fork := engine.fork(retry, "c", script=graph("a", "c", "d")))

    for _ in range(2):
        assert [[line[0] for line in stat(engine, each)[:-1]] for each in (run, retry, fork)] == [
            list("ab"),
            list("ac"),
            list("acd"),
        ]
        assert [stat(engine, fork, name)[0] for name in ("a", "c@1", "d")] == ["a +1 -0", "c +1 -0", "d +1 -0"]
        shutil.rmtree(engine.project / ".git", ignore_errors=True)
    assert engine.ctl("diff", fork, "start").stderr == "No changes.\n"
    assert "  c@1\n" in engine.ctl("diff", fork, "b").stderr


def test_a_graph_shows_its_run_branch_and_a_branchs_node_its_own(engine):
    graph = node("fan", shape="component") + node("pick", shape="tripleoctagon")
    graph += command("a", "echo > a") + command("b", "echo > b")
    run = engine.ended(dot(graph + "start -> fan\nfan -> a -> pick\nfan -> b -> pick\npick -> exit"))

    assert stat(engine, run) == stat(engine, run, "fan") == ["a +1 -0", "1 file changed, +1 -0"]
    assert stat(engine, run, "b")[0] == "b +1 -0"


def test_a_script_shows_each_worktree_less_what_a_lender_did(engine):
    lender = engine.ended("await withWorktree('x', () => shell('echo > lent'))")
    script = """await withWorktree("x", async () => {
            await shell("echo > a", { label: "first" });
            await shell("echo > b"); });
        await withWorktree("y", () => shell("echo > c"));"""
    run = engine.ended(script, parent_run_id=lender)

    assert [line for line in stat(engine, run) if "changed" not in line] == [
        *(f"# x: piewf/{lender[:8]}/x", "a +1 -0", "b +1 -0"),
        *(f"# y: piewf/{run[:8]}/y", "c +1 -0"),
    ]
    assert (stat(engine, run, "first")[:-1], stat(engine, run, "@y")[:-1]) == (["a +1 -0"], ["c +1 -0"])
    tree = tree_after(engine, engine.project, patch(engine, run))
    assert engine.git("ls-tree", "--name-only", tree).split()[1:] == list("abc")


def test_a_run_with_no_worktree_says_so(engine):
    done = engine.ctl("diff", engine.ended("await shell('touch here')"))

    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("INVALID_STATE: The run has no worktree")
