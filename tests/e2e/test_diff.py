"""`diff`: what a run changed, from git or from the log."""

import os
import pty
import shutil
import subprocess
from contextlib import suppress

from tests.support.graphs import command, dot, node

FIRST = r"printf 'caf\xe9\n' > latin; printf '\0\1' > 'a bin'; echo one >> README.md; echo x > passing; echo y >> old"
SECOND = r"printf '\0\2' >> 'a bin'; echo two >> README.md; rm passing old; printf '\e]0;hi\a' > $'bell\e[2J'"
GRAPH = dot(command("first", FIRST) + command("second", SECOND) + "start -> first -> second -> exit")


def patch(world, *arguments):
    done = world.ctl("diff", *arguments, text=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def stat(world, *arguments):
    return [" ".join(line.split()) for line in world.output("diff", *arguments, "--stat").splitlines()]


def tree_after(world, folder, changes):
    subprocess.run(["git", "apply"], input=changes, cwd=folder, env=world.env, check=True)
    world.git("add", "--all", cwd=folder)
    return world.git("write-tree", cwd=folder)


def test_the_diff_applies_leaves_out_the_users_own_work_and_outlasts_the_repository(world):
    world.write("old", "not committed\n")
    world.git("config", "diff.noprefix", "true")
    run = world.ended(GRAPH)
    wanted = world.git("rev-parse", f"piewf/{run[:8]}/run^{{tree}}")
    copies = [shutil.copytree(world.project, world.root / name) for name in ("one", "two")]
    counts = ["README.md +2 -0", "a bin binary", "bell\ufffd[2J +1 -0", "latin +1 -0", "old +0 -1"]

    assert tree_after(world, copies[0], patch(world, run)) == wanted
    assert stat(world, run) == [*counts, "5 files changed, +4 -1"]

    shutil.rmtree(world.project / ".git")
    assert tree_after(world, copies[1], patch(world, run)) == wanted
    assert stat(world, run)[:-1] == counts


def test_no_escape_code_of_a_file_reaches_a_terminal(world):
    run, (screen, device), shown = world.ended(GRAPH), pty.openpty(), b""

    world.ctl("diff", run, stdout=device, env={**world.env, "NO_COLOR": "1"})
    os.close(device)
    with suppress(OSError):
        while chunk := os.read(screen, 65536):
            shown += chunk

    assert "+\ufffd]0;hi\ufffd" in shown.decode()
    assert (b"\x1b" in shown, b"The file is binary." in shown) == (False, True)


def test_a_retry_and_a_fork_show_their_whole_line_and_a_node_only_its_own(world):
    def graph(*names):
        return dot(
            "".join(command(name, f"echo {name} > {name}") for name in names) + " -> ".join(["start", *names, "exit"])
        )

    run = world.ended(graph("a", "b"))
    world.result(retry := world.retry(run, script=graph("a", "c")))
    world.result(fork := world.fork(retry, "c", script=graph("a", "c", "d")))

    for _ in range(2):
        assert [[line[0] for line in stat(world, each)[:-1]] for each in (run, retry, fork)] == [
            list("ab"),
            list("ac"),
            list("acd"),
        ]
        assert [stat(world, fork, name)[0] for name in ("a", "c@1", "d")] == ["a +1 -0", "c +1 -0", "d +1 -0"]
        shutil.rmtree(world.project / ".git", ignore_errors=True)
    assert world.ctl("diff", fork, "start").stderr == "No changes.\n"
    assert "  c@1\n" in world.ctl("diff", fork, "b").stderr


def test_a_graph_shows_its_run_branch_and_a_branchs_node_its_own(world):
    graph = node("fan", shape="component") + node("pick", shape="tripleoctagon")
    graph += command("a", "echo > a") + command("b", "echo > b")
    run = world.ended(dot(graph + "start -> fan\nfan -> a -> pick\nfan -> b -> pick\npick -> exit"))

    assert stat(world, run) == stat(world, run, "fan") == ["a +1 -0", "1 file changed, +1 -0"]
    assert stat(world, run, "b")[0] == "b +1 -0"


def test_a_script_shows_each_worktree_less_what_a_lender_did(world):
    lender = world.ended("await withWorktree('x', () => shell('echo > lent'))")
    script = """await withWorktree("x", async () => {
            await shell("echo > a", { label: "first" });
            await shell("echo > b"); });
        await withWorktree("y", () => shell("echo > c"));"""
    run = world.ended(script, parent_run_id=lender)

    assert [line for line in stat(world, run) if "changed" not in line] == [
        *(f"# x: piewf/{lender[:8]}/x", "a +1 -0", "b +1 -0"),
        *(f"# y: piewf/{run[:8]}/y", "c +1 -0"),
    ]
    assert (stat(world, run, "first")[:-1], stat(world, run, "@y")[:-1]) == (["a +1 -0"], ["c +1 -0"])
    assert world.git("ls-tree", "--name-only", tree_after(world, world.project, patch(world, run))).split()[1:] == list(
        "abc"
    )


def test_a_run_with_no_worktree_says_so(world):
    done = world.ctl("diff", world.ended("await shell('touch here')"))

    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("INVALID_STATE: The run has no worktree")
